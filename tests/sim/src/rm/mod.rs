//! The databases, and what `rm-client` does for each kind of branch.

mod database;
mod handlers;
mod kinds;
mod phase_one;
mod phase_two;
mod unfenced;

pub use self::{
    database::{Database, DatabaseId, Lock, RowChange},
    handlers::Ailment,
    kinds::{Kind, Resource},
    phase_one::{Work, run},
};
