//! Begin, one branch and commit: through the unary RPCs, beside the stream.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tonic::transport::Channel;
use tutti_proto::{
    Xid,
    v1::{self, coordinator_client::CoordinatorClient},
};
use uuid::Uuid;

use crate::{
    tutti::Tutti,
    workloads::{
        coordinator::Empty,
        slices::{self, Contest, Side},
    },
};

const RESOURCE: &str = "items";

pub async fn compare(duration: Duration) -> Result<[f64; 2]> {
    let tutti = Tutti::start().await?;
    let _serving = tutti.client.serve(RESOURCE, Arc::new(Empty::default()));
    let unary = CoordinatorClient::new(Channel::from_shared(tutti.url())?.connect().await?);
    slices::compare(&mut Calls { tutti, unary }, duration).await
}

struct Calls {
    tutti: Tutti,
    unary: CoordinatorClient<Channel>,
}

fn branch(xid: &str) -> (v1::RegisterRequest, v1::ReportRequest) {
    let id = Uuid::new_v4();
    let lock = v1::LockSet { table: "items".into(), keys: vec![id.to_string()], ..Default::default() };
    let register = v1::RegisterRequest {
        xid: xid.into(),
        branch_id: id.into(),
        resource: RESOURCE.into(),
        locks: vec![lock],
        ..Default::default()
    };
    (
        register,
        v1::ReportRequest { xid: xid.into(), branch_id: id.into(), committed: true, ..Default::default() },
    )
}

impl Calls {
    async fn on_stream(&self) -> Result<Xid> {
        let body = async {
            let context = tutti_tm::current().context("no transaction")?;
            let (register, report) = branch(context.xid().as_str());
            context.note_branch();
            context.client().register(register).await?;
            context.client().report(report);
            Ok(())
        };
        self.tutti.transaction(body).await
    }

    async fn one_by_one(&mut self) -> Result<Xid> {
        let begin = v1::BeginRequest { name: "bench".into(), timeout_ms: 0 };
        let v1::Begun { xid, secret, .. } = self.unary.begin(begin).await?.into_inner();
        let (register, report) = branch(&xid);
        self.unary.register(register).await?;
        self.unary.report(report).await?;
        self.unary.commit(v1::CommitRequest { xid: xid.clone(), secret }).await?;
        Ok(xid.parse()?)
    }
}

impl Contest for Calls {
    async fn slice(&mut self, side: Side, count: u32) -> Result<Duration> {
        let (start, mut xids) = (Instant::now(), Vec::new());
        for _ in 0..count {
            xids.push(if side == Side::Bare { self.on_stream().await? } else { self.one_by_one().await? });
        }
        let time = start.elapsed();
        self.tutti.settled(&xids).await?;
        Ok(time)
    }
}
