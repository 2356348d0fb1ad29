//! The file that names all the others. It is replaced whole, by a rename.

use prost::Message;

use super::{folder::Folder, log::Log, open::Spill, run::Run};
use crate::{core::TxId, store::StoreError};

const NAME: &str = "checkpoint";
const DRAFT: &str = "checkpoint.new";
/// Every release starts the file with this and its format, and ends it with the CRC-32 of all before.
const MAGIC: &[u8] = b"tutti store\n";
/// Raise it with any change that an older release would misread, a new field that matters included.
const FORMAT: u32 = 1;

/// The store, as it was before the first batch of the log.
#[derive(Message)]
pub(super) struct Checkpoint {
    /// Random, and part of the log's checksums.
    #[prost(fixed64, tag = "1")]
    pub store_id: u64,
    /// Counts checkpoints from 1.
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    #[prost(uint32, tag = "3")]
    pub log_blocks: u32,
    /// The transactions that are not settled. Records of any other are waste.
    #[prost(sfixed64, repeated, tag = "4")]
    pub open: Vec<TxId>,
    /// Their older records, oldest first.
    #[prost(message, repeated, tag = "5")]
    pub spills: Vec<Spill>,
    /// Their newer records.
    #[prost(bytes = "vec", tag = "6")]
    pub entries: Vec<u8>,
    /// Oldest first.
    #[prost(message, repeated, tag = "7")]
    pub runs: Vec<Run>,
}

impl Checkpoint {
    pub fn read(folder: &Folder) -> Result<Self, StoreError> {
        let file = folder.open(NAME)?;
        let bytes = file.read_all()?;
        let parts = bytes.split_last_chunk().and_then(|(summed, sum)| {
            let (format, body) = summed.strip_prefix(MAGIC)?.split_first_chunk()?;
            Some((crc32fast::hash(summed) == u32::from_le_bytes(*sum), u32::from_le_bytes(*format), body))
        });
        match parts {
            None if bytes.is_empty() => Err(file.damaged("is empty")),
            None => Err(file.damaged("is not a Tutti checkpoint")),
            Some((false, ..)) => Err(file.damaged("fails its checksum")),
            Some((true, FORMAT, body)) => match Self::decode(body) {
                Ok(checkpoint) if checkpoint.is_possible() => Ok(checkpoint),
                Ok(_) => Err(file.damaged("holds numbers that no store writes")),
                Err(error) => Err(file.damaged(format_args!("cannot be read: {error}"))),
            },
            Some((true, found, _)) => Err(StoreError::Format { found, supported: FORMAT }),
        }
    }

    /// With too few blocks or buckets, what the others hold would be passed over in silence.
    fn is_possible(&self) -> bool {
        (1..u64::MAX / 2).contains(&self.epoch)
            && Log::can_have(self.log_blocks)
            && self.runs.iter().all(Run::is_possible)
    }

    /// The files that it names must have been flushed.
    pub fn write(&self, folder: &Folder) -> Result<(), StoreError> {
        let mut bytes = [MAGIC, &FORMAT.to_le_bytes(), &self.encode_to_vec()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        folder.write(DRAFT, &bytes)?;
        // Their names must reach the disk before this one.
        folder.sync()?;
        folder.rename(DRAFT, NAME)?;
        folder.sync()
    }

    /// Removes the files that an older checkpoint named, or an unfinished one would have.
    pub fn sweep(&self, folder: &Folder) -> Result<(), StoreError> {
        let named: foldhash::HashSet<_> =
            self.spills.iter().map(Spill::name).chain(self.runs.iter().map(Run::name)).collect();
        let is_ours = |name: &str| {
            let id = name.strip_prefix(Spill::PREFIX).or(name.strip_prefix(Run::PREFIX));
            id.is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
        };
        let names = folder.names()?;
        names
            .iter()
            .filter(|name| is_ours(name) && !named.contains(*name))
            .try_for_each(|name| folder.remove(name))
    }
}
