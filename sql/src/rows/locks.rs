//! The global locks that changed rows need.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::{Changes, Key, Value};

/// The longest lock key. A longer one ends in a hash.
const MAX_KEY_BYTES: usize = 96;

/// A family of locks in one table.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockSpace {
    /// The table.
    pub table: String,
    /// Empty for rows. Otherwise the name of the key whose values are locked.
    pub space: String,
    /// Held by rows that refer to a value, against a change that makes it appear or disappear.
    pub shared: bool,
}

/// A set of global locks.
#[derive(Debug, Clone, Default)]
pub struct Locks(BTreeMap<LockSpace, Vec<String>>);

impl Locks {
    /// Adds what keeps `changes` undoable: every row; each unique or referenced value that appears or
    /// disappears; and, shared, each parent's value that a row starts or ceases to refer to.
    pub fn add(&mut self, changes: &Changes) {
        let table = &changes.table;
        let name = table.name.to_string();
        let rows = changes
            .rows
            .iter()
            .flat_map(|row| row.images().take(if row.alters(&table.identity.parts) { 2 } else { 1 }));
        self.extend(&name, "", false, rows.map(|image| lock_key(image, &table.identity.parts)));

        let altered = |parts: &[usize], nulls_collide: bool| -> Vec<String> {
            let images = changes.rows.iter().filter(|row| row.alters(parts)).flat_map(|row| row.images());
            let named = images.filter(|image| nulls_collide || parts.iter().all(|&at| image[at].is_some()));
            named.map(|image| lock_key(image, parts)).collect()
        };
        // The row's own lock already guards an identity that nothing refers to.
        let is_referenced = |key: &&Key| table.referrers.iter().any(|referrer| referrer.key == key.name);
        for key in Some(&table.identity).filter(is_referenced).into_iter().chain(&table.keys) {
            self.extend(&name, &key.name, false, altered(&key.parts, key.nulls_collide));
        }
        for fk in &table.foreign_keys {
            self.extend(&fk.parent.to_string(), &fk.parent_key, true, altered(&fk.parts, false));
        }
    }

    fn extend(&mut self, table: &str, space: &str, shared: bool, keys: impl IntoIterator<Item = String>) {
        let mut keys = keys.into_iter().peekable();
        if keys.peek().is_some() {
            let space = LockSpace { table: table.to_owned(), space: space.to_owned(), shared };
            self.0.entry(space).or_default().extend(keys);
        }
    }

    /// Adds every lock of `other`.
    pub fn merge(&mut self, other: Self) {
        for (space, mut keys) in other.0 {
            self.0.entry(space).or_default().append(&mut keys);
        }
    }

    /// Each family with its keys, sorted and without repeats.
    pub fn into_sets(self) -> impl Iterator<Item = (LockSpace, Vec<String>)> {
        self.0.into_iter().map(|(space, mut keys)| {
            keys.sort_unstable();
            keys.dedup();
            (space, keys)
        })
    }
}

/// Spells the values at `parts` so that different values never meet, and an operator can read most.
pub(super) fn lock_key(image: &[Value], parts: &[usize]) -> String {
    let mut key = String::new();
    for (index, &at) in parts.iter().enumerate() {
        if index > 0 {
            key.push(',');
        }
        match image[at].as_deref().map(|bytes| (bytes, str::from_utf8(bytes))) {
            None => key.push_str("\\N"),
            Some((bytes, Ok(text))) if bytes.iter().all(u8::is_ascii_alphanumeric) => key.push_str(text),
            Some((_, Ok(text))) if !text.contains(char::is_control) => {
                for c in text.chars() {
                    key.extend(matches!(c, ',' | '\\').then_some('\\').into_iter().chain([c]));
                }
            }
            Some((bytes, _)) => key.extend(["\\x", &hex::encode(bytes)]),
        }
    }
    if key.len() >= MAX_KEY_BYTES {
        let hash = hex::encode(&Sha256::digest(&key)[..16]);
        key.truncate(key.floor_char_boundary(MAX_KEY_BYTES - hash.len() - 2));
        key.extend(["\\#", &hash]);
    }
    key
}
