//! What one process knows about a global transaction that it takes part in.

use std::{
    any::Any,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tutti_proto::{
    Xid,
    v1::{self, FaultCode, request},
};

use crate::{Client, Error, enlisted::Enlisted};

/// Longer reasons are cut, so that no limit of the coordinator can refuse a rollback.
const MAX_REASON_BYTES: usize = 512;

/// A global transaction, seen from the code that runs in it. Cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Frame>);

/// One function, handler or task in the transaction. Its failure matters only if it has branches.
struct Frame {
    transaction: Arc<Shared>,
    caller: Option<Context>,
    /// It, or something that it called, may have registered a branch.
    branched: AtomicBool,
    failed: AtomicBool,
}

struct Shared {
    xid: Xid,
    client: Client,
    /// Its decision will be sent on `client`.
    owned: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first reason why it must roll back.
    doom: Option<String>,
    doom_acknowledged: bool,
    /// The owner is deciding, or the request that joined has been answered.
    ended: bool,
    /// The coordinator's words, once it has refused work because the transaction is over or unknown.
    over: Option<String>,
    /// How many [`Work`]s there are.
    outstanding: usize,
    /// Work that is open until the end, by resource.
    enlisted: Vec<(String, Arc<dyn Enlisted>)>,
}

impl Context {
    pub(crate) fn new(xid: Xid, client: Client) -> Self {
        Self::frame(Arc::new(Shared { xid, client, owned: false, state: Mutex::default() }), None)
    }

    /// For a transaction that `client` has just begun.
    pub(crate) fn owned(xid: Xid, client: Client) -> Self {
        Self::frame(Arc::new(Shared { xid, client, owned: true, state: Mutex::default() }), None)
    }

    fn frame(transaction: Arc<Shared>, caller: Option<Self>) -> Self {
        Self(Arc::new(Frame { transaction, caller, branched: false.into(), failed: false.into() }))
    }

    /// The transaction's name in headers and at the coordinator.
    pub fn xid(&self) -> &Xid {
        &self.0.transaction.xid
    }

    /// The client that began or joined it.
    pub fn client(&self) -> &Client {
        &self.0.transaction.client
    }

    /// Fails if the transaction has ended or is doomed, as far as this process knows. Sends nothing.
    pub fn ensure_open(&self) -> Result<(), Error> {
        self.check_open(&self.state())
    }

    /// Notes that a branch is about to be registered. From now on, a failure of the function or handler
    /// that holds this context, or of its callers, dooms the transaction.
    pub fn note_branch(&self) {
        for frame in std::iter::successors(Some(self), |context| context.0.caller.as_ref()) {
            frame.0.branched.store(true, SeqCst);
            if frame.0.failed.load(SeqCst) {
                self.doom_now("a write went on after the function that started it had failed");
            }
        }
    }

    /// The work on `resource` that is open in this process's part of the transaction, or else what `start` makes.
    /// It is prepared before the owner commits, or before the request that joined is answered. It must not
    /// hold a `Context`, which would keep both alive.
    pub fn enlist<T: Enlisted>(&self, resource: &str, start: impl FnOnce() -> T) -> Result<Arc<T>, Error> {
        let mut state = self.state();
        self.check_open(&state)?;
        let open = state.enlisted.iter().filter(|(other, _)| other == resource);
        let found =
            open.filter_map(|(_, work)| (work.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()).next();
        Ok(found.unwrap_or_else(|| {
            let work = Arc::new(start());
            state.enlisted.push((resource.to_owned(), work.clone()));
            work
        }))
    }

    /// Tells how a branch's local commit ended. No decision can miss a success in the owner's process, so that
    /// travels with the next request if one comes soon.
    pub fn report(&self, report: v1::ReportRequest) {
        let link = &self.client().link;
        match report.committed && self.0.transaction.owned && !self.state().ended {
            true => link.tell_later(request::Body::Report(report)),
            false => link.tell(request::Body::Report(report)),
        }
    }

    /// Takes note if `error`, the answer to a request made for this transaction, says that it is over or
    /// unknown. It then takes no more work, and a [`JoinLayer`](crate::JoinLayer) tells its caller why.
    pub fn note_refusal(&self, error: &Error) {
        if let Error::Refused(fault) = error
            && matches!(fault.code(), FaultCode::UnknownTransaction | FaultCode::NotActive)
        {
            self.state().over.get_or_insert_with(|| fault.message.clone());
        }
    }

    /// What [`note_refusal`](Self::note_refusal) has learnt.
    pub(crate) fn refusal(&self) -> Option<Error> {
        Some(self.closed(self.state().over.clone()?))
    }

    /// Makes the transaction roll back, whatever its owner decides, and waits for the coordinator to know.
    /// If it cannot be told in time, the mark still keeps this process from committing or answering as usual.
    ///
    /// Operators see `reason`, so keep row values out of it.
    pub async fn doom(&self, reason: &str) {
        self.doom_now(reason);
        if let Err(error) = self.confirm_doom().await {
            tracing::warn!(xid = %self.xid(), %error, "a rollback-only mark is not acknowledged yet");
        }
    }

    /// As [`doom`](Self::doom), but tells the coordinator in the background.
    pub fn doom_now(&self, reason: &str) {
        if self.mark(reason) {
            self.client().send_in_background(self.doom_request(clip(reason)));
        }
    }

    /// Dooms it in this process alone, and tells whether that is news.
    pub(crate) fn mark(&self, reason: &str) -> bool {
        let mut state = self.state();
        let first = state.doom.is_none();
        state.doom.get_or_insert_with(|| clip(reason));
        first
    }

    pub(crate) fn doom_reason(&self) -> Option<String> {
        self.state().doom.clone()
    }

    /// Succeeds if the transaction is not doomed here, or the coordinator knows that it is.
    pub(crate) async fn confirm_doom(&self) -> Result<(), Error> {
        let Some(reason) = self.unconfirmed_doom() else { return Ok(()) };
        match self.client().acknowledged(self.doom_request(reason), 0).await {
            // With no such transaction open, there is no commit to prevent.
            Err(Error::Refused(fault)) if fault.code() == FaultCode::UnknownTransaction => {}
            // It has committed, and the work that came too late has been told so.
            Err(Error::Refused(fault))
                if fault.code() == FaultCode::NotActive && self.refusal().is_some() => {}
            other => other?,
        }
        self.state().doom_acknowledged = true;
        Ok(())
    }

    pub(crate) fn unconfirmed_doom(&self) -> Option<String> {
        let state = self.state();
        state.doom.clone().filter(|_| !state.doom_acknowledged)
    }

    pub(crate) fn has_branches(&self) -> bool {
        self.0.branched.load(SeqCst)
    }

    /// The rollback-only rule: a failure dooms the transaction if it may leave branches behind.
    pub(crate) fn fail(&self, reason: fmt::Arguments<'_>) {
        self.0.failed.store(true, SeqCst);
        if self.has_branches() {
            self.doom_now(&reason.to_string());
        }
    }

    /// Counts a call, joined function or task as outstanding.
    pub(crate) fn start_work(&self) -> Result<Work, Error> {
        let mut state = self.state();
        self.check_open(&state)?;
        state.outstanding += 1;
        Ok(Work(Self::frame(self.0.transaction.clone(), Some(self.clone()))))
    }

    /// Takes no more work, and prepares all that is enlisted at once; or takes it back, after a failure. An
    /// error tells why something could not be prepared, which has doomed the transaction.
    pub(crate) async fn conclude(&self) -> Result<(), String> {
        let enlisted = self.stop();
        if enlisted.is_empty() {
            return Ok(());
        }
        if self.0.failed.load(SeqCst) || self.state().doom.is_some() {
            join_all(enlisted.into_iter().map(Enlisted::abort)).await;
            return Ok(());
        }
        let unfinished = Unfinished::new(self, "the preparing of its branches");
        let results = join_all(enlisted.into_iter().map(|work| work.prepare(self))).await;
        unfinished.finish();
        results.into_iter().collect::<Result<(), _>>().inspect_err(|cause| self.doom_now(cause))
    }

    /// Takes no more work, and takes back what is enlisted without waiting.
    pub(crate) fn end(&self) {
        let enlisted = self.stop();
        if !enlisted.is_empty() {
            self.fail(format_args!("it was left before its writes were prepared"));
        }
        enlisted.into_iter().for_each(|work| drop(work.abort()));
    }

    /// Work that is still outstanding could be half done, so it dooms the transaction.
    fn stop(&self) -> Vec<Arc<dyn Enlisted>> {
        let (outstanding, enlisted) = {
            let mut state = self.state();
            state.ended = true;
            (state.outstanding, std::mem::take(&mut state.enlisted))
        };
        if outstanding > 0 {
            self.doom_now(
                "a call, joined function or spawned task was still outstanding at the end: await every \
                 task, and read every streamed response to its end",
            );
        }
        enlisted.into_iter().map(|(_, work)| work).collect()
    }

    fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.0.transaction.state.lock()
    }

    fn check_open(&self, state: &State) -> Result<(), Error> {
        Err(self.closed(match state {
            State { over: Some(reason), .. } => reason.clone(),
            State { doom: Some(reason), .. } => format!("it must roll back: {reason}"),
            State { ended: true, .. } => "the function or request that ran in it has ended".into(),
            _ => return Ok(()),
        }))
    }

    fn closed(&self, reason: String) -> Error {
        Error::Closed { xid: self.xid().clone(), reason }
    }

    fn doom_request(&self, reason: String) -> request::Body {
        request::Body::Doom(v1::DoomRequest { xid: self.xid().as_str().to_owned(), reason })
    }
}

fn clip(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned()
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.xid()).finish()
    }
}

/// Something in flight, which keeps the transaction from committing until it is dropped.
pub(crate) struct Work(Context);

impl Work {
    /// A context whose branches count for this work and for its callers.
    pub fn context(&self) -> &Context {
        &self.0
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.0.state().outstanding -= 1;
    }
}

/// Fails a frame unless it is told that the frame's code ran to its end.
pub(crate) struct Unfinished {
    context: Option<Context>,
    what: &'static str,
}

impl Unfinished {
    pub fn new(context: &Context, what: &'static str) -> Self {
        Self { context: Some(context.clone()), what }
    }

    pub fn finish(mut self) {
        self.context = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(context) = &self.context {
            context.fail(format_args!("{} panicked or was dropped", self.what));
        }
    }
}
