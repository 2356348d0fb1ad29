//! Finds cycles of owners that wait for each other.

use std::collections::VecDeque;

use super::{Kind, LockId, LockTable, Map, Obstacle, Owner, Rank, Ticket};

/// `from` waits for `to`, and would stop if `ticket` failed.
#[derive(Clone, Copy)]
struct Edge {
    from: Owner,
    to: Owner,
    ticket: Ticket,
    /// The lock that `from` wants; or none, if it wants the row locks of `to`, which waits in place.
    lock: Option<LockId>,
}

/// How much of a lock's queue has been followed for one kind of request, shared or not.
/// Without it, a search through a hot key's waiters would be quadratic.
type Followed = Map<(LockId, Kind, bool), usize>;

impl LockTable {
    /// The request to fail so as to break a cycle through `start`, if there is one.
    pub(super) fn find_victim(&self, start: Owner, now_ms: u64) -> Option<(Ticket, Obstacle)> {
        if !self.may_be_awaited(start) {
            return None;
        }
        let cycle = self.shortest_cycle(start, now_ms)?;
        // Whoever waits in the database cannot be failed from here, so the waiter in its way goes.
        if let Some(edge) = cycle.iter().find(|edge| edge.lock.is_none()) {
            let request = &self.requests[&edge.ticket];
            let (at, blocker) =
                self.first_blocker(request).expect("a waiter that nothing blocks was granted");
            return Some((edge.ticket, self.obstacle(request.needs[at].lock, blocker)));
        }
        let youngest = cycle.iter().max_by_key(|edge| edge.from)?;
        Some((youngest.ticket, self.obstacle(youngest.lock?, youngest.to)))
    }

    /// Spares a newcomer to a hot key the search through everybody ahead of it.
    fn may_be_awaited(&self, owner: Owner) -> bool {
        self.contested.contains_key(&owner)
            || self.tickets(owner).map(|ticket| &self.requests[&ticket]).any(|request| {
                let followed =
                    |lock: LockId| self.keys[lock].claims.back().is_some_and(|c| c.ticket != request.ticket);
                request.rank == Rank::InPlace || request.needs.iter().any(|need| followed(need.lock))
            })
    }

    /// Breadth first, so that those who merely queue between two members of a cycle are not part of it.
    fn shortest_cycle(&self, start: Owner, now_ms: u64) -> Option<Vec<Edge>> {
        let mut reached_by: Map<Owner, Edge> = Map::default();
        let mut followed = Followed::default();
        let mut frontier = VecDeque::from([start]);
        while let Some(from) = frontier.pop_front() {
            let mut visit = |edge: Edge| {
                reached_by.entry(edge.to).or_insert_with(|| {
                    frontier.push_back(edge.to);
                    edge
                });
            };
            self.lock_edges(from, &mut followed, &mut visit);
            self.row_lock_edges(from, now_ms).for_each(visit);
            if from == start {
                // The start skipped its own holds and claims, which are just what others must find.
                followed.clear();
            } else if let Some(&last) = reached_by.get(&start) {
                let back = |edge: &Edge| (edge.from != start).then(|| reached_by[&edge.from]);
                return Some(std::iter::successors(Some(last), back).collect());
            }
        }
        None
    }

    fn lock_edges(&self, from: Owner, followed: &mut Followed, visit: &mut impl FnMut(Edge)) {
        for request in self.tickets(from).map(|ticket| &self.requests[&ticket]) {
            if request.rank == Rank::Reserved {
                continue;
            }
            for &need in &request.needs {
                let (lock, claim) = (&self.keys[need.lock], request.claim(need));
                if lock.holds.is_empty() && lock.claims.len() == 1 {
                    continue;
                }
                let edge = |to| Edge { from, to, ticket: request.ticket, lock: Some(need.lock) };
                let ahead = self.ahead(lock, &claim);
                let done = followed.entry((need.lock, claim.kind, claim.shared)).or_insert_with(|| {
                    lock.rivals(&claim).map(edge).for_each(&mut *visit);
                    ahead.start
                });
                lock.claims
                    .range(*done..ahead.end.max(*done))
                    .filter(|other| claim.yields_to(other))
                    .for_each(|other| visit(edge(other.owner)));
                *done = ahead.end.max(*done);
            }
        }
    }

    fn row_lock_edges(&self, from: Owner, now_ms: u64) -> impl Iterator<Item = Edge> {
        let marks = self.blocked.get(&from).into_iter().flatten();
        marks.filter(move |(_, until_ms)| *until_ms > now_ms).flat_map(move |(resource, _)| {
            let waiters = self.in_place.iter().map(|ticket| &self.requests[ticket]);
            waiters
                .filter(move |w| w.owner != from && self.keys[w.needs[0].lock].space.resource == *resource)
                .map(move |waiter| Edge { from, to: waiter.owner, ticket: waiter.ticket, lock: None })
        })
    }
}
