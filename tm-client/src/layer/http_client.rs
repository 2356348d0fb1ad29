//! The XID on the calls of reqwest.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Extensions;
use reqwest::{
    Request, Response, ResponseBuilderExt,
    redirect::{Action, Attempt, Policy},
};
use reqwest_middleware::{ClientBuilder, Error, Middleware, Next};

use super::call::{Call, CallBody, Outgoing};

/// A reqwest client made by [`http_client`].
pub type HttpClient = reqwest_middleware::ClientWithMiddleware;

tokio::task_local! {
    /// A redirect policy sees no headers, but it runs while the request's future is polled.
    static TRIP: Trip;
}

struct Trip {
    carries_xid: bool,
    redirected: AtomicBool,
}

/// Builds a client for one's own services. It sends the current XID with each call, and dooms the
/// transaction if the call fails.
///
/// It replaces the builder's redirect and retry policies: a call that carries an XID follows redirects only
/// within its origin, and no call is retried.
pub fn http_client(builder: reqwest::ClientBuilder) -> reqwest::Result<HttpClient> {
    let client = builder.redirect(Policy::custom(redirect)).retry(reqwest::retry::never()).build()?;
    Ok(ClientBuilder::new(client).with(CarryXid).build())
}

fn redirect(attempt: Attempt<'_>) -> Action {
    let same_origin = attempt.previous().first().is_some_and(|url| url.origin() == attempt.url().origin());
    if !same_origin && TRIP.try_with(|trip| trip.carries_xid).unwrap_or(true) {
        return attempt.stop();
    }
    let _ = TRIP.try_with(|trip| trip.redirected.store(true, Relaxed));
    Policy::default().redirect(attempt)
}

struct CarryXid;

#[async_trait::async_trait]
impl Middleware for CarryXid {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let mut headers = std::mem::take(request.headers_mut());
        let target = || format!("{} {}", request.method(), request.url().origin().ascii_serialization());
        let call = Outgoing::start(extensions.get::<Call>().copied(), request.method(), &mut headers, target)
            .map_err(Error::middleware)?;
        *request.headers_mut() = headers;

        let trip = Trip { carries_xid: call.is_some(), redirected: false.into() };
        let send = async { (next.run(request, extensions).await, TRIP.with(|t| t.redirected.load(Relaxed))) };
        let (result, redirected) = TRIP.scope(trip, send).await;
        let Some(call) = call else { return result };
        if redirected {
            call.redirected();
        }
        match result {
            Ok(response) => match call.answered(response.status(), response.headers()) {
                Some(running) => watch(response, running),
                None => Ok(response),
            },
            Err(error) => {
                call.broke(redirected || !error.is_connect());
                Err(error)
            }
        }
    }
}

fn watch(response: Response, call: Outgoing) -> Result<Response, Error> {
    // The URL survives the conversions only as an extension, which only this builder can make.
    let with_url =
        http::Response::builder().url(response.url().clone()).body(()).map_err(Error::middleware)?;
    let mut response = http::Response::from(response);
    response.extensions_mut().extend(with_url.into_parts().0.extensions);
    Ok(response.map(|body| reqwest::Body::wrap(CallBody::new(body, Some(call)))).into())
}
