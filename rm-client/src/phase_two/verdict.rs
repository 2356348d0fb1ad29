//! Tells the coordinator how an order ended.

use tutti_proto::v1::{self, Action, Verdict};
use tutti_sql::rows::{Conflict, Value};

use crate::dialect::{Dialect, Failure, Fallible};

/// The most of one value that an operator is shown.
const MAX_SHOWN_BYTES: usize = 1024;

pub(super) fn result<DB: Dialect>(order: v1::Order, outcome: &Fallible<Verdict>) -> v1::OrderResult {
    let undoing = order.action() == Action::Rollback;
    let (verdict, message, conflicts) = match outcome {
        Ok(verdict) => (*verdict, String::new(), Vec::new()),
        Err(Failure::Stuck(obstacle)) => {
            (Verdict::Stuck, obstacle.cause.clone(), obstacle.conflicts.iter().map(conflict::<DB>).collect())
        }
        Err(Failure::Refused(refusal)) if undoing => (Verdict::Stuck, refusal.cause.clone(), Vec::new()),
        Err(Failure::Sql(sqlx::Error::Database(error))) if undoing && DB::is_permanent(error.as_ref()) => {
            // The database's own words may quote a value, so they go where values go.
            let code = error.code().unwrap_or_default();
            let constraint = error.constraint().map(|name| format!(" on {name}")).unwrap_or_default();
            let table = error.table().unwrap_or_default().to_owned();
            let detail = v1::RowConflict { table, problem: error.message().to_owned(), ..Default::default() };
            (
                Verdict::Stuck,
                format!("the database rejects the undo with error {code}{constraint}"),
                vec![detail],
            )
        }
        Err(failure) => (Verdict::Retry, failure.to_string(), Vec::new()),
    };
    if outcome.is_err() {
        tracing::warn!(xid = order.xid, action = ?order.action(), ?verdict, cause = message, "phase two failed");
    }
    let v1::Order { xid, branch_id, action, .. } = order;
    v1::OrderResult { xid, branch_id, action, verdict: verdict.into(), message, conflicts }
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
    }
}
