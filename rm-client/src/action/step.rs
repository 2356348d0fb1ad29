//! What a handler is given besides its arguments.

use std::fmt;

use tutti_proto::Xid;
use uuid::Uuid;

use crate::{FenceDatabase, fence::Local};

/// Where an action or a step has its effect: a [`FenceDatabase`], or [`External`].
pub trait Target: Holds {}

impl<T: Holds> Target for T {}

pub trait Holds: 'static {
    type Transaction: Send;
}

impl<DB: FenceDatabase> Holds for DB {
    type Transaction = Local<DB>;
}

/// Not a database but, say, a payment API. No fence guards it: see [`Step::idempotency_key`].
#[derive(Debug)]
pub enum External {}

impl Holds for External {
    type Transaction = ();
}

/// One phase of one call.
pub struct Step<On: Target> {
    pub(super) transaction: On::Transaction,
    pub(super) xid: Xid,
    pub(super) id: Uuid,
    pub(super) phase: &'static str,
}

impl<On: Target> Step<On> {
    /// The global transaction.
    pub fn xid(&self) -> &Xid {
        &self.xid
    }

    /// Names the call. It is the same in every phase.
    pub fn id(&self) -> Uuid {
        self.id
    }

    /// Names this phase of the call: its [`id`](Self::id), and `-do`, `-confirm` or `-undo`. It is the same each
    /// time that the phase is repeated, on any instance.
    pub fn idempotency_key(&self) -> String {
        format!("{}-{}", self.id, self.phase)
    }
}

impl<DB: FenceDatabase> Step<DB> {
    /// The connection, inside this phase's local transaction. Tutti commits that if the handler succeeds.
    pub fn db(&mut self) -> &mut DB::Connection {
        self.transaction.conn()
    }
}

impl<On: Target> fmt::Debug for Step<On> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step")
            .field("xid", &self.xid)
            .field("id", &self.id)
            .field("phase", &self.phase)
            .finish()
    }
}
