//! Spans. Each names its XID, and so do the log lines inside it.

use foldhash::HashMap;
use http::HeaderMap;
use parking_lot::Mutex;
use tracing::{Span, field::Empty, level_filters::LevelFilter};
use tutti_proto::{
    Xid,
    v1::{Action, Mode, Order, OrderResult, Verdict},
};

use super::{meters::word, parentage};

/// A span at `info`. With no subscriber, sqlx's features would have `tracing` make `log` lines of it instead.
macro_rules! span {
    ($($arguments:tt)*) => {
        if LevelFilter::current() >= LevelFilter::INFO { tracing::info_span!($($arguments)*) } else { Span::none() }
    };
}

/// The value of `otel.kind`, which would only clutter the logs of those who export nothing.
fn kind(kind: &str) -> Option<&str> {
    cfg!(feature = "opentelemetry").then_some(kind)
}

/// The XID is recorded once the coordinator has given it.
pub fn transaction(name: &str) -> Span {
    span!("transaction", name, xid = Empty, outcome = Empty)
}

/// A call to another service, which `headers` are told of.
pub fn call(xid: &Xid, callee: &str, headers: &mut HeaderMap) -> Span {
    let span = span!("call", xid = xid.as_str(), callee, otel.kind = kind("client"));
    parentage::write_headers(&span, headers);
    span
}

/// Work in another process's transaction, which may have come with a request's `headers`.
pub fn join(xid: &Xid, headers: Option<&HeaderMap>) -> Span {
    let span = span!("join", xid = xid.as_str(), otel.kind = headers.and(kind("server")));
    if let Some(headers) = headers {
        parentage::follow_headers(&span, headers);
    }
    span
}

pub fn branch(xid: &Xid, resource: &str, mode: Mode) -> Span {
    span!("branch", xid = xid.as_str(), resource, mode = word(mode.as_str_name(), "MODE_"), outcome = Empty)
}

/// A local write has no `xid`.
pub fn lock_wait(xid: &str, resource: &str) -> Span {
    span!("lock_wait", xid = Some(xid).filter(|xid| !xid.is_empty()), resource, outcome = Empty)
}

fn phase_two(order: &Order) -> Span {
    let span = span!(
        parent: None,
        "phase_two",
        xid = order.xid,
        resource = order.resource,
        action = word(order.action().as_str_name(), "ACTION_"),
        outcome = Empty,
    );
    parentage::follow_traceparent(&span, &order.trace);
    span
}

pub fn conclude(span: &Span, outcome: &str, failed: bool) {
    if span.is_disabled() {
        return;
    }
    // An exported span ends when it was last left.
    let _entered = span.enter();
    span.record("outcome", outcome);
    if failed {
        parentage::mark_failed(span);
    }
}

/// The spans of one batch of orders, by action and branch. Each lasts until its order is answered.
pub struct OrderSpans(Mutex<HashMap<(i32, Vec<u8>), Span>>);

impl OrderSpans {
    pub fn open(orders: &[Order]) -> Self {
        let spans = orders.iter().filter(|order| order.action() != Action::List).filter_map(|order| {
            let span = phase_two(order);
            (!span.is_disabled()).then(|| ((order.action, order.branch_id.clone()), span))
        });
        Self(Mutex::new(spans.collect()))
    }

    pub fn get(&self, order: &Order) -> Span {
        self.0.lock().get(&(order.action, order.branch_id.clone())).cloned().unwrap_or_else(Span::none)
    }

    pub fn close(&self, result: &OrderResult) {
        let span = match &mut *self.0.lock() {
            spans if spans.is_empty() => None,
            spans => spans.remove(&(result.action, result.branch_id.clone())),
        };
        if let Some(span) = span {
            let failed = matches!(result.verdict(), Verdict::Retry | Verdict::Stuck);
            conclude(&span, &word(result.verdict().as_str_name(), "VERDICT_"), failed);
        }
    }
}
