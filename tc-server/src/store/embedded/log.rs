//! The batches since the last checkpoint, in one file that is overwritten in place.
//!
//! Every sector of the file carries a checksum at all times, whether it is in use, stale or blank. So space
//! that was never written differs from data that was destroyed. A write that is interrupted leaves each sector
//! old or new, except in the one block where it was cut; and no write follows it. Anything else is damage.
//!
//! Each batch starts a block of its own, so that writing it cannot tear an earlier one. Block 0 is the head.

use super::folder::{Folder, Handle, checksum};
use crate::store::StoreError;

const NAME: &str = "log";
pub(super) const SECTOR: usize = 512;
pub(super) const BLOCK: usize = 4096;
const SECTORS_PER_BLOCK: u64 = (BLOCK / SECTOR) as u64;
const HEADER: usize = 20;
const PAYLOAD: usize = SECTOR - HEADER;
/// A new log is small, and grows as it fills.
pub(super) const FIRST_BLOCKS: u32 = 16;
/// 16 MiB. A start reads it all.
const MAX_BLOCKS: u32 = 4096;

/// What follows a sector's checksum.
#[derive(Clone, Copy, Default)]
struct Header {
    /// The checkpoint that the batch follows. Zero in a blank sector.
    epoch: u64,
    /// The batch's first block.
    start: u32,
    /// The batch's length.
    bytes: u32,
}

impl Header {
    fn of(sector: &[u8; SECTOR]) -> Self {
        let word = |at: usize| u32::from_le_bytes(sector.as_chunks().0[at]);
        Self { epoch: u64::from(word(1)) | u64::from(word(2)) << 32, start: word(3), bytes: word(4) }
    }

    /// An empty batch has one too.
    fn sectors(self) -> u64 {
        u64::from(self.bytes).div_ceil(PAYLOAD as u64).max(1)
    }

    /// The block after the batch.
    fn end(self) -> u64 {
        u64::from(self.start) + self.sectors().div_ceil(SECTORS_PER_BLOCK)
    }
}

pub(super) struct Log {
    file: Handle,
    store_id: u64,
    pub epoch: u64,
    pub blocks: u32,
    next_block: u32,
    buffer: Vec<u8>,
}

impl Log {
    /// A blank log, to go with checkpoint 1.
    pub fn create(folder: &Folder, store_id: u64) -> Result<(), StoreError> {
        folder.write(NAME, &[])?;
        let mut log = Self::open(folder, store_id, 0, 0)?;
        log.extend_to(FIRST_BLOCKS)?;
        log.announce_checkpoint()
    }

    pub fn open(folder: &Folder, store_id: u64, epoch: u64, blocks: u32) -> Result<Self, StoreError> {
        Ok(Self { file: folder.open(NAME)?, store_id, epoch, blocks, next_block: 1, buffer: Vec::new() })
    }

    /// Whether a log ever has this many blocks.
    pub fn can_have(blocks: u32) -> bool {
        (FIRST_BLOCKS..=MAX_BLOCKS).contains(&blocks) && blocks.is_multiple_of(FIRST_BLOCKS)
    }

    /// Hands each whole batch to `apply`, and returns the sectors that an interrupted write has spoilt.
    pub fn replay(
        &mut self,
        mut apply: impl FnMut(&[u8]) -> Result<(), StoreError>,
    ) -> Result<Vec<u64>, StoreError> {
        let (mut spoilt, mut batch, mut unfinished) = (Vec::<u64>::new(), Vec::new(), false);
        let mut chunk = vec![0; FIRST_BLOCKS as usize * BLOCK];
        for offset in (0..u64::from(self.blocks) * BLOCK as u64).step_by(chunk.len()) {
            self.file.read_at(offset, &mut chunk)?;
            for (at, sector) in (offset / SECTOR as u64..).zip(chunk.as_chunks().0) {
                let header = Header::of(sector);
                let next_sector = u64::from(self.next_block) * SECTORS_PER_BLOCK;
                if sector[..4] != checksum(self.store_id, at, &sector[4..]).to_le_bytes() {
                    spoilt.push(at);
                    if spoilt[0] / SECTORS_PER_BLOCK != at / SECTORS_PER_BLOCK {
                        let [first, second] = [spoilt[0], at].map(|at| at * SECTOR as u64);
                        return Err(self.file.damaged(format_args!(
                            "fails its checksums at bytes {first} and {second}, or belongs to another store"
                        )));
                    }
                } else if header.epoch > self.epoch + u64::from(at == 0) {
                    return Err(self.file.damaged("is newer than the checkpoint beside it"));
                } else if at == 0 && header.epoch < self.epoch {
                    return Err(self.file.damaged("is older than the checkpoint beside it"));
                } else if at == 0 || header.epoch < self.epoch {
                    continue;
                } else if header.start != self.next_block {
                    let offset = next_sector * SECTOR as u64;
                    return Err(self.file.damaged(format_args!(
                        "has a broken write at byte {offset}, and later writes after it"
                    )));
                } else if at != next_sector + (batch.len() / PAYLOAD) as u64 {
                    unfinished = true;
                } else {
                    batch.extend_from_slice(&sector[HEADER..]);
                    unfinished = batch.len() < header.bytes as usize;
                    if !unfinished {
                        apply(&batch[..header.bytes as usize])?;
                        batch.clear();
                        self.next_block = header.end() as u32;
                    }
                }
            }
        }
        if unfinished || !spoilt.is_empty() {
            let kept_bytes = self.next_block as usize * BLOCK;
            tracing::warn!(kept_bytes, bad_sectors = spoilt.len(), "the log shows an interrupted write");
        }
        Ok(spoilt)
    }

    /// Makes `spoilt` sectors sound again, so that the next interruption is again the only one.
    pub fn mend(&mut self, spoilt: &[u64]) -> Result<(), StoreError> {
        for &at in spoilt {
            self.put(
                at,
                1,
                Header { epoch: if at == 0 { self.epoch } else { 0 }, ..Header::default() },
                &[],
            )?;
        }
        if spoilt.is_empty() { Ok(()) } else { self.file.sync() }
    }

    /// Whether a batch of this size would fit the next block, and there is one.
    pub fn takes_in_one_block(&self, bytes: usize) -> bool {
        bytes <= SECTORS_PER_BLOCK as usize * PAYLOAD && self.next_block < self.blocks
    }

    /// Stores `batch` durably, or returns false if there is no room for it.
    pub fn append(&mut self, batch: &[u8]) -> Result<bool, StoreError> {
        let bytes = batch.len().try_into().unwrap_or(u32::MAX);
        let header = Header { epoch: self.epoch, start: self.next_block, bytes };
        if header.end() > self.blocks.into() {
            return Ok(false);
        }
        self.put(u64::from(header.start) * SECTORS_PER_BLOCK, header.sectors(), header, batch)?;
        self.file.sync()?;
        self.next_block = header.end() as u32;
        Ok(true)
    }

    /// The new space counts only once a checkpoint names it.
    pub fn grow(&mut self) -> Result<(), StoreError> {
        self.extend_to(self.blocks.saturating_mul(4).min(MAX_BLOCKS))
    }

    /// Writes the space, and does not merely reserve it: a later flush then has no metadata to wait for.
    /// A block at a time, or the kernel would cache it in larger units, and work through one for each flush.
    fn extend_to(&mut self, blocks: u32) -> Result<(), StoreError> {
        while self.blocks < blocks {
            self.put(u64::from(self.blocks) * SECTORS_PER_BLOCK, SECTORS_PER_BLOCK, Header::default(), &[])?;
            self.blocks += 1;
        }
        Ok(())
    }

    /// Notes the next epoch in the head, before its checkpoint exists. That exposes a log from an older copy.
    pub fn announce_checkpoint(&mut self) -> Result<(), StoreError> {
        self.put(0, 1, Header { epoch: self.epoch + 1, ..Header::default() }, &[])?;
        self.file.sync()
    }

    /// Starts from the top, once the announced checkpoint is durable.
    pub fn restart(&mut self) {
        (self.epoch, self.next_block, self.buffer) = (self.epoch + 1, 1, Vec::new());
    }

    fn put(&mut self, first: u64, sectors: u64, header: Header, payload: &[u8]) -> Result<(), StoreError> {
        self.buffer.clear();
        self.buffer.resize(sectors as usize * SECTOR, 0);
        let mut parts = payload.chunks(PAYLOAD);
        for (at, sector) in (first..).zip(self.buffer.as_chunks_mut::<SECTOR>().0) {
            let part = parts.next().unwrap_or_default();
            sector[4..12].copy_from_slice(&header.epoch.to_le_bytes());
            sector[12..16].copy_from_slice(&header.start.to_le_bytes());
            sector[16..HEADER].copy_from_slice(&header.bytes.to_le_bytes());
            sector[HEADER..][..part.len()].copy_from_slice(part);
            let sum = checksum(self.store_id, at, &sector[4..]);
            sector[..4].copy_from_slice(&sum.to_le_bytes());
        }
        self.file.write_at(first * SECTOR as u64, &self.buffer)
    }
}
