//! The gRPC codec: prost's, with a bound on what one message may unpack into.
//!
//! An empty field takes two bytes on the wire and up to a hundred times that in memory, so a limit on a
//! message's size alone would let it take gigabytes.

use std::{collections::HashMap, marker::PhantomData, sync::LazyLock};

use prost::{
    Message, Name,
    bytes::Buf,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use tonic::{
    Status,
    codec::{self, DecodeBuf},
};
use tonic_prost::ProstEncoder;

use crate::{DESCRIPTORS, MAX_MESSAGE_FIELDS, MAX_MESSAGE_PARTS};

/// Sends `T` and receives `U`.
pub(crate) struct Codec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Name + Default + Send + 'static> codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Name + Default> codec::Decoder for Codec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode(&buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }
}

fn decode<U: Name + Default>(bytes: &[u8]) -> Result<U, Status> {
    // A field takes at least two bytes, so usual messages cannot pass either limit.
    if bytes.len() > 2 * MAX_MESSAGE_PARTS {
        Count::default().add(U::NAME, bytes)?;
    }
    U::decode(bytes).map_err(malformed)
}

fn malformed(cause: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("the message is malformed: {cause}"))
}

/// For each message, the numbers and types of its fields that are messages. None contains itself.
static NESTED: LazyLock<HashMap<String, Vec<(i32, String)>>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(DESCRIPTORS).expect("the build wrote the descriptors").file;
    let messages = files.iter().flat_map(|file| &file.message_type).map(|message| {
        let nested = message.field.iter().filter(|field| field.r#type() == Type::Message);
        let short_name = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        (message.name().to_owned(), nested.map(|f| (f.number(), short_name(f.type_name()))).collect())
    });
    messages.collect()
});

#[derive(Default)]
struct Count {
    parts: usize,
    fields: usize,
}

impl Count {
    fn add(&mut self, message: &str, mut bytes: &[u8]) -> Result<(), Status> {
        let nested = NESTED.get(message).map_or(&[][..], Vec::as_slice);
        self.parts += 1;
        while !bytes.is_empty() {
            let (tag, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            match nested.iter().find(|(number, _)| *number as u32 == tag) {
                Some((_, inner)) if wire_type == WireType::LengthDelimited => {
                    let length = decode_varint(&mut bytes).map_err(malformed)?;
                    let part =
                        bytes.split_off(..length as usize).ok_or_else(|| malformed("it is cut short"))?;
                    self.add(inner, part)?;
                }
                _ => skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).map_err(malformed)?,
            }
            self.fields += 1;
            if self.parts > MAX_MESSAGE_PARTS || self.fields > MAX_MESSAGE_FIELDS {
                return Err(Status::resource_exhausted(format!(
                    "a message may have {MAX_MESSAGE_PARTS} nested messages and {MAX_MESSAGE_FIELDS} fields"
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::{
        MAX_LOCK_KEYS,
        v1::{ClientFrame, LockSet, RegisterRequest, Request, request::Body},
    };

    fn with_keys(keys: usize) -> Vec<u8> {
        let locks = vec![LockSet { keys: vec![String::new(); keys], ..Default::default() }];
        let body = Some(Body::Register(RegisterRequest { locks, ..Default::default() }));
        ClientFrame { requests: vec![Request { id: 1, body }], results: vec![] }.encode_to_vec()
    }

    #[test]
    fn the_most_keys_of_one_request_pass() {
        let bytes = with_keys(MAX_LOCK_KEYS);
        assert_eq!(decode::<ClientFrame>(&bytes).unwrap().encoded_len(), bytes.len());
        assert_eq!(
            decode::<ClientFrame>(&bytes[..bytes.len() - 1]).unwrap_err().code(),
            Code::InvalidArgument
        );
    }

    #[test]
    fn a_message_of_countless_empty_fields_is_refused_before_it_is_unpacked() {
        let empty_requests = [0x0a, 0].repeat(60_000_000);
        for bytes in [empty_requests, with_keys(MAX_MESSAGE_FIELDS)] {
            assert_eq!(decode::<ClientFrame>(&bytes).unwrap_err().code(), Code::ResourceExhausted);
        }
    }
}
