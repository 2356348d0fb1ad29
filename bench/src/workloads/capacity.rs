//! What 100,000 open transactions with 1,000,000 locks take: memory, and time to search and to recover from `kill -9`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tutti_proto::v1;
use tutti_tm::{Client, Error, Options, Transaction};
use uuid::Uuid;

use crate::{report::Figure, tutti::Tutti};

const TRANSACTIONS: usize = 100_000;
const LOCKS_EACH: usize = 10;
const CALLERS: usize = 200;

pub async fn measure() -> Result<Vec<Figure>> {
    let mut tutti = Tutti::start().await?;
    let callers: JoinSet<_> = (0..CALLERS).map(|caller| open_share(tutti.client.clone(), caller)).collect();
    let _open = callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let mut figures = vec![Figure { name: "peak RSS", value: tutti.peak_rss_mb()?, unit: "MB" }];
    let by_row = format!("transactions?table=accounts&key={}", locks(TRANSACTIONS / 2)[0].keys[0]);
    for (name, path) in [
        ("a page of transactions", "transactions"),
        ("a search for a row", &by_row),
        ("a page of locks", "locks"),
    ] {
        let asked = Instant::now();
        tutti.get(&format!("api/v1/{path}")).await?;
        figures.push(Figure { name, value: asked.elapsed().as_secs_f64(), unit: "s" });
    }

    let killed = Instant::now();
    tutti.kill_and_restart().await?;
    let recovery = killed.elapsed();
    for number in (0..TRANSACTIONS).step_by(100) {
        let check = v1::CheckRequest { resource: "db".into(), locks: locks(number), ..Default::default() };
        let answer = tutti.client.check(check).await;
        let is_held =
            matches!(&answer, Err(Error::Refused(fault)) if fault.code() == v1::FaultCode::LockBusy);
        ensure!(is_held, "the locks of transaction {number} were lost: {answer:?}");
    }
    figures.extend([
        Figure { name: "recovery", value: recovery.as_secs_f64(), unit: "s" },
        Figure { name: "peak RSS in recovery", value: tutti.peak_rss_mb()?, unit: "MB" },
    ]);
    Ok(figures)
}

fn locks(number: usize) -> Vec<v1::LockSet> {
    let keys = (0..LOCKS_EACH).map(|key| Uuid::from_u64_pair(number as u64, key as u64).to_string());
    vec![v1::LockSet { table: "public.accounts".into(), keys: keys.collect(), ..Default::default() }]
}

async fn open_share(client: Client, caller: usize) -> Result<Vec<Transaction>> {
    let mut open = Vec::new();
    for number in (caller..TRANSACTIONS).step_by(CALLERS) {
        let tx = client.begin(Options::new("capacity").timeout(Duration::from_secs(3600))).await?;
        let request = v1::RegisterRequest {
            xid: tx.xid().to_string(),
            branch_id: Uuid::new_v4().as_bytes().to_vec(),
            resource: "db".into(),
            locks: locks(number),
            ..Default::default()
        };
        client.register(request).await?;
        open.push(tx);
    }
    Ok(open)
}
