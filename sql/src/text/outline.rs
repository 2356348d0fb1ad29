//! The parts of a statement that all three databases spell alike.

use std::fmt;

use super::{Span, Tokens};

/// A name with its qualifiers, outermost first, each as [`Tokens::ident`] gives it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(pub Vec<String>);

impl Name {
    /// The name without its qualifiers.
    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// The innermost qualifier.
    pub fn qualifier(&self) -> Option<&str> {
        self.0.iter().rev().nth(1).map(String::as_str)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// A table named in a statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableRef {
    /// Its name.
    pub name: Name,
    /// Where the name is.
    pub span: Span,
    /// The token by which the statement refers to it: its alias, or else the last part of its name.
    pub handle: usize,
    /// The position after its name and alias.
    pub end: usize,
}

/// One query of a `WITH` list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cte {
    /// The position of its name.
    pub name: usize,
    /// What is inside the brackets after `AS`.
    pub body: Span,
}

/// A span cut at keywords.
#[derive(Debug, Clone)]
pub struct Clauses {
    /// What comes before the first keyword.
    pub head: Span,
    parts: Vec<(&'static str, Span)>,
}

impl Clauses {
    /// The clause that `keyword` opens, with the keyword.
    pub fn whole(&self, keyword: &str) -> Option<Span> {
        self.parts.iter().find(|(opener, _)| *opener == keyword).map(|(_, span)| span.clone())
    }

    /// The clause that `keyword` opens, without the keyword.
    pub fn body(&self, keyword: &str) -> Option<Span> {
        self.whole(keyword).map(|span| span.start + keyword.split(' ').count()..span.end)
    }
}

/// Words that may follow a table's name, and so are not its alias.
pub(super) const AFTER_TABLE: &[&str] = &[
    "CROSS",
    "DEFAULT",
    "EXCEPT",
    "FETCH",
    "FOR",
    "FORCE INDEX",
    "FORCE KEY",
    "FROM",
    "FULL JOIN",
    "FULL OUTER",
    "GROUP",
    "HAVING",
    "IGNORE INDEX",
    "IGNORE KEY",
    "INDEXED BY",
    "INNER",
    "INTERSECT",
    "INTO",
    "JOIN",
    "LEFT",
    "LIMIT",
    "LOCK IN",
    "NATURAL",
    "NOT",
    "OFFSET",
    "ON",
    "ORDER",
    "OVERRIDING",
    "PARTITION (",
    "RETURNING",
    "RIGHT",
    "SELECT",
    "SET",
    "STRAIGHT_JOIN",
    "TABLE",
    "TABLESAMPLE",
    "UNION",
    "USE INDEX",
    "USE KEY",
    "USING",
    "VALUE (",
    "VALUES",
    "WHERE",
    "WINDOW",
    "WITH",
];

impl Tokens {
    /// The dotted name at `at`, and the position after it.
    pub fn name(&self, mut at: usize) -> Option<(Name, usize)> {
        let mut parts = vec![self.ident(at)?];
        while let Some(part) = self.is(at + 1, ".").then(|| self.ident(at + 2)).flatten() {
            parts.push(part);
            at += 2;
        }
        Some((Name(parts), at + 1))
    }

    /// The table named at `at`, with its alias. PostgreSQL's `t *` and MySQL's `t PARTITION (…)` may
    /// stand between the two.
    pub fn table_ref(&self, at: usize) -> Option<TableRef> {
        let (name, after_name) = self.name(at)?;
        let mut next = self.past(after_name, "*");
        if self.is(next, "PARTITION (") {
            next = self.skip(next + 1);
        }
        let (handle, end) = self.alias(next).map_or((after_name - 1, next), |alias| (alias, alias + 1));
        Some(TableRef { name, span: at..after_name, handle, end })
    }

    /// The `WITH` list that opens `span`, if any, and the statement after it.
    pub fn ctes(&self, span: Span) -> (Vec<Cte>, Span) {
        if !self.is(span.start, "WITH") {
            return (Vec::new(), span);
        }
        let mut ctes = Vec::new();
        let mut at = self.past(span.start + 1, "RECURSIVE");
        loop {
            // The longest heading is `U&"name" UESCAPE '!' (columns) AS`.
            let keyword = self.outer(at + 1..span.end).take(6).find(|&at| self.is(at, "AS"));
            let Some(keyword) = keyword else { return (ctes, at..span.end) };
            let opening = self.past(self.past(keyword + 1, "NOT"), "MATERIALIZED");
            let Some(body) = self.inside(opening) else { return (ctes, at..span.end) };
            ctes.push(Cte { name: at, body });
            at = self.skip(opening);
            // Each ends with one column name after these words.
            for (clause, last) in [("SEARCH", ["SET"].as_slice()), ("CYCLE", &["USING", "RESTRICT"])] {
                if let Some(end) = self.is(at, clause).then(|| self.find(at..span.end, last)).flatten() {
                    at = if self.is(end, "RESTRICT") { end + 1 } else { end + 2 };
                }
            }
            if !self.is(at, ",") {
                return (ctes, at.min(span.end)..span.end);
            }
            at += 1;
        }
    }

    /// Cuts `span` at `keywords`, which are listed in the order that the grammar allows them.
    pub fn clauses(&self, span: Span, keywords: &[&'static str]) -> Clauses {
        let mut clauses = Clauses { head: span.clone(), parts: Vec::new() };
        let mut allowed = keywords;
        for at in self.outer(span.clone()) {
            let Some(found) = allowed.iter().position(|keyword| self.is(at, keyword)) else { continue };
            let before = at.wrapping_sub(1);
            let is_comparison = self.is(at, "FROM")
                && self.is(before, "DISTINCT")
                && self.is_any(at.wrapping_sub(2), &["IS", "NOT"]);
            // A column label, or MySQL's `USE INDEX FOR ORDER BY`.
            if is_comparison || self.is_any(before, &["AS", "FOR"]) {
                continue;
            }
            clauses.parts.last_mut().map_or(&mut clauses.head, |(_, part)| part).end = at;
            clauses.parts.push((allowed[found], at..span.end));
            allowed = &allowed[found + 1..];
        }
        clauses
    }

    /// Every name in `span`, at any depth, with whether a bracket follows it, as one does a function's.
    /// Keywords are among them.
    pub fn names(&self, span: Span) -> impl Iterator<Item = (Name, bool)> + '_ {
        span.filter(|&at| !(self.is(at.wrapping_sub(1), ".") && self.ident(at.wrapping_sub(2)).is_some()))
            .filter_map(|at| self.name(at))
            .map(|(name, end)| (name, self.is(end, "(")))
    }

    /// Whether `span` has a clause that locks the rows read, at any depth.
    pub fn locks_rows(&self, mut span: Span) -> bool {
        span.any(|at| self.is_row_lock(at))
    }

    /// Whether a clause that locks the rows read starts at `at`.
    pub fn is_row_lock(&self, at: usize) -> bool {
        self.is_any(
            at,
            &["FOR UPDATE", "FOR NO KEY UPDATE", "FOR SHARE", "FOR KEY SHARE", "LOCK IN SHARE MODE"],
        )
    }
}
