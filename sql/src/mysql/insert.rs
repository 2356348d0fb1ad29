//! The clauses of an INSERT or a REPLACE.

use super::search::{assignments, check_names, modifiers};
use crate::{
    Refusal,
    text::{Name, Span, Tokens},
};

/// Where the new rows come from.
#[derive(Debug, Clone)]
pub(super) enum Rows {
    /// VALUES: what is inside each row's brackets.
    Listed(Vec<Span>),
    /// SET: its assignments.
    Assigned(Span),
    /// A query.
    Selected(Span),
}

/// An INSERT or a REPLACE.
#[derive(Debug, Clone)]
pub struct Insert {
    /// The table that it writes.
    pub table: Name,
    pub(super) replace: bool,
    pub(super) ignore: bool,
    /// The column list with its brackets, or else the place for one.
    pub(super) list: Span,
    /// The columns that it names; none if it gives them all.
    pub(super) columns: Vec<Name>,
    pub(super) rows: Rows,
    /// What the ON DUPLICATE KEY UPDATE clause calls the new row.
    pub(super) alias: Span,
    /// The assignments of that clause.
    pub(super) update: Option<Span>,
    /// Everything after the rows.
    pub(super) rest: Span,
}

impl Insert {
    /// Reads one.
    pub fn read(tokens: &Tokens) -> Result<Self, Refusal> {
        let (start, ignore) = modifiers(tokens, 0);
        let (table, mut at) = tokens
            .name(tokens.past(start, "INTO"))
            .ok_or_else(|| Refusal::unreadable("it names no table"))?;
        if tokens.is(at, "PARTITION (") {
            at = tokens.skip(at + 1);
        }
        let is_list =
            tokens.is(at, "(") && !tokens.is_any(at + 1, &["SELECT", "WITH", "TABLE", "VALUES", "("]);
        let list = at..if is_list { tokens.skip(at) } else { at };
        let clauses = tokens.clauses(list.end..tokens.all().end, &["ON DUPLICATE KEY UPDATE", "RETURNING"]);
        let body = clauses.head.clone();
        let alias = tokens.find(body.clone(), &["AS"]).unwrap_or(body.end)..body.end;
        let names = tokens.inside(at).filter(|_| is_list).unwrap_or(0..0);
        let (columns, rows, alias) = if tokens.is_any(body.start, &["VALUES", "VALUE"]) {
            let row = |row: Span| {
                tokens.inside(tokens.past(row.start, "ROW")).filter(|inner| inner.end + 1 == row.end)
            };
            let rows =
                tokens.split(body.start + 1..alias.start, ",").into_iter().map(row).collect::<Option<_>>();
            (names, rows.map_or(Rows::Selected(body.clone()), Rows::Listed), alias)
        } else if tokens.is(body.start, "SET") {
            let list = assignments(tokens, body.start + 1..alias.start)?;
            (list.clone(), Rows::Assigned(list), alias)
        } else {
            (names, Rows::Selected(body.clone()), body.end..body.end)
        };
        check_names(tokens, 0..list.end)?;
        check_names(tokens, alias.clone())?;
        // A column that was passed over would shift the values of those after it.
        let columns_listed = tokens.split(columns.clone(), ",").len();
        let columns = tokens.assigned(columns);
        if columns.len() != columns_listed {
            return Err(Refusal::unreadable("its column list holds something other than names"));
        }
        Ok(Self {
            table,
            replace: tokens.is(0, "REPLACE"),
            ignore,
            list,
            columns,
            rows,
            alias,
            update: clauses
                .body("ON DUPLICATE KEY UPDATE")
                .map(|list| assignments(tokens, list))
                .transpose()?,
            rest: body.end..tokens.all().end,
        })
    }

    /// Each row's expressions, in the order of its columns; `None` for a query.
    pub(super) fn cells(&self, tokens: &Tokens) -> Option<Vec<Vec<Span>>> {
        let value =
            |item: Span| tokens.name(item.start).map_or(item.start, |(_, equals)| equals + 1)..item.end;
        match &self.rows {
            Rows::Listed(rows) => Some(rows.iter().map(|row| tokens.split(row.clone(), ",")).collect()),
            Rows::Assigned(list) => {
                Some(vec![tokens.split(list.clone(), ",").into_iter().map(value).collect()])
            }
            Rows::Selected(_) => None,
        }
    }
}
