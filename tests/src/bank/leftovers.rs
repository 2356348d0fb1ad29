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
        let (mut found, coordinator) = (Self::default(), world.coordinator.trim_start_matches("http://"));
        for database in &world.databases {
            found
                .search(database, coordinator)
                .await
                .with_context(|| format!("cannot read {}", database.name))?;
        }
        Ok(found)
    }

    async fn search(&mut self, database: &Database, coordinator: &str) -> Result<()> {
        let Database { name, kind, url } = database;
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
        let prepared = match kind {
            Kind::Postgres => fetch(url, "SELECT gid FROM pg_prepared_xacts").await?,
            Kind::MySql | Kind::MariaDb => fetch(url, "XA RECOVER").await?,
            Kind::Sqlite => Vec::new(),
        };
        // The server may have other users. The name of one of ours holds an XID, which starts with this address.
        let names = prepared.iter().filter_map(|row| Some(row.last()?.as_ref()?.escape_ascii().to_string()));
        let ours = names.filter(|id| id.contains(&format!("{coordinator}:")));
        self.prepared.extend(ours.map(|id| format!("{name} has {id}")));
        Ok(())
    }
}
