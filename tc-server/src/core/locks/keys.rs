//! The locks that exist: each is stored once, under a small number.

use std::{collections::VecDeque, hash::BuildHasher, ops, sync::Arc};

use foldhash::quality::FixedState;
use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;
use tutti_proto::v1::LockSet;

use super::{Claim, Owner, Rank};

pub(super) type LockId = u32;

/// One lock that a request or a branch names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub(super) lock: LockId,
    pub(super) shared: bool,
}

/// What the keys of one table or index have in common.
pub(super) struct Space {
    hash: u64,
    pub resource: String,
    pub table: String,
    pub name: String,
}

/// How many of one transaction's branches hold a lock.
pub(super) struct Hold {
    pub owner: Owner,
    pub shared: u32,
    pub exclusive: u32,
}

pub(super) struct Lock {
    pub hash: u64,
    pub space: Arc<Space>,
    pub key: Box<str>,
    /// Sorted by owner. An exclusive holder is alone.
    pub holds: SmallVec<Hold, 1>,
    /// Sorted by rank, then ticket.
    pub claims: VecDeque<Claim>,
}

impl Lock {
    /// Resource, table, space and key.
    pub fn names(&self) -> [&str; 4] {
        [&self.space.resource, &self.space.table, &self.space.name, &self.key]
    }

    pub fn find_hold(&self, owner: Owner) -> Result<usize, usize> {
        self.holds.binary_search_by_key(&owner, |hold| hold.owner)
    }

    /// Where `claim` is, or would go.
    pub fn place_of(&self, claim: &Claim) -> usize {
        self.claims.partition_point(|other| (other.rank, other.ticket) < (claim.rank, claim.ticket))
    }

    /// How much of the queue is not shut out by an exclusive hold or an earlier exclusive claim.
    pub fn front(&self) -> usize {
        let unqueued = self.claims.partition_point(|claim| claim.rank != Rank::Queued);
        if self.holds.first().is_some_and(|hold| hold.exclusive > 0) {
            return unqueued;
        }
        let exclusive = self.claims.iter().position(|claim| !claim.shared);
        exclusive.map_or(self.claims.len(), |at| unqueued.max(at + 1))
    }

    /// The holders that `claim` cannot share this lock with.
    pub fn rivals(&self, claim: &Claim) -> impl Iterator<Item = Owner> {
        let compatible = claim.shared && self.holds.first().is_none_or(|hold| hold.exclusive == 0);
        let holds = if compatible { &[][..] } else { &self.holds };
        holds.iter().map(|hold| hold.owner).filter(move |&owner| owner != claim.owner)
    }
}

pub(super) struct Keys {
    hasher: FixedState,
    spaces: HashTable<Arc<Space>>,
    index: HashTable<LockId>,
    pub locks: Slab<Lock>,
}

impl Keys {
    pub fn new(seed: u64) -> Self {
        let hasher = FixedState::with_seed(seed);
        Self { hasher, spaces: HashTable::new(), index: HashTable::new(), locks: Slab::new() }
    }

    /// Names each lock once, in its stronger mode. The caller must hold, claim or [`Self::tidy`] them all.
    pub fn intern(&mut self, resource: &str, sets: &[LockSet]) -> Box<[Need]> {
        let mut needs = Vec::with_capacity(sets.iter().map(|set| set.keys.len()).sum());
        for set in sets.iter().filter(|set| !set.keys.is_empty()) {
            let space = self.space(resource, set);
            needs
                .extend(set.keys.iter().map(|key| Need { lock: self.lock(&space, key), shared: set.shared }));
        }
        needs.sort_unstable();
        needs.dedup_by_key(|need| need.lock);
        needs.into()
    }

    fn space(&mut self, resource: &str, set: &LockSet) -> Arc<Space> {
        let hash = self.hasher.hash_one((resource, &set.table, &set.space));
        let same = |s: &Arc<Space>| s.resource == resource && s.table == set.table && s.name == set.space;
        let new =
            || Space { hash, resource: resource.into(), table: set.table.clone(), name: set.space.clone() };
        self.spaces.entry(hash, same, |space| space.hash).or_insert_with(|| Arc::new(new())).get().clone()
    }

    fn lock(&mut self, space: &Arc<Space>, key: &str) -> LockId {
        let hash = self.hasher.hash_one((space.hash, key));
        let same = |&id: &LockId| Arc::ptr_eq(&self[id].space, space) && *self[id].key == *key;
        if let Some(&id) = self.index.find(hash, same) {
            return id;
        }
        let lock = Lock {
            hash,
            space: space.clone(),
            key: key.into(),
            holds: SmallVec::new(),
            claims: VecDeque::new(),
        };
        let id = LockId::try_from(self.locks.insert(lock)).expect("memory runs out before lock numbers do");
        self.index.insert_unique(hash, id, |&id| self.locks[id as usize].hash);
        id
    }

    /// Forgets the lock if nobody holds or wants it.
    pub fn tidy(&mut self, id: LockId) {
        if !self[id].holds.is_empty() || !self[id].claims.is_empty() {
            return;
        }
        let Lock { hash, space, .. } = self.locks.remove(id as usize);
        self.index.find_entry(hash, |&other| other == id).expect("every lock is indexed").remove();
        // The other reference is the table's own.
        if Arc::strong_count(&space) == 2
            && let Ok(entry) = self.spaces.find_entry(space.hash, |other| Arc::ptr_eq(other, &space))
        {
            entry.remove();
        }
    }
}

impl ops::Index<LockId> for Keys {
    type Output = Lock;

    fn index(&self, id: LockId) -> &Lock {
        &self.locks[id as usize]
    }
}

impl ops::IndexMut<LockId> for Keys {
    fn index_mut(&mut self, id: LockId) -> &mut Lock {
        &mut self.locks[id as usize]
    }
}
