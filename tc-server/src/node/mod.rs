//! Drives the core with real clocks, a real store and real sessions.
//!
//! Whoever has an event takes the lock, runs the core and hands its output to the mailboxes, so a
//! request changes threads at most to be flushed.

mod grpc;
mod mailbox;
mod operator;
mod session;
mod writer;

use std::{
    net::SocketAddr,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime},
};

use foldhash::HashMap;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tutti_proto::v1::{Fault, OrderResult, Reply, Request, reply, request};

pub(crate) use self::{grpc::serve, writer::Flushes};
use self::{mailbox::Mailbox, operator::Question, writer::Writer};
use crate::{
    access::Caller,
    core::{Core, Event, Lookup, Output, SessionId, Stats, Time},
    store::Store,
};

/// The longest that the timer task and the writer sleep, so that their chores get done.
const CHORES: Duration = Duration::from_secs(1);

pub(crate) fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

pub(crate) fn unavailable() -> Status {
    Status::unavailable("the coordinator has stopped")
}

/// Reads both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Time {
        Time { monotonic_ms: self.0.elapsed().as_millis() as u64, unix_ms: unix_ms() }
    }
}

/// The other end of a session.
struct Client {
    mailbox: Arc<Mailbox>,
    principal: String,
    peer: SocketAddr,
}

struct State {
    core: Core,
    clients: HashMap<SessionId, Client>,
    /// By the `round` of their orders.
    questions: HashMap<u32, Question>,
    calls: HashMap<u64, oneshot::Sender<Reply>>,
    /// Numbers sessions and unary calls.
    last_id: u64,
    lookups: Vec<Lookup>,
    /// When the timer task will next wake by itself.
    alarm_ms: u64,
    writer_asleep: bool,
    stopping: bool,
}

pub(crate) struct Node {
    state: Mutex<State>,
    clock: Clock,
    /// Taken before `state`. Empty once the store has failed or is closed.
    writer: Mutex<Option<Writer>>,
    writer_needed: Condvar,
    flushes: parking_lot::Mutex<Flushes>,
    /// There is work for the store, and its thread is asleep.
    work: Notify,
    alarm: Notify,
    /// The writer has ended, so nothing more will be answered.
    pub halted: CancellationToken,
}

impl Node {
    pub fn new(core: Core, store: Box<dyn Store>, clock: Clock) -> Self {
        let state = State {
            core,
            clients: HashMap::default(),
            questions: HashMap::default(),
            calls: HashMap::default(),
            last_id: 0,
            lookups: Vec::new(),
            alarm_ms: 0,
            writer_asleep: false,
            stopping: false,
        };
        Self {
            state: Mutex::new(state),
            clock,
            writer: Mutex::new(Some(Writer::new(store))),
            writer_needed: Condvar::new(),
            flushes: Default::default(),
            work: Notify::new(),
            alarm: Notify::new(),
            halted: CancellationToken::new(),
        }
    }

    /// None once the node has halted, or a panic has left the core in doubt.
    fn lock(&self) -> Option<MutexGuard<'_, State>> {
        self.state.lock().ok().filter(|_| !self.halted.is_cancelled())
    }

    pub fn stats(&self) -> Stats {
        self.state.lock().map(|state| state.core.stats()).unwrap_or_default()
    }

    fn handle(&self, events: impl IntoIterator<Item = Event>) {
        if let Some(state) = self.lock() {
            self.run(state, events);
        }
    }

    /// Wakes others only after unlocking, so that they do not wake just to wait.
    fn run(&self, mut guard: MutexGuard<'_, State>, events: impl IntoIterator<Item = Event>) {
        let (state, now) = (&mut *guard, self.clock.now());
        events.into_iter().for_each(|event| state.core.handle(now, event));
        let (mut wakers, mut warnings) = (Vec::new(), Vec::new());
        while let Some(output) = state.core.poll_output() {
            match output {
                Output::Reply(SessionId::UNARY, reply) => {
                    if let Some(call) = state.calls.remove(&reply.id) {
                        let _ = call.send(reply);
                    }
                }
                Output::Reply(to, reply) => {
                    wakers.extend(state.clients.get(&to).and_then(|client| client.mailbox.reply(reply)))
                }
                Output::Order(to, order) => {
                    wakers.extend(state.clients.get(&to).and_then(|client| client.mailbox.order(order)))
                }
                Output::Lookup(lookup) => state.lookups.push(lookup),
                Output::Warning { xid, text } => warnings.push((xid, text)),
            }
        }
        let new_work = state.has_work() && state.writer_asleep;
        let sooner = state.core.next_due_ms().filter(|&due_ms| due_ms < state.alarm_ms);
        state.alarm_ms = sooner.unwrap_or(state.alarm_ms);
        drop(guard);
        if new_work {
            self.work.notify_one();
        }
        if sooner.is_some() {
            self.alarm.notify_one();
        }
        wakers.into_iter().for_each(std::task::Waker::wake);
        for (xid, text) in warnings {
            tracing::warn!(xid, "{}", text.escape_debug());
        }
    }

    async fn call(&self, caller: &Caller, mut body: request::Body) -> Result<Reply, Status> {
        self.ask(|core, id| {
            caller.admit_call(core, &mut body)?;
            Ok(Event::Request(SessionId::UNARY, Request { id, body: Some(body) }))
        })
        .await
    }

    /// Waits for the answer to an event, which is made under the lock, with the id that it is to have.
    async fn ask(&self, event: impl FnOnce(&Core, u64) -> Result<Event, Fault>) -> Result<Reply, Status> {
        let (sender, reply) = oneshot::channel();
        {
            let mut state = self.lock().ok_or_else(unavailable)?;
            let id = state.next_id();
            let event = match event(&state.core, id) {
                Ok(event) => event,
                Err(fault) => return Ok(Reply { id, body: Some(reply::Body::Fault(fault)) }),
            };
            state.calls.insert(id, sender);
            self.run(state, [event]);
        }
        reply.await.map_err(|_| unavailable())
    }

    fn open_session(&self, caller: &Caller, peer: SocketAddr) -> Result<(SessionId, Arc<Mailbox>), Status> {
        let mut state = self.lock().ok_or_else(unavailable)?;
        let (id, mailbox) = (SessionId(state.next_id()), Arc::<Mailbox>::default());
        state
            .clients
            .insert(id, Client { mailbox: mailbox.clone(), principal: caller.principal.name.clone(), peer });
        Ok((id, mailbox))
    }

    /// What a session that was cut off still sends must not bring it back.
    fn handle_from(
        &self,
        id: SessionId,
        admitted: impl FnOnce(&Core) -> Vec<Request>,
        results: Vec<OrderResult>,
    ) {
        if let Some(mut state) = self.lock().filter(|state| state.clients.contains_key(&id)) {
            let requests = admitted(&state.core).into_iter().map(|request| Event::Request(id, request));
            let results: Vec<_> =
                results.into_iter().filter_map(|result| state.unless_answer(id, result)).collect();
            self.run(state, requests.chain(results.into_iter().map(|result| Event::Result(id, result))));
        }
    }

    fn close_session(&self, id: SessionId) {
        if let Some(mut state) = self.lock()
            && state.clients.remove(&id).is_some()
        {
            state.questions.retain(|_, question| question.session != id);
            self.run(state, [Event::Closed(id)]);
        }
    }

    /// Fires the core's timers, and cuts off clients that have stopped reading.
    pub async fn keep_time(self: Arc<Self>, stall_limit: Duration) {
        let mut swept = Instant::now();
        loop {
            self.handle([Event::Tick]);
            if swept.elapsed() >= CHORES {
                swept = Instant::now();
                self.cut_off_stalled(stall_limit);
            }
            let Some(alarm_ms) = self.lock().map(|mut state| {
                let latest_ms = self.clock.now().monotonic_ms + CHORES.as_millis() as u64;
                state.alarm_ms = state.core.next_due_ms().map_or(latest_ms, |due_ms| due_ms.min(latest_ms));
                state.alarm_ms
            }) else {
                return;
            };
            let alarm = self.clock.0 + Duration::from_millis(alarm_ms);
            let _ = tokio::time::timeout_at(alarm.into(), self.alarm.notified()).await;
        }
    }

    fn cut_off_stalled(&self, limit: Duration) {
        let Some(state) = self.lock() else { return };
        let stalled = state.clients.iter().filter(|(_, client)| client.mailbox.cut_off_if_stalled(limit));
        let stalled: Vec<_> = stalled.map(|(&id, _)| id).collect();
        drop(state);
        for id in stalled {
            tracing::warn!(session = id.0, "cut off a client that stopped reading");
            self.close_session(id);
        }
    }

    /// Refuses new work. The writer flushes what is left, and then halts the node.
    pub fn begin_stop(&self) {
        if let Some(mut state) = self.lock() {
            state.stopping = true;
            self.run(state, [Event::Stop]);
        }
        self.writer_needed.notify_one();
    }

    fn halt(&self) {
        let mut state = self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        self.halted.cancel();
        state.calls.clear();
        state.questions.clear();
        let clients = std::mem::take(&mut state.clients);
        drop(state);
        clients.values().for_each(|client| client.mailbox.close(unavailable()));
        self.alarm.notify_one();
    }
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn has_work(&self) -> bool {
        self.core.has_records() || !self.lookups.is_empty()
    }
}
