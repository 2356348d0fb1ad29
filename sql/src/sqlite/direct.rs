//! Captures a simple write with queries of its one table, all of which stay prepared.

use super::{
    layout::Layout,
    script::{Builder, Step, numbered},
    write::Write,
};
use crate::{
    rows::Event,
    text::{Span, TableRef, TokenKind, Tokens},
};

/// SQLite takes quadratic time to prepare named placeholders.
const MAX_PARAMETERS: usize = 1000;

/// Adds the statements that capture `write`, which causes no other; or nothing, if it needs triggers.
pub(super) fn statements(
    tokens: &Tokens,
    layout: &Layout,
    write: &Write,
    target: &TableRef,
    script: &mut Builder,
) -> Option<()> {
    let all = tokens.all();
    let own = tokens.text(all.clone());
    let clauses = tokens.clauses(target.end..all.end, &["FROM", "WHERE", "RETURNING", "ORDER BY", "LIMIT"]);
    let has_returning = tokens.find(all.clone(), &["RETURNING"]).is_some();
    let omitted = match write.event {
        Event::Update if tokens.is(target.end, "SET") => {
            layout.table.untouched(tokens, target.end + 1..clauses.head.end, |name| layout.column(name))
        }
        _ => Vec::new(),
    };
    let list = layout.query_list_without(&omitted);
    let returning = || format!("{own} RETURNING {}", layout.list_without(&omitted));
    if write.resolves || layout.resolves {
        return None;
    }
    if write.event == Event::Insert {
        if layout.has_rowid() && is_one_row(tokens, target) {
            let (table, rowid) = (layout.name(), layout.located());
            let inserted = format!("SELECT {list} FROM {table} WHERE {rowid} = last_insert_rowid()");
            script.add(Step::Statement, own).add(Step::After(0), inserted);
        } else {
            script.add(Step::Returning, (!has_returning).then(returning)?);
        }
        return Some(());
    }

    let condition = clauses.whole("WHERE").unwrap_or_default();
    let is_simple = ["FROM", "ORDER BY", "LIMIT"].iter().all(|clause| clauses.whole(clause).is_none())
        && tokens.parameters(condition.clone()).count() <= MAX_PARAMETERS
        && is_steady(tokens, condition.clone());
    let updates = write.event == Event::Update;
    if !is_simple || (updates && layout.may_move(&write.assigned)) {
        return None;
    }
    let (table, handle) = (layout.name(), tokens.token(target.handle));
    let matched =
        format!("SELECT {list} FROM {table} AS {handle} {}", numbered(tokens)?.render(condition.clone()));
    let changes = |at: usize| layout.may_change(&write.assigned, at);
    let mut tested = condition.filter_map(|at| layout.column(&tokens.ident(at)?));
    if !updates {
        script.add(Step::Before(0), matched).add(Step::Statement, own);
    } else if !tested.any(changes) {
        script.add(Step::Before(0), &matched).add(Step::Statement, own).add(Step::After(0), &matched);
    } else if !has_returning {
        script.add(Step::Before(0), matched).add(Step::Returning, returning());
    } else {
        return None;
    }
    Some(())
}

fn is_one_row(tokens: &Tokens, target: &TableRef) -> bool {
    let source = if tokens.is(target.end, "(") { tokens.skip(target.end) } else { target.end };
    let end = tokens.skip(source + 1);
    tokens.is_any(source, &["DEFAULT VALUES", "VALUES ("])
        && (end == tokens.all().end || tokens.is(end, "RETURNING"))
}

/// Whether a condition depends on nothing but the row and the arguments: no call, clock or subquery.
pub(super) fn is_steady(tokens: &Tokens, mut condition: Span) -> bool {
    const GROUPING: &[&str] = &["WHERE", "AND", "OR", "NOT", "IN"];
    const UNSTEADY: &[&str] =
        &["SELECT", "VALUES", "REGEXP", "MATCH", "CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME"];
    !condition.any(|at| {
        let is_name = matches!(tokens.kind(at), Some(TokenKind::Word | TokenKind::Quoted));
        let is_call = is_name && tokens.is(at + 1, "(") && !tokens.is_any(at, GROUPING);
        is_call || tokens.is_any(at, UNSTEADY) || (tokens.is(at, "IN") && !tokens.is(at + 1, "("))
    })
}
