//! The outcomes: those of the log in memory, and the rest in runs, which expire whole.

use std::mem;

use foldhash::HashMap;
use tutti_proto::v1::Outcome;

use super::{
    entry::{Entry, entries},
    folder::Folder,
    run::Run,
};
use crate::{core::TxId, store::StoreError};

/// A search reads from every run, so the small ones are merged once they are this large together, or this many.
const MERGE_BYTES: u64 = 8 << 20;
const MERGE_RUNS: usize = 16;

pub(super) struct Outcomes {
    /// Oldest first.
    runs: Vec<Run>,
    recent: Vec<u8>,
    /// Where each entry of `recent` starts.
    offsets: HashMap<TxId, usize>,
    /// When `recent` was last seen empty.
    empty_unix_ms: u64,
}

impl Outcomes {
    pub fn open(folder: &Folder, runs: &[Run], now_unix_ms: u64) -> Result<Self, StoreError> {
        runs.iter().try_for_each(|run| run.check(folder))?;
        Ok(Self {
            runs: runs.into(),
            recent: Vec::new(),
            offsets: HashMap::default(),
            empty_unix_ms: now_unix_ms,
        })
    }

    pub fn add(&mut self, entry: Entry) {
        self.offsets.insert(entry.tx, self.recent.len());
        self.recent.extend_from_slice(entry.bytes);
    }

    pub fn find(&self, folder: &Folder, tx: TxId) -> Result<Option<Outcome>, StoreError> {
        match self.offsets.get(&tx).and_then(|&offset| entries(&self.recent[offset..]).next()) {
            Some(entry) => entry?.outcome().map(Some),
            None => self.runs.iter().rev().find_map(|run| run.find(folder, tx).transpose()).transpose(),
        }
    }

    /// Moves the recent outcomes into a run, and returns the runs. `now_unix_ms` must be fresh, or absent.
    pub fn save(&mut self, folder: &Folder, now_unix_ms: Option<u64>) -> Result<Vec<Run>, StoreError> {
        if !self.recent.is_empty() {
            self.runs.push(Run::write(folder, &mem::take(&mut self.recent))?);
            self.offsets = HashMap::with_capacity_and_hasher(self.offsets.len(), Default::default());
        }
        if let Some(now_unix_ms) = now_unix_ms {
            self.note_time(now_unix_ms);
        }
        Ok(self.runs.clone())
    }

    fn note_time(&mut self, now_unix_ms: u64) {
        for run in &mut self.runs {
            run.first_closed_unix_ms.get_or_insert(now_unix_ms);
            run.closed_unix_ms.get_or_insert(now_unix_ms);
        }
        if self.recent.is_empty() {
            self.empty_unix_ms = now_unix_ms;
        }
    }

    /// Drops and merges runs, and says whether a checkpoint is due.
    ///
    /// An outcome may overstay by an eighth of `keep_ms` before it is in a run, and by another through merges.
    pub fn expire(&mut self, folder: &Folder, now_unix_ms: u64, keep_ms: u64) -> Result<bool, StoreError> {
        self.note_time(now_unix_ms);
        let age = |then: Option<u64>| now_unix_ms.saturating_sub(then.unwrap_or(now_unix_ms));
        let before = self.runs.len();
        self.runs.retain(|run| age(run.closed_unix_ms) < keep_ms);

        let is_mergeable =
            |run: &&Run| run.bytes < MERGE_BYTES / 2 && age(run.first_closed_unix_ms) <= keep_ms / 8;
        let first = self.runs.len() - self.runs.iter().rev().take_while(is_mergeable).count();
        let (parts, bytes) =
            (&self.runs[first..], self.runs[first..].iter().map(|run| run.bytes).sum::<u64>());
        if parts.len() >= MERGE_RUNS || bytes >= MERGE_BYTES {
            let mut outcomes = Vec::with_capacity(bytes as usize);
            parts.iter().try_for_each(|run| run.read_into(folder, &mut outcomes))?;
            let mut merged = Run::write(folder, &outcomes)?;
            merged.first_closed_unix_ms = parts[0].first_closed_unix_ms;
            merged.closed_unix_ms = parts.iter().filter_map(|run| run.closed_unix_ms).max();
            self.runs.splice(first.., [merged]);
        }
        // A clock that was set back must not hold them in the log.
        let is_overdue = now_unix_ms.abs_diff(self.empty_unix_ms) > keep_ms / 8;
        Ok(self.runs.len() != before || is_overdue)
    }
}
