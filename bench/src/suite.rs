//! Measures workloads on the chosen systems, and keeps the results for comparison.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    load::{Measurement, Plan},
    name,
    report::{Figure, Report},
    workloads::{System, Workload, footprint},
};

pub struct Suite {
    pub systems: Vec<System>,
    pub duration: Duration,
    /// Replaces each workload's own numbers of callers.
    pub callers: Option<u32>,
    pub rates: Vec<(Workload, System, Measurement)>,
}

impl Suite {
    /// Measures and prints a workload on each system that it is for.
    pub async fn run(&mut self, workload: Workload, report: &mut Report) -> Result<()> {
        for system in self.systems.clone() {
            let failed = || format!("{} failed on {}", name(workload), name(system));
            if workload.systems().contains(&system) {
                let best = self.best(workload, system).await.with_context(failed)?;
                report.print(&name(workload), &name(system), &best)?;
            }
            for figure in self.figures(workload, system).await.with_context(failed)? {
                report.print_system_figure(&name(workload), &name(system), &figure)?;
            }
        }
        Ok(())
    }

    /// The result at the best number of callers, which is measured once in a run.
    async fn best(&mut self, workload: Workload, system: System) -> Result<Measurement> {
        if let Some((.., known)) = self.rates.iter().find(|rate| (rate.0, rate.1) == (workload, system)) {
            return Ok(known.clone());
        }
        let mut results = Vec::new();
        for callers in self.callers.map_or(workload.callers().to_vec(), |callers| vec![callers]) {
            results.push(workload.measure(system, Plan { callers, duration: self.duration }).await?);
        }
        let best = results.into_iter().max_by(|a, b| a.per_second.total_cmp(&b.per_second));
        let best = best.context("there are no callers")?;
        self.rates.push((workload, system, best.clone()));
        Ok(best)
    }

    async fn figures(&mut self, workload: Workload, system: System) -> Result<Vec<Figure>> {
        if system != System::Tutti || !matches!(workload, Workload::Memory | Workload::Start) {
            return Ok(Vec::new());
        }
        let footprint = footprint::of_tutti().await?;
        if workload == Workload::Start {
            return Ok(vec![Figure {
                name: "until it serves",
                value: footprint.start.as_secs_f64(),
                unit: "s",
            }]);
        }
        let loaded = self.best(Workload::Coordinator, system).await?.rss_mb.context("it has no memory")?;
        Ok(vec![
            Figure { name: "idle RSS", value: footprint.idle_rss_mb, unit: "MB" },
            Figure { name: "peak RSS under load", value: loaded, unit: "MB" },
        ])
    }
}
