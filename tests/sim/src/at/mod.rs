//! AT mode: the databases, and what `rm-client` does in them.

mod database;
mod phase_one;
mod phase_two;

pub use self::{
    database::{Database, DatabaseId, Lock, RowChange},
    phase_one::{Work, run},
};
