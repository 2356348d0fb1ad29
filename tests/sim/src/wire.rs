//! The model's small numbers, as the protocol spells them.

use tutti_proto::v1::LockSet;

use crate::{
    oracle::BranchId,
    rm::{Kind, Lock, Resource},
};

pub fn uuid(number: u64) -> Vec<u8> {
    u128::from(number).to_be_bytes().to_vec()
}

pub fn number(uuid: &[u8]) -> u64 {
    uuid.last_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes))
}

/// Never equal to a [`uuid`], since the coordinator keeps branches and reservations under one kind of id.
pub fn branch_id(branch: BranchId) -> Vec<u8> {
    (1 << 64 | branch as u128).to_be_bytes().to_vec()
}

pub fn branch(id: &[u8]) -> BranchId {
    number(id) as BranchId
}

const DATABASES: [&str; 3] = ["db0", "db1", "db2"];
/// In the order of [`Kind::ALL`].
const SUFFIXES: [&str; 7] = ["", "/tcc", "/saga", "/xa", "/external-tcc", "/external-saga", "/message"];
const KEYS: [&str; 6] = ["r0", "r1", "r2", "r3", "r4", "r5"];

pub fn resource(Resource { db, kind }: Resource) -> String {
    [DATABASES[db], SUFFIXES[kind as usize]].concat()
}

pub fn resource_named(name: &str) -> Option<Resource> {
    let db = DATABASES.iter().position(|db| name.starts_with(db))?;
    let kind = SUFFIXES.iter().position(|&suffix| suffix == &name[DATABASES[db].len()..])?;
    Some(Resource { db, kind: Kind::ALL[kind] })
}

/// What a branch registers, or what its stored report replaces that with.
pub fn payload(branch: BranchId, reported: bool) -> String {
    format!("{} of B{branch}", if reported { "output" } else { "arguments" })
}

pub fn row(key: &str) -> Option<usize> {
    KEYS.iter().position(|&name| name == key)
}

pub fn lock_sets(locks: &[Lock]) -> Vec<LockSet> {
    let set = |shared| {
        let keys: Vec<_> =
            locks.iter().filter(|lock| lock.shared == shared).map(|lock| KEYS[lock.row].into()).collect();
        (!keys.is_empty()).then(|| LockSet { table: "t".into(), space: String::new(), shared, keys })
    };
    [false, true].into_iter().filter_map(set).collect()
}
