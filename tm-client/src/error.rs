//! What can go wrong with a request, and how a transaction can end.

use std::{convert::Infallible, fmt};

use tutti_proto::{Xid, v1};

/// Why a request to the coordinator failed, or was not made.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The coordinator answered no.
    #[error("the coordinator refused: {0}")]
    Refused(v1::Fault),
    /// No answer came in time. The request may have taken effect.
    #[error("the coordinator is unreachable: {0}")]
    Unreachable(String),
    /// The coordinator does not accept this client's token or certificate. The client keeps trying, and reads
    /// its files anew each time. A request that was under way when its session ended may have taken effect.
    #[error("the coordinator does not accept this client's credentials: {0}")]
    Unauthenticated(String),
    /// The transaction has ended here, or can only roll back.
    #[error("global transaction {xid} takes no more work: {reason}")]
    Closed {
        /// The transaction.
        xid: Xid,
        /// What closed it.
        reason: String,
    },
    /// The coordinator's answer makes no sense.
    #[error("the coordinator broke the protocol: {0}")]
    Protocol(String),
    /// A setting is wrong, or a call was made in the wrong place.
    #[error("{0}")]
    Usage(String),
}

/// Why a global transaction is not known to have committed. `E` is the error of its body.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum TxError<E = Infallible> {
    /// The body returned an error.
    Failed {
        /// The body's error.
        error: E,
        /// The rollback that followed. `None` if the body joined a transaction, or ran without one.
        rollback: Option<Rollback>,
    },
    /// It timed out or was doomed, and every branch is undone.
    RolledBack(Rollback),
    /// It will never commit, but some branch is not known to be undone yet.
    RollingBack(Rollback),
    /// It will never commit, and its rollback is waiting for an operator.
    NeedsAttention(Rollback),
    /// It never committed, but it was not undone exactly: an operator chose what to keep.
    Resolved(Rollback),
    /// It may have committed. [`Client::status`](crate::Client::status) tells.
    Unknown {
        /// The transaction to ask about.
        xid: Xid,
        /// Why the outcome did not arrive.
        cause: Error,
    },
    /// The body never ran.
    NotBegun(Error),
}

/// A transaction that will never commit.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rollback {
    /// The transaction.
    pub xid: Xid,
    /// Why it rolls back, or needs attention.
    pub reason: String,
    /// Its time ran out.
    pub timed_out: bool,
    /// How far the undo had come.
    pub progress: Progress,
}

/// How far a rollback has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Every branch is undone.
    Done,
    /// The coordinator is still undoing branches.
    UnderWay,
    /// The coordinator did not answer, or does not know the transaction.
    Unconfirmed,
    /// It stopped rather than overwrite somebody else's change, and keeps its locks.
    NeedsAttention,
    /// It had stopped, and an operator chose what to keep. The rest is undone.
    Resolved,
}

impl<E> TxError<E> {
    /// The rollback, if this call owned a transaction that will never commit.
    pub fn rollback(&self) -> Option<&Rollback> {
        match self {
            Self::Failed { rollback, .. } => rollback.as_ref(),
            Self::RolledBack(rollback)
            | Self::RollingBack(rollback)
            | Self::NeedsAttention(rollback)
            | Self::Resolved(rollback) => Some(rollback),
            Self::Unknown { .. } | Self::NotBegun(_) => None,
        }
    }

    /// The body's error, if it returned one.
    pub fn body_error(&self) -> Option<&E> {
        match self {
            Self::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl<E> From<Rollback> for TxError<E> {
    fn from(rollback: Rollback) -> Self {
        match rollback.progress {
            Progress::Done => Self::RolledBack(rollback),
            Progress::UnderWay | Progress::Unconfirmed => Self::RollingBack(rollback),
            Progress::NeedsAttention => Self::NeedsAttention(rollback),
            Progress::Resolved => Self::Resolved(rollback),
        }
    }
}

impl From<TxError> for tonic::Status {
    fn from(error: TxError) -> Self {
        let code = match &error {
            TxError::RolledBack(_) | TxError::NotBegun(Error::Closed { .. }) => tonic::Code::Aborted,
            TxError::NotBegun(Error::Unreachable(_) | Error::Unauthenticated(_)) => tonic::Code::Unavailable,
            TxError::NotBegun(Error::Refused(fault)) if fault.code() == v1::FaultCode::Limit => {
                tonic::Code::ResourceExhausted
            }
            TxError::NotBegun(_) => tonic::Code::FailedPrecondition,
            TxError::RollingBack(_) | TxError::NeedsAttention(_) | TxError::Resolved(_) => {
                tonic::Code::Internal
            }
            TxError::Unknown { .. } => tonic::Code::Unknown,
            TxError::Failed { error, .. } => match *error {},
        };
        Self::new(code, error.to_string())
    }
}

impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.progress {
            Progress::Done => "was rolled back",
            Progress::UnderWay => "is still rolling back",
            Progress::Unconfirmed => "cannot commit, but the coordinator has not confirmed its rollback",
            Progress::NeedsAttention => "needs attention",
            Progress::Resolved => "was resolved by an operator",
        };
        write!(f, "global transaction {} {state}: {}", self.xid, self.reason)
    }
}

impl<E: fmt::Display> fmt::Display for TxError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { error, rollback: Some(rollback) } if rollback.progress != Progress::Done => {
                write!(f, "{error} ({rollback})")
            }
            Self::Failed { error, .. } => error.fmt(f),
            Self::RolledBack(rollback)
            | Self::RollingBack(rollback)
            | Self::NeedsAttention(rollback)
            | Self::Resolved(rollback) => rollback.fmt(f),
            Self::Unknown { xid, cause } => {
                write!(f, "the outcome of global transaction {xid} is unknown: {cause}")
            }
            Self::NotBegun(cause) => write!(f, "could not begin or join a global transaction: {cause}"),
        }
    }
}

// `E: Error` would shut out `anyhow::Error` and `Box<dyn Error>`.
impl<E: fmt::Display + fmt::Debug> std::error::Error for TxError<E> {}

/// An error and its sources, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}
