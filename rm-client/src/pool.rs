//! The wrapper that users put around a sqlx pool.

use std::{fmt, sync::Arc};

use sqlx::{Pool, SqlSafeStr, SqlStr};
use tutti_tm::{Client, Scope, participant::Serving};

use crate::{
    AtConnection, AtDatabase, AtOptions, AtTransaction, phase_two::PhaseTwo, resource::Resource,
    transaction::Lent,
};

/// A sqlx pool whose writes take part in global transactions. `&AtPool` is a [`sqlx::Executor`].
///
/// It is cheap to clone. Keep one for as long as the service runs: it also carries out phase two.
pub struct AtPool<DB: AtDatabase> {
    shared: Arc<Shared<DB>>,
    always_local: bool,
}

struct Shared<DB: AtDatabase> {
    resource: Arc<Resource<DB>>,
    phase_two: Arc<PhaseTwo<DB>>,
    _serving: Serving,
}

impl<DB: AtDatabase> AtPool<DB> {
    /// Wraps `pool`, creating Tutti's tables in its database if they are missing. [`AtOptions`] has settings.
    pub async fn new(client: &Client, pool: Pool<DB>) -> sqlx::Result<Self> {
        Self::open(client, pool, AtOptions::default()).await
    }

    pub(crate) async fn open(client: &Client, pool: Pool<DB>, options: AtOptions) -> sqlx::Result<Self> {
        let resource = Arc::new(Resource::open(client, pool, options).await?);
        let phase_two = Arc::new(PhaseTwo::start(resource.clone()).await?);
        let _serving = client.serve(&resource.id, phase_two.clone());
        Ok(Self { shared: Arc::new(Shared { resource, phase_two, _serving }), always_local: false })
    }

    /// The statements that create Tutti's tables, for a migration. They may be run again.
    pub fn ddl() -> &'static [&'static str] {
        DB::DDL
    }

    /// The same pool, for writes that belong to no global transaction. They commit at once, but still wait
    /// for global locks, so they cannot wreck a pending rollback.
    pub fn local(&self) -> Self {
        Self { shared: self.shared.clone(), always_local: true }
    }

    /// The bare pool: for migrations, and for tables that no global transaction writes.
    pub fn plain(&self) -> &Pool<DB> {
        &self.resource().pool
    }

    /// The database's identity at the coordinator.
    pub fn resource_id(&self) -> &str {
        &self.resource().id
    }

    /// How many phase-two orders this pool has taken on and not answered yet. It stays high while the
    /// database is stalled.
    pub fn pending_orders(&self) -> usize {
        self.shared.phase_two.pending_orders()
    }

    /// Takes one connection, for statements that share a session.
    pub async fn acquire(&self) -> sqlx::Result<AtConnection<DB>> {
        AtConnection::on_demand(self.clone()).pin().await
    }

    /// Starts a local transaction, which takes the scope of the caller.
    pub async fn begin(&self) -> sqlx::Result<AtTransaction<'static, DB>> {
        self.start(None).await
    }

    /// As [`begin`](Self::begin), with a statement of your own, such as `BEGIN ISOLATION LEVEL SERIALIZABLE`.
    pub async fn begin_with(&self, statement: impl SqlSafeStr) -> sqlx::Result<AtTransaction<'static, DB>> {
        self.start(Some(statement.into_sql_str())).await
    }

    async fn start(&self, statement: Option<SqlStr>) -> sqlx::Result<AtTransaction<'static, DB>> {
        AtTransaction::begin(Lent::Owned(Box::new(self.acquire().await?)), statement).await
    }

    pub(crate) fn resource(&self) -> &Arc<Resource<DB>> {
        &self.shared.resource
    }

    pub(crate) fn scope(&self) -> Option<Scope> {
        if self.always_local { Some(Scope::Local) } else { tutti_tm::scope() }
    }
}

impl<DB: AtDatabase> Clone for AtPool<DB> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), always_local: self.always_local }
    }
}

impl<DB: AtDatabase> fmt::Debug for AtPool<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AtPool")
            .field("resource", &self.resource_id())
            .field("local", &self.always_local)
            .finish()
    }
}
