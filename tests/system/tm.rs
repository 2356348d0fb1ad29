//! The transaction manager against a real coordinator. Branches are kept in memory: see `ledger`.

mod attribute;
mod calls;
mod ledger;
mod pressure;
mod service;
pub mod session;
mod transactions;

use tutti_tests::relay;
use tutti_tm::{Error, Rollback, TxError, Xid, v1::FaultCode};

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

#[track_caller]
pub fn assert_limit(error: &Error, what: &str) {
    let Error::Refused(fault) = error else { panic!("{error:?}") };
    assert!(fault.code() == FaultCode::Limit && fault.message.contains(what), "{fault:?}");
}
