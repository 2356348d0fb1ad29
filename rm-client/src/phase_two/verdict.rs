//! Tells the coordinator how an order ended.

use tutti_proto::v1::{self, Action, Verdict};
use tutti_sql::rows::{Conflict, Value};

use crate::{
    dialect::{Dialect, Failure, Fallible},
    redact::redacted,
};

/// The most of one value that an operator is shown.
const MAX_SHOWN_BYTES: usize = 1024;

/// How the work on an order, or a batch of them, ended.
#[derive(Clone)]
pub(super) struct Ending {
    verdict: Verdict,
    /// Both sides log it, so it holds no row value.
    cause: String,
    /// For operators, and never logged.
    conflicts: Vec<v1::RowConflict>,
}

impl Ending {
    pub fn retry(cause: String) -> Self {
        Self { verdict: Verdict::Retry, cause, conflicts: Vec::new() }
    }

    fn stuck(cause: String, conflicts: Vec<v1::RowConflict>) -> Self {
        Self { verdict: Verdict::Stuck, cause, conflicts }
    }

    pub fn of<DB: Dialect>(action: Action, outcome: Fallible<Verdict>) -> Self {
        let undoing = action == Action::Rollback;
        match outcome {
            Ok(verdict) => Self { verdict, cause: String::new(), conflicts: Vec::new() },
            Err(Failure::Stuck(obstacle)) => {
                Self::stuck(obstacle.cause, obstacle.conflicts.iter().map(conflict::<DB>).collect())
            }
            Err(Failure::Refused(refusal)) if undoing => Self::stuck(refusal.cause, Vec::new()),
            Err(Failure::Sql(error)) => match error.as_database_error() {
                Some(rejection) if undoing && DB::is_permanent(rejection) => {
                    // The database's own words may quote a value, so they go where values go.
                    let detail = v1::RowConflict {
                        table: rejection.table().unwrap_or_default().to_owned(),
                        problem: rejection.message().to_owned(),
                        ..Default::default()
                    };
                    Self::stuck(
                        format!("the database rejects the undo with {}", redacted(&error)),
                        vec![detail],
                    )
                }
                _ => Self::retry(redacted(&error)),
            },
            Err(failure @ (Failure::Refused(_) | Failure::Stale)) => Self::retry(failure.to_string()),
        }
    }

    /// Logs it, if it is a failure.
    pub fn log(&self, order: &v1::Order) {
        let Self { verdict, cause, .. } = self;
        if matches!(verdict, Verdict::Retry | Verdict::Stuck) {
            tracing::warn!(xid = order.xid, action = ?order.action(), ?verdict, cause, "phase two failed");
        }
    }

    pub fn result(self, order: v1::Order) -> v1::OrderResult {
        let Self { verdict, cause: message, conflicts } = self;
        let v1::Order { xid, branch_id, action, round, .. } = order;
        v1::OrderResult {
            xid,
            branch_id,
            action,
            verdict: verdict.into(),
            message,
            conflicts,
            round,
            ..Default::default()
        }
    }
}

fn conflict<DB: Dialect>(conflict: &Conflict) -> v1::RowConflict {
    let show = |value: &Value| value.as_ref().map(|bytes| DB::show(bytes, MAX_SHOWN_BYTES));
    let columns = conflict.columns.iter().map(|column| v1::ColumnConflict {
        column: column.column.clone(),
        before: show(&column.before),
        written: show(&column.written),
        now: show(&column.now),
    });
    v1::RowConflict {
        table: conflict.table.clone(),
        key: conflict.key.clone(),
        problem: conflict.problem.to_owned(),
        columns: columns.collect(),
        ..Default::default()
    }
}
