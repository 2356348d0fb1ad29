//! The table that tells how a branch ended once nothing of it is prepared. Its row commits with the branch.

use crate::text::Flavor;

/// The statements on one database's fence table.
#[derive(Debug, Clone)]
pub struct FenceTable {
    flavor: Flavor,
    table: String,
}

impl FenceTable {
    /// The one in this schema or database.
    pub fn new(flavor: Flavor, home: &str) -> Self {
        Self { flavor, table: format!("{}.tutti_xa_fence", flavor.quote(home)) }
    }

    /// Fails if the table is missing.
    pub fn check(&self) -> String {
        format!("SELECT branch FROM {} WHERE false", self.table)
    }

    /// Creates it. Many processes may do so at once.
    pub fn create(&self) -> String {
        let create = format!("CREATE TABLE IF NOT EXISTS {}", self.table);
        match self.flavor {
            Flavor::MySql => format!(
                "{create} (branch CHAR(32) PRIMARY KEY, xid VARCHAR(128) NOT NULL) ENGINE InnoDB CHARSET ascii"
            ),
            _ => format!(
                "{}; {create} (branch text COLLATE \"C\" PRIMARY KEY, xid text NOT NULL)",
                crate::postgres::Home::CREATION_LOCK
            ),
        }
    }

    /// Writes a branch's row.
    pub fn insert(&self, name: &super::Name) -> String {
        format!(
            "INSERT INTO {} (branch, xid) VALUES ('{:032x}', '{}')",
            self.table,
            name.branch(),
            name.xid()
        )
    }

    /// Starts a transaction that tries to write the row again, and so waits briefly for one that is not committed.
    pub fn claim(&self, name: &super::Name) -> String {
        let begin = match self.flavor {
            Flavor::MySql => "SET innodb_lock_wait_timeout = 1; BEGIN",
            _ => "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '200ms'",
        };
        format!("{begin}; {}", self.insert(name))
    }

    /// Durably deletes these branches' rows, and locks no other.
    pub fn forget(&self, branches: impl Iterator<Item = u128>) -> String {
        let keys = branches.map(|branch| format!("'{branch:032x}'")).collect::<Vec<_>>().join(",");
        let table = &self.table;
        match self.flavor {
            Flavor::MySql => format!(
                "SET innodb_lock_wait_timeout = 1; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                 DELETE f FROM {table} f FORCE INDEX (PRIMARY) WHERE branch IN ({keys})"
            ),
            _ => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; \
                 SET LOCAL enable_seqscan = off; DELETE FROM {table} WHERE branch IN ({keys}); COMMIT"
            ),
        }
    }

    /// Lists the first `limit` committed branches after this one: each as its id in 32 digits, and its XID.
    pub fn list(&self, after: u128, limit: usize) -> String {
        let table = &self.table;
        format!(
            "SELECT concat(branch, xid) FROM {table} WHERE branch > '{after:032x}' ORDER BY branch LIMIT {limit}"
        )
    }
}
