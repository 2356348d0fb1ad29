//! The coordinator's certificate, and the check of its clients' certificates.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, RootCertStore, ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
        server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    },
};

use super::{Principal, Role, Source};
use crate::Error;

#[derive(Clone)]
pub(super) struct Tls {
    pub acceptor: TlsAcceptor,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    /// The PEM reader's own errors are left out, since they can quote a key.
    pub fn new(cert: &Source, key: &Source, client_ca: Option<&Source>) -> Result<Self, Error> {
        let provider = Arc::new(crypto());
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                for root in certificates(ca)? {
                    roots.add(root).map_err(|error| ca.refuse(error))?;
                }
                // Having no certificate is refused after the handshake, in words, and health stays open.
                let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                builder.allow_unauthenticated().build().map_err(|error| ca.refuse(error))?
            }
        };
        let secret = PrivateKeyDer::from_pem_slice(key.text()?.as_bytes())
            .map_err(|_| key.refuse("it holds no unencrypted private key in PEM form"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| cert.refuse(error))?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(certificates(cert)?, secret)
            .map_err(|error| match error {
                rustls::Error::InvalidCertificate(_) => cert.refuse(error),
                rustls::Error::InconsistentKeys(_) => key
                    .refuse(format!("it is not the key of the first certificate in {}", cert.path.display())),
                _ => key.refuse(error),
            })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { acceptor: Arc::new(config).into(), verifier })
    }

    /// Whether a chain that an earlier handshake accepted is still good. An empty one claims nothing.
    pub fn still_trusts(&self, chain: &[CertificateDer]) -> bool {
        chain
            .split_first()
            .is_none_or(|(own, rest)| self.verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok())
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly everywhere")]
pub(crate) fn crypto() -> CryptoProvider {
    ring::default_provider()
}

fn certificates(source: &Source) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(source.text()?.as_bytes()).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| source.refuse("it holds no whole certificate in PEM form"))
}

/// The holder of a verified certificate, named by its first DNS name or URI, or else by its fingerprint.
pub(super) fn holder(certificate: &CertificateDer) -> Principal {
    let parsed = webpki::EndEntityCert::try_from(certificate).ok();
    let name = parsed.as_ref().and_then(|cert| cert.valid_dns_names().chain(cert.valid_uri_names()).next());
    let name =
        name.map_or_else(|| hex::encode(Sha256::digest(certificate)), |name| name.escape_debug().collect());
    Principal { name, role: Role::Client, resources: None }
}
