//! `Debug` for the messages that hold a transaction's secret, which must not reach a log.

use std::fmt;

use crate::v1::{Begun, CommitRequest, RollbackRequest};

macro_rules! debug_only {
    ($($message:ident { $($field:ident),* })*) => {$(
        impl fmt::Debug for $message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($message))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    )*};
}

debug_only! {
    Begun { xid, timeout_ms }
    CommitRequest { xid }
    RollbackRequest { xid, reason }
}
