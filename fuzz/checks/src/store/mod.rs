//! What the coordinator stores. The first byte picks the check.

mod files;
mod forge;
mod records;

const RECORDS: u8 = 0;
const FORGED: u8 = 1;
const DAMAGED: u8 = 2;

/// Records and files are used soundly, or refused by name.
pub fn check(input: &[u8]) {
    match input.split_first() {
        Some((&RECORDS, bytes)) => records::check(bytes),
        Some((&FORGED, bytes)) => files::check_forged(bytes),
        Some((&DAMAGED, edits)) => files::check_damaged(edits),
        _ => {}
    }
}

/// What a real core and a real store have written, and each kind of damage to each file.
pub fn seeds() -> Vec<Vec<u8>> {
    let kinds = [(RECORDS, records::seeds()), (FORGED, files::samples()), (DAMAGED, files::damage_seeds())];
    let marked =
        |(kind, seeds): (u8, Vec<Vec<u8>>)| seeds.into_iter().map(move |seed| [vec![kind], seed].concat());
    kinds.into_iter().flat_map(marked).collect()
}
