//! Who may connect, and what they may ask.
//!
//! The [`Gate`] holds the credentials and follows their files. The listener asks it about every call
//! before reading the call's body, and hands the services a [`Caller`], which admits each request.

mod browser;
mod connection;
mod listener;
mod principal;
mod seats;
pub(crate) mod text;
mod tls;
pub(crate) mod tokens;

use std::{
    fmt,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderValue;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tutti_proto::v1::{Fault, FaultCode, request::Body};
use uuid::Uuid;

pub(crate) use self::{
    connection::{Peer, Services},
    listener::Listener,
    principal::{Principal, Role},
    tls::crypto,
};
use self::{tls::Tls, tokens::Tokens};
use crate::{Error, core::Core};

/// How often the files are read. A change counts once two readings agree, so none is seen half made.
const REREAD: Duration = Duration::from_millis(500);

/// The files that say who may connect. A running coordinator follows changes to them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Access {
    /// The token file. With it, every call but a health check needs a token.
    pub tokens: Option<PathBuf>,
    /// The coordinator's certificate chain, in PEM form. With it, the port speaks only TLS.
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// The authorities of clients' certificates. With it, every call but a health check needs one.
    pub tls_client_ca: Option<PathBuf>,
    /// Takes tokens without TLS beyond loopback, for a network that encrypts by other means.
    pub allow_cleartext_tokens: bool,
}

impl Access {
    /// Refuses what is incomplete, or would let strangers in.
    pub(crate) fn check(&self, listen: SocketAddr) -> Result<(), Error> {
        let tls = self.tls_cert.is_some();
        if tls != self.tls_key.is_some() || (self.tls_client_ca.is_some() && !tls) {
            Err(Error::Setting("TLS needs both tls_cert and tls_key".into()))
        } else if listen.ip().to_canonical().is_loopback() {
            Ok(())
        } else if self.tokens.is_none() && self.tls_client_ca.is_none() {
            Err(Error::NotLoopback(listen))
        } else if !tls && !self.allow_cleartext_tokens {
            Err(Error::CleartextTokens(listen))
        } else {
            Ok(())
        }
    }

    fn read(&self) -> Sources {
        let read = |(setting, path): (_, &Option<PathBuf>)| {
            path.clone().map(|path| Source { setting, text: text::read(&path), path })
        };
        let tls = [
            ("tls_cert", &self.tls_cert),
            ("tls_key", &self.tls_key),
            ("tls_client_ca", &self.tls_client_ca),
        ];
        Sources { tokens: read(("tokens", &self.tokens)), tls: tls.map(read) }
    }
}

/// One reading of a file.
#[derive(Clone, PartialEq)]
struct Source {
    setting: &'static str,
    path: PathBuf,
    text: Result<String, String>,
}

impl Source {
    fn text(&self) -> Result<&str, Error> {
        self.text.as_deref().map_err(|problem| match text::may_be_a_secret(&self.path) {
            true => Error::Setting(format!("the file that {} names: {problem}", self.setting)),
            false => self.refuse(problem),
        })
    }

    fn refuse(&self, problem: impl fmt::Display) -> Error {
        Error::Credentials(self.path.clone(), problem.to_string())
    }
}

/// One reading of all the files.
#[derive(Clone, PartialEq)]
struct Sources {
    tokens: Option<Source>,
    tls: [Option<Source>; 3],
}

impl Sources {
    fn tokens(&self) -> Result<Option<Tokens>, Error> {
        let parse = |file: &Source| Tokens::parse(file.text()?).map_err(|problem| file.refuse(problem));
        self.tokens.as_ref().map(parse).transpose()
    }

    fn tls(&self) -> Result<Option<Tls>, Error> {
        let [Some(cert), Some(key), client_ca] = &self.tls else { return Ok(None) };
        Tls::new(cert, key, client_ca.as_ref()).map(Some)
    }
}

/// A principal, for as long as its credentials hold.
pub(crate) struct Caller {
    pub principal: Principal,
    pub revoked: CancellationToken,
}

impl Caller {
    pub const REVOKED: &str = "the caller's token has been revoked or changed";

    fn new(principal: Principal) -> Arc<Self> {
        Arc::new(Self { principal, revoked: CancellationToken::new() })
    }

    /// Every request passes here, on a session or alone, before the core sees it.
    pub fn admit(&self, core: &Core, request: &mut Body) -> Result<(), Fault> {
        self.principal.permit(core, request).inspect_err(|fault| {
            static LOG: Throttle = Throttle::new();
            LOG.warn(format_args!("refused a request: {fault}"));
        })?;
        if let Body::Hello(hello) = request
            && let Ok(claimed) = Uuid::from_slice(&hello.client_id)
        {
            hello.client_id = self.principal.client_id(claimed);
        }
        Ok(())
    }

    /// As [`Self::admit`], for a call whose body may have come long after its token was checked.
    pub fn admit_call(&self, core: &Core, request: &mut Body) -> Result<(), Fault> {
        if self.revoked.is_cancelled() {
            return Err(Fault::new(FaultCode::Denied, Self::REVOKED));
        }
        self.admit(core, request)
    }
}

/// The credentials in force.
pub(crate) struct Gate {
    access: Access,
    /// What was last tried, whether or not it was good.
    tried: Mutex<Sources>,
    tokens: Option<RwLock<Tokens>>,
    tls: watch::Sender<Option<Tls>>,
    anybody: Arc<Caller>,
}

impl Gate {
    pub fn open(access: &Access) -> Result<Self, Error> {
        let sources = access.read();
        let (tokens, tls) = (sources.tokens()?, sources.tls()?);
        if let Some((file, _)) =
            sources.tokens.iter().zip(&tokens).find(|(_, all)| all.principals().len() == 0)
        {
            return Err(file.refuse(tokens::NONE));
        }
        Ok(Self {
            access: access.clone(),
            tried: Mutex::new(sources),
            tokens: tokens.map(RwLock::new),
            tls: watch::Sender::new(tls),
            anybody: Caller::new(Principal {
                name: "anybody".into(),
                role: Role::Unchecked,
                resources: None,
            }),
        })
    }

    /// Nothing tells a caller from a page that a browser on this machine has been lured to.
    fn is_open_to_all(&self) -> bool {
        self.tokens.is_none() && self.access.tls_cert.is_none()
    }

    /// Who makes a call, given the holder of its connection's certificate and its `authorization` header.
    fn identify(
        &self,
        holder: Option<&Arc<Caller>>,
        authorization: Option<HeaderValue>,
    ) -> Result<Arc<Caller>, &'static str> {
        if self.access.tls_client_ca.is_some() && holder.is_none() {
            return Err("a client certificate is needed, and none was given");
        }
        let Some(tokens) = &self.tokens else { return Ok(holder.unwrap_or(&self.anybody).clone()) };
        let header = authorization.ok_or("a token is needed, and none was given")?;
        match header.to_str().ok().and_then(|text| text.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                tokens.read().find(token.trim())
            }
            _ => Err("the authorization header is not \"Bearer\" and a token"),
        }
    }

    /// Never returns. It compares contents, so a file may be rewritten, renamed over or linked anew.
    async fn follow_files(self: Arc<Self>) {
        let mut last = self.tried.lock().clone();
        while self.access != Access::default() {
            tokio::time::sleep(REREAD).await;
            let access = self.access.clone();
            let Ok(now) = tokio::task::spawn_blocking(move || access.read()).await else { continue };
            if now == last {
                self.adopt(&now);
            }
            last = now;
        }
        std::future::pending().await
    }

    fn adopt(&self, new: &Sources) {
        let old = std::mem::replace(&mut *self.tried.lock(), new.clone());
        let keep = |error| tracing::error!("{error}; what was read before stays in force");
        if old.tokens != new.tokens
            && let (Some(tokens), Ok(Some(read))) = (&self.tokens, new.tokens().map_err(keep))
        {
            let count = read.principals().len();
            tokens.write().replace(read);
            match count {
                0 => tracing::warn!("the token file is now empty, so every caller is refused"),
                _ => tracing::info!(count, "read the tokens again"),
            }
        }
        if old.tls != new.tls
            && let Ok(tls) = new.tls().map_err(keep)
        {
            self.tls.send_replace(tls);
            tracing::info!("read the certificates again");
        }
    }
}

/// Logs at most one line a second, so that strangers cannot fill the disk.
struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    const fn new() -> Self {
        Self(Mutex::new((None, 0)))
    }

    fn warn(&self, line: fmt::Arguments) {
        let mut state = self.0.lock();
        if state.0.is_some_and(|logged| logged.elapsed() < Duration::from_secs(1)) {
            state.1 += 1;
            return;
        }
        let (_, skipped) = std::mem::replace(&mut *state, (Some(Instant::now()), 0));
        drop(state);
        tracing::warn!(not_logged_before = (skipped > 0).then_some(skipped), "{line}");
    }
}
