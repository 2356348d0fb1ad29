//! Which client `#[global_transactional]` uses when it names none.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::runtime::{self, Handle};

use crate::{Client, Error};

static PROCESS_DEFAULT: RwLock<Option<Client>> = RwLock::new(None);
/// The newest is last.
static RUNTIME_DEFAULTS: RwLock<Vec<(runtime::Id, Arc<Client>)>> = RwLock::new(Vec::new());

tokio::task_local! {
    pub(crate) static SCOPED_DEFAULT: Option<Client>;
}

/// Keeps a client as the default of a Tokio runtime. See [`Client::set_runtime_default`].
#[derive(Debug)]
#[must_use = "the client stops being the default when this is dropped"]
pub struct RuntimeDefault(Arc<Client>);

impl Drop for RuntimeDefault {
    fn drop(&mut self) {
        RUNTIME_DEFAULTS.write().retain(|(_, client)| !Arc::ptr_eq(client, &self.0));
    }
}

impl Client {
    /// Makes this the client of `#[global_transactional]` in the whole process.
    pub fn set_default(&self) {
        *PROCESS_DEFAULT.write() = Some(self.clone());
    }

    /// Makes this the client of `#[global_transactional]` in every task of the current Tokio runtime, until the
    /// result is dropped. Each `#[tokio::test]` has a runtime of its own. Of several, the newest counts.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn set_runtime_default(&self) -> RuntimeDefault {
        let (runtime, client) = (Handle::current().id(), Arc::new(self.clone()));
        RUNTIME_DEFAULTS.write().push((runtime, client.clone()));
        RuntimeDefault(client)
    }

    /// Makes this the client of `#[global_transactional]` in `future` alone.
    pub fn as_default<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED_DEFAULT.scope(Some(self.clone()), future)
    }

    pub(crate) fn scoped_default() -> Option<Self> {
        SCOPED_DEFAULT.try_with(Clone::clone).ok().flatten()
    }

    fn runtime_default() -> Option<Self> {
        let is_current = |runtime| Handle::try_current().is_ok_and(|current| current.id() == runtime);
        RUNTIME_DEFAULTS
            .read()
            .iter()
            .rfind(|(runtime, _)| is_current(*runtime))
            .map(|(_, it)| Self::clone(it))
    }

    /// The client for a transaction that names none.
    pub(crate) fn find_default() -> Result<Self, Error> {
        Self::scoped_default()
            .or_else(|| crate::current().map(|context| context.client().clone()))
            .or_else(Self::runtime_default)
            .or_else(|| PROCESS_DEFAULT.read().clone())
            .ok_or_else(|| {
                Error::Usage(
                    "there is no default client: call `set_default()` on one at start-up, or give \
                     `client = …` to #[global_transactional]"
                        .into(),
                )
            })
    }
}
