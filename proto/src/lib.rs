//! Tutti's wire protocol, and the words that coordinator and clients share.

mod codec;
mod fault;
mod locks;
mod secret;
mod xid;

pub use fault::at_most;
pub use xid::{InvalidXid, Xid};

/// The messages and services generated from `tutti/v1/coordinator.proto`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("tutti.v1");
}

/// The encoded `FileDescriptorSet` of [`v1`], for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The version that a session's handshake names.
pub const PROTOCOL_VERSION: u32 = 1;

/// The largest gRPC message that either end accepts.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// The most lock keys that one request may name.
pub const MAX_LOCK_KEYS: usize = 1_000_000;

/// The most lock sets that one request may name.
pub const MAX_LOCK_SETS: usize = 100_000;

/// The largest payload of a branch.
pub const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// The most entries in the answer to an order to list an undo table. Fewer mean that the table has no more.
pub const MAX_UNDO_ENTRIES: usize = 10_000;

/// The most messages that one gRPC message may nest, at all depths together.
pub const MAX_MESSAGE_PARTS: usize = 2 * MAX_LOCK_SETS;

/// The most fields that it may have, at all depths together.
pub const MAX_MESSAGE_FIELDS: usize = 2 * MAX_LOCK_KEYS;
