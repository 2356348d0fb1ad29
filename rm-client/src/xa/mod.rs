//! XA mode: a global transaction's work on a database is one transaction there, which is prepared when this
//! process's part ends, and committed or rolled back on the coordinator's order.

mod branch;
mod connection;
mod dialect;
mod lease;
mod levels;
#[cfg(feature = "mysql")]
mod mysql;
mod phase_two;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod reconcile;
mod resource;
mod transaction;

pub use connection::XaConnection;
pub use dialect::XaDatabase;
pub use pool::{XaOptions, XaPool};
pub use transaction::XaTransaction;
