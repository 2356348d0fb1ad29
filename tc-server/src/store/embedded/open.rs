//! The records of open transactions, which must outlive the log.
//!
//! Most transactions settle within milliseconds, and their records go no further than the log. A checkpoint
//! carries the others itself while they are few, and otherwise spills them into a file.

use std::mem;

use foldhash::HashMap;
use prost::Message;

use super::{
    checkpoint::Checkpoint,
    entry::{Entry, entries},
    folder::{Folder, checksum},
};
use crate::{
    core::{TxId, record::Record},
    store::StoreError,
};

/// The most that a checkpoint carries itself.
const CARRIED_BYTES: usize = 256 << 10;
/// Rewriting spills holds about this much in memory.
const REWRITE_BYTES: usize = 4 << 20;

/// A file of entries. It is never changed.
#[derive(Clone, Message)]
pub(super) struct Spill {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    bytes: u64,
    #[prost(fixed32, tag = "3")]
    checksum: u32,
}

impl Spill {
    pub const PREFIX: &str = "open-";

    pub fn name(&self) -> String {
        format!("{}{:016x}", Self::PREFIX, self.id)
    }

    fn write(folder: &Folder, bytes: &[u8]) -> Result<Self, StoreError> {
        let id = rand::random();
        let spill = Self { id, bytes: bytes.len() as u64, checksum: checksum(id, 0, bytes) };
        folder.write(&spill.name(), bytes).map(|()| spill)
    }

    fn read(&self, folder: &Folder) -> Result<Vec<u8>, StoreError> {
        let file = folder.open(&self.name())?;
        file.expect_len(self.bytes)?;
        let bytes = file.read_all()?;
        if checksum(self.id, 0, &bytes) == self.checksum {
            Ok(bytes)
        } else {
            Err(file.damaged("fails its checksum"))
        }
    }
}

pub(super) struct OpenRecords {
    /// Each open transaction, with the size of its entries. Right only after [`Self::load`].
    sizes: HashMap<TxId, usize>,
    spills: Vec<Spill>,
    /// The entries that came after the spills.
    newer: Vec<u8>,
    prune_at: usize,
}

impl OpenRecords {
    pub fn new(checkpoint: &Checkpoint) -> Self {
        Self {
            sizes: checkpoint.open.iter().map(|&tx| (tx, 0)).collect(),
            spills: checkpoint.spills.clone(),
            newer: checkpoint.entries.clone(),
            prune_at: CARRIED_BYTES,
        }
    }

    pub fn apply(&mut self, entry: Entry) -> Result<(), StoreError> {
        if entry.settles {
            self.sizes.remove(&entry.tx);
            return Ok(());
        }
        *self.sizes.entry(entry.tx).or_default() += entry.bytes.len();
        self.newer.extend_from_slice(entry.bytes);
        if self.newer.len() > self.prune_at { self.prune() } else { Ok(()) }
    }

    /// Reads every record, in the order of their writing.
    pub fn load(&mut self, folder: &Folder) -> Result<Vec<Record>, StoreError> {
        self.sizes.values_mut().for_each(|size| *size = 0);
        let mut records = Vec::new();
        for bytes in self.spills.iter().map(|spill| spill.read(folder)).chain([Ok(self.newer.clone())]) {
            for entry in entries(&bytes?) {
                let entry = entry?;
                if let Some(size) = self.sizes.get_mut(&entry.tx) {
                    *size += entry.bytes.len();
                    records.push(entry.record()?);
                }
            }
        }
        Ok(records)
    }

    /// Writes the files that `checkpoint` needs, and fills in its part.
    pub fn save(&mut self, folder: &Folder, checkpoint: &mut Checkpoint) -> Result<(), StoreError> {
        self.prune()?;
        let needed = self.sizes.values().sum::<usize>().saturating_sub(self.newer.len()) as u64;
        if needed == 0 {
            self.spills.clear();
        } else if self.spills.iter().map(|spill| spill.bytes).sum::<u64>() > 2 * needed {
            self.rewrite_spills(folder)?;
        }
        if self.newer.len() > CARRIED_BYTES {
            self.spills.push(Spill::write(folder, &mem::take(&mut self.newer))?);
            self.prune_at = CARRIED_BYTES;
        }
        checkpoint.open = self.sizes.keys().copied().collect();
        checkpoint.spills = self.spills.clone();
        checkpoint.entries = self.newer.clone();
        Ok(())
    }

    fn rewrite_spills(&mut self, folder: &Folder) -> Result<(), StoreError> {
        let mut kept = Vec::new();
        for spill in mem::take(&mut self.spills) {
            self.copy_open(&spill.read(folder)?, &mut kept)?;
            if kept.len() > REWRITE_BYTES {
                self.spills.push(Spill::write(folder, &mem::take(&mut kept))?);
            }
        }
        kept.append(&mut self.newer);
        self.newer = kept;
        Ok(())
    }

    fn prune(&mut self) -> Result<(), StoreError> {
        let mut kept = Vec::with_capacity(self.newer.len());
        self.copy_open(&self.newer, &mut kept)?;
        (self.prune_at, self.newer) = (CARRIED_BYTES.max(2 * kept.len()), kept);
        Ok(())
    }

    fn copy_open(&self, from: &[u8], to: &mut Vec<u8>) -> Result<(), StoreError> {
        for entry in entries(from) {
            let entry = entry?;
            if self.sizes.contains_key(&entry.tx) {
                to.extend_from_slice(entry.bytes);
            }
        }
        Ok(())
    }
}
