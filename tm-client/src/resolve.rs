//! Finds the coordinator.

use futures_util::future::BoxFuture;
use tonic::transport::Endpoint;

use crate::{BoxError, Error};

/// Tells where the coordinator is. It is asked before every attempt to connect.
pub trait Resolver: Send + Sync + 'static {
    /// URLs such as `http://127.0.0.1:7091`. Successive attempts take them in turn.
    fn resolve(&self) -> BoxFuture<'_, Result<Vec<String>, BoxError>>;
}

/// One URL. Its host name is looked up anew for each connection.
pub(crate) struct Fixed(pub String);

impl Resolver for Fixed {
    fn resolve(&self) -> BoxFuture<'_, Result<Vec<String>, BoxError>> {
        Box::pin(async { Ok(vec![self.0.clone()]) })
    }
}

/// Checks a coordinator's URL. The error never repeats it, since it may hold a password.
pub(crate) fn endpoint(url: &str) -> Result<Endpoint, Error> {
    let wrong = |cause: &str| {
        Error::Usage(format!("the coordinator's URL must look like http://127.0.0.1:7091, but {cause}"))
    };
    let uri: http::Uri = url.trim().parse().map_err(|_| wrong("it is not a URL"))?;
    let (Some("http" | "https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return Err(wrong("it does not start with http:// or https://"));
    };
    if authority.as_str().contains('@') {
        return Err(wrong("it has a user name"));
    }
    if authority.host().is_empty() {
        return Err(wrong("it has no host"));
    }
    if authority.port_u16().is_none() && authority.as_str() != authority.host() {
        return Err(wrong("its port is not a number up to 65535"));
    }
    if uri.path() != "/" || uri.query().is_some() || url.contains('#') {
        return Err(wrong("it has a path or a query"));
    }
    Ok(uri.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_urls_as_people_write_them() {
        for url in ["http://127.0.0.1:7091", "HTTP://tc:7091/", " http://[::1]:7091\r\n", "HTTPS://tc"] {
            assert!(endpoint(url).is_ok(), "{url:?}");
        }
    }

    #[test]
    fn names_what_is_wrong_without_repeating_the_url() {
        for (url, cause) in [
            ("", "not a URL"),
            ("127.0.0.1:7091", "start with http://"),
            ("grpc://tc:7091", "start with http://"),
            ("http://me:hunter2@tc:7091", "user name"),
            ("http://me:1#hunter2@tc", "a path"),
            ("http://:7091", "no host"),
            ("http://tc:70910", "its port"),
            ("http://tc:7091/v1", "a path"),
        ] {
            let error = endpoint(url).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
