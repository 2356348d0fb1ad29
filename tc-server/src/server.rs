//! A running coordinator.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio::{sync::oneshot, task::JoinHandle};
use tutti_proto::Xid;

use crate::{
    access::{Access, Gate, Listener},
    core::{Core, Limits, Search, Setup, Stats, view},
    node::{self, Clock, Node},
    store::{EmbeddedStore, Store, StoreError},
    web::{self, Webhook},
};

/// How long a stop waits for clients to take their last answers and hang up.
const FAREWELL: Duration = Duration::from_secs(1);

/// How to run a coordinator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// Port 0 takes any free port. An address beyond loopback needs credentials in `access`.
    pub listen: SocketAddr,
    /// The `host` or `host:port` that XIDs begin with. The default is `listen`, with the machine's name
    /// in place of a wildcard.
    pub advertise: Option<String>,
    /// Who may connect.
    pub access: Access,
    /// The most clients' connections. The process's open-file limit may allow fewer.
    pub max_connections: usize,
    /// Holds the embedded store. It is made if it is missing.
    pub data_dir: PathBuf,
    /// The least time for which a settled transaction's outcome can be asked for.
    pub outcome_retention: Duration,
    /// How long a client may leave its messages unread before it is cut off.
    pub stall_limit: Duration,
    /// Where to announce each transaction that needs attention.
    pub webhook: Option<Webhook>,
    /// The core's limits and delays.
    pub limits: Limits,
}

impl Config {
    /// The defaults: 127.0.0.1:7091, and outcomes kept for ten minutes.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            listen: ([127, 0, 0, 1], 7091).into(),
            advertise: None,
            access: Access::default(),
            max_connections: 10_000,
            data_dir: data_dir.into(),
            outcome_retention: Duration::from_secs(600),
            stall_limit: Duration::from_secs(10),
            webhook: None,
            limits: Limits::default(),
        }
    }

    /// Checks the settings, and reads the credentials that they name.
    pub(crate) fn check(&self) -> Result<Gate, Error> {
        self.access.check(self.listen)?;
        self.advertised(SocketAddr::new(self.listen.ip(), u16::MAX))?;
        Gate::open(&self.access)
    }

    /// The `host:port` that others know the coordinator by.
    fn advertised(&self, bound: SocketAddr) -> Result<String, Error> {
        let name = match &self.advertise {
            Some(name) => name.clone(),
            None if bound.ip().is_unspecified() => {
                rustix::system::uname().nodename().to_string_lossy().into()
            }
            None => return Ok(bound.to_string()),
        };
        let has_port = name.contains(':') && !name.ends_with(']');
        let address = if has_port { name } else { format!("{name}:{}", bound.port()) };
        if address.parse::<http::uri::Authority>().is_err()
            || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified())
            || Xid::id_of(&format!("{address}:{}", i64::MAX)).is_err()
        {
            return Err(Error::Setting(
                "advertise must be the host or host:port that clients use, such as tc.example:7091, in at \
                 most 108 bytes"
                    .into(),
            ));
        }
        Ok(address)
    }
}

/// Why a coordinator did not start, or stopped by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address would let strangers in.
    #[error(
        "refusing to listen on {0}: the coordinator checks no credentials, so anyone who reached it could roll \
         back or block transactions; set tokens or tls_client_ca, or use a loopback address such as 127.0.0.1"
    )]
    NotLoopback(SocketAddr),
    /// Tokens could be read on the network.
    #[error(
        "refusing to listen on {0}: tokens would cross the network in clear; set tls_cert and tls_key, or \
         allow_cleartext_tokens if the network encrypts by other means"
    )]
    CleartextTokens(SocketAddr),
    /// A setting is wrong, or needs another.
    #[error("{0}")]
    Setting(String),
    /// A file of tokens, certificates or a key is unreadable or wrong.
    #[error("{path}: {1}", path = .0.display())]
    Credentials(PathBuf, String),
    /// The port is busy, or not allowed.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// The store cannot be opened or read.
    #[error("cannot use the data folder {path}: {1}", path = .0.display())]
    Open(PathBuf, StoreError),
    /// The store failed while running. Nothing that depended on it was acknowledged.
    #[error("stopped, because the store failed: {0}")]
    Flush(StoreError),
    /// The gRPC server failed.
    #[error("cannot serve: {0}")]
    Serve(String),
    /// The coordinator panicked. What it had acknowledged is in the store.
    #[error("stopped after an internal error")]
    Bug,
}

/// A coordinator serving on the current Tokio runtime. Dropping it starts a stop, without waiting for it.
pub struct Server {
    address: SocketAddr,
    url: String,
    node: Arc<Node>,
    /// Answered once the store is closed.
    writer: oneshot::Receiver<Result<(), Error>>,
    grpc: JoinHandle<Result<(), Error>>,
}

impl Server {
    /// Recovers whatever the data folder holds, and starts serving.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let folder = config.data_dir.clone();
        Self::start_with(config, move || EmbeddedStore::open(&folder, node::unix_ms())).await
    }

    /// As [`Self::start`], on the store that `open` returns. It is called on the store's own thread.
    pub async fn start_with<S: Store + 'static>(
        config: Config,
        open: impl FnOnce() -> Result<S, StoreError> + Send + 'static,
    ) -> Result<Self, Error> {
        let (gate, listen) = (config.check()?, config.listen);
        let cannot_listen = |error| Error::Listen(listen, error);
        let listener = Listener::bind(listen, gate, config.max_connections).map_err(cannot_listen)?;
        let address = listener.address().map_err(cannot_listen)?;
        let advertised = config.advertised(address)?;
        let scheme = if config.access.tls_cert.is_some() { "https" } else { "http" };
        let url = match address.ip().is_unspecified() {
            true => format!("{scheme}://{advertised}"),
            false => format!("{scheme}://{address}"),
        };
        let Config { data_dir, outcome_retention, stall_limit, webhook, limits, .. } = config;
        let console = format!("{scheme}://{advertised}");
        let setup = Setup { address: advertised, limits, seed: rand::random() };

        let ((started, starting), (ended, writer)) = (oneshot::channel(), oneshot::channel());
        let write = move || {
            let result = recover(setup, open).map_err(|error| Error::Open(data_dir, error));
            let result = result.and_then(|node| match started.send(node.clone()) {
                Ok(()) => node.write_until_stopped(outcome_retention),
                Err(_) => Ok(()),
            });
            let _ = ended.send(result);
        };
        let spawned = std::thread::Builder::new().name("tutti-store".into()).spawn(write);
        spawned.map_err(|error| Error::Serve(error.to_string()))?;
        let Ok(node) = starting.await else {
            return Err(writer.await.ok().and_then(Result::err).unwrap_or(Error::Bug));
        };

        let web = web::start(node.clone(), webhook, &console).inspect_err(|_| node.begin_stop())?;
        tokio::spawn(node.clone().keep_time(stall_limit));
        tokio::spawn(node.clone().write_in_place());
        let serving = node.clone();
        let grpc = tokio::spawn(async move {
            let served = node::serve(serving.clone(), listener, web).await;
            serving.begin_stop();
            served
        });
        Ok(Self { address, url, node, writer, grpc })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What clients connect to, such as `http://127.0.0.1:7091`. A browser finds the console there.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Counts of what is open.
    pub async fn stats(&self) -> Stats {
        self.node.stats()
    }

    /// The oldest `limit` open transactions, up to 1,000, with their row values; none once it has stopped. Clients
    /// wait meanwhile, so this is for tests: the HTTP API searches between their requests.
    pub fn open_transactions(&self, limit: usize) -> Vec<view::Transaction> {
        let query = view::TransactionQuery { open: true, oldest: true, limit: Some(limit), ..<_>::default() };
        let look = |core: &Core| {
            let mut search = Search::new(core, query, &|_| true);
            let found = std::iter::repeat_with(|| search.step(core, &|_| true)).flatten().take(1);
            let ids = found.flat_map(|page| page.transactions).filter_map(|it| Xid::id_of(&it.xid).ok());
            ids.take(limit).filter_map(|id| core.describe(id, &|_| true)).collect()
        };
        self.node.read(look).unwrap_or_default()
    }

    /// Refuses new requests, flushes, answers what that made durable, and frees the port and the folder.
    pub async fn stop(self) {
        if let Err(error) = self.run_until(async {}).await {
            tracing::error!("{error}");
        }
    }

    /// Serves until `signal`, and then stops; or until the node fails, and then says why.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> Result<(), Error> {
        self.node.halted.run_until_cancelled(signal).await;
        self.node.begin_stop();
        let written = (&mut self.writer).await.unwrap_or(Err(Error::Bug));
        let served = match tokio::time::timeout(FAREWELL, &mut self.grpc).await {
            Ok(joined) => joined.unwrap_or(Err(Error::Bug)),
            Err(_) => {
                self.grpc.abort();
                (&mut self.grpc).await.unwrap_or(Ok(()))
            }
        };
        written.and(served)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.node.begin_stop();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

fn recover<S: Store + 'static>(
    setup: Setup,
    open: impl FnOnce() -> Result<S, StoreError>,
) -> Result<Arc<Node>, StoreError> {
    let mut store = open()?;
    let (records, clock) = (store.load()?, Clock::start());
    let core =
        Core::recover(setup, clock.now(), records).map_err(|error| StoreError::Damaged(error.to_string()))?;
    Ok(Arc::new(Node::new(core, Box::new(store), clock)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xids_begin_with_an_address_that_others_can_use() {
        let advertised = |bound: &str, name: Option<&str>| {
            Config { advertise: name.map(Into::into), ..Config::new("") }
                .advertised(bound.parse().unwrap())
                .ok()
        };
        let machine = format!("{}:7", rustix::system::uname().nodename().to_str().unwrap());
        for (bound, name, expected) in [
            ("[::1]:7", None, "[::1]:7"),
            ("0.0.0.0:7", None, &machine),
            ("[::]:7", Some("tc.example"), "tc.example:7"),
            ("[::]:7", Some("[2001:db8::1]"), "[2001:db8::1]:7"),
            ("[::]:7", Some("tc.example:443"), "tc.example:443"),
        ] {
            assert_eq!(advertised(bound, name).as_deref(), Some(expected));
        }
        for name in ["", "0.0.0.0", "https://tc", "me@tc", "tc:0", "2001:db8::1", &"h".repeat(107)] {
            assert_eq!(advertised("[::]:7", Some(name)), None, "{name}");
        }
    }
}
