//! The text by which a suspended transaction is taken up again.

use std::{fmt, str::FromStr};

use tutti_proto::Xid;

use crate::Error;

/// Spelled `tutti1.STATE.SECRET.XID`.
pub(crate) struct Ticket {
    pub xid: Xid,
    pub secret: Vec<u8>,
    /// It must roll back. The process that knew may have ended before it could tell the coordinator.
    pub doomed: bool,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.doomed { "doomed" } else { "open" };
        write!(f, "tutti1.{state}.{}.{}", hex::encode(&self.secret), self.xid)
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // The text holds a secret, so the error does not quote it.
        let invalid = || Error::Usage("this is not a ticket that `Transaction::suspend` gave".into());
        let ["tutti1", state @ ("open" | "doomed"), secret, xid] = Vec::from_iter(text.splitn(4, '.'))[..]
        else {
            return Err(invalid());
        };
        Ok(Self {
            xid: xid.parse().map_err(|_| invalid())?,
            secret: hex::decode(secret).map_err(|_| invalid())?,
            doomed: state == "doomed",
        })
    }
}
