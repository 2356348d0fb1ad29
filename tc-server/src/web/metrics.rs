//! Prometheus metrics. No label's value comes from a client, so the number of series is fixed.

use std::{fmt, time::Duration};

use axum::{extract::State, response::IntoResponse};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};
use tutti_proto::v1::FaultCode;

use super::{Refusal, Shared};
use crate::{
    core::{
        Limits, Stats,
        tally::{BOUNDS, Histogram, Tally},
    },
    node::Flushes,
};

#[derive(Debug)]
struct Snapshot {
    stats: Stats,
    tally: Tally,
    limits: Limits,
    flush_times: Histogram,
    webhook_failures: u64,
    started_ms: u64,
}

pub(super) async fn export(State(web): Shared) -> Result<impl IntoResponse, Refusal> {
    let (stats, tally, limits) = web.node.read(|core| (core.stats(), core.tally(), core.limits().clone()))?;
    let webhook_failures = web.announcer.as_ref().map_or(0, |announcer| announcer.failures());
    let (mut registry, mut text) = (Registry::with_prefix("tutti"), String::new());
    let (flush_times, started_ms) = (web.node.flushes().times, web.started_ms);
    registry.register_collector(Box::new(Snapshot {
        stats,
        tally,
        limits,
        flush_times,
        webhook_failures,
        started_ms,
    }));
    prometheus_text::encode(&mut text, &registry)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.gauges(&mut encoder)?;
        self.counters(&mut encoder)?;
        self.histograms(&mut encoder)
    }
}

impl Snapshot {
    fn gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Self { stats, limits, .. } = self;
        for (name, help, value) in [
            ("open_transactions", "Transactions that are not settled.", stats.open_transactions),
            ("max_open_transactions", "The limit on them.", limits.max_transactions),
            (
                "needs_attention",
                "Transactions with a branch that is stuck or keeps failing.",
                stats.needs_attention,
            ),
            ("locks", "Global locks that are held, reserved or waited for.", stats.locks),
            ("max_locks", "The limit on them.", limits.max_locks),
            ("lock_bytes", "The memory of branches, their locks and waiters.", stats.lock_bytes),
            ("max_lock_bytes", "The limit on it.", limits.max_lock_bytes),
            ("lock_waiters", "Requests waiting for locks.", stats.waiters),
            ("store_backlog", "Records and answers waiting for the store.", stats.backlog),
            ("sessions", "Connected clients.", stats.sessions),
            ("pending_orders", "Phase-two orders that are not answered.", stats.orders),
            ("unserved_orders", "Those for a resource that no client serves.", stats.unserved_orders),
            (
                "start_time_seconds",
                "When the coordinator started, since 1970.",
                (self.started_ms / 1000) as usize,
            ),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))?;
        }
        Ok(())
    }

    fn counters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let tally = &self.tally;
        for (name, help, value) in [
            ("transactions_begun", "Transactions that began.", tally.begun),
            ("branches", "Branches that were registered.", tally.branches),
            ("stuck_branches", "Times that a branch came to need attention.", tally.stuck),
            ("operator_actions", "Actions of operators.", tally.actions),
            ("order_failures", "Phase-two orders that failed or went unanswered.", tally.order_failures),
            ("webhook_failures", "Announcements that were not accepted.", self.webhook_failures),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        let decisions = [
            ("commit", tally.committed),
            ("rollback", tally.rolled_back - tally.timed_out),
            ("timeout", tally.timed_out),
        ];
        let decisions = decisions.map(|(decision, count)| (decision.to_owned(), count));
        let refusals = (0..).zip(tally.refusals).skip(1).filter_map(|(code, count)| {
            Some((
                FaultCode::try_from(code).ok()?.as_str_name().strip_prefix("FAULT_CODE_")?.to_lowercase(),
                count,
            ))
        });
        for (name, help, label, values) in [
            ("decisions", "Transactions that were decided.", "decision", decisions.to_vec()),
            ("refusals", "Requests that the core refused.", "code", refusals.collect()),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (value, count) in values {
                family
                    .encode_family(&[(label, value)])?
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        Ok(())
    }

    fn histograms(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let millisecond = Duration::from_millis(1);
        for (name, help, histogram, unit) in [
            ("transaction_duration_seconds", "From begin to decision.", &self.tally.latency_ms, millisecond),
            ("lock_wait_duration_seconds", "Waits for global locks.", &self.tally.lock_wait_ms, millisecond),
            ("flush_duration_seconds", "Writes to the store.", &self.flush_times, Flushes::UNIT),
        ] {
            let per_second = Duration::from_secs(1).div_duration_f64(unit);
            let bounds = BOUNDS.iter().map(|bound| bound / per_second).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(histogram.counts).collect();
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            metric.encode_histogram::<NoLabelSet>(
                histogram.sum / per_second,
                histogram.count(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}
