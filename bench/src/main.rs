//! Measures Tutti beside the same SQL on bare sqlx. `bench/run` builds it and starts the databases.

mod disk;
mod load;
mod memory;
mod report;
mod suite;
mod tutti;
mod workloads;

use std::{collections::BTreeSet, env, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::{
    report::Report,
    suite::Suite,
    workloads::{System, Workload},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Tutti beside bare sqlx.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
struct Options {
    /// What to measure [default: everything]
    workloads: Vec<Workload>,
    /// The systems to measure
    #[arg(long, value_delimiter = ',', default_value = "tutti,bare")]
    systems: Vec<System>,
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
    let duration = Duration::from_secs(options.seconds);
    let mut suite =
        Suite { systems: options.systems.clone(), duration, callers: options.callers, rates: Vec::new() };
    for &workload in workloads {
        for timing in
            workload.time_statements().await.with_context(|| format!("{} failed", name(workload)))?
        {
            report.print_timing(&name(workload), &timing)?;
        }
        for figure in workload.figures().await.with_context(|| format!("{} failed", name(workload)))? {
            report.print_figure(&name(workload), &figure)?;
        }
        suite.run(workload, &mut report).await?;
    }
    Ok(())
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
