//! A store's files as one short input, without their checksums. Unpacking computes those, so that a changed
//! input gets past them to the code behind.
//!
//! The parts are the checkpoint's body, a spill, a run, and each used sector of the log after its number.

use std::collections::BTreeMap;

use prost::Message;

/// A store's files, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

const BETWEEN_PARTS: &[u8; 4] = b"\xfe--\xfe";
const CHECKPOINT_START: &[u8] = b"tutti store\n\x01\0\0\0";
const SECTOR: usize = 512;
const SECTORS: usize = 128;
const MOST_RUNS: usize = 20;

/// The fields of a checkpoint that checksums depend on.
#[derive(Message)]
struct Checkpoint {
    #[prost(fixed64, tag = "1")]
    store_id: u64,
    #[prost(message, repeated, tag = "5")]
    spills: Vec<Spill>,
    #[prost(message, repeated, tag = "7")]
    runs: Vec<Run>,
}

#[derive(Message)]
struct Spill {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    bytes: u64,
    #[prost(fixed32, tag = "3")]
    checksum: u32,
}

#[derive(Message)]
struct Run {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint32, tag = "3")]
    buckets: u32,
}

/// Packs a store whose runs all hold the same. A real spill is too large to fuzz, so `spill` stands in for one.
pub fn pack(files: &Files, spill: &[u8]) -> Vec<u8> {
    let checkpoint = &files["checkpoint"];
    let run = files.iter().find(|(name, _)| name.starts_with("outcomes-")).expect("it has a run").1;
    let mut parts =
        vec![checkpoint[CHECKPOINT_START.len()..checkpoint.len() - 4].into(), spill.into(), run.clone()];
    for (number, sector) in files["log"].chunks(SECTOR).enumerate() {
        if let Some(last) = sector[4..].iter().rposition(|&byte| byte != 0) {
            parts.push([&[number as u8], &sector[4..][..=last]].concat());
        }
    }
    parts.join(&BETWEEN_PARTS[..])
}

pub fn unpack(input: &[u8]) -> Files {
    let mut parts = parts(input);
    let [body, spill, run] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let Checkpoint { store_id, runs, .. } = Checkpoint::decode(body).unwrap_or_default();

    let spills = vec![Spill { id: 1, bytes: spill.len() as u64, checksum: checksum(1, 0, spill) }];
    let addition = Checkpoint { spills, ..Checkpoint::default() }.encode_to_vec();
    let mut checkpoint = [CHECKPOINT_START, body, &addition].concat();
    checkpoint.extend(crc32fast::hash(&checkpoint).to_le_bytes());

    let mut files = Files::from([
        ("checkpoint".into(), checkpoint),
        ("log".into(), log(store_id, parts)),
        (format!("open-{:016x}", 1), spill.into()),
    ]);
    files.extend(runs.iter().take(MOST_RUNS).map(|it| (format!("outcomes-{:016x}", it.id), sealed(it, run))));
    files
}

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.array_windows().position(|window| window == BETWEEN_PARTS).unwrap_or(bytes.len());
        rest = bytes.get(end + BETWEEN_PARTS.len()..);
        Some(&bytes[..end])
    })
}

fn log<'a>(store_id: u64, used: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut sectors = vec![[0; SECTOR]; SECTORS];
    for (&number, bytes) in used.filter_map(<[u8]>::split_first) {
        let length = bytes.len().min(SECTOR - 4);
        sectors[usize::from(number) % SECTORS][4..][..length].copy_from_slice(&bytes[..length]);
    }
    for (number, sector) in sectors.iter_mut().enumerate() {
        let sum = checksum(store_id, number, &sector[4..]);
        sector[..4].copy_from_slice(&sum.to_le_bytes());
    }
    sectors.into_flattened()
}

/// Gives each slot the checksum of what it points at.
fn sealed(run: &Run, bytes: &[u8]) -> Vec<u8> {
    let mut file = bytes.to_vec();
    for (bucket, &slot) in bytes.as_chunks().0.iter().take(run.buckets as usize).enumerate() {
        let slot = u128::from_le_bytes(slot);
        let content =
            file.get(slot as u64 as usize..).and_then(|rest| rest.get(..(slot >> 64) as u32 as usize));
        let sum = checksum(run.id, bucket, content.unwrap_or_default());
        file[bucket * 16 + 12..][..4].copy_from_slice(&sum.to_le_bytes());
    }
    file
}

fn checksum(owner: u64, position: usize, bytes: &[u8]) -> u32 {
    crc32fast::hash(&[&(position as u64).to_le_bytes(), &owner.to_le_bytes(), bytes].concat())
}
