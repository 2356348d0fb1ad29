//! The connection to the coordinator, as its users see it.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use tutti_proto::{
    Xid,
    v1::{self, reply, request},
};

use crate::{
    Error, Resolver,
    credentials::{Credentials, Source},
    link::Link,
    resolve::{self, Fixed},
    session::{Session, Settings},
    telemetry::meters,
};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);

/// A connection to the coordinator. Make one per process, and clone it freely.
///
/// It reconnects by itself. After the last clone is dropped, it sends what is queued and closes.
#[derive(Clone)]
pub struct Client {
    pub(crate) link: Arc<dyn Link>,
    patience: Duration,
}

/// Makes a [`Client`] with other than the default settings.
#[must_use]
pub struct ClientBuilder {
    resolver: Result<Arc<dyn Resolver>, Error>,
    application: Option<String>,
    credentials: Credentials,
    patience: Duration,
}

/// What a request does when its future is dropped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnDrop {
    Abandon,
    KeepSending,
}

/// A request that failed.
pub(crate) struct Unanswered {
    pub error: Error,
    /// If not, the coordinator has certainly not seen it.
    pub sent: bool,
}

impl Unanswered {
    fn counted(error: Error, sent: bool) -> Self {
        meters::request_failure(&error);
        Self { error, sent }
    }
}

impl From<Unanswered> for Error {
    fn from(unanswered: Unanswered) -> Self {
        unanswered.error
    }
}

impl Client {
    /// Connects to a URL such as `http://127.0.0.1:7091`, and fails if no coordinator answers there.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Connects in the background, so the coordinator may start later. Needs a Tokio runtime.
    pub fn connect_lazy(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).connect_lazy()
    }

    /// A builder for the coordinator at `url`.
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        let url = url.as_ref().trim();
        ClientBuilder::new(resolve::endpoint(url).map(|_| Arc::new(Fixed(url.to_owned())) as _))
    }

    /// A builder for the coordinator that `resolver` finds.
    pub fn with_resolver(resolver: impl Resolver) -> ClientBuilder {
        ClientBuilder::new(Ok(Arc::new(resolver)))
    }

    /// Where a transaction stands.
    pub async fn status(&self, xid: &Xid) -> Result<v1::Outcome, Error> {
        let request = request::Body::Status(v1::StatusRequest { xid: xid.as_str().to_owned() });
        outcome(self.ask(request, Duration::ZERO, OnDrop::Abandon).await?)
    }

    /// Waits until a transaction's phase two is over, it needs attention, or it is not known.
    pub async fn settled(&self, xid: &Xid) -> Result<v1::Outcome, Error> {
        let mut pause = Duration::from_millis(1);
        loop {
            let outcome = self.status(xid).await?;
            if outcome.settled || outcome.needs_attention || outcome.state() == v1::State::Unknown {
                return Ok(outcome);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// Sends a request, and waits for its answer for `wait` plus the client's patience.
    pub(crate) async fn ask(
        &self,
        request: request::Body,
        wait: Duration,
        on_drop: OnDrop,
    ) -> Result<reply::Body, Unanswered> {
        let ticket = self.link.ask(request).map_err(|error| Unanswered::counted(error, false))?;
        let mut waiting = Waiting { link: &*self.link, ticket: ticket.id, on_drop };
        let limit = wait.saturating_add(self.patience);
        let reply = tokio::time::timeout(limit, ticket.reply).await;
        waiting.on_drop = OnDrop::KeepSending;
        match reply {
            Ok(Ok(reply::Body::Fault(fault))) => Err(Unanswered::counted(Error::Refused(fault), true)),
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(_)) | Err(_) => {
                let abandoned = self.link.abandon(ticket.id);
                let silence = || Error::Unreachable(format!("no answer within {limit:?}"));
                Err(Unanswered::counted(abandoned.outage.unwrap_or_else(silence), abandoned.sent))
            }
        }
    }

    /// Sends a request that is answered with `Ack`.
    pub(crate) async fn acknowledged(&self, request: request::Body, wait_ms: u64) -> Result<(), Error> {
        match self.ask(request, Duration::from_millis(wait_ms), OnDrop::Abandon).await? {
            reply::Body::Ack(_) => Ok(()),
            _ => Err(wrong_reply()),
        }
    }

    /// Sends a request until it is answered, with nobody waiting. Only a full queue loses it.
    pub(crate) fn send_in_background(&self, request: request::Body) {
        if let Err(error) = self.link.ask(request) {
            tracing::debug!(%error, "a request was left to the transaction's time-out");
        }
    }
}

pub(crate) fn outcome(reply: reply::Body) -> Result<v1::Outcome, Error> {
    match reply {
        reply::Body::Outcome(outcome) => Ok(outcome),
        _ => Err(wrong_reply()),
    }
}

pub(crate) fn wrong_reply() -> Error {
    Error::Protocol("its reply does not fit the request".into())
}

struct Waiting<'a> {
    link: &'a dyn Link,
    ticket: u64,
    on_drop: OnDrop,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Abandon {
            self.link.abandon(self.ticket);
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("patience", &self.patience).finish_non_exhaustive()
    }
}

impl ClientBuilder {
    fn new(resolver: Result<Arc<dyn Resolver>, Error>) -> Self {
        Self { resolver, application: None, credentials: Credentials::default(), patience: DEFAULT_PATIENCE }
    }

    /// What operators see as this client's name. The default is the program's file name.
    pub fn application(self, name: impl Into<String>) -> Self {
        Self { application: Some(name.into()), ..self }
    }

    /// How long a request waits for its answer, reconnections included. The default is ten seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The token to show. To change it without a restart, use [`Self::token_file`].
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.credentials.token = Some(Source::Given(token.into()));
        self
    }

    /// A file that holds the token and nothing else. It is read for each connection.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials.token = Some(Source::File(path.into()));
        self
    }

    /// Sends the token to an `http://` URL beyond loopback, for a network that encrypts by other means.
    pub fn allow_cleartext_token(mut self) -> Self {
        self.credentials.allow_cleartext_token = true;
        self
    }

    /// The authorities to trust for `https://` in place of the system's, in PEM form.
    pub fn ca(mut self, pem: impl Into<String>) -> Self {
        self.credentials.ca = Some(Source::Given(pem.into()));
        self
    }

    /// As [`Self::ca`], from a file that is read for each connection.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials.ca = Some(Source::File(path.into()));
        self
    }

    /// The certificate chain to show for mutual TLS, and its private key, in PEM form.
    pub fn identity(mut self, chain: impl Into<String>, key: impl Into<String>) -> Self {
        self.credentials.identity = Some((Source::Given(chain.into()), Source::Given(key.into())));
        self
    }

    /// As [`Self::identity`], from files that are read for each connection.
    pub fn identity_files(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.credentials.identity = Some((Source::File(chain.into()), Source::File(key.into())));
        self
    }

    /// As [`Client::connect`].
    pub async fn connect(self) -> Result<Client, Error> {
        let patience = self.patience;
        let (session, first_attempt) = Session::start(self.settings()?)?;
        first_attempt.await.map_err(|_| Error::Unreachable("the runtime is shutting down".into()))??;
        Ok(Client { link: Arc::new(session), patience })
    }

    /// As [`Client::connect_lazy`].
    pub fn connect_lazy(self) -> Result<Client, Error> {
        let patience = self.patience;
        Ok(Client { link: Arc::new(Session::start(self.settings()?)?.0), patience })
    }

    fn settings(self) -> Result<Settings, Error> {
        if self.patience.is_zero() {
            return Err(Error::Usage("a client's patience must be more than zero".into()));
        }
        let program = || Some(std::env::current_exe().ok()?.file_stem()?.to_string_lossy().into_owned());
        let application = self.application.or_else(program).unwrap_or_default();
        Ok(Settings {
            resolver: self.resolver?,
            application,
            credentials: self.credentials,
            patience: self.patience,
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;

    struct Nowhere;

    impl Resolver for Nowhere {
        fn resolve(&self) -> BoxFuture<'_, Result<Vec<String>, crate::BoxError>> {
            Box::pin(async { Ok(Vec::new()) })
        }
    }

    fn client(patience: Duration) -> Result<Client, Error> {
        Client::with_resolver(Nowhere).patience(patience).connect_lazy()
    }

    #[tokio::test]
    async fn a_scoped_default_hides_the_process_default() {
        assert!(Client::find_default().unwrap_err().to_string().contains("set_default"));
        let [process, scoped] = [1, 2].map(|seconds| client(Duration::from_secs(seconds)).unwrap());
        process.set_default();
        let found = async || Client::find_default().unwrap().patience;
        assert_eq!((found().await, scoped.as_default(found()).await), (process.patience, scoped.patience));
    }

    #[test]
    fn a_missing_runtime_is_named() {
        assert!(client(DEFAULT_PATIENCE).unwrap_err().to_string().contains("inside a Tokio runtime"));
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let orphan = runtime().block_on(async { client(DEFAULT_PATIENCE).unwrap() });
        assert!(runtime().block_on(orphan.begin("t")).unwrap_err().to_string().contains("has shut down"));
    }
}
