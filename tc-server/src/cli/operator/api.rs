//! Calls the coordinator's HTTP API.

use std::{error::Error, num::NonZeroUsize, time::Duration};

use bytes::Bytes;
use clap::Args;
use http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use serde::{Serialize, de::DeserializeOwned};
use tutti_proto::Xid;

use crate::{
    cli::failure::{Exit, Failure, Result},
    core::view::{Action, Refusal, Transaction},
    outbound::{self, Outbound},
};

const MAX_ANSWER_BYTES: usize = 256 << 20;

pub(super) struct Api {
    pub client: Outbound,
    /// Its path is `/`.
    pub url: Uri,
    pub authorization: Option<HeaderValue>,
    pub patience: Duration,
}

fn failed(error: impl ToString) -> Failure {
    Exit::Failed.because(error)
}

/// The `%` of an IPv6 zone is the only character of an XID that a path would misread.
fn path_of(xid: &Xid) -> String {
    format!("transactions/{}", xid.as_str().replace('%', "%25"))
}

impl Api {
    pub fn transaction(&self, xid: &Xid) -> Result<Transaction> {
        self.get(&path_of(xid))
    }

    pub fn act(&self, xid: &Xid, action: &Action) -> Result<Transaction> {
        self.post(&format!("{}/actions", path_of(xid)), action)
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, Vec::new())
    }

    pub fn search<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.get(&format!("{path}?{}", serde_urlencoded::to_string(query).map_err(failed)?))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call(Method::POST, path, serde_json::to_vec(body).map_err(failed)?).map_err(|mut failure| {
            if failure.exit == Exit::Unreachable {
                failure.cause += "; the action may have been taken, so look at `tutti audit`";
            }
            failure
        })
    }

    fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<T> {
        let url = &self.url;
        let mut request = Request::builder().method(method).uri(format!("{url}api/v1/{path}"));
        // A connection that was kept would go stale while somebody thinks about a confirmation.
        request =
            request.header(header::CONNECTION, "close").header(header::CONTENT_TYPE, "application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let (status, body) =
            self.exchange(request.body(body).map_err(|error| Exit::Usage.because(error))?)?;
        let foreign = |_| {
            Exit::Unreachable
                .because(format!("{url} answers {status}, but not as this release's coordinator does"))
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let Refusal { error } = serde_json::from_slice(&body).map_err(foreign)?;
        Err(match status {
            StatusCode::UNAUTHORIZED if self.authorization.is_none() => {
                Exit::Denied.because(format!("{error} (see --token-file and --cert-file)"))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Exit::Denied.because(error),
            StatusCode::NOT_FOUND => Exit::NotFound.because(error),
            StatusCode::CONFLICT => Exit::Conflict.because(error),
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => Exit::Unreachable.because(error),
            _ if status.is_client_error() => Exit::Usage.because(error),
            _ => failed(error),
        })
    }

    fn exchange(&self, request: Request<Vec<u8>>) -> Result<(StatusCode, Bytes)> {
        let exchange = async {
            let (head, body) = self.client.request(request.map(Into::into)).await?.into_parts();
            Ok::<_, Box<dyn Error + Send + Sync>>((
                head.status,
                Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes(),
            ))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let answer = runtime.block_on(async { tokio::time::timeout(self.patience, exchange).await });
        // Dropping it would wait for a name lookup that hangs.
        runtime.shutdown_background();
        let cause = match answer {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => outbound::cause(&*error),
            Err(_) => format!("no answer in {}", humantime::format_duration(self.patience)),
        };
        Err(Exit::Unreachable.because(format!("cannot reach the coordinator at {}: {cause}", self.url)))
    }
}

#[derive(Args)]
pub(super) struct Paging {
    /// The most to list
    #[arg(long, value_name = "COUNT", default_value = "100")]
    limit: NonZeroUsize,
    /// List all that match
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on from the `next` of an earlier --json answer
    #[arg(long, value_name = "NEXT")]
    after: Option<u64>,
}

impl Paging {
    /// Joins pages. `fetch` takes a query's `after` and `limit`, and like this returns items and their `next`.
    pub fn gather<T>(
        &self,
        mut fetch: impl FnMut(Option<u64>, Option<usize>) -> Result<(Vec<T>, Option<u64>)>,
    ) -> Result<(Vec<T>, Option<u64>)> {
        let wanted = if self.all { u32::MAX as usize } else { self.limit.get() };
        let (mut items, mut after) = (Vec::new(), self.after);
        loop {
            let (page, next) = fetch(after, Some(wanted - items.len()))?;
            items.extend(page);
            if next.is_none() || next == after || items.len() >= wanted {
                return Ok((items, next));
            }
            after = next;
        }
    }
}
