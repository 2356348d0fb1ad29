//! The wrapper that users put around a sqlx pool.

use std::{fmt, sync::Arc, time::Duration};

use sqlx::Pool;
use tokio::task::AbortHandle;
use tutti_tm::{Client, Scope, participant::Serving};

use super::{XaConnection, XaDatabase, XaTransaction, resource::Resource, transaction::Lent};

/// A sqlx pool whose statements take part in global transactions by two-phase commit. `&XaPool` is a
/// [`sqlx::Executor`].
///
/// All that one function or request does through it in a global transaction is one database transaction. Nobody
/// else sees that, and its rows stay locked, until the global transaction is decided. A statement that fails
/// there makes the global transaction roll back, unless a [`begin`](Self::begin) around it is rolled back.
///
/// It is cheap to clone. Keep one for as long as the service runs: it also carries out phase two.
pub struct XaPool<DB: XaDatabase> {
    shared: Arc<Shared<DB>>,
    always_local: bool,
}

struct Shared<DB: XaDatabase> {
    resource: Arc<Resource<DB>>,
    reconciler: AbortHandle,
    _serving: Serving,
}

impl<DB: XaDatabase> Drop for Shared<DB> {
    fn drop(&mut self) {
        self.reconciler.abort();
    }
}

/// Settings for wrapping a pool. The defaults suit most services.
#[derive(Debug, Clone)]
#[must_use]
pub struct XaOptions {
    reconcile_every: Duration,
}

impl Default for XaOptions {
    fn default() -> Self {
        Self { reconcile_every: Duration::from_secs(60) }
    }
}

impl XaOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How often prepared transactions are compared with the coordinator's outcomes. Keep it well under the time
    /// for which those are kept. A minute by default; a second at least.
    pub fn reconcile_every(self, period: Duration) -> Self {
        Self { reconcile_every: period.max(Duration::from_secs(1)) }
    }

    /// As [`XaPool::new`], with these settings.
    pub async fn wrap<DB: XaDatabase>(self, client: &Client, pool: Pool<DB>) -> sqlx::Result<XaPool<DB>> {
        let resource = Arc::new(Resource::open(client, pool).await?);
        let _serving = crate::orders::serve(client, &resource.id, resource.clone());
        let reconciler = tokio::spawn(resource.clone().reconcile_every(self.reconcile_every)).abort_handle();
        Ok(XaPool { shared: Arc::new(Shared { resource, reconciler, _serving }), always_local: false })
    }
}

impl<DB: XaDatabase> XaPool<DB> {
    /// Wraps `pool`, creating Tutti's tables in its database if they are missing. It fails, with the remedy, if
    /// the server or the account could not prepare and recover transactions.
    pub async fn new(client: &Client, pool: Pool<DB>) -> sqlx::Result<Self> {
        XaOptions::default().wrap(client, pool).await
    }

    /// The same pool, for statements that belong to no global transaction. They run as on the bare pool.
    pub fn local(&self) -> Self {
        Self { shared: self.shared.clone(), always_local: true }
    }

    /// The bare pool.
    pub fn plain(&self) -> &Pool<DB> {
        &self.resource().pool
    }

    /// The database's identity at the coordinator.
    pub fn resource_id(&self) -> &str {
        &self.resource().id
    }

    /// Takes one connection, for statements that share a session. In a global transaction all do anyway.
    pub async fn acquire(&self) -> sqlx::Result<XaConnection<DB>> {
        XaConnection::on_demand(self.clone()).pin().await
    }

    /// In a global transaction, sets a savepoint in its branch. Otherwise it starts a local transaction, which
    /// with no scope can only read.
    pub async fn begin(&self) -> sqlx::Result<XaTransaction<'static, DB>> {
        XaTransaction::begin(Lent::Owned(Box::new(XaConnection::on_demand(self.clone())))).await
    }

    pub(super) fn resource(&self) -> &Arc<Resource<DB>> {
        &self.shared.resource
    }

    pub(super) fn scope(&self) -> Option<Scope> {
        if self.always_local { Some(Scope::Local) } else { tutti_tm::scope() }
    }
}

impl<DB: XaDatabase> Clone for XaPool<DB> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), always_local: self.always_local }
    }
}

impl<DB: XaDatabase> fmt::Debug for XaPool<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("XaPool")
            .field("resource", &self.resource_id())
            .field("local", &self.always_local)
            .finish()
    }
}
