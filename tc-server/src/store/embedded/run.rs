//! A file of outcomes: a hash table that is never changed, and needs no memory to search.
//!
//! It starts with a slot for each bucket (offset, length and checksum), and the buckets' entries follow.

use prost::Message;
use tutti_proto::v1::Outcome;

use super::{
    entry::entries,
    folder::{Folder, Handle, checksum},
};
use crate::{core::TxId, store::StoreError};

const SLOT: usize = 16;
const BUCKET_BYTES: usize = 1024;

#[derive(Clone, Message)]
pub(super) struct Run {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint32, tag = "3")]
    buckets: u32,
    /// When its oldest part was closed.
    #[prost(uint64, optional, tag = "4")]
    pub first_closed_unix_ms: Option<u64>,
    /// No outcome in it is newer. Both are absent until the store is next told the time.
    #[prost(uint64, optional, tag = "5")]
    pub closed_unix_ms: Option<u64>,
}

impl Run {
    pub const PREFIX: &str = "outcomes-";

    pub fn name(&self) -> String {
        format!("{}{:016x}", Self::PREFIX, self.id)
    }

    /// Sorts the entries of `outcomes` into buckets, in a new file.
    pub fn write(folder: &Folder, outcomes: &[u8]) -> Result<Self, StoreError> {
        let buckets = outcomes.len() / BUCKET_BYTES + 1;
        let mut file = vec![0; buckets * SLOT + outcomes.len()];
        let run =
            Self { id: rand::random(), bytes: file.len() as u64, buckets: buckets as u32, ..Self::default() };
        let mut spans = vec![0..0; buckets];
        for entry in entries(outcomes) {
            let entry = entry?;
            spans[run.bucket_of(entry.tx)].end += entry.bytes.len();
        }
        let mut offset = buckets * SLOT;
        for span in &mut spans {
            (*span, offset) = (offset..offset, offset + span.end);
        }
        for entry in entries(outcomes) {
            let entry = entry?;
            let span = &mut spans[run.bucket_of(entry.tx)];
            file[span.end..][..entry.bytes.len()].copy_from_slice(entry.bytes);
            span.end += entry.bytes.len();
        }
        for (bucket, span) in spans.into_iter().enumerate() {
            let sum = checksum(run.id, bucket as u64, &file[span.clone()]);
            let slot = span.start as u128 | (span.len() as u128) << 64 | u128::from(sum) << 96;
            file[bucket * SLOT..][..SLOT].copy_from_slice(&slot.to_le_bytes());
        }
        folder.write(&run.name(), &file).map(|()| run)
    }

    /// Whether it has as many buckets as [`Self::write`] gives a file of its size.
    pub fn is_possible(&self) -> bool {
        let buckets = u64::from(self.buckets);
        let entry_bytes = self.bytes.checked_sub(buckets * SLOT as u64);
        entry_bytes.is_some_and(|bytes| bytes / BUCKET_BYTES as u64 + 1 == buckets)
    }

    /// Checks that the file is there, whole and ours, at a cost that does not depend on its size.
    pub fn check(&self, folder: &Folder) -> Result<(), StoreError> {
        let file = folder.open(&self.name())?;
        file.expect_len(self.bytes)?;
        self.read_bucket(&file, 0).map(drop)
    }

    pub fn find(&self, folder: &Folder, tx: TxId) -> Result<Option<Outcome>, StoreError> {
        for entry in entries(&self.read_bucket(&folder.open(&self.name())?, self.bucket_of(tx))?) {
            let entry = entry?;
            if entry.tx == tx {
                return entry.outcome().map(Some);
            }
        }
        Ok(None)
    }

    /// Appends all its entries to `outcomes`.
    pub fn read_into(&self, folder: &Folder, outcomes: &mut Vec<u8>) -> Result<(), StoreError> {
        let file = folder.open(&self.name())?;
        let mut whole = vec![0; self.bytes as usize];
        file.read_at(0, &mut whole)?;
        for (bucket, &slot) in whole.as_chunks().0.iter().take(self.buckets as usize).enumerate() {
            self.take_bucket(&file, bucket, slot, outcomes, |offset, bytes| {
                bytes.copy_from_slice(&whole[offset as usize..][..bytes.len()]);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Part of the format. The multiplication spreads ids that are not random.
    fn bucket_of(&self, tx: TxId) -> usize {
        let hash = (tx as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        ((hash * u64::from(self.buckets)) >> 32) as usize
    }

    fn read_bucket(&self, file: &Handle, bucket: usize) -> Result<Vec<u8>, StoreError> {
        let (mut slot, mut bytes) = ([0; SLOT], Vec::new());
        file.read_at((bucket * SLOT) as u64, &mut slot)?;
        self.take_bucket(file, bucket, slot, &mut bytes, |offset, bytes| file.read_at(offset, bytes))?;
        Ok(bytes)
    }

    /// Appends what `slot` points at to `outcomes`, and checks it.
    fn take_bucket(
        &self,
        file: &Handle,
        bucket: usize,
        slot: [u8; SLOT],
        outcomes: &mut Vec<u8>,
        read_at: impl FnOnce(u64, &mut [u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let slot = u128::from_le_bytes(slot);
        let (offset, len, sum, start) =
            (slot as u64, (slot >> 64) as u32, (slot >> 96) as u32, outcomes.len());
        if offset.saturating_add(len.into()) <= self.bytes {
            outcomes.resize(start + len as usize, 0);
            read_at(offset, &mut outcomes[start..])?;
            if checksum(self.id, bucket as u64, &outcomes[start..]) == sum {
                return Ok(());
            }
        }
        Err(file.damaged(format_args!("fails its checksum in bucket {bucket}")))
    }
}
