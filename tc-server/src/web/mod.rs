//! What the port serves besides gRPC: the console, its API, metrics and health. And the webhook.

mod actions;
mod assets;
mod metrics;
mod orphans;
mod queries;
mod refusal;
mod samples;
mod webhook;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, State},
    middleware::map_response,
    response::Response,
    routing::{get, post},
};
use http::{HeaderValue, StatusCode};
use tokio::{sync::Mutex, time::timeout};

pub(crate) use self::refusal::Refusal;
pub use self::webhook::Webhook;
use self::{samples::Samples, webhook::Announcer};
use crate::{
    Error,
    access::Caller,
    core::Core,
    node::{Node, unix_ms},
};

const MAX_BODY_BYTES: usize = 64 << 10;
/// How long an answer waits for the store.
const STORE_PATIENCE: Duration = Duration::from_secs(10);

/// Only the console's own files run or load, no string becomes markup, and no other page frames or embeds anything.
const PROTECTIONS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

struct Web {
    node: Arc<Node>,
    started_ms: u64,
    samples: Samples,
    announcer: Option<Announcer>,
    /// One search at a time, so that any number of consoles leave clients their share of the core.
    searching: Mutex<()>,
    /// A client answers only one of two like questions.
    questioning: Mutex<()>,
}

type Shared = State<Arc<Web>>;
type Who = Extension<Arc<Caller>>;
type Answer<T> = Result<axum::Json<T>, Refusal>;

/// Whether anybody may ask for it.
pub(crate) fn is_public(path: &str) -> bool {
    !path.starts_with("/api/") && path != "/metrics"
}

pub(crate) fn protect(mut response: Response) -> Response {
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Starts the background work, which ends with the node. `url` is where others reach the console.
pub(crate) fn start(node: Arc<Node>, webhook: Option<Webhook>, url: &str) -> Result<Router, Error> {
    let announcer = webhook.map(|webhook| Announcer::new(webhook, url)).transpose()?;
    let (samples, searching, questioning) = Default::default();
    let web = Arc::new(Web { node, started_ms: unix_ms(), samples, announcer, searching, questioning });
    let background = web.clone();
    tokio::spawn(async move {
        let Web { node, samples, announcer, .. } = &*background;
        let announce = futures_util::future::OptionFuture::from(announcer.as_ref().map(|it| it.run(node)));
        node.halted.run_until_cancelled(async { tokio::join!(samples.take(node), announce) }).await;
    });
    let api = Router::new()
        .route("/overview", get(queries::overview))
        .route("/transactions", get(queries::transactions))
        .route("/transactions/{xid}", get(queries::transaction))
        .route("/transactions/{xid}/actions", post(actions::act))
        .route("/locks", get(queries::locks))
        .route("/resources", get(queries::resources))
        .route("/audit", get(queries::audit))
        .route("/orphans", get(orphans::list))
        .route("/orphans/discard", post(orphans::discard));
    Ok(Router::new()
        .nest("/api/v1", api)
        .route("/metrics", get(metrics::export))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .merge(assets::routes())
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "the coordinator serves no such path"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(async |response| protect(response)))
        .with_state(web))
}

async fn readiness(State(web): Shared) -> (StatusCode, String) {
    match web.node.unready() {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

impl Web {
    /// Answers with what has been read, once a crash could no longer make it untrue.
    async fn truly<T>(&self, read: T) -> Answer<T> {
        stored(self.node.durable()).await?;
        Ok(axum::Json(read))
    }

    /// Takes the steps of a search, and lets requests be served between them.
    async fn search<T>(&self, mut step: impl FnMut(&Core) -> Option<T>) -> Answer<T> {
        let turn = self.searching.lock().await;
        let found = loop {
            match self.node.read(&mut step)? {
                Some(found) => break found,
                None => tokio::task::yield_now().await,
            }
        };
        drop(turn);
        self.truly(found).await
    }
}

/// Waits for something that needs the store.
async fn stored<T>(work: impl Future<Output = Result<T, tonic::Status>>) -> Result<T, Refusal> {
    let silent = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the coordinator's store does not answer");
    Ok(timeout(STORE_PATIENCE, work).await.map_err(silent)??)
}
