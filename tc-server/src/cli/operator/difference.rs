//! Shows what stopped an undo, column by column, or what makes a handler fail.

use super::cells;
use crate::{
    cli::terminal::Page,
    core::view::{Column, Difference, Mode, Row},
};

/// Longer values are put one below another, since they are never cut short.
const SIDE_BY_SIDE_CHARS: usize = 40;

/// `chosen` limits it to these positions among the rows.
pub(super) fn describe(page: &mut Page, difference: &Difference, chosen: Option<&[usize]>) {
    let Difference { id, branch, resource, cause, seen_ms, rows, more_rows, whole_branch, .. } = difference;
    page.heading(format!(
        "Difference {id} in branch {branch} ({}), seen at {}",
        cells::resource(resource),
        cells::time(*seen_ms)
    ));
    if difference.mode != Mode::At {
        return handler(page, difference);
    }
    page.line(cause);
    if rows.is_none() {
        page.line("Its rows are shown only to an operator of this resource.");
    }
    for (at, row) in
        rows.iter().flatten().enumerate().filter(|(at, _)| chosen.is_none_or(|chosen| chosen.contains(at)))
    {
        let limit = if row.restorable || *whole_branch { "" } else { " (it cannot be restored)" };
        page.heading(match is_rejection(row) {
            true => caption(row),
            false => format!("Row {}: {}{limit}", at + 1, caption(row)),
        });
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

fn handler(page: &mut Page, Difference { work, retrying, cause, error, payload, rows, .. }: &Difference) {
    let course = if *retrying { "keeps failing, and is still retried" } else { "has stopped" };
    page.line(format!("{work} {course}: {cause}"));
    if rows.is_none() {
        page.line("Its error and payload are shown only to an operator of this resource.");
    }
    labelled(page, "Error", error);
    labelled(page, "Payload", payload);
}

/// Not in a table, since it is never cut short.
pub(super) fn labelled(page: &mut Page, label: &str, text: &Option<String>) {
    if let Some(text) = text {
        page.line(format!("{:9}{text}", format!("{label}:")));
    }
}

/// A database's own error travels as a row, since it may quote a value.
fn is_rejection(row: &Row) -> bool {
    row.key.is_empty() && row.columns.is_empty()
}

pub(super) fn caption(row: &Row) -> String {
    let Row { table, key, problem, .. } = row;
    match is_rejection(row) {
        true if table.is_empty() => format!("The database says: {problem}"),
        true => format!("The database says of {table}: {problem}"),
        false => format!("{table} {key} {problem}"),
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
