//! Phase two's own connections, which the application cannot starve.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::verdict::Ending;
use crate::{
    dialect::{Dialect, side_pool},
    resource::Resource,
};

/// A connection that phase two has not needed for this long is closed.
pub(super) const MAX_IDLE: Duration = Duration::from_secs(60);

/// For this long after a failure to connect, orders fail without trying. Otherwise each of thousands would
/// try in turn: a storm if the database refuses at once, and hours of queueing if it is silent.
const RESPITE: Duration = Duration::from_millis(250);

pub(super) struct Connections<DB: Dialect> {
    resource: Arc<Resource<DB>>,
    idle: Mutex<Vec<(DB::Connection, Instant)>>,
    last_failure: Mutex<Option<(Ending, Instant)>>,
}

impl<DB: Dialect> Connections<DB> {
    pub fn new(resource: Arc<Resource<DB>>) -> Self {
        Self { resource, idle: Mutex::default(), last_failure: Mutex::default() }
    }

    /// A connection, or what to answer for lack of one.
    pub async fn take(&self) -> Result<DB::Connection, Ending> {
        if let Some((conn, _)) = self.idle.lock().pop() {
            return Ok(conn);
        }
        if let Some((ending, _)) = self.last_failure.lock().as_ref().filter(|(_, at)| at.elapsed() < RESPITE)
        {
            return Err(ending.clone());
        }
        let limit = self.resource.options.phase_two_timeout;
        // No row has been touched yet, so the database's words quote none.
        let cause = match timeout(limit, self.open()).await {
            Ok(Ok(conn)) => return Ok(conn),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {limit:?}"),
        };
        tracing::warn!(resource = self.resource.id, cause, "phase two cannot connect to the database");
        let ending = Ending::retry(format!("cannot connect to the database: {cause}"));
        *self.last_failure.lock() = Some((ending.clone(), Instant::now()));
        Err(ending)
    }

    pub async fn open(&self) -> sqlx::Result<DB::Connection> {
        let pool = side_pool(&self.resource.pool, |options| options.idle_timeout(None).max_lifetime(None));
        let mut conn = pool.acquire().await?.detach();
        DB::adopt(&mut conn, &self.resource.server).await?;
        Ok(conn)
    }

    pub fn give_back(&self, conn: DB::Connection) {
        self.idle.lock().push((conn, Instant::now()));
    }

    /// For when one has failed: if the server has restarted or failed over, the others are no better.
    pub fn close_all(&self) {
        self.idle.lock().clear();
    }

    pub fn close_unused(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < MAX_IDLE);
    }
}
