//! Random use of the table, against a plain model of who holds what.

use std::collections::BTreeMap;

use super::*;

struct Wanted {
    owner: Owner,
    kind: Kind,
    /// Key and whether shared.
    keys: Vec<(u8, bool)>,
}

impl Wanted {
    fn clashes(&self, other: &Self) -> bool {
        let clash = |&(key, shared): &(u8, bool)| other.keys.iter().any(|o| o.0 == key && !(o.1 && shared));
        self.owner != other.owner && self.keys.iter().any(clash)
    }
}

#[derive(Default)]
struct Model {
    held: Vec<(Wanted, Box<[Need]>)>,
    reserved: BTreeMap<Ticket, Wanted>,
    waiting: BTreeMap<Ticket, Wanted>,
    cycles: usize,
}

impl Model {
    fn take(&mut self, ticket: Ticket, answer: Answer) {
        let wanted = self.waiting.remove(&ticket).or_else(|| self.reserved.remove(&ticket)).unwrap();
        if matches!(answer, Answer::Held(_) | Answer::Clear(_) | Answer::Reserved) {
            assert!(!self.held.iter().any(|(held, _)| held.clashes(&wanted)), "granted what another holds");
        }
        match answer {
            Answer::Held(needs) => self.held.push((wanted, needs)),
            Answer::Reserved => drop(self.reserved.insert(ticket, wanted)),
            Answer::Cycle(_) => self.cycles += 1,
            _ => {}
        }
    }

    fn settle(&mut self, table: &mut LockTable) {
        while let Some((ticket, answer)) = table.poll(0) {
            self.take(ticket, answer);
        }
        let granted = || self.reserved.values().chain(self.held.iter().map(|(held, _)| held));
        assert!(granted().all(|one| granted().all(|other| !one.clashes(other))), "two grants clash");
        for (ticket, wanted) in &self.waiting {
            assert!(table.first_blocker(&table.requests[ticket]).is_some(), "a waiter was not woken");
            let mut others = granted().chain(self.waiting.values().filter(|_| wanted.kind != Kind::Check));
            assert!(others.any(|other| other.clashes(wanted)), "it waits for nobody");
        }
    }

    fn finish(&mut self, table: &mut LockTable, owner: Owner) {
        for ticket in table.tickets(owner).collect::<Vec<_>>() {
            table.withdraw(ticket);
            self.waiting.remove(&ticket).or_else(|| self.reserved.remove(&ticket)).unwrap();
        }
        for (_, needs) in self.held.extract_if(.., |(held, _)| held.owner == owner) {
            table.release(owner, needs, 1);
        }
        table.retire(owner);
    }
}

#[test]
fn grants_never_clash_and_no_waiter_is_left_behind() {
    let mut cycles = 0;
    for seed in 0..1000 {
        println!("seed {seed}");
        let (mut rng, mut table, mut model) =
            (fastrand::Rng::with_seed(seed), LockTable::new(seed), Model::default());
        let owners: Vec<_> = (1..=6).map(|born| Owner { born, tx: born as TxId }).collect();
        for ticket in 0..50 {
            let owner = owners[rng.usize(..6)];
            match rng.u8(..12) {
                0 | 1 => model.finish(&mut table, owner),
                2 => {
                    let ticket = rng.u64(..=ticket);
                    table.withdraw(ticket);
                    model.waiting.remove(&ticket);
                    model.reserved.remove(&ticket);
                }
                3 if seed % 2 == 0 => table.mark_blocked(owner, "x".into(), 0, 1),
                _ => {
                    let keys: Vec<_> = (0..rng.u8(1..4)).map(|_| (rng.u8(..6), rng.bool())).collect();
                    let set = |&(key, shared): &(u8, bool)| LockSet {
                        shared,
                        keys: vec![key.to_string()],
                        ..Default::default()
                    };
                    let sets: Vec<_> = keys.iter().map(set).collect();
                    let kind = [Kind::Register, Kind::Check, Kind::Reserve][rng.usize(..3)];
                    model.waiting.insert(ticket, Wanted { owner, kind, keys });
                    let ask = Ask { ticket, owner, kind, waits: rng.u8(..4) > 0, resource: "x", sets: &sets };
                    if let Some(answer) = table.ask(ask) {
                        model.take(ticket, answer);
                    }
                }
            }
            model.settle(&mut table);
        }
        // With no cycle left, somebody is always free to finish.
        let mut left = owners;
        while !left.is_empty() {
            let free =
                left.iter().position(|&owner| model.waiting.values().all(|wanted| wanted.owner != owner));
            model.finish(&mut table, left.remove(free.expect("a deadlock went unnoticed")));
            model.settle(&mut table);
        }
        assert_eq!(
            [
                table.len(),
                table.requests.len(),
                table.by_owner.len(),
                table.in_place.len(),
                table.contested.len()
            ],
            [0; 5]
        );
        cycles += model.cycles;
    }
    assert!(cycles > 100, "the runs must meet deadlocks");
}

#[test]
fn readers_queue_behind_a_writer_and_an_upgrade_goes_first() {
    let mut table = LockTable::new(0);
    let owner = |born| Owner { born, tx: born as TxId };
    let mut ask = |ticket, born, kind, shared| {
        let sets = [LockSet { shared, keys: vec!["a".into()], ..Default::default() }];
        table.ask(Ask { ticket, owner: owner(born), kind, waits: true, resource: "x", sets: &sets })
    };
    let Some(Answer::Held(first)) = ask(1, 1, Kind::Register, true) else { panic!() };
    let Some(Answer::Held(second)) = ask(2, 2, Kind::Register, true) else { panic!() };
    for (ticket, born, shared) in [(3, 3, false), (4, 4, true), (5, 1, false)] {
        assert_eq!(ask(ticket, born, Kind::Reserve, shared), None);
    }
    assert_eq!(table.poll(0), None);
    table.release(owner(2), second, 1);
    assert_eq!((table.poll(0), table.poll(0)), (Some((5, Answer::Reserved)), None));
    table.release(owner(1), first, 2);
    for (done, next) in [(5, 3), (3, 4)] {
        table.withdraw(done);
        assert_eq!((table.poll(0), table.poll(0)), (Some((next, Answer::Reserved)), None));
    }
}
