//! The embedded store's files: damaged, which the checksums must catch, and forged, which they cannot.

use std::{fs, ops::Range, path::Path, sync::LazyLock};

use tempfile::TempDir;
use tutti_proto::v1::Outcome;
use tutti_tc::{
    core::record::{Change, Record, Registered},
    store::{EmbeddedStore, Store, StoreError},
};

use super::{
    forge::{Files, pack, unpack},
    records::encode,
};

const NOW_MS: u64 = 1_000;
const KEEP_MS: u64 = 1_000_000;
const OPEN: i64 = 1;
/// Enough for a run of two buckets.
const SETTLED: Range<i64> = 10..22;
/// One more makes the store merge them.
const MANY_RUNS: usize = 15;
/// The file, the kind of damage, its place (two bytes), and its amount.
const EDIT_BYTES: usize = 5;
const KINDS_OF_DAMAGE: u8 = 6;

/// A closed store with each kind of file, and the records in it.
static SOUND: LazyLock<(Files, Vec<Record>)> = LazyLock::new(|| {
    let (packed, records) = sample(1, SETTLED);
    let files = unpack(&packed);
    let found = open(lay_out(&files).path(), &files).expect("forging keeps a store sound").load().unwrap();
    assert_eq!(found, records);
    (files, records)
});

/// A damaged store is refused by name, or gives exactly what it held.
pub fn check_damaged(edits: &[u8]) {
    let mut files = SOUND.0.clone();
    for &[file, kind, low, high, amount] in edits.as_chunks::<EDIT_BYTES>().0 {
        let bytes = files.values_mut().nth(usize::from(file) % SOUND.0.len()).unwrap();
        damage(bytes, kind, u16::from_le_bytes([low, high]).into(), amount);
    }
    let data_dir = lay_out(&files);
    let Some(mut store) = open(data_dir.path(), &files) else { return };
    assert_eq!(store.load().unwrap(), SOUND.1);
    for tx in SETTLED.chain([SETTLED.end]) {
        assert!(unless_damaged(store.outcome(tx)).is_none_or(|found| found == Some(outcome(tx))));
    }
}

/// No edit writes bytes of the input's own choosing: the fuzzer would copy the right checksum from a comparison.
fn damage(bytes: &mut Vec<u8>, kind: u8, place: usize, amount: u8) {
    let Some(at) = place.checked_rem(bytes.len()) else { return };
    let span = at..bytes.len().min(at + usize::from(amount).pow(2));
    match kind % KINDS_OF_DAMAGE {
        0 => bytes[at] ^= amount,
        1 => bytes[span].fill(0),
        2 => bytes[span].iter_mut().for_each(|byte| *byte = !*byte),
        3 => bytes.truncate(at),
        4 => bytes.extend_from_within(span),
        _ => {
            let to = usize::from(amount) * 512 % (bytes.len() - span.len() + 1);
            bytes.copy_within(span, to);
        }
    }
}

/// Whatever passes the checksums is refused by name, or is a store that keeps its records and takes more.
pub fn check_forged(input: &[u8]) {
    let files = unpack(input);
    let data_dir = lay_out(&files);
    let Some(mut store) = open(data_dir.path(), &files) else { return };
    let mut records = store.load().unwrap();
    unless_damaged(store.outcome(SETTLED.start));
    // Ids that the input cannot hold.
    let new = i64::from(crc32fast::hash(input)) << 24 | 0xabcdef;
    records.push(branch(new, 600));
    store.write(vec![branch(new, 600), settled(new + 1)]).unwrap();
    if unless_damaged(store.expire(NOW_MS, KEEP_MS)).is_some() {
        store.close().unwrap();
    }
    drop(store);
    let mut store = EmbeddedStore::open(data_dir.path(), NOW_MS).expect("it opens what it wrote");
    assert_eq!(store.load().unwrap(), records);
    assert_eq!(store.outcome(new + 1).unwrap(), Some(outcome(new + 1)));
}

fn open(data_dir: &Path, files: &Files) -> Option<EmbeddedStore> {
    let store = unless_damaged(EmbeddedStore::open(data_dir, NOW_MS));
    assert!(store.is_some() || read(data_dir) == *files, "a refused store was changed");
    store
}

fn unless_damaged<T>(result: Result<T, StoreError>) -> Option<T> {
    result.inspect_err(|error| assert!(matches!(error, StoreError::Damaged(_)), "{error}")).ok()
}

fn lay_out(files: &Files) -> TempDir {
    let data_dir = TempDir::new().unwrap();
    let folder = data_dir.path().join("store");
    fs::create_dir(&folder).unwrap();
    for (name, bytes) in files {
        fs::write(folder.join(name), bytes).unwrap();
    }
    data_dir
}

fn read(data_dir: &Path) -> Files {
    let paths = fs::read_dir(data_dir.join("store")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_name().unwrap().display().to_string(), fs::read(path).unwrap())).collect()
}

fn outcome(tx: i64) -> Outcome {
    Outcome { reason: format!("{tx:80}"), settled: true, ..Outcome::default() }
}

fn settled(tx: i64) -> Record {
    Record { tx, change: Some(Change::Settled(outcome(tx))) }
}

fn branch(tx: i64, bytes: usize) -> Record {
    let branch = Registered { resource: "r".repeat(bytes), ..Registered::default() };
    Record { tx, change: Some(Change::Registered(branch)) }
}

/// What a real store writes, packed, and its open records: in a spill, in the checkpoint and in the log.
fn sample(runs: usize, outcomes: Range<i64>) -> (Vec<u8>, Vec<Record>) {
    let data_dir = TempDir::new().unwrap();
    let live = |batches: Vec<Vec<Record>>| {
        let mut store = EmbeddedStore::open(data_dir.path(), NOW_MS).unwrap();
        batches.into_iter().for_each(|batch| store.write(batch).unwrap());
        store.close().unwrap();
    };
    let [spilt, carried, long, short] = [1, 2, 600, 3].map(|bytes| branch(OPEN, bytes));
    live(vec![vec![carried.clone(), branch(SETTLED.end, 1)]]);
    (0..runs).for_each(|_| live(vec![outcomes.clone().map(settled).collect()]));
    live(vec![vec![long.clone()], vec![settled(SETTLED.end), short.clone()]]);
    let spill = encode(&[spilt.clone(), branch(SETTLED.start, 1)]);
    (pack(&read(data_dir.path()), &spill), vec![spilt, carried, long, short])
}

pub fn samples() -> Vec<Vec<u8>> {
    vec![sample(1, SETTLED).0, sample(MANY_RUNS, SETTLED.start..SETTLED.start + 1).0]
}

/// Each kind of damage to each file: in the log, to its head, a batch, its last write and blank space.
pub fn damage_seeds() -> Vec<Vec<u8>> {
    let places = [(0, 0), (1, 0), (1, 16), (1, 48), (1, 200), (2, 0), (3, 0), (3, 3)];
    let edits = |(file, high)| (0..KINDS_OF_DAMAGE).map(move |kind| vec![file, kind, 20, high, 3]);
    places.into_iter().flat_map(edits).collect()
}
