//! The settings of one transaction.

use std::time::Duration;

/// How to run a global transaction. A name alone converts to it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) name: String,
    pub(crate) timeout: Option<Duration>,
    pub(crate) propagation: Propagation,
}

/// What a body does about the transaction that it is called in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Propagation {
    /// Joins it, or begins one if there is none.
    #[default]
    Required,
    /// Begins an independent one.
    RequiresNew,
    /// Joins it, or runs locally if there is none.
    Supports,
    /// Runs locally.
    NotSupported,
    /// Joins it, and does not run if there is none.
    Mandatory,
    /// Runs locally, and does not run if there is one.
    Never,
}

impl Options {
    /// Operators see `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), timeout: None, propagation: Propagation::default() }
    }

    /// Replaces the coordinator's default time-out. A body that joins a transaction keeps that one's.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Replaces [`Propagation::Required`].
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation, ..self }
    }
}

impl From<&str> for Options {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Options {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}
