//! Tutti's transaction manager: begins, carries and decides global transactions.
//!
//! A [`Client`] is the connection to the coordinator. [`Client::transaction`] runs a future as one global
//! transaction, whose [`Context`] belongs to that future. [`JoinLayer`] and [`Propagate`] carry it
//! from service to service.

mod client;
mod context;
mod credentials;
mod default;
mod enlisted;
mod error;
pub mod layer;
mod link;
#[doc(hidden)]
pub mod macro_support;
mod options;
#[cfg(feature = "opentelemetry")]
pub mod otlp;
pub mod participant;
mod propagation;
mod resolve;
mod scope;
mod session;
mod telemetry;
mod ticket;
mod transaction;

pub use client::{Client, ClientBuilder};
pub use context::Context;
pub use default::RuntimeDefault;
pub use error::{Error, Progress, Rollback, TxError};
pub use layer::{Call, JoinLayer, Propagate, PropagateLayer};
#[cfg(feature = "reqwest")]
pub use layer::{HttpClient, http_client};
pub use options::{Options, Propagation};
pub use resolve::Resolver;
pub use scope::{Scope, current, local, scope, spawn};
pub use transaction::Transaction;
pub use tutti_proto::{Xid, v1};

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The function returns its own error if the rollback is finished. Every other ending arrives as a
/// [`TxError`], converted to the function's error type.
///
/// ```
/// #[tutti_tm::global_transactional(timeout = "10s")]
/// async fn parse(text: &str) -> Result<u32, Box<dyn std::error::Error + Send + Sync>> {
///     Ok(text.parse()?)
/// }
/// ```
///
/// An error type without `From<TxError>` does not compile,
///
/// ```compile_fail,E0277
/// #[tutti_tm::global_transactional]
/// async fn pay() -> std::io::Result<()> { Ok(()) }
/// ```
///
/// unless it has a `map_err`.
///
/// ```
/// #[tutti_tm::global_transactional(map_err = std::io::Error::other)]
/// async fn pay() -> std::io::Result<()> { Ok(()) }
///
/// #[tutti_tm::global_transactional(map_err = |error| error.to_string())]
/// async fn refund() -> Result<(), String> { Ok(()) }
/// ```
///
/// Nor does a function that cannot fail.
///
/// ```compile_fail,E0308
/// #[tutti_tm::global_transactional]
/// async fn pause() -> std::time::Duration { std::time::Duration::ZERO }
/// ```
///
pub use tutti_macros::global_transactional;
