//! Prints results, as a table or as JSON lines.

use std::{mem, path::Path, time::Duration};

use serde::Serialize;

use crate::{
    load::Measurement,
    targets::Verdict,
    workloads::{Timing, steady::Sample, steps::Cost, wide::Comparison},
};

pub struct Report {
    json: bool,
    heading: &'static str,
}

/// A single measurement, such as a size.
#[derive(Serialize)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    pub unit: &'static str,
}

impl Figure {
    pub fn amount(&self) -> String {
        format!("{} {}", rounded(self.value), self.unit)
    }
}

/// Three significant digits or so, with commas between thousands.
pub fn rounded(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let mut digits = format!("{value:.0}");
            for at in (1..digits.len()).rev().skip(2).step_by(3) {
                digits.insert(at, ',');
            }
            digits
        }
    }
}

#[derive(Serialize)]
struct Line<'a, T> {
    workload: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<&'a str>,
    #[serde(flatten)]
    result: &'a T,
}

impl Report {
    pub fn begin(json: bool, folder: &Path, flush: Duration) -> Self {
        if cfg!(debug_assertions) {
            eprintln!("This is a debug build: its figures say nothing about Tutti's speed.");
        }
        let disk = format!("A flush in {} takes {:.3} ms.", folder.display(), flush.as_secs_f64() * 1e3);
        if json {
            eprintln!("{disk}");
        } else {
            println!("{disk}");
        }
        Self { json, heading: "" }
    }

    /// Starts a table, unless the last line was in it.
    fn head(&mut self, heading: &'static str) {
        if mem::replace(&mut self.heading, heading) != heading {
            println!("\n{heading}");
        }
    }

    pub fn print_figure(&mut self, workload: &str, result: &Figure) -> serde_json::Result<()> {
        self.print_system_figure(workload, "tutti", result)
    }

    pub fn print_system_figure(
        &mut self,
        workload: &str,
        system: &str,
        result: &Figure,
    ) -> serde_json::Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(&Line { workload, system: Some(system), result })?);
            return Ok(());
        }
        self.head("workload           system figure");
        println!("{workload:18} {system:6} {:22} {:>9} {}", result.name, rounded(result.value), result.unit);
        Ok(())
    }

    pub fn print_comparison(&mut self, workload: &str, result: &Comparison) -> serde_json::Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(&Line { workload, system: None, result })?);
            return Ok(());
        }
        self.head("case                              bare ms   Tutti ms  x bare");
        let Comparison { case, bare_ms, tutti_ms, ratio } = result;
        println!("{case:30} {bare_ms:10.3} {tutti_ms:10.3} {ratio:7.2}");
        Ok(())
    }

    pub fn print_cost(&mut self, result: &Cost) -> serde_json::Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(&Line { workload: "steps", system: None, result })?);
            return Ok(());
        }
        self.head("case               steps    bare ms   Tutti ms  bare ms/step  Tutti ms/step  x bare");
        let Cost { case, steps, bare_ms, tutti_ms, bare_step_ms, tutti_step_ms, ratio } = result;
        println!(
            "{case:18} {steps:5} {bare_ms:10.3} {tutti_ms:10.3} {bare_step_ms:13.3} {tutti_step_ms:14.3} {ratio:7.2}"
        );
        Ok(())
    }

    pub fn print_sample(&mut self, result: &Sample) -> serde_json::Result<()> {
        if self.json {
            println!(
                "{}",
                serde_json::to_string(&Line { workload: "steady", system: Some("tutti"), result })?
            );
            return Ok(());
        }
        self.head("after s  per second  RSS MB  data MB  undo table MB  dead undo rows");
        let Sample { seconds, per_second, rss_mb, data_mb, undo_mb, dead_rows } = result;
        println!("{seconds:7.1} {per_second:11.0} {rss_mb:7.1} {data_mb:8.1} {undo_mb:14.1} {dead_rows:15}");
        Ok(())
    }

    /// Beside JSON this goes to the standard error, so that every line of the output is a result.
    pub fn print_verdicts(&self, verdicts: &[Verdict]) {
        if verdicts.is_empty() {
            return;
        }
        let mut table = format!("\n{:18} {:38} {:>9}\n", "workload", "target", "measured");
        for Verdict { workload, target, measured, is_met } in verdicts {
            table += &format!(
                "{workload:18} {target:38} {measured:>9}  {}\n",
                if *is_met { "met" } else { "MISSED" }
            );
        }
        if self.json { eprint!("{table}") } else { print!("{table}") }
    }

    pub fn print_timing(&mut self, workload: &str, result: &Timing) -> serde_json::Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(&Line { workload, system: None, result })?);
            return Ok(());
        }
        self.head("workload              rows  plain ms  update ms  x plain    undo ms  x plain");
        let Timing { rows, plain_ms, update_ms, undo_ms, update_ratio, undo_ratio } = result;
        println!(
            "{workload:18} {rows:7} {plain_ms:9.1} {update_ms:10.1} {update_ratio:8.1} {undo_ms:10.1} {undo_ratio:8.1}"
        );
        Ok(())
    }

    pub fn print(&mut self, workload: &str, system: &str, result: &Measurement) -> serde_json::Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(&Line { workload, system: Some(system), result })?);
            return Ok(());
        }
        self.head("workload           system  callers  per second    p50 ms    p99 ms  failed  RSS MB");
        let Measurement { callers, per_second, p50_ms, p99_ms, failed, rss_mb } = result;
        let rss = rss_mb.map_or("-".into(), |rss| format!("{rss:.0}"));
        println!(
            "{workload:18} {system:6} {callers:8} {per_second:11.0} {p50_ms:9.2} {p99_ms:9.2} {failed:7} {rss:>7}"
        );
        Ok(())
    }
}
