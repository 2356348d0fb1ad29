use tutti_proto::v1::State;

use super::{embedded::PAGES, *};
use crate::core::record::{Change, Registered};

fn settled(tx: TxId) -> Record {
    Record {
        tx,
        change: Some(Change::Settled(Outcome { state: State::Committed.into(), ..Outcome::default() })),
    }
}

#[test]
fn reopening_finds_the_open_records_in_order_however_often_the_ring_has_turned() {
    let folder = tempfile::tempdir().unwrap();
    let (mut rng, mut expected, mut open) = (fastrand::Rng::with_seed(1), Vec::<Record>::new(), Vec::new());
    let mut serial = 0;
    for _ in 0..5 {
        let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
        assert!(store.load().unwrap() == expected);
        for _ in 0..PAGES * 2 / 3 {
            let mut batch = Vec::new();
            for _ in 0..rng.u8(1..4) {
                serial += 1;
                if open.len() < 200 {
                    open.push(serial);
                }
                let at = rng.usize(..open.len());
                if rng.u8(..5) == 0 {
                    let tx = open.swap_remove(at);
                    expected.retain(|record| record.tx != tx);
                    batch.push(settled(tx));
                } else {
                    let resource = serial.to_string().repeat(if rng.u8(..50) == 0 { 9000 } else { 1 });
                    let change = Some(Change::Registered(Registered { resource, ..Registered::default() }));
                    batch.push(Record { tx: open[at], change });
                    expected.extend(batch.last().cloned());
                }
            }
            store.write(batch).unwrap();
        }
    }
    assert!(EmbeddedStore::open(folder.path(), 0).unwrap().load().unwrap() == expected);
}

#[test]
fn outcomes_last_their_time_across_restarts_and_then_go() {
    let folder = tempfile::tempdir().unwrap();
    for now in 1..=12 {
        let mut store = EmbeddedStore::open(folder.path(), now * 100).unwrap();
        assert_eq!(store.load().unwrap(), []);
        store.expire(now * 100, 400).unwrap();
        store.write(vec![settled(now as TxId)]).unwrap();
        for then in (1..=now).filter(|then| now - then != 5) {
            assert_eq!(store.outcome(then as TxId).unwrap().is_some(), now - then <= 4, "{then} at {now}");
        }
    }
}

#[test]
fn a_folder_in_use_or_of_another_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(folder.path(), 0).unwrap();
    assert!(matches!(EmbeddedStore::open(folder.path(), 0), Err(StoreError::InUse)));
    drop(store);
    let db = fjall::Database::builder(folder.path().join("store")).open().unwrap();
    db.keyspace("ring", Default::default).unwrap().insert("format", "2").unwrap();
    drop(db);
    let error = EmbeddedStore::open(folder.path(), 0).err().unwrap();
    assert_eq!(error.to_string(), "it has format 2, and this release reads format 1");
}
