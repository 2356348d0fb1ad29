//! The long suites. `tests/run` builds this and starts their servers.

use std::process::ExitCode;

use clap::Parser;
use tutti_tests::{cases, differential};

#[derive(Parser)]
#[command(bin_name = "tests/run")]
enum Suite {
    /// Rolls back and commits each case in a file, and prints a verdict
    Cases(cases::Options),
    /// Runs random programs through Tutti and through plain sqlx, and compares them
    Differential(differential::Options),
}

/// Each suite says whether it passed, or why it could not run.
#[tokio::main]
async fn main() -> ExitCode {
    tutti_tests::show_logs();
    let passed = match Suite::parse() {
        Suite::Cases(options) => cases::run(options).await,
        Suite::Differential(options) => differential::run(options),
    };
    match passed {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
