//! Waits for a coordinator to have nothing left to do, or says what it has.

use std::{fmt, time::Duration};

use tokio::time::{Instant, sleep};
use tutti_tc::{
    Server, Stats,
    core::view::{Difference, State, Transaction},
};

const SHOWN_TRANSACTIONS: usize = 20;
/// Of each transaction's branches, and of each difference's rows.
const SHOWN_PARTS: usize = 10;

/// What a coordinator still had on its hands. `Display` and `Debug` both give an account for people, which
/// holds row values.
#[non_exhaustive]
pub struct Unsettled {
    /// How many transactions, locks and waiters there were.
    pub stats: Stats,
    /// The oldest 20 open transactions.
    pub transactions: Vec<Transaction>,
}

/// As [`Coordinator::settled_within`](crate::Coordinator::settled_within), for a server that you started.
pub async fn settle(server: &Server, patience: Duration) -> Result<(), Unsettled> {
    let began = Instant::now();
    loop {
        let stats = server.stats().await;
        if (stats.open_transactions, stats.locks, stats.waiters) == (0, 0, 0) {
            return Ok(());
        }
        if began.elapsed() >= patience {
            return Err(Unsettled { stats, transactions: server.open_transactions(SHOWN_TRANSACTIONS) });
        }
        sleep(Duration::from_millis(5)).await;
    }
}

impl fmt::Display for Unsettled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { open_transactions: open, locks, waiters, .. } = self.stats;
        write!(f, "not settled (open transactions: {open}, locks: {locks}, waiters: {waiters})")?;
        self.transactions.iter().try_for_each(|transaction| describe(f, transaction))?;
        more(f, "", open.saturating_sub(self.transactions.len()), "transactions")
    }
}

/// So that `unwrap` shows the account.
impl fmt::Debug for Unsettled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Unsettled {}

fn describe(f: &mut fmt::Formatter<'_>, transaction: &Transaction) -> fmt::Result {
    let Transaction { summary, reason, branches, differences, .. } = transaction;
    write!(f, "\n{:?} ({}): {}", summary.name, summary.xid, summary.state)?;
    if !reason.is_empty() {
        write!(f, "\n  rolls back because: {reason:?}")?;
    }
    match (&summary.problem, summary.state) {
        (Some(problem), _) => write!(f, "\n  held up: {problem:?}")?,
        (None, State::Active) => {
            write!(f, "\n  not decided: its body still runs, or its handle is still held")?
        }
        (None, _) => write!(f, "\n  its databases have not answered yet")?,
    }
    for branch in branches.iter().take(SHOWN_PARTS) {
        write!(f, "\n  branch {} in {:?}: {}", branch.number, branch.resource, branch.state)?;
        let mut own = differences.iter().filter(|difference| difference.branch == branch.number);
        own.try_for_each(|difference| describe_rows(f, difference))?;
    }
    more(f, "  ", summary.branch_count.saturating_sub(SHOWN_PARTS), "branches")
}

fn describe_rows(f: &mut fmt::Formatter<'_>, difference: &Difference) -> fmt::Result {
    let value = |value: &Option<String>| value.as_ref().map_or("none".into(), |text| format!("{text:?}"));
    let rows = difference.rows.as_deref().unwrap_or_default();
    for row in rows.iter().take(SHOWN_PARTS) {
        write!(f, "\n    the row {:?} of {:?} {}", row.key, row.table, row.problem.escape_debug())?;
        for column in row.columns.iter().filter(|column| column.written != column.now) {
            let [before, written, now] = [&column.before, &column.written, &column.now].map(value);
            write!(f, "\n      {:?}: before {before}, written {written}, now {now}", column.name)?;
        }
    }
    more(f, "    ", rows.len().saturating_sub(SHOWN_PARTS) + difference.more_rows as usize, "rows")
}

fn more(f: &mut fmt::Formatter<'_>, indent: &str, count: usize, what: &str) -> fmt::Result {
    if count == 0 { Ok(()) } else { write!(f, "\n{indent}and {count} more {what}") }
}
