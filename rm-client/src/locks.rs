//! Asking the coordinator for global locks.

use std::{pin::pin, time::Duration};

use tokio::time::timeout;
use tutti_proto::{MAX_LOCK_KEYS, v1};
use tutti_sql::{Refusal, rows::Locks};
use tutti_tm::{Client, Context};
use uuid::Uuid;

use crate::{Error, dialect::Dialect, resource::Resource};

/// A database call that takes this long may be waiting for a row lock of somebody who waits for us.
const BLOCKED_AFTER: Duration = Duration::from_millis(200);

/// `locks` as the coordinator takes them.
pub(crate) fn lock_sets(locks: Locks) -> Result<Vec<v1::LockSet>, Error> {
    let sets: Vec<_> = (locks.into_sets())
        .map(|(space, keys)| v1::LockSet {
            table: space.table,
            space: space.space,
            shared: space.shared,
            keys,
        })
        .collect();
    match sets.iter().max_by_key(|set| set.keys.len()) {
        Some(largest) if sets.iter().map(|set| set.keys.len()).sum::<usize>() > MAX_LOCK_KEYS => {
            let cause = format!("the work on {} needs more than {MAX_LOCK_KEYS} global locks", largest.table);
            Err(Error::Refused(Refusal::new(cause, "split it into several local transactions")))
        }
        _ => Ok(sets),
    }
}

/// A wait or a reservation at the coordinator, which is cancelled if it is dropped unused.
pub(crate) struct Claim {
    id: Uuid,
    client: Option<Client>,
}

impl Claim {
    fn new(client: &Client) -> Self {
        Self { id: Uuid::new_v4(), client: Some(client.clone()) }
    }

    /// The id of a claim that the next request uses up, or nothing.
    pub fn hand_over(claim: Option<Self>) -> Vec<u8> {
        claim.map_or_else(Vec::new, |mut claim| {
            claim.client = None;
            claim.id.into()
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(client) = &self.client {
            client.cancel(self.id);
        }
    }
}

/// How a request meets a lock that is taken.
pub(crate) struct Turn {
    /// How long it waits in place, holding its row locks.
    pub wait: Duration,
    /// What an earlier wait was granted.
    pub reservation: Option<Claim>,
}

pub(crate) fn millis(wait: Duration) -> u64 {
    wait.as_micros().div_ceil(1000) as u64
}

fn xid_of(context: Option<&Context>) -> String {
    context.map_or_else(String::new, |context| context.xid().as_str().to_owned())
}

fn noted(context: Option<&Context>, error: tutti_tm::Error) -> Error {
    if let Some(context) = context {
        context.note_refusal(&error);
    }
    error.into()
}

impl<DB: Dialect> Resource<DB> {
    /// Queues for `locks`. The caller holds no row locks.
    pub async fn reserve(
        &self,
        context: Option<&Context>,
        locks: Vec<v1::LockSet>,
        wait: Duration,
    ) -> Result<Claim, Error> {
        let claim = Claim::new(&self.client);
        let request = v1::ReserveRequest {
            xid: xid_of(context),
            reservation: claim.id.into(),
            resource: self.id.clone(),
            locks,
            wait_ms: millis(wait),
        };
        self.client.reserve(request).await.map_err(|error| noted(context, error))?;
        Ok(claim)
    }

    /// Makes sure that no other undecided transaction holds `locks`. The caller holds their rows.
    pub async fn check(
        &self,
        context: Option<&Context>,
        locks: Vec<v1::LockSet>,
        turn: Turn,
    ) -> Result<(), Error> {
        let waiting = (!turn.wait.is_zero()).then(|| Claim::new(&self.client));
        let request = v1::CheckRequest {
            xid: xid_of(context),
            check_id: waiting.as_ref().map_or_else(Vec::new, |claim| claim.id.into()),
            resource: self.id.clone(),
            locks,
            wait_ms: millis(turn.wait),
            reservation: Claim::hand_over(turn.reservation),
        };
        let answer = self.client.check(request).await;
        Claim::hand_over(waiting);
        answer.map_err(|error| noted(context, error))
    }

    /// Runs a call to the database or the pool, and tells the coordinator for as long as it seems blocked.
    pub async fn watched<T>(&self, context: Option<&Context>, call: impl Future<Output = T>) -> T {
        let Some(context) = context else { return call.await };
        let mut call = pin!(call);
        loop {
            match timeout(BLOCKED_AFTER, call.as_mut()).await {
                Ok(output) => return output,
                Err(_) => self.client.blocked(context.xid(), &self.id),
            }
        }
    }
}
