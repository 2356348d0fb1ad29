//! Differential property tests: random programs on random schemas, through Tutti and through plain sqlx.
//!
//! A program of one global transaction must give plain sqlx's results and tables, and its rollback the tables
//! of the start. When several interleave, every rollback must succeed. Nothing may be left behind.

mod clauses;
mod dice;
mod link;
mod program;
mod schema;
mod stage;
mod statements;
mod tally;
mod trial;
mod types;

use std::{thread, time::Instant};

use anyhow::Context;
use fastrand::Rng;
use sqlx::{MySql, Postgres, Sqlite};

use self::{
    link::Link,
    program::{Author, Program},
    schema::Schema,
    trial::{Fault, Trial},
};
use crate::{Driver, Host, Kind};
pub use tally::Tally;

const PROGRAMS_PER_SCHEMA: u64 = 50;
/// One interleaving follows this many programs.
const PROGRAMS_PER_INTERLEAVING: u64 = 10;
/// A run ends after this many failures.
const MAX_FAILURES: usize = 8;
const SERVERS: [&str; 5] = ["postgres", "postgres15", "mysql", "mariadb", "sqlite"];

/// The arguments of `tests/run differential`.
#[derive(clap::Args)]
pub struct Options {
    /// How many programs to run on each database; a tenth as many interleavings are added
    programs: u64,
    /// The first schema's seed [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Use only this database; may be repeated
    #[arg(long, value_parser = SERVERS, default_values = SERVERS, hide_default_value = true)]
    db: Vec<String>,
    /// Print the servers that the run needs
    #[arg(long, hide = true)]
    list_servers: bool,
}

/// Runs the programs on every database at once, prints what they met, and returns whether all passed.
pub fn run(options: Options) -> anyhow::Result<bool> {
    if options.list_servers {
        println!(
            "{}",
            options.db.iter().filter(|name| *name != "sqlite").cloned().collect::<Vec<_>>().join(" ")
        );
        return Ok(true);
    }
    let (programs, seed) = (options.programs, options.seed.unwrap_or_else(|| fastrand::u32(..).into()));
    println!("seed {seed}");
    let hosts = [
        Kind::Postgres.into(),
        Host::POSTGRES15,
        Kind::MySql.into(),
        Kind::MariaDb.into(),
        Kind::Sqlite.into(),
    ];
    let spawn = |host: Host| {
        thread::Builder::new().name(host.name.into()).stack_size(16 << 20).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let began = Instant::now();
            let tally = runtime.block_on(explore(host, seed, programs));
            let (passed, failed, took) = (tally.passed, tally.failures.len(), began.elapsed());
            print!(
                "{}{}: {passed} passed, {failed} failed, in {took:.0?}\n{tally}",
                tally.failures.concat(),
                host.name
            );
            tally
        })
    };
    let chosen = hosts.into_iter().filter(|host| options.db.iter().any(|name| name == host.name));
    let threads = chosen.map(spawn).collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
    let (mut passed, mut failed) = (0, 0);
    for thread in threads {
        // A panic has been printed, and ends that database's run.
        let figures = thread.join().map_or((0, 1), |tally| (tally.passed, tally.failures.len()));
        (passed, failed) = (passed + figures.0, failed + figures.1);
    }
    println!("{passed} passed, {failed} failed");
    Ok(failed == 0)
}

/// Runs that many programs on one server. Its schemas have the seeds from `seed` upwards.
pub async fn explore(host: Host, seed: u64, programs: u64) -> Tally {
    match host.kind {
        Kind::Postgres => Box::pin(explore_with::<Postgres>(host, seed, programs)).await,
        Kind::MySql | Kind::MariaDb => Box::pin(explore_with::<MySql>(host, seed, programs)).await,
        Kind::Sqlite => Box::pin(explore_with::<Sqlite>(host, seed, programs)).await,
    }
}

async fn explore_with<DB: Driver<Connection: Link>>(host: Host, first_seed: u64, programs: u64) -> Tally {
    let (mut trial, mut tally) = (Trial::<DB>::new(host).await, Tally::default());
    let postgres18 = host.kind == Kind::Postgres
        && trial.subject.db.int("SELECT current_setting('server_version_num')").await >= 180_000;
    for number in 0..programs.div_ceil(PROGRAMS_PER_SCHEMA) {
        let seed = first_seed.wrapping_add(number);
        let mut rng = Rng::with_seed(seed);
        let mut schema = Schema::random(host.kind, &mut rng);
        trial.open(&mut schema).await;
        let mut author = Author { schema: &schema, postgres18, rng: &mut rng, tables: Vec::new() };
        let mut batch = Vec::new();
        for count in 1..=PROGRAMS_PER_SCHEMA.min(programs - number * PROGRAMS_PER_SCHEMA) {
            batch.push(author.solo());
            batch.extend((count % PROGRAMS_PER_INTERLEAVING == 0).then(|| author.interleaving()));
        }
        for program in batch {
            let Err(fault) = Box::pin(trial.judge(&program, &mut tally)).await else {
                tally.passed += 1;
                continue;
            };
            let report = Box::pin(shrink(&mut trial, schema.clone(), program, fault)).await;
            let again =
                format!("tests/run differential {PROGRAMS_PER_SCHEMA} --seed {seed} --db {}", host.name);
            tally.failures.push(format!("FAILED: {again}\n{report}\n"));
            // The rest of the batch would most likely meet the same fault.
            break;
        }
        trial.close(&schema).await;
        if tally.failures.len() == MAX_FAILURES {
            break;
        }
    }
    tally
}

/// Takes away steps and rows for as long as the same claim fails, and describes what is left.
async fn shrink<DB: Driver<Connection: Link>>(
    trial: &mut Trial<DB>,
    mut schema: Schema,
    mut program: Program,
    mut fault: Fault,
) -> String {
    let claim = fault.claim;
    let still_fails = async |trial: &mut Trial<DB>, program: &Program| {
        Box::pin(trial.judge(program, &mut Tally::default())).await.err().filter(|fault| fault.claim == claim)
    };
    'steps: loop {
        for smaller in program.smaller() {
            if let Some(found) = still_fails(trial, &smaller).await {
                (program, fault) = (smaller, found);
                continue 'steps;
            }
        }
        break;
    }
    for table in (0..schema.tables.len()).rev() {
        let count = schema.tables[table].rows.len();
        for rows in std::iter::once(0..count).chain((0..count).rev().map(|row| row..row + 1)) {
            if rows.end > schema.tables[table].rows.len() {
                continue;
            }
            let mut smaller = schema.clone();
            smaller.tables[table].rows.drain(rows);
            trial.load(&mut smaller).await;
            if let Some(found) = still_fails(trial, &program).await {
                (schema, fault) = (smaller, found);
            }
        }
    }
    let steps = program.to_string();
    let mut report = String::new();
    for table in schema.tables.iter().filter(|table| !table.rows.is_empty() || steps.contains(&table.name)) {
        report += &format!("{};\n", table.ddl);
        if !table.rows.is_empty() {
            report += &format!("{};\n", schema.insert(table, &table.rows));
        }
    }
    format!("{report}{steps}It is not true that {claim}:\n{}\n", fault.detail)
}
