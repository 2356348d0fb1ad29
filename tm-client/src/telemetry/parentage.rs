//! Ties spans to their parents in other processes, by W3C Trace Context.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

type Fields = HashMap<String, String>;

/// Empty unless an OpenTelemetry layer sees `span`.
fn fields_of(span: &Span) -> Fields {
    let mut fields = Fields::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut fields);
    fields
}

fn follow(span: &Span, fields: &Fields) {
    let trace = |context: &Context| context.span().span_context().trace_id();
    let here = Context::current();
    let remote = TraceContextPropagator::new().extract_with_context(&here, fields);
    // If they are the same, the user's own layer has followed the caller, and its span is the nearer parent.
    if trace(&remote) != trace(&here) {
        // It fails only if no OpenTelemetry layer sees the span.
        let _ = span.set_parent(remote);
    }
}

/// Names `span` as the callee's parent, unless the user has named one.
pub fn write_headers(span: &Span, headers: &mut HeaderMap) {
    if span.is_disabled() || headers.contains_key(PARENT) {
        return;
    }
    for (name, value) in fields_of(span).into_iter().filter(|(_, value)| !value.is_empty()) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.insert(name, value);
        }
    }
}

pub fn follow_headers(span: &Span, headers: &HeaderMap) {
    if !span.is_disabled() {
        let field = |name: &str| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned()));
        follow(span, &[PARENT, STATE].into_iter().filter_map(field).collect());
    }
}

pub fn current_traceparent() -> String {
    let span = Span::current();
    if span.is_disabled() { String::new() } else { fields_of(&span).remove(PARENT).unwrap_or_default() }
}

pub fn follow_traceparent(span: &Span, traceparent: &str) {
    if !span.is_disabled() {
        follow(span, &Fields::from([(PARENT.to_owned(), traceparent.to_owned())]));
    }
}

pub fn mark_failed(span: &Span) {
    span.set_status(Status::error(""));
}
