//! `SELECT … FOR UPDATE`, which SQLite itself lacks. The query runs without the clause, under the database's
//! write lock, and another one finds the rows that it used.

use std::sync::Arc;

use super::{
    direct::is_steady,
    layout::Layout,
    main_table,
    schema::Schema,
    script::{Builder, Script, Step, numbered},
};
use crate::{
    Refusal,
    text::{RowLock, Select, Source, Span, TokenKind, Tokens},
};

/// SQLite's own limit.
const MAX_JOINED: usize = 64;

const AGGREGATES: &[&str] = &[
    "AVG (",
    "COUNT (",
    "GROUP_CONCAT (",
    "JSON_GROUP_ARRAY (",
    "JSON_GROUP_OBJECT (",
    "JSONB_GROUP_ARRAY (",
    "JSONB_GROUP_OBJECT (",
    "MAX (",
    "MIN (",
    "STRING_AGG (",
    "SUM (",
    "TOTAL (",
    "OVER",
    "DISTINCT",
];

pub(super) fn script(schema: &Schema, tokens: &Tokens) -> Result<Script, Refusal> {
    let refuse = |what: &str| {
        Refusal::new(
            format!("FOR UPDATE cannot lock {what}"),
            "lock the rows with a plain query of their tables",
        )
    };
    let select = tokens.select(tokens.all()).ok_or_else(|| refuse("a compound query"))?;
    Refusal::if_over(MAX_JOINED, "tables in one join", select.sources.len())?;
    let end = select.locks.first().map_or(0, |lock| lock.span.start);
    if end == 0 || tokens.locks_rows(0..end) {
        return Err(refuse("in a subquery"));
    }
    if select.locks.iter().try_fold(end, |at, lock| past_lock(tokens, at, lock)) != Some(tokens.all().end) {
        return Err(Refusal::new("FOR UPDATE is not the last clause", "move it to the end"));
    }
    if (0..end).any(|at| tokens.is_any(at, &["RANDOM (", "RANDOMBLOB ("])) {
        return Err(refuse("rows chosen at random"));
    }
    let text =
        numbered(tokens).ok_or_else(|| Refusal::new("its placeholders are of two kinds", "use one"))?;

    let is_locked = |handle: usize| {
        let named = |lock: &RowLock| {
            let is_it = |name: &str| tokens.ident(handle).is_some_and(|own| own.eq_ignore_ascii_case(name));
            lock.of.is_empty() || lock.of.iter().any(|name| is_it(name.last()))
        };
        select.locks.iter().any(named)
    };
    let mut locked = Vec::new();
    for source in &select.sources {
        match source {
            Source::Table(table) if is_locked(table.handle) => {
                let name = main_table(&table.name)?;
                let hides = |at| tokens.ident(at).is_some_and(|cte| cte.eq_ignore_ascii_case(name));
                if table.name.qualifier().is_none() && select.ctes.iter().any(|cte| hides(cte.name)) {
                    return Err(refuse(&format!("the WITH query {name}")));
                }
                let layout = schema.object(name)?.layout.clone();
                locked.push((layout.ok_or_else(|| refuse(&format!("the view {name}")))?, table.handle));
            }
            Source::Derived { handle, .. } if is_locked(handle.unwrap_or(tokens.all().end)) => {
                return Err(refuse("a subquery's rows"));
            }
            _ => {}
        }
    }

    let (list, rest) = chooser(tokens, &select, end);
    let list = list.map(|list| text.render(list) + ", ").unwrap_or_default();
    let (with, rest) = (text.render(0..select.span.start), text.render(rest));
    let lookup = |(layout, handle): &(Arc<Layout>, usize)| {
        let names = layout.locator.iter().map(|(at, _)| format!("tutti_{at}")).collect::<Vec<_>>().join(", ");
        let part = |&(at, _): &(usize, _)| {
            format!("{}.{} AS tutti_{at}", tokens.token(*handle), layout.selected[at])
        };
        let parts = layout.locator.iter().map(part).collect::<Vec<_>>().join(", ");
        // Otherwise SQLite drops the user's columns, and may then choose another index and so other rows.
        let chosen = format!("WITH tutti_chosen AS MATERIALIZED ({with} SELECT {list}{parts} {rest})");
        let (list, table, key) = (layout.query_list(), layout.name(), layout.located());
        format!("SELECT {list} FROM {table} WHERE ({key}) IN ({chosen} SELECT {names} FROM tutti_chosen)")
    };
    let lookups: Vec<_> = locked.iter().map(lookup).collect();
    let look = |script: &mut Builder| {
        for (index, sql) in lookups.iter().enumerate() {
            script.add(Step::Locked(index), sql);
        }
    };

    let names = locked.iter().map(|(layout, _)| layout.table.name.name.as_str());
    let mut script = Builder::new(schema.version, names);
    // A row that the clock lets in or out is found on one side or the other.
    if !is_steady(tokens, select.list.end..end) {
        look(&mut script);
    }
    look(script.add(Step::Statement, tokens.text(0..end)));
    Ok(script.finish(locked.into_iter().map(|(layout, _)| layout).collect(), false))
}

/// Where `lock` ends by its grammar, if it starts at `at`. SQLite never sees it, so nothing else may hide in it.
fn past_lock(tokens: &Tokens, at: usize, lock: &RowLock) -> Option<usize> {
    (lock.span.start == at).then_some(())?;
    let mut at = tokens.find(lock.span.clone(), &["UPDATE", "SHARE"])? + 1;
    at = tokens.past(at, "MODE");
    let mut before_name = "OF";
    while tokens.is(at, before_name) {
        let end = tokens.name(at + 1)?.1;
        (at..end).all(|at| tokens.kind(at) != Some(TokenKind::String)).then_some(())?;
        (at, before_name) = (end, ",");
    }
    let waits = tokens.is(at, "WAIT") && tokens.kind(at + 1) == Some(TokenKind::Number);
    Some(if waits { at + 2 } else { tokens.past(tokens.past(at, "NOWAIT"), "SKIP LOCKED") })
}

/// The parts of the query that choose its rows: the select list, if the other clauses may name its items,
/// and those clauses. A query that sums rows up uses all that match, whatever its `LIMIT`.
fn chooser(tokens: &Tokens, select: &Select, end: usize) -> (Option<Span>, Span) {
    let sums_up = select.clauses.whole("GROUP BY").is_some()
        || (select.list.start..end).any(|at| tokens.is_any(at, AGGREGATES));
    let filter = select.clauses.whole("WHERE").or_else(|| select.clauses.whole("FROM"));
    match filter.filter(|_| sums_up) {
        Some(filter) => (None, select.list.end..filter.end),
        None => (Some(select.list.clone()), select.list.end..end),
    }
}
