//! What every call does at the coordinator.

use bytes::Bytes;
use tracing::{Instrument, Span};
use tutti_proto::v1::{Mode, RegisterRequest};
use tutti_tm::{Context, Error, participant::BranchOutcome};
use uuid::Uuid;

use super::CallError;

const MAX_NAME_BYTES: usize = 128;

/// A resource's id without its database's UUID. A token's grant names what comes before the slash.
pub(super) fn resource_name(name: &str, mode: Mode) -> Result<String, Error> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
        let rule = format!("use 1 to {MAX_NAME_BYTES} ASCII letters, digits, '-', '_' and '.'");
        return Err(Error::Usage(format!("{name:?} cannot name an action, a step or a topic: {rule}")));
    }
    let kind = match mode {
        Mode::Tcc => "tcc",
        Mode::Saga => "saga",
        _ => "message",
    };
    Ok(format!("{name}/{kind}"))
}

/// A branch in the making.
#[derive(Clone)]
pub(super) struct Branch {
    pub context: Context,
    pub id: Uuid,
    pub span: Span,
    resource: String,
    mode: Mode,
}

impl Branch {
    pub fn start<E>(resource: &str, mode: Mode) -> Result<Self, CallError<E>> {
        let context = tutti_tm::current().ok_or(CallError::NoTransaction)?;
        context.ensure_open()?;
        let span = context.branch_span(resource, mode);
        // Ordered by time, so that the fence table's index grows at one end.
        Ok(Self { context, id: Uuid::now_v7(), span, resource: resource.to_owned(), mode })
    }

    /// Runs phase one in the branch's span.
    pub async fn traced<T, E>(&self, phase: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let result = phase.instrument(self.span.clone()).await;
        if result.is_ok() { BranchOutcome::Done } else { BranchOutcome::Failed }.record(&self.span);
        result
    }

    /// After an error there is no branch, or else the transaction is doomed.
    pub async fn register(&self, payload: Bytes) -> Result<(), Error> {
        let context = &self.context;
        context.ensure_open()?;
        context.note_branch();
        let request = RegisterRequest {
            xid: context.xid().as_str().to_owned(),
            branch_id: self.id.into(),
            resource: self.resource.clone(),
            mode: self.mode.into(),
            payload,
            ..Default::default()
        };
        context.client().register(request).await.inspect_err(|error| match error {
            Error::Refused(_) => context.note_refusal(error),
            _ => self.doom("may have been registered, but no answer came"),
        })
    }

    /// Dooms the transaction if this future is dropped: the caller would not know what became of the branch.
    pub async fn awaited<T>(&self, work: impl Future<Output = T>) -> T {
        let mut watch = Abandonment(Some(self));
        let output = work.await;
        watch.0 = None;
        output
    }

    /// Runs `work` in a task of its own, so that dropping the caller cannot stop it half-way.
    pub async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        self.awaited(tokio::spawn(work.in_current_span())).await.map_err(|_| self.interrupted())
    }

    pub fn interrupted(&self) -> Error {
        self.doom("was interrupted");
        Error::Closed { xid: self.context.xid().clone(), reason: "the task of a call was interrupted".into() }
    }

    pub fn doom(&self, what: &str) {
        self.context.doom_now(&format!("a call of {} {what}", self.resource));
    }
}

struct Abandonment<'a>(Option<&'a Branch>);

impl Drop for Abandonment<'_> {
    fn drop(&mut self) {
        if let Some(branch) = self.0 {
            branch.doom("was dropped before it had ended");
        }
    }
}
