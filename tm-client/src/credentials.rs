//! What a client shows the coordinator, and whom it trusts to be the coordinator.

use std::{net::IpAddr, path::PathBuf};

use tonic::{metadata::AsciiMetadataValue, transport::Endpoint};

use crate::Error;

/// Text that is given, or read from a file for each connection. It has no `Debug`.
#[derive(Clone)]
pub(crate) enum Source {
    Given(String),
    File(PathBuf),
}

impl Source {
    /// The error leaves out the path, which by mistake may be the secret itself.
    fn read(&self, what: &str) -> Result<String, Error> {
        let text = match self {
            Self::Given(text) => text.clone(),
            Self::File(path) => std::fs::read_to_string(path)
                .map_err(|error| Error::Usage(format!("cannot read the {what} file: {error}")))?,
        };
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub token: Option<Source>,
    pub allow_cleartext_token: bool,
    pub ca: Option<Source>,
    /// A certificate chain and its key.
    pub identity: Option<(Source, Source)>,
}

impl Credentials {
    /// Reads the files as they are now. Returns the endpoint to use, and the `authorization` header.
    pub fn apply(&self, endpoint: Endpoint) -> Result<(Endpoint, Option<AsciiMetadataValue>), Error> {
        let header = self.token.as_ref().map(|token| bearer(&token.read("token")?)).transpose()?;
        if endpoint.uri().scheme_str() == Some("https") {
            return Ok((self.with_tls(endpoint)?, header));
        }
        if self.ca.is_some() || self.identity.is_some() {
            return Err(Error::Usage(
                "certificates are set, but the coordinator's URL is not https://".into(),
            ));
        }
        if header.is_some() && !self.allow_cleartext_token && !is_loopback(&endpoint) {
            return Err(Error::Usage(
                "refusing to send the token in clear beyond loopback: use https://, or call \
                 `allow_cleartext_token()` if the network encrypts by other means"
                    .into(),
            ));
        }
        Ok((endpoint, header))
    }

    #[cfg(feature = "tls")]
    fn with_tls(&self, endpoint: Endpoint) -> Result<Endpoint, Error> {
        use tonic::transport::{Certificate, ClientTlsConfig, Identity};

        let mut tls = match self.ca.as_ref().map(|ca| ca.read("CA")).transpose()? {
            // It would be taken as a list of no authorities.
            Some(ca) if !ca.contains("-----BEGIN CERTIFICATE-----") => {
                return Err(Error::Usage("the CA holds no certificate in PEM form".into()));
            }
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((chain, key)) = &self.identity {
            tls = tls.identity(Identity::from_pem(chain.read("certificate")?, key.read("key")?));
        }
        let tls = tls.domain_name(host(&endpoint));
        endpoint.tls_config(tls).map_err(|error| {
            let cause = crate::error::chain(&error).last().unwrap_or(&error);
            Error::Usage(format!("cannot use the CA, certificate or key: {cause}"))
        })
    }

    #[cfg(not(feature = "tls"))]
    fn with_tls(&self, _: Endpoint) -> Result<Endpoint, Error> {
        Err(Error::Usage("https:// needs tutti-tm's feature \"tls\"".into()))
    }
}

fn bearer(token: &str) -> Result<AsciiMetadataValue, Error> {
    let well_formed = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let header = AsciiMetadataValue::try_from(format!("Bearer {token}")).ok().filter(|_| well_formed);
    let mut header =
        header.ok_or_else(|| Error::Usage("the token must be one word of ASCII characters".into()))?;
    // Keeps it out of `Debug` output, and of HTTP/2's compression tables.
    header.set_sensitive(true);
    Ok(header)
}

fn host(endpoint: &Endpoint) -> &str {
    endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_loopback(endpoint: &Endpoint) -> bool {
    let host = host(endpoint);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resolve::endpoint;

    #[test]
    fn a_token_goes_in_clear_only_to_loopback_or_by_choice() {
        let token = Some(Source::Given("\u{feff}hunter2\r\n".into()));
        let careful = Credentials { token, ..Credentials::default() };
        let bold = Credentials { allow_cleartext_token: true, ..careful.clone() };
        for (url, loopback) in [
            ("http://127.0.0.1:1", true),
            ("http://[::1]:1", true),
            ("http://LOCALHOST", true),
            ("http://localhost.example", false),
            ("http://192.0.2.1", false),
        ] {
            assert_eq!(careful.apply(endpoint(url).unwrap()).is_ok(), loopback, "{url}");
            let header = bold.apply(endpoint(url).unwrap()).unwrap().1.unwrap();
            assert!(header == "Bearer hunter2" && !format!("{header:?}").contains("hunter2"));
        }
    }
}
