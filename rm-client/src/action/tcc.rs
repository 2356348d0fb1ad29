//! Try, confirm, cancel.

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

/// Work that is reserved first, and then confirmed or cancelled. On a database each phase takes effect once, and
/// neither of the later ones runs without the try. Handlers run outside the global transaction.
pub trait TccAction: Send + Sync + 'static {
    /// The same on every instance: up to 128 ASCII letters, digits, `-`, `_` and `.`.
    const NAME: &str;
    /// How long one phase may run before it is dropped, and counts as failed.
    const TIMEOUT: Duration = DEFAULT_TIMEOUT;
    /// `Postgres`, `MySql`, `Sqlite` or [`External`].
    type On: Target;
    /// Stored with the branch as JSON, so later releases must still read it.
    type Args: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// What [`attempt`](Self::attempt) gives. It is stored likewise.
    type Output: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// Operators see its text if a later phase keeps failing.
    type Error: fmt::Display + Send + 'static;

    /// The try: checks, and reserves all that the confirm will need.
    fn attempt(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
    ) -> impl Future<Output = Result<Self::Output, Self::Error>> + Send;

    /// Uses what was reserved, after the commit. It is retried until it succeeds.
    fn confirm(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
        output: &Self::Output,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Releases what was reserved, after a rollback. It is retried until it succeeds.
    ///
    /// `output` is `None` only on [`External`], when it is not known whether the first phase took effect.
    fn cancel(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
        output: Option<&Self::Output>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// A [`TccAction`] that can be called. It is cheap to clone. Keep one for as long as the service runs: it also
/// carries out phase two, for the calls of every instance.
pub struct Tcc<A: TccAction>(Arc<Served<AsTcc<A>>>);

impl<A: TccAction> Tcc<A> {
    /// Serves `action` on `pool`'s database, creating Tutti's tables in it if they are missing.
    pub async fn new<DB: FenceDatabase>(client: &Client, pool: Pool<DB>, action: A) -> sqlx::Result<Self>
    where
        A: TccAction<On = DB>,
    {
        fenced::serve(client, pool, AsTcc(action)).await.map(Self)
    }

    /// Serves `action`, which has no database. It fails only for a bad name.
    pub fn external(client: &Client, action: A) -> Result<Self, tutti_tm::Error>
    where
        A: TccAction<On = External>,
    {
        external::serve(client, AsTcc(action)).map(Self)
    }

    /// Runs [`TccAction::attempt`] as a branch of the caller's global transaction.
    ///
    /// If that fails on a database, it leaves nothing, and the caller may go on. If it fails on [`External`], the
    /// transaction is doomed, and [`TccAction::cancel`] follows.
    pub async fn call(&self, args: A::Args) -> Result<A::Output, CallError<A::Error>> {
        self.0.call(args).await
    }

    /// Its identity at the coordinator.
    pub fn resource_id(&self) -> &str {
        &self.0.resource
    }
}

impl<A: TccAction> Clone for Tcc<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: TccAction> fmt::Debug for Tcc<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tcc").field(&self.resource_id()).finish()
    }
}

struct AsTcc<A>(A);

impl<A: TccAction> Logic for AsTcc<A> {
    const NAME: &str = A::NAME;
    const MODE: Mode = Mode::Tcc;
    const TIMEOUT: Duration = A::TIMEOUT;
    type On = A::On;
    type Args = A::Args;
    type Output = A::Output;
    type Error = A::Error;

    async fn start(&self, step: &mut Step<A::On>, args: &A::Args) -> Result<A::Output, A::Error> {
        self.0.attempt(step, args).await
    }

    async fn confirm(
        &self,
        step: &mut Step<A::On>,
        args: &A::Args,
        output: &A::Output,
    ) -> Result<(), A::Error> {
        self.0.confirm(step, args, output).await
    }

    async fn undo(
        &self,
        step: &mut Step<A::On>,
        args: &A::Args,
        output: Option<&A::Output>,
    ) -> Result<(), A::Error> {
        self.0.cancel(step, args, output).await
    }
}
