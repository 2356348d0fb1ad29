//! Records as bytes. Every file holds them in this form, so they move between files without being decoded.

use prost::Message;
use tutti_proto::v1::Outcome;

use crate::{
    core::{
        TxId,
        record::{Change, Record},
    },
    store::StoreError,
};

/// The transaction's id, a varint of twice the body's length plus one for an outcome, and the body.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub tx: TxId,
    /// The body is an [`Outcome`], and not a [`Change`].
    pub settles: bool,
    /// All of it.
    pub bytes: &'a [u8],
    body: &'a [u8],
}

impl<'a> Entry<'a> {
    fn first_of(bytes: &'a [u8]) -> Option<Self> {
        let (tx, mut rest) = bytes.split_first_chunk()?;
        let header = prost::decode_length_delimiter(&mut rest).ok()?;
        let (body, rest) = rest.split_at_checked(header / 2)?;
        let bytes = &bytes[..bytes.len() - rest.len()];
        Some(Self { tx: TxId::from_le_bytes(*tx), settles: header % 2 == 1, bytes, body })
    }

    pub fn outcome(self) -> Result<Outcome, StoreError> {
        self.decode()
    }

    pub fn record(self) -> Result<Record, StoreError> {
        let change = if self.settles {
            Some(Change::Settled(self.decode()?))
        } else {
            self.decode::<Record>()?.change
        };
        Ok(Record { tx: self.tx, change })
    }

    fn decode<M: Message + Default>(self) -> Result<M, StoreError> {
        M::decode(self.body).map_err(|error| {
            StoreError::Damaged(format!("a record of transaction {} cannot be read: {error}", self.tx))
        })
    }
}

/// The entries that `bytes` consists of.
pub(super) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, StoreError>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| {
            let entry = Entry::first_of(bytes);
            bytes = entry.map_or(&[], |entry| &bytes[entry.bytes.len()..]);
            entry.ok_or_else(|| StoreError::Damaged("a record is cut short".into()))
        })
    })
}

/// Appends `records` to `bytes`, as the embedded store's files hold them.
pub fn encode_records(records: &[Record], bytes: &mut Vec<u8>) {
    const ROOMY: &str = "a Vec grows";
    for Record { tx, change } in records {
        bytes.extend_from_slice(&tx.to_le_bytes());
        match change {
            Some(Change::Settled(outcome)) => {
                prost::encode_length_delimiter(outcome.encoded_len() * 2 + 1, bytes).expect(ROOMY);
                outcome.encode(bytes).expect(ROOMY);
            }
            Some(change) => {
                prost::encode_length_delimiter(change.encoded_len() * 2, bytes).expect(ROOMY);
                change.encode(bytes);
            }
            None => bytes.push(0),
        }
    }
}

/// The reverse of [`encode_records`]. It checks no checksum: the files have those.
pub fn decode_records(bytes: &[u8]) -> Result<Vec<Record>, StoreError> {
    entries(bytes).map(|entry| entry?.record()).collect()
}
