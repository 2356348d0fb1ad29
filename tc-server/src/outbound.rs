//! The HTTP client of the webhook and the command line. It follows no redirect, and uses no proxy.

use std::{error::Error, io, sync::Arc};

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

pub(crate) type Outbound = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A client for `url`, which trusts the system's authorities.
pub(crate) fn client(url: &Uri) -> io::Result<Outbound> {
    let tls = ClientConfig::builder_with_provider(Arc::new(crate::access::crypto()));
    let tls = tls.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let tls = match url.scheme_str() {
        Some("https") => tls.with_native_roots()?,
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
    Ok(Client::builder(TokioExecutor::new()).build(connector.https_or_http().enable_http1().build()))
}

/// The innermost cause, since the outer ones say only that a request failed.
pub(crate) fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
