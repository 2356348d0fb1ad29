//! What is stored with a branch: `{"v":1,"args":…}`, and `"output"` once it is known.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use tutti_proto::MAX_PAYLOAD_BYTES;

use super::CallError;
use crate::phase_two::Ending;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "A: Deserialize<'de>, O: Deserialize<'de>"))]
pub(super) struct Payload<A, O> {
    v: u32,
    pub args: A,
    #[serde(
        default = "Option::default",
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    pub output: Option<O>,
}

#[derive(Deserialize)]
struct Heading {
    v: u32,
}

/// An output of `null`, as `()` is, still counts as one.
fn present<'de, D: Deserializer<'de>, O: Deserialize<'de>>(field: D) -> Result<Option<O>, D::Error> {
    O::deserialize(field).map(Some)
}

/// Refuses now what phase two could not read.
pub(super) fn encode<A, O, E>(name: &str, args: &A, output: Option<&O>) -> Result<Bytes, CallError<E>>
where
    A: Serialize + DeserializeOwned,
    O: Serialize + DeserializeOwned,
{
    let what = if output.is_some() { "arguments and output" } else { "arguments" };
    let unfit = |problem: String| CallError::Payload(format!("the {what} of {name} {problem}"));
    let bytes = serde_json::to_vec(&Payload { v: VERSION, args, output })
        .map_err(|error| unfit(format!("cannot be written as JSON: {error}")))?;
    if bytes.len() > MAX_PAYLOAD_BYTES {
        return Err(unfit(format!(
            "take {} bytes as JSON, and the limit is {MAX_PAYLOAD_BYTES}: store the data, and pass its key",
            bytes.len()
        )));
    }
    match serde_json::from_slice::<Payload<A, O>>(&bytes) {
        Ok(_) => Ok(bytes.into()),
        Err(error) => Err(unfit(format!("would not read back from JSON: {error}"))),
    }
}

/// A failure is retried, since an instance of another release may read it. serde's words may quote a value.
pub(super) fn decode<A: DeserializeOwned, O: DeserializeOwned>(
    bytes: &[u8],
) -> Result<Payload<A, O>, Ending> {
    let unreadable = |error: serde_json::Error| {
        Ending::retry("its stored payload does not fit the types of this release".into())
            .detailed(error.to_string())
    };
    match serde_json::from_slice(bytes).map_err(unreadable)? {
        Heading { v: VERSION } => serde_json::from_slice(bytes).map_err(unreadable),
        Heading { v } => Err(Ending::retry(format!(
            "its stored payload has format {v}, and this release knows only {VERSION}"
        ))),
    }
}
