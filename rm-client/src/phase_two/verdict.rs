//! Tells the coordinator how an order ended, and reads what operators made of that.

use std::borrow::Cow;

use tutti_proto::v1::{self, Action, Verdict};
use tutti_sql::rows::{Conflict, Obstacle, Ruling, Rulings, Value, WHOLE_BRANCH};

use crate::{
    dialect::{Dialect, Failure, Fallible},
    redact::redacted,
};

/// The most of one value that an operator is shown.
const MAX_SHOWN_BYTES: usize = 1024;
/// As much of a handler's error as the coordinator keeps.
const MAX_DETAIL_BYTES: usize = 4096;

/// How the work on an order, or a batch of them, ended.
#[derive(Clone, Default)]
pub(crate) struct Ending {
    verdict: Verdict,
    /// Both sides log it, so it holds no row value.
    cause: String,
    /// For operators, and never logged.
    conflicts: Vec<v1::RowConflict>,
    more_conflicts: u64,
    /// A handler's own words. Also for operators, and never logged.
    detail: Box<str>,
    fingerprint: Box<[u8]>,
    entries: Vec<v1::UndoEntry>,
}

impl From<Verdict> for Ending {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, ..Self::default() }
    }
}

impl Ending {
    /// It needs a person, for a reason that concerns no particular row.
    pub fn stopped(cause: String) -> Self {
        Self { verdict: Verdict::Stuck, cause, ..Self::default() }
    }

    /// The database failed, and may not the next time.
    pub fn failed(error: &sqlx::Error) -> Self {
        Self::retry(redacted(error)).detailed(error.to_string())
    }

    pub fn detailed(self, mut detail: String) -> Self {
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        Self { detail: detail.into(), ..self }
    }

    pub fn is_done(&self) -> bool {
        self.verdict == Verdict::Done
    }

    pub fn retry(cause: String) -> Self {
        Self { verdict: Verdict::Retry, cause, ..Self::default() }
    }

    fn stuck<DB: Dialect>(obstacle: &Obstacle) -> Self {
        Self {
            verdict: Verdict::Stuck,
            cause: obstacle.cause.clone(),
            more_conflicts: obstacle.more_conflicts as u64,
            conflicts: obstacle.conflicts.iter().map(conflict::<DB>).collect(),
            fingerprint: obstacle.fingerprint().map(Box::from).unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn of<DB: Dialect>(action: Action, outcome: Fallible<Verdict>) -> Self {
        let failure = match outcome {
            Ok(verdict) => return verdict.into(),
            Err(failure) => failure,
        };
        match (obstacle::<DB>(&failure).filter(|_| action == Action::Rollback), &failure) {
            (Some(obstacle), _) => Self::stuck::<DB>(&obstacle),
            (None, Failure::Sql(error)) => Self::retry(redacted(error)),
            (None, _) => Self::retry(failure.to_string()),
        }
    }

    pub fn listing(self, entries: Vec<v1::UndoEntry>) -> Self {
        Self { entries, ..self }
    }

    /// Logs it, if it is a failure.
    pub fn log(&self, order: &v1::Order) {
        let Self { verdict, cause, .. } = self;
        if matches!(verdict, Verdict::Retry | Verdict::Stuck) {
            tracing::warn!(xid = order.xid, action = ?order.action(), ?verdict, cause, "phase two failed");
        }
    }

    pub fn result(self, order: v1::Order) -> v1::OrderResult {
        let Self { verdict, cause: message, conflicts, more_conflicts, detail, fingerprint, entries } = self;
        let (v1::Order { xid, branch_id, action, round, .. }, verdict) = (order, verdict.into());
        v1::OrderResult {
            xid,
            branch_id,
            action,
            verdict,
            message,
            conflicts,
            round,
            more_conflicts,
            fingerprint: fingerprint.into(),
            entries,
            detail: detail.into(),
        }
    }
}

/// What is in an undo's way, unless it may pass by itself.
pub(super) fn obstacle<DB: Dialect>(failure: &Failure) -> Option<Cow<'_, Obstacle>> {
    match failure {
        Failure::Stuck(obstacle) => Some(Cow::Borrowed(obstacle)),
        Failure::Refused(refusal) => Some(Cow::Owned(Obstacle::new(&*refusal.cause))),
        Failure::Sql(error) => {
            let rejection = error.as_database_error().filter(|rejection| DB::is_permanent(*rejection))?;
            // The database's own words may quote a value, so they go where values go.
            let detail = Conflict {
                table: rejection.table().unwrap_or_default().to_owned(),
                problem: rejection.message().to_owned(),
                ..Conflict::default()
            };
            let cause = format!("the database rejects the undo with {}", redacted(error));
            Some(Cow::Owned(Obstacle { conflicts: vec![detail], ..Obstacle::new(cause) }))
        }
        Failure::Stale => None,
    }
}

/// A later ruling replaces an earlier one. The coordinator's own obstacle, missing undo rows, concerns the whole branch.
pub(super) fn rulings(order: &v1::Order) -> Rulings {
    let read = |v1::Ruling { fingerprint, restore }: &v1::Ruling| {
        (
            fingerprint[..].try_into().unwrap_or(WHOLE_BRANCH),
            if *restore { Ruling::Restore } else { Ruling::Keep },
        )
    };
    order.rulings.iter().map(read).collect()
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
        problem: conflict.problem.clone(),
        columns: columns.collect(),
        fingerprint: conflict.fingerprint.map(Vec::from).unwrap_or_default(),
        restorable: conflict.restorable,
    }
}
