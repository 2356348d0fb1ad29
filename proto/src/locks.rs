//! The limits on the locks of one request, which both ends check.

use crate::{
    MAX_LOCK_KEYS, MAX_LOCK_SETS, at_most,
    v1::{Fault, LockSet, request::Body},
};

impl Body {
    /// Refuses a request that names more locks than a coordinator takes.
    pub fn check_lock_count(&self) -> Result<(), Fault> {
        let sets: &[LockSet] = match self {
            Self::Register(request) => &request.locks,
            Self::Reserve(request) => &request.locks,
            Self::Check(request) => &request.locks,
            _ => return Ok(()),
        };
        at_most(sets.len(), MAX_LOCK_SETS, "lock sets in one request")?;
        at_most(sets.iter().map(|set| set.keys.len()).sum(), MAX_LOCK_KEYS, "lock keys in one request")
    }
}
