//! The token file: one TOML table for each token.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use toml::{
    Spanned,
    de::{DeString, DeValue},
};

use super::{Caller, Principal, Role, text};

/// Lets people and secret scanners recognise a token that `tutti token new` made.
const PREFIX: &str = "tutti_";
const RANDOM_BYTES: usize = 32;
const WEAK: &str = "the token is weak: it needs 32 to 512 random ASCII characters with no spaces; make one \
                    with `tutti token new`";

/// What is wrong with an empty file.
pub(crate) const NONE: &str = "it holds no token; add one with `tutti token new`";

/// Only a token's digest is kept. A token is too random for a slow hash to add anything.
type Hash = [u8; 32];

/// The tokens that are accepted.
pub(crate) struct Tokens(Vec<(Hash, Arc<Caller>)>);

impl Tokens {
    /// An error gives a line's number and none of its text, where a token may be in any wrong place.
    pub fn parse(file: &str) -> Result<Self, String> {
        let mut tables: Vec<_> = text::parse_toml(file)?.into_iter().collect();
        tables.sort_by_key(|(name, _)| name.span().start);
        let mut tokens = Self(Vec::new());
        for (name, table) in &tables {
            let (hash, principal) = entry(file, name, table.get_ref())?;
            let same_name = |other: &Principal| other.name.eq_ignore_ascii_case(&principal.name);
            if let Some((_, other)) = tokens.0.iter().find(|(h, c)| *h == hash || same_name(&c.principal)) {
                let problem = format!("it has the same name or token as {:?}", other.principal.name);
                return Err(text::at(file, name.span(), &problem));
            }
            tokens.0.push((hash, Caller::new(principal)));
        }
        Ok(tokens)
    }

    pub fn principals(&self) -> impl ExactSizeIterator<Item = &Principal> {
        self.0.iter().map(|(_, caller)| &caller.principal)
    }

    /// Whose token this is. Every digest is compared in full, so the time taken tells nothing of them.
    pub(super) fn find(&self, token: &str) -> Result<Arc<Caller>, &'static str> {
        // The file cannot show whether a digest is a weak token's.
        let presented = digest(token)?;
        let matching = self.0.iter().filter(|(hash, _)| hash.ct_eq(&presented).into());
        let found = matching.reduce(|first, _| first);
        found.map(|(_, caller)| caller.clone()).ok_or("the token is not known, or has been revoked")
    }

    /// Takes the place of these tokens, and revokes those that are gone or have other rights now.
    pub(super) fn replace(&mut self, mut new: Self) {
        for (hash, old) in &self.0 {
            match new.0.iter_mut().find(|(h, caller)| h == hash && caller.principal == old.principal) {
                Some((_, kept)) => *kept = old.clone(),
                None => old.revoked.cancel(),
            }
        }
        *self = new;
    }
}

/// A new token, and its entry for the file.
pub(crate) fn generate(principal: &Principal) -> (String, String) {
    let token = format!("{PREFIX}{}", hex::encode(rand::random::<[u8; RANDOM_BYTES]>()));
    let mut entry = toml::Table::from_iter([("role".into(), principal.role.to_string().into())]);
    entry.extend(principal.resources.clone().map(|all| ("resources".into(), toml::Value::from(all))));
    // Last, so that an entry that is cut short is refused, and never has more rights.
    entry.insert("sha256".into(), hex::encode(Sha256::digest(&token)).into());
    (token, toml::Table::from_iter([(principal.name.clone(), entry.into())]).to_string())
}

/// Whether `text` holds what [`generate`] makes.
pub(crate) fn is_in(text: &str) -> bool {
    text.split(PREFIX)
        .skip(1)
        .any(|rest| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= RANDOM_BYTES)
}

fn digest(token: &str) -> Result<Hash, &'static str> {
    let strong = (32..=512).contains(&token.len())
        && token.bytes().all(|byte| byte.is_ascii_graphic())
        && token.bytes().fold(0u128, |seen, byte| seen | 1 << byte).count_ones() >= 8
        && !token[1..].contains(&token[..12]);
    strong.then(|| Sha256::digest(token).into()).ok_or(WEAK)
}

fn entry(file: &str, name: &Spanned<DeString>, table: &DeValue) -> Result<(Hash, Principal), String> {
    let wrong = |problem| text::at(file, name.span(), problem);
    let table = table.as_table().ok_or_else(|| wrong("each token is a table that starts with its [name]"))?;
    let name = name.get_ref();
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte));
    if !plain || !(1..=64).contains(&name.len()) {
        return Err(wrong("a token's name is 1 to 64 ASCII letters, digits and the signs - _ . @"));
    }
    let (mut hash, mut role, mut resources) = (None, None, None);
    for (key, value) in table {
        let string = || value.get_ref().as_str().map(str::trim).ok_or("the value must be a quoted string");
        let read = match &*key.get_ref().to_lowercase() {
            "token" => once(&mut hash, string().and_then(digest)),
            "sha256" => once(&mut hash, string().and_then(from_hex)),
            "role" => once(&mut role, string().and_then(str::parse::<Role>)),
            "resources" => once(&mut resources, names(value.get_ref())),
            _ => Err("unknown key; the keys are role, resources, and sha256 or token"),
        };
        read.map_err(|problem| text::at(file, key.span(), problem))?;
    }
    let role = role.ok_or_else(|| wrong("the entry needs role = \"client\", \"viewer\" or \"operator\""))?;
    let hash = hash.ok_or_else(|| wrong("the entry needs sha256 or token"))?;
    Ok((hash, Principal { name: name.to_string(), role, resources }))
}

fn once<T>(slot: &mut Option<T>, value: Result<T, &'static str>) -> Result<(), &'static str> {
    slot.replace(value?).map_or(Ok(()), |_| Err("this is set twice; an entry has one role and one token"))
}

fn from_hex(text: &str) -> Result<Hash, &'static str> {
    hex::FromHex::from_hex(text).map_err(|_| "sha256 is 64 hexadecimal digits")
}

fn names(value: &DeValue) -> Result<Vec<String>, &'static str> {
    let name = |item: &Spanned<DeValue>| {
        let name = item.get_ref().as_str()?.trim();
        (!name.is_empty() && !name.contains('*')).then(|| name.to_owned())
    };
    value.as_array().filter(|all| !all.is_empty()).and_then(|all| all.iter().map(name).collect()).ok_or(
        "resources lists one or more databases without wildcards, as in [\"orders\"]; leave it out to allow all",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "Zm9yIHRlc3RzIG9ubHksIG5vdCBhIHNlY3JldA==";

    #[test]
    fn takes_a_file_however_it_was_saved() {
        let hash = hex::encode_upper(Sha256::digest(TOKEN));
        for secret in [format!("Token = '{TOKEN} '"), format!("SHA256 = \"{hash}\"")] {
            let file = format!("# ours\r\n[shop]\r\nROLE = 'Client'\r\nresources = [' é ']\r\n{secret}");
            let tokens = Tokens::parse(&file).unwrap();
            let resources = Some(vec!["é".into()]);
            let shop = Principal { name: "shop".into(), role: Role::Client, resources };
            assert_eq!(tokens.find(TOKEN).unwrap().principal, shop);
            assert!(tokens.find(&TOKEN.to_lowercase()).is_err() && tokens.find(&hash).is_err());
        }
    }

    #[test]
    fn names_the_line_and_the_cause_and_never_the_token() {
        for (file, cause) in [
            ("[a]\ntoken = $", "line 2: it is not TOML"),
            ("$", "line 1: it is not TOML"),
            ("'$' = 'a'", "line 1: each token is a table"),
            ("['$']", "line 1: a token's name"),
            ("[a]\nrole = '$'", "line 2: role is"),
            ("[a]\nrole = 'unchecked'", "line 2: role is"),
            ("[a]\n'$' = 1", "line 2: unknown key"),
            ("[a]\nsha256 = '$'", "line 2: sha256 is 64"),
            ("[a]\ntoken = '$'", "line 1: the entry needs role"),
            ("[a]\nrole = 'client'", "line 1: the entry needs sha256"),
            ("[a]\ntoken = '$'\nTOKEN = '$'", "set twice"),
            ("[a]\nresources = []", "line 2: resources lists"),
            ("[a]\nresources = ['*']", "line 2: resources lists"),
            (
                "a = { role = 'client', token = '$' }\nb = { role = 'client', token = '$' }",
                "line 2: it has the same",
            ),
        ] {
            let error = Tokens::parse(&file.replace('$', TOKEN)).err().unwrap();
            assert!(error.contains(cause) && !error.contains(&TOKEN[..8]), "{file}: {error}");
        }
    }

    #[test]
    fn a_weak_token_is_refused_plain_or_hashed() {
        for weak in ["", "hunter2", &"ab".repeat(20), &"password123".repeat(4), &format!("é{TOKEN}")] {
            let file = |secret: String| Tokens::parse(&format!("[a]\nrole = 'client'\n{secret}"));
            assert!(file(format!("token = '{weak}'")).err().unwrap().contains("weak"));
            let hashed = file(format!("sha256 = '{}'", hex::encode(Sha256::digest(weak)))).unwrap();
            assert_eq!(hashed.find(weak).err(), Some(WEAK));
        }
    }

    #[test]
    fn no_part_of_a_new_entry_grants_more_than_the_whole() {
        let resources = Some(vec!["a\"\n[b]".into()]);
        let principal = Principal { name: "ann@shop.example".into(), role: Role::Operator, resources };
        let (token, entry) = generate(&principal);
        assert!(is_in(&token) && !is_in(&entry));
        let found = |end| Some(Tokens::parse(&entry[..end]).ok()?.find(&token).ok()?.principal.clone());
        let granted: Vec<_> = (0..=entry.len()).filter_map(found).collect();
        assert_eq!(granted, [principal.clone(), principal], "with and without the last line end");
    }
}
