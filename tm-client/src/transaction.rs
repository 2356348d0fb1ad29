//! Begins and decides one global transaction.

use std::{fmt, panic::AssertUnwindSafe, pin::pin, time::Duration};

use futures_util::FutureExt;
use tracing::Instrument;
use tutti_proto::{
    Xid,
    v1::{self, State, reply, request},
};

use crate::{
    Client, Context, Error, Options, Progress, Rollback, Scope, TxError,
    client::{self, OnDrop, Unanswered},
    telemetry::{Outcome, Watch},
    ticket::Ticket,
};

/// A global transaction that this process began, and alone may decide. Dropping it rolls back.
///
/// [`Client::transaction`] is the usual way; this is for code that must hold the steps apart.
#[must_use = "dropping it rolls back"]
pub struct Transaction {
    context: Context,
    secret: Vec<u8>,
    timeout: Duration,
    decided: bool,
    watch: Watch,
}

impl Client {
    /// Begins a transaction, whatever the caller's scope and the propagation in `options`.
    pub async fn begin(&self, options: impl Into<Options>) -> Result<Transaction, Error> {
        let Options { name, timeout, .. } = options.into();
        let watch = Watch::start(&name);
        // Zero on the wire would ask for the default.
        let timeout_ms = timeout.map_or(0, |t| u64::try_from(t.as_millis()).unwrap_or(u64::MAX).max(1));
        let request = request::Body::Begin(v1::BeginRequest { name, timeout_ms });
        let reply::Body::Begun(begun) = self.ask(request, Duration::ZERO, OnDrop::Abandon).await? else {
            return Err(client::wrong_reply());
        };
        let xid = begun.xid.parse::<Xid>().map_err(|error| Error::Protocol(error.to_string()))?;
        Ok(self.own(xid, begun.secret, Duration::from_millis(begun.timeout_ms), watch))
    }

    /// Takes up a transaction that [`Transaction::suspend`] left open, in any process. It sends nothing: if the
    /// transaction has ended meanwhile, the next request says so. Dropping the result rolls back.
    pub fn resume(&self, ticket: &str) -> Result<Transaction, Error> {
        let Ticket { xid, secret, doomed } = ticket.parse()?;
        // The coordinator keeps its deadline.
        let transaction = self.own(xid, secret, Duration::MAX, Watch::start("resumed"));
        if doomed {
            transaction.context.doom_now("it was doomed before it was suspended");
        }
        Ok(transaction)
    }

    fn own(&self, xid: Xid, secret: Vec<u8>, timeout: Duration, mut watch: Watch) -> Transaction {
        watch.span.record("xid", xid.as_str());
        watch.outcome = Outcome::Dropped;
        Transaction { context: Context::owned(xid, self.clone()), secret, timeout, decided: false, watch }
    }
}

impl Transaction {
    /// Its name in headers and at the coordinator.
    pub fn xid(&self) -> &Xid {
        self.context.xid()
    }

    /// What code inside it sees.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Runs `future` in the transaction. If it panics or is dropped after registering a branch, the
    /// transaction is doomed. Its output is the caller's to judge.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let context = self.context.clone();
        let future = Box::pin(future).instrument(self.watch.span.clone());
        async move {
            match context.start_work() {
                Ok(work) => crate::scope::run_as(work, "a part of the transaction", future, |_, _| ()).await,
                Err(_) => Scope::Global(context).bind(future).await,
            }
        }
    }

    /// Commits, unless the transaction is doomed, has timed out or has work outstanding.
    pub async fn commit(self) -> Result<(), TxError> {
        self.try_commit().await
    }

    /// Rolls back, and waits for the branches to be undone.
    pub async fn rollback(self) -> Rollback {
        self.roll_back("its owner rolled it back").await
    }

    /// Leaves it open, and gives a ticket for [`Client::resume`]. Its time-out goes on running. Whoever holds the
    /// ticket may decide the transaction, so keep it as a secret. One that is doomed stays so.
    #[must_use = "without its ticket, the transaction can only time out"]
    pub async fn suspend(mut self) -> String {
        let doomed = self.context.conclude().await.is_err() || self.context.doom_reason().is_some();
        if !doomed {
            (self.decided, self.watch.outcome) = (true, Outcome::Suspended);
        }
        Ticket { xid: self.xid().clone(), secret: self.secret.clone(), doomed }.to_string()
    }

    /// Runs `body` to its end or the time-out, and decides by its result.
    pub(crate) async fn run<T, E>(self, body: impl Future<Output = Result<T, E>>) -> Result<T, TxError<E>> {
        let ending = {
            let body = body.instrument(self.watch.span.clone());
            let mut body = pin!(Scope::Global(self.context.clone()).bind(body));
            let ending = tokio::time::timeout(self.timeout, AssertUnwindSafe(&mut body).catch_unwind()).await;
            // Before the body is dropped, or its interrupted calls would give the reason.
            if ending.is_err() {
                self.context.mark(&format!("timed out after {:?}", self.timeout));
            }
            ending
        };
        match ending {
            Ok(Ok(Ok(value))) => self.try_commit().await.map(|()| value),
            Ok(Ok(Err(error))) => {
                let rollback = self.roll_back("its body returned an error").await;
                Err(TxError::Failed { error, rollback: Some(rollback) })
            }
            Ok(Err(panic)) => {
                self.roll_back("its body panicked").await;
                std::panic::resume_unwind(panic)
            }
            Err(_) => Err(Rollback { timed_out: true, ..self.roll_back("timed out").await }.into()),
        }
    }

    async fn try_commit<E>(mut self) -> Result<(), TxError<E>> {
        if let Some(reason) = self.context.conclude().await.err().or_else(|| self.context.doom_reason()) {
            return Err(self.roll_back(&reason).await.into());
        }
        let request = v1::CommitRequest { xid: self.xid().as_str().to_owned(), secret: self.secret.clone() };
        self.watch.outcome = Outcome::Unknown;
        let cause = match self.decide(request::Body::Commit(request)).await {
            Ok(outcome) if outcome.state() == State::Committed => {
                self.watch.outcome = Outcome::Committed;
                return Ok(());
            }
            Ok(outcome) => match progress(&outcome) {
                Some(progress) => return Err(self.end_as(progress, outcome).into()),
                None => Error::Refused(v1::Fault::new(
                    v1::FaultCode::UnknownTransaction,
                    "it does not know the transaction's outcome",
                )),
            },
            // Nobody else has the secret, so a commit that never left will never happen.
            Err(Unanswered { error, sent: false }) => {
                self.context.mark(&format!("its commit could not be sent: {error}"));
                return Err(self.roll_back_later().into());
            }
            Err(Unanswered { error, sent: true }) => error,
        };
        Err(TxError::Unknown { xid: self.xid().clone(), cause })
    }

    async fn roll_back(mut self, reason: &str) -> Rollback {
        self.context.mark(reason);
        // Being doomed, it prepares nothing, and so cannot fail.
        self.context.conclude().await.ok();
        self.watch.outcome = Outcome::Undo(Progress::Unconfirmed);
        match self.decide(self.rollback_request()).await {
            Ok(outcome) => self.end_as(progress(&outcome).unwrap_or(Progress::Unconfirmed), outcome),
            Err(_) => self.roll_back_later(),
        }
    }

    /// Leaves the rollback to the background task, so that locks are freed as soon as it reconnects.
    fn roll_back_later(&mut self) -> Rollback {
        self.context.client().send_in_background(self.rollback_request());
        self.end_as(Progress::Unconfirmed, v1::Outcome::default())
    }

    /// Sends the decision, which stands even if this future is dropped.
    async fn decide(&mut self, request: request::Body) -> Result<v1::Outcome, Unanswered> {
        self.decided = true;
        let reply = self.context.client().ask(request, Duration::ZERO, OnDrop::KeepSending).await?;
        client::outcome(reply).map_err(|error| Unanswered { error, sent: true })
    }

    fn close(&self, reason: &str) {
        self.context.mark(reason);
        self.context.end();
    }

    fn rollback_request(&self) -> request::Body {
        request::Body::Rollback(v1::RollbackRequest {
            xid: self.xid().as_str().to_owned(),
            secret: self.secret.clone(),
            reason: self.context.doom_reason().unwrap_or_default(),
        })
    }

    fn end_as(&mut self, progress: Progress, outcome: v1::Outcome) -> Rollback {
        self.watch.outcome = Outcome::Undo(progress);
        let reason = Some(outcome.reason).filter(|reason| !reason.is_empty());
        Rollback {
            xid: self.xid().clone(),
            reason: reason.or_else(|| self.context.doom_reason()).unwrap_or_default(),
            timed_out: outcome.timed_out,
            progress,
        }
    }
}

fn progress(outcome: &v1::Outcome) -> Option<Progress> {
    match outcome.state() {
        State::RolledBack => Some(Progress::Done),
        State::RollingBack => Some(Progress::UnderWay),
        State::NeedsAttention => Some(Progress::NeedsAttention),
        State::Resolved => Some(Progress::Resolved),
        State::Unknown | State::Active | State::Committed => None,
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.decided {
            self.close("its owner dropped it");
            self.context.client().send_in_background(self.rollback_request());
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(self.xid()).finish()
    }
}
