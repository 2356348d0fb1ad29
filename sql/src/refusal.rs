//! Why a statement is not run.

/// A statement that could not be undone exactly, and so changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct Refusal {
    /// Names the table or clause, and what is wrong with it. Holds no row value.
    pub cause: String,
    /// A way forward.
    pub remedy: String,
}

impl Refusal {
    /// A refusal with a remedy of its own.
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// A refusal of work that has no place in a global transaction.
    pub fn use_plain(cause: impl Into<String>) -> Self {
        Self::new(cause, "run it on `pool.plain()`, outside any global transaction")
    }

    /// A refusal of text that is not SQL as we know it.
    pub fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("the statement cannot be read: {cause}"), "correct its syntax")
    }
}
