//! The statements on `tutti_fence`, which has a row for each unfinished TCC, saga and XA branch.
//!
//! All are unprepared text, so that one round trip holds several. Any character of a value that could be syntax is a number.

use std::time::Duration;

use crate::{postgres::DURABLE, text::Flavor};

/// The format of the rows that this release writes.
pub const FORMAT: i64 = 1;
/// The format of the row that a claim inserts if the branch has none. It is never committed.
pub const NO_FORMAT: i64 = 0;

/// How long a look at a row waits for its holder, in seconds. SQLite has the pool's busy time-out.
const LOOK_WAIT: u64 = 5;
/// About 23 days: in milliseconds, it still fits PostgreSQL's settings.
const MAX_SECONDS: u64 = 2_000_000;

pub(crate) const POSTGRES_DDL: &str = "CREATE TABLE IF NOT EXISTS tutti_fence (
  branch uuid PRIMARY KEY,
  owner text NOT NULL,
  xid text NOT NULL,
  format integer NOT NULL,
  claims integer NOT NULL DEFAULT 0,
  created timestamptz NOT NULL DEFAULT now()
)";

/// A statement can commit implicitly here. So a phase counts itself as `unsealed` until its own commit.
pub(crate) const MYSQL_DDL: &str = "CREATE TABLE IF NOT EXISTS tutti_fence (
  branch BINARY(16) NOT NULL PRIMARY KEY,
  owner VARBINARY(255) NOT NULL,
  xid VARBINARY(512) NOT NULL,
  format INT NOT NULL,
  claims INT NOT NULL DEFAULT 0,
  unsealed INT NOT NULL DEFAULT 0,
  created DATETIME NOT NULL
) ENGINE = InnoDB";

pub(crate) const SQLITE_DDL: &str = "CREATE TABLE IF NOT EXISTS main.tutti_fence (
    branch BLOB PRIMARY KEY,
    owner TEXT NOT NULL,
    xid TEXT NOT NULL,
    format INTEGER NOT NULL,
    claims INTEGER NOT NULL DEFAULT 0,
    created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
) WITHOUT ROWID";

/// With autocommit off, statements that follow a swallowed deadlock cannot commit by themselves.
const MYSQL_ENTER: &str = "SET @tutti_wait_timeout = @@wait_timeout, autocommit = 0, wait_timeout =";
const MYSQL_LEAVE: &str = "SET autocommit = 1, wait_timeout = @tutti_wait_timeout";

/// One owner's rows in one database. An owner is an action, a step or XA.
#[derive(Debug, Clone)]
pub struct FenceTable {
    flavor: Flavor,
    table: String,
    owner: String,
}

impl FenceTable {
    /// The table in `schema`, which is a database's name on MySQL and SQLite.
    pub fn new(flavor: Flavor, schema: &str, owner: &str) -> Self {
        Self { flavor, table: format!("{}.tutti_fence", flavor.quote(schema)), owner: text(flavor, owner) }
    }

    /// One statement that writes a branch's row, in a transaction that the caller begins and ends.
    pub fn insert(&self, branch: u128, xid: &str) -> String {
        self.insert_row(branch, xid, FORMAT, 0, "")
    }

    /// Begins phase one with the branch's row. The server ends it if it stays idle for `idle_limit`.
    pub fn begin(&self, branch: u128, xid: &str, idle_limit: Duration) -> String {
        self.open(&self.insert_row(branch, xid, FORMAT, 1, &idle_setting(idle_limit)), idle_limit)
    }

    /// Begins a later phase by counting a claim on the branch's row. Only an insert waits for a row that is not
    /// committed yet without locking the gap where there is none.
    ///
    /// It gives one row: the format, the number of claims, and whether an earlier phase was only partly committed.
    pub fn claim(&self, branch: u128, idle_limit: Duration) -> String {
        // A handler that has timed out must not go on waiting at the server for ever.
        let settings = format!(
            "{} || set_config('lock_timeout', coalesce(nullif(current_setting('lock_timeout'), '0'), '{}s'), true)",
            idle_setting(idle_limit),
            seconds(idle_limit)
        );
        self.open(&self.count_claim(branch, &settings), idle_limit)
    }

    /// As [`claim`](Self::claim), but it waits only briefly, and ends by rolling back.
    pub fn look(&self, branch: u128) -> String {
        let claim = self.count_claim(branch, "");
        match self.flavor {
            Flavor::Postgres => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOOK_WAIT}s'; {claim}; ROLLBACK"
            ),
            Flavor::MySql => format!(
                "SET @tutti_lock_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = {LOOK_WAIT}; \
                 START TRANSACTION; {claim}; ROLLBACK; SET innodb_lock_wait_timeout = @tutti_lock_wait"
            ),
            Flavor::Sqlite => format!("BEGIN IMMEDIATE; {claim}; ROLLBACK"),
        }
    }

    /// Commits a phase, or fails if its transaction has been aborted or has ended. With `chain`, a `ROLLBACK`
    /// may follow without a warning.
    pub fn commit(&self, branch: u128, chain: bool) -> String {
        match self.flavor {
            Flavor::Postgres => {
                format!("SAVEPOINT tutti_phase; COMMIT{}", if chain { " AND CHAIN" } else { "" })
            }
            Flavor::MySql => format!(
                "RELEASE SAVEPOINT tutti_phase; UPDATE {} SET unsealed = 0 WHERE branch = {}; COMMIT; {MYSQL_LEAVE}",
                self.table,
                self.id(branch)
            ),
            Flavor::Sqlite => "RELEASE tutti_phase; COMMIT".into(),
        }
    }

    /// Rolls a phase back. `chain` is as for [`commit`](Self::commit).
    pub fn rollback(&self, chain: bool) -> String {
        match self.flavor {
            Flavor::Postgres if chain => "ROLLBACK AND CHAIN".into(),
            Flavor::MySql => format!("ROLLBACK; {MYSQL_LEAVE}"),
            // It fails outside a transaction, and a savepoint starts one if the last has rolled itself back.
            Flavor::Sqlite => "SAVEPOINT tutti_phase; ROLLBACK".into(),
            Flavor::Postgres => "ROLLBACK".into(),
        }
    }

    /// Durably deletes the rows of these branches, without waiting for any other.
    pub fn forget(&self, branches: impl Iterator<Item = u128>) -> String {
        let Self { table, owner, .. } = self;
        match self.flavor {
            Flavor::Postgres => format!(
                "SELECT {DURABLE}, set_config('enable_seqscan', 'off', true); \
                 DELETE FROM {table} WHERE branch = ANY ('{{{}}}') AND owner = {owner}",
                Vec::from_iter(branches.map(|branch| format!("{branch:032x}"))).join(",")
            ),
            // A scan, which the server likes for a small table, would wait for other branches' rows.
            Flavor::MySql => format!(
                "DELETE f FROM JSON_TABLE('[{}]', '$[*]' COLUMNS (id CHAR(32) PATH '$')) k \
                 STRAIGHT_JOIN {table} f FORCE INDEX (PRIMARY) ON f.branch = UNHEX(k.id) WHERE f.owner = {owner}",
                Vec::from_iter(branches.map(|branch| format!("\"{branch:032x}\""))).join(",")
            ),
            Flavor::Sqlite => format!(
                "DELETE FROM {table} WHERE branch IN ({}) AND owner = {owner}",
                Vec::from_iter(branches.map(|branch| self.id(branch))).join(",")
            ),
        }
    }

    /// Lists the first `limit` branches after this one: their ids, XIDs, times in milliseconds, and claims.
    pub fn list(&self, after: u128, limit: usize) -> String {
        let columns = match self.flavor {
            Flavor::Postgres => "f.branch::text, xid, (extract(epoch FROM created) * 1000)::bigint",
            Flavor::MySql => {
                "HEX(branch), CONVERT(xid USING utf8mb4), TIMESTAMPDIFF(SECOND, '1970-01-01', created) * 1000"
            }
            Flavor::Sqlite => "hex(branch), xid, unixepoch(created) * 1000",
        };
        let (Self { table, owner, .. }, after) = (self, self.id(after));
        format!(
            "SELECT {columns}, claims FROM {table} f WHERE f.branch > {after} AND owner = {owner} \
             ORDER BY f.branch LIMIT {limit}"
        )
    }

    fn open(&self, first: &str, idle_limit: Duration) -> String {
        match self.flavor {
            Flavor::Postgres => format!("BEGIN; {first}"),
            Flavor::MySql => {
                format!(
                    "{MYSQL_ENTER} {}; START TRANSACTION; {first}; SAVEPOINT tutti_phase",
                    seconds(idle_limit)
                )
            }
            Flavor::Sqlite => format!("BEGIN IMMEDIATE; {first}; SAVEPOINT tutti_phase"),
        }
    }

    fn count_claim(&self, branch: u128, settings: &str) -> String {
        let insert = self.insert_row(branch, "", NO_FORMAT, 0, settings);
        match self.flavor {
            Flavor::MySql => format!(
                "{insert} ON DUPLICATE KEY UPDATE claims = claims + 1, unsealed = unsealed + 1; \
                 SELECT format, claims, unsealed > 1 FROM {} WHERE branch = {} LIMIT 1 FOR UPDATE",
                self.table,
                self.id(branch)
            ),
            _ => format!(
                "{insert} ON CONFLICT (branch) DO UPDATE SET claims = f.claims + 1 RETURNING format, claims, 0"
            ),
        }
    }

    /// `unsealed` is for MySQL, and `settings`, to be appended to a text expression, for PostgreSQL.
    fn insert_row(&self, branch: u128, xid: &str, format: i64, unsealed: u8, settings: &str) -> String {
        let Self { table, owner, .. } = self;
        let values = format!("{}, {owner}, {format}, {}", self.id(branch), text(self.flavor, xid));
        let columns = "branch, owner, format, xid";
        match self.flavor {
            // The text is planned each time, and `VALUES` is cheaper to plan than a `SELECT` with a condition.
            Flavor::Postgres => format!(
                "INSERT INTO {table} AS f ({columns}) VALUES ({values} || left({DURABLE}{settings}, 0))"
            ),
            Flavor::MySql => format!(
                "INSERT INTO {table} ({columns}, unsealed, created) VALUES ({values}, {unsealed}, UTC_TIMESTAMP())"
            ),
            Flavor::Sqlite => format!("INSERT INTO {table} AS f ({columns}) VALUES ({values})"),
        }
    }

    fn id(&self, branch: u128) -> String {
        match self.flavor {
            Flavor::Postgres => format!("'{branch:032x}'::uuid"),
            _ => format!("X'{branch:032x}'"),
        }
    }
}

fn text(flavor: Flavor, text: &str) -> String {
    match flavor {
        Flavor::Postgres => {
            let mut literal = String::from("E'");
            for letter in text.chars() {
                match letter {
                    'a'..='z' | '0'..='9' | '.' | ':' => literal.push(letter),
                    _ => literal += &format!("\\U{:08x}", u32::from(letter)),
                }
            }
            literal + "'"
        }
        Flavor::MySql => format!("X'{}'", hex::encode(text)),
        Flavor::Sqlite => format!("CAST(X'{}' AS TEXT)", hex::encode(text)),
    }
}

fn idle_setting(limit: Duration) -> String {
    format!(" || set_config('idle_in_transaction_session_timeout', '{}s', true)", seconds(limit))
}

fn seconds(limit: Duration) -> u64 {
    limit.as_secs().clamp(1, MAX_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(text(Flavor::Postgres, "a:1'\\é"), r"E'a:1\U00000027\U0000005c\U000000e9'");
        assert_eq!(text(Flavor::MySql, "'é"), "X'27c3a9'");
    }
}
