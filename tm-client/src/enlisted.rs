//! Work that stays open for as long as its context does, such as an XA branch's database transaction.

use std::{any::Any, sync::Arc};

use futures_util::future::BoxFuture;

use crate::Context;

/// Work that becomes a branch only when its context ends. See [`Context::enlist`].
///
/// At most one method is called, once. Each starts its work before it returns, and that work goes on if the
/// future is dropped. If the context itself is dropped, neither is called.
pub trait Enlisted: Any + Send + Sync {
    /// The context ended well: register the branch, and make it ready to commit. An error dooms the
    /// transaction. Operators see it, so keep row values out of it.
    fn prepare(self: Arc<Self>, context: &Context) -> BoxFuture<'static, Result<(), String>>;

    /// The context failed or is doomed: take the work back.
    fn abort(self: Arc<Self>) -> BoxFuture<'static, ()>;
}
