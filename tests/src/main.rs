//! The long suites. `tests/run` builds this and starts their servers.

use std::process::ExitCode;

use clap::Parser;
use tutti_tests::{bank, cases, differential};

#[derive(Parser)]
#[command(bin_name = "tests/run")]
enum Suite {
    /// Rolls back and commits each case in a file, and prints a verdict
    Cases(cases::Options),
    /// Runs random programs through Tutti and through plain sqlx, and compares them
    Differential(differential::Options),
    /// Transfers money between processes that are killed, paused and cut off, and audits the result
    Bank(bank::Options),
    /// One of the bank's services
    #[command(hide = true)]
    Teller(bank::TellerOptions),
    /// The bank's coordinator
    #[command(hide = true)]
    Tutti {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

/// Each suite says whether it passed, or why it could not run.
fn main() -> ExitCode {
    let passed = match Suite::parse() {
        Suite::Cases(options) => on_this_thread(cases::run(options)),
        Suite::Differential(options) => on_this_thread(async { differential::run(options) }),
        Suite::Bank(options) => on_this_thread(bank::run(options)),
        Suite::Teller(options) => bank::serve_teller(options),
        Suite::Tutti { args } => return tutti_tc::cli::run(["tutti".to_owned()].into_iter().chain(args)),
    };
    match passed {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn on_this_thread(suite: impl Future<Output = anyhow::Result<bool>>) -> anyhow::Result<bool> {
    tutti_tests::show_logs();
    tokio::runtime::Runtime::new()?.block_on(suite)
}
