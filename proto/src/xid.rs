//! The name of a global transaction.

use std::{fmt, str::FromStr, sync::Arc};

/// Names one global transaction. Cheap to clone, and always safe in a header.
///
/// It is spelled `host:port:id` because Seata's clients parse it; Tutti's clients treat it as opaque.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Xid(Arc<str>);

/// Why some text is not an XID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not an XID (host:port:id): {0}")]
pub struct InvalidXid(&'static str);

impl Xid {
    /// The longest XID, in bytes.
    pub const MAX_BYTES: usize = 128;

    /// The XID as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Checks `text` without allocating, and returns its positive id.
    pub fn id_of(text: &str) -> Result<i64, InvalidXid> {
        if text.len() > Self::MAX_BYTES {
            return Err(InvalidXid("it is longer than 128 bytes"));
        }
        let mut parts = text.rsplitn(3, ':');
        let (Some(id), Some(port), Some(host)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(InvalidXid("it does not have three parts"));
        };
        if host.is_empty() || !host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_:[]%".contains(&b)) {
            return Err(InvalidXid("its host is not a name or an address"));
        }
        decimal::<u16>(port).ok_or(InvalidXid("its port is not a number from 1 to 65535"))?;
        decimal(id).ok_or(InvalidXid("its id is not a positive 64-bit number"))
    }
}

/// Allows no sign and no leading zero, so that one transaction has one spelling.
fn decimal<T: FromStr>(text: &str) -> Option<T> {
    text.starts_with(|c| matches!(c, '1'..='9')).then(|| text.parse().ok())?
}

impl FromStr for Xid {
    type Err = InvalidXid;

    fn from_str(text: &str) -> Result<Self, InvalidXid> {
        Self::id_of(text).map(|_| Self(text.into()))
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_id_after_any_kind_of_host() {
        for host in ["127.0.0.1", "tc.example", "[::1]", "fe80::1%eth0"] {
            assert_eq!(Xid::id_of(&format!("{host}:7091:9223372036854775807")), Ok(i64::MAX));
        }
    }

    #[test]
    fn names_the_part_that_is_wrong() {
        let long = format!("{}:1:1", "h".repeat(128));
        for (text, cause) in [
            ("", "three parts"),
            ("h:1", "three parts"),
            (":1:1", "its host"),
            ("a b:1:1", "its host"),
            ("h\r\n:1:1", "its host"),
            ("h:65536:1", "its port"),
            ("h:1:0", "its id"),
            ("h:1:+1", "its id"),
            ("h:1:01", "its id"),
            ("h:1:9223372036854775808", "its id"),
            (&long, "longer"),
        ] {
            let error = text.parse::<Xid>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
