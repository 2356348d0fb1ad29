//! One wrapped database: its identity, and the connections on which prepared transactions are finished.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::{runtime::Handle, time::sleep};
use tutti_sql::{
    Refusal,
    xa::{Effect, Name, Owner},
};
use tutti_tm::Client;
use uuid::Uuid;

use super::{
    XaDatabase,
    dialect::{Server, run},
    lease::Lease,
};
use crate::{cache::TextCache, dialect::side_pool, error::refused, fence::Fence, orders::Lanes};

/// Each commit waits for a flush, and those that wait together share one.
pub(super) const LANES: Lanes = Lanes { first: 16, again: 4, slow_per_place: 0 };
/// One for each lane and one for reconciling, so nobody waits for those that are kept at hand.
const FINISHING_CONNECTIONS: u32 = (LANES.first + LANES.again + 1) as u32;

/// How long a session keeps its prepared transaction from every other, in the hope of the order coming here.
const MAX_PARKED: Duration = Duration::from_secs(1);

pub(super) struct Resource<DB: XaDatabase> {
    pub pool: Pool<DB>,
    pub client: Client,
    pub id: String,
    pub server: Server,
    pub fence: Fence<DB>,
    /// A branch may be dropped on any thread.
    pub runtime: Handle,
    owner: Owner,
    effects: TextCache<Effect>,
    /// Every connection of the user's pool may be waiting for a prepared transaction's locks.
    finishing: Pool<DB>,
    /// Some of those, kept at hand: the pool would spend a round trip on each that it gets back.
    at_hand: Mutex<Vec<Lease<DB>>>,
    parked: Mutex<HashMap<Uuid, Lease<DB>>>,
}

impl<DB: XaDatabase> Resource<DB> {
    pub async fn open(client: &Client, pool: Pool<DB>) -> sqlx::Result<Self> {
        let server = DB::inspect(&mut *pool.acquire().await?).await?;
        let fence = Fence::open(&pool, "xa").await?;
        let id = format!("{}/xa-{}", fence.database, fence.uuid);
        Ok(Self {
            owner: Owner::new(server.syntax.flavor, &id),
            finishing: side_pool(&pool, |options| {
                options.max_connections(FINISHING_CONNECTIONS).test_before_acquire(true)
            }),
            pool,
            client: client.clone(),
            id,
            server,
            fence,
            runtime: Handle::current(),
            effects: TextCache::default(),
            at_hand: Mutex::default(),
            parked: Mutex::default(),
        })
    }

    pub fn name(&self, branch: Uuid, xid: &str) -> sqlx::Result<Name> {
        let malformed =
            || refused(Refusal::new("the XID is malformed", "use the one that the coordinator gave"));
        self.owner.name(branch.as_u128(), xid).ok_or_else(malformed)
    }

    pub fn effect(&self, text: &str) -> sqlx::Result<Effect> {
        if let Some(effect) = self.effects.get(text) {
            return Ok(effect);
        }
        let effect = Effect::of(text, self.server.syntax).map_err(refused)?;
        self.effects.insert(text.into(), effect);
        Ok(effect)
    }

    /// Keeps a session that is attached to its prepared transaction, which saves a new connection for each branch.
    pub fn park(self: &Arc<Self>, branch: Uuid, session: Lease<DB>) {
        self.parked.lock().insert(branch, session);
        let resource = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(MAX_PARKED).await;
            drop(resource.upgrade().and_then(|resource| resource.unpark(branch)));
        });
    }

    pub fn unpark(&self, branch: Uuid) -> Option<Lease<DB>> {
        self.parked.lock().remove(&branch)
    }

    /// This database's prepared transactions.
    pub async fn prepared(&self) -> sqlx::Result<Vec<Name>> {
        let mut lease = self.lease().await?;
        let names = DB::prepared(&mut lease, self.owner).await;
        self.keep_unless_failed(lease, names)
    }

    pub async fn find_prepared(&self, branch: Uuid) -> sqlx::Result<Option<Name>> {
        Ok(self.prepared().await?.into_iter().find(|name| name.branch() == branch.as_u128()))
    }

    /// Runs a statement that finishes a prepared transaction, and tells whether it found one.
    pub async fn finish(&self, statement: String) -> sqlx::Result<bool> {
        let mut lease = self.lease().await?;
        let found = match run::<DB>(&mut lease, statement).await {
            Err(error) if DB::is_not_prepared(&error) => Ok(false),
            done => done.map(|()| true),
        };
        self.keep_unless_failed(lease, found)
    }

    /// Hands the idle connections to their pool, which tests them and closes those that are not needed.
    pub fn release_idle(&self) {
        self.at_hand.lock().drain(..).for_each(Lease::release);
    }

    async fn lease(&self) -> sqlx::Result<Lease<DB>> {
        if let Some(lease) = self.at_hand.lock().pop() {
            return Ok(lease);
        }
        self.finishing.acquire().await.map(Lease::new)
    }

    /// If the server has restarted, the other connections are no better than the one that failed.
    fn keep_unless_failed<T>(&self, lease: Lease<DB>, result: sqlx::Result<T>) -> sqlx::Result<T> {
        match result {
            Ok(_) => self.at_hand.lock().push(lease),
            Err(_) => self.release_idle(),
        }
        result
    }
}

impl<DB: XaDatabase> Drop for Resource<DB> {
    fn drop(&mut self) {
        // sqlx panics if a pooled connection is dropped outside a runtime.
        let _runtime = self.runtime.enter();
        self.at_hand.get_mut().clear();
        self.parked.get_mut().clear();
    }
}
