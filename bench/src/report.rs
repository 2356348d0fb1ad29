//! Prints results, as a table or as JSON lines.

use std::{path::Path, time::Duration};

use serde::Serialize;

use crate::load::Measurement;

pub struct Report {
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    workload: &'a str,
    system: &'a str,
    #[serde(flatten)]
    result: &'a Measurement,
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
            println!("{disk}\n");
            println!("workload           system  callers  per second    p50 ms    p99 ms  failed  RSS MB");
        }
        Self { json }
    }

    pub fn print(&self, workload: &str, system: &str, result: &Measurement) -> serde_json::Result<()> {
        if self.json {
            println!("{}", serde_json::to_string(&Line { workload, system, result })?);
            return Ok(());
        }
        let Measurement { callers, per_second, p50_ms, p99_ms, failed, rss_mb } = result;
        let rss = rss_mb.map_or("-".into(), |rss| format!("{rss:.0}"));
        println!(
            "{workload:18} {system:6} {callers:8} {per_second:11.0} {p50_ms:9.2} {p99_ms:9.2} {failed:7} {rss:>7}"
        );
        Ok(())
    }
}
