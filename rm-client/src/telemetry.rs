//! What only the resource manager can tell the metrics and spans.

use tutti_tm::participant::BranchOutcome;

use crate::Error;

/// Counts a statement's `error` if it is a refusal of Tutti's.
pub(crate) fn count_refusal(error: &sqlx::Error) {
    let cause = match Error::of(error) {
        Some(Error::Refused(_)) => "unsupported",
        Some(Error::NoScope) => "no_scope",
        _ => return,
    };
    metrics::counter!(
        description: "Statements that were refused, and changed nothing.",
        "tutti_client_refused_statements_total",
        "cause" => cause,
    )
    .increment(1);
}

pub(crate) fn branch_outcome(result: &sqlx::Result<()>) -> BranchOutcome {
    match result.as_ref().map_err(Error::of) {
        Ok(()) => BranchOutcome::Done,
        Err(Some(Error::Locked { .. })) => BranchOutcome::Locked,
        Err(_) => BranchOutcome::Failed,
    }
}
