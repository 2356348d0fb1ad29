//! Everything that is waiting to be sent or answered. No I/O.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use tutti_proto::{
    MAX_MESSAGE_BYTES,
    v1::{self, reply, request},
};

use super::codec::{self, FRAME_BYTES};
use crate::{Error, link::Ticket};

/// How full the queue may be with a message in it.
#[derive(Clone, Copy)]
pub struct Room {
    entries: usize,
    bytes: usize,
}

impl Room {
    const NEW_WORK: Self = Self { entries: 200_000, bytes: 2 * MAX_MESSAGE_BYTES };
    /// More, so that new work cannot crowd out what frees locks and ends transactions.
    const ENDINGS: Self = Self { entries: 400_000, bytes: 3 * MAX_MESSAGE_BYTES };

    pub fn of(request: &request::Body) -> Self {
        use request::Body::{Cancel, Commit, Doom, Report, Rollback};
        match request {
            Commit(_) | Rollback(_) | Doom(_) | Report(_) | Cancel(_) => Self::ENDINGS,
            _ => Self::NEW_WORK,
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    /// By id, which is also the order of sending.
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    last_id: u64,
    /// The last id sent on this connection.
    cursor: u64,
    /// The last id sent on any connection.
    last_sent: u64,
    /// Resources whose offer has changed. Apart from `entries`, so that a full queue cannot lose one.
    offers: BTreeMap<String, bool>,
}

struct Entry {
    bytes: Vec<u8>,
    kind: Kind,
}

enum Kind {
    /// Stays until it is answered.
    Ask(oneshot::Sender<reply::Body>),
    Tell,
    OrderResult,
}

impl Outbox {
    pub fn ask(&mut self, request: Vec<u8>, room: Room) -> Result<Ticket, Error> {
        let (sender, reply) = oneshot::channel();
        let id = self.push(request, Kind::Ask(sender), room).ok_or_else(|| {
            Error::Unreachable(format!(
                "this client's queue is full (at most {} messages or {} MiB)",
                room.entries,
                room.bytes >> 20
            ))
        })?;
        Ok(Ticket { id, reply })
    }

    /// Lost if the queue is full: the coordinator makes up for it with a probe or a time-out.
    pub fn tell(&mut self, request: Vec<u8>, room: Room) {
        self.push(request, Kind::Tell, room);
    }

    /// Lost if the queue is full: the coordinator repeats the order.
    pub fn result(&mut self, result: Vec<u8>) {
        self.push(result, Kind::OrderResult, Room::ENDINGS);
    }

    pub fn offer(&mut self, resource: &str, served: bool) {
        self.offers.insert(resource.to_owned(), served);
    }

    /// Forgets a request, and tells whether it ever left.
    pub fn abandon(&mut self, id: u64) -> bool {
        self.remove(id);
        id <= self.last_sent
    }

    /// Wakes whoever waits for the request `first` or a later one, with no answer. The requests stay.
    pub fn dismiss_waiters(&mut self, first: u64) {
        for (_, entry) in self.entries.range_mut(first..) {
            if let Kind::Ask(waiter) = &mut entry.kind {
                *waiter = oneshot::channel().0;
            }
        }
    }

    /// Forgets an answered request, and returns who waits for it.
    pub fn answered(&mut self, id: u64) -> Option<oneshot::Sender<reply::Body>> {
        match self.remove(id)?.kind {
            Kind::Ask(waiter) => Some(waiter),
            Kind::Tell | Kind::OrderResult => None,
        }
    }

    /// Starts over for a new connection: the offers, then every unanswered request.
    pub fn rewind<'a>(&mut self, resources: impl Iterator<Item = &'a String>) {
        self.cursor = 0;
        self.offers = resources.map(|resource| (resource.clone(), true)).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// An encoded `ClientFrame` of whatever is ready.
    pub fn next_frame(&mut self) -> Option<Vec<u8>> {
        if self.offers.is_empty() && self.cursor == self.last_id {
            return None;
        }
        let mut frame = Vec::with_capacity(self.bytes.min(8 << 10));
        while frame.len() < FRAME_BYTES
            && let Some((resource, served)) = self.offers.pop_first()
        {
            let offer = request::Body::Serve(v1::ServeRequest { resource, withdraw: !served });
            if let Ok(offer) = codec::body(&offer) {
                codec::put_request(&mut frame, 0, &offer);
            }
        }
        while frame.len() < FRAME_BYTES
            && let Some((&id, entry)) = self.entries.range(self.cursor + 1..).next()
        {
            match entry.kind {
                Kind::Ask(_) => codec::put_request(&mut frame, id, &entry.bytes),
                Kind::Tell => codec::put_request(&mut frame, 0, &entry.bytes),
                Kind::OrderResult => frame.extend_from_slice(&entry.bytes),
            }
            if !matches!(entry.kind, Kind::Ask(_)) {
                self.remove(id);
            }
            self.cursor = id;
            self.last_sent = self.last_sent.max(id);
        }
        (!frame.is_empty()).then_some(frame)
    }

    /// Drops everything, which wakes whoever waits.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes = 0;
    }

    fn push(&mut self, bytes: Vec<u8>, kind: Kind, room: Room) -> Option<u64> {
        if self.entries.len() >= room.entries || self.bytes + bytes.len() > room.bytes {
            return None;
        }
        self.bytes += bytes.len();
        self.last_id += 1;
        self.entries.insert(self.last_id, Entry { bytes, kind });
        Some(self.last_id)
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        self.entries.remove(&id).inspect(|entry| self.bytes -= entry.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn status(xid: String) -> request::Body {
        request::Body::Status(v1::StatusRequest { xid })
    }

    fn drain(outbox: &mut Outbox) -> v1::ClientFrame {
        let mut all = v1::ClientFrame::default();
        while let Some(frame) = outbox.next_frame() {
            assert!(frame.len() < 2 * FRAME_BYTES);
            all.merge(&frame[..]).unwrap();
        }
        all
    }

    #[test]
    fn sends_in_order_and_resends_exactly_what_is_unanswered() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut outbox = Outbox::default();
            let (mut due, mut unanswered) = (v1::ClientFrame::default(), Vec::<v1::Request>::new());
            for step in 0..300 {
                let body = status(format!("{step}{}", "x".repeat([0, 200, 100_000][random.usize(..3)])));
                match random.u8(..10) {
                    0..4 => {
                        let id = outbox.ask(codec::body(&body).unwrap(), Room::of(&body)).unwrap().id;
                        due.requests.push(v1::Request { id, body: Some(body) });
                    }
                    4 => {
                        outbox.tell(codec::body(&body).unwrap(), Room::of(&body));
                        due.requests.push(v1::Request { id: 0, body: Some(body) });
                    }
                    5 => {
                        due.results.push(v1::OrderResult { xid: step.to_string(), ..Default::default() });
                        outbox.result(codec::result(due.results.last().unwrap().clone()));
                    }
                    6 if !unanswered.is_empty() => {
                        let request = unanswered.remove(random.usize(..unanswered.len()));
                        assert!(outbox.answered(request.id).is_some());
                    }
                    7 => {
                        outbox.rewind([].iter());
                        due.requests.splice(..0, unanswered.drain(..));
                    }
                    _ => {
                        assert!(drain(&mut outbox) == due, "seed {seed}, step {step}");
                        unanswered.extend(std::mem::take(&mut due).requests.into_iter().filter(|r| r.id > 0));
                    }
                }
            }
        }
    }

    #[test]
    fn knows_whether_an_abandoned_request_ever_left() {
        let mut outbox = Outbox::default();
        let sent = outbox.ask(vec![], Room::NEW_WORK).unwrap().id;
        outbox.next_frame().unwrap();
        let unsent = outbox.ask(vec![], Room::NEW_WORK).unwrap().id;
        outbox.rewind([].iter());
        assert_eq!((outbox.abandon(sent), outbox.abandon(unsent)), (true, false));
        assert_eq!(outbox.next_frame(), None);
    }

    #[test]
    fn a_full_queue_refuses_requests_but_keeps_offers() {
        let mut outbox = Outbox::default();
        for room in [Room::NEW_WORK, Room::ENDINGS] {
            (0..=room.entries).for_each(|_| outbox.tell(vec![], room));
            assert!(outbox.ask(vec![], room).err().unwrap().to_string().contains("queue is full"));
        }
        outbox.offer("db", true);
        let sent = drain(&mut outbox).requests;
        assert!(matches!(sent[0].body, Some(request::Body::Serve(_))));
        assert_eq!(sent.len(), Room::ENDINGS.entries + 1);
        assert!(outbox.ask(vec![], Room::NEW_WORK).is_ok());
    }
}
