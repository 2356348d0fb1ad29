//! Prints results, as a table or as JSON lines.

use std::{mem, path::Path, time::Duration};

use serde::Serialize;

use crate::{load::Measurement, workloads::Timing};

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
        println!("{workload:18} {system:6} {:22} {:9.3} {}", result.name, result.value, result.unit);
        Ok(())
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
