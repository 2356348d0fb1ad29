//! The coordinator's and the transfers' workloads, run by Seata's driver.

use std::time::Duration;

use anyhow::{Result, bail};
use sqlx::{MySql, Postgres};

use super::{
    Workload,
    banks::{Banks, Ledger, Mode},
    databases::{ACCOUNTS, Server},
    transfer::Shape,
};
use crate::{
    load::{Measurement, Plan},
    memory,
    seata::{
        Seata,
        protocol::{Database, Job},
    },
};

/// For each workload in the JVMs' warm-up.
const WARMING_CALLERS: u32 = 4;
const WARMING_CONNECTIONS: u32 = 16;

/// Tutti opens up to this many beside its pool, and Seata's phase two borrows from the pool.
fn phase_two_connections(mode: Mode) -> u32 {
    if mode == Mode::At { 9 } else { 16 }
}

fn job(workload: Workload, callers: u32, databases: Vec<Database>) -> Job {
    let shape = workload.shape();
    Job {
        callers,
        hot: shape == Shape::Hot,
        rollback: shape == Shape::Rollback,
        accounts: ACCOUNTS,
        databases,
    }
}

fn databases<DB: Server>(banks: &Banks<DB>, connections: u32) -> Result<Vec<Database>> {
    banks.sides.iter().map(|bank| Database::new(banks.mode, &bank.url, connections)).collect()
}

/// Runs all the workloads at once, so that none makes the JIT discard what it compiled for another.
pub async fn warm(seata: &mut Seata, workloads: &[Workload], duration: Duration) -> Result<()> {
    let mut jobs = Vec::new();
    if workloads.contains(&Workload::Coordinator) {
        jobs.push(job(Workload::Coordinator, WARMING_CALLERS, Vec::new()));
    }
    let postgres = add_transfers::<Postgres>(workloads, &mut jobs).await?;
    let mysql = add_transfers::<MySql>(workloads, &mut jobs).await?;
    seata.run(&jobs, duration).await?;
    seata.close_pools().await?;
    for banks in postgres {
        banks.remove().await?;
    }
    for banks in mysql {
        banks.remove().await?;
    }
    Ok(())
}

/// Adds a job for each workload on this server, and returns their databases. Each mode has its own, since
/// AT cannot undo a row that another mode has written.
async fn add_transfers<DB: Server>(workloads: &[Workload], jobs: &mut Vec<Job>) -> Result<Vec<Banks<DB>>> {
    let mut all = Vec::new();
    for mode in Mode::ALL {
        let is_here = |workload: &&Workload| workload.server() == DB::SERVER && workload.mode() == mode;
        let here: Vec<_> = workloads.iter().filter(is_here).collect();
        if here.is_empty() {
            continue;
        }
        let banks = Banks::create(mode, 1).await?;
        let databases = databases(&banks, WARMING_CONNECTIONS)?;
        jobs.extend(here.into_iter().map(|&workload| job(workload, WARMING_CALLERS, databases.clone())));
        all.push(banks);
    }
    Ok(all)
}

pub async fn measure(seata: &mut Seata, workload: Workload, plan: Plan) -> Result<Measurement> {
    match workload.server() {
        None => measure_job(seata, job(workload, plan.callers, Vec::new()), plan, &Ledger::new()).await,
        Postgres::SERVER => measure_transfers::<Postgres>(seata, workload, plan).await,
        MySql::SERVER => measure_transfers::<MySql>(seata, workload, plan).await,
        Some(server) => bail!("Seata's driver cannot use {server}"),
    }
}

async fn measure_transfers<DB: Server>(
    seata: &mut Seata,
    workload: Workload,
    plan: Plan,
) -> Result<Measurement> {
    let banks = Banks::<DB>::create(workload.mode(), 1).await?;
    let connections = plan.callers + phase_two_connections(banks.mode);
    let job = job(workload, plan.callers, databases(&banks, connections)?);
    let measurement = measure_job(seata, job, plan, &banks.ledger).await?;
    seata.close_pools().await?;
    banks.check_and_remove(Ok(measurement)).await
}

async fn measure_job(seata: &mut Seata, job: Job, plan: Plan, ledger: &Ledger) -> Result<Measurement> {
    memory::reset_peak(&seata.server)?;
    let jobs = [job];
    let warm_up = seata.run(&jobs, plan.warm_up().duration).await?;
    let measured = seata.run(&jobs, plan.duration).await?;
    warm_up.transfers().chain(measured.transfers()).for_each(|accounts| ledger.record(accounts));
    let measurement = Measurement::new(plan, warm_up.tally(&jobs[0]), measured.tally(&jobs[0]))?;
    Ok(Measurement { rss_mb: Some(memory::peak_rss_mb(&seata.server)?), ..measurement })
}
