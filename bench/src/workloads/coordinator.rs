//! The coordinator alone: its branches take locks and get phase-two orders, but have no database.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tutti_proto::{Xid, v1};
use tutti_tm::participant::{Resource, Results, Serving};
use uuid::Uuid;

use crate::{
    load::{self, Load, Measurement, Plan},
    tutti::Tutti,
};

const RESOURCES: [&str; 2] = ["debit", "credit"];

pub async fn measure(plan: Plan) -> Result<Measurement> {
    let (load, _serving) = TwoBranches::start().await?;
    let measurement = load::measure(&load, plan).await?;
    Ok(Measurement { rss_mb: Some(load.tutti.peak_rss_mb()?), ..measurement })
}

/// A resource that has nothing to do in phase two.
#[derive(Default)]
pub struct Empty {
    commits: AtomicU64,
}

impl Resource for Empty {
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results) {
        let commits = orders.iter().filter(|order| order.action() == v1::Action::Commit).count();
        for v1::Order { xid, branch_id, action, .. } in orders {
            let verdict = v1::Verdict::Done.into();
            results.send(v1::OrderResult { xid, branch_id, action, verdict, ..Default::default() });
        }
        self.commits.fetch_add(commits as u64, Relaxed);
    }
}

pub struct TwoBranches {
    pub tutti: Tutti,
    resource: Arc<Empty>,
    next_key: AtomicU64,
    committed: AtomicU64,
}

impl TwoBranches {
    pub async fn start() -> Result<(Arc<Self>, [Serving; 2])> {
        let (tutti, resource) = (Tutti::start().await?, Arc::new(Empty::default()));
        let serving = RESOURCES.map(|name| tutti.client.serve(name, resource.clone()));
        Ok((
            Arc::new(Self { tutti, resource, next_key: AtomicU64::new(0), committed: AtomicU64::new(0) }),
            serving,
        ))
    }

    async fn branches(&self) -> Result<()> {
        let context = tutti_tm::current().context("no transaction")?;
        let key = self.next_key.fetch_add(1, Relaxed);
        for resource in RESOURCES {
            let (xid, branch_id) = (context.xid().to_string(), Uuid::new_v4().as_bytes().to_vec());
            let lock =
                v1::LockSet { table: "accounts".into(), keys: vec![key.to_string()], ..Default::default() };
            let request = v1::RegisterRequest {
                xid: xid.clone(),
                branch_id: branch_id.clone(),
                resource: resource.into(),
                locks: vec![lock],
                ..Default::default()
            };
            context.note_branch();
            context.client().register(request).await?;
            context.client().report(v1::ReportRequest {
                xid,
                branch_id,
                committed: true,
                ..Default::default()
            });
        }
        Ok(())
    }
}

impl Load for TwoBranches {
    type Receipt = Xid;

    async fn transact(&self) -> Result<Xid> {
        let xid = self.tutti.transaction(self.branches()).await?;
        self.committed.fetch_add(1, Relaxed);
        Ok(xid)
    }

    async fn drain(&self, last: Vec<Xid>) -> Result<()> {
        while self.resource.commits.load(Relaxed) < RESOURCES.len() as u64 * self.committed.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.tutti.settled(&last).await
    }
}
