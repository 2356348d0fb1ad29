//! Random programs, and the smaller programs that each contains.

use std::fmt;

use fastrand::Rng;

use super::{dice::Dice, schema::Schema, statements};
use crate::Kind;

#[derive(Clone, Debug)]
pub enum Bound {
    Int(i64),
    Text(&'static str),
    Bytes(Vec<u8>),
}

/// What SQL leaves open by not saying in which order a statement meets its rows. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    Irrelevant,
    /// Which of several errors is reported.
    PicksError,
    /// Whether it fails, and which rows it counts.
    PicksResult,
    /// What the tables hold afterwards.
    PicksRows,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub sql: String,
    /// `None` sends the text unprepared.
    pub arguments: Option<Vec<Bound>>,
    pub order: Order,
    /// It sets SQLite's `last_insert_rowid()` if it writes a row.
    pub reports_id: bool,
}

#[derive(Clone, Debug)]
pub enum Work {
    Statement(Statement),
    Block(Block),
}

/// A local transaction or, inside one, a savepoint.
#[derive(Clone, Debug)]
pub struct Block {
    pub works: Vec<Work>,
    pub commits: bool,
    /// A failed statement makes it roll back.
    pub gives_up: bool,
    /// The name of a savepoint that is set with SQL, and not with `begin`.
    pub savepoint: Option<String>,
}

/// A global transaction begins with its first work, and is rolled back if it is open after the last step.
#[derive(Clone, Debug)]
pub enum Step {
    Global(usize, Work),
    Local(Work),
    Commit(usize),
    Rollback(usize),
}

#[derive(Clone, Debug)]
pub struct Program {
    pub steps: Vec<Step>,
    /// It has several actors, so plain sqlx is no yardstick.
    pub interleaved: bool,
}

impl Statement {
    pub fn raw(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), arguments: None, order: Order::Irrelevant, reports_id: false }
    }

    pub fn controls(&self) -> bool {
        ["SAVEPOINT", "RELEASE", "ROLLBACK"].iter().any(|verb| self.sql.starts_with(verb))
    }

    pub fn writes(&self) -> bool {
        !self.controls() && !self.sql.starts_with("SELECT")
    }
}

pub struct Author<'a> {
    pub schema: &'a Schema,
    pub postgres18: bool,
    pub rng: &'a mut Rng,
    /// The tables that statements are about.
    pub tables: Vec<usize>,
}

impl Author<'_> {
    /// One global transaction.
    pub fn solo(&mut self) -> Program {
        self.tables = (0..self.schema.tables.len()).collect();
        let mut steps: Vec<_> = (0..self.rng.usize(1..=3)).map(|_| Step::Global(0, self.work(0))).collect();
        steps.extend(self.rng.percent(20).then_some(Step::Commit(0)));
        Program { steps, interleaved: false }
    }

    /// Three global transactions at a time. In half of the programs, nothing commits for good.
    pub fn interleaving(&mut self) -> Program {
        // One table and its parents, so that they meet.
        let child = self.rng.usize(..self.schema.tables.len());
        self.tables = self.schema.tables[child].references.iter().map(|reference| reference.parent).collect();
        self.tables.push(child);
        let (lasting, count) = (self.rng.bool(), self.rng.usize(6..=14));
        let step = |_| match (self.rng.u8(..10), self.rng.usize(..3)) {
            (0, actor) => Step::Rollback(actor),
            (1, actor) if lasting => Step::Commit(actor),
            (2..5, _) if lasting => Step::Local(self.work(0)),
            (_, actor) => Step::Global(actor, self.work(0)),
        };
        Program { steps: (0..count).map(step).collect(), interleaved: true }
    }

    fn work(&mut self, depth: usize) -> Work {
        if self.rng.percent([72, 80, 90, 100][depth]) {
            let at = *self.rng.pick(&self.tables);
            return Work::Statement(statements::random(self.schema, self.postgres18, at, self.rng));
        }
        Work::Block(Block {
            works: (0..self.rng.usize(1..=if depth == 0 { 4 } else { 2 }))
                .map(|_| self.work(depth + 1))
                .collect(),
            commits: self.rng.percent(if depth == 0 { 92 } else { 50 }),
            gives_up: self.schema.kind == Kind::Postgres || self.rng.percent(15),
            savepoint: (depth > 0 && self.rng.bool()).then(|| format!("s{depth}")),
        })
    }
}

/// Each list that lacks one item, and each in which one item is smaller.
fn smaller_lists<T: Clone>(items: &[T], smaller: impl Fn(&T) -> Vec<T>) -> Vec<Vec<T>> {
    let splice = |at: usize, with: &[T]| [&items[..at], with, &items[at + 1..]].concat();
    let mut lists: Vec<_> = (0..items.len()).map(|at| splice(at, &[])).collect();
    for (at, item) in items.iter().enumerate() {
        lists.extend(smaller(item).into_iter().map(|item| splice(at, &[item])));
    }
    lists
}

impl Work {
    fn smaller(&self) -> Vec<Self> {
        let Self::Block(block) = self else { return Vec::new() };
        let statements = block.works.iter().filter(|work| matches!(work, Self::Statement(_))).cloned();
        let blocks = smaller_lists(&block.works, Self::smaller).into_iter();
        statements.chain(blocks.map(|works| Self::Block(Block { works, ..block.clone() }))).collect()
    }
}

impl Program {
    pub fn smaller(&self) -> Vec<Self> {
        let smaller_step = |step: &Step| match step {
            Step::Global(actor, work) => {
                work.smaller().into_iter().map(|work| Step::Global(*actor, work)).collect()
            }
            Step::Local(work) => work.smaller().into_iter().map(Step::Local).collect(),
            Step::Commit(_) | Step::Rollback(_) => Vec::new(),
        };
        smaller_lists(&self.steps, smaller_step).into_iter().map(|steps| Self { steps, ..*self }).collect()
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Statement(Statement { sql, arguments: None, .. }) => writeln!(f, "{sql};"),
            Self::Statement(Statement { sql, arguments: Some(arguments), .. }) => {
                writeln!(f, "{sql}; -- prepared, with {arguments:?}")
            }
            Self::Block(Block { works, commits, savepoint, .. }) => {
                writeln!(f, "-- begin {}", savepoint.as_deref().unwrap_or_default())?;
                works.iter().try_for_each(|work| work.fmt(f))?;
                writeln!(f, "-- {}", if *commits { "commit" } else { "roll back" })
            }
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| match step {
            Step::Global(actor, work) => write!(f, "-- in global transaction {actor}\n{work}"),
            Step::Local(work) => write!(f, "-- local\n{work}"),
            Step::Commit(actor) => writeln!(f, "-- global transaction {actor} commits"),
            Step::Rollback(actor) => writeln!(f, "-- global transaction {actor} rolls back"),
        })
    }
}
