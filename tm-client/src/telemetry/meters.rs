//! Metrics, through the `metrics` facade.
//!
//! Where every transaction passes, the usual labels are spelt out. The macros then build their key at compile
//! time, and allocate nothing.

use std::time::Duration;

use metrics::{Gauge, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tutti_proto::v1::{Action, Mode, Verdict};

use super::Outcome;
use crate::Error;

/// Also shows a client that has never connected.
pub fn describe() {
    describe_histogram!(
        "tutti_client_transaction_duration_seconds",
        Unit::Seconds,
        "Global transactions that this process owned, from begin to their outcome."
    );
    describe_histogram!(
        "tutti_client_lock_wait_duration_seconds",
        Unit::Seconds,
        "Waits in the coordinator's queue for global locks."
    );
    describe_counter!("tutti_client_branches_total", "Branches that were registered.");
    describe_counter!("tutti_client_request_failures_total", "Requests that were refused or not answered.");
    describe_counter!("tutti_client_orders_total", "Phase-two orders that were answered.");
    describe_counter!("tutti_client_reconnects_total", "Sessions that opened after an outage.");
    describe_gauge!("tutti_client_connections", "Open sessions with a coordinator.");
    gauge!("tutti_client_connections").increment(0);
    counter!("tutti_client_reconnects_total").increment(0);
}

pub fn transaction(outcome: Outcome, took: Duration) {
    match outcome {
        Outcome::Committed => {
            histogram!("tutti_client_transaction_duration_seconds", "outcome" => "committed")
        }
        _ => histogram!("tutti_client_transaction_duration_seconds", "outcome" => outcome.as_str()),
    }
    .record(took);
}

pub fn branch(mode: Mode) {
    match mode {
        Mode::At => counter!("tutti_client_branches_total", "mode" => "at"),
        _ => counter!("tutti_client_branches_total", "mode" => word(mode.as_str_name(), "MODE_")),
    }
    .increment(1);
}

pub fn lock_wait(took: Duration) {
    histogram!("tutti_client_lock_wait_duration_seconds").record(took);
}

pub fn request_failure(error: &Error) {
    counter!("tutti_client_request_failures_total", "cause" => cause(error)).increment(1);
}

/// One of a few words for `error`, with none of its text.
pub fn cause(error: &Error) -> String {
    match error {
        Error::Refused(fault) => word(fault.code().as_str_name(), "FAULT_CODE_"),
        Error::Unreachable(_) => "unreachable".into(),
        Error::Unauthenticated(_) => "unauthenticated".into(),
        Error::Closed { .. } | Error::Protocol(_) | Error::Usage(_) => "other".into(),
    }
}

pub fn order(action: Action, verdict: Verdict) {
    match (action, verdict) {
        (Action::Commit, Verdict::Done) => {
            counter!("tutti_client_orders_total", "action" => "commit", "verdict" => "done")
        }
        _ => counter!(
            "tutti_client_orders_total",
            "action" => word(action.as_str_name(), "ACTION_"),
            "verdict" => word(verdict.as_str_name(), "VERDICT_"),
        ),
    }
    .increment(1);
}

/// The name of a protobuf enum's value, as a label has it.
pub(super) fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_ascii_lowercase()
}

/// Counts as an open session until it is dropped.
pub struct Connected(Gauge);

impl Connected {
    pub fn new(after_outage: bool) -> Self {
        counter!("tutti_client_reconnects_total").increment(after_outage.into());
        // Kept, so that a recorder that comes later does not see only the decrement.
        let connections = gauge!("tutti_client_connections");
        connections.increment(1);
        Self(connections)
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
