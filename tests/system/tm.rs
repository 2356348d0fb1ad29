//! The transaction manager against a real coordinator. Branches are kept in memory: see `ledger`.

mod attribute;
mod calls;
mod ledger;
mod relay;
mod service;
mod session;
mod transactions;

use tutti_tm::{Rollback, TxError, Xid};

fn xid() -> Xid {
    tutti_tm::current().expect("a global scope").xid().clone()
}

/// The finished rollback of a body that returned `Ok`, or never returned.
#[track_caller]
fn rolled_back<T: std::fmt::Debug, E: std::fmt::Debug>(result: Result<T, TxError<E>>) -> Rollback {
    match result {
        Err(TxError::RolledBack(rollback)) => rollback,
        other => panic!("not rolled back: {other:?}"),
    }
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
