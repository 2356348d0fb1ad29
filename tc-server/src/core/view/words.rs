//! The words for states and actions.

use serde::{Deserialize, Serialize};

/// Defines the enums, whose JSON words are also their `Display` and their values on the command line.
macro_rules! words {
    ($(#[$doc:meta] $name:ident { $(#[$meaning:meta] $variant:ident = $word:literal,)* })*) => {$(
        #[$doc]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $(#[$meaning] #[serde(rename = $word)] $variant,)* }

        impl $name {
            /// Each value, with its word.
            pub const ALL: &[(Self, &str)] = &[$((Self::$variant, $word)),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(Self::ALL[*self as usize].1)
            }
        }
    )*};
}

words! {
    /// Where a transaction stands.
    State {
        /// It is not decided.
        Active = "active",
        /// It has committed.
        Committed = "committed",
        /// Some branch is not undone yet.
        RollingBack = "rolling_back",
        /// Every branch is undone.
        RolledBack = "rolled_back",
        /// A branch waits for an operator, or its handler keeps failing. See [`Summary::committed`](super::Summary::committed).
        NeedsAttention = "needs_attention",
        /// An operator chose what to keep, and the rest is undone.
        Resolved = "resolved",
    }
    /// How a branch is finished.
    Mode {
        /// SQL that is undone from images.
        At = "at",
        /// A try that is confirmed or cancelled.
        Tcc = "tcc",
        /// A step that is compensated.
        Saga = "saga",
        /// A prepared transaction.
        Xa = "xa",
        /// A message that is delivered after the commit.
        Message = "message",
    }
    /// Where a branch stands.
    BranchState {
        /// Its local commit has not been reported.
        Registered = "registered",
        /// It has committed locally, and waits for the decision.
        Ready = "ready",
        /// Its transaction has committed, and its confirm, XA commit or delivery is to come.
        Committing = "committing",
        /// It has committed, or is delivered.
        Committed = "committed",
        /// Its undo is under way, or waits for that of a newer branch.
        Undoing = "undoing",
        /// It waits for an operator.
        Stuck = "stuck",
        /// Its handler keeps failing, and is still retried.
        Failing = "failing",
        /// It is undone, or is a message that is dropped.
        Undone = "undone",
        /// An operator chose what to keep of it, or skipped it.
        Resolved = "resolved",
    }
    /// What happened at a [`Moment`](super::Moment).
    MomentKind {
        /// The transaction began.
        Began = "began",
        /// It waited for a lock.
        Waited = "waited",
        /// A branch was registered.
        Registered = "registered",
        /// A branch committed locally.
        Reported = "reported",
        /// The commit or the rollback was decided.
        Decided = "decided",
        /// An order failed, and was sent again.
        Failed = "failed",
        /// A branch came to need attention.
        Stuck = "stuck",
        /// An operator acted.
        Acted = "acted",
        /// A branch's phase two ended.
        Finished = "finished",
    }
    /// What an operator can do.
    ActionKind {
        /// Roll back a transaction that is not decided.
        RollBack = "roll_back",
        /// Try a difference's order again, forgetting earlier choices; or send failed orders again at once.
        Retry = "retry",
        /// Leave the rows of a difference as they are now, and undo the rest. A branch that is not AT is skipped.
        Keep = "keep",
        /// Put the old values back over the outside change.
        Restore = "restore",
        /// Finish a transaction without a resource that is gone for good.
        Abandon = "abandon",
        /// Delete an orphan's undo rows or fence row.
        Discard = "discard",
    }
}

impl Mode {
    /// The mode that a resource's id names after its last slash, and whether the resource has a database.
    pub fn of_resource(id: &str) -> (Self, bool) {
        let end = id.rsplit_once('/').map_or("", |(_, end)| end);
        let (word, has_uuid) = end.split_once('-').map_or((end, false), |(word, _)| (word, true));
        Self::ALL.iter().find(|(_, it)| *it == word).map_or((Self::At, true), |&(mode, _)| (mode, has_uuid))
    }
}

#[cfg(test)]
mod tests {
    use super::Mode;

    #[test]
    fn a_resource_id_tells_its_mode() {
        let uuid = "0198a2c4-7b1e-4c3a-9d55-0e6f1a2b3c4d";
        for (id, expected) in [
            ("accounts/$", (Mode::At, true)),
            ("saga/tcc/$", (Mode::At, true)),
            ("message", (Mode::At, true)),
            ("accounts/xa-$", (Mode::Xa, true)),
            ("reserve-stock/tcc-$", (Mode::Tcc, true)),
            ("reserve-stock/tcc", (Mode::Tcc, false)),
            ("book/saga-$", (Mode::Saga, true)),
            ("book/saga", (Mode::Saga, false)),
            ("ship/message", (Mode::Message, false)),
        ] {
            assert_eq!(Mode::of_resource(&id.replace('$', uuid)), expected, "{id}");
        }
    }
}
