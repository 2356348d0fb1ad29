//! Tutti's transaction manager: begins, carries and decides global transactions.
//!
//! A [`Client`] is the connection to the coordinator. [`Client::transaction`] runs a future as one global
//! transaction, whose [`Context`] belongs to that future.

mod client;
mod context;
mod error;
mod link;
mod options;
pub mod participant;
mod propagation;
mod resolve;
mod scope;
mod session;
mod transaction;

pub use client::{Client, ClientBuilder};
pub use context::Context;
pub use error::{Error, Progress, Rollback, TxError};
pub use options::{Options, Propagation};
pub use resolve::Resolver;
pub use scope::{Scope, current, local, scope, spawn};
pub use transaction::Transaction;
pub use tutti_proto::{Xid, v1};

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
