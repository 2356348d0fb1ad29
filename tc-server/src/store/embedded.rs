//! The default store, in a folder, on fjall.
//!
//! Most transactions settle within milliseconds, so giving each record a key, and deleting it again,
//! would be most of the coordinator's work. Instead:
//!
//! - `ring` takes each batch as one page, over the oldest of a fixed number of pages.
//! - `open` takes the records of that oldest page whose transactions are still open, and large records.
//! - `outcomes-<time>` take the outcomes from that time until the next one's, and are dropped whole.

use std::{collections::VecDeque, fs, io, path::Path};

use fjall::{
    Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode,
    config::{FilterPolicy, PartitioningPolicy, PinningPolicy},
};
use foldhash::{HashMap, HashSet};
use prost::Message;
use tutti_proto::v1::Outcome;

use super::{Store, StoreError};
use crate::core::{
    TxId,
    record::{Change, Record},
};

const FORMAT: &str = "1";
/// In `ring`, beside the pages, whose keys have two bytes.
const FORMAT_KEY: &str = "format";
const OUTCOMES: &str = "outcomes-";
/// Part of the format.
pub(super) const PAGES: u64 = 1024;
/// A larger record skips the ring, where it would linger after its transaction.
const LARGE_RECORD_BYTES: usize = 16 << 10;

#[derive(Message)]
struct Page {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    /// Orders all records, wherever they are kept.
    #[prost(uint64, tag = "1")]
    serial: u64,
    #[prost(message, required, tag = "2")]
    record: Record,
}

/// A [`Store`] in a local folder, which it locks against other processes.
pub struct EmbeddedStore {
    ring: Keyspace,
    open: Keyspace,
    /// Each with the time of its start, the oldest first.
    generations: VecDeque<(u64, Keyspace)>,
    db: Database,
    next_page: u64,
    next_serial: u64,
    /// The transactions that each page of the ring has records of.
    pages: Vec<Vec<TxId>>,
    /// Every open transaction, with the serials of its records in `open`.
    unsettled: HashMap<TxId, Vec<u64>>,
}

impl EmbeddedStore {
    /// Opens the store in `folder`, making both if need be.
    pub fn open(folder: &Path, now_unix_ms: u64) -> Result<Self, StoreError> {
        create_private(folder)?;
        let db = Database::builder(folder.join("store"))
            .cache_size(4 << 20)
            .max_journaling_size(64 << 20)
            .worker_threads(2)
            .open()?;
        // The new folders' names must be as durable as what goes into them.
        for parent in fs::canonicalize(folder)?.ancestors().take(2) {
            fs::File::open(parent)?.sync_all()?;
        }
        let ring = db.keyspace("ring", options)?;
        match ring.get(FORMAT_KEY)? {
            Some(found) if *found == *FORMAT.as_bytes() => {}
            Some(found) => {
                return Err(StoreError::Format {
                    found: String::from_utf8_lossy(&found).into(),
                    supported: FORMAT,
                });
            }
            // The first batch's flush covers this too.
            None if ring.is_empty()? => ring.insert(FORMAT_KEY, FORMAT)?,
            None => return Err(StoreError::Damaged("it has records but no format version".into())),
        }
        let names = db.list_keyspace_names();
        let mut starts: Vec<u64> =
            names.iter().filter_map(|name| name.strip_prefix(OUTCOMES)?.parse().ok()).collect();
        starts.sort_unstable();
        if starts.is_empty() {
            starts.push(now_unix_ms);
        }
        Ok(Self {
            ring,
            open: db.keyspace("open", options)?,
            generations: starts.into_iter().map(|start| generation(&db, start)).collect::<Result<_, _>>()?,
            db,
            next_page: 0,
            next_serial: 0,
            pages: vec![Vec::new(); PAGES as usize],
            unsettled: HashMap::default(),
        })
    }

    fn newest(&self) -> &(u64, Keyspace) {
        self.generations.back().expect("there is always a generation")
    }

    /// Gives `entry` a key of its own, if its transaction is still open.
    fn keep(&mut self, batch: &mut OwnedWriteBatch, entry: &Entry) {
        if let Some(serials) = self.unsettled.get_mut(&entry.record.tx) {
            serials.push(entry.serial);
            batch.insert(&self.open, open_key(entry.record.tx, entry.serial), entry.encode_to_vec());
        }
    }
}

impl Store for EmbeddedStore {
    fn load(&mut self) -> Result<Vec<Record>, StoreError> {
        let mut entries = Vec::new();
        for item in self.open.iter() {
            let entry = Entry::decode(&*item.value()?)?;
            self.unsettled.entry(entry.record.tx).or_default().push(entry.serial);
            entries.push(entry);
        }
        let mut settled = HashSet::default();
        for item in self.ring.range(..=page_key(PAGES - 1)) {
            let page = Page::decode(&*item.value()?)?;
            self.next_page = self.next_page.max(page.number + 1);
            self.pages[(page.number % PAGES) as usize] = page.transactions();
            settled.extend(page.entries.iter().filter(|entry| entry.settles()).map(|entry| entry.record.tx));
            entries.extend(page.entries);
        }
        self.next_serial = entries.iter().map(|entry| entry.serial + 1).max().unwrap_or(0);
        // Pages go oldest first, so a `Settled` record outlasts its transaction's others.
        entries.retain(|entry| !settled.contains(&entry.record.tx));
        entries.sort_unstable_by_key(|entry| entry.serial);
        for entry in &entries {
            self.unsettled.entry(entry.record.tx).or_default();
        }
        Ok(entries.into_iter().map(|entry| entry.record).collect())
    }

    fn write(&mut self, records: Vec<Record>) -> Result<(), StoreError> {
        let mut batch = self.db.batch().durability(Some(PersistMode::SyncData));
        // Settling comes first, so that no key is both written and removed in one batch.
        for record in &records {
            if let Some(Change::Settled(outcome)) = &record.change {
                batch.insert(&self.newest().1, record.tx.to_be_bytes(), outcome.encode_to_vec());
                for serial in self.unsettled.remove(&record.tx).into_iter().flatten() {
                    batch.remove(&self.open, open_key(record.tx, serial));
                }
            } else {
                self.unsettled.entry(record.tx).or_default();
            }
        }
        let mut page = Page { number: self.next_page, entries: Vec::with_capacity(records.len()) };
        for record in records {
            let entry = Entry { serial: self.next_serial, record };
            self.next_serial += 1;
            if entry.encoded_len() > LARGE_RECORD_BYTES && !entry.settles() {
                self.keep(&mut batch, &entry);
            } else {
                page.entries.push(entry);
            }
        }
        let key = page_key(page.number);
        let displaced =
            std::mem::replace(&mut self.pages[(page.number % PAGES) as usize], page.transactions());
        if displaced.iter().any(|tx| self.unsettled.contains_key(tx)) {
            let old = self.ring.get(key)?.ok_or_else(|| StoreError::Damaged("a page is missing".into()))?;
            for entry in Page::decode(&*old)?.entries {
                self.keep(&mut batch, &entry);
            }
        }
        batch.insert(&self.ring, key, page.encode_to_vec());
        self.next_page += 1;
        Ok(batch.commit()?)
    }

    fn outcome(&mut self, tx: TxId) -> Result<Option<Outcome>, StoreError> {
        for (_, outcomes) in self.generations.iter().rev() {
            if let Some(bytes) = outcomes.get(tx.to_be_bytes())? {
                return Ok(Some(Outcome::decode(&*bytes)?));
            }
        }
        Ok(None)
    }

    fn expire(&mut self, now_unix_ms: u64, keep_ms: u64) -> Result<(), StoreError> {
        if now_unix_ms.saturating_sub(self.newest().0) > keep_ms / 4 {
            self.generations.push_back(generation(&self.db, now_unix_ms)?);
        }
        while self.generations.get(1).is_some_and(|(end, _)| now_unix_ms.saturating_sub(*end) >= keep_ms) {
            if let Some((_, expired)) = self.generations.pop_front() {
                self.db.delete_keyspace(expired)?;
            }
        }
        Ok(())
    }
}

impl Page {
    fn transactions(&self) -> Vec<TxId> {
        self.entries.iter().filter(|entry| !entry.settles()).map(|entry| entry.record.tx).collect()
    }
}

impl Entry {
    fn settles(&self) -> bool {
        matches!(self.record.change, Some(Change::Settled(_)))
    }
}

fn page_key(number: u64) -> [u8; 2] {
    ((number % PAGES) as u16).to_be_bytes()
}

fn open_key(tx: TxId, serial: u64) -> [u8; 16] {
    ((tx as u128) << 64 | u128::from(serial)).to_be_bytes()
}

fn generation(db: &Database, start_unix_ms: u64) -> Result<(u64, Keyspace), StoreError> {
    Ok((start_unix_ms, db.keyspace(&format!("{OUTCOMES}{start_unix_ms}"), options)?))
}

/// Reads are rare, so nothing that grows with the store stays in memory for their sake.
fn options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .max_memtable_size(4 << 20)
        .filter_policy(FilterPolicy::disabled())
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(false))
}

/// The store holds secrets and row values.
fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Locked => Self::InUse,
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => Self::Io(error),
            fjall::Error::Poisoned => {
                Self::Io(io::Error::other("a background write failed; is the disk full?"))
            }
            other => Self::Damaged(format!("{other:?}")),
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}
