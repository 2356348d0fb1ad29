//! The HTTP client of the webhook and the command line. It follows no redirect, and uses no proxy.

use std::{error::Error, io, net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

pub(crate) type Outbound = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// The texts of PEM files. It has no `Debug`.
#[derive(Default)]
pub(crate) struct Certificates {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<String>,
    /// A chain and its key, for mutual TLS.
    pub identity: Option<(String, String)>,
}

/// A client for `url`, which trusts the system's authorities.
pub(crate) fn client(url: &Uri) -> io::Result<Outbound> {
    client_with(url, &Certificates::default())
}

/// The PEM reader's own errors are left out, since they can quote a key.
pub(crate) fn client_with(url: &Uri, Certificates { ca, identity }: &Certificates) -> io::Result<Outbound> {
    let tls = ClientConfig::builder_with_provider(Arc::new(crate::access::crypto()));
    let tls = tls.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let mut roots = RootCertStore::empty();
    for root in ca.as_deref().map(|ca| chain(ca, "CA")).transpose()?.into_iter().flatten() {
        roots.add(root).map_err(|error| io::Error::other(format!("cannot use the CA file: {error}")))?;
    }
    let tls = match url.scheme_str() {
        Some("https") if ca.is_none() => tls.with_native_roots()?,
        _ => tls.with_root_certificates(roots),
    };
    let tls = match identity {
        None => tls.with_no_client_auth(),
        Some((certificates, key)) => {
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                .map_err(|_| io::Error::other("the key file holds no unencrypted private key in PEM form"))?;
            let unfit =
                |error| io::Error::other(format!("the certificate and the key do not make a pair: {error}"));
            tls.with_client_auth_cert(chain(certificates, "certificate")?, key).map_err(unfit)?
        }
    };
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    Ok(Client::builder(TokioExecutor::new()).build(connector.build()))
}

fn chain(pem: &str, what: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let none = || io::Error::other(format!("the {what} file holds no whole certificate in PEM form"));
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(none)
}

/// Whether a URL's host names this machine, in a way that no DNS server decides.
pub(crate) fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// The innermost cause, since the outer ones say only that a request failed.
pub(crate) fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
