//! Runs statements that need capturing, and runs them again after a lock wait or a schema change.

use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, SqlSafeStr};
use tutti_proto::v1::LockSet;
use tutti_sql::{
    Refusal,
    rows::{Locks, RecordedStep},
    text::{Kind, Statement},
};
use tutti_tm::Scope;

use super::{AtConnection, Journal, context_of, held, queue::Granted};
use crate::{
    AtDatabase, Error,
    dialect::{Captured, Failure, Fence, Output, Query},
    error::refused,
    locks::{Turn, lock_sets},
    resource::{MAX_RELOADS, Planned},
};

/// Why an attempt ended early.
pub(super) enum Stop {
    Failed(sqlx::Error),
    /// The schema has changed, and its catalogue has been replaced.
    Stale,
    /// These locks were not free, and the attempt did not wait.
    Busy(sqlx::Error, Vec<LockSet>),
}

impl Stop {
    /// `error` from a request for locks. `wanted` has them if the request did not wait.
    pub fn over_locks(error: sqlx::Error, wanted: Option<Vec<LockSet>>) -> Self {
        match (Error::of(&error), wanted) {
            (Some(Error::Locked { .. }), Some(locks)) => Self::Busy(error, locks),
            _ => Self::Failed(error),
        }
    }

    pub fn into_error(self) -> sqlx::Error {
        match self {
            Self::Failed(error) | Self::Busy(error, _) => error,
            Self::Stale => Failure::Stale.into(),
        }
    }
}

impl<E: Into<sqlx::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl<DB: AtDatabase> AtConnection<DB> {
    pub(super) async fn plan(&mut self, statement: &Statement) -> sqlx::Result<Planned<DB>> {
        if let Some(planned) = self.pool.resource().planned(statement) {
            return Ok(planned);
        }
        let held = held(&mut self.held)?;
        held.busy = true;
        let planned = Box::pin(self.pool.resource().plan(held, statement)).await;
        held.busy = false;
        planned.map_err(sqlx::Error::from).inspect_err(|error| self.note_failure(error))
    }

    /// Runs `statements` in the user's local transaction, or else in one of their own. Their output comes
    /// only after that has committed.
    pub(super) async fn capture(
        &mut self,
        statements: &[Statement],
        query: &Query<DB>,
    ) -> sqlx::Result<Vec<Output<DB>>> {
        let scope = self.scope();
        if statements.iter().any(|statement| statement.kind == Kind::Write) {
            self.check_scope(scope.as_ref())?;
        }
        let own = self.journal.is_none();
        if own {
            self.open(Journal::new(scope, DB::BEGIN.into_sql_str(), true)).await?;
        }
        let result = self.retry(statements, query).await;
        if own && result.is_err() {
            self.rollback_quietly().await;
        }
        result
    }

    async fn retry(&mut self, statements: &[Statement], query: &Query<DB>) -> sqlx::Result<Vec<Output<DB>>> {
        let patience = self.pool.resource().options.lock_wait;
        let restartable = self.journal()?.fresh && !statements.iter().any(Statement::reads_last_write);
        let (mut deadline, mut granted, mut reloads) = (None, None, 0);
        loop {
            let (reservation, place, early) = match granted.take() {
                Some(Granted { claim, place, output }) => (Some(claim), Some(place), output),
                None => (None, None, None),
            };
            let turn = Turn { wait: if restartable { Duration::ZERO } else { patience }, reservation };
            let started = Instant::now();
            match self.attempt(statements, query, turn, early).await {
                Ok(output) => {
                    if let Some(place) = place.filter(|_| self.journal.is_none()) {
                        place.call_next();
                    }
                    return Ok(output);
                }
                Err(Stop::Stale)
                    if reloads < MAX_RELOADS && (restartable || self.journal()?.ensure_usable().is_ok()) =>
                {
                    reloads += 1;
                    if restartable {
                        let again = self.step_back(false).await?;
                        self.open(again).await?;
                    }
                }
                Err(Stop::Busy(error, locks)) => {
                    drop(place);
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + patience);
                    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
                    granted = Some(
                        Box::pin(self.queue(statements, query, locks, left.ok_or(error)?, started.elapsed()))
                            .await?,
                    );
                }
                Err(stop) => return Err(stop.into_error()),
            }
        }
    }

    /// Runs `statements`, unless their `early` output shows that they have run, and commits an autocommit text.
    async fn attempt(
        &mut self,
        statements: &[Statement],
        query: &Query<DB>,
        mut turn: Turn,
        early: Option<Vec<Output<DB>>>,
    ) -> Result<Vec<Output<DB>>, Stop> {
        let output = match early {
            Some(output) => output,
            None => self.run_all(statements, query, &mut turn).await?,
        };
        if self.journal()?.implicit {
            self.commit(turn).await?;
        }
        Ok(output)
    }

    pub(super) async fn run_all(
        &mut self,
        statements: &[Statement],
        query: &Query<DB>,
        turn: &mut Turn,
    ) -> Result<Vec<Output<DB>>, Stop> {
        let mut output = Vec::new();
        for statement in statements {
            let part = (query.sql.as_str() != &**statement.tokens.source()).then(|| alone(statement, query));
            let mut items =
                self.run(statement, part.as_ref().unwrap_or(query), statements.len() == 1, turn).await?;
            output.append(&mut items);
        }
        Ok(output)
    }

    /// Runs one statement in the open local transaction, and journals what it did. It may be `alone` in its text.
    async fn run(
        &mut self,
        statement: &Statement,
        query: &Query<DB>,
        alone: bool,
        turn: &mut Turn,
    ) -> Result<Vec<Output<DB>>, Stop> {
        let Captured { output, changes } = self.execute(statement, query, alone, turn.wait).await?;
        let mut locks = Locks::default();
        changes.iter().for_each(|changes| locks.add(changes));
        let scope = self.scope();
        let context = context_of(scope.as_ref());
        let declared = statement.kind == Kind::Write;
        let step = if declared && context.is_none() { None } else { RecordedStep::new(&changes) };
        if declared || step.is_some() {
            let max_bytes = self.pool.resource().options.max_undo_bytes;
            let allowed = if declared { Ok(()) } else { self.check_scope(scope.as_ref()) };
            let journal = self.journal()?;
            let recorded = allowed.and_then(|()| journal.record(locks, step, max_bytes).map_err(refused));
            recorded.inspect_err(|_| journal.spoil("a write was refused after it had run"))?;
            return Ok(output);
        }
        let locks = lock_sets(locks)?;
        if !locks.is_empty() {
            let wanted = turn.wait.is_zero().then(|| locks.clone());
            let turn = Turn { wait: turn.wait, reservation: turn.reservation.take() };
            let checked = self.pool.resource().check(context, locks, turn).await;
            checked.map_err(|error| Stop::over_locks(error.into(), wanted))?;
        }
        Ok(output)
    }

    async fn execute(
        &mut self,
        statement: &Statement,
        query: &Query<DB>,
        alone: bool,
        wait: Duration,
    ) -> Result<Captured<DB>, Stop> {
        let planned = self.plan(statement).await?;
        let resource = self.pool.resource().clone();
        let journal = self.journal()?;
        journal.fresh = false;
        let (autocommit, context) = (journal.implicit, journal.context().cloned());
        let held_tables = std::mem::take(&mut journal.held_tables);
        let held = held(&mut self.held)?;
        let Some((schema, plan)) = planned else {
            let output =
                resource.watched(context.as_ref(), query.rewritten(query.sql.clone()).run(held)).await;
            return Ok(Captured {
                output: output.inspect_err(|error| self.note_failure(error))?,
                changes: Vec::new(),
            });
        };
        held.busy = true;
        let mut session = resource.session(held, &schema);
        (session.autocommit, session.held_tables) = (autocommit, held_tables);
        session.fence =
            context.as_ref().filter(|_| autocommit && alone).map(|context| Fence::new(context, wait));
        let captured = resource.watched(context.as_ref(), DB::capture(&mut session, &plan, query)).await;
        let held_tables = std::mem::take(&mut session.held_tables);
        let (wrote, stored) =
            (session.wrote, session.fence.filter(|_| session.stored_undo).map(|it| it.branch));
        held.busy = false;
        self.journal()?.stored_as = stored;
        self.journal()?.held_tables = held_tables;
        if wrote && captured.is_err() {
            self.journal()?.spoil("a write failed, or was refused, after it had changed rows");
        }
        captured.map_err(|failure| match failure {
            Failure::Stale => {
                resource.renew(&schema);
                Stop::Stale
            }
            failure => {
                let error = failure.into();
                self.note_failure(&error);
                Stop::Failed(error)
            }
        })
    }

    pub(super) fn journal(&mut self) -> Result<&mut Journal, Error> {
        self.journal.as_mut().ok_or(Error::Spoiled("it has already ended"))
    }

    /// Refuses a write that has no scope, or not the caller's.
    fn check_scope(&self, scope: Option<&Scope>) -> sqlx::Result<()> {
        let context = context_of(scope);
        let caller = self.journal.as_ref().and_then(|_| self.pool.scope());
        if context_of(caller.as_ref())
            .is_some_and(|caller| context.is_none_or(|own| own.xid() != caller.xid()))
        {
            let cause = "the local transaction began outside the caller's global transaction";
            return Err(refused(Refusal::new(
                cause,
                "begin it inside, or on `pool.local()` to keep it apart",
            )));
        }
        scope.ok_or(Error::NoScope)?;
        Ok(context.map_or(Ok(()), |context| context.ensure_open()).map_err(Error::from)?)
    }
}

/// `query`, with only `statement` for its text.
pub(super) fn alone<DB: AtDatabase>(statement: &Statement, query: &Query<DB>) -> Query<DB> {
    query.rewritten(AssertSqlSafe(statement.tokens.source().clone()))
}
