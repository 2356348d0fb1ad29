//! Captures any write with temporary triggers, which exist only while it runs.
//!
//! They log each row just before it changes, and each rowid or primary key at which a row arrives. The first
//! entry for a key tells what was there before the statement, and a query afterwards tells what is there now.

use super::{
    journal::Entry,
    packed,
    reach::Watch,
    script::{Builder, Step},
};
use crate::rows::Event;

/// Adds the statements that capture what `statement` does to `tables`.
pub(super) fn statements(statement: &str, tables: &[Watch], script: &mut Builder) {
    let width = tables.iter().map(|watch| watch.layout.selected.len()).max().unwrap_or(1);
    script.add(Step::Quiet, format!("CREATE TEMP TABLE tutti_log (tag, {})", cells(0..width)));
    let mut count = 0;
    for (index, watch) in tables.iter().enumerate() {
        for (when, body) in triggers(index, watch) {
            let table = watch.layout.name();
            script.add(
                Step::Quiet,
                format!("CREATE TEMP TRIGGER tutti_{count} {when} ON {table} BEGIN {body} END"),
            );
            count += 1;
        }
    }
    let columns: Vec<_> =
        ["tag".to_owned()].into_iter().chain((0..width).map(|at| format!("v{at}"))).collect();
    let packs = tables.iter().all(|watch| watch.layout.packs());
    let list = if packs { packed::list(columns.iter().map(String::as_str)) } else { "*".to_owned() };
    let log = format!("SELECT {list} FROM (SELECT * FROM temp.tutti_log ORDER BY rowid)");
    script.add(Step::Statement, statement).add(Step::Log, log);
    for (index, Watch { layout, .. }) in tables.iter().enumerate() {
        let keys = cells(layout.locator.iter().map(|&(at, _)| at));
        let tags = format!("{} AND {}", Entry::Seen.tag(index), Entry::Moving.tag(index));
        let logged = format!("SELECT {keys} FROM temp.tutti_log WHERE tag BETWEEN {tags}");
        let (list, table, key) = (layout.query_list(), layout.name(), layout.located());
        script.add(Step::After(index), format!("SELECT {list} FROM {table} WHERE ({key}) IN ({logged})"));
    }
    for number in 0..count {
        script.add(Step::Quiet, format!("DROP TRIGGER temp.tutti_{number}"));
    }
    // Unlike a DELETE, this leaves `changes()` alone.
    script.add(Step::Quiet, "DROP TABLE temp.tutti_log");
}

fn cells(positions: impl Iterator<Item = usize>) -> String {
    positions.map(|at| format!("v{at}")).collect::<Vec<_>>().join(", ")
}

/// When each trigger runs, and its body. SQLite runs temporary triggers before the user's.
fn triggers(index: usize, watch: &Watch) -> Vec<(&'static str, String)> {
    let layout = &watch.layout;
    let key_of = |row: &str| {
        let parts = layout.locator.iter().map(|&(at, _)| format!("{row}.{}", layout.selected[at]));
        parts.collect::<Vec<_>>().join(", ")
    };
    let (old, new) = (key_of("OLD"), key_of("NEW"));
    let see = |condition: &str| {
        let (cells, tag) = (cells(0..layout.selected.len()), Entry::Seen.tag(index));
        let (list, table) = (layout.list(), layout.name());
        format!(
            "INSERT INTO tutti_log (tag, {cells}) SELECT {tag}, {list} FROM {table} AS tutti_row WHERE {condition};"
        )
    };
    let see_at = |key: &str| see(&format!("({}) = ({key})", layout.located()));
    let arrive = |entry: Entry| {
        let cells = cells(layout.locator.iter().map(|&(at, _)| at));
        format!("INSERT INTO tutti_log (tag, {cells}) VALUES ({}, {new});", entry.tag(index))
    };
    let rivals: String = layout.collisions.iter().filter(|_| watch.skips).map(|test| see(test)).collect();

    let mut triggers = Vec::new();
    if watch.events.contains(&Event::Insert) {
        triggers.extend(watch.skips.then(|| ("BEFORE INSERT", rivals.clone())));
        triggers.push(("AFTER INSERT", arrive(Entry::Arrived)));
    }
    if watch.events.contains(&Event::Update) && watch.moves {
        // A cascade may touch the row at its new key before any AFTER trigger runs; and only an AFTER
        // trigger knows the key for certain.
        triggers.push(("BEFORE UPDATE", rivals + &see_at(&new) + &see_at(&old) + &arrive(Entry::Moving)));
        triggers.push(("AFTER UPDATE", arrive(Entry::Arrived)));
    } else if watch.events.contains(&Event::Update) {
        triggers.push(("BEFORE UPDATE", see_at(&old) + &rivals));
    }
    if watch.events.contains(&Event::Delete) {
        triggers.push(("BEFORE DELETE", see_at(&old)));
    }
    triggers
}
