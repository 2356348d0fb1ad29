//! Builds `ClientFrame`s from parts that were encoded once, so that keeping a request for a resend
//! costs no copy of its keys. In protobuf, a message is the concatenation of its fields.

use bytes::BufMut;
use prost::{
    Message,
    encoding::{self, WireType},
};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, EncodeBuf, Encoder},
};
use tonic_prost::ProstDecoder;
use tutti_proto::{
    MAX_MESSAGE_BYTES,
    v1::{self, request},
};

use crate::Error;

const FRAME_REQUESTS: u32 = 1;
const FRAME_RESULTS: u32 = 2;
const REQUEST_ID: u32 = 1;

/// A frame is closed once it is this big. Its last part may be of any size.
pub const FRAME_BYTES: usize = 256 << 10;

/// The largest request that fits in a frame after anything else.
const MAX_REQUEST_BYTES: usize = MAX_MESSAGE_BYTES - 2 * FRAME_BYTES;

/// The most rows and columns in one result, well within what the coordinator unpacks from one message.
const MAX_RESULT_PARTS: usize = 50_000;

/// Encodes a `Request` without its id. One that is too big would end every session that it is sent on.
pub fn body(body: &request::Body) -> Result<Vec<u8>, Error> {
    body.check_lock_count().map_err(Error::Refused)?;
    let size = body.encoded_len();
    if size > MAX_REQUEST_BYTES {
        let message = format!("a request of {size} bytes is over the limit of {MAX_REQUEST_BYTES}");
        return Err(Error::Refused(v1::Fault::new(v1::FaultCode::Limit, message)));
    }
    let mut bytes = Vec::with_capacity(size);
    body.encode(&mut bytes);
    Ok(bytes)
}

/// Appends an encoded body to a frame, as the request `id`.
pub fn put_request(frame: &mut Vec<u8>, id: u64, body: &[u8]) {
    encoding::encode_key(FRAME_REQUESTS, WireType::LengthDelimited, frame);
    encoding::encode_varint((encoding::uint64::encoded_len(REQUEST_ID, &id) + body.len()) as u64, frame);
    encoding::uint64::encode(REQUEST_ID, &id, frame);
    frame.extend_from_slice(body);
}

/// Encodes a result, ready to be appended to a frame. One that is too big loses its last rows and keeps its
/// verdict, or its order would come again for ever and end a session each time.
pub fn result(mut result: v1::OrderResult) -> Vec<u8> {
    result.message.truncate(result.message.floor_char_boundary(FRAME_BYTES));
    let (mut parts, mut size) = (0, 0);
    let fitting = result.conflicts.iter().take_while(|row| {
        (parts, size) = (parts + 1 + row.columns.len(), size + row.encoded_len());
        parts <= MAX_RESULT_PARTS && size <= MAX_REQUEST_BYTES / 2
    });
    let fitting = fitting.count();
    result.more_conflicts += result.conflicts.drain(fitting..).len() as u64;
    let mut bytes = Vec::with_capacity(encoding::message::encoded_len(FRAME_RESULTS, &result));
    encoding::message::encode(FRAME_RESULTS, &result, &mut bytes);
    bytes
}

/// Sends encoded frames, and receives `ServerFrame`s.
pub struct FrameCodec;

impl Codec for FrameCodec {
    type Encode = Vec<u8>;
    type Decode = v1::ServerFrame;
    type Encoder = Self;
    type Decoder = ProstDecoder<v1::ServerFrame>;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::default())
    }
}

impl Encoder for FrameCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, frame: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&frame);
        Ok(())
    }
}
