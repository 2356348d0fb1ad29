//! What can be measured, and on which systems.

mod bulk;
mod capacity;
mod coordinator;
mod databases;
mod transfer;

use anyhow::{Result, bail};
use clap::ValueEnum;
use sqlx::{MySql, Postgres, Sqlite};

pub use self::bulk::Timing;
use self::databases::Server;
use crate::{
    load::{Measurement, Plan},
    report::Figure,
};

#[derive(Clone, Copy, ValueEnum)]
pub enum System {
    Tutti,
    /// The same SQL with no global transaction.
    Bare,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// Begin, two branches of one lock each, commit and phase two, with no database
    Coordinator,
    /// One autocommit UPDATE in each of two PostgreSQL databases of 100,000 rows
    TransferPostgres,
    /// The same on MySQL
    TransferMysql,
    /// One UPDATE of 10,000 and of 100,000 rows on PostgreSQL, and its undo, beside the plain statement
    BulkPostgres,
    /// The same on MySQL
    BulkMysql,
    /// The same on SQLite
    BulkSqlite,
    /// Memory and recovery time with 100,000 open transactions that hold 1,000,000 locks
    Capacity,
}

impl Workload {
    /// The server that it needs, by its name in `tests/servers.sh`.
    pub fn server(self) -> Option<&'static str> {
        match self {
            Self::Coordinator | Self::BulkSqlite | Self::Capacity => None,
            Self::TransferPostgres | Self::BulkPostgres => Postgres::SERVER,
            Self::TransferMysql | Self::BulkMysql => MySql::SERVER,
        }
    }

    /// Times the single statements of a bulk workload. The others have none.
    pub async fn time_statements(self) -> Result<Vec<Timing>> {
        match self {
            Self::BulkPostgres => bulk::measure::<Postgres>().await,
            Self::BulkMysql => bulk::measure::<MySql>().await,
            Self::BulkSqlite => bulk::measure::<Sqlite>().await,
            _ => Ok(Vec::new()),
        }
    }

    /// The single measurements of a workload that has such.
    pub async fn figures(self) -> Result<Vec<Figure>> {
        match self {
            Self::Capacity => capacity::measure().await,
            _ => Ok(Vec::new()),
        }
    }

    /// The systems whose throughput it measures.
    pub fn systems(self) -> &'static [System] {
        match self {
            Self::Coordinator => &[System::Tutti],
            Self::TransferPostgres | Self::TransferMysql => &[System::Tutti, System::Bare],
            _ => &[],
        }
    }

    /// The numbers of callers to try. The best one's result is reported.
    pub fn callers(self) -> &'static [u32] {
        match self {
            Self::Coordinator => &[64, 256, 1024],
            _ => &[16],
        }
    }

    pub async fn measure(self, system: System, plan: Plan) -> Result<Measurement> {
        match self {
            Self::Coordinator => coordinator::measure(plan).await,
            Self::TransferPostgres => transfer::measure::<Postgres>(system, plan).await,
            Self::TransferMysql => transfer::measure::<MySql>(system, plan).await,
            _ => bail!("it has no throughput"),
        }
    }
}
