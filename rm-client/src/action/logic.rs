//! A TCC action or a saga step, as the code that serves both sees it.

use std::{fmt::Display, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use tutti_proto::{
    Xid,
    v1::{Action, Mode, Order, Verdict},
};
use tutti_tm::{Client, participant::Serving};
use uuid::Uuid;

use super::{
    CallError, Step, Target,
    payload::{self, Payload},
    registration::Branch,
};
use crate::{
    orders::{self, Work},
    phase_two::Ending,
};

/// Half of the time after which a coordinator sends an unanswered order again.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Logic: Send + Sync + 'static {
    const NAME: &str;
    const MODE: Mode;
    const TIMEOUT: Duration;
    type On: Target;
    type Args: Serialize + DeserializeOwned + Send + Sync + 'static;
    type Output: Serialize + DeserializeOwned + Send + Sync + 'static;
    type Error: Display + Send + 'static;

    fn start(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
    ) -> impl Future<Output = Result<Self::Output, Self::Error>> + Send;

    fn confirm(
        &self,
        _step: &mut Step<Self::On>,
        _args: &Self::Args,
        _output: &Self::Output,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async { Ok(()) }
    }

    fn undo(
        &self,
        step: &mut Step<Self::On>,
        args: &Self::Args,
        output: Option<&Self::Output>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    fn only_forgets(action: Action) -> bool {
        action == Action::Forget || (action == Action::Commit && Self::MODE == Mode::Saga)
    }

    fn encode(args: &Self::Args, output: Option<&Self::Output>) -> Result<Bytes, CallError<Self::Error>> {
        payload::encode(Self::NAME, args, output)
    }
}

pub(super) type Called<L> = Result<<L as Logic>::Output, CallError<<L as Logic>::Error>>;
type Transaction<L> = <<L as Logic>::On as super::step::Holds>::Transaction;

/// Runs the user's first phase, and hands its local transaction back.
pub(super) async fn start<L: Logic>(
    logic: &L,
    transaction: Transaction<L>,
    branch: &Branch,
    args: &L::Args,
) -> (Called<L>, Transaction<L>) {
    let mut step = Step { transaction, xid: branch.context.xid().clone(), id: branch.id, phase: "do" };
    let run = tokio::time::timeout(L::TIMEOUT, caught(async { logic.start(&mut step, args).await }));
    (tutti_tm::local(run).await.unwrap_or(Err(CallError::TimedOut(L::TIMEOUT))), step.transaction)
}

/// Runs the user's handler for an order to commit or roll back, and hands its local transaction back.
pub(super) async fn finish<L: Logic>(
    logic: &L,
    transaction: Transaction<L>,
    id: Uuid,
    order: &Order,
) -> (Ending, Transaction<L>) {
    let (xid, Payload { args, output, .. }) = match read::<L::Args, L::Output>(order) {
        Ok(read) => read,
        Err(ending) => return (ending, transaction),
    };
    let commits = order.action() == Action::Commit;
    let mut step = Step { transaction, xid, id, phase: if commits { "confirm" } else { "undo" } };
    let ending = match (commits, output.as_ref()) {
        (true, Some(output)) => handled(async { logic.confirm(&mut step, &args, output).await }).await,
        (true, None) => Ending::stopped("the output of its try was not stored".into()),
        (false, output) => handled(async { logic.undo(&mut step, &args, output).await }).await,
    };
    (ending, step.transaction)
}

pub(super) fn read<A: DeserializeOwned, O: DeserializeOwned>(
    order: &Order,
) -> Result<(Xid, Payload<A, O>), Ending> {
    let xid = order.xid.parse::<Xid>().map_err(|error| Ending::retry(error.to_string()))?;
    Ok((xid, payload::decode(&order.payload)?))
}

/// Judges a handler of phase two. Its own words may hold a user's data, so only operators get them.
pub(super) async fn handled<E: Display>(handler: impl Future<Output = Result<(), E>>) -> Ending {
    match caught(handler).await {
        Ok(()) => Verdict::Done.into(),
        Err(CallError::Panicked(message)) => Ending::retry("the handler panicked".into()).detailed(message),
        Err(error) => Ending::retry("the handler returned an error".into()).detailed(format!("{error:#}")),
    }
}

async fn caught<T, E>(handler: impl Future<Output = Result<T, E>>) -> Result<T, CallError<E>> {
    match AssertUnwindSafe(handler).catch_unwind().await {
        Ok(result) => result.map_err(CallError::Failed),
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(CallError::Panicked(text.unwrap_or("it gave no message").to_owned()))
        }
    }
}

/// Phase one, with or without a database.
pub(super) trait Caller<L: Logic>: Send + Sync {
    fn call(self: Arc<Self>, branch: &Branch, args: L::Args) -> BoxFuture<'_, Called<L>>;
}

/// An action or a step that is on offer.
pub(super) struct Served<L: Logic> {
    pub resource: String,
    caller: Arc<dyn Caller<L>>,
    _serving: Serving,
}

impl<L: Logic> Served<L> {
    pub fn new(client: &Client, resource: String, server: impl Caller<L> + Work) -> Arc<Self> {
        let server = Arc::new(server);
        Arc::new(Self {
            _serving: orders::serve(client, &resource, server.clone()),
            resource,
            caller: server,
        })
    }

    pub async fn call(&self, args: L::Args) -> Called<L> {
        let branch = Branch::start(&self.resource, L::MODE)?;
        branch.traced(self.caller.clone().call(&branch, args)).await
    }
}
