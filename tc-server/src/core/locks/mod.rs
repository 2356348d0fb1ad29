//! The global lock table: who holds what, who waits, and who is next.

mod deadlock;
mod glance;
mod keys;
mod request;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use tutti_proto::v1::LockSet;

pub(super) use self::{
    glance::{Glance, Interest},
    keys::Need,
    request::{Answer, Ask, Kind, Obstacle, Owner},
};
use self::{
    keys::{Hold, Keys, Lock, LockId},
    request::{Claim, Rank, Request},
};
use super::{Map, Position, TxId};

/// Numbers requests in the order of their arrival.
pub(super) type Ticket = u64;

/// Locks that hash alike share a note of their last release, so a check seldom waits for a stranger's flush.
const RELEASE_NOTES: usize = 4096;

/// The most resources in which one owner counts as blocked. Past that, a time-out ends the deadlock.
const MAX_BLOCKED_MARKS: usize = 64;

/// After any change, call [`Self::poll`] until it has nothing more.
pub(super) struct LockTable {
    keys: Keys,
    requests: Map<Ticket, Request>,
    by_owner: BTreeSet<(Owner, Ticket)>,
    in_place: BTreeSet<Ticket>,
    /// How many of an owner's locks have a queue.
    contested: Map<Owner, usize>,
    rolling_back: BTreeSet<Owner>,
    /// The resources in which an owner may be waiting for row locks, and until when that counts.
    blocked: Map<Owner, Vec<(String, u64)>>,
    released_at: Box<[Position]>,
    answers: VecDeque<(Ticket, Answer)>,
    loosened: BTreeSet<LockId>,
    candidates: BTreeSet<(Rank, Ticket)>,
    /// Every new wait-for edge touches one of these.
    suspects: BTreeSet<Owner>,
}

impl LockTable {
    pub fn new(seed: u64) -> Self {
        Self {
            keys: Keys::new(seed),
            requests: Map::default(),
            by_owner: BTreeSet::new(),
            in_place: BTreeSet::new(),
            contested: Map::default(),
            rolling_back: BTreeSet::new(),
            blocked: Map::default(),
            released_at: vec![0; RELEASE_NOTES].into(),
            answers: VecDeque::new(),
            loosened: BTreeSet::new(),
            candidates: BTreeSet::new(),
            suspects: BTreeSet::new(),
        }
    }

    /// Locks that are held, reserved or waited for.
    pub fn len(&self) -> usize {
        self.keys.locks.len()
    }

    /// Resource, table, space and key.
    pub fn describe(&self, need: Need) -> ([&str; 4], bool) {
        (self.keys[need.lock].names(), need.shared)
    }

    /// `None` means that it waits, and [`Self::poll`] will answer.
    pub fn ask(&mut self, ask: Ask) -> Option<Answer> {
        let Ask { ticket, owner, kind, waits, resource, sets } = ask;
        if let Some(marks) = self.blocked.get_mut(&owner) {
            marks.retain(|(marked, _)| marked != resource);
        }
        let rank = if waits && kind != Kind::Reserve { Rank::InPlace } else { Rank::Queued };
        let needs = self.keys.intern(resource, sets);
        let mut request = Request { rank, ticket, owner, kind, needs, stalled_at: 0 };
        let Some((stalled_at, blocker)) = self.first_blocker(&request) else {
            return Some(self.grant(request));
        };
        let refusal = match rank {
            Rank::InPlace => self.undoing_rival(&request).map(Answer::HolderRollsBack),
            _ => (!waits).then(|| Answer::Busy(self.obstacle(request.needs[stalled_at].lock, blocker))),
        };
        if refusal.is_some() {
            self.discard(&request);
        } else {
            request.stalled_at = stalled_at;
            self.link(request);
        }
        refusal
    }

    /// Ends a wait or a reservation. For a wait, returns what was in its way.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<Obstacle> {
        self.requests.get(&ticket)?;
        let obstacle = self.in_the_way(ticket).map(|(_, obstacle)| obstacle);
        self.remove(ticket);
        obstacle
    }

    /// The waits and reservations of `owner`.
    pub fn tickets(&self, owner: Owner) -> impl Iterator<Item = Ticket> {
        self.by_owner.range((owner, 0)..=(owner, Ticket::MAX)).map(|&(_, ticket)| ticket)
    }

    /// Takes locks that were held before a restart.
    pub fn restore(&mut self, owner: Owner, resource: &str, sets: &[LockSet]) -> Box<[Need]> {
        let needs = self.keys.intern(resource, sets);
        self.hold(owner, &needs);
        needs
    }

    /// Frees one branch's locks, on the strength of the record at `position`.
    pub fn release(&mut self, owner: Owner, needs: Box<[Need]>, position: Position) {
        for need in needs {
            let lock = &mut self.keys[need.lock];
            let at = lock.find_hold(owner).expect("a branch holds its locks");
            let hold = &mut lock.holds[at];
            *if need.shared { &mut hold.shared } else { &mut hold.exclusive } -= 1;
            if hold.shared + hold.exclusive == 0 {
                lock.holds.remove(at);
                if !lock.claims.is_empty() {
                    count_down(&mut self.contested, owner);
                }
            }
            let note = &mut self.released_at[lock.hash as usize % RELEASE_NOTES];
            *note = position.max(*note);
            self.loosen(need.lock);
            self.keys.tidy(need.lock);
        }
    }

    /// Fails whoever waits in place for `owner`, whose locks are `held`, now and until it is retired.
    pub fn start_rollback<'a>(&mut self, owner: Owner, held: impl Iterator<Item = &'a Need>) {
        self.rolling_back.insert(owner);
        self.blocked.remove(&owner);
        let mut victims = BTreeSet::new();
        for need in held {
            let claims = self.keys[need.lock].claims.iter().take_while(|claim| claim.rank <= Rank::InPlace);
            let stuck = claims.filter(|claim| claim.rank == Rank::InPlace && !(claim.shared && need.shared));
            victims.extend(stuck.map(|claim| (claim.ticket, need.lock)));
        }
        for (ticket, lock) in victims {
            if self.requests.contains_key(&ticket) {
                self.fail(ticket, Answer::HolderRollsBack(self.obstacle(lock, owner)));
            }
        }
    }

    /// Forgets an owner that holds nothing any more.
    pub fn retire(&mut self, owner: Owner) {
        self.rolling_back.remove(&owner);
        self.blocked.remove(&owner);
    }

    /// Notes that `owner` may be waiting for the row locks of whoever waits in place in `resource`.
    pub fn mark_blocked(&mut self, owner: Owner, resource: String, now_ms: u64, for_ms: u64) {
        let marks = self.blocked.entry(owner).or_default();
        marks.retain(|(marked, until_ms)| *marked != resource && *until_ms > now_ms);
        if marks.len() == MAX_BLOCKED_MARKS {
            marks.remove(0);
        }
        marks.push((resource, now_ms + for_ms));
        self.suspects.insert(owner);
    }

    /// The next wait or reservation that ends.
    pub fn poll(&mut self, now_ms: u64) -> Option<(Ticket, Answer)> {
        loop {
            if let Some(answer) = self.answers.pop_front() {
                return Some(answer);
            } else if let Some(lock) = self.loosened.pop_first() {
                self.nominate(lock);
            } else if let Some((_, ticket)) = self.candidates.pop_first() {
                self.attempt(ticket);
            } else {
                let suspect = self.suspects.pop_first()?;
                if let Some((victim, obstacle)) = self.find_victim(suspect, now_ms) {
                    self.fail(victim, Answer::Cycle(obstacle));
                    self.suspects.insert(suspect);
                }
            }
        }
    }

    /// The part of the queue that `claim` must respect.
    fn ahead(&self, lock: &Lock, claim: &Claim) -> Range<usize> {
        if lock.claims.is_empty() || claim.kind == Kind::Check {
            return 0..0;
        }
        let reserved = lock.claims.partition_point(|other| other.rank == Rank::Reserved);
        // An owner stands where its foremost request does: those behind that are waiting for the owner.
        let mut end = if lock.find_hold(claim.owner).is_ok() { 0 } else { lock.place_of(claim) };
        if self.tickets(claim.owner).any(|ticket| ticket != claim.ticket) {
            end = lock.claims.range(..end).position(|other| other.owner == claim.owner).unwrap_or(end);
        }
        let start = if claim.rank == Rank::InPlace { reserved } else { 0 };
        start..end.max(reserved)
    }

    fn blocker(&self, lock: &Lock, claim: &Claim) -> Option<Owner> {
        lock.rivals(claim).next().or_else(|| {
            lock.claims
                .range(self.ahead(lock, claim))
                .find(|other| claim.yields_to(other))
                .map(|other| other.owner)
        })
    }

    fn first_blocker(&self, request: &Request) -> Option<(usize, Owner)> {
        (request.stalled_at..request.needs.len()).chain(0..request.stalled_at).find_map(|at| {
            let need = request.needs[at];
            Some((at, self.blocker(&self.keys[need.lock], &request.claim(need))?))
        })
    }

    fn undoing_rival(&self, request: &Request) -> Option<Obstacle> {
        request.needs.iter().find_map(|&need| {
            let claim = request.claim(need);
            let rival =
                self.keys[need.lock].rivals(&claim).find(|rival| self.rolling_back.contains(rival))?;
            Some(self.obstacle(need.lock, rival))
        })
    }

    fn obstacle(&self, lock: LockId, owner: Owner) -> Obstacle {
        Obstacle { owner, table: self.keys[lock].space.table.clone() }
    }

    fn nominate(&mut self, lock: LockId) {
        let Some(lock) = self.keys.locks.get(lock as usize) else { return };
        // Behind the front, only those can move whose owner holds the lock or stands in the front too.
        let front = lock.front();
        let owners = lock.holds.iter().map(|hold| hold.owner);
        let owners = owners.chain(lock.claims.range(..front).map(|claim| claim.owner));
        let is_short = lock.claims.len() - front <= lock.holds.len();
        let mut movers = Vec::new();
        for claim in lock.claims.range(..if is_short { lock.claims.len() } else { front }) {
            if claim.rank != Rank::Reserved && self.blocker(lock, claim).is_none() {
                movers.push((claim.rank, claim.ticket));
            }
        }
        if !is_short {
            let queued = |ticket: &Ticket| self.requests[ticket].rank == Rank::Queued;
            let tickets = owners.flat_map(|owner| self.tickets(owner)).filter(queued);
            movers.extend(tickets.map(|ticket| (Rank::Queued, ticket)));
        }
        self.candidates.extend(movers);
    }

    fn attempt(&mut self, ticket: Ticket) {
        let Some(request) = self.requests.get(&ticket).filter(|r| r.rank != Rank::Reserved) else { return };
        if let Some((at, _)) = self.first_blocker(request) {
            self.requests.entry(ticket).and_modify(|request| request.stalled_at = at);
        } else {
            let request = self.unlink(ticket);
            let answer = self.grant(request);
            self.answers.push_back((ticket, answer));
        }
    }

    fn grant(&mut self, mut request: Request) -> Answer {
        match request.kind {
            Kind::Reserve => {
                request.rank = Rank::Reserved;
                self.link(request);
                Answer::Reserved
            }
            Kind::Check => {
                let released =
                    |need: &Need| self.released_at[self.keys[need.lock].hash as usize % RELEASE_NOTES];
                let position = request.needs.iter().map(released).max().unwrap_or(0);
                self.discard(&request);
                Answer::Clear(position)
            }
            Kind::Register => {
                self.hold(request.owner, &request.needs);
                self.take_over(&request);
                self.reconsider(request.owner);
                Answer::Held(request.needs)
            }
        }
    }

    fn hold(&mut self, owner: Owner, needs: &[Need]) {
        for need in needs {
            let lock = &mut self.keys[need.lock];
            let at = lock.find_hold(owner).unwrap_or_else(|at| {
                lock.holds.insert(at, Hold { owner, shared: 0, exclusive: 0 });
                if !lock.claims.is_empty() {
                    *self.contested.entry(owner).or_default() += 1;
                }
                at
            });
            let hold = &mut lock.holds[at];
            *if need.shared { &mut hold.shared } else { &mut hold.exclusive } += 1;
        }
    }

    fn take_over(&mut self, request: &Request) {
        let mut losers = BTreeSet::new();
        for &need in &request.needs {
            let reserved =
                self.keys[need.lock].claims.iter().take_while(|other| other.rank == Rank::Reserved);
            losers.extend(
                reserved.filter(|other| request.claim(need).yields_to(other)).map(|other| other.ticket),
            );
        }
        for ticket in losers {
            self.fail(ticket, Answer::TakenOver);
        }
    }

    fn link(&mut self, request: Request) {
        for &need in &request.needs {
            let (lock, claim) = (&mut self.keys[need.lock], request.claim(need));
            if lock.claims.is_empty() {
                lock.claims.reserve_exact(1);
                lock.holds.iter().for_each(|hold| *self.contested.entry(hold.owner).or_default() += 1);
            }
            lock.claims.insert(lock.place_of(&claim), claim);
        }
        let (owner, ticket) = (request.owner, request.ticket);
        if request.rank == Rank::InPlace {
            self.in_place.insert(ticket);
        }
        self.by_owner.insert((owner, ticket));
        self.requests.insert(ticket, request);
        self.reconsider(owner);
    }

    /// Takes a request out of its queues. It must then be granted or discarded.
    fn unlink(&mut self, ticket: Ticket) -> Request {
        let request = self.requests.remove(&ticket).expect("only a known ticket is unlinked");
        for &need in &request.needs {
            let lock = &mut self.keys[need.lock];
            lock.claims.remove(lock.place_of(&request.claim(need)));
            if lock.claims.is_empty() {
                lock.claims = VecDeque::new();
                lock.holds.iter().for_each(|hold| count_down(&mut self.contested, hold.owner));
            }
        }
        self.in_place.remove(&ticket);
        self.by_owner.remove(&(request.owner, ticket));
        self.reconsider(request.owner);
        if request.kind == Kind::Check {
            request.needs.iter().for_each(|need| self.loosen(need.lock));
        }
        request
    }

    fn discard(&mut self, request: &Request) {
        request.needs.iter().for_each(|need| self.keys.tidy(need.lock));
    }

    fn remove(&mut self, ticket: Ticket) {
        let request = self.unlink(ticket);
        request.needs.iter().for_each(|need| self.loosen(need.lock));
        self.discard(&request);
    }

    fn fail(&mut self, ticket: Ticket, answer: Answer) {
        self.remove(ticket);
        self.answers.push_back((ticket, answer));
    }

    fn loosen(&mut self, lock: LockId) {
        if !self.keys[lock].claims.is_empty() {
            self.loosened.insert(lock);
        }
    }

    /// What one request of an owner gains or loses moves its others, and may close a cycle through them.
    fn reconsider(&mut self, owner: Owner) {
        for &(_, ticket) in self.by_owner.range((owner, 0)..=(owner, Ticket::MAX)) {
            let rank = self.requests[&ticket].rank;
            if rank != Rank::Reserved {
                self.candidates.insert((rank, ticket));
                self.suspects.insert(owner);
            }
        }
        if self.blocked.contains_key(&owner) {
            self.suspects.insert(owner);
        }
    }
}

fn count_down(counts: &mut Map<Owner, usize>, owner: Owner) {
    let count = counts.get_mut(&owner).expect("it was counted");
    *count -= 1;
    if *count == 0 {
        counts.remove(&owner);
    }
}
