//! Why a call of an action, a step or a topic failed.

use std::{convert::Infallible, fmt, time::Duration};

/// Why [`Tcc::call`](crate::Tcc::call), [`Saga::call`](crate::Saga::call) or [`Topic::send`](crate::Topic::send)
/// failed. `E` is the action's own error.
///
/// If it may have left something behind, the global transaction has been doomed. Otherwise the caller may go on.
#[derive(Debug)]
#[non_exhaustive]
pub enum CallError<E = Infallible> {
    /// The action returned an error.
    Failed(E),
    /// The action panicked, with this message.
    Panicked(String),
    /// The action did not end within its time-out.
    TimedOut(Duration),
    /// The caller is in no global transaction.
    NoTransaction,
    /// A value is too large to store, or would not read back.
    Payload(String),
    /// The local transaction could not begin or commit.
    Database(sqlx::Error),
    /// The coordinator refused or did not answer, or the global transaction has ended.
    Coordinator(tutti_tm::Error),
}

impl<E> CallError<E> {
    /// The action's own error, if it returned one.
    pub fn own(&self) -> Option<&E> {
        match self {
            Self::Failed(error) => Some(error),
            _ => None,
        }
    }
}

impl<E> From<tutti_tm::Error> for CallError<E> {
    fn from(error: tutti_tm::Error) -> Self {
        Self::Coordinator(error)
    }
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Panicked(message) => write!(f, "the action panicked: {message}"),
            Self::TimedOut(limit) => write!(f, "the action did not end within {limit:?}"),
            Self::NoTransaction => f.write_str(
                "this call needs a global transaction (`tutti_tm::spawn` carries one into a task, \
                 `tokio::spawn` does not)",
            ),
            Self::Payload(cause) => f.write_str(cause),
            Self::Database(error) => write!(f, "the action's local transaction failed: {error}"),
            Self::Coordinator(error) => error.fmt(f),
        }
    }
}

// `E: Error` would shut out `anyhow::Error` and `Box<dyn Error>`.
impl<E: fmt::Display + fmt::Debug> std::error::Error for CallError<E> {}
