//! `tutti locks`.

use clap::{Args, value_parser};

use super::{Desk, cells};
use crate::{
    cli::{failure::Result, terminal::Page},
    core::view::{HotRow, Lock, LockList, LockQuery, Party},
};

#[derive(Args)]
pub(super) struct Locks {
    /// A part of the resource's id
    #[arg(long, value_name = "PART")]
    resource: Option<String>,
    /// A part of the table's name
    #[arg(long, value_name = "PART")]
    table: Option<String>,
    /// The key of the row, or the value of one of its columns
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
    /// The most to list, up to 1000; those with the most waiters come first
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = value_parser!(u16).range(1..=1000))]
    limit: u16,
}

impl Locks {
    pub fn run(self, desk: &Desk) -> Result {
        let Self { resource, table, key, limit } = self;
        desk.print(
            &desk.api.search("locks", &LockQuery { resource, table, key, limit: Some(limit.into()) })?,
            describe,
        )
    }
}

fn describe(page: &mut Page, LockList { locks, matched, hottest }: &LockList) {
    if locks.is_empty() {
        page.line("No lock matches.");
    } else {
        page.table(
            ["RESOURCE", "LOCK", "PART", "XID", "NAME", "STATE", "SINCE"],
            locks.iter().flat_map(parties),
        );
    }
    if *matched > locks.len() {
        page.heading(format!("{} of {matched} are shown; see --limit and the filters.", locks.len()));
    }
    let row = |HotRow { resource, name, waits, waited_ms, last_ms }: &HotRow| {
        [
            cells::resource(resource),
            cells::lock(name),
            waits.to_string(),
            cells::span(*waited_ms),
            cells::time(*last_ms),
        ]
    };
    if !hottest.is_empty() {
        page.heading("Hottest rows");
        page.table(["RESOURCE", "LOCK", "WAITS", "WAITED", "LAST"], hottest.iter().map(row));
    }
}

/// A line for each holder and each waiter. Every one names the lock, so that `grep` finds it.
fn parties(lock: &Lock) -> Vec<[String; 7]> {
    let line = |part, [xid, name, state, since]: [String; 4]| {
        [cells::resource(&lock.resource), cells::lock(&lock.name), part, xid, name, state, since]
    };
    let mut lines = Vec::new();
    for (verb, parties, count) in
        [("holds", &lock.holders, lock.holder_count), ("waits", &lock.waiters, lock.waiter_count)]
    {
        for Party { xid, name, state, shared, since_ms } in parties {
            let xid = xid.clone().unwrap_or_else(|| "(a local write)".into());
            let state = state.map(|state| state.to_string()).unwrap_or_default();
            let part = format!("{verb}{}", if *shared { " shared" } else { "" });
            lines.push(line(part, [xid, cells::brief(name), state, cells::time(*since_ms)]));
        }
        if count > parties.len() {
            lines.push(line(
                verb.into(),
                [format!("and {} more", count - parties.len()), "".into(), "".into(), "".into()],
            ));
        }
    }
    lines
}
