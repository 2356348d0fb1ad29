//! The stored trail of operators' actions.
//!
//! To the store, each entry is an open transaction with one record. So it needs no storage of its own, is written
//! in one batch with the action, and outlives the transaction that it concerns. Settling it deletes it.

use std::collections::VecDeque;

use prost::Message;
use tutti_proto::v1::Outcome;

use super::{
    Core, Position, TxId,
    record::{Audited, Change},
};

const MAX_ENTRIES: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Audit {
    /// The oldest first, each with the id that it is stored under.
    pub entries: VecDeque<(TxId, Audited)>,
    /// How many have been deleted since the start.
    pub deleted: u64,
    bytes: usize,
}

impl Audit {
    pub fn push(&mut self, id: TxId, entry: Audited) {
        self.bytes += entry.encoded_len();
        self.entries.push_back((id, entry));
    }

    fn pop_excess(&mut self) -> Option<TxId> {
        let is_full = self.entries.len() > MAX_ENTRIES || self.bytes > MAX_BYTES;
        let (id, oldest) = self.entries.pop_front_if(|_| is_full)?;
        self.bytes -= oldest.encoded_len();
        self.deleted += 1;
        Some(id)
    }
}

impl Core {
    pub(super) fn audit(&mut self, entry: Audited) -> Position {
        // Negative, so that no XID names it.
        let id = -self.unused_id();
        self.tally.actions += 1;
        self.audit.push(id, entry.clone());
        while let Some(oldest) = self.audit.pop_excess() {
            self.outbox.append(oldest, Change::Settled(Outcome::default()));
        }
        self.outbox.append(id, Change::Audited(entry))
    }
}
