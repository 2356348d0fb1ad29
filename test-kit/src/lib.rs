//! A private Tutti coordinator for each of your tests.
//!
//! ```
//! #[tutti_tm::global_transactional]
//! async fn place_order() -> Result<(), tutti_tm::BoxError> {
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let tc = tutti_test::Coordinator::start().await;
//! place_order().await.unwrap();
//! tc.settled().await;
//! # }
//! ```

mod settle;

use std::time::Duration;

pub use settle::{Unsettled, settle};
use tempfile::TempDir;
pub use tutti_tc::{Config, Server};
use tutti_tm::{Client, RuntimeDefault};

/// Longer than the coordinator's longest pause between two tries of an undo.
const PATIENCE: Duration = Duration::from_secs(10);

/// A real coordinator in the test's process, on a free loopback port. Dropping it stops it, and deletes its data.
///
/// While it lives, `#[global_transactional]` uses it in every task of the test's Tokio runtime, and in no other.
#[derive(Debug)]
#[must_use = "the coordinator stops when this is dropped"]
pub struct Coordinator {
    /// A connected client, for `AtPool::new` and `JoinLayer::new`.
    pub client: Client,
    /// The coordinator itself. Its `url()` serves other clients, and the console.
    pub server: Server,
    /// The temporary folder that holds its data. A test may put its own files there too.
    pub folder: TempDir,
    _default: RuntimeDefault,
}

impl Coordinator {
    /// Starts one with the default settings.
    ///
    /// # Panics
    ///
    /// If it cannot make its folder, listen or connect.
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    /// As [`Self::start`], with some settings changed. The client shows no credentials, so require none.
    pub async fn start_with(change: impl FnOnce(&mut Config)) -> Self {
        let folder = TempDir::with_prefix("tutti-test-").unwrap_or_else(|error| fail("make a folder", error));
        let mut config = Config::new(folder.path());
        config.listen.set_port(0);
        change(&mut config);
        let server = Server::start(config).await.unwrap_or_else(|error| fail("start", error));
        let client = Client::connect(server.url()).await.unwrap_or_else(|error| fail("be reached", error));
        Self { _default: client.set_runtime_default(), client, server, folder }
    }

    /// Waits until every transaction has finished its phase two, and no lock is held or wanted.
    ///
    /// # Panics
    ///
    /// After ten seconds, with what is still open and why.
    pub async fn settled(&self) {
        if let Err(unsettled) = self.settled_within(PATIENCE).await {
            panic!("{unsettled}");
        }
    }

    /// As [`Self::settled`], but waits for `patience`, and returns what is left instead of panicking.
    pub async fn settled_within(&self, patience: Duration) -> Result<(), Unsettled> {
        settle(&self.server, patience).await
    }
}

fn fail(verb: &str, error: impl std::error::Error) -> ! {
    panic!("the test's coordinator could not {verb}: {error}")
}
