//! The store against a model of it.

mod damage;
pub mod flushes;

use std::{collections::BTreeMap, fs, path::Path};

use fastrand::Rng;
use tempfile::TempDir;
use tutti_proto::v1::State;

use super::*;
use crate::core::record::{Change, Registered};

/// A store's files, by name.
type Files = BTreeMap<String, Vec<u8>>;

fn files(data_dir: &Path) -> Files {
    let read =
        |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    fs::read_dir(data_dir.join("store")).unwrap().map(Result::unwrap).map(read).collect()
}

fn size(data_dir: &Path) -> (usize, u64) {
    let list = fs::read_dir(data_dir.join("store")).unwrap();
    let sizes = list.map(Result::unwrap).filter(|entry| entry.file_name() != "log");
    sizes.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.metadata().unwrap().len()))
}

fn lay_out(files: &Files) -> TempDir {
    let data_dir = TempDir::new().unwrap();
    fs::create_dir(data_dir.path().join("store")).unwrap();
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(data_dir.path().join("store").join(name), bytes).unwrap());
    data_dir
}

fn outcome_of(tx: TxId) -> Outcome {
    match tx % 3 {
        0 => {
            Outcome { state: State::RolledBack.into(), reason: format!("reason {tx}"), ..Outcome::default() }
        }
        _ => Outcome { state: State::Committed.into(), settled: true, ..Outcome::default() },
    }
}

fn settled(tx: TxId) -> Record {
    Record { tx, change: Some(Change::Settled(outcome_of(tx))) }
}

fn branch(tx: TxId, serial: u64, bytes: usize) -> Record {
    let registered = Registered {
        branch_id: serial.to_le_bytes().into(),
        resource: "r".repeat(bytes),
        ..Registered::default()
    };
    Record { tx, change: Some(Change::Registered(registered)) }
}

/// What a store must hold.
#[derive(Clone, Default)]
struct Model {
    open: Vec<Record>,
    settled: Vec<TxId>,
}

impl Model {
    fn write(&mut self, store: &mut EmbeddedStore, batch: Vec<Record>) {
        for record in &batch {
            if let Some(Change::Settled(_)) = record.change {
                self.open.retain(|other| other.tx != record.tx);
                self.settled.push(record.tx);
            } else {
                self.open.push(record.clone());
            }
        }
        store.write(batch).unwrap();
    }

    /// Writes one batch, in which transactions open, grow and settle. It leaves negative ids to the caller.
    fn step(&mut self, store: &mut EmbeddedStore, rng: &mut Rng, largest: usize) {
        let old = rng.choice(&self.open).map(|record| record.tx).filter(|&tx| tx > 0);
        let mut batch = Vec::new();
        for _ in 0..rng.u8(1..4) {
            let tx = old.filter(|_| rng.bool()).unwrap_or(rng.i64(1..));
            let bytes = if rng.u8(..20) == 0 { rng.usize(..largest) } else { rng.usize(..600) };
            batch.push(branch(tx, rng.u64(..), bytes));
        }
        batch.extend(old.filter(|_| self.open.len() > 60 || rng.bool()).map(settled));
        batch.push(settled(rng.i64(1..)));
        self.write(store, batch);
    }

    fn matches(&self, store: &mut EmbeddedStore) -> Result<bool, StoreError> {
        let mut same = store.load()? == self.open && store.outcome(-1)?.is_none();
        for &tx in &self.settled {
            same &= store.outcome(tx)? == Some(outcome_of(tx));
        }
        Ok(same)
    }
}

#[test]
fn reopening_finds_the_open_records_in_order_and_every_outcome() {
    for (seed, largest) in [(1, 1000), (2, 300_000), (3, 3_000_000)] {
        let (folder, mut rng, mut model) = (TempDir::new().unwrap(), Rng::with_seed(seed), Model::default());
        for round in 0..20 {
            let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
            assert!(model.matches(&mut store).unwrap(), "seed {seed}, round {round}");
            for _ in 0..rng.u8(..50) {
                model.step(&mut store, &mut rng, largest);
                match rng.u8(..20) {
                    0 => store.checkpoint(None).unwrap(),
                    1 => store.expire(0, 1000).unwrap(),
                    _ => {}
                }
                let newest = *model.settled.last().unwrap();
                assert_eq!(store.outcome(newest).unwrap(), Some(outcome_of(newest)));
            }
        }
    }
}

#[test]
fn outcomes_last_their_time_and_a_quarter_more_at_most() {
    const KEEP: u64 = 48;
    for restart_every in [1, 7, u64::MAX] {
        let folder = TempDir::new().unwrap();
        let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
        for now in 1..=KEEP * 2 {
            if now % restart_every == 0 {
                drop(store);
                store = EmbeddedStore::open(folder.path(), now).unwrap();
            }
            // Enough runs to be merged.
            for part in 0..if now < KEEP / 2 { 4 } else { 0 } {
                store.write(vec![settled(-(now as TxId) * 4 - part)]).unwrap();
                store.checkpoint(None).unwrap();
            }
            store.write(vec![settled(now as TxId)]).unwrap();
            store.expire(now, KEEP).unwrap();
            for then in (1..=now).filter(|then| !(KEEP..=KEEP + KEEP / 4).contains(&(now - then))) {
                assert_eq!(
                    store.outcome(then as TxId).unwrap().is_some(),
                    now - then < KEEP,
                    "{then} at {now}"
                );
            }
        }
    }
}

#[test]
fn the_size_levels_off_under_steady_load_and_falls_back_after_it() {
    const KEEP: u64 = 16;
    let folder = TempDir::new().unwrap();
    let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
    // One that never settles must not keep its neighbours' records.
    store.write(vec![branch(-1, 0, 100)]).unwrap();
    let mut peaks = [(0, 0); 4];
    for now in 0..KEEP * 12 {
        let second = |now: u64| (now * 100..now * 100 + 100).map(|tx| tx as TxId);
        store.write(second(now).map(|tx| branch(tx, 0, 1000)).collect()).unwrap();
        store.write(now.checked_sub(5).into_iter().flat_map(second).map(settled).collect()).unwrap();
        store.expire(now, KEEP).unwrap();
        let (peak, (count, bytes)) = (&mut peaks[(now / KEEP / 3) as usize], size(folder.path()));
        *peak = (peak.0.max(count), peak.1.max(bytes));
    }
    assert!(peaks[3].0 <= peaks[1].0 && peaks[3].1 <= peaks[1].1 * 101 / 100, "{peaks:?}");
    assert!(peaks[3].1 < 2_000_000, "{peaks:?}");

    store.write((0..KEEP as TxId * 1200).map(settled).collect()).unwrap();
    (13..=15).for_each(|turn| store.expire(KEEP * turn, KEEP).unwrap());
    let (count, bytes) = size(folder.path());
    assert!(count == 1 && bytes < 300, "{count} files of {bytes} bytes");
}

#[test]
fn the_log_stops_growing_and_takes_a_batch_larger_than_itself() {
    let (folder, mut model) = (TempDir::new().unwrap(), Model::default());
    let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
    for tx in 1..=6 {
        model.write(&mut store, vec![settled(tx - 1), branch(tx, 0, 17 << 20)]);
    }
    drop(store);
    assert_eq!(fs::metadata(folder.path().join("store/log")).unwrap().len(), 16 << 20);
    assert!(model.matches(&mut EmbeddedStore::open(folder.path(), 0).unwrap()).unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn a_start_does_not_read_the_outcomes() {
    let bytes_read = || {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let [few, many] = [1000, 200_000].map(|count| {
        let folder = TempDir::new().unwrap();
        let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
        store
            .write([branch(-1, 0, 70_000), settled(-1)].into_iter().chain((0..count).map(settled)).collect())
            .unwrap();
        drop(store);
        let before = bytes_read();
        let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
        assert_eq!(store.load().unwrap(), []);
        assert_eq!(store.outcome(count - 1).unwrap(), Some(outcome_of(count - 1)));
        bytes_read() - before
    });
    assert!(many < few + 4096, "{few} bytes, and then {many}");
}

#[test]
fn a_folder_in_use_is_refused() {
    let folder = TempDir::new().unwrap();
    let store = EmbeddedStore::open(folder.path(), 0).unwrap();
    assert!(matches!(EmbeddedStore::open(folder.path(), 0), Err(StoreError::InUse)));
    drop(store);
    EmbeddedStore::open(folder.path(), 0).unwrap();
}
