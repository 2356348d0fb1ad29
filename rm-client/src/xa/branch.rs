//! Phase one: the database transaction that a context's statements share, from its start until it is prepared.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::MutexGuard, time::timeout};
use tracing::Instrument;
use tutti_proto::v1;
use tutti_sql::xa::{Effect, Name};
use tutti_tm::{Context, participant::Enlisted};
use uuid::Uuid;

use super::{
    XaDatabase,
    dialect::run,
    lease::Lease,
    levels::{LevelId, Levels},
    resource::Resource,
};
use crate::{
    Error,
    dialect::{Output, Query},
    redact::redacted,
    telemetry,
};

/// How long the database gets for each step that ends phase one. A deferred constraint may wait for a lock.
const STEP_LIMIT: Duration = Duration::from_secs(30);

const CANCELLED: &str = "a statement was cancelled before it finished";

pub(super) struct Branch<DB: XaDatabase> {
    resource: Arc<Resource<DB>>,
    id: Uuid,
    levels: Mutex<Levels>,
    /// Statements take turns at it.
    session: tokio::sync::Mutex<Option<Session<DB>>>,
}

/// A connection inside the branch's transaction.
struct Session<DB: XaDatabase> {
    conn: Lease<DB>,
    name: Name,
    /// It has its fence row.
    fenced: bool,
    /// Some statement's text says that it writes, or calls what might. The server could not tell: it sees no
    /// write in a function that only sends a notification, or changes a foreign table.
    may_have_written: bool,
}

impl<DB: XaDatabase> Session<DB> {
    /// Runs text that ends the transaction.
    async fn end(mut self, text: String) -> sqlx::Result<()> {
        in_time(run::<DB>(&mut self.conn, text)).await.map(|()| self.conn.release())
    }

    async fn abort(self) {
        let text = self.name.abort();
        // If it fails, closing the connection does as well.
        self.end(text).await.ok();
    }
}

/// One caller's turn at the session. If it is dropped before it is over, nobody knows what has run.
struct Turn<'a, DB: XaDatabase> {
    levels: &'a Mutex<Levels>,
    session: MutexGuard<'a, Option<Session<DB>>>,
    over: bool,
}

impl<DB: XaDatabase> Drop for Turn<'_, DB> {
    fn drop(&mut self) {
        if !self.over {
            self.levels.lock().ruin(CANCELLED);
            *self.session = None;
        }
    }
}

impl<DB: XaDatabase> Branch<DB> {
    /// The branch that `context` has open on `resource`, or a new one.
    pub fn of(resource: &Arc<Resource<DB>>, context: &Context) -> sqlx::Result<Arc<Self>> {
        let start = || Self {
            resource: resource.clone(),
            // Ordered by time, so that the fence table's index grows at one end.
            id: Uuid::now_v7(),
            levels: Mutex::default(),
            session: Default::default(),
        };
        Ok(context.enlist(&resource.id, start).map_err(Error::from)?)
    }

    /// Runs a user's query to its end, so that reading its rows holds up no other.
    pub async fn query(
        &self,
        context: &Context,
        path: &[LevelId],
        query: Query<DB>,
    ) -> sqlx::Result<Vec<Output<DB>>> {
        let effect = self.resource.effect(query.sql.as_str());
        if !matches!(effect, Ok(Effect::Reads)) {
            context.note_branch();
            // A transaction may have been lent to a function with a context of its own.
            tutti_tm::current().iter().filter(|it| it.xid() == context.xid()).for_each(Context::note_branch);
        }
        let effect = effect.inspect_err(|_| self.note_failure(path))?;
        self.with(context, path, effect, |conn| query.run(conn).boxed()).await
    }

    /// Does `work` in its turn, inside the levels of `path`.
    pub async fn with<T>(
        &self,
        context: &Context,
        path: &[LevelId],
        effect: Effect,
        work: impl for<'c> FnOnce(&'c mut DB::Connection) -> BoxFuture<'c, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let mut turn = Turn { session: self.session.lock().await, levels: &self.levels, over: false };
        let result = match self.ready(&mut turn.session, context, path, effect).await {
            Ok(conn) => work(conn).await,
            Err(error) => Err(error),
        };
        turn.over = true;
        result.inspect_err(|_| self.note_failure(path))
    }

    /// Sets a savepoint.
    pub async fn enter(&self, context: &Context, path: &[LevelId]) -> sqlx::Result<LevelId> {
        let mut id = 0;
        self.with(context, path, Effect::Reads, |conn| {
            let text;
            (id, text) = self.levels.lock().enter();
            run::<DB>(conn, text).boxed()
        })
        .await
        .inspect_err(|_| self.levels.lock().keep(id))?;
        Ok(id)
    }

    /// Keeps the work since a savepoint.
    pub fn keep(&self, context: &Context, id: LevelId) -> sqlx::Result<()> {
        context.ensure_open().map_err(Error::from)?;
        let mut levels = self.levels.lock();
        levels.ensure_whole().map_err(Error::Spoiled)?;
        levels.keep(id);
        Ok(())
    }

    /// Arranges to undo the work since a savepoint, before anything else runs.
    pub fn discard(&self, id: LevelId) {
        self.levels.lock().discard(id);
    }

    pub fn note_failure(&self, path: &[LevelId]) {
        self.levels.lock().note_failure(path);
    }

    /// Starts the transaction if this is its first statement, and otherwise carries out a pending rollback.
    async fn ready<'s>(
        &self,
        slot: &'s mut Option<Session<DB>>,
        context: &Context,
        path: &[LevelId],
        effect: Effect,
    ) -> sqlx::Result<&'s mut DB::Connection> {
        context.ensure_open().map_err(Error::from)?;
        let retreat = {
            let mut levels = self.levels.lock();
            levels.ensure_whole().map_err(Error::Spoiled)?;
            if effect > Effect::Reads {
                levels.note_change(path);
            }
            levels.take_retreat()
        };
        let may_write = effect >= Effect::MayWrite;
        let session = match slot {
            Some(session) => session,
            None => slot.insert(Box::pin(self.start(context, may_write)).await?),
        };
        if let Some(text) = retreat {
            let undone = run::<DB>(&mut session.conn, text).await;
            undone.inspect_err(|_| self.levels.lock().ruin("the database ended it after an error"))?;
        }
        session.may_have_written |= may_write;
        Ok(&mut session.conn)
    }

    /// If it is known to need its fence row, that shares the round trip.
    async fn start(&self, context: &Context, fenced: bool) -> sqlx::Result<Session<DB>> {
        let name = self.resource.name(self.id, context.xid().as_str())?;
        let mut text = name.start();
        if fenced {
            text = format!("{text}; {}", self.resource.fence.insert(self.id, context.xid().as_str()));
        }
        let conn = Lease::new(self.resource.pool.acquire().await?);
        let mut session = Session { conn, name, fenced, may_have_written: false };
        run::<DB>(&mut session.conn, text).await?;
        Ok(session)
    }

    async fn end_phase_one(&self, context: &Context) -> sqlx::Result<()> {
        let Ok(session) = self.session.try_lock().map(|mut slot| slot.take()) else {
            return Err(Error::Spoiled("a statement was still running").into());
        };
        let retreat = {
            let mut levels = self.levels.lock();
            if levels.any_open() {
                levels.ruin("a `begin` was neither committed nor dropped");
            }
            levels.ensure_whole().map(|()| levels.take_retreat()).map_err(|why| Error::Spoiled(why).into())
        };
        let Some(mut session) = session else { return retreat.map(drop) };
        let fencing = async { self.fence(&mut session, context.xid().as_str(), retreat?).await };
        match in_time(fencing).await {
            Ok(false) => session.end("COMMIT".into()).await,
            Ok(true) => {
                let span = context.branch_span(&self.resource.id, v1::Mode::Xa);
                let result = self.register_and_prepare(session, context).instrument(span.clone()).await;
                telemetry::branch_outcome(&result).record(&span);
                result
            }
            Err(error) => {
                session.abort().await;
                Err(error)
            }
        }
    }

    /// Makes sure of the fence row, and tells whether there is anything to prepare.
    async fn fence(
        &self,
        session: &mut Session<DB>,
        xid: &str,
        retreat: Option<String>,
    ) -> sqlx::Result<bool> {
        if let Some(text) = retreat {
            run::<DB>(&mut session.conn, text).await?;
        }
        if !session.may_have_written && DB::has_only_read(&mut session.conn).await? {
            return Ok(false);
        }
        if !session.fenced {
            run::<DB>(&mut session.conn, self.resource.fence.insert(self.id, xid)).await?;
        }
        Ok(true)
    }

    /// In this order, so that the coordinator knows of every prepared transaction.
    async fn register_and_prepare(&self, mut session: Session<DB>, context: &Context) -> sqlx::Result<()> {
        let (xid, branch_id) = (context.xid().as_str().to_owned(), Vec::from(self.id));
        context.note_branch();
        let registration = self.resource.client.register(v1::RegisterRequest {
            xid: xid.clone(),
            branch_id: branch_id.clone(),
            resource: self.resource.id.clone(),
            mode: v1::Mode::Xa.into(),
            ..Default::default()
        });
        if let Err(error) = registration.await {
            context.note_refusal(&error);
            session.abort().await;
            return Err(Error::from(error).into());
        }
        let result = in_time(run::<DB>(&mut session.conn, session.name.prepare())).await;
        match &result {
            Ok(()) if self.resource.server.detaches => session.conn.release(),
            Ok(()) => self.resource.park(self.id, session.conn),
            // It may be prepared or not: the order to roll back will find out. The report would give no cause.
            Err(error) => context.doom_now(&self.resource.unprepared(error)),
        }
        context.report(v1::ReportRequest { xid, branch_id, committed: result.is_ok(), ..Default::default() });
        result
    }

    /// Rolls back what is still open, once no statement is running.
    async fn roll_back(self: Arc<Self>) {
        let session = self.session.lock().await.take();
        if let Some(session) = session {
            session.abort().await;
        }
    }
}

impl<DB: XaDatabase> Enlisted for Branch<DB> {
    fn prepare(self: Arc<Self>, context: &Context) -> BoxFuture<'static, Result<(), String>> {
        let (resource, context) = (self.resource.clone(), context.clone());
        let work = async move {
            let result = self.end_phase_one(&context).await;
            if result.is_err() {
                drop(self.abort());
            }
            result
        };
        // In a task of its own, so that cancellation cannot come between the registration and the report.
        let task = resource.runtime.spawn(work.in_current_span());
        Box::pin(async move {
            task.await.unwrap_or(Err(sqlx::Error::WorkerCrashed)).map_err(|error| resource.unprepared(&error))
        })
    }

    fn abort(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let is_idle = self.session.try_lock().is_ok();
        let task = self.resource.runtime.spawn(self.clone().roll_back());
        // A statement that is still running may take any time.
        Box::pin(async move {
            if is_idle {
                task.await.ok();
            }
        })
    }
}

impl<DB: XaDatabase> Resource<DB> {
    fn unprepared(&self, error: &sqlx::Error) -> String {
        format!("the XA branch on {} was not prepared: {}", self.id, redacted(error))
    }
}

async fn in_time<T>(step: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let silence = || std::io::Error::new(std::io::ErrorKind::TimedOut, "the database did not answer in time");
    timeout(STEP_LIMIT, step).await.unwrap_or_else(|_| Err(silence().into()))
}
