//! Measures workloads on the chosen systems, and keeps the results for comparison.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    load::{Measurement, Plan},
    name,
    report::{Figure, Report},
    results::{IDLE_RSS, LOADED_RSS, Results, START},
    seata::Seata,
    workloads::{
        System, Workload,
        footprint::{self, Footprint},
        on_seata, steady, steps,
    },
};

pub const DURATION: Duration = Duration::from_secs(8);
const STEADY_DURATION: Duration = Duration::from_secs(600);

pub struct Suite {
    systems: Vec<System>,
    /// Replaces each workload's own time.
    duration: Option<Duration>,
    /// Replaces each workload's own numbers of callers.
    callers: Option<u32>,
    seata_footprint: Option<Footprint>,
    pub results: Results,
}

impl Suite {
    pub fn new(systems: Vec<System>, duration: Option<Duration>, callers: Option<u32>) -> Self {
        Self { systems, duration, callers, seata_footprint: None, results: Results::default() }
    }

    pub fn needs_seata(&self, workloads: &[Workload]) -> bool {
        self.systems.contains(&System::Seata)
            && workloads.iter().any(|workload| Workload::TABLE.contains(workload))
    }

    /// Measures all that Seata is in, and ends its JVMs: even idle ones would take CPU from the other systems.
    pub async fn run_seata(&mut self, workloads: &[Workload], warming: Duration) -> Result<()> {
        let is_chosen = |workload: &Workload| {
            workloads.contains(workload)
                || (*workload == Workload::Coordinator && workloads.contains(&Workload::Memory))
        };
        let mut loads: Vec<_> = Workload::TABLE.into_iter().filter(is_chosen).collect();
        loads.retain(|workload| workload.systems().contains(&System::Seata));

        eprintln!("Starting Seata");
        let mut seata = Seata::start().await?;
        self.seata_footprint = Some(seata.footprint);
        if !loads.is_empty() {
            eprintln!("Warming its JVMs for {} s", warming.as_secs());
            on_seata::warm(&mut seata, &loads, warming).await.context("Seata's warm-up failed")?;
        }
        for workload in loads {
            eprintln!("Measuring {} on Seata", name(workload));
            let measure = async |plan| on_seata::measure(&mut seata, workload, plan).await;
            self.best(workload, System::Seata, measure).await?;
        }
        seata.stop().await
    }

    /// Prints a workload for each system that it is for, measuring what is not yet known.
    pub async fn run(&mut self, workload: Workload, report: &mut Report) -> Result<()> {
        if workload == Workload::Steady {
            let callers = self.callers.unwrap_or(workload.callers(System::Tutti)[0]);
            let plan = Plan { callers, duration: self.duration.unwrap_or(STEADY_DURATION) };
            return steady::measure(plan, report).await.context("steady failed");
        }
        if workload == Workload::Steps {
            for cost in steps::measure(self.duration.unwrap_or(DURATION)).await? {
                report.print_cost(&cost)?;
                self.results.costs.push(cost);
            }
        }
        for system in self.systems.clone() {
            if workload.systems().contains(&system) {
                report.print(&name(workload), &name(system), &self.rate(workload, system).await?)?;
            }
            for figure in self.figures(workload, system).await? {
                report.print_system_figure(&name(workload), &name(system), &figure)?;
                self.results.figures.push((system, figure));
            }
        }
        Ok(())
    }

    async fn rate(&mut self, workload: Workload, system: System) -> Result<Measurement> {
        match self.results.rate(workload, system) {
            Some(known) => Ok(known.clone()),
            None => self.best(workload, system, async |plan| workload.measure(system, plan).await).await,
        }
    }

    /// Keeps the result at the best number of callers.
    async fn best(
        &mut self,
        workload: Workload,
        system: System,
        mut measure: impl AsyncFnMut(Plan) -> Result<Measurement>,
    ) -> Result<Measurement> {
        let mut results = Vec::new();
        for callers in self.callers.map_or(workload.callers(system).to_vec(), |callers| vec![callers]) {
            let result =
                Box::pin(measure(Plan { callers, duration: self.duration.unwrap_or(DURATION) })).await;
            results.push(result.with_context(|| format!("{} failed on {}", name(workload), name(system)))?);
        }
        let best = results.into_iter().max_by(|a, b| a.per_second.total_cmp(&b.per_second));
        let best = best.context("there are no callers")?;
        self.results.rates.push((workload, system, best.clone()));
        Ok(best)
    }

    async fn figures(&mut self, workload: Workload, system: System) -> Result<Vec<Figure>> {
        let footprint = match (workload, system) {
            (Workload::Memory | Workload::Start, System::Tutti) => footprint::of_tutti().await?,
            (Workload::Memory | Workload::Start, System::Seata) => {
                self.seata_footprint.context("Seata has not run")?
            }
            _ => return Ok(Vec::new()),
        };
        if workload == Workload::Start {
            return Ok(vec![Figure { name: START, value: footprint.start.as_secs_f64(), unit: "s" }]);
        }
        let loaded = self.rate(Workload::Coordinator, system).await?.rss_mb.context("it has no memory")?;
        Ok(vec![
            Figure { name: IDLE_RSS, value: footprint.idle_rss_mb, unit: "MB" },
            Figure { name: LOADED_RSS, value: loaded, unit: "MB" },
        ])
    }
}
