//! Steps with compensations.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use sqlx::Pool;
use tutti_proto::v1::Mode;
use tutti_tm::Client;

use super::{
    CallError, External, Step, Target, external, fenced,
    logic::{DEFAULT_TIMEOUT, Logic, Served},
};
use crate::FenceDatabase;

/// Work that takes effect at once, and is compensated if its global transaction rolls back. On a database each of
/// the two takes effect once, and no compensation runs without its step. Handlers run outside the global transaction.
pub trait SagaStep: Send + Sync + 'static {
    /// The same on every instance: up to 128 ASCII letters, digits, `-`, `_` and `.`.
    const NAME: &str;
    /// How long one phase may run before it is dropped, and counts as failed.
    const TIMEOUT: Duration = DEFAULT_TIMEOUT;
    /// `Postgres`, `MySql`, `Sqlite` or [`External`].
    type On: Target;
    /// Stored with the branch as JSON, so later releases must still read it.
    type Args: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// What [`run`](Self::run) gives. It is stored likewise.
    type Output: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// Operators see its text if a later phase keeps failing.
    type Error: fmt::Display + Send + 'static;

    /// Does the work.
    fn run(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
    ) -> impl Future<Output = Result<Self::Output, Self::Error>> + Send;

    /// Makes up for the work, after every later step has been undone. It is retried until it succeeds.
    ///
    /// `output` is `None` only on [`External`], when it is not known whether the first phase took effect.
    fn compensate(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
        output: Option<&Self::Output>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// A [`SagaStep`] that can be called. It is cheap to clone. Keep one for as long as the service runs: it also
/// carries out phase two, for the calls of every instance.
pub struct Saga<A: SagaStep>(Arc<Served<AsSaga<A>>>);

impl<A: SagaStep> Saga<A> {
    /// Serves `step` on `pool`'s database, creating Tutti's tables in it if they are missing.
    pub async fn new<DB: FenceDatabase>(client: &Client, pool: Pool<DB>, step: A) -> sqlx::Result<Self>
    where
        A: SagaStep<On = DB>,
    {
        fenced::serve(client, pool, AsSaga(step)).await.map(Self)
    }

    /// Serves `step`, which has no database. It fails only for a bad name.
    pub fn external(client: &Client, step: A) -> Result<Self, tutti_tm::Error>
    where
        A: SagaStep<On = External>,
    {
        external::serve(client, AsSaga(step)).map(Self)
    }

    /// Runs [`SagaStep::run`] as a branch of the caller's global transaction.
    ///
    /// If that fails on a database, it leaves nothing, and the caller may go on. If it fails on [`External`], the
    /// transaction is doomed, and [`SagaStep::compensate`] follows.
    pub async fn call(&self, args: A::Args) -> Result<A::Output, CallError<A::Error>> {
        self.0.call(args).await
    }

    /// Its identity at the coordinator.
    pub fn resource_id(&self) -> &str {
        &self.0.resource
    }
}

impl<A: SagaStep> Clone for Saga<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: SagaStep> fmt::Debug for Saga<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Saga").field(&self.resource_id()).finish()
    }
}

struct AsSaga<A>(A);

impl<A: SagaStep> Logic for AsSaga<A> {
    const NAME: &str = A::NAME;
    const MODE: Mode = Mode::Saga;
    const TIMEOUT: Duration = A::TIMEOUT;
    type On = A::On;
    type Args = A::Args;
    type Output = A::Output;
    type Error = A::Error;

    async fn start(&self, step: &mut Step<A::On>, args: &A::Args) -> Result<A::Output, A::Error> {
        self.0.run(step, args).await
    }

    async fn undo(
        &self,
        step: &mut Step<A::On>,
        args: &A::Args,
        output: Option<&A::Output>,
    ) -> Result<(), A::Error> {
        self.0.compensate(step, args, output).await
    }
}
