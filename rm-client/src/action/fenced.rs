//! An action or a step on a database: each phase shares a local transaction with the branch's fence row.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use sqlx::Pool;
use tutti_proto::v1::{Action, Order, ReportRequest, Verdict};
use tutti_tm::Client;
use uuid::Uuid;

use super::{
    CallError,
    logic::{self, Called, Caller, Logic, Served},
    registration::{Branch, resource_name},
};
use crate::{
    FenceDatabase,
    branch::REGISTRATION_ALLOWANCE,
    fence::{Fence, Found, Local},
    orders::{Lanes, Work},
    phase_two::Ending,
};

struct Fenced<L, DB: FenceDatabase> {
    logic: L,
    fence: Fence<DB>,
}

pub(super) async fn serve<L: Logic<On = DB>, DB: FenceDatabase>(
    client: &Client,
    pool: Pool<DB>,
    logic: L,
) -> sqlx::Result<Arc<Served<L>>> {
    let name = resource_name(L::NAME, L::MODE).map_err(sqlx::Error::config)?;
    let fence = Fence::open(&pool, &name).await?;
    Ok(Served::new(client, format!("{name}-{}", fence.uuid), Fenced { logic, fence }))
}

impl<L: Logic<On = DB>, DB: FenceDatabase> Fenced<L, DB> {
    /// A process that is cut off holds its fence row no longer than this.
    const IDLE_LIMIT: Duration = L::TIMEOUT.saturating_add(REGISTRATION_ALLOWANCE);

    async fn start(&self, branch: &Branch, args: L::Args) -> Called<L> {
        L::encode(&args, None)?;
        let begin = self.fence.begin(branch.id, branch.context.xid().as_str(), Self::IDLE_LIMIT);
        let local = begin.await.map_err(CallError::Database)?;
        let (result, local) = logic::start(&self.logic, local, branch, &args).await;
        match result.and_then(|output| Ok((L::encode(&args, Some(&output))?, output))) {
            Ok((payload, output)) => {
                branch.detached(register_and_commit(branch.clone(), payload, local)).await?.map(|()| output)
            }
            // Its statement may still be running, and a rollback would wait for that.
            Err(error @ CallError::TimedOut(_)) => Err(error),
            Err(error) => {
                local.rollback().await;
                Err(error)
            }
        }
    }

    async fn finish(&self, branch: Uuid, order: &Order) -> sqlx::Result<Ending> {
        let (found, local) = self.fence.claim(branch, Self::IDLE_LIMIT).await?;
        let (ending, local) = match found {
            Found::Tried => logic::finish(&self.logic, local, branch, order).await,
            _ => (without_handler(found), local),
        };
        match found == Found::Tried && ending.is_done() {
            true => local.commit().await?,
            false => local.rollback().await,
        }
        Ok(ending)
    }
}

async fn register_and_commit<DB: FenceDatabase, E>(
    branch: Branch,
    payload: Bytes,
    local: Local<DB>,
) -> Result<(), CallError<E>> {
    if let Err(error) = branch.register(payload).await {
        local.rollback().await;
        return Err(error.into());
    }
    let result = local.commit().await;
    if result.is_err() {
        branch.doom("was registered, and its local commit was not confirmed");
    }
    branch.context.report(ReportRequest {
        xid: branch.context.xid().as_str().to_owned(),
        branch_id: branch.id.into(),
        committed: result.is_ok(),
        payload: Bytes::new(),
    });
    result.map_err(CallError::Database)
}

fn without_handler(found: Found) -> Ending {
    match found {
        Found::Absent => Verdict::Absent.into(),
        Found::Tried | Found::Finished => Verdict::Done.into(),
        Found::Torn => Ending::stopped(
            "a statement in one of its handlers committed implicitly, so only part of that phase took effect"
                .into(),
        ),
        Found::Newer => Ending::retry("its fence row has a format that this release does not know".into()),
    }
}

impl<L: Logic<On = DB>, DB: FenceDatabase> Caller<L> for Fenced<L, DB> {
    fn call(self: Arc<Self>, branch: &Branch, args: L::Args) -> BoxFuture<'_, Called<L>> {
        Box::pin(async move { self.start(branch, args).await })
    }
}

impl<L: Logic<On = DB>, DB: FenceDatabase> Work for Fenced<L, DB> {
    fn lanes(&self) -> Lanes {
        self.fence.lanes
    }

    fn timeout(&self) -> Duration {
        L::TIMEOUT
    }

    fn only_forgets(&self, action: Action) -> bool {
        L::only_forgets(action)
    }

    async fn carry_out(&self, branch: Uuid, order: &Order) -> Ending {
        let ending = match order.action() {
            Action::List => {
                self.fence.list(branch).await.map(|entries| Ending::from(Verdict::Done).listing(entries))
            }
            Action::Probe => self.fence.look(branch).await.map(|found| match found {
                // That rolls the transaction back, and the order to undo then asks for a person.
                Found::Torn => Verdict::Absent.into(),
                _ => without_handler(found),
            }),
            _ => self.finish(branch, order).await,
        };
        ending.unwrap_or_else(|error| Ending::failed(&error))
    }

    async fn forget(&self, branches: &[Uuid]) -> Ending {
        self.fence
            .forget(branches)
            .await
            .map_or_else(|error| Ending::failed(&error), |()| Verdict::Done.into())
    }
}
