//! A seeded simulator for the coordinator: the real core and its recovery, among modelled clients, databases
//! and faults. `docs/simulator.md` describes it.

mod client;
mod coordinator;
mod copy;
mod faults;
mod network;
mod operator;
mod oracle;
mod plant;
mod rm;
mod run;
mod scenario;
mod situations;
mod tasks;
#[cfg(test)]
mod tests;
mod tm;
mod wire;
mod world;

use std::{
    env,
    io::{self, Write},
    ops::Range,
    process::ExitCode,
};

use clap::Parser;

use self::copy::{CoreCopy, Fallible};

/// From this many seeds on, every situation must arise. It is the size of the set that `cargo test` runs.
const QUICK_SEEDS: u64 = 500;
/// From this many seeds on, optimising saves more time than it takes.
const OPTIMISE_FROM: u64 = 5000;
const FAILURES_SHOWN: usize = 20;

/// Runs the coordinator's core among simulated clients, databases and faults, and checks its promises.
#[derive(Parser)]
#[command(name = "tests/run sim", bin_name = "tests/run sim", arg_required_else_help = true)]
struct Arguments {
    /// How many seeds to run.
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// The first seed. Without SEEDS, replays it and prints its trace.
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Plants bugs in a copy of the core, one at a time, and requires that each is caught.
    #[arg(long, conflicts_with_all = ["seeds", "seed"])]
    plant: bool,
    /// Prints only the first seed that fails, and why.
    #[arg(long, hide = true, requires = "seeds")]
    first_failure: bool,
    /// Builds no optimised copy, however many the seeds.
    #[arg(long, hide = true)]
    as_built: bool,
}

fn main() -> ExitCode {
    simulate(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("cannot build a copy of the core: {error}");
        ExitCode::from(2)
    })
}

fn simulate(arguments: Arguments) -> Fallible<ExitCode> {
    let first = arguments.seed.unwrap_or(0);
    let (passed, failed) = match arguments.seeds.map(|count| first..first.saturating_add(count)) {
        Some(seeds) if arguments.first_failure => return Ok(first_failure(seeds)),
        Some(_) if arguments.seeds >= Some(OPTIMISE_FROM) && !arguments.as_built => return run_optimised(),
        Some(seeds) => run_seeds(seeds),
        None if arguments.plant => plant::try_all()?,
        None => replay(first),
    };
    print_to_pager(&format!("{passed} passed, {failed} failed\n"));
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn run_optimised() -> Fallible<ExitCode> {
    eprintln!("Compiling the core and the simulator with optimisation.");
    let copy = CoreCopy::new()?;
    let status = copy.build(true)?.args(env::args_os().skip(1)).status()?;
    Ok(ExitCode::from(u8::from(!status.success())))
}

/// Unlike `print!`, it does not panic when the reader has left.
fn print_to_pager(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}

fn replay(seed: u64) -> (u64, u64) {
    let run = run::run(seed, true);
    print_to_pager(&run.trace.unwrap_or_default());
    if run.violation.is_none() { (1, 0) } else { (0, 1) }
}

fn first_failure(mut seeds: Range<u64>) -> ExitCode {
    if let Some((seed, violation)) = seeds.find_map(|seed| Some((seed, run::run(seed, false).violation?))) {
        println!("{seed} {violation}");
    }
    ExitCode::SUCCESS
}

fn run_seeds(seeds: Range<u64>) -> (u64, u64) {
    let must_reach_all = seeds.end - seeds.start >= QUICK_SEEDS;
    let summary = run::run_all(seeds);
    for (situation, count) in summary.reached.counts() {
        println!("{count:>10}  {situation}");
    }
    println!("{:>10}  steps in all", summary.steps);
    for (seed, violation) in summary.failures.iter().take(FAILURES_SHOWN) {
        println!("FAIL {violation} (replay: tests/run sim --seed {seed})");
    }
    let missed = if must_reach_all { summary.reached.missed() } else { Vec::new() };
    for situation in &missed {
        println!("FAIL never reached: {situation}");
    }
    (summary.passed, (summary.failures.len() + missed.len()) as u64)
}
