//! Finds the pieces of a statement that write or lock rows.

use sha2::{Digest, Sha256};

use super::write::{Verb, Write};
use crate::{
    Refusal,
    text::{Cte, Name, Select, Source, Span, TableRef, TokenKind, Tokens},
};

/// The most `WITH` queries, locking clauses, or tables in a locking query.
const MAX_PARTS: usize = 1_000;

/// A statement that writes or locks rows, as far as its text tells.
#[derive(Debug, Clone)]
pub struct Outline {
    pub(super) tokens: Tokens,
    pub(super) ctes: Vec<Cte>,
    pub(super) recursive: bool,
    /// What follows the `WITH` list.
    pub(super) main: Span,
    /// In the order written, each after those inside it.
    pub(super) pieces: Vec<Piece>,
    /// The `MERGE` that it stands for. Its rows then only make up the count, and are not its output.
    pub(super) original: Option<Box<Outline>>,
    /// The tables that it writes or locks, as it spells them.
    pub tables: Vec<String>,
}

/// A write or a locking query, which becomes a query of the `WITH` list so that its rows can be reported.
#[derive(Debug, Clone)]
pub(super) struct Piece {
    pub span: Span,
    pub act: Act,
}

/// What a piece does. Each table comes with its position in [`Outline::tables`].
#[derive(Debug, Clone)]
pub(super) enum Act {
    Write(Write, usize),
    Lock(Select, Vec<(TableRef, usize)>),
}

impl Outline {
    /// Outlines a write or a locking read. `None` if it is malformed.
    pub fn read(tokens: &Tokens) -> Result<Option<Self>, Refusal> {
        let whole = tokens.unbracketed(tokens.all());
        let (ctes, main) = tokens.ctes(whole.clone());
        Refusal::if_over(MAX_PARTS, "WITH queries", ctes.len())?;
        Refusal::if_over(
            MAX_PARTS,
            "locking clauses",
            whole.clone().filter(|&at| tokens.is_row_lock(at)).count(),
        )?;
        let mut outline = Self {
            tokens: tokens.clone(),
            recursive: tokens.is(whole.start, "WITH RECURSIVE"),
            ctes: ctes.clone(),
            main: main.clone(),
            pieces: Vec::new(),
            original: None,
            tables: Vec::new(),
        };
        let tops: Vec<_> = ctes.into_iter().map(|cte| cte.body).chain([main]).collect();
        for top in &tops {
            let body = tokens.ctes(top.clone()).1;
            if tokens.is_any(body.start, &["INSERT", "UPDATE", "DELETE", "MERGE"]) {
                let Some(write) = Write::read(tokens, body) else { return Ok(None) };
                let table = outline.table(&write.target);
                outline.pieces.push(Piece { span: top.clone(), act: Act::Write(write, table) });
            }
        }
        let mut brackets = Vec::new();
        for at in whole {
            if tokens.is(at, "(") {
                brackets.push(at + 1..tokens.skip(at) - 1);
            } else if tokens.is(at, ")") {
                brackets.pop();
            } else if let Some(top) =
                tokens.is_row_lock(at).then(|| tops.iter().find(|top| top.contains(&at))).flatten()
            {
                let inner = brackets.last().filter(|inner| inner.start > top.start);
                let inner = inner.filter(|inner| **inner != tokens.unbracketed(top.clone()));
                outline.add_lock(top, inner)?;
            }
        }
        outline.pieces.sort_by_key(|piece| (piece.span.end, piece.span.len()));
        Ok((!outline.pieces.is_empty()).then_some(outline))
    }

    /// Refuses a `WITH` query named like a table that is written: in a query for that table's rows, the name
    /// would mean the other.
    pub fn check_targets_are_visible(&self) -> Result<(), Refusal> {
        let mut names = self.ctes.iter().filter_map(|cte| self.tokens.ident(cte.name));
        match names.find(|name| self.tables.contains(&super::quote(name))) {
            Some(name) => Err(Refusal::new(
                format!("the WITH query {name} hides the table that is written"),
                "rename the query",
            )),
            None => Ok(()),
        }
    }

    fn table(&mut self, table: &TableRef) -> usize {
        let spelled = super::join(table.name.0.iter().map(|part| super::quote(part)), ".");
        self.tables.iter().position(|known| *known == spelled).unwrap_or_else(|| {
            self.tables.push(spelled);
            self.tables.len() - 1
        })
    }

    /// Adds the query that holds a locking clause: `top` itself, or the bracket `inner` somewhere in it.
    fn add_lock(&mut self, top: &Span, inner: Option<&Span>) -> Result<(), Refusal> {
        let tokens = &self.tokens;
        let write = self.pieces.iter().find_map(|piece| match &piece.act {
            Act::Write(write, _) if piece.span == *top => Some(write),
            _ => None,
        });
        let span = match (inner, write.map(|write| &write.verb)) {
            (Some(inner), _) => inner.clone(),
            (None, Some(Verb::Insert(insert))) => insert.source.clone(),
            (None, _) => top.clone(),
        };
        if self.pieces.iter().any(|piece| piece.span == span) {
            return Ok(());
        }
        let unclear = |what: &str| {
            let remedy = "lock the table in a plain SELECT, at the top of a statement or in its WITH list";
            Refusal::new(format!("the rows that FOR UPDATE or FOR SHARE locks {what} cannot be told"), remedy)
        };
        let select = tokens.select(span.clone()).ok_or_else(|| unclear("here"))?;
        Refusal::if_over(MAX_PARTS, "tables in one join", select.sources.len())?;
        // A query of a `WITH` list is seen by those after it, and its rows are never locked from outside.
        let visible =
            self.ctes.iter().filter(|cte| self.recursive || cte.body.end < span.start).chain(&select.ctes);
        let queries: Vec<_> =
            visible.filter_map(|cte| tokens.ident(cte.name)).map(|name| Name(vec![name])).collect();
        let is_locked =
            |handle: Option<usize>| select.locks(&handle.and_then(|at| tokens.ident(at)).unwrap_or_default());
        let mut locked = Vec::new();
        for source in &select.sources {
            match source {
                Source::Table(table) if is_locked(Some(table.handle)) && !queries.contains(&table.name) => {
                    if tokens.is(table.end, "(") {
                        return Err(unclear("under a list of column aliases"));
                    }
                    locked.push(table.clone());
                }
                Source::Derived { body, handle }
                    if is_locked(*handle)
                        && body.clone().any(|at| tokens.is_any(at, &["FROM", "JOIN", "TABLE"])) =>
                {
                    return Err(unclear("through a subquery"));
                }
                _ => {}
            }
        }
        if span != *top {
            // The usual way to pick the rows of an update or a delete, which locks them itself.
            let picks = |write: &Write| {
                !matches!(write.verb, Verb::Insert(_))
                    && locked.iter().all(|table| table.name == write.target.name)
            };
            if write.is_some_and(picks) {
                return Ok(());
            }
            if !self.stands_alone(&select, &span, top)
                || (inner.is_none() && has_bare_literal(tokens, &select))
            {
                return Err(unclear("in this subquery"));
            }
        }
        let locked = locked.into_iter().map(|table| (table.clone(), self.table(&table))).collect();
        self.pieces.push(Piece { span, act: Act::Lock(select, locked) });
        Ok(())
    }

    /// Whether the subquery at `span` seems to mean the same outside `top`.
    fn stands_alone(&self, select: &Select, span: &Span, top: &Span) -> bool {
        let tokens = &self.tokens;
        let names: Vec<_> =
            tokens.names(span.clone()).filter(|(_, called)| !called).map(|(name, _)| name).collect();
        let is_table = |name: &Name| {
            select.sources.iter().any(|source| matches!(source, Source::Table(table) if table.name == *name))
        };
        let own: foldhash::HashSet<_> = names.iter().map(Name::last).collect();
        let is_own = |qualifier: &str| own.contains(qualifier);
        let nested = |piece: &Piece| piece.span.start > span.start && piece.span.end <= span.end;
        names.iter().all(|name| is_table(name) || name.qualifier().is_none_or(is_own))
            && !(top.start..span.start)
                .any(|at| tokens.is(at, "WITH") && !tokens.ctes(at..top.end).0.is_empty())
            && !self.pieces.iter().any(nested)
    }

    /// The user's `WITH` list, to which more queries can be added: `WITH a AS (…), ` or `WITH `.
    pub(super) fn with_list(&self) -> String {
        match self.ctes.first() {
            Some(first) => format!("{}{}, ", self.with(), self.tokens.text(first.name..self.main.start)),
            None => self.with().to_owned(),
        }
    }

    /// Marks SQL that takes this statement's arguments as its own. sqlx keeps prepared statements by their text
    /// alone, and two statements with different arguments may otherwise be rewritten alike.
    pub(super) fn tag(&self, sql: &str) -> String {
        let source = self.original.as_deref().unwrap_or(self).tokens.source();
        format!("{sql} /* {} */", hex::encode(&Sha256::digest(source.as_bytes())[..8]))
    }

    /// One query of the `WITH` list, from its name to its end.
    pub(super) fn cte_span(&self, index: usize) -> Span {
        self.ctes[index].name..self.ctes.get(index + 1).map_or(self.main.start, |next| next.name - 1)
    }

    pub(super) fn with(&self) -> &'static str {
        if self.recursive { "WITH RECURSIVE " } else { "WITH " }
    }
}

/// Whether `value` is a string or `NULL`, whose type comes from the column that it is put in.
pub(super) fn is_untyped(tokens: &Tokens, value: Span) -> bool {
    let value = tokens.unbracketed(value);
    let start = tokens.past(value.start, "U &");
    (start..value.end).all(|at| tokens.kind(at) == Some(TokenKind::String) || tokens.is(at, "NULL"))
}

fn has_bare_literal(tokens: &Tokens, select: &Select) -> bool {
    let value = |item: Span| item.start..tokens.find(item.clone(), &["AS"]).unwrap_or(item.end);
    tokens.split(select.list.clone(), ",").into_iter().any(|item| is_untyped(tokens, value(item)))
}
