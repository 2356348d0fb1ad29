//! The orders that have been taken on and not answered yet.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use tutti_proto::v1::{Action, Order};
use uuid::Uuid;

/// Twice what a coordinator has in flight by default. Its own bound is not enough: it gives a stalled
/// instance's orders to another, and sends the stalled one new ones.
const MAX_ORDERS: usize = 16_384;

#[derive(Clone, Default)]
pub(crate) struct Backlog(Arc<Mutex<HashSet<(Uuid, Action, u32)>>>);

/// One order's place in the backlog, which is free again when this is dropped.
pub(super) struct Place {
    backlog: Backlog,
    pub branch: Uuid,
    pub action: Action,
    /// An answer counts only for its own round.
    round: u32,
}

pub(super) enum Admission {
    Taken(Place),
    /// Its twin is here, and will answer for both.
    Repeated,
    Full,
}

impl Backlog {
    pub(super) fn admit(&self, branch: Uuid, action: Action, round: u32) -> Admission {
        let mut orders = self.0.lock();
        if orders.contains(&(branch, action, round)) {
            return Admission::Repeated;
        }
        if orders.len() >= MAX_ORDERS {
            return Admission::Full;
        }
        orders.insert((branch, action, round));
        Admission::Taken(Place { backlog: self.clone(), branch, action, round })
    }

    pub fn holds(&self, order: &Order) -> bool {
        Uuid::from_slice(&order.branch_id)
            .is_ok_and(|branch| self.0.lock().contains(&(branch, order.action(), order.round)))
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.backlog.0.lock().remove(&(self.branch, self.action, self.round));
    }
}
