//! `FROM` lists, `SET` lists, and queries that lock rows.

use super::{Clauses, Cte, Name, Span, TableRef, TokenKind, Tokens};

/// One item of a `FROM` list or of a join.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// A table, a view, or a query of the `WITH` list.
    Table(TableRef),
    /// A subquery, or a bracketed join whose alias hides its tables.
    Derived {
        /// What is inside the brackets.
        body: Span,
        /// The position of its alias.
        handle: Option<usize>,
    },
    /// A call that yields rows.
    Function,
}

/// `FOR UPDATE` or one of its kin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RowLock {
    /// The whole clause, with `OF`, `NOWAIT`, `SKIP LOCKED` or `WAIT n`.
    pub span: Span,
    /// The tables after `OF`. With none, it locks them all.
    pub of: Vec<Name>,
}

/// One `SELECT`, with no set operation.
#[derive(Debug, Clone)]
pub struct Select {
    /// Its `WITH` list.
    pub ctes: Vec<Cte>,
    /// From `SELECT` to the end, without any brackets around it.
    pub span: Span,
    /// What lies between `SELECT` and the next clause: modifiers such as `DISTINCT`, then the columns.
    pub list: Span,
    /// `FROM`, `WHERE`, `GROUP BY`, `HAVING`, `WINDOW`, `ORDER BY` and `LIMIT`, up to the first lock.
    pub clauses: Clauses,
    /// What it reads from, in the order written.
    pub sources: Vec<Source>,
    /// Its own locking clauses, not those of its subqueries.
    pub locks: Vec<RowLock>,
}

const QUERIES: &[&str] = &["SELECT", "WITH", "VALUES", "TABLE"];
const SET_OPERATIONS: &[&str] = &["UNION", "INTERSECT", "EXCEPT"];
const CLAUSES: &[&str] =
    &["FROM", "WHERE", "GROUP BY", "HAVING", "WINDOW", "ORDER BY", "LIMIT", "OFFSET", "FETCH"];

impl Select {
    /// Whether one of its clauses locks the source that goes by `handle`.
    pub fn locks(&self, handle: &str) -> bool {
        self.locks.iter().any(|lock| lock.of.is_empty() || lock.of.iter().any(|name| name.last() == handle))
    }
}

impl Tokens {
    /// What a `FROM` or `USING` list names, through its joins and their brackets, in the order written.
    pub fn sources(&self, list: Span) -> Vec<Source> {
        let mut found = Vec::new();
        let mut lists = vec![list];
        while let Some(list) = lists.pop() {
            // `FOR JOIN` is part of an index hint.
            let separates =
                |&at: &usize| self.is_any(at, &[",", "JOIN", "STRAIGHT_JOIN"]) && !self.is(at - 1, "FOR");
            let later = self.outer(list.clone()).skip(1).filter(separates).map(|at| at + 1);
            for start in [list.start].into_iter().chain(later).filter(|&at| at < list.end) {
                let at = self.past(self.past(start, "LATERAL"), "{ OJ");
                match self.source_at(at, list.end) {
                    Source::Derived { body, handle: None } if !self.is_query(body.clone()) => {
                        lists.push(self.unbracketed(body))
                    }
                    source => found.push((at, source)),
                }
            }
        }
        found.sort_by_key(|(at, _)| *at);
        found.into_iter().map(|(_, source)| source).collect()
    }

    fn source_at(&self, at: usize, end: usize) -> Source {
        if let Some(body) = self.inside(at) {
            return Source::Derived { body, handle: self.alias(self.skip(at)).filter(|&alias| alias < end) };
        }
        let is_call = self.is(at, "ROWS FROM") || self.name(at).is_some_and(|(_, end)| self.is(end, "("));
        let at = if self.syntax().flavor == super::Flavor::Postgres { self.past(at, "ONLY") } else { at };
        self.table_ref(at).filter(|_| !is_call).map_or(Source::Function, Source::Table)
    }

    fn is_query(&self, span: Span) -> bool {
        let span = self.unbracketed(span);
        self.is_any(span.start, QUERIES) || self.find(span, SET_OPERATIONS).is_some()
    }

    /// `span` without the brackets that surround all of it.
    pub fn unbracketed(&self, mut span: Span) -> Span {
        while let Some(inner) = self.inside(span.start).filter(|inner| inner.end + 1 == span.end) {
            span = inner;
        }
        span
    }

    /// The outline of the query at `span`, if it is one plain `SELECT`.
    pub fn select(&self, span: Span) -> Option<Select> {
        let (ctes, main) = self.ctes(self.unbracketed(span));
        let span = self.unbracketed(main);
        if !self.is(span.start, "SELECT") || self.find(span.clone(), SET_OPERATIONS).is_some() {
            return None;
        }
        let starts: Vec<_> = self.outer(span.clone()).filter(|&at| self.is_row_lock(at)).collect();
        let ends = starts.iter().skip(1).copied().chain([span.end]);
        let locks = starts.iter().zip(ends).map(|(&start, end)| self.row_lock(start..end)).collect();
        let clauses = self.clauses(span.start + 1..starts.first().copied().unwrap_or(span.end), CLAUSES);
        let sources = clauses.body("FROM").map_or_else(Vec::new, |list| self.sources(list));
        Some(Select { ctes, span, list: clauses.head.clone(), clauses, sources, locks })
    }

    fn row_lock(&self, span: Span) -> RowLock {
        // PostgreSQL allows the limit after the lock.
        let span = span.start..self.find(span.clone(), &["LIMIT", "OFFSET", "FETCH"]).unwrap_or(span.end);
        let list = self.find(span.clone(), &["OF"]).map_or(0..0, |at| at + 1..span.end);
        let of =
            self.split(list, ",").into_iter().filter_map(|item| Some(self.name(item.start)?.0)).collect();
        RowLock { span, of }
    }

    /// What a `SET` list assigns to, each with its dotted parts: `t.a` in MySQL, `a.field` in PostgreSQL.
    pub fn assigned(&self, list: Span) -> Vec<Name> {
        let targets = self.split(list, ",").into_iter().flat_map(|item| match self.inside(item.start) {
            Some(columns) => self.split(columns, ","),
            None => vec![item],
        });
        targets.filter_map(|target| Some(self.name(target.start)?.0)).collect()
    }

    /// The position of the alias that starts at `at`, with or without `AS`.
    pub fn alias(&self, at: usize) -> Option<usize> {
        let is_name = matches!(self.kind(at), Some(TokenKind::Word | TokenKind::Quoted));
        let alias = self.past(at, "AS");
        let follows_as =
            matches!(self.kind(alias), Some(TokenKind::Word | TokenKind::Quoted | TokenKind::String));
        ((alias > at && follows_as)
            || (is_name && alias == at && !self.is_any(at, super::outline::AFTER_TABLE)))
        .then_some(alias)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Flavor;

    fn read(sql: &str, flavor: Flavor) -> Tokens {
        Tokens::read(sql, flavor.syntax()).unwrap()
    }

    fn sources(list: &str, flavor: Flavor) -> String {
        let tokens = read(list, flavor);
        let spell = |source| match source {
            Source::Table(table) => format!("{}={}", tokens.token(table.handle), table.name),
            Source::Derived { handle, .. } => format!("{}=()", handle.map_or("", |at| tokens.token(at))),
            Source::Function => "f".to_owned(),
        };
        tokens.sources(tokens.all()).into_iter().map(spell).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn finds_tables_through_joins() {
        for (list, expected) in [
            ("a, ONLY s.b AS x LEFT JOIN c y ON f(1, 2) = y.join", "a=a x=s.b y=c"),
            ("((a JOIN b USING (i, j)) CROSS JOIN LATERAL (SELECT 1) q), d", "a=a b=b q=() d=d"),
            ("(a JOIN b ON true) j, unnest($1) u, ROWS FROM (f()), ((VALUES (1)))", "j=() f f =()"),
        ] {
            assert_eq!(sources(list, Flavor::Postgres), expected);
        }
        assert_eq!(sources("a AS (1), b AS", Flavor::MySql), "a=a b=b");
        let list = "a PARTITION (p) x USE INDEX FOR JOIN (i) STRAIGHT_JOIN (b, c) ON 1, only";
        assert_eq!(sources(list, Flavor::MySql), "x=a b=b c=c only=only");
    }

    #[test]
    fn outlines_a_locking_query() {
        let sql = "(WITH w AS (SELECT 1) SELECT a IS DISTINCT FROM b FROM t, u WHERE c \
                   FOR UPDATE OF t, x NOWAIT FOR KEY SHARE OF y LIMIT 1)";
        let tokens = read(sql, Flavor::Postgres);
        let select = tokens.select(tokens.all()).unwrap();
        assert_eq!(tokens.text(select.list.clone()), "a IS DISTINCT FROM b");
        assert_eq!(tokens.text(select.clauses.body("WHERE").unwrap()), "c");
        assert_eq!(tokens.text(select.locks[1].span.clone()), "FOR KEY SHARE OF y");
        assert_eq!(["t", "u", "y"].map(|handle| select.locks(handle)), [true, false, true]);
        let union = read("SELECT 1 UNION SELECT a FROM t FOR UPDATE", Flavor::MySql);
        assert!(union.select(union.all()).is_none());
    }

    #[test]
    fn lists_assigned_columns() {
        let tokens = read("a = f(1, 2), (b, \"C\") = (SELECT 1, 2), d.e = 1, g[1] = 2", Flavor::Postgres);
        let names: Vec<_> = tokens.assigned(tokens.all()).iter().map(Name::to_string).collect();
        assert_eq!(names, ["a", "b", "C", "d.e", "g"]);
    }
}
