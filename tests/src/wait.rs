//! Waiting, always with an end.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing_subscriber::EnvFilter;

/// How long a test waits for something that must happen. Generous, since the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

const TEST_LIMIT: Duration = Duration::from_secs(600);

/// Waits until `condition` holds, and panics with `what` if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// Shows logs as `RUST_LOG` asks.
pub fn show_logs() {
    // Only the first test in a process can set the subscriber.
    let _ = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_test_writer()
        .try_init();
}

/// Runs a test on two threads, with logs, and fails it if it hangs.
pub fn run_test(test: impl Future<Output = ()>) {
    show_logs();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { timeout(TEST_LIMIT, Box::pin(test)).await.expect("the test hung") });
}
