//! `tutti list` and `tutti show`.

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};

use super::{Desk, api::Paging, cells, offers};
use crate::{
    cli::{failure::Result, terminal::Page},
    core::view::{Branch, Moment, State, Summary, Transaction, TransactionList, TransactionQuery},
};

#[derive(Args)]
pub(super) struct List {
    /// A part of the XID
    #[arg(long, value_name = "PART")]
    xid: Option<String>,
    /// A part of the name
    #[arg(long, value_name = "PART")]
    name: Option<String>,
    /// Only those in this state
    #[arg(long, ignore_case = true, value_parser = states())]
    state: Option<State>,
    /// A part of the id of a resource that it has a branch in
    #[arg(long, value_name = "PART")]
    resource: Option<String>,
    /// A part of the name of a table that it locks
    #[arg(long, value_name = "PART")]
    table: Option<String>,
    /// The key of a row that it locks, or the value of one of its columns
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
    /// Only those that are not settled
    #[arg(long)]
    open: bool,
    /// Only those that something holds up
    #[arg(long)]
    problem: bool,
    /// The oldest first, and not the newest
    #[arg(long)]
    oldest: bool,
    #[command(flatten)]
    paging: Paging,
}

fn states() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.iter().map(|(_, word)| *word)).try_map(|given| {
        State::ALL
            .iter()
            .find(|(_, word)| given.eq_ignore_ascii_case(word))
            .map(|(state, _)| *state)
            .ok_or("no such state")
    })
}

impl List {
    pub fn run(self, desk: &Desk) -> Result {
        let Self { xid, name, state, resource, table, key, open, problem, oldest, paging } = self;
        let query = TransactionQuery {
            xid,
            name,
            state,
            resource,
            table,
            key,
            open,
            problem,
            oldest,
            after: None,
            limit: None,
        };
        let mut matched = 0;
        let (transactions, next) = paging.gather(|after, limit| {
            let page: TransactionList =
                desk.api.search("transactions", &TransactionQuery { after, limit, ..query.clone() })?;
            matched = page.matched;
            Ok((page.transactions, page.next))
        })?;
        desk.print(&TransactionList { transactions, matched, next }, tabulate)
    }
}

fn tabulate(page: &mut Page, list: &TransactionList) {
    if list.transactions.is_empty() {
        return page.line("No transaction matches.");
    }
    let row = |tx: &Summary| {
        [
            tx.xid.clone(),
            cells::brief(&tx.name),
            cells::state(tx),
            tx.began_ms.map(cells::time).unwrap_or_default(),
            tx.branch_count.to_string(),
            tx.problem.clone().unwrap_or_default(),
        ]
    };
    page.table(["XID", "NAME", "STATE", "BEGAN", "BRANCHES", "PROBLEM"], list.transactions.iter().map(row));
    if list.next.is_some() {
        page.heading(format!(
            "{} of {} are shown; see --limit and --all.",
            list.transactions.len(),
            list.matched
        ));
    }
}

pub(super) fn summarize(page: &mut Page, Transaction { summary: tx, reason, deadline_ms, .. }: &Transaction) {
    let time = |ms: Option<u64>| ms.map(cells::time).unwrap_or_default();
    page.facts([
        ("XID", tx.xid.clone()),
        ("Name", tx.name.clone()),
        ("Service", tx.application.clone().unwrap_or_default()),
        ("State", format!("{}{}", cells::state(tx), if tx.settled { " (settled)" } else { "" })),
        ("Began", time(tx.began_ms)),
        ("Times out", time(*deadline_ms)),
        ("Decided", time(tx.decided_ms)),
        ("Reason", reason.clone()),
        ("Problem", tx.problem.clone().unwrap_or_default()),
    ]);
}

pub(super) fn branches(page: &mut Page, tx: &Transaction) {
    if tx.branches.is_empty() {
        return;
    }
    let row = |branch: &Branch| {
        let mut locks: Vec<_> = branch.locks.iter().map(cells::lock).collect();
        if branch.lock_count > locks.len() {
            locks.push(format!("and {} more", branch.lock_count - locks.len()));
        }
        let service = cells::brief(branch.application.as_deref().unwrap_or_default());
        [
            branch.number.to_string(),
            branch.mode.to_string(),
            cells::resource(&branch.resource),
            service,
            branch.state.to_string(),
            locks.join(", "),
        ]
    };
    page.line("");
    page.table(["BRANCH", "MODE", "RESOURCE", "SERVICE", "STATE", "LOCKS"], tx.branches.iter().map(row));
    if tx.summary.branch_count > tx.branches.len() {
        page.line(format!("and {} more branches", tx.summary.branch_count - tx.branches.len()));
    }
}

pub(super) fn describe(page: &mut Page, tx: &Transaction) {
    summarize(page, tx);
    branches(page, tx);
    let row = |moment: &Moment| {
        let lasted = moment
            .until_ms
            .map(|until| format!(" (over {})", cells::span(until.saturating_sub(moment.at_ms))));
        let branch = moment.branch.map(|number| number.to_string()).unwrap_or_default();
        [cells::exact_time(moment.at_ms), branch, moment.text.clone() + &lasted.unwrap_or_default()]
    };
    if tx.timeline.is_empty() {
        page.heading("Only its outcome is remembered.");
    } else {
        page.line("");
        page.table(["TIME", "BRANCH", "EVENT"], tx.timeline.iter().map(row));
    }
    offers::describe(page, tx);
}
