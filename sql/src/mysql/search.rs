//! The clauses of an UPDATE, a DELETE or a locking read.

use crate::{
    Refusal,
    text::{Clauses, Name, Source, Span, TableRef, TokenKind, Tokens},
};

/// The server's own limit.
const MAX_JOINED: usize = 61;

/// What a statement does to the rows that it matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// Changes them.
    Update,
    /// Removes them.
    Delete,
    /// Locks and reads them.
    Lock,
}

/// A statement that searches tables for rows. A clause that it lacks is an empty span.
#[derive(Debug, Clone)]
pub struct Search {
    pub(super) verb: Verb,
    pub(super) ignore: bool,
    pub(super) with: Span,
    /// A query's own columns.
    pub(super) list: Span,
    pub(super) from: Span,
    pub(super) sources: Vec<Source>,
    /// The tables that it deletes from or locks. With none, it is all of them.
    pub(super) named: Vec<Name>,
    pub(super) set: Span,
    /// The condition after WHERE, or else the place for that clause.
    pub(super) filter: Span,
    /// The clauses after that, short of RETURNING or the lock.
    pub(super) tail: Span,
    pub(super) limit: Option<Span>,
    pub(super) lock: Span,
}

/// The position after the modifiers that follow the verb at `at`, and whether IGNORE is among them.
pub(super) fn modifiers(tokens: &Tokens, at: usize) -> (usize, bool) {
    let is_modifier = |&at: &usize| {
        tokens.is_any(at, &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE"])
            || tokens.kind(at) == Some(TokenKind::LiveComment)
    };
    let end = at + 1 + (at + 1..).take_while(is_modifier).count();
    (end, tokens.find(at..end, &["IGNORE"]).is_some())
}

/// Refuses a SET list with an item that is not `column = value`, since what that assigns would go unseen.
pub(super) fn assignments(tokens: &Tokens, list: Span) -> Result<Span, Refusal> {
    let assigns = |item: &Span| {
        tokens.name(item.start).is_some_and(|(_, at)| at + 1 < item.end && tokens.is_any(at, &["=", ":="]))
    };
    match tokens.split(list.clone(), ",").iter().all(assigns) {
        true => Ok(list),
        false => Err(Refusal::unreadable("an assignment is not `column = value`")),
    }
}

/// Refuses a placeholder among names: the queries that are made of the statement would have no place for it.
pub(super) fn check_names(tokens: &Tokens, span: Span) -> Result<(), Refusal> {
    match tokens.parameters(span).next() {
        Some(_) => Err(Refusal::unreadable("a placeholder stands where a name belongs")),
        None => Ok(()),
    }
}

fn joined(sources: Vec<Source>) -> Result<Vec<Source>, Refusal> {
    Refusal::if_over(MAX_JOINED, "tables in one join", sources.len()).map(|()| sources)
}

impl Search {
    /// Reads an UPDATE or a DELETE.
    pub fn write(tokens: &Tokens) -> Result<Self, Refusal> {
        let main = tokens.ctes(tokens.all()).1;
        let (start, ignore) = modifiers(tokens, main.start);
        if tokens.find(main.clone(), &["FOR PORTION", "HISTORY FROM", "FOR SYSTEM_TIME"]).is_some() {
            return Err(Refusal::use_plain("a write to a period or to history cannot be undone"));
        }
        let (verb, opening): (_, &[_]) = match tokens.is(main.start, "UPDATE") {
            true => (Verb::Update, &["SET"]),
            false if tokens.is(start, "FROM") => (Verb::Delete, &["FROM", "USING"]),
            false => (Verb::Delete, &["FROM"]),
        };
        let clauses = tokens
            .clauses(start..main.end, &[opening, &["WHERE", "ORDER BY", "LIMIT", "RETURNING"]].concat());
        let first = clauses
            .body(opening[0])
            .ok_or_else(|| Refusal::unreadable(format!("it has no {}", opening[0])))?;
        let (named, from, set) = match (verb, clauses.body("USING")) {
            (Verb::Update, _) => (0..0, clauses.head.clone(), assignments(tokens, first)?),
            (_, Some(using)) => (first, using, 0..0),
            (_, None) => (clauses.head.clone(), first, 0..0),
        };
        check_names(tokens, start..from.start)?;
        let end = clauses.whole("RETURNING").map_or(main.end, |returning| returning.start);
        let filter = filter(&clauses, from.end.max(set.end));
        Ok(Self {
            verb,
            ignore,
            with: 0..main.start,
            list: 0..0,
            sources: joined(tokens.sources(from.clone()))?,
            from,
            named: tokens
                .split(named, ",")
                .into_iter()
                .filter_map(|item| Some(tokens.name(item.start)?.0))
                .collect(),
            set,
            tail: filter.end..end,
            filter,
            limit: clauses.body("LIMIT"),
            lock: 0..0,
        })
    }

    /// Reads a query that locks rows; `None` if it reads no table.
    pub fn read(tokens: &Tokens) -> Result<Option<Self>, Refusal> {
        let locks = tokens.all().filter(|&at| tokens.is_row_lock(at)).count();
        let select =
            tokens.select(tokens.all()).filter(|select| select.locks.len() == locks).ok_or_else(|| {
                let cause = "FOR UPDATE or FOR SHARE stands in a subquery or a UNION";
                Refusal::new(
                    cause,
                    "lock the rows with a plain SELECT … FOR UPDATE first, in the same transaction",
                )
            })?;
        let (Some(from), Some(first)) = (select.clauses.body("FROM"), select.locks.first()) else {
            return Ok(None);
        };
        // INTO may follow the columns, or come before or after the lock.
        let into = tokens.find(select.span.clone(), &["INTO"]).unwrap_or(usize::MAX);
        check_names(tokens, first.span.start..select.span.end)?;
        check_names(tokens, into..if into < from.start { from.start } else { select.span.end })?;
        let cut = |span: Span| if span.contains(&into) { span.start..into } else { span };
        let from = cut(from);
        let filter = cut(filter(&select.clauses, from.end));
        let all = select.locks.iter().any(|lock| lock.of.is_empty());
        let start = tokens.unbracketed(tokens.all()).start;
        Ok(Some(Self {
            verb: Verb::Lock,
            ignore: false,
            with: start..tokens.ctes(start..tokens.all().end).1.start,
            list: cut(select.list),
            from,
            sources: joined(select.sources)?,
            named: select.locks.iter().filter(|_| !all).flat_map(|lock| lock.of.clone()).collect(),
            set: 0..0,
            tail: cut(filter.end..first.span.start),
            filter,
            limit: select.clauses.body("LIMIT").map(cut),
            lock: cut(first.span.start..select.span.end),
        }))
    }

    /// The tables and views that it searches, without the queries of its WITH list.
    pub fn tables<'a>(&'a self, tokens: &Tokens) -> Vec<&'a TableRef> {
        let ctes = tokens.ctes(self.with.clone()).0;
        let is_cte = |name: &Name| {
            name.0.len() == 1 && ctes.iter().any(|cte| tokens.ident(cte.name).as_deref() == Some(name.last()))
        };
        let table = |source: &'a Source| if let Source::Table(table) = source { Some(table) } else { None };
        let is_dual = |table: &TableRef| tokens.is(table.span.start, "DUAL");
        self.sources
            .iter()
            .filter_map(table)
            .filter(|table| !is_cte(&table.name) && !is_dual(table))
            .collect()
    }
}

fn filter(clauses: &Clauses, otherwise: usize) -> Span {
    clauses.body("WHERE").unwrap_or(otherwise..otherwise)
}
