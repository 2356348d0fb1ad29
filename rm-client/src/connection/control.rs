//! Begins, commits and rolls back local transactions, and follows their savepoints.

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};
use tracing::Instrument;
use tutti_sql::{
    Refusal,
    text::{Control, Kind},
};
use tutti_tm::Context;

use super::{AtConnection, Journal, capture::Stop, held};
use crate::{
    AtDatabase,
    branch::Branch,
    dialect::Query,
    error::refused,
    locks::{Turn, lock_sets},
};

/// A branch's commit goes on when its caller is dropped. Nobody then knows whether the write is part of
/// the global transaction, so that must not commit.
struct Unheard(Option<Context>);

impl Drop for Unheard {
    fn drop(&mut self) {
        if let Some(context) = &self.0 {
            context.doom_now("a write was dropped while it was committing");
        }
    }
}

impl<DB: AtDatabase> AtConnection<DB> {
    /// Begins a transaction for the user; or a savepoint, whose name it returns.
    pub(crate) async fn enter(&mut self, statement: Option<SqlStr>) -> sqlx::Result<Option<String>> {
        self.ready().await?;
        match (&self.journal, statement) {
            (Some(_), Some(_)) => return Err(sqlx::Error::InvalidSavePointStatement),
            (Some(journal), None) => {
                let name = format!("_tutti_savepoint_{}", journal.savepoint_count());
                self.savepoint(&Control::Savepoint(name.clone()), format!("SAVEPOINT {name}")).await?;
                return Ok(Some(name));
            }
            (None, Some(statement)) => {
                self.check_begin(statement.as_str())?;
                self.open(Journal::new(self.pool.scope(), DB::begin_for(statement), false)).await?;
            }
            (None, None) => {
                self.open(Journal::new(self.pool.scope(), DB::BEGIN.into_sql_str(), false)).await?
            }
        }
        Ok(None)
    }

    /// Anything that came along with the `BEGIN` would run uncaptured.
    fn check_begin(&self, text: &str) -> sqlx::Result<()> {
        let statements = self.pool.resource().read(text)?;
        let fits = |statement: &tutti_sql::text::Statement| {
            statement.kind == Kind::Control(Control::Begin) || statement.tokens.is(0, "SET TRANSACTION")
        };
        if statements.iter().all(fits) {
            return Ok(());
        }
        Err(refused(Refusal::new(
            "`begin_with` takes only BEGIN and SET TRANSACTION",
            "run the rest after it",
        )))
    }

    /// Commits what [`enter`](Self::enter) began.
    pub(crate) async fn leave(&mut self, savepoint: Option<String>) -> sqlx::Result<()> {
        self.ready().await?;
        match savepoint {
            Some(name) => self.release_savepoint(name).await,
            None => {
                let turn = Turn { wait: self.pool.resource().options.lock_wait, reservation: None };
                let result = self.commit(turn).await;
                if result.is_err() {
                    self.rollback_quietly().await;
                }
                result.map_err(Stop::into_error)
            }
        }
    }

    /// Arranges to roll back what [`enter`](Self::enter) began, before anything else runs.
    pub(crate) fn start_retreat(&mut self, savepoint: Option<String>) {
        match (savepoint, &mut self.journal) {
            (Some(name), Some(journal)) => journal.dropped_savepoint = Some(name),
            _ => self.abandon(),
        }
    }

    /// Rolls back what [`enter`](Self::enter) began.
    pub(crate) async fn retreat(&mut self, savepoint: Option<String>) -> sqlx::Result<()> {
        if savepoint.is_some() {
            self.start_retreat(savepoint);
            return self.ready().await;
        }
        self.journal = None;
        // A connection that is given up takes its transaction with it.
        self.held.take_if(|held| held.busy && !DB::CANCEL_SAFE);
        match &mut self.held {
            Some(held) => held.rollback().await,
            None => Ok(()),
        }
    }

    /// Rolls back on the way to reporting another error.
    pub(super) async fn rollback_quietly(&mut self) {
        if self.retreat(None).await.is_err() {
            self.held = None;
        }
    }

    pub(super) async fn open(&mut self, journal: Journal) -> sqlx::Result<()> {
        self.connect().await?;
        let begin = held(&mut self.held)?.begin(journal.begin.clone(), self.pool.resource());
        self.pool.resource().watched(journal.context(), begin).await?;
        self.journal = Some(journal);
        Ok(())
    }

    /// Commits the local transaction: as a branch, or once no global transaction holds its rows. After an
    /// error, the caller rolls back.
    pub(super) async fn commit(&mut self, turn: Turn) -> Result<(), Stop> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.ensure_usable()?;
        let (locks, record) = journal.take_changes();
        // From here on it is never the user's again, even if this future is dropped.
        journal.implicit = true;
        let (context, stored_as) = (journal.context().cloned(), journal.stored_as);
        let locks = lock_sets(locks)?;
        let wanted = turn.wait.is_zero().then(|| locks.clone());
        let resource = self.pool.resource().clone();
        let result = match context {
            _ if locks.is_empty() => held(&mut self.held)?.commit().await,
            None => match resource.check(None, locks, turn).await {
                Ok(()) => held(&mut self.held)?.commit().await,
                Err(error) => Err(error.into()),
            },
            Some(context) => {
                self.commit_branch(Branch { resource, context, record, stored_as, locks, turn }).await
            }
        };
        result.map_err(|error| Stop::over_locks(error, wanted))?;
        self.journal = None;
        Ok(())
    }

    async fn commit_branch(&mut self, branch: Branch<DB>) -> sqlx::Result<()> {
        let mut held = self.held.take().ok_or(sqlx::Error::PoolClosed)?;
        let mut unheard = Unheard(Some(branch.context.clone()));
        let task = tokio::spawn(async move { (branch.commit(&mut held).await, held) }.in_current_span());
        let (result, held) = task.await.map_err(|_| sqlx::Error::WorkerCrashed)?;
        unheard.0 = None;
        self.held = Some(held);
        result
    }

    /// Carries out a statement of transaction control that the user wrote.
    pub(super) async fn control(&mut self, control: &Control, text: &str) -> sqlx::Result<DB::QueryResult> {
        let done = match control {
            Control::Begin => self.enter(Some(AssertSqlSafe(text).into_sql_str())).await.map(drop),
            Control::Commit => self.leave(None).await,
            Control::Rollback => self.retreat(None).await,
            _ => return self.savepoint(control, text.to_owned()).await,
        };
        done.map(|()| DB::QueryResult::default())
    }

    pub(super) async fn discard_savepoint(&mut self, name: String) -> sqlx::Result<()> {
        // Until the rollback is confirmed, the dropped work must not be committed with the rest.
        if let Some(journal) = &mut self.journal {
            journal.spoil("a nested transaction could not be rolled back");
        }
        self.savepoint(&Control::RollbackTo(name.clone()), format!("ROLLBACK TO SAVEPOINT {name}")).await?;
        self.release_savepoint(name).await
    }

    async fn release_savepoint(&mut self, name: String) -> sqlx::Result<()> {
        let text = format!("RELEASE SAVEPOINT {name}");
        self.savepoint(&Control::Release(name), text).await.map(drop)
    }

    async fn savepoint(&mut self, control: &Control, text: String) -> sqlx::Result<DB::QueryResult> {
        let Some(journal) = &mut self.journal else {
            return Err(refused(Refusal::new("a savepoint needs a local transaction", "call `begin` first")));
        };
        if !matches!(control, Control::RollbackTo(_)) {
            journal.ensure_usable()?;
        }
        let held = held(&mut self.held)?;
        let savepoints = journal.take_savepoints();
        journal.fresh = false;
        held.busy = true;
        let result = Query::<DB>::raw(AssertSqlSafe(text)).run(held).await;
        held.busy = false;
        journal.follow(savepoints, result.is_ok().then_some(control));
        let output = result.inspect_err(|error| self.note_failure(error))?;
        Ok(output.into_iter().find_map(|item| item.left()).unwrap_or_default())
    }
}
