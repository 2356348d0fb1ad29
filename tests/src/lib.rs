//! The rig for Tutti's whole-system tests: throwaway databases, coordinators, and snapshots.
//!
//! Everything here panics on failure, since its callers are tests.

mod database;
mod driver;
mod snapshot;
mod stamp;
mod wait;

pub use database::{Kind, TestDb};
pub use driver::{Arg, Driver};
pub use snapshot::Snapshot;
pub use wait::{PATIENCE, eventually, run_test};
