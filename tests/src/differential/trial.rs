//! Runs programs on twin databases, one through Tutti and one plain, and judges them.

use std::{collections::BTreeMap, time::Duration};

use sqlx::pool::PoolConnection;
use tutti_rm::{AtOptions, AtPool};
use tutti_tm::{Progress, Transaction};

use super::{
    link::{Entry, Link, Log},
    program::{Order, Program, Step},
    schema::Schema,
    stage::{Rows, Scripts, Stage},
    tally::Tally,
};
use crate::{Driver, Host, Kind, Observed, TestTc};

/// A broken promise.
#[derive(Debug)]
pub struct Fault {
    /// Shrinking keeps this the same.
    pub claim: &'static str,
    pub detail: String,
}

pub struct Trial<DB: Driver> {
    at: AtPool<DB>,
    plain: PoolConnection<DB>,
    tc: TestTc,
    pub subject: Stage<DB>,
    twin: Stage<DB>,
    scripts: Scripts,
    start: Rows,
    /// The schema has a deferred foreign key.
    defers: bool,
}

impl<DB: Driver<Connection: Link>> Trial<DB> {
    pub async fn new(host: Host) -> Self {
        let (subject, twin, tc) = (Stage::new(host).await, Stage::new(host).await, TestTc::start().await);
        let (at, plain) = (Self::wrap(&tc, &subject).await, twin.pool().await.acquire().await.unwrap());
        Self { at, plain, tc, subject, twin, scripts: Scripts::default(), start: Rows::new(), defers: false }
    }

    async fn wrap(tc: &TestTc, stage: &Stage<DB>) -> AtPool<DB> {
        AtOptions::new().lock_wait(Duration::ZERO).wrap(&tc.client, stage.pool().await).await.unwrap()
    }

    /// Creates the schema's tables, and new pools: prepared statements do not outlive their tables.
    pub async fn open(&mut self, schema: &mut Schema) {
        self.subject.create(schema).await;
        self.twin.create(schema).await;
        self.defers = schema.tables.iter().any(|table| table.ddl.contains("DEFERRED"));
        self.at = Self::wrap(&self.tc, &self.subject).await;
        self.plain = self.twin.pool().await.acquire().await.unwrap();
        if schema.kind == Kind::MariaDb {
            // Under some plans, it lets a grouped subquery see its statement's own writes.
            (*self.plain).must("SET optimizer_switch = 'split_materialized=off'").await;
        }
        // In an unprepared result, sqlx names only those of PostgreSQL's types that the connection has met.
        for table in &schema.tables {
            let sql = format!("SELECT * FROM {}", table.name);
            self.at.statement(&sql, Some(&[])).await;
            (*self.plain).statement(&sql, Some(&[])).await;
        }
        self.load(schema).await;
    }

    /// Makes the schema's valid rows the start of each program.
    pub async fn load(&mut self, schema: &mut Schema) {
        self.twin.sift(schema).await;
        self.scripts.write(schema);
        self.start = self.twin.rows(&self.scripts).await;
    }

    /// Requires that no transaction, lock or undo row is left, and drops the tables.
    pub async fn close(&mut self, schema: &Schema) {
        self.tc.settled(&[&self.subject.db]).await;
        self.subject.remove(schema).await;
        self.twin.remove(schema).await;
    }

    pub async fn judge(&mut self, program: &Program, tally: &mut Tally) -> Result<(), Fault> {
        self.scripts.run += 1;
        self.subject.reset(&self.scripts).await;
        let mut open = BTreeMap::<usize, Transaction>::new();
        let mut verdict = self.play(program, &mut open, tally).await;
        for tx in open.into_values() {
            verdict = self.roll_back(tx).await.and(verdict);
        }
        if verdict.as_ref().is_err_and(|fault| fault.claim == STUCK) {
            // The transaction keeps its locks for good.
            self.tc = TestTc::start().await;
            self.subject.ask("DELETE FROM tutti_undo").await;
            self.at = Self::wrap(&self.tc, &self.subject).await;
        }
        match verdict? {
            Some(expected) => {
                same("the tables end as they should", &expected, &self.subject.rows(&self.scripts).await)
            }
            None => Ok(()),
        }
    }

    /// Runs the steps, and returns what the tables must hold once the open transactions have rolled back.
    async fn play(
        &mut self,
        program: &Program,
        open: &mut BTreeMap<usize, Transaction>,
        tally: &mut Tally,
    ) -> Result<Option<Rows>, Fault> {
        let (mut log, mut expected) = (Log::default(), Some(self.start.clone()));
        let (mut steps, mut doomed) = (&program.steps[..], false);
        for (at, step) in program.steps.iter().enumerate() {
            match step {
                Step::Global(actor, work) => {
                    if !open.contains_key(actor) {
                        open.insert(*actor, self.tc.client.begin("differential").await.unwrap());
                    }
                    open[actor].scope(self.at.work(work, &mut log)).await;
                    if let Err(doom) = open[actor].context().ensure_open() {
                        // Only a deferred foreign key can make a local commit fail here.
                        let failure = log.entries.last().and_then(|entry| entry.seen.failure.as_ref());
                        if !self.defers
                            || !failure.is_some_and(|last| ["23503", "787"].contains(&&*last.code))
                        {
                            let detail = format!("{failure:?}: {doom}");
                            return Err(Fault {
                                claim: "a failure leaves the global transaction open",
                                detail,
                            });
                        }
                        tally.doomed += 1;
                        (steps, doomed) = (&steps[..=at], true);
                        break;
                    }
                }
                Step::Local(work) => {
                    self.at.local().work(work, &mut log).await;
                    expected = None;
                }
                Step::Commit(actor) if open.contains_key(actor) => {
                    expected = (!program.interleaved).then_some(self.subject.rows(&self.scripts).await);
                    let committed = open.remove(actor).unwrap().commit().await;
                    committed
                        .map_err(|error| Fault { claim: "a commit succeeds", detail: error.to_string() })?;
                }
                Step::Rollback(actor) if open.contains_key(actor) => {
                    self.roll_back(open.remove(actor).unwrap()).await?
                }
                Step::Commit(_) | Step::Rollback(_) => {}
            }
        }
        tally.count(&log.entries, program.interleaved);
        if !program.interleaved {
            self.compare(steps, doomed, &log.entries, tally).await?;
        }
        Ok(expected)
    }

    async fn roll_back(&self, tx: Transaction) -> Result<(), Fault> {
        let rollback = tx.rollback().await;
        // On a busy machine the answer may come before the undo has ended.
        let is_done = match rollback.progress {
            Progress::UnderWay => {
                let outcome =
                    tokio::time::timeout(crate::PATIENCE, self.tc.client.settled(&rollback.xid)).await;
                matches!(outcome, Ok(Ok(outcome)) if outcome.state() == tutti_tm::v1::State::RolledBack)
            }
            progress => progress == Progress::Done,
        };
        if is_done { Ok(()) } else { Err(Fault { claim: STUCK, detail: rollback.to_string() }) }
    }

    /// Runs the same work on the twin.
    async fn compare(
        &mut self,
        steps: &[Step],
        doomed: bool,
        earlier: &[Entry],
        tally: &mut Tally,
    ) -> Result<(), Fault> {
        self.twin.reset(&self.scripts).await;
        let mut log = Log { earlier, lacks_locks: self.twin.db.kind == Kind::Sqlite, ..Log::default() };
        for step in steps {
            if let Step::Global(_, work) = step {
                (*self.plain).work(work, &mut log).await;
            }
        }
        // After a statement whose order picks the rows, the twins may differ without a sign.
        let mut diverged = false;
        for (ours, theirs) in earlier.iter().zip(&log.entries) {
            let order = ours.statement.as_ref().map_or(Order::Irrelevant, |statement| statement.order);
            let (found, wanted) = (self.promised(ours), self.promised(theirs));
            let message = |seen: &Observed| seen.failure.as_ref().map(|failure| failure.message.clone());
            if found != wanted || message(&found) != message(&wanted) {
                let sql = ours.statement.as_ref().map_or("the end of a block", |statement| &statement.sql);
                let detail = format!("{sql}\nplain: {wanted:?}\nTutti: {found:?}");
                if found.failure.is_some() && wanted.failure.is_some() && order >= Order::PicksError {
                    tally.excuse("row order picks the error", &detail);
                    continue;
                }
                let both_succeeded = found.failure.is_none() && wanted.failure.is_none();
                // PostgreSQL reads from a snapshot, so there order can only make a statement fail.
                let is_fixed = both_succeeded && self.twin.db.kind == Kind::Postgres;
                if self.skipped_numbers().await && found.failure.is_none() {
                    tally.excuse(GAP, &detail);
                    return Ok(());
                } else if diverged || order >= Order::PicksResult && !is_fixed {
                    tally.excuse("row order picks the result", &detail);
                    return Ok(());
                }
                return Err(Fault { claim: "each result is plain sqlx's", detail });
            }
            diverged |= order == Order::PicksRows && found.failure.is_none();
        }
        if doomed {
            // The rollback has begun.
            return Ok(());
        }
        let (wanted, found) = (self.twin.rows(&self.scripts).await, self.subject.rows(&self.scripts).await);
        tally.programs_that_wrote += u64::from(found != self.start);
        match same("the tables are plain sqlx's", &wanted, &found) {
            Err(fault) if diverged => tally.excuse("row order picks the rows", &fault.detail),
            Err(fault) if self.skipped_numbers().await => tally.excuse(GAP, &fault.detail),
            verdict => verdict?,
        }
        Ok(())
    }

    /// Whether Tutti drew more generated ids, as it does when it runs a statement twice.
    async fn skipped_numbers(&self) -> bool {
        let counters = "SELECT coalesce(sum(auto_increment), 0) FROM information_schema.tables
            WHERE table_schema = DATABASE() AND table_name NOT LIKE 'tutti%'";
        let sql = match self.twin.db.kind {
            Kind::Postgres => {
                "SELECT coalesce(sum(last_value), 0) FROM pg_sequences WHERE sequencename !~ '^tutti'"
            }
            Kind::MySql => &format!("SET information_schema_stats_expiry = 0; {counters}"),
            Kind::MariaDb => counters,
            Kind::Sqlite => return false,
        };
        self.subject.db.int(sql).await > self.twin.db.int(sql).await
    }

    /// As much of a result as the database promises.
    fn promised(&self, Entry { statement, seen }: &Entry) -> Observed {
        if let Some(mut failure) = seen.failure.clone() {
            failure.message =
                failure.message.replace(&self.subject.db.name, "").replace(&self.twin.db.name, "");
            return Observed { failure: Some(failure), ..Observed::default() };
        }
        let Some(statement) = statement else { return seen.clone() };
        let is_ordered = statement.sql.starts_with("SELECT") && statement.sql.contains("ORDER BY");
        let mut seen = if is_ordered { seen.clone() } else { seen.clone().unordered() };
        // SQLite reports the connection's last count and rowid, whichever statement left them.
        if self.twin.db.kind == Kind::Sqlite {
            if !statement.reports_id || seen.rows_affected == [0] {
                seen.insert_ids.clear();
            }
            if !statement.writes() {
                seen.rows_affected.clear();
            }
        }
        seen
    }
}

const GAP: &str = "a sequence may have gaps";
const STUCK: &str = "a rollback succeeds";

fn same(claim: &'static str, wanted: &Rows, found: &Rows) -> Result<(), Fault> {
    if wanted == found {
        return Ok(());
    }
    let count = |rows: &Rows, row: &String| rows.iter().filter(|other| *other == row).count();
    let surplus = |sign: &str, rows: &Rows, others: &Rows| -> String {
        let extra = rows.iter().filter(|row| count(rows, row) > count(others, row));
        extra.map(|row| format!("{sign} {}\n", row.replace("\\'", "'"))).collect()
    };
    Err(Fault { claim, detail: surplus("missing", wanted, found) + &surplus("surplus", found, wanted) })
}
