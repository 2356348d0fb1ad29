//! Shows what stopped an undo, column by column.

use super::cells;
use crate::{
    cli::terminal::Page,
    core::view::{ActionKind, Column, Difference, Row, Transaction},
};

/// Longer values are put one below another, since they are never cut short.
const SIDE_BY_SIDE_CHARS: usize = 40;

/// Each difference, and the commands that the caller may answer it with.
pub(super) fn offer(page: &mut Page, tx: &Transaction) {
    // A shell would take an IPv6 address's brackets for a pattern.
    let xid = Some(tx.summary.xid.clone()).filter(|xid| !xid.contains('['));
    let xid = xid.unwrap_or_else(|| format!("'{}'", tx.summary.xid));
    for difference in &tx.differences {
        describe(page, difference, None);
        if !difference.actions.is_empty() {
            page.heading("To go on, run one of:");
        }
        for action in &difference.actions {
            page.line(match action {
                ActionKind::Retry => format!("  tutti retry {xid} --difference {}", difference.id),
                _ => format!("  tutti resolve {xid} --difference {} --{action}", difference.id),
            });
        }
    }
}

/// `chosen` limits it to these positions among the rows.
pub(super) fn describe(page: &mut Page, difference: &Difference, chosen: Option<&[usize]>) {
    let Difference { id, branch, resource, cause, seen_ms, rows, more_rows, whole_branch, .. } = difference;
    page.heading(format!(
        "Difference {id} in branch {branch} ({}), seen at {}",
        cells::resource(resource),
        cells::time(*seen_ms)
    ));
    page.line(cause);
    if rows.is_none() {
        page.line("Its rows are shown only to an operator of this resource.");
    }
    for (at, row) in
        rows.iter().flatten().enumerate().filter(|(at, _)| chosen.is_none_or(|chosen| chosen.contains(at)))
    {
        let limit = if row.restorable { "" } else { " (it cannot be restored)" };
        page.heading(format!("Row {}: {} {} {}{limit}", at + 1, row.table, row.key, row.problem));
        columns(page, row);
    }
    if *more_rows > 0 {
        page.heading(format!(
            "{more_rows} more rows are in the way. They are shown once these are dealt with."
        ));
    }
    if *whole_branch {
        page.heading("It cannot be passed row by row: --keep leaves all of the branch's changes in place.");
    }
}

/// Marks the columns that no longer hold what was written.
pub(super) fn columns(page: &mut Page, Row { columns, .. }: &Row) {
    let line = |column: &Column| {
        let [before, written, now] =
            [&column.before, &column.written, &column.now].map(|it| cells::value(it.as_deref()));
        [
            format!("{} {}", if column.now == column.written { ' ' } else { '*' }, column.name),
            before,
            written,
            now,
        ]
    };
    let lines: Vec<_> = columns.iter().map(line).collect();
    // Side by side, a terminal may swap two values in a right-to-left script.
    if lines.iter().flatten().any(|cell| cell.len() > SIDE_BY_SIDE_CHARS || !cell.is_ascii()) {
        for [name, before, written, now] in lines {
            page.line(name);
            for (label, value) in [("before:", before), ("written:", written), ("now:", now)] {
                page.line(format!("    {label:9}{value}"));
            }
        }
    } else if !lines.is_empty() {
        page.table(["  COLUMN", "BEFORE", "WRITTEN", "NOW"], lines);
    }
}
