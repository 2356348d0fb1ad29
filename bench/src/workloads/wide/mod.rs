//! Many kinds of work, each timed briefly from one caller, through Tutti and on bare sqlx.

mod cases;
mod database;
mod orm;
mod relay;
mod shop;
mod site;
mod unary;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::cases::{Case, Route};
use crate::report::Report;

/// A case runs for this part of `--seconds`, so that all of them take about three minutes.
const SHARE: f64 = 0.2;

/// The time of one operation.
#[derive(Serialize)]
pub struct Comparison<'a> {
    pub case: &'a str,
    pub bare_ms: f64,
    pub tutti_ms: f64,
    pub ratio: f64,
}

/// The cases that are to run.
pub struct Wide(Vec<Case>);

impl Wide {
    /// A pattern is a case's whole name, or the part before or after its `/`. A `*` may end it.
    pub fn pick(patterns: &[String]) -> Result<Self> {
        let matches = |pattern: &str, case: &Case| {
            case.name.split('/').chain([&*case.name]).any(|name| match pattern.strip_suffix('*') {
                Some(start) => name.starts_with(start),
                None => name == pattern,
            })
        };
        let mut cases = cases::all();
        for pattern in patterns {
            ensure!(
                cases.iter().any(|case| matches(pattern, case)),
                "no case is named {pattern}; there are {}",
                cases.iter().map(|case| &*case.name).collect::<Vec<_>>().join(", ")
            );
        }
        cases.retain(|case| patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, case)));
        Ok(Self(cases))
    }

    /// The servers that they need, by their names in `tests/servers.sh`.
    pub fn servers(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|case| case.engine.server())
    }

    pub async fn run(&self, duration: Duration, report: &mut Report) -> Result<()> {
        let duration = duration.mul_f64(SHARE);
        for case in &self.0 {
            // On the runtime's own threads, as a service's handler would be.
            let times = match case.route {
                Route::Unary => tokio::spawn(unary::compare(duration)),
                _ => tokio::spawn(site::compare(Arc::new(case.clone()), duration)),
            };
            let [bare_ms, tutti_ms] = times.await?.with_context(|| format!("{} failed", case.name))?;
            let ratio = tutti_ms / bare_ms;
            report.print_comparison("wide", &Comparison { case: &case.name, bare_ms, tutti_ms, ratio })?;
        }
        Ok(())
    }
}
