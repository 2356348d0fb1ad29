//! Measures Tutti beside the same SQL on bare sqlx. `bench/run` builds it and starts the databases.

mod disk;
mod load;
mod report;
mod tutti;
mod workloads;

use std::{collections::BTreeSet, env, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::{load::Plan, report::Report, workloads::Workload};

/// Measures Tutti beside bare sqlx.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
struct Options {
    /// What to measure [default: everything]
    workloads: Vec<Workload>,
    /// Print a JSON line for each result, instead of a table
    #[arg(long)]
    json: bool,
    /// How long each measurement lasts, after a warm-up a fifth as long
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Use this many concurrent callers, instead of the workload's own number
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    callers: Option<u32>,
    /// Only name the database servers that the workloads need
    #[arg(long, hide = true)]
    list_servers: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let workloads =
        if options.workloads.is_empty() { Workload::value_variants() } else { &options.workloads };
    if options.list_servers {
        let servers: BTreeSet<_> = workloads.iter().filter_map(|workload| workload.server()).collect();
        println!("{}", Vec::from_iter(servers).join(" "));
        return Ok(());
    }

    let folder = env::temp_dir();
    let flush =
        disk::flush_latency(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut report = Report::begin(options.json, &folder, flush);
    for &workload in workloads {
        for timing in
            workload.time_statements().await.with_context(|| format!("{} failed", name(workload)))?
        {
            report.print_timing(&name(workload), &timing)?;
        }
        for figure in workload.figures().await.with_context(|| format!("{} failed", name(workload)))? {
            report.print_figure(&name(workload), &figure)?;
        }
        for &system in workload.systems() {
            let mut results = Vec::new();
            for callers in options.callers.map_or(workload.callers().to_vec(), |callers| vec![callers]) {
                let plan = Plan { callers, duration: Duration::from_secs(options.seconds) };
                let result = workload.measure(system, plan).await;
                results
                    .push(result.with_context(|| format!("{} failed on {}", name(workload), name(system)))?);
            }
            if let Some(best) = results.iter().max_by(|a, b| a.per_second.total_cmp(&b.per_second)) {
                report.print(&name(workload), &name(system), best)?;
            }
        }
    }
    Ok(())
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
