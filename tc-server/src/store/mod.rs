//! Where records and outcomes are kept.

mod embedded;

use tutti_proto::v1::Outcome;

pub use self::embedded::{EmbeddedStore, decode_records, encode_records};
use crate::core::{TxId, record::Record};

/// Durable storage for one coordinator. Calls come one at a time, and each may block.
/// After an error the node stops, and calls nothing more.
pub trait Store: Send {
    /// The records of every transaction that is not settled, in the order of their writing.
    /// Called once, before anything else.
    fn load(&mut self) -> Result<Vec<Record>, StoreError>;

    /// Stores all of `records` or none, and returns only once they would survive power loss.
    /// A `Settled` record replaces its transaction's other records with the outcome, and none follows it.
    fn write(&mut self, records: Vec<Record>) -> Result<(), StoreError>;

    /// The outcome of a settled transaction, unless it has expired.
    fn outcome(&mut self, tx: TxId) -> Result<Option<Outcome>, StoreError>;

    /// Drops outcomes older than `keep_ms`, sooner or later. Called about once a second.
    fn expire(&mut self, now_unix_ms: u64, keep_ms: u64) -> Result<(), StoreError>;

    /// Whether `records` would take one small flush of a local disk, and so may be written on a thread of the Tokio
    /// runtime. Every other write comes from the store's own thread.
    fn is_quick(&self, _records: &[Record]) -> bool {
        false
    }

    /// Called last, when the node stops without an error.
    fn close(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Why a store cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another process has it open.
    #[error("it is in use by another coordinator")]
    InUse,
    /// Another release wrote it.
    #[error(
        "it has format {found}, and this release reads format {supported}: run the release that wrote it"
    )]
    Format {
        /// What the store says.
        found: u32,
        /// What this release writes.
        supported: u32,
    },
    /// Its contents make no sense.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
