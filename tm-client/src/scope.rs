//! Binds a transaction, or the lack of one, to a future.

use tokio::task::{JoinHandle, futures::TaskLocalFuture};
use tracing::Instrument;

use crate::{
    Client, Context,
    context::{Unfinished, Work},
    default::SCOPED_DEFAULT,
};

tokio::task_local! {
    static SCOPE: Scope;
}

/// What the writes of some code belong to.
#[derive(Debug, Clone)]
pub enum Scope {
    /// A global transaction.
    Global(Context),
    /// No global transaction, on purpose.
    Local,
}

impl Scope {
    pub(crate) fn bind<F: Future>(self, future: F) -> TaskLocalFuture<Self, F> {
        SCOPE.scope(self, future)
    }

    pub(crate) fn enter<T>(self, code: impl FnOnce() -> T) -> T {
        SCOPE.sync_scope(self, code)
    }
}

/// The scope of the running future. `None` means that nobody gave it one, as after a bare `tokio::spawn`.
pub fn scope() -> Option<Scope> {
    SCOPE.try_with(Scope::clone).ok()
}

/// The global transaction of the running future.
pub fn current() -> Option<Context> {
    match scope()? {
        Scope::Global(context) => Some(context),
        Scope::Local => None,
    }
}

/// Runs `future` outside any global transaction.
pub fn local<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Scope::Local.bind(future)
}

/// As `tokio::spawn`, but the task keeps the caller's scope and, in a transaction, its span.
///
/// Await the task before the transaction ends: one that is still running makes it roll back. So does one
/// that panics or is aborted after it registered a branch.
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    let future = SCOPED_DEFAULT.scope(Client::scoped_default(), Box::pin(future));
    match scope() {
        None => tokio::spawn(future),
        Some(Scope::Local) => tokio::spawn(local(future)),
        Some(Scope::Global(context)) => match context.start_work() {
            Ok(work) => tokio::spawn(run_as(work, "a spawned task", future.in_current_span(), |_, _| ())),
            // It stays bound, so that its writes are refused instead of becoming local.
            Err(_) => tokio::spawn(Scope::Global(context).bind(future.in_current_span())),
        },
    }
}

/// Runs `future` as `work`. `judge` sees the output while the work still holds back a commit.
pub(crate) async fn run_as<F: Future>(
    work: Work,
    what: &'static str,
    future: F,
    judge: impl FnOnce(&Context, &F::Output),
) -> F::Output {
    let unfinished = Unfinished::new(work.context(), what);
    let output = Scope::Global(work.context().clone()).bind(future).await;
    unfinished.finish();
    judge(work.context(), &output);
    output
}
