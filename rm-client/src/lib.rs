//! Tutti's resource manager: sqlx pools that take part in global transactions.
//!
//! Wrap a pool in an [`AtPool`] and use it as before. Inside a global transaction, each write is stored
//! with what is needed to undo it exactly, or else it is refused. Turn on the `postgres`, `mysql` (also for
//! MariaDB) or `sqlite` feature.
//!
//! Where you write the undo yourself, there are [`TccAction`] and [`SagaStep`]; and for work that follows a commit,
//! [`Topic`]. Without a database they need no feature.

// With no database there is nothing to call the parts that dialects share.
#![cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code))]

mod action;
mod branch;
mod cache;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod cascade;
mod check;
mod connection;
mod dialect;
mod error;
mod executor;
mod fence;
mod lines;
mod locks;
#[cfg(feature = "mysql")]
mod mysql;
mod options;
mod orders;
#[cfg(feature = "sea-orm")]
mod orm;
mod phase_two;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod redact;
mod resource;
#[cfg(feature = "sqlite")]
mod sqlite;
mod telemetry;
mod transaction;
mod xa;

pub use action::{CallError, Delivery, External, Saga, SagaStep, Step, Target, Tcc, TccAction, Topic};
pub use check::Finding;
pub use connection::AtConnection;
pub use dialect::AtDatabase;
pub use error::Error;
pub use fence::FenceDatabase;
pub use options::AtOptions;
#[cfg(feature = "sea-orm")]
pub use orm::{OrmDatabase, OrmPool, OrmTransaction};
pub use pool::AtPool;
pub use transaction::AtTransaction;
pub use tutti_sql::Refusal;
pub use xa::{XaConnection, XaDatabase, XaOptions, XaPool, XaTransaction};
