//! Follows what the store has written and not flushed: all that a power failure could take.

use std::{cell::RefCell, collections::BTreeSet, path::PathBuf};

use super::*;

thread_local! {
    /// Files whose bytes, and folders whose names, are only in the kernel's cache.
    static UNFLUSHED: RefCell<BTreeSet<PathBuf>> = const { RefCell::new(BTreeSet::new()) };
    /// Whatever was unflushed when a rename made it part of the store.
    static PUBLISHED_EARLY: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

pub fn changed(path: &Path) {
    UNFLUSHED.with_borrow_mut(|paths| paths.insert(path.into()));
}

pub fn flushed(path: &Path) {
    UNFLUSHED.with_borrow_mut(|paths| paths.remove(path));
}

pub fn renamed_in(folder: &Path) {
    PUBLISHED_EARLY.with_borrow_mut(|paths| paths.extend(UNFLUSHED.take()));
    changed(folder);
}

#[test]
fn all_is_flushed_before_a_rename_publishes_it_and_before_a_call_returns() {
    let (folder, mut rng, mut model) = (TempDir::new().unwrap(), Rng::with_seed(1), Model::default());
    let assert_flushed = |call| {
        assert_eq!(PUBLISHED_EARLY.take(), [] as [PathBuf; 0], "{call}");
        assert_eq!(UNFLUSHED.take(), BTreeSet::new(), "{call}");
    };
    for round in 0..4 {
        let mut store = EmbeddedStore::open(folder.path(), round * 100).unwrap();
        assert_flushed("open");
        for step in 0..100 {
            model.step(&mut store, &mut rng, 600_000);
            assert_flushed("write");
            store.expire(round * 100 + step, 160).unwrap();
            assert_flushed("expire");
        }
        store.close().unwrap();
        assert_flushed("close");
    }
}

#[test]
fn a_write_that_is_called_quick_is_small_and_makes_no_checkpoint() {
    let (folder, mut rng) = (TempDir::new().unwrap(), Rng::with_seed(1));
    let (mut store, mut quick_writes) = (EmbeddedStore::open(folder.path(), 0).unwrap(), 0);
    for tx in 1..400 {
        let (bytes, epoch) = (rng.usize(..6000), store.log.epoch);
        let batch = vec![branch(tx, 0, bytes), settled(tx)];
        let quick = store.is_quick(&batch);
        store.write(batch).unwrap();
        assert!(!quick || (bytes < log::BLOCK && store.log.epoch == epoch), "transaction {tx}");
        quick_writes += usize::from(quick);
    }
    assert!(quick_writes > 200 && store.log.epoch > 3);
}
