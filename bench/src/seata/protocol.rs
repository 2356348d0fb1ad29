//! The lines of JSON that `Driver.java` reads and writes.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{load::Tally, workloads::Mode};

#[derive(Serialize)]
pub(super) struct Request<'a> {
    pub millis: u128,
    pub jobs: &'a [Job],
}

#[derive(Serialize)]
pub struct Job {
    pub callers: u32,
    pub hot: bool,
    pub rollback: bool,
    pub accounts: usize,
    /// The debited one and the credited one, or none to load the coordinator alone.
    pub databases: Vec<Database>,
}

impl Job {
    /// The longest that its last phase two can wait for timers. The server looks for committed transactions
    /// once a second, and a client deletes their undo rows once a second. TCC and XA commit before they answer.
    fn timers(&self) -> f64 {
        match (self.rollback, self.databases.first().map(|database| database.mode)) {
            (true, _) | (false, Some(Mode::Tcc | Mode::Xa)) => 0.0,
            (false, None) => 1.0,
            (false, Some(Mode::At)) => 2.0,
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Database {
    mode: Mode,
    url: String,
    user: String,
    password: String,
    connections: u32,
}

impl Database {
    /// From the URL that sqlx takes.
    pub fn new(mode: Mode, url: &str, connections: u32) -> Result<Self> {
        let url = Url::parse(url)?;
        let scheme = if url.scheme() == "mysql" { "mysql" } else { "postgresql" };
        let (host, port) = url.host().zip(url.port()).context("the database has no address")?;
        Ok(Self {
            mode,
            url: format!("jdbc:{scheme}://{host}:{port}{}", url.path()),
            user: url.username().into(),
            password: url.password().unwrap_or_default().into(),
            connections,
        })
    }
}

#[derive(Deserialize)]
pub struct Answer {
    /// The seconds until the last caller had its answer.
    calling: f64,
    /// The seconds from then until phase two was done.
    draining: f64,
    callers: Vec<Caller>,
}

#[derive(Deserialize)]
struct Caller {
    nanos: Vec<u64>,
    transfers: Vec<[usize; 2]>,
    failed: u64,
    error: Option<String>,
}

impl Answer {
    /// The accounts of each transfer that committed.
    pub fn transfers(&self) -> impl Iterator<Item = [usize; 2]> {
        self.callers.iter().flat_map(|caller| caller.transfers.iter().copied())
    }

    /// Seata is not charged for its timers, which would cost a long run nothing and a short one a fifth.
    pub fn tally(&self, job: &Job) -> Tally {
        let callers = || self.callers.iter();
        Tally {
            latencies: callers().flat_map(|caller| &caller.nanos).map(|&n| Duration::from_nanos(n)).collect(),
            failed: callers().map(|caller| caller.failed).sum(),
            an_error: callers().find_map(|caller| caller.error.clone()).map(|error| anyhow!(error)),
            elapsed: Duration::from_secs_f64(self.calling + (self.draining - job.timers()).max(0.0)),
        }
    }
}
