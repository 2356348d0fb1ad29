//! Where the coordinator is, and the credentials to show it. They are named as `tutti_tm::ClientBuilder` names them.
//!
//! No error repeats a URL or a path, since either may by mistake be the secret itself.

use std::{env, path::PathBuf, time::Duration};

use clap::{Args, builder::BoolishValueParser};
use http::{HeaderValue, Uri};

use super::api::Api;
use crate::{
    access::text,
    cli::settings,
    outbound::{self, Certificates},
};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    /// The coordinator
    #[arg(long, env = "TUTTI_URL", hide_env_values = true, default_value = "http://127.0.0.1:7091")]
    url: String,
    /// A file that holds your token; without one, the variable TUTTI_TOKEN may hold it
    #[arg(long, env = "TUTTI_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authorities to trust, in place of the system's
    #[arg(long, env = "TUTTI_CA_FILE", hide_env_values = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Your certificate chain, for mutual TLS
    #[arg(long, env = "TUTTI_CERT_FILE", hide_env_values = true, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "TUTTI_KEY_FILE", hide_env_values = true, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Send the token over http:// beyond loopback
    #[arg(long, env = "TUTTI_ALLOW_CLEARTEXT_TOKEN", hide_env_values = true, value_parser = BoolishValueParser::new())]
    allow_cleartext_token: bool,
    /// How long each request may take
    #[arg(long, env = "TUTTI_REQUEST_TIMEOUT", hide_env_values = true, value_name = "DURATION")]
    #[arg(default_value = "60s", value_parser = settings::duration)]
    request_timeout: Duration,
}

impl Connection {
    pub fn open(self) -> Result<Api, String> {
        let url = origin(&self.url).map_err(|cause| {
            format!("the coordinator's URL must look like http://127.0.0.1:7091, but {cause}")
        })?;
        let token = match self.token_file {
            Some(_) => read(&self.token_file, "token")?,
            None => env::var_os("TUTTI_TOKEN").map(|token| token.to_string_lossy().into()),
        };
        let identity = read(&self.cert_file, "certificate")?.zip(read(&self.key_file, "key")?);
        let certificates = Certificates { ca: read(&self.ca_file, "CA")?, identity };
        if url.scheme_str() != Some("https") {
            if certificates.ca.is_some() || certificates.identity.is_some() {
                return Err("certificates are set, but the coordinator's URL is not https://".into());
            }
            if token.is_some()
                && !self.allow_cleartext_token
                && !url.host().is_some_and(outbound::is_loopback)
            {
                let remedy =
                    "use https://, or --allow-cleartext-token if the network encrypts by other means";
                return Err(format!("refusing to send the token in clear beyond loopback: {remedy}"));
            }
        }
        Ok(Api {
            client: outbound::client_with(&url, &certificates).map_err(|error| error.to_string())?,
            authorization: token.as_deref().map(bearer).transpose()?,
            patience: self.request_timeout,
            url,
        })
    }
}

fn read(path: &Option<PathBuf>, what: &str) -> Result<Option<String>, String> {
    path.as_deref().map(text::read).transpose().map_err(|problem| format!("the {what} file: {problem}"))
}

fn origin(text: &str) -> Result<Uri, &'static str> {
    let url: Uri = text.trim().parse().map_err(|_| "it is not a URL")?;
    match url.authority().filter(|_| matches!(url.scheme_str(), Some("http" | "https"))) {
        None => Err("it does not start with http:// or https://"),
        Some(at) if at.as_str().contains('@') || settings::is_secret(text) => {
            Err("it holds a user name or a secret")
        }
        Some(at) if at.host().is_empty() => Err("it has no host"),
        Some(at) if at.port_u16().is_none() && at.as_str() != at.host() => {
            Err("its port is not a number up to 65535")
        }
        Some(_) if url.path() != "/" || url.query().is_some() => Err("it has a path or a query"),
        Some(_) => Ok(url),
    }
}

fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let token = token.trim_start_matches('\u{feff}').trim();
    let is_a_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let header = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_a_word);
    header.ok_or("the token must be one word of ASCII characters, as `tutti token new` prints it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_in_clear_only_to_loopback_or_by_choice() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "hunter2").unwrap();
        // Opening sends nothing.
        let open = |url: &str, allow_cleartext_token| {
            let (token_file, (ca_file, cert_file, key_file, request_timeout)) =
                (Some(file.path().into()), Default::default());
            Connection {
                url: url.into(),
                token_file,
                ca_file,
                cert_file,
                key_file,
                allow_cleartext_token,
                request_timeout,
            }
            .open()
        };
        for (url, loopback) in [
            ("http://127.0.0.1:1", true),
            ("http://[::1]:1/", true),
            (" HTTP://LOCALHOST\r\n", true),
            ("http://localhost.example", false),
            ("http://192.0.2.1", false),
        ] {
            assert_eq!(
                open(url, false).err().map(|cause| cause.contains("in clear")),
                (!loopback).then_some(true),
                "{url}"
            );
            assert!(open(url, true).is_ok(), "{url}");
        }
    }
}
