//! The coordinator's limits and delays, and the checks of input against them.

pub(super) use tutti_proto::at_most;
use tutti_proto::{
    Xid,
    v1::{Fault, FaultCode, LockSet},
};
use uuid::Uuid;

use super::TxId;

/// The longest name of a transaction, application, resource, table or key space.
pub const MAX_NAME_BYTES: usize = 1024;
/// The longest lock key.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// The longest `traceparent` of a branch.
pub const MAX_TRACE_BYTES: usize = 128;
/// Longer reasons and messages are cut short, since refusing one would stop a rollback.
pub const MAX_REASON_BYTES: usize = 4096;
/// How much of a stuck branch's conflicts is stored. The first one always is.
pub const MAX_CONFLICT_BYTES: usize = 1 << 20;
/// The longest time-out of a transaction or of a wait for locks: 30 days.
pub const MAX_TIMEOUT_MS: u64 = 30 * 24 * 3600 * 1000;
/// The most resources that one session may serve.
pub const MAX_SERVED_RESOURCES: usize = 10_000;
/// The most `Commit` and `Rollback` requests that may wait on one transaction.
pub const MAX_DECIDERS: usize = 64;
/// What a lock, or a branch, counts against [`Limits::max_lock_bytes`] besides its text.
pub const BOOKKEEPING_BYTES: usize = 128;

/// The limits and delays that can be changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// The time-out of a transaction that names none.
    pub default_timeout_ms: u64,
    /// Transactions that are not settled yet.
    pub max_transactions: usize,
    /// Branches of one transaction.
    pub max_branches: usize,
    /// Locks held, reserved or waited for.
    pub max_locks: usize,
    /// The memory of open transactions' branches, with their payloads, and of waiters. A lock counts each time that it is named.
    pub max_lock_bytes: usize,
    /// Records and answers that wait for the store. Past this, only decisions are taken; past twice this, nothing.
    pub max_backlog: usize,
    /// Requests waiting for locks, and reservations.
    pub max_waiters: usize,
    /// Unanswered orders of one session for one resource, so that a database that is down delays no other.
    pub max_orders_in_flight: usize,
    /// How long a commit waits for a branch's report before probing.
    pub probe_grace_ms: u64,
    /// How long a caller waits for undos, or for TCC and XA commits, before hearing the decision alone.
    pub rollback_patience_ms: u64,
    /// How long an unused reservation lasts.
    pub reservation_ms: u64,
    /// How long one `Blocked` notice counts.
    pub blocked_ms: u64,
    /// The first delay before a failed order is sent again. It doubles each time.
    pub first_retry_ms: u64,
    /// The longest such delay.
    pub max_retry_ms: u64,
    /// How long an order may go unanswered before it is sent again, or have no handler before it needs attention.
    pub order_patience_ms: u64,
    /// How often a handler fails before its transaction needs attention.
    pub failures_for_attention: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            default_timeout_ms: 60_000,
            max_transactions: 500_000,
            max_branches: 10_000,
            max_locks: 10_000_000,
            max_lock_bytes: 2 << 30,
            max_backlog: 500_000,
            max_waiters: 100_000,
            max_orders_in_flight: 8192,
            probe_grace_ms: 250,
            rollback_patience_ms: 5000,
            reservation_ms: 3000,
            blocked_ms: 1000,
            first_retry_ms: 50,
            max_retry_ms: 5000,
            order_patience_ms: 60_000,
            failures_for_attention: 8,
        }
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(FaultCode::Invalid, message)
}

pub(super) fn tx_id(xid: &str) -> Result<TxId, Fault> {
    Xid::id_of(xid).map_err(|error| invalid(error.to_string()))
}

pub(super) fn uuid(bytes: &[u8], field: &str) -> Result<Uuid, Fault> {
    Uuid::from_slice(bytes)
        .map_err(|_| invalid(format!("{field} has {} bytes, not a UUID's 16", bytes.len())))
}

pub(super) fn check_resource(resource: &str) -> Result<(), Fault> {
    if resource.is_empty() {
        return Err(invalid("resource is empty"));
    }
    at_most(resource.len(), MAX_NAME_BYTES, "bytes in a resource's name")
}

/// What some locks count against the limits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Weight {
    pub keys: usize,
    pub bytes: usize,
}

impl Weight {
    pub fn of(resource: &str, sets: &[LockSet]) -> Self {
        sets.iter().fold(Self { keys: 0, bytes: BOOKKEEPING_BYTES + resource.len() }, |total, set| {
            let names = resource.len() + set.table.len() + set.space.len();
            let text = names + set.keys.iter().map(String::len).sum::<usize>();
            let bytes = text + BOOKKEEPING_BYTES * set.keys.len().max(1);
            Self { keys: total.keys + set.keys.len(), bytes: total.bytes + bytes }
        })
    }
}

pub(super) fn check_locks(sets: &[LockSet]) -> Result<(), Fault> {
    for set in sets {
        at_most(set.table.len().max(set.space.len()), MAX_NAME_BYTES, "bytes in a table's or key's name")?;
        at_most(set.keys.iter().map(String::len).max().unwrap_or(0), MAX_KEY_BYTES, "bytes in a lock key")?;
    }
    Ok(())
}

pub(super) fn shorten(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
    text.shrink_to_fit();
    text
}
