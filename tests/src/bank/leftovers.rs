//! What a database must not hold once every transaction is settled.

use anyhow::{Context, Result};

use super::world::{Database, World, within_patience};
use crate::{Kind, driver::fetch};

/// Findings of each kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leftovers {
    pub undo_rows: Vec<String>,
    pub fence_rows: Vec<String>,
    pub prepared: Vec<String>,
    pub local_transactions: Vec<String>,
}

impl Leftovers {
    pub async fn find(world: &World) -> Result<Self> {
        let mut found = Self::default();
        for database in &world.databases {
            found.search(world, database).await.with_context(|| format!("cannot read {}", database.name))?;
        }
        Ok(found)
    }

    async fn search(&mut self, world: &World, database: &Database) -> Result<()> {
        let Database { name, kind, .. } = database;
        let count_open = match kind {
            Kind::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
                 AND usename <> current_user AND xact_start IS NOT NULL"
            }
            Kind::MySql | Kind::MariaDb => {
                "SELECT count(*) FROM information_schema.innodb_trx JOIN information_schema.processlist \
                 ON id = trx_mysql_thread_id WHERE db = DATABASE() AND trx_lock_structs > 0"
            }
            Kind::Sqlite => "BEGIN IMMEDIATE; ROLLBACK; SELECT 0",
        };
        // MySQL's list of transactions is renewed only after 100 ms without a reader; the polling is slower.
        if !within_patience(async || database.integers(count_open).await.is_ok_and(|rows| rows == [[0]]))
            .await
        {
            self.local_transactions.push(format!("{name} has an open transaction"));
        }
        for (table, found) in [("tutti_undo", &mut self.undo_rows), ("tutti_fence", &mut self.fence_rows)] {
            if let [[rows @ (1..)]] = database.integers(&format!("SELECT count(*) FROM {table}")).await?[..] {
                found.push(format!("{name} has {rows} rows in {table}"));
            }
        }
        self.prepared.extend(prepared(world, database).await?.iter().map(|id| format!("{name} has {id}")));
        Ok(())
    }
}

/// Rolls back what a failed test has left prepared, which would keep its databases from being dropped.
pub async fn roll_back_prepared(world: &World) -> Result<()> {
    for database in &world.databases {
        let verb = if database.kind == Kind::Postgres { "ROLLBACK PREPARED" } else { "XA ROLLBACK" };
        for id in prepared(world, database).await? {
            fetch(&database.url, &format!("{verb} {id}")).await?;
        }
    }
    Ok(())
}

/// The bank's prepared transactions, as SQL names them.
async fn prepared(world: &World, database: &Database) -> Result<Vec<String>> {
    let sql = match database.kind {
        Kind::Postgres => "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()",
        Kind::MySql | Kind::MariaDb => "XA RECOVER",
        Kind::Sqlite => return Ok(Vec::new()),
    };
    // MySQL lists the whole server's. Each of ours starts with an XID, and so with this address.
    let ours = format!("{}:", world.coordinator.trim_start_matches("http://"));
    let mut names = Vec::new();
    for row in fetch(&database.url, sql).await? {
        let cells: Vec<_> = row.iter().flatten().map(|cell| cell.escape_ascii().to_string()).collect();
        match &cells[..] {
            [gid] => names.push(format!("'{gid}'")),
            [format, length, _, data] if data.starts_with(&ours) => {
                let (xid, qualifier) = data.split_at(length.parse()?);
                names.push(format!("'{xid}', '{qualifier}', {format}"));
            }
            _ => {}
        }
    }
    Ok(names)
}
