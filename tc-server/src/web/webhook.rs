//! Announces each branch that needs attention, at least once.
//!
//! It has no queue to lose or to overflow: it compares what is stuck now with what it has announced.

use std::{
    fmt,
    str::FromStr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashSet;
use http::{Request, Uri, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tutti_proto::Xid;

use crate::{
    Error,
    core::{Core, TxId, record::Stuck},
    node::Node,
    outbound::{self, Outbound},
};

const POLL: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);

/// An `http://` or `https://` URL to post to. Its path is often a secret, so only its host is ever shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook(Uri);

impl FromStr for Webhook {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_fit = |url: &Uri| {
            // What `--check` prints in its place is not ASCII.
            text.is_ascii()
                && matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|authority| {
                    !authority.host().is_empty() && !authority.as_str().contains('@')
                })
        };
        let wrong =
            || Error::Setting("a webhook is an http:// or https:// URL with no user name or password".into());
        text.trim().parse().ok().filter(is_fit).map(Self).ok_or_else(wrong)
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host) =
            (self.0.scheme_str().unwrap_or_default(), self.0.authority().map_or("", |it| it.as_str()));
        write!(f, "{scheme}://{host}/…")
    }
}

pub(super) struct Announcer {
    webhook: Webhook,
    client: Outbound,
    console: String,
    failures: AtomicU64,
}

impl Announcer {
    pub fn new(webhook: Webhook, console: &str) -> Result<Self, Error> {
        let client =
            outbound::client(&webhook.0).map_err(|error| Error::Setting(format!("webhook: {error}")))?;
        Ok(Self { webhook, client, console: console.into(), failures: AtomicU64::new(0) })
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Runs until the node halts.
    pub async fn run(&self, node: &Node) {
        let (mut announced, mut pause) = (HashSet::default(), POLL);
        while let Ok(stuck) = node.read(|core| core.needing_attention().collect::<Vec<_>>()) {
            announced = stuck.iter().copied().filter(|branch| announced.contains(branch)).collect();
            for branch in stuck {
                if announced.contains(&branch) {
                    continue;
                }
                let Ok(Some(event)) = node.read(|core| self.event(core, branch)) else { continue };
                if node.durable().await.is_err() {
                    return;
                }
                match self.post(&event).await {
                    Ok(()) => (_, pause) = (announced.insert(branch), POLL),
                    Err(cause) => {
                        self.failures.fetch_add(1, Relaxed);
                        tracing::warn!(xid = event["xid"].as_str(), webhook = ?self.webhook, cause, "the webhook failed");
                        pause = LONGEST_PAUSE.min(pause * 2);
                        sleep(pause).await;
                    }
                }
            }
            sleep(POLL).await;
        }
    }

    fn event(&self, core: &Core, (tx, id): (TxId, u64)) -> Option<Value> {
        let name = core.stuck_branches(tx).iter().find(|stuck| stuck.id == id).map(Stuck::name)?;
        let described = core.describe(tx, &|_| false)?;
        let difference = described.differences.iter().find(|difference| difference.id == name)?;
        let xid = described.summary.xid.parse::<Xid>().ok()?;
        let url = format!("{}/#/transactions/{xid}", self.console);
        Some(json!({
            "event": "needs_attention",
            "id": name,
            "xid": xid.as_str(),
            "name": described.summary.name,
            "committed": described.summary.committed,
            "resource": difference.resource,
            "mode": difference.mode,
            "retrying": difference.retrying,
            "cause": difference.cause,
            "at_ms": difference.seen_ms,
            "url": url,
            // Chat services read this as markup, so it has none of a client's words.
            "text": format!("Tutti: a transaction needs attention: {url}"),
        }))
    }

    async fn post(&self, event: &Value) -> Result<(), String> {
        let request = Request::post(&self.webhook.0)
            .header(CONTENT_TYPE, "application/json")
            .body(event.to_string().into());
        let response =
            timeout(PATIENCE, self.client.request(request.map_err(|error| error.to_string())?)).await;
        let status = response
            .map_err(|_| "it did not answer in time")?
            .map_err(|error| outbound::cause(&error))?
            .status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}
