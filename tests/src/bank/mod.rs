//! The bank test: transfers between real processes that are killed, paused and cut off, and then an audit.

mod audit;
mod books;
mod customers;
pub mod drill;
mod external;
mod fenced;
mod gate;
mod leftovers;
mod nemesis;
mod order;
mod process;
mod provider;
mod tables;
mod teller;
mod till;
mod world;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::signal::unix::{SignalKind, signal};

pub use self::teller::{Options as TellerOptions, serve as serve_teller};
use self::{
    books::Books,
    customers::Customers,
    order::ACCOUNTS,
    world::{Plan, World},
};

/// A teller's. It is short, so that outages outlast it and callers are told `unknown`.
const PATIENCE: Duration = Duration::from_millis(1500);

/// The arguments of `tests/run bank`.
#[derive(clap::Args)]
pub struct Options {
    /// How long the transfers and the faults go on
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Chooses the faults and the transfers [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Use these databases; may be repeated
    #[arg(long, value_parser = ["postgres", "postgres15", "mysql", "mariadb", "sqlite"],
          default_values = ["postgres", "mysql", "sqlite"])]
    db: Vec<String>,
    /// Keep the AT writes out of the global transactions, to see the audit fail
    #[arg(long)]
    bare: bool,
    /// Print the servers that the run needs
    #[arg(long, hide = true)]
    list_servers: bool,
}

/// Runs the test, prints what it met, and returns whether every check passed. Await it on the main thread:
/// the kernel ends each child when the thread that started it ends.
pub async fn run(mut options: Options) -> Result<bool> {
    options.db.sort();
    options.db.dedup();
    if options.list_servers {
        options.db.retain(|name| name != "sqlite");
        println!("{}", options.db.join(" "));
        return Ok(true);
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    set_parent_process_death_signal(Some(Signal::TERM))?;
    let folder = tempfile::Builder::new().prefix("tutti-bank.").tempdir()?;
    // Dropping the test ends its processes.
    let passed = tokio::select! {
        passed = Box::pin(test(&options, folder.path())) => passed,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        _ = hangup.recv() => bail!("hung up on"),
    };
    if !matches!(passed, Ok(true)) {
        eprintln!("The processes' logs are in {}", folder.keep().display());
    }
    passed
}

async fn test(options: &Options, folder: &Path) -> Result<bool> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let world = open(options, folder).await.context("the bank did not open")?;
    let customers = Customers::new(&world)?;
    let required = audit::Progress::required_in(options.seconds, &world.kinds());

    let length = Duration::from_secs(options.seconds);
    let faults = nemesis::run(&world, &customers, rng.fork(), length, required);
    let faults = tokio::select! {
        faults = faults => faults?,
        never = customers.trade(rng.fork()) => match never {},
    };
    let progress = customers.progress();
    let unserved = customers.close().await;
    let books = Books::collect(&world, customers.receipts()).await?;

    let checks = audit::Evidence { books: &books, progress, required, unserved }.checks();
    audit::print_tally("faults", faults);
    audit::print_tally("outcomes", books.outcomes());
    audit::print_tally("legs of transfers", books.legs());
    Ok(audit::print_checks(&checks))
}

async fn open(options: &Options, folder: &Path) -> Result<World> {
    // The running program, even if a build has replaced its file.
    let program = format!("/proc/{}/exe", std::process::id()).into();
    let mut world =
        World::new(folder, Plan { program, accounts: ACCOUNTS, patience: PATIENCE, bare: options.bare });
    for name in &options.db {
        world.start_database(name).await.with_context(|| format!("cannot set up {name}"))?;
    }
    world.open().await?;
    Ok(world)
}
