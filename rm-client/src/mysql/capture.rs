//! Runs a planned statement, and runs it again more carefully if its rows do not add up.

use foldhash::HashSet;
use sqlx::{Arguments, AssertSqlSafe, MySql};
use tutti_sql::{
    Refusal,
    mysql::{Amended, Layout, MAX_SCANNED_ROWS, Settings, difference, identity, place},
    rows::{Change, Changes, Event, Image, Value},
};

use super::{
    catalog::Reliance,
    guard::Check,
    plan::{Plan, Target, Work, own_error},
    restore::rehearse,
    rows::committed,
    wire::{FEW_VARIABLES, ask, number, raw, read, set_variables},
};
use crate::{
    cascade::{Cascade, Effect},
    dialect::{Captured, Failure, Fallible, Output, Query, Session},
};

const MAX_ATTEMPTS: usize = 8;
const LOCK_WAIT_TIMEOUT: u16 = 1205;

/// One statement on its way.
pub(super) struct Capture<'a, 's> {
    pub session: &'a mut Session<'s, MySql>,
    pub plan: &'a Plan,
    pub query: &'a Query<MySql>,
    pub care: Care,
    has_savepoint: bool,
    /// Rows that others can see, though this transaction may have deleted them earlier.
    visible: HashSet<Vec<Value>>,
}

/// How an attempt goes about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Care {
    /// As cheaply as can be.
    Usual,
    /// Another session got in the way, so the write is pinned and every read locks.
    Locking,
    /// The keys were not as foreseen, so the tables are compared whole.
    Whole,
    /// The same, because a key will be rejected or altered when it is stored.
    Doubtful,
}

/// How an attempt ended.
pub(super) enum Attempt {
    Done(Captured<MySql>),
    Again(Care),
}

pub(super) async fn capture(
    session: &mut Session<'_, MySql>,
    plan: &Plan,
    query: &Query<MySql>,
) -> Fallible<Captured<MySql>> {
    // sqlx would give the same error, and leave the connection waiting for an answer.
    if let Some(given) = query.arguments.as_ref().map(Arguments::len).filter(|&given| given != plan.arguments)
    {
        let expected = plan.arguments;
        let message =
            format!("prepared statement expected {expected} parameters but {given} parameters were provided");
        return Err(sqlx::Error::Protocol(message).into());
    }
    for probe in &plan.probes {
        probe.run(session.server).await?;
    }
    let mut capture = Capture {
        session,
        plan,
        query,
        care: Care::Usual,
        has_savepoint: false,
        visible: HashSet::default(),
    };
    match capture.run().await {
        Ok(captured) => Ok(captured),
        Err(failure) => Err(capture.fail(failure).await),
    }
}

impl<'a> Capture<'a, '_> {
    async fn run(&mut self) -> Fallible<Captured<MySql>> {
        for _ in 0..MAX_ATTEMPTS {
            let attempt = match &self.plan.work {
                Work::Read => Attempt::Done(Captured {
                    output: self.own().run(self.session.conn).await?,
                    changes: Vec::new(),
                }),
                _ if self.care >= Care::Whole => Box::pin(self.compare_whole()).await?,
                Work::Matching(plan) => self.matching(plan).await?,
                Work::Insertion(plan) => self.insertion(plan).await?,
            };
            match attempt {
                Attempt::Done(captured) => return self.accept(captured).await,
                Attempt::Again(care) if self.rewind().await? => self.care = care,
                Attempt::Again(_) => break,
            }
        }
        let cause =
            format!("the rows that the statement wrote in {} could not be told from others", self.names());
        Err(Refusal::new(cause, "give each key as a value that its column stores unaltered, and try again")
            .into())
    }

    async fn accept(&mut self, captured: Captured<MySql>) -> Fallible<Captured<MySql>> {
        for changes in &captured.changes {
            let known = self.session.catalog.get(&changes.table.name).ok_or(Failure::Stale)?;
            changes.rows.iter().try_for_each(|row| known.layout.check(row))?;
            if changes.table.has_triggers {
                Box::pin(rehearse(self.session, &known, changes)).await?;
            }
        }
        for Target { known, .. } in &self.plan.targets {
            if !self.session.autocommit && !known.is_held(self.session) {
                self.session.held_tables.push(known.layout.table.clone());
            }
        }
        Ok(captured)
    }

    /// Takes back what can be, and finds the failure that the user should see.
    async fn fail(&mut self, failure: Failure) -> Failure {
        let mut is_invalid = false;
        if let Failure::Sql(error) = &failure {
            if !super::survives(error) {
                return failure;
            }
            if number(error) == Some(LOCK_WAIT_TIMEOUT) && self.session.server.timeout_rolls_back {
                self.session.wrote = true;
                return failure;
            }
            is_invalid = error
                .as_database_error()
                .and_then(|error| error.code())
                .is_some_and(|code| code.starts_with("42"));
        }
        if !self.session.autocommit && self.rewind().await.is_err() {
            return failure;
        }
        if is_invalid {
            // It may be Tutti's statement that the server rejected.
            for Target { known, .. } in &self.plan.targets {
                if let Err(Failure::Stale) = known.survey(self.session.server, Reliance::All).await {
                    return Failure::Stale;
                }
            }
            if let Err(error) = own_error(self.session, &self.plan.tokens).await {
                return error.into();
            }
        }
        failure
    }

    /// Takes back this attempt's write, if that is possible.
    async fn rewind(&mut self) -> sqlx::Result<bool> {
        if self.session.wrote && (self.session.autocommit || self.has_savepoint) {
            let sql = if self.has_savepoint {
                "ROLLBACK TO SAVEPOINT tutti_statement"
            } else {
                "ROLLBACK AND CHAIN NO RELEASE"
            };
            ask(self.session.conn, sql).await?;
            self.session.wrote = false;
        }
        Ok(!self.session.wrote)
    }

    fn names(&self) -> String {
        self.plan
            .targets
            .iter()
            .map(|target| target.known.layout.table.name.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The user's own statement.
    pub fn own(&self) -> Query<MySql> {
        self.query.rewritten(self.query.sql.clone())
    }

    /// Text that is planned once, with the user's arguments.
    pub fn planned(&self, sql: &str) -> Query<MySql> {
        self.query.rewritten(AssertSqlSafe([sql, &self.plan.tag].concat()))
    }

    /// Readies the user's statement as it has been amended.
    pub async fn amended(&mut self, Amended { sql, variables }: Amended) -> sqlx::Result<Query<MySql>> {
        set_variables(self.session.conn, &variables).await?;
        let persistent = self.query.persistent && variables.len() <= FEW_VARIABLES;
        Ok(Query { persistent, ..self.query.rewritten(AssertSqlSafe(sql)) })
    }

    pub fn check(&self) -> Check<'a> {
        let shared = matches!(&self.plan.work, Work::Matching(plan) if plan.shares);
        Check { reliance: self.plan.reliance, tokens: Some(&self.plan.tokens), shared }
    }

    /// Checks every target, and the session.
    pub async fn guard(&mut self) -> Fallible<Settings> {
        let (check, mut settings) = (self.check(), None);
        for Target { known, .. } in &self.plan.targets {
            settings = Some(known.check(self.session, check).await?);
        }
        settings.ok_or(Failure::Stale)
    }

    /// Whether the check can wait for the read after the write, and so cost no round trip.
    pub fn can_guard_late(&self) -> bool {
        // A failure would spoil the user's own transaction, so there it must be all but impossible.
        let is_settled = || {
            self.plan.targets.iter().all(|target| target.known.is_held(self.session))
                && Settings::cannot_alter(&self.plan.tokens)
        };
        (self.session.autocommit || is_settled()) && self.session.server.vouches && self.care == Care::Usual
    }

    /// Runs the write. One that is not `sure` to be captured can be taken back.
    pub async fn write(&mut self, query: Query<MySql>, sure: bool) -> sqlx::Result<Vec<Output<MySql>>> {
        let sure = sure && !self.plan.targets.iter().any(|target| target.known.layout.table.has_triggers);
        if !sure && !self.session.autocommit && !self.has_savepoint {
            ask(self.session.conn, "SAVEPOINT tutti_statement").await?;
            self.has_savepoint = true;
        }
        let output = query.run(self.session.conn).await?;
        self.session.wrote = true;
        Ok(output)
    }

    /// Images the rows that foreign keys may change when the statement acts on `rows` of each target.
    pub async fn follow(&mut self, settings: Settings, rows: &[Vec<Image>]) -> Fallible<Cascade> {
        let mut cascade = Cascade::default();
        for (Target { known, effect }, rows) in
            self.plan.targets.iter().zip(rows).filter(|_| settings.cascades)
        {
            if let Some(effect) = effect.as_ref().filter(|effect| effect.cascades(&known.layout.table)) {
                Box::pin(cascade.follow(self.session, &known.layout.table, rows, effect.clone())).await?;
            }
        }
        Ok(cascade)
    }

    /// Whether another session has committed one of these rows, which were missing before the write. They are
    /// locked now, so if one is still missing at the next attempt, this transaction had deleted it.
    pub fn raced(&mut self, committed: impl IntoIterator<Item = Vec<Value>>) -> bool {
        let known = self.visible.len();
        self.visible.extend(committed);
        self.visible.len() > known
    }

    /// The last resort: reads every row of each target before and after.
    async fn compare_whole(&mut self) -> Fallible<Attempt> {
        let settings = self.guard().await?;
        let mut before = Vec::new();
        for Target { known, .. } in &self.plan.targets {
            let layout = &known.layout;
            if self.session.server.observe(&layout.select_excess()).await?.iter().any(|rows| !rows.is_empty())
            {
                return Err(self.too_large(layout).await);
            }
            before.push(read(self.session.conn, raw(layout.select_all()), layout.width()).await?);
        }
        let cascade = self.follow(settings, &before).await?;
        let output = self.write(self.own(), false).await?;
        let mut changes: Vec<Changes> = Vec::new();
        for (Target { known, effect }, before) in self.plan.targets.iter().zip(before) {
            let (layout, table) = (&known.layout, &known.layout.table);
            if changes.iter().any(|done| done.table.name == table.name) {
                continue;
            }
            let after = read(self.session.conn, raw(layout.select_all()), layout.width()).await?;
            let old: HashSet<_> = before.iter().map(|image| place(table, image)).collect();
            let new = after.iter().filter(|image| !old.contains(&place(table, image)));
            let new: Vec<_> = new.map(|image| identity(table, image)).collect();
            let committed = committed(self.session.server, layout, &new).await?;
            if self.raced(committed.iter().map(|image| place(table, image))) {
                return Ok(Attempt::Again(self.care));
            }
            let rows = difference(table, before, after, matches!(effect, Some(Effect::Update(_))));
            // Rows that moved too far to be followed are undone by deleting and inserting.
            if rows.iter().any(|row| row.after.is_none()) {
                layout.allows(Event::Delete)?;
            }
            changes.push(Changes { table: table.clone(), rows });
        }
        cascade.finish(self.session, &mut changes).await?;
        changes
            .iter_mut()
            .for_each(|changes| changes.rows.retain(|Change { before, after }| before != after));
        Ok(Attempt::Done(Captured { output, changes }))
    }

    async fn too_large(&mut self, layout: &Layout) -> Failure {
        // The server's own complaint about the value says more.
        if self.care == Care::Doubtful
            && let Err(error) = self.write(self.own(), false).await
        {
            return error.into();
        }
        let cause = format!(
            "the keys that the statement writes in {} cannot be foreseen, and the table has more than \
             {MAX_SCANNED_ROWS} rows to compare",
            layout.table.name
        );
        Refusal::new(cause, "work the keys out first, and give them as plain values").into()
    }
}
