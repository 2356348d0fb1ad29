//! Carries the XID between services, and applies the rollback-only rules at both ends of a call.

mod call;
mod headers;
#[cfg(feature = "reqwest")]
mod http_client;
mod join;
mod join_body;
mod propagate;

pub use call::{Call, CallBody};
#[cfg(feature = "reqwest")]
pub use http_client::{HttpClient, http_client};
pub use join::{Join, JoinLayer};
pub use join_body::JoinBody;
pub use propagate::{Propagate, PropagateLayer};
