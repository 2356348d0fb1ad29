//! The errors that Tutti adds to sqlx's.

use std::{borrow::Cow, error::Error as StdError};

use sqlx::error::{DatabaseError, ErrorKind};
use tutti_proto::v1::FaultCode;
use tutti_sql::Refusal;

/// Why Tutti stopped a statement or a commit. It arrives inside a [`sqlx::Error`]: see [`Error::of`].
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It could not be undone exactly, so it changed nothing.
    #[error("refused: {0}")]
    Refused(Refusal),
    /// The write belongs neither to a global transaction nor, on purpose, to none.
    #[error(
        "this write has no scope: run it in a global transaction (`tutti_tm::spawn` carries one into a task, \
         `tokio::spawn` does not), or say that it is local with `pool.local()`"
    )]
    NoScope,
    /// Another global transaction holds a row that it needs. Trying again later may work; the SQLSTATE
    /// is 40001, as for a serialization failure.
    #[error("a row of {table} is locked by another global transaction: {cause}")]
    Locked {
        /// The table of the row.
        table: String,
        /// The XID of the transaction in the way, if the coordinator named one.
        holder: Option<String>,
        /// Waiting longer could not have helped.
        deadlock: bool,
        /// The coordinator's words.
        cause: String,
    },
    /// The coordinator refused or did not answer, or the global transaction has ended.
    #[error(transparent)]
    Coordinator(tutti_tm::Error),
    /// An earlier failure left the local transaction in a state that cannot be committed.
    #[error("the local transaction can only be rolled back: {0}")]
    Spoiled(&'static str),
}

impl Error {
    /// Tutti's error inside `error`, if it holds one.
    pub fn of(error: &sqlx::Error) -> Option<&Self> {
        error.as_database_error()?.as_error().downcast_ref()
    }
}

impl From<tutti_tm::Error> for Error {
    fn from(error: tutti_tm::Error) -> Self {
        use FaultCode::{Deadlock, LockBusy, LockTimeout};
        match error {
            tutti_tm::Error::Refused(fault) if matches!(fault.code(), LockBusy | LockTimeout | Deadlock) => {
                Self::Locked {
                    deadlock: fault.code() == Deadlock,
                    table: fault.table,
                    holder: Some(fault.holder).filter(|holder| !holder.is_empty()),
                    cause: fault.message,
                }
            }
            other => Self::Coordinator(other),
        }
    }
}

impl From<Error> for sqlx::Error {
    fn from(error: Error) -> Self {
        Self::Database(Box::new(Carrier { message: error.to_string(), error }))
    }
}

/// Lets an [`Error`] travel as a database's error does.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Carrier {
    message: String,
    error: Error,
}

impl DatabaseError for Carrier {
    fn message(&self) -> &str {
        &self.message
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        matches!(self.error, Error::Locked { .. }).then_some("40001".into())
    }

    fn as_error(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &self.error
    }

    fn as_error_mut(&mut self) -> &mut (dyn StdError + Send + Sync + 'static) {
        &mut self.error
    }

    fn into_error(self: Box<Self>) -> Box<dyn StdError + Send + Sync + 'static> {
        Box::new(self.error)
    }

    fn kind(&self) -> ErrorKind {
        ErrorKind::Other
    }
}

impl From<crate::dialect::Failure> for sqlx::Error {
    fn from(failure: crate::dialect::Failure) -> Self {
        use crate::dialect::Failure;
        let refusal = match failure {
            Failure::Sql(error) => return error,
            Failure::Refused(refusal) => refusal,
            Failure::Stale => {
                Refusal::new("the schema changed while the statement ran", "run the transaction again")
            }
            Failure::Stuck(obstacle) => Refusal::use_plain(obstacle.cause),
        };
        Error::Refused(refusal).into()
    }
}

/// A refusal, as sqlx's error.
pub(crate) fn refused(refusal: Refusal) -> sqlx::Error {
    Error::Refused(refusal).into()
}
