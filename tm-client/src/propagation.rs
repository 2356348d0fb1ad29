//! Chooses whether a body begins a transaction, joins one or runs without.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tracing::Instrument;
use tutti_proto::Xid;

use crate::{Client, Context, Error, Options, Progress, Propagation, Rollback, TxError, scope, telemetry};

impl Client {
    /// Runs `body` as a global transaction, or as part of the caller's (see [`Propagation`]).
    ///
    /// `Ok` commits. An error, a panic or dropping the future before the body ends rolls back. At the
    /// time-out the body is dropped.
    ///
    /// ```no_run
    /// # async fn debit() -> std::io::Result<()> { Ok(()) }
    /// # async fn credit() -> std::io::Result<()> { Ok(()) }
    /// # async fn example(tc: tutti_tm::Client) -> Result<(), tutti_tm::TxError<std::io::Error>> {
    /// tc.transaction("transfer", async {
    ///     debit().await?;
    ///     credit().await
    /// })
    /// .await
    /// # }
    /// ```
    pub fn transaction<T, E, F>(
        &self,
        options: impl Into<Options>,
        body: F,
    ) -> impl Future<Output = Result<T, TxError<E>>>
    where
        F: Future<Output = Result<T, E>>,
    {
        // Boxed, or each layer of futures below would reserve room for the body again.
        run(Some(self.clone()), options.into(), Box::pin(body))
    }

    /// Runs `body` in a transaction whose XID came by some other way than [`JoinLayer`](crate::JoinLayer),
    /// under the same rollback-only rule. It is `Unknown` if the mark is not acknowledged.
    pub fn join<T, E, F>(
        &self,
        xid: Xid,
        body: F,
    ) -> impl Future<Output = Result<T, TxError<E>>> + use<T, E, F>
    where
        F: Future<Output = Result<T, E>>,
    {
        let span = telemetry::spans::join(&xid, None);
        let (context, body) = (Context::new(xid, self.clone()), Box::pin(body).instrument(span.clone()));
        async move {
            let ending = AssertUnwindSafe(join(&context, "a participant", body)).catch_unwind().await;
            if !matches!(ending, Ok(Ok(_))) {
                telemetry::mark_failed(&span);
            }
            let prepared = context.conclude().await;
            let confirmed = context.confirm_doom().await;
            let result = ending.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            confirmed.map_err(|cause| TxError::Unknown { xid: context.xid().clone(), cause })?;
            let value = result?;
            prepared.map(|()| value).map_err(|reason| {
                let xid = context.xid().clone();
                Rollback { xid, reason, timed_out: false, progress: Progress::UnderWay }.into()
            })
        }
    }
}

/// Without a `client`, the default one is looked for if a transaction must be begun.
pub(crate) async fn run<T, E>(
    client: Option<Client>,
    options: Options,
    body: impl Future<Output = Result<T, E>>,
) -> Result<T, TxError<E>> {
    use Propagation::*;
    let misplaced = |rule: &str| Err(TxError::NotBegun(Error::Usage(format!("`{}` {rule}", options.name))));
    match (options.propagation, scope::current()) {
        (Required | Supports | Mandatory, Some(context)) => join(&context, &options.name, body).await,
        (Required, None) | (RequiresNew, _) => {
            let client = client.map_or_else(Client::find_default, Ok).map_err(TxError::NotBegun)?;
            client.begin(options).await.map_err(TxError::NotBegun)?.run(body).await
        }
        (Supports | Never, None) | (NotSupported, _) => scope::local(body).await.map_err(not_owned),
        (Mandatory, None) => misplaced("must be called inside one (its propagation is Mandatory)"),
        (Never, Some(_)) => misplaced("must not be called inside one (its propagation is Never)"),
    }
}

async fn join<T, E>(
    context: &Context,
    name: &str,
    body: impl Future<Output = Result<T, E>>,
) -> Result<T, TxError<E>> {
    let work = context.start_work().map_err(TxError::NotBegun)?;
    let judge = |context: &Context, result: &Result<T, E>| {
        if result.is_err() {
            context.fail(format_args!("`{name}` returned an error after it had written"));
        }
    };
    scope::run_as(work, "a joined function", body, judge).await.map_err(not_owned)
}

fn not_owned<E>(error: E) -> TxError<E> {
    TxError::Failed { error, rollback: None }
}
