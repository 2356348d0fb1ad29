//! The rig for Tutti's whole-system tests: throwaway databases, coordinators, and snapshots.
//!
//! Everything here panics on failure, since its callers are tests.

pub mod bank;
pub mod cases;
mod coordinator;
mod database;
pub mod differential;
mod driver;
mod observe;
pub mod relay;
mod snapshot;
mod stamp;
mod wait;

pub use coordinator::TestTc;
pub use database::{Host, Kind, TestDb};
pub use driver::{Arg, Driver, Values};
pub use observe::{Failure, Observed, observe};
pub use snapshot::Snapshot;
pub use wait::{PATIENCE, eventually, run_test, show_logs};
