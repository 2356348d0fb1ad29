//! An action or a step with no database. The branch is registered first, since nothing else would remember it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, oneshot},
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;
use tutti_proto::v1::{Action, Order, ReportRequest, State, Verdict};
use tutti_tm::{Client, Error};
use uuid::Uuid;

use super::{
    External,
    logic::{self, Called, Caller, Logic, Served},
    registration::{Branch, resource_name},
};
use crate::{
    orders::{Lanes, Work},
    phase_two::Ending,
};

/// How long a process tries to undo a first phase that ended too late: as long as outcomes are kept by default.
const PERSISTENCE: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(5);

struct Unfenced<L> {
    logic: L,
    running: parking_lot::Mutex<HashMap<Uuid, Arc<Mutex<Running>>>>,
}

/// A call of this process's that the coordinator may not know the end of. It is locked while a handler runs.
struct Running {
    /// With the output, once there is one.
    payload: Bytes,
    undone: bool,
}

pub(super) fn serve<L: Logic<On = External>>(client: &Client, logic: L) -> Result<Arc<Served<L>>, Error> {
    let resource = resource_name(L::NAME, L::MODE)?;
    Ok(Served::new(client, resource, Unfenced { logic, running: Default::default() }))
}

impl<L: Logic<On = External>> Unfenced<L> {
    async fn run(
        &self,
        branch: &Branch,
        args: L::Args,
        mut running: OwnedMutexGuard<Running>,
        caller: oneshot::Sender<Called<L>>,
    ) {
        let registered = branch.register(running.payload.clone()).await;
        if let Err(error) = registered.and_then(|()| branch.context.ensure_open()) {
            running.undone = true;
            return drop(caller.send(Err(error.into())));
        }
        let result = logic::start(&self.logic, (), branch, &args).await.0.and_then(|output| {
            running.payload = L::encode(&args, Some(&output))?;
            Ok(output)
        });
        let report = ReportRequest {
            xid: branch.context.xid().as_str().to_owned(),
            branch_id: branch.id.into(),
            committed: result.is_ok(),
            payload: running.payload.clone(),
        };
        // Before any doom, so that a refusal shows that an undo may have come first.
        let stored = branch.context.client().store_report(report.clone()).await;
        let result = result.and_then(|output| Ok(stored.clone().map(|()| output)?));
        if result.is_err() {
            branch.doom("failed, and may have taken effect");
        }
        drop(caller.send(result));
        if let Err(error) = stored {
            branch.context.note_refusal(&error);
            let unlocked = OwnedMutexGuard::mutex(&running).clone();
            drop(running);
            self.make_up(branch, report, &unlocked).await;
        }
    }

    /// The undo may have run elsewhere before the first phase took effect, so it runs again here.
    async fn make_up(&self, branch: &Branch, report: ReportRequest, running: &Mutex<Running>) {
        let (since, mut pause) = (Instant::now(), FIRST_PAUSE);
        let order = Order { xid: report.xid.clone(), action: Action::Rollback.into(), ..Order::default() };
        let mut is_due = None;
        while since.elapsed() < PERSISTENCE {
            if is_due.is_none() {
                is_due = needs_undo(branch, report.clone()).await;
            }
            let undo = timeout(L::TIMEOUT, self.undo_running(branch.id, &order, running));
            match is_due {
                Some(false) => return,
                Some(true) if undo.await.is_ok_and(|ending| ending.is_done()) => return,
                _ => sleep(pause).await,
            }
            pause = (pause * 2).min(MAX_PAUSE);
        }
        let (xid, id) = (order.xid, branch.id);
        tracing::error!(xid, name = L::NAME, %id, "a call ended after its transaction, and may not have been undone");
    }

    async fn undo_running(&self, branch: Uuid, order: &Order, running: &Mutex<Running>) -> Ending {
        let mut running = running.lock().await;
        if running.undone {
            return Verdict::Done.into();
        }
        let order = Order { payload: running.payload.clone(), ..order.clone() };
        let (ending, ()) = logic::finish(&self.logic, (), branch, &order).await;
        running.undone = ending.is_done();
        ending
    }
}

/// Whether the transaction rolls back without knowing how the first phase ended. `None` if that is not known.
async fn needs_undo(branch: &Branch, report: ReportRequest) -> Option<bool> {
    let client = branch.context.client();
    match client.store_report(report).await {
        Ok(()) => Some(false),
        Err(Error::Refused(_)) => match client.status(branch.context.xid()).await.ok()?.state() {
            State::RollingBack | State::RolledBack | State::NeedsAttention | State::Resolved => Some(true),
            State::Committed => Some(false),
            State::Unknown | State::Active => None,
        },
        Err(_) => None,
    }
}

impl<L: Logic<On = External>> Caller<L> for Unfenced<L> {
    fn call(self: Arc<Self>, branch: &Branch, args: L::Args) -> BoxFuture<'_, Called<L>> {
        Box::pin(async move {
            let running = Arc::new(Mutex::new(Running { payload: L::encode(&args, None)?, undone: false }));
            let locked = running.clone().lock_owned().await;
            self.running.lock().insert(branch.id, running);
            let ((caller, result), own) = (oneshot::channel(), branch.clone());
            let task = async move {
                self.run(&own, args, locked, caller).await;
                self.running.lock().remove(&own.id);
            };
            tokio::spawn(tutti_tm::local(task).in_current_span());
            branch.awaited(result).await.map_err(|_| branch.interrupted())?
        })
    }
}

impl<L: Logic<On = External>> Work for Unfenced<L> {
    fn lanes(&self) -> Lanes {
        Lanes::WIDE
    }

    fn timeout(&self) -> Duration {
        L::TIMEOUT
    }

    fn only_forgets(&self, action: Action) -> bool {
        L::only_forgets(action)
    }

    async fn carry_out(&self, branch: Uuid, order: &Order) -> Ending {
        let running = self.running.lock().get(&branch).cloned();
        match (order.action(), running) {
            // Only its stored report, which holds the output, can vouch for the first phase.
            (Action::Probe, _) => Verdict::Absent.into(),
            (Action::List, _) => Verdict::Done.into(),
            (Action::Rollback, Some(running)) => self.undo_running(branch, order, &running).await,
            _ => logic::finish(&self.logic, (), branch, order).await.0,
        }
    }
}
