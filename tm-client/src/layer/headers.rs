//! What callers and callees tell each other in headers and trailers.

use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use tonic::Code;
use tutti_proto::Xid;

use crate::Error;

/// Seata's header, and a spelling that proxies which drop underscores let through.
static XID_HEADERS: [HeaderName; 2] = [HeaderName::from_static("tx_xid"), HeaderName::from_static("tx-xid")];
static RECEIPT: HeaderName = HeaderName::from_static("tutti-work");

pub fn read_xid(headers: &HeaderMap) -> Result<Option<Xid>, String> {
    let lines = XID_HEADERS.iter().flat_map(|name| headers.get_all(name));
    // A proxy may fold the repeats of a header into one line.
    let mut values =
        lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
    let Some(first) = values.next() else { return Ok(None) };
    if values.any(|other| other != first) {
        return Err("the TX_XID and tx-xid headers, or repeats of one, name different transactions".into());
    }
    match String::from_utf8_lossy(first).parse() {
        Ok(xid) => Ok(Some(xid)),
        Err(error) => Err(format!("the TX_XID or tx-xid header is {error}")),
    }
}

pub fn write_xid(headers: &mut HeaderMap, xid: &Xid) -> Result<(), Error> {
    let value = HeaderValue::from_str(xid.as_str()).map_err(|error| Error::Protocol(error.to_string()))?;
    for name in &XID_HEADERS {
        headers.insert(name, value.clone());
    }
    Ok(())
}

pub fn remove_xid(headers: &mut HeaderMap) {
    for name in &XID_HEADERS {
        headers.remove(name);
    }
}

/// gRPC-Web does not count: it keeps its trailers in the body.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

pub fn grpc_code(headers: &HeaderMap) -> Option<Code> {
    headers.get(tonic::Status::GRPC_STATUS).map(|value| Code::from_bytes(value.as_bytes()))
}

/// What a `JoinLayer` says about the request that it served. Other servers say nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    /// The handler has ended, and neither it nor its callees registered a branch.
    NoBranches,
    /// The handler has ended, and may have branches. If it failed, the coordinator knows.
    Branches,
    /// The handler goes on until the end of the body.
    Running,
    /// The transaction must roll back, and the coordinator could not be told.
    Unmarked,
}

impl Receipt {
    fn as_str(self) -> &'static str {
        match self {
            Self::NoBranches => "none",
            Self::Branches => "branches",
            Self::Running => "running",
            Self::Unmarked => "unmarked",
        }
    }

    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let value = headers.get(&RECEIPT)?;
        let all = [Self::NoBranches, Self::Branches, Self::Running, Self::Unmarked];
        all.into_iter().find(|receipt| value == receipt.as_str())
    }

    pub fn write(self, headers: &mut HeaderMap) {
        headers.insert(&RECEIPT, HeaderValue::from_static(self.as_str()));
    }
}
