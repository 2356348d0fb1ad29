//! The default store, in a local folder. `docs/storage.md` describes its files.
//!
//! A batch costs one write into the [`log`] and one flush. When the log is full, a [`checkpoint`] moves what is
//! still needed of it elsewhere: the records of [`open`] transactions, and the [`outcomes`].

mod checkpoint;
mod entry;
mod folder;
mod log;
mod open;
mod outcomes;
mod run;
#[cfg(test)]
mod tests;

use std::{mem, path::Path};

use prost::Message;
use tutti_proto::v1::Outcome;

pub use self::entry::{decode_records, encode_records};
use self::{
    checkpoint::Checkpoint,
    entry::entries,
    folder::{Folder, Lock},
    log::Log,
    open::OpenRecords,
    outcomes::Outcomes,
};
use super::{Store, StoreError};
use crate::core::{TxId, record::Record};

/// A [`Store`] in a local folder, which it locks against other processes.
pub struct EmbeddedStore {
    folder: Folder,
    id: u64,
    log: Log,
    open: OpenRecords,
    outcomes: Outcomes,
    loaded: Vec<Record>,
    batch: Vec<u8>,
    /// The last write holds records. Damage to it would pass for an interruption, until another follows.
    exposed: bool,
    _lock: Lock,
}

impl EmbeddedStore {
    /// Opens the store in `data_dir`, making both if need be. A store that is refused is left as it is.
    pub fn open(data_dir: &Path, now_unix_ms: u64) -> Result<Self, StoreError> {
        let data_dir = Folder::create(data_dir.into())?;
        let _lock = data_dir.lock()?;
        let folder = data_dir.child("store", create)?;
        let checkpoint = Checkpoint::read(&folder)?;
        let id = checkpoint.store_id;
        let mut log = Log::open(&folder, id, checkpoint.epoch, checkpoint.log_blocks)?;
        let mut open = OpenRecords::new(&checkpoint);
        let mut outcomes = Outcomes::open(&folder, &checkpoint.runs, now_unix_ms)?;
        let spoilt = log.replay(|batch| apply(batch, &mut open, &mut outcomes))?;
        let loaded = open.load(&folder)?;

        checkpoint.sweep(&folder)?;
        log.mend(&spoilt)?;
        let mut store =
            Self { folder, id, log, open, outcomes, loaded, batch: Vec::new(), exposed: false, _lock };
        // What was read may have been in the kernel's cache alone, after a kill or a failed flush. And a new
        // epoch tells the coming writes from the remains of an interrupted one.
        store.checkpoint(Some(now_unix_ms))?;
        Ok(store)
    }

    fn checkpoint(&mut self, now_unix_ms: Option<u64>) -> Result<(), StoreError> {
        let mut checkpoint = Checkpoint {
            store_id: self.id,
            epoch: self.log.epoch + 1,
            log_blocks: self.log.blocks,
            runs: self.outcomes.save(&self.folder, now_unix_ms)?,
            ..Checkpoint::default()
        };
        self.open.save(&self.folder, &mut checkpoint)?;
        self.log.announce_checkpoint()?;
        checkpoint.write(&self.folder)?;
        self.log.restart();
        self.batch = Vec::new();
        checkpoint.sweep(&self.folder)
    }

    /// Follows the last write with an empty one, which proves that it was finished.
    fn seal(&mut self) -> Result<(), StoreError> {
        if mem::take(&mut self.exposed) && !self.log.append(&[])? {
            self.checkpoint(None)?;
        }
        Ok(())
    }
}

impl Store for EmbeddedStore {
    fn load(&mut self) -> Result<Vec<Record>, StoreError> {
        Ok(mem::take(&mut self.loaded))
    }

    fn write(&mut self, records: Vec<Record>) -> Result<(), StoreError> {
        self.batch.clear();
        encode_records(&records, &mut self.batch);
        apply(&self.batch, &mut self.open, &mut self.outcomes)?;
        self.exposed = true;
        if !self.log.append(&self.batch)? {
            // The checkpoint stores this batch too, however large it is.
            self.log.grow()?;
            self.checkpoint(None)?;
        }
        Ok(())
    }

    fn outcome(&mut self, tx: TxId) -> Result<Option<Outcome>, StoreError> {
        self.outcomes.find(&self.folder, tx)
    }

    fn expire(&mut self, now_unix_ms: u64, keep_ms: u64) -> Result<(), StoreError> {
        if self.outcomes.expire(&self.folder, now_unix_ms, keep_ms)? {
            self.checkpoint(Some(now_unix_ms))?;
        }
        self.seal()
    }

    fn is_quick(&self, records: &[Record]) -> bool {
        // An entry is never longer than its record's message and one more byte.
        self.log.takes_in_one_block(records.iter().map(|record| record.encoded_len() + 1).sum())
    }

    fn close(&mut self) -> Result<(), StoreError> {
        self.seal()
    }
}

fn create(folder: &Folder) -> Result<(), StoreError> {
    let store_id = rand::random();
    Log::create(folder, store_id)?;
    Checkpoint { store_id, epoch: 1, log_blocks: log::FIRST_BLOCKS, ..Checkpoint::default() }.write(folder)
}

fn apply(batch: &[u8], open: &mut OpenRecords, outcomes: &mut Outcomes) -> Result<(), StoreError> {
    for entry in entries(batch) {
        let entry = entry?;
        open.apply(entry)?;
        if entry.settles {
            outcomes.add(entry);
        }
    }
    Ok(())
}
