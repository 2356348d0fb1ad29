//! What a writing statement or a trigger says that it does. Names are in lower case.

use super::SYNTAX;
use crate::{
    Refusal,
    rows::Event,
    text::{Span, TableRef, Tokens},
};

/// One `INSERT`, `REPLACE`, `UPDATE` or `DELETE`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Write {
    pub table: String,
    pub event: Event,
    /// The columns in its `SET` lists; for an `INSERT`, those of `DO UPDATE`.
    pub assigned: Vec<String>,
    /// It deletes the rows that are in its way.
    pub replaces: bool,
    /// It has a conflict clause of any kind.
    pub resolves: bool,
}

impl Write {
    pub fn new(table: &str, event: Event, assigned: Vec<String>) -> Self {
        Self { table: table.to_ascii_lowercase(), event, assigned, replaces: false, resolves: false }
    }

    /// Reads the statement at `span`, which starts with its verb.
    pub fn read(tokens: &Tokens, span: Span) -> Option<(Self, TableRef)> {
        let verb = span.start;
        let event = if tokens.is(verb, "REPLACE") { Event::Insert } else { event_at(tokens, verb)? };
        let has_policy = tokens.is(verb + 1, "OR");
        let at = verb + if has_policy { 3 } else { 1 };
        let target = tokens.table_ref(tokens.past(tokens.past(at, "INTO"), "FROM"))?;
        let assigned = set_lists(tokens, span.clone()).flat_map(|list| tokens.assigned(list));
        let assigned = assigned.map(|name| name.last().to_ascii_lowercase()).collect();
        let replaces = tokens.is(verb, "REPLACE") || tokens.is(verb + 1, "OR REPLACE");
        let resolves = replaces || has_policy || tokens.find(span, &["ON CONFLICT"]).is_some();
        Some((Self { replaces, resolves, ..Self::new(target.name.last(), event, assigned) }, target))
    }
}

fn event_at(tokens: &Tokens, at: usize) -> Option<Event> {
    let verbs = [("INSERT", Event::Insert), ("UPDATE", Event::Update), ("DELETE", Event::Delete)];
    verbs.into_iter().find(|(verb, _)| tokens.is(at, verb)).map(|(_, event)| event)
}

fn set_lists(tokens: &Tokens, span: Span) -> impl Iterator<Item = Span> + '_ {
    (tokens.split(span, "SET").into_iter().skip(1))
        .map(|rest| tokens.clauses(rest, &["FROM", "WHERE", "ON", "RETURNING"]).head)
}

/// One of the user's triggers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Trigger {
    /// As the catalogue spells it.
    pub name: String,
    pub table: String,
    pub event: Event,
    /// The columns after `UPDATE OF`.
    pub columns: Vec<String>,
    pub writes: Vec<Write>,
    /// The columns of its own table that it sets from the clock after an update.
    pub stamps: Vec<String>,
    pub sql: String,
}

const CLOCKS: &[&str] = &[
    "CURRENT_TIMESTAMP",
    "CURRENT_DATE",
    "CURRENT_TIME",
    "'now'",
    "\"now\"",
    "DATETIME ( )",
    "JULIANDAY ( )",
    "UNIXEPOCH ( )",
];

impl Trigger {
    pub fn read(name: &str, table: &str, sql: &str) -> Result<Self, Refusal> {
        let unreadable = || Refusal::use_plain(format!("trigger {name} on {table} cannot be read"));
        let tokens = Tokens::read(sql, SYNTAX).map_err(|_| unreadable())?;
        let end = tokens.all().end;
        let (verb, event) =
            tokens.all().find_map(|at| Some((at, event_at(&tokens, at)?))).ok_or_else(unreadable)?;
        let on = tokens.find(verb..end, &["ON"]).ok_or_else(unreadable)?;
        let columns = (verb + 2..on).filter_map(|at| tokens.ident(at));
        let mut trigger = Self {
            name: name.to_owned(),
            table: table.to_ascii_lowercase(),
            event,
            columns: columns.map(|column| column.to_ascii_lowercase()).collect(),
            writes: Vec::new(),
            stamps: Vec::new(),
            sql: sql.to_owned(),
        };
        let starts = |&at: &usize| {
            tokens.is_any(at - 1, &["BEGIN", ";"])
                && (tokens.is(at, "REPLACE INTO") || event_at(&tokens, at).is_some())
        };
        for start in tokens.outer(on..end).filter(starts) {
            let span = start..tokens.find(start..end, &[";"]).unwrap_or(end);
            let (write, _) = Write::read(&tokens, span.clone()).ok_or_else(unreadable)?;
            if [event, write.event] == [Event::Update; 2] && write.table == trigger.table {
                let items = set_lists(&tokens, span).flat_map(|list| tokens.split(list, ","));
                let stamps = items.filter(|item| item.clone().any(|at| tokens.is_any(at, CLOCKS)));
                trigger.stamps.extend(stamps.filter_map(|item| tokens.ident(item.start)));
            }
            trigger.writes.push(write);
        }
        Ok(trigger)
    }

    /// Whether `write`, on its table, sets it off.
    pub fn fires(&self, write: &Write) -> bool {
        self.event == write.event
            && (self.columns.is_empty() || self.columns.iter().any(|column| write.assigned.contains(column)))
    }
}
