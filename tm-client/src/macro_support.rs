//! What `#[global_transactional]` expands to. Not for direct use.

use std::fmt::Display;

use crate::{Client, Options, Progress, TxError};

pub fn run<T, E>(
    client: Option<Client>,
    options: Options,
    body: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, TxError<E>>> {
    crate::propagation::run(client, options, Box::pin(body))
}

/// Gives a closure its parameter's type, and puts a wrong `map_err`'s error on that argument.
pub fn converter<E, F: FnOnce(TxError) -> E>(convert: F) -> F {
    convert
}

/// Folds the transaction's errors into the function's own type. The body's error stands only if it tells
/// the whole truth, that is, unless a rollback is left unfinished.
pub fn flatten<T, E>(
    result: Result<T, TxError<E>>,
    describe: impl FnOnce(&E) -> Option<String>,
    convert: impl FnOnce(TxError) -> E,
) -> Result<T, E> {
    result.map_err(|error| {
        convert(match error {
            TxError::Failed { error, rollback: Some(mut rollback) }
                if rollback.progress != Progress::Done =>
            {
                if let Some(text) = describe(&error) {
                    rollback.reason = format!("{} (the body's error: {text})", rollback.reason);
                }
                rollback.into()
            }
            TxError::Failed { error, .. } => return error,
            TxError::RolledBack(rollback) => TxError::RolledBack(rollback),
            TxError::RollingBack(rollback) => TxError::RollingBack(rollback),
            TxError::NeedsAttention(rollback) => TxError::NeedsAttention(rollback),
            TxError::Resolved(rollback) => TxError::Resolved(rollback),
            TxError::Unknown { xid, cause } => TxError::Unknown { xid, cause },
            TxError::NotBegun(cause) => TxError::NotBegun(cause),
        })
    })
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot report how a global transaction ended",
    label = "this error type does not implement `From<tutti_tm::TxError>`",
    note = "implement that, or give `map_err = a_function` to #[global_transactional]"
)]
pub trait FromTxError {
    fn from_tx_error(error: TxError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<TxError>> FromTxError for E {
    fn from_tx_error(error: TxError) -> Self {
        error.into()
    }
}

/// `(&Text(error)).text()` picks [`Displayed`] if the error has it, so that errors need no `Display`.
pub struct Text<'a, E>(pub &'a E);

pub trait Displayed {
    fn text(&self) -> Option<String>;
}

impl<E: Display> Displayed for Text<'_, E> {
    fn text(&self) -> Option<String> {
        Some(format!("{:#}", self.0))
    }
}

pub trait Opaque {
    fn text(&self) -> Option<String> {
        None
    }
}

impl<E> Opaque for &Text<'_, E> {}
