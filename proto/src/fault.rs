//! [`Fault`] as a Rust error.

use std::fmt;

use crate::v1::{Fault, FaultCode};

impl Fault {
    /// A fault that concerns no lock.
    pub fn new(code: FaultCode, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), ..Self::default() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// A `LIMIT` fault, if there are more of `what` than `limit`.
pub fn at_most<N: PartialOrd + std::fmt::Display>(count: N, limit: N, what: &str) -> Result<(), Fault> {
    if count > limit {
        return Err(Fault::new(
            FaultCode::Limit,
            format!("too many {what}: {count}, and the limit is {limit}"),
        ));
    }
    Ok(())
}
