//! What can be measured, and on which systems.

mod coordinator;
mod databases;
mod transfer;

use anyhow::Result;
use clap::ValueEnum;
use sqlx::{MySql, Postgres};

use self::databases::Server;
use crate::load::{Measurement, Plan};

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
}

impl Workload {
    /// The server that it needs, by its name in `tests/servers.sh`.
    pub fn server(self) -> Option<&'static str> {
        match self {
            Self::Coordinator => None,
            Self::TransferPostgres => Some(Postgres::SERVER),
            Self::TransferMysql => Some(MySql::SERVER),
        }
    }

    pub fn systems(self) -> &'static [System] {
        match self {
            Self::Coordinator => &[System::Tutti],
            _ => &[System::Tutti, System::Bare],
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
        }
    }
}
