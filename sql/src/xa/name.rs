//! The name of a prepared transaction. Nothing inside one can be read, so its name says whose it is.

use sha2::{Digest, Sha256};

use crate::text::Flavor;

/// MySQL's `formatID` for Tutti's transactions. It spells "Tutt".
const FORMAT: i64 = 0x5475_7474;
/// All that MySQL has room for. A longer XID loses the start of its host, which the coordinator does not read.
const XID_BYTES: usize = 64;

/// One database's mark on its prepared transactions. A copy of it under another name has another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    flavor: Flavor,
    tag: u128,
}

/// A branch's transaction in its database, and the statements that steer it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    owner: Owner,
    branch: u128,
    xid: String,
}

impl Owner {
    /// For the database with this resource id.
    pub fn new(flavor: Flavor, resource: &str) -> Self {
        let tag = Sha256::digest(resource).iter().take(16).fold(0, |tag, &byte| tag << 8 | u128::from(byte));
        Self { flavor, tag }
    }

    /// The name of a branch, unless `xid` has a character that no XID has.
    pub fn name(self, branch: u128, xid: &str) -> Option<Name> {
        let is_plain = xid.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte));
        is_plain.then(|| Name { owner: self, branch, xid: xid[xid.len().saturating_sub(XID_BYTES)..].into() })
    }

    /// Reads a `gid` of `pg_prepared_xacts`, if it is this database's.
    pub fn read_gid(self, gid: &str) -> Option<Name> {
        let (qualifier, xid) = gid.strip_prefix("tutti:")?.split_once(':')?;
        self.read(qualifier, xid)
    }

    /// Reads a row of `XA RECOVER`, if it is this database's.
    pub fn read_recovered(self, format: i64, gtrid_length: i64, data: &[u8]) -> Option<Name> {
        let (xid, qualifier) = str::from_utf8(data).ok()?.split_at_checked(gtrid_length.try_into().ok()?)?;
        self.read(qualifier, xid).filter(|_| format == FORMAT)
    }

    fn read(self, qualifier: &str, xid: &str) -> Option<Name> {
        let name = self.name(u128::from_str_radix(qualifier.get(32..)?, 16).ok()?, xid)?;
        (name.qualifier() == qualifier && name.xid == xid).then_some(name)
    }
}

impl Name {
    /// The branch's id.
    pub fn branch(&self) -> u128 {
        self.branch
    }

    /// Enough of the global transaction's XID to ask the coordinator about it.
    pub fn xid(&self) -> &str {
        &self.xid
    }

    /// Starts the transaction.
    pub fn start(&self) -> String {
        self.either(|_| "BEGIN".into(), |name| format!("XA START {name}"))
    }

    /// Rolls it back before it is prepared.
    pub fn abort(&self) -> String {
        self.either(|_| "ROLLBACK".into(), |name| format!("XA END {name}; XA ROLLBACK {name}"))
    }

    /// Prepares it. In a failed transaction, or in none, PostgreSQL would prepare nothing and report no error;
    /// the savepoint fails there.
    pub fn prepare(&self) -> String {
        self.either(
            |name| format!("SAVEPOINT _tutti_end; PREPARE TRANSACTION {name}"),
            |name| format!("XA END {name}; XA PREPARE {name}"),
        )
    }

    /// Commits it once it is prepared.
    pub fn commit(&self) -> String {
        self.either(|name| format!("COMMIT PREPARED {name}"), |name| format!("XA COMMIT {name}"))
    }

    /// Rolls it back once it is prepared.
    pub fn rollback(&self) -> String {
        self.either(|name| format!("ROLLBACK PREPARED {name}"), |name| format!("XA ROLLBACK {name}"))
    }

    fn qualifier(&self) -> String {
        format!("{:032x}{:032x}", self.owner.tag, self.branch)
    }

    fn either(&self, postgres: fn(&str) -> String, mysql: fn(&str) -> String) -> String {
        match self.owner.flavor {
            Flavor::MySql => mysql(&format!("'{}', '{}', {FORMAT}", self.xid, self.qualifier())),
            _ => postgres(&format!("'tutti:{}:{}'", self.qualifier(), self.xid)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_stored_form() {
        // The start of the SHA-256 of "abc".
        let qualifier = "ba7816bf8f01cfea414140de5dae222300000000000000000000000000000007";
        let [postgres, mysql] = [Flavor::Postgres, Flavor::MySql].map(|flavor| Owner::new(flavor, "abc"));
        let name = postgres.read_gid(&format!("tutti:{qualifier}:h:1:2")).unwrap();
        assert_eq!((name.branch(), name.xid()), (7, "h:1:2"));
        assert_eq!(name.commit(), format!("COMMIT PREPARED 'tutti:{qualifier}:h:1:2'"));
        let name = mysql.read_recovered(1416983668, 5, format!("h:1:2{qualifier}").as_bytes()).unwrap();
        assert_eq!(name.commit(), format!("XA COMMIT 'h:1:2', '{qualifier}', 1416983668"));

        assert_eq!(Owner::new(Flavor::Postgres, "copy").read_gid(&format!("tutti:{qualifier}:h:1:2")), None);
        assert_eq!(postgres.read_gid(&format!("tutti:{qualifier}:h'; --:1:2")), None);
        assert_eq!(mysql.read_recovered(1, 5, format!("h:1:2{qualifier}").as_bytes()), None);
        assert_eq!(mysql.read_recovered(FORMAT, 500, b"short"), None);
    }

    #[test]
    fn a_long_xid_keeps_its_end() {
        let xid = format!("{}:7091:9223372036854775807", "h".repeat(103));
        assert_eq!(Owner::new(Flavor::MySql, "abc").name(1, &xid).unwrap().xid(), &xid[64..]);
    }
}
