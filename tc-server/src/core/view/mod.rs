//! What operators see and ask for: the JSON of the HTTP API, which `docs/api.md` describes.
//!
//! A time is in milliseconds since 1970. A row value is absent for a caller who may not see it.

mod actions;
mod estate;
mod locks;
mod transactions;
mod words;

use serde::{Deserialize, Serialize};

pub use self::{actions::*, estate::*, locks::*, transactions::*, words::*};

/// The body of every refusal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// Names the cause.
    pub error: String,
}
