//! What can be measured, and on which systems.

mod banks;
mod bulk;
mod capacity;
mod coordinator;
mod databases;
pub mod footprint;
pub mod on_seata;
mod participant;
mod slices;
pub mod steady;
pub mod steps;
mod tcc;
mod transfer;
mod watched;
pub mod wide;

use anyhow::{Result, bail};
use clap::ValueEnum;
use sqlx::{MySql, Postgres, Sqlite};
use tutti_rm::{AtPool, Tcc, XaPool};

pub use self::{banks::Mode, bulk::Timing};
use self::{databases::Server, tcc::Reserve, transfer::Shape};
use crate::{
    load::{Measurement, Plan},
    report::Figure,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum System {
    Tutti,
    /// The same SQL on sqlx, with no global transaction
    Bare,
    /// Apache Seata: server 2.0.0 and client 2.7.0
    Seata,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    /// Begin, two branches of one lock each, commit and phase two, with no database
    Coordinator,
    /// One autocommit UPDATE in each of two PostgreSQL databases of 100,000 rows
    TransferPostgres,
    /// The same on MySQL
    TransferMysql,
    /// The transfer on PostgreSQL, with every caller debiting one row
    HotPostgres,
    /// The same on MySQL
    HotMysql,
    /// The transfer on PostgreSQL, rolled back
    RollbackPostgres,
    /// The same on MySQL
    RollbackMysql,
    /// The transfer on PostgreSQL, from one caller
    SinglePostgres,
    /// The transfer on PostgreSQL, as two fenced TCC actions
    Tcc,
    /// The transfer on PostgreSQL, as two XA branches
    Xa,
    /// The coordinator's RSS, idle and under `coordinator`
    Memory,
    /// The time until a new coordinator serves
    Start,
    /// `transfer-postgres` on Tutti for ten minutes, with its rate, memory and files at each tenth
    Steady,
    /// Sagas and after-commit messages of 2 and of 100 steps on PostgreSQL, beside the bare SQL
    Steps,
    /// One UPDATE of 10,000 and of 100,000 rows on PostgreSQL, and its undo, beside the plain statement
    BulkPostgres,
    /// The same on MySQL
    BulkMysql,
    /// The same on SQLite
    BulkSqlite,
    /// `coordinator` while its metrics are scraped and consoles are open, beside the same unwatched
    Watched,
    /// Memory, search and recovery time with 100,000 open transactions that hold 1,000,000 locks
    Capacity,
    /// Many kinds of statement, database and network, each briefly beside bare sqlx; see --cases
    Wide,
}

impl Workload {
    /// The comparison with Seata, which is run when no workload is named.
    pub const TABLE: [Self; 12] = [
        Self::Coordinator,
        Self::TransferPostgres,
        Self::TransferMysql,
        Self::HotPostgres,
        Self::HotMysql,
        Self::RollbackPostgres,
        Self::RollbackMysql,
        Self::SinglePostgres,
        Self::Tcc,
        Self::Xa,
        Self::Memory,
        Self::Start,
    ];

    /// The server that it needs, by its name in `tests/servers.sh`.
    pub fn server(self) -> Option<&'static str> {
        match self {
            Self::Coordinator
            | Self::Memory
            | Self::Start
            | Self::BulkSqlite
            | Self::Watched
            | Self::Capacity
            | Self::Wide => None,
            Self::TransferPostgres
            | Self::HotPostgres
            | Self::RollbackPostgres
            | Self::SinglePostgres
            | Self::Tcc
            | Self::Xa
            | Self::Steady
            | Self::Steps
            | Self::BulkPostgres => Postgres::SERVER,
            Self::TransferMysql | Self::HotMysql | Self::RollbackMysql | Self::BulkMysql => MySql::SERVER,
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
            Self::Watched => watched::measure().await,
            Self::Capacity => capacity::measure().await,
            _ => Ok(Vec::new()),
        }
    }

    /// The systems whose throughput it measures.
    pub fn systems(self) -> &'static [System] {
        match self {
            Self::Coordinator | Self::RollbackPostgres | Self::RollbackMysql => {
                &[System::Tutti, System::Seata]
            }
            Self::TransferPostgres
            | Self::TransferMysql
            | Self::HotPostgres
            | Self::HotMysql
            | Self::SinglePostgres
            | Self::Tcc
            | Self::Xa => &[System::Tutti, System::Bare, System::Seata],
            _ => &[],
        }
    }

    /// The numbers of callers to try. The best one's result is reported.
    pub fn callers(self, system: System) -> &'static [u32] {
        match self {
            Self::Coordinator if system == System::Seata => &[16, 64, 256],
            Self::Coordinator => &[64, 256, 1024],
            Self::SinglePostgres => &[1],
            _ => &[16],
        }
    }

    fn shape(self) -> Shape {
        match self {
            Self::HotPostgres | Self::HotMysql => Shape::Hot,
            Self::RollbackPostgres | Self::RollbackMysql => Shape::Rollback,
            _ => Shape::Spread,
        }
    }

    fn mode(self) -> Mode {
        match self {
            Self::Tcc => Mode::Tcc,
            Self::Xa => Mode::Xa,
            _ => Mode::At,
        }
    }

    /// On Tutti or on bare sqlx.
    pub async fn measure(self, system: System, plan: Plan) -> Result<Measurement> {
        let shape = self.shape();
        match (self.mode(), self.server()) {
            (_, None) => coordinator::measure(plan).await,
            (Mode::At, Postgres::SERVER) => transfer::measure::<AtPool<Postgres>>(shape, system, plan).await,
            (Mode::At, MySql::SERVER) => transfer::measure::<AtPool<MySql>>(shape, system, plan).await,
            (Mode::Tcc, _) => transfer::measure::<Tcc<Reserve>>(shape, system, plan).await,
            (Mode::Xa, _) => transfer::measure::<XaPool<Postgres>>(shape, system, plan).await,
            _ => bail!("it has no throughput"),
        }
    }
}
