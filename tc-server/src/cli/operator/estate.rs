//! `tutti status` and `tutti resources`.

use super::{Desk, cells};
use crate::{
    cli::failure::Result,
    core::view::{Estate, Overview, Resource, Sample, Service},
};

/// A minute's.
const RATE_SAMPLES: usize = 60;

pub(super) fn status(desk: &Desk) -> Result {
    desk.print(
        &desk.api.get("overview")?,
        |page, Overview { version, started_ms, caller, role, stats, samples, .. }| {
            let recent = &samples[samples.len().saturating_sub(RATE_SAMPLES)..];
            let mean = |rate: fn(&Sample) -> f64| {
                recent.iter().map(rate).fold(0., |sum, it| sum + it) / recent.len().max(1) as f64
            };
            let [commits, rollbacks, waits] =
                [mean(|it| it.committed), mean(|it| it.rolled_back), mean(|it| it.lock_waits)];
            let latency = recent
                .iter()
                .rev()
                .find_map(|it| Some((it.latency_p50_ms?, it.latency_p99_ms?, cells::time(it.at_ms))));
            page.facts([
                (
                    "Coordinator",
                    format!("{} (tutti {version}, since {})", desk.api.url, cells::time(*started_ms)),
                ),
                ("You are", format!("{caller} ({role})")),
                ("Open transactions", stats.open_transactions.to_string()),
                ("Need attention", stats.needs_attention.to_string()),
                ("Locks", format!("{}, with {} waiting", stats.locks, stats.waiters)),
                ("Services", stats.sessions.to_string()),
                (
                    "Phase-two orders",
                    format!("{}, of which {} have no service", stats.orders, stats.unserved_orders),
                ),
                (
                    "Last minute",
                    format!(
                        "{commits:.1} commits, {rollbacks:.1} rollbacks and {waits:.1} lock waits a second"
                    ),
                ),
                (
                    "Latency",
                    latency
                        .map(|(p50, p99, at)| format!("p50 {p50:.1} ms, p99 {p99:.1} ms, at {at}"))
                        .unwrap_or_default(),
                ),
            ]);
            if stats.needs_attention + stats.unserved_orders > 0 {
                page.heading("To see what is held up, run `tutti list --problem`.");
            }
        },
    )
}

pub(super) fn resources(desk: &Desk) -> Result {
    let service = |Service { application, principal, peer, since_ms, resources, .. }: &Service| {
        let resources: Vec<_> = resources.iter().map(|id| cells::resource(id)).collect();
        [
            cells::brief(application),
            principal.clone(),
            peer.clone(),
            cells::time(*since_ms),
            resources.join(", "),
        ]
    };
    let resource = |Resource { id, mode, instances, orders_sent, orders_waiting, .. }: &Resource| {
        [
            id.clone(),
            mode.to_string(),
            instances.to_string(),
            orders_sent.to_string(),
            orders_waiting.to_string(),
        ]
    };
    desk.print(&desk.api.get("resources")?, |page, Estate { services, resources }| {
        if services.is_empty() {
            page.line("No service is connected.");
        } else {
            page.table(["SERVICE", "CREDENTIAL", "FROM", "SINCE", "RESOURCES"], services.iter().map(service));
        }
        if !resources.is_empty() {
            page.line("");
            page.table(
                ["RESOURCE", "MODE", "INSTANCES", "ORDERS SENT", "ORDERS WAITING"],
                resources.iter().map(resource),
            );
        }
    })
}
