//! The rig for Tutti's whole-system tests: throwaway databases, coordinators, and snapshots.
//!
//! Everything here panics on failure, since its callers are tests.

mod coordinator;
mod database;
mod driver;
mod snapshot;
mod stamp;
mod wait;

pub use coordinator::TestTc;
pub use database::{Kind, TestDb};
pub use driver::{Arg, Driver, Values};
pub use snapshot::Snapshot;
pub use wait::{PATIENCE, eventually, run_test};
