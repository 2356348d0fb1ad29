//! One wrapped database: its identity, and the connections on which prepared transactions are finished.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::{runtime::Handle, sync::Semaphore, time::sleep};
use tutti_proto::MAX_UNDO_ENTRIES;
use tutti_sql::{
    Refusal,
    xa::{Effect, FenceTable, Name, Owner},
};
use tutti_tm::Client;
use uuid::Uuid;

use super::{
    XaDatabase,
    dialect::{Server, run},
    lease::Lease,
};
use crate::{cache::TextCache, dialect::side_pool, error::refused};

/// Each commit waits for a flush, and those that wait together share one.
const FINISHING_CONNECTIONS: u32 = 16;

/// How long a session keeps its prepared transaction from every other, in the hope of the order coming here.
const MAX_PARKED: Duration = Duration::from_secs(1);

pub(super) struct Resource<DB: XaDatabase> {
    pub pool: Pool<DB>,
    pub client: Client,
    pub id: String,
    pub server: Server,
    pub fence: FenceTable,
    /// A branch may be dropped on any thread.
    pub runtime: Handle,
    owner: Owner,
    effects: TextCache<Effect>,
    /// Every connection of the user's pool may be waiting for a prepared transaction's locks.
    finishing: Pool<DB>,
    /// Those that wait for a fence row leave connections for the others.
    claims: Semaphore,
    parked: Mutex<HashMap<Uuid, Lease<DB>>>,
}

impl<DB: XaDatabase> Resource<DB> {
    pub async fn open(client: &Client, pool: Pool<DB>) -> sqlx::Result<Self> {
        let mut conn = pool.acquire().await?;
        let server = DB::inspect(&mut conn).await?;
        let mut id = DB::open(&mut conn, true).await?.resource;
        id.insert_str(id.rfind('/').map_or(0, |slash| slash + 1), "xa-");
        let home = DB::texts(&mut conn, DB::HOME.into()).await?;
        let fence = FenceTable::new(server.syntax.flavor, home.first().ok_or(sqlx::Error::RowNotFound)?);
        if run::<DB>(&mut conn, fence.check()).await.is_err() {
            run::<DB>(&mut conn, fence.create()).await?;
        }
        Ok(Self {
            owner: Owner::new(server.syntax.flavor, &id),
            // A dead connection only makes an order come again.
            finishing: side_pool(&pool, |options| {
                options.max_connections(FINISHING_CONNECTIONS).test_before_acquire(false)
            }),
            pool,
            client: client.clone(),
            id,
            server,
            fence,
            runtime: Handle::current(),
            effects: TextCache::default(),
            claims: Semaphore::new(FINISHING_CONNECTIONS as usize / 2),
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
        DB::prepared(&mut *self.finishing.acquire().await?, self.owner).await
    }

    pub async fn find_prepared(&self, branch: Uuid) -> sqlx::Result<Option<Name>> {
        Ok(self.prepared().await?.into_iter().find(|name| name.branch() == branch.as_u128()))
    }

    /// Whether a branch that is not prepared has committed. If not, it never will. It fails while the branch's
    /// transaction is still open.
    pub async fn has_committed(&self, name: &Name) -> sqlx::Result<bool> {
        let _permit = self.claims.acquire().await;
        let mut lease = Lease::new(self.finishing.acquire().await?);
        let claimed = run::<DB>(&mut lease, self.fence.claim(name)).await;
        run::<DB>(&mut lease, "ROLLBACK".into()).await?;
        lease.release();
        match claimed {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(true),
            claimed => claimed.map(|()| false),
        }
    }

    /// The first branches after this one that have committed, and are not forgotten.
    pub async fn committed(&self, after: Uuid) -> sqlx::Result<Vec<Name>> {
        let query = self.fence.list(after.as_u128(), MAX_UNDO_ENTRIES);
        let read = |row: &String| {
            let (branch, xid) = row.split_at_checked(32)?;
            self.owner.name(u128::from_str_radix(branch, 16).ok()?, xid)
        };
        Ok(DB::texts(&mut *self.finishing.acquire().await?, query).await?.iter().filter_map(read).collect())
    }

    /// Deletes fence rows.
    pub async fn forget(&self, branches: impl Iterator<Item = Uuid>) -> sqlx::Result<()> {
        let statement = self.fence.forget(branches.map(|branch| branch.as_u128()));
        let mut lease = Lease::new(self.finishing.acquire().await?);
        run::<DB>(&mut lease, statement).await.map(|()| lease.release())
    }

    /// Runs a statement that finishes a prepared transaction, and tells whether it found one.
    pub async fn finish(&self, statement: String) -> sqlx::Result<bool> {
        let mut lease = Lease::new(self.finishing.acquire().await?);
        let found = match run::<DB>(&mut lease, statement).await {
            Err(error) if DB::is_not_prepared(&error) => false,
            done => done.map(|()| true)?,
        };
        lease.release();
        Ok(found)
    }
}
