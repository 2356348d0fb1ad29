//! The coordinator as a whole, its services, and what is left in their databases.

use serde::{Deserialize, Serialize};

use super::Mode;

/// `GET /api/v1/overview`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// The coordinator's release.
    pub version: String,
    /// Its clock.
    pub now_ms: u64,
    /// When it started.
    pub started_ms: u64,
    /// The name of the caller's token or certificate.
    pub caller: String,
    /// `client`, `viewer`, `operator`, or `unchecked` where there are no credentials to check.
    pub role: String,
    /// What it has on its hands.
    pub stats: crate::Stats,
    /// One for each second after the query's `since_ms`, for up to 15 minutes. The oldest is first.
    pub samples: Vec<Sample>,
}

/// What happened in about a second. A percentile is absent if nothing was measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// When it ended.
    pub at_ms: u64,
    /// Commits a second.
    pub committed: f64,
    /// Rollbacks decided a second.
    pub rolled_back: f64,
    /// The median time from begin to decision.
    pub latency_p50_ms: Option<f64>,
    /// Its 99th percentile.
    pub latency_p99_ms: Option<f64>,
    /// Waits for locks that ended, a second.
    pub lock_waits: f64,
    /// The 99th percentile of their length.
    pub lock_wait_p99_ms: Option<f64>,
    /// Transactions that were open at its end.
    pub open: usize,
    /// Requests that were waiting for locks.
    pub waiters: usize,
}

/// `GET /api/v1/resources`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Estate {
    /// The connected clients, by name.
    pub services: Vec<Service>,
    /// The databases and handlers that are served, or that orders wait for, by id.
    pub resources: Vec<Resource>,
}

/// A connected client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    /// Numbers its connection.
    pub session: u64,
    /// What it calls itself.
    pub application: String,
    /// The name of its token or certificate.
    pub principal: String,
    /// Where it connects from.
    pub peer: String,
    /// When it connected.
    pub since_ms: u64,
    /// The first 100 resources that it serves.
    pub resources: Vec<String>,
}

/// A database, or a handler.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    /// Its name and a slash; then its mode unless that is AT, and its database's UUID if it has one.
    pub id: String,
    /// As its id tells.
    pub mode: Mode,
    /// It keeps undo rows or fence rows, and so may have orphans.
    pub has_database: bool,
    /// How many connected clients can finish its branches.
    pub instances: usize,
    /// Orders that they have not answered yet.
    pub orders_sent: usize,
    /// Orders that none of them has room for.
    pub orders_waiting: usize,
}

/// `GET /api/v1/orphans?resource=ID`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OrphanList {
    /// The resource's. AT has undo rows, and the others have fence rows.
    pub mode: Mode,
    /// Up to 1,000, the oldest first.
    pub orphans: Vec<Orphan>,
    /// There may be more.
    pub more: bool,
}

/// Undo rows, or a fence row, that belong to no open transaction of this coordinator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Orphan {
    /// The branch's UUID.
    pub branch: String,
    /// Its transaction.
    pub xid: String,
    /// When it was written, by the database's clock.
    pub created_ms: u64,
    /// The branch was undone; in TCC and sagas, had its phase two; in XA, was committed. Otherwise it stands as phase
    /// one left it, which in XA is prepared.
    pub undone: bool,
}
