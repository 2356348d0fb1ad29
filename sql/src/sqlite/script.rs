//! A user's statement among the statements that capture it, as one text for one call to the driver.

use std::sync::Arc;

use super::{layout::Layout, literal};
use crate::text::{Splice, Tokens};

/// Takes back a script that failed after its [`Step::Savepoint`], with its temporary objects.
pub const ABANDON_SQL: &str = "ROLLBACK TO tutti_statement; RELEASE tutti_statement";

/// What one statement of a script is for. A number is a position in [`Script::tables`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// It fails if the schema has changed, or if a temporary object hides or watches one of the tables.
    Guard,
    /// It sets the savepoint that [`ABANDON_SQL`] goes back to.
    Savepoint,
    /// It has no rows.
    Quiet,
    /// The user's own.
    Statement,
    /// The user's, with a `RETURNING` clause of ours that gives rows of the first table as they are after it.
    Returning,
    /// Rows as they are before the statement.
    Before(usize),
    /// Rows as they are after it.
    After(usize),
    /// Rows that it reads and locks.
    Locked(usize),
    /// What the temporary triggers saw.
    Log,
}

/// How to run and capture one statement.
#[derive(Debug)]
pub struct Script {
    /// Takes the user's arguments.
    pub sql: Arc<str>,
    /// One for each of its statements.
    pub steps: Vec<Step>,
    /// The tables that it captures.
    pub tables: Vec<Arc<Layout>>,
    /// It has to run under `PRAGMA recursive_triggers`.
    pub needs_recursion: bool,
    /// Where the statements after the user's begin, in `sql`.
    tail: usize,
}

impl Script {
    /// Whether it makes temporary triggers. They expire every prepared statement, its own included.
    pub fn has_triggers(&self) -> bool {
        self.steps.contains(&Step::Log)
    }

    /// If it has triggers: the statements that follow the user's, except the one that releases the savepoint.
    pub fn tail(&self) -> Option<(&str, &[Step])> {
        let log = self.steps.iter().position(|&step| step == Step::Log)?;
        let end = self.sql.len() - RELEASE.len() - SEPARATOR.len();
        Some((&self.sql[self.tail..end], &self.steps[log..self.steps.len() - 1]))
    }
}

const RELEASE: &str = "RELEASE tutti_statement";
/// The line break ends a comment.
const SEPARATOR: &str = "\n;";

pub(super) struct Builder {
    sql: String,
    steps: Vec<Step>,
    tail: usize,
}

impl Builder {
    /// Starts a script that holds only for this schema version, and while `names` mean the main database's.
    pub fn new<'a>(version: i64, names: impl Iterator<Item = &'a str>) -> Self {
        let mut names: Vec<_> = names.map(literal).collect();
        names.sort_unstable();
        names.dedup();
        let mut builder = Self { sql: String::new(), steps: Vec::new(), tail: 0 };
        // Outside a trigger, an overflow is the one way to raise an error.
        let guard = format!(
            "SELECT 1 FROM pragma_schema_version WHERE abs(-9223372036854775807 - (schema_version <> {version} \
             OR EXISTS (SELECT 1 FROM temp.sqlite_schema WHERE tbl_name COLLATE NOCASE IN ({})))) = 0",
            names.join(", ")
        );
        builder.add(Step::Guard, guard).add(Step::Savepoint, "SAVEPOINT tutti_statement");
        builder
    }

    pub fn add(&mut self, step: Step, sql: impl AsRef<str>) -> &mut Self {
        self.sql.extend([sql.as_ref(), SEPARATOR]);
        self.steps.push(step);
        if step == Step::Statement {
            self.tail = self.sql.len();
        }
        self
    }

    pub fn finish(mut self, tables: Vec<Arc<Layout>>, needs_recursion: bool) -> Script {
        self.add(Step::Quiet, RELEASE);
        Script { sql: self.sql.into(), steps: self.steps, tables, needs_recursion, tail: self.tail }
    }
}

/// The user's text with each placeholder as `$n`, so that any part of it can be repeated in a script.
/// Unlike `?n`, that leaves no gaps, which sqlx would count against the bare `?` of a later statement.
/// `None` if the text mixes the spellings, since what they then mean depends on their places.
pub(super) fn numbered(tokens: &Tokens) -> Option<Splice<'_>> {
    let mut splice = Splice::new(tokens);
    let mut spelling = None;
    for (index, at) in tokens.parameters(tokens.all()).enumerate() {
        let (mark, number) = tokens.token(at).split_at_checked(1)?;
        if *spelling.get_or_insert((mark, number.is_empty())) != (mark, number.is_empty()) {
            return None;
        }
        let number = if number.is_empty() { index + 1 } else { number.parse().ok()? };
        splice.replace(at..at + 1, format!("${number}"));
    }
    Some(splice)
}
