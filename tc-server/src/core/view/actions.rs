//! What operators ask for, and have done.

use serde::{Deserialize, Serialize};

use super::{ActionKind, Row};

/// The body of `POST /api/v1/transactions/{xid}/actions`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    /// Any but `discard`.
    pub action: ActionKind,
    /// The [`Difference::id`](super::Difference::id) that was shown. A `retry` without one sends failed orders again.
    pub difference: Option<String>,
    /// For `keep` and `restore`: positions in [`Difference::rows`](super::Difference::rows), from zero. The default is all.
    pub rows: Option<Vec<usize>>,
    /// For `abandon`: the whole id of a resource that no connected service serves.
    pub resource: Option<String>,
    /// Why, in at most 1,024 bytes. Viewers see it.
    pub note: Option<String>,
    /// Who acts. It is stored, as unverified, only where there are no credentials to check.
    pub by: Option<String>,
}

/// The body of `POST /api/v1/orphans/discard`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    /// The resource's whole id.
    pub resource: String,
    /// The [`Orphan::branch`](super::Orphan::branch).
    pub branch: String,
    /// As in [`Action`].
    pub note: Option<String>,
    /// As in [`Action`].
    pub by: Option<String>,
}

/// The query of `GET /api/v1/audit`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// A part of the XID.
    pub xid: Option<String>,
    /// The [`AuditList::next`] of the page before.
    pub after: Option<u64>,
    /// The most to return: 100 by default, and at most 1,000.
    pub limit: Option<usize>,
}

/// A page of what operators have done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditList {
    /// The newest first.
    pub entries: Vec<AuditEntry>,
    /// Set if there is another page.
    pub next: Option<u64>,
}

/// One action of an operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// When.
    pub at_ms: u64,
    /// Who.
    pub operator: String,
    /// What.
    pub action: ActionKind,
    /// The transaction.
    pub xid: String,
    /// Its name.
    pub name: String,
    /// It was a `keep` in a resource that is not AT.
    pub skipped: bool,
    /// The database or handler, if it concerned one.
    pub resource: Option<String>,
    /// Why the branch needed attention.
    pub cause: String,
    /// The operator's own words.
    pub note: String,
    /// That of a branch that was skipped. A row value.
    pub payload: Option<String>,
    /// The rows that it applied to, as they were shown.
    pub rows: Option<Vec<Row>>,
}
