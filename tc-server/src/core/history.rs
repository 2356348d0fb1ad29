//! What is remembered only for operators to look at. All of it is bounded, and none of it is stored.

use std::collections::VecDeque;

use smallvec::SmallVec;
use tutti_proto::v1::Action;

use super::{
    Map, TxId,
    transaction::{Phase, Transaction},
};

/// Of a key, or of a message in a timeline.
pub(super) const MAX_SHOWN_BYTES: usize = 256;
/// How many of a branch's locks are remembered once they are free.
pub(super) const REMEMBERED_LOCKS: usize = 4;
const MAX_INCIDENTS: usize = 100;
/// Of the committed transactions, and again of the others, which they would otherwise crowd out.
const RECENT_TRANSACTIONS: usize = 1000;
const RECENT_BRANCHES: usize = 20_000;
const HOT_ROWS: usize = 1024;
const HOT_FOR_MS: u64 = 5 * 60_000;

pub(super) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)]
}

/// A lock's resource, table, space and key, which every branch leaves behind: the usual ones need no allocation.
pub(super) struct LockLabel {
    text: SmallVec<u8, 40>,
    ends: [u16; 3],
}

impl LockLabel {
    pub fn new(names: [&str; 4]) -> Self {
        let mut text = SmallVec::new();
        let [resource, table, space, _] = names.map(|name| {
            text.extend(clip(name).as_bytes());
            text.len() as u16
        });
        Self { text, ends: [resource, table, space] }
    }

    pub fn parts(&self) -> [&str; 4] {
        let text = str::from_utf8(&self.text).expect("it was made of whole strings");
        let [resource, table, space] = self.ends.map(usize::from);
        [&text[..resource], &text[resource..table], &text[table..space], &text[space..]]
    }
}

/// Something out of the ordinary in a transaction's life.
pub(super) struct Incident {
    pub at_unix_ms: u64,
    pub until_unix_ms: u64,
    pub what: What,
}

pub(super) enum What {
    Waited { table: String, holder: TxId },
    Failed { branch: u32, action: Action, message: String, times: u32 },
    Stuck { branch: u32, message: String },
    Acted { branch: Option<u32>, text: String },
}

impl Transaction {
    /// Adds to its timeline. A failure that comes again is counted, and a long timeline loses its middle.
    pub fn note(&mut self, at_unix_ms: u64, until_unix_ms: u64, what: What) {
        if let What::Failed { branch, action, message, .. } = &what
            && let Some(Incident {
                until_unix_ms: until,
                what: What::Failed { message: earlier, times, .. },
                ..
            }) = self.incidents.iter_mut().rfind(|incident| incident.is_failure_of(*branch, *action))
            && earlier == message
        {
            (*until, *times) = (until_unix_ms, times.saturating_add(1));
            return;
        }
        if self.incidents.len() == MAX_INCIDENTS {
            self.incidents.remove(MAX_INCIDENTS / 2);
        }
        self.incidents.push(Incident { at_unix_ms, until_unix_ms, what });
    }
}

impl Incident {
    pub fn is_failure_of(&self, number: u32, of: Action) -> bool {
        matches!(self.what, What::Failed { branch, action, .. } if (branch, action) == (number, of))
    }
}

/// The transactions that settled last.
#[derive(Default)]
pub(super) struct Recent([Shelf; 2]);

#[derive(Default)]
struct Shelf {
    #[allow(clippy::vec_box, reason = "they come boxed, and moving one out would copy it")]
    transactions: VecDeque<Box<Transaction>>,
    branches: usize,
}

impl Recent {
    pub fn add(&mut self, tx: Box<Transaction>) {
        let shelf = &mut self.0[usize::from(tx.phase == Phase::Committed)];
        shelf.branches += tx.branches.len();
        shelf.transactions.push_back(tx);
        while shelf.transactions.len() > RECENT_TRANSACTIONS || shelf.branches > RECENT_BRANCHES {
            shelf.branches -= shelf.transactions.pop_front().map_or(0, |oldest| oldest.branches.len());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Transaction> {
        self.0.iter().flat_map(|shelf| &shelf.transactions).map(|tx| &**tx)
    }
}

pub(super) struct HotRow {
    pub label: LockLabel,
    pub waits: u64,
    pub waited_ms: u64,
    pub last_unix_ms: u64,
}

/// The locks that were waited for most, by their hashes.
#[derive(Default)]
pub(super) struct HotRows(Map<u64, HotRow>);

impl HotRow {
    fn is_warm(&self, now_unix_ms: u64) -> bool {
        now_unix_ms.abs_diff(self.last_unix_ms) < HOT_FOR_MS
    }
}

impl HotRows {
    pub fn wait_began(&mut self, hash: u64, names: [&str; 4], now_unix_ms: u64) {
        if self.0.len() >= HOT_ROWS {
            let mut waits: Vec<_> = self.iter(now_unix_ms).map(|row| row.waits).collect();
            waits.sort_unstable_by(|a, b| b.cmp(a));
            let cut = waits.get(HOT_ROWS / 2).copied().unwrap_or(0);
            self.0.retain(|_, row| row.waits > cut && row.is_warm(now_unix_ms));
        }
        let new =
            || HotRow { label: LockLabel::new(names), waits: 0, waited_ms: 0, last_unix_ms: now_unix_ms };
        let row = self.0.entry(hash).or_insert_with(new);
        if !row.is_warm(now_unix_ms) {
            *row = new();
        }
        (row.waits, row.last_unix_ms) = (row.waits + 1, now_unix_ms);
    }

    pub fn wait_ended(&mut self, hash: u64, waited_ms: u64) {
        self.0.entry(hash).and_modify(|row| row.waited_ms += waited_ms);
    }

    /// In no order.
    pub fn iter(&self, now_unix_ms: u64) -> impl Iterator<Item = &HotRow> {
        self.0.values().filter(move |row| row.is_warm(now_unix_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_row_outlasts_any_number_of_lukewarm_ones_and_cools_in_time() {
        let mut rows = HotRows::default();
        for number in 1..=20_000 {
            rows.wait_began(number, ["db", "t", "", &number.to_string()], 0);
            if number % 100 == 0 {
                rows.wait_began(0, ["db", "t", "é", "hot"], 0);
            }
            assert!(rows.0.len() <= HOT_ROWS);
        }
        let hottest = rows.iter(0).max_by_key(|row| row.waits).unwrap();
        assert_eq!((hottest.label.parts(), hottest.waits), (["db", "t", "é", "hot"], 200));
        assert_eq!(rows.iter(HOT_FOR_MS).count(), 0);
    }
}
