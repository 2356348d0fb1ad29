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

    /// Refuses a statement with more than `most` of some part, for each of which planning goes over the whole.
    pub(crate) fn if_over(most: usize, parts: &str, count: usize) -> Result<(), Self> {
        match count > most {
            true => Err(Self::new(format!("the statement has more than {most} {parts}"), "split it")),
            false => Ok(()),
        }
    }

    /// A refusal of text that is not SQL as we know it.
    pub fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("the statement cannot be read: {cause}"), "correct its syntax")
    }
}
