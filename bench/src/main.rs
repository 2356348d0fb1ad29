//! Measures Tutti beside Seata and bare sqlx. `bench/run` builds it and starts the databases.

mod chart;
mod disk;
mod load;
mod memory;
mod report;
mod results;
mod seata;
mod suite;
mod targets;
mod tutti;
mod workloads;

use std::{collections::BTreeSet, env, fs::File, io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::{
    report::Report,
    suite::Suite,
    workloads::{System, Workload, wide::Wide},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Tutti beside Seata and bare sqlx.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
struct Options {
    /// What to measure [default: those from `coordinator` to `start`]
    workloads: Vec<Workload>,
    /// The systems to measure
    #[arg(long, value_delimiter = ',', default_value = "tutti,bare,seata")]
    systems: Vec<System>,
    /// Print a JSON line for each result, instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the results in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// How long each measurement lasts, after a warm-up a fifth as long [default: 8, and 600 for `steady`]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: Option<u64>,
    /// How long Seata's JVMs are warmed, once. Less than the default is unfair to them
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u64).range(..=3600))]
    warm_seconds: u64,
    /// Use this many concurrent callers, instead of the workload's own number
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    callers: Option<u32>,
    /// The cases of `wide` to run, such as mysql/upsert-100, sqlite, read-1 or 'insert-*' [default: all]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<String>,
    /// Only name the servers that the workloads need
    #[arg(long, hide = true)]
    list_servers: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let workloads = if options.workloads.is_empty() { &Workload::TABLE[..] } else { &options.workloads };
    let wide = workloads.contains(&Workload::Wide).then(|| Wide::pick(&options.cases)).transpose()?;
    let duration = options.seconds.map(Duration::from_secs);
    let mut suite = Suite::new(options.systems.clone(), duration, options.callers);
    if options.list_servers {
        let mut servers: BTreeSet<_> = workloads.iter().filter_map(|workload| workload.server()).collect();
        servers.extend(wide.iter().flat_map(Wide::servers));
        servers.extend(suite.needs_seata(workloads).then_some("seata"));
        println!("{}", Vec::from_iter(servers).join(" "));
        return Ok(());
    }

    let folder = env::temp_dir();
    let flush =
        disk::flush_latency(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut report = Report::begin(options.json, &folder, flush);
    // A bad path is to fail before the measurements, not after them.
    let create =
        |path: &PathBuf| File::create(path).with_context(|| format!("cannot write {}", path.display()));
    let chart = options.chart.as_ref().map(create).transpose()?;
    if suite.needs_seata(workloads) {
        suite.run_seata(workloads, Duration::from_secs(options.warm_seconds)).await?;
    }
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
    if let Some(wide) = wide {
        wide.run(duration.unwrap_or(suite::DURATION), &mut report).await?;
    }
    report.print_verdicts(&targets::judge(&suite.results));
    if let Some(mut file) = chart {
        file.write_all(chart::draw(&suite.results).as_bytes()).context("cannot write the chart")?;
    }
    Ok(())
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
