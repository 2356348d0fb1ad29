//! Lets the rest of the core read a lock's holders and queue, to describe them.

use super::{Claim, Lock, LockTable, Obstacle, Rank, Ticket, TxId};

/// One lock.
pub(in crate::core) struct Glance<'a>(&'a Lock);

/// A hold, a reservation or a wait.
pub(in crate::core) struct Interest {
    /// Zero for local work.
    pub tx: TxId,
    /// None for a hold.
    pub ticket: Option<Ticket>,
    pub shared: bool,
}

impl From<&Claim> for Interest {
    fn from(claim: &Claim) -> Self {
        Self { tx: claim.owner.tx, ticket: Some(claim.ticket), shared: claim.shared }
    }
}

impl LockTable {
    /// Every lock is in a slot below this.
    pub fn slots(&self) -> usize {
        self.keys.locks.capacity()
    }

    pub fn glance(&self, slot: usize) -> Option<Glance<'_>> {
        self.keys.locks.get(slot).map(Glance)
    }

    /// The lock that a request waits for, and who has it. None for a reservation.
    pub fn in_the_way(&self, ticket: Ticket) -> Option<(Glance<'_>, Obstacle)> {
        let request = self.requests.get(&ticket).filter(|request| request.rank != Rank::Reserved)?;
        let (at, owner) = self.first_blocker(request)?;
        let lock = request.needs[at].lock;
        Some((Glance(&self.keys[lock]), self.obstacle(lock, owner)))
    }
}

impl<'a> Glance<'a> {
    pub fn hash(&self) -> u64 {
        self.0.hash
    }

    pub fn names(&self) -> [&'a str; 4] {
        self.0.names()
    }

    fn reservations(&self) -> usize {
        self.0.claims.partition_point(|claim| claim.rank == Rank::Reserved)
    }

    pub fn holders(&self) -> impl Iterator<Item = Interest> {
        let holds = self.0.holds.iter();
        let holds =
            holds.map(|hold| Interest { tx: hold.owner.tx, ticket: None, shared: hold.exclusive == 0 });
        holds.chain(self.0.claims.range(..self.reservations()).map(Interest::from))
    }

    pub fn waiters(&self) -> impl Iterator<Item = Interest> {
        self.0.claims.range(self.reservations()..).map(Interest::from)
    }

    pub fn waiter_count(&self) -> usize {
        self.0.claims.len() - self.reservations()
    }
}
