//! What the fuzz targets check. Each module has `check`, which panics if an input breaks a rule, and `seeds`.

#[cfg(feature = "sql")]
pub mod sql;
#[cfg(feature = "store")]
pub mod store;
#[cfg(feature = "sql")]
mod tables;
#[cfg(all(test, feature = "sql", feature = "store"))]
mod tests;
#[cfg(feature = "sql")]
pub mod undo;
pub mod xid;

use std::{fs, path::Path};

/// Puts `seeds` where `cargo fuzz run` looks for the corpus of `target`.
pub fn plant(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus folder can be made");
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus folder can be written");
    }
}
