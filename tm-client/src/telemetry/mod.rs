//! The client's metrics and spans. No label and no field holds SQL text, a key or a row value.

pub(crate) mod meters;
#[cfg(feature = "opentelemetry")]
mod parentage;
pub(crate) mod spans;

/// Without the feature, a span has no identity outside its process.
#[cfg(not(feature = "opentelemetry"))]
mod parentage {
    use http::HeaderMap;
    use tracing::Span;

    pub fn write_headers(_: &Span, _: &mut HeaderMap) {}
    pub fn follow_headers(_: &Span, _: &HeaderMap) {}
    pub fn follow_traceparent(_: &Span, _: &str) {}
    pub fn mark_failed(_: &Span) {}
    pub fn current_traceparent() -> String {
        String::new()
    }
}

use std::time::Instant;

pub(crate) use parentage::{current_traceparent, mark_failed};
use tracing::Span;

use crate::Progress;

/// What the owner of a transaction last knew of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    NotBegun,
    /// It was never decided, which rolls it back.
    Dropped,
    /// It was left open, for a later owner.
    Suspended,
    Unknown,
    Committed,
    Undo(Progress),
}

impl Outcome {
    fn as_str(self) -> &'static str {
        match self {
            Self::NotBegun => "not_begun",
            Self::Dropped => "dropped",
            Self::Suspended => "suspended",
            Self::Unknown => "unknown",
            Self::Committed => "committed",
            Self::Undo(Progress::Done) => "rolled_back",
            Self::Undo(Progress::UnderWay | Progress::Unconfirmed) => "rolling_back",
            Self::Undo(Progress::NeedsAttention) => "needs_attention",
            Self::Undo(Progress::Resolved) => "resolved",
        }
    }
}

/// Follows one transaction at its owner, and reports it when dropped, so that no ending is missed.
pub(crate) struct Watch {
    pub span: Span,
    pub outcome: Outcome,
    began: Instant,
}

impl Watch {
    pub fn start(name: &str) -> Self {
        Self { span: spans::transaction(name), outcome: Outcome::NotBegun, began: Instant::now() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        meters::transaction(self.outcome, self.began.elapsed());
        let failed = !matches!(self.outcome, Outcome::Committed | Outcome::Suspended);
        spans::conclude(&self.span, self.outcome.as_str(), failed);
    }
}
