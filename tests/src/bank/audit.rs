//! Holds the books against what the callers were told.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tutti_tm::v1::State;

use super::{
    books::{Books, Entry},
    order::{Leg, Mode, Receipt, Told, Work},
};
use crate::Kind;

/// How many of a check's findings are printed.
const SHOWN: usize = 8;

/// A claim, and what speaks against it.
pub type Check = (&'static str, Vec<String>);

/// Counts of transfers.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    committed: u64,
    rolled_back: u64,
    /// How many modes have had a part both in a commit and in a rollback.
    modes: usize,
}

impl Progress {
    pub fn required_in(seconds: u64, databases: &[Kind]) -> Self {
        let modes: BTreeSet<_> = databases.iter().flat_map(|&kind| Mode::on(kind)).collect();
        Self { committed: seconds * 2, rolled_back: seconds, modes: modes.len() }
    }

    pub fn of(receipts: &[Receipt]) -> Self {
        let orders = |told: Told| {
            let receipts = receipts.iter().filter(move |receipt| receipt.told == told);
            receipts.map(|receipt| &receipt.order).filter(|order| matches!(order.work, Work::Transfer(_)))
        };
        let committed: BTreeSet<_> =
            orders(Told::Committed).flat_map(|order| &order.legs).map(|leg| leg.mode).collect();
        let undone: BTreeSet<_> =
            orders(Told::RolledBack).flat_map(|order| &order.legs).map(|leg| leg.mode).collect();
        Self {
            committed: orders(Told::Committed).count() as u64,
            rolled_back: orders(Told::RolledBack).count() as u64,
            modes: committed.intersection(&undone).count(),
        }
    }

    pub fn reaches(&self, required: &Self) -> bool {
        self.committed >= required.committed
            && self.rolled_back >= required.rolled_back
            && self.modes >= required.modes
    }
}

pub struct Evidence<'a> {
    pub books: &'a Books,
    /// What was done while the faults lasted.
    pub progress: Progress,
    pub required: Progress,
    /// What did not work afterwards.
    pub unserved: Vec<String>,
}

impl Evidence<'_> {
    pub fn checks(self) -> Vec<Check> {
        let Self { books, progress, required, unserved } = self;
        let idle = (!progress.reaches(&required)).then(|| format!("{progress:?} is short of {required:?}"));
        let mut checks = of_books(books);
        checks.push((
            "transfers of every mode committed and rolled back during the faults",
            idle.into_iter().collect(),
        ));
        checks.push(("every service, mode and AT account works after the faults", unserved));
        checks
    }
}

pub fn of_books(books: &Books) -> Vec<Check> {
    let left = books.leftovers.clone();
    vec![
        ("each balance is the sum of the orders that committed", balances(books)),
        (
            "the ledgers hold every leg of those orders, and no other",
            ledgers(books, |mode| mode != Mode::Message),
        ),
        (
            "the messages of those orders were delivered, and no other",
            ledgers(books, |mode| mode == Mode::Message),
        ),
        ("each try was confirmed or cancelled, once", amounts(&BTreeMap::new(), &books.held)),
        ("the coordinator agrees with what each caller was told", answers(books)),
        ("no transfer that was made to fail committed", failures(books)),
        ("locking reads in AT, and plain ones in XA, saw only orders that committed", reads(books)),
        ("every transaction is settled, and none needs attention", books.unsettled.clone()),
        ("the coordinator's store holds no transaction and no lock", books.in_the_store.clone()),
        ("no undo row is left", left.undo_rows),
        ("no fence row is left", left.fence_rows),
        ("no prepared transaction is left", left.prepared),
        ("no local transaction is open", left.local_transactions),
        ("no process panicked or ended by itself", books.accidents.clone()),
    ]
}

fn counted(books: &Books) -> impl Iterator<Item = &Receipt> {
    books.receipts.iter().filter(|receipt| books.counts(receipt))
}

/// The keys at which two maps differ. A missing value is the default.
fn differences<K: Ord + Copy, V: Default + Clone + PartialEq>(
    expected: &BTreeMap<K, V>,
    found: &BTreeMap<K, V>,
) -> Vec<(K, V, V)> {
    let keys = expected.keys().chain(found.keys().filter(|key| !expected.contains_key(key)));
    let value = |map: &BTreeMap<K, V>, key: &K| map.get(key).cloned().unwrap_or_default();
    keys.map(move |key| (*key, value(expected, key), value(found, key))).filter(|(_, a, b)| a != b).collect()
}

fn balances(books: &Books) -> Vec<String> {
    let mut sums = BTreeMap::new();
    for leg in counted(books).flat_map(|receipt| &receipt.order.legs) {
        *sums.entry((leg.database(), leg.row())).or_default() += leg.amount;
    }
    amounts(&sums, &books.balances)
}

fn amounts(expected: &BTreeMap<(usize, i64), i64>, found: &BTreeMap<(usize, i64), i64>) -> Vec<String> {
    let describe = |((database, row), expected, found)| {
        let (account, mode) = Mode::of_row(row);
        format!("{mode:?} account {account} of database {database} has {found}, not {expected}")
    };
    differences(expected, found).into_iter().map(describe).collect()
}

fn entries(receipt: &Receipt) -> Vec<Entry> {
    let entry = |leg: &Leg| Entry {
        database: leg.database(),
        leg: leg.number as i64,
        row: leg.row(),
        amount: leg.amount,
    };
    receipt.order.legs.iter().map(entry).collect()
}

fn ledgers(books: &Books, chosen: fn(Mode) -> bool) -> Vec<String> {
    let mut expected: BTreeMap<_, _> =
        counted(books).map(|receipt| (receipt.order.id, entries(receipt))).collect();
    let mut found = books.ledger.clone();
    for entries in expected.values_mut().chain(found.values_mut()) {
        entries.retain(|entry| chosen(Mode::of_row(entry.row).1));
        entries.sort();
    }
    differences(&expected, &found)
        .into_iter()
        .map(|(order, expected, found)| format!("order {order} has {found:?}, not {expected:?}"))
        .collect()
}

fn answers(books: &Books) -> Vec<String> {
    let disagreement = |Receipt { order, told }: &Receipt| {
        let state = books.states.get(&order.id);
        // A transaction without branches is forgotten in a crash.
        let agrees = match told {
            Told::Committed => state == Some(&State::Committed),
            Told::RolledBack | Told::RollingBack => {
                matches!(state, None | Some(State::RolledBack | State::Unknown))
            }
            Told::Refused => state.is_none(),
            Told::Unknown | Told::NoAnswer => true,
            // A handler fails for as long as its database is out of reach.
            Told::NeedsAttention => {
                state == Some(&State::RolledBack) && order.legs.iter().any(|leg| !leg.mode.is_sql())
            }
            Told::Saw(_) => false,
        };
        (matches!(order.work, Work::Transfer(_)) && !agrees)
            .then(|| format!("order {} was told {told:?}, and is {state:?}", order.id))
    };
    books.receipts.iter().filter_map(disagreement).collect()
}

fn failures(books: &Books) -> Vec<String> {
    counted(books).filter(|receipt| receipt.order.must_fail()).map(|receipt| format!("{receipt:?}")).collect()
}

fn reads(books: &Books) -> Vec<String> {
    let committed: HashSet<_> = counted(books).map(|receipt| receipt.order.id).collect();
    let dirty = |receipt: &Receipt| match receipt.told {
        Told::Saw(seen @ 1..) if !committed.contains(&seen) => {
            Some(format!("order {} saw order {seen}", receipt.order.id))
        }
        _ => None,
    };
    books.receipts.iter().filter_map(dirty).collect()
}

pub fn print_tally(title: &str, kinds: Vec<String>) {
    println!("{} {title}", kinds.len());
    let mut counts = BTreeMap::<_, usize>::new();
    for kind in kinds {
        *counts.entry(kind).or_default() += 1;
    }
    for (kind, count) in counts {
        println!("{count:8}  {kind}");
    }
}

/// Returns whether all passed.
pub fn print_checks(checks: &[Check]) -> bool {
    for (claim, findings) in checks {
        println!("{} {claim}", if findings.is_empty() { "PASS" } else { "FAIL" });
        findings.iter().take(SHOWN).for_each(|finding| println!("       {finding}"));
        if findings.len() > SHOWN {
            println!("       and {} more", findings.len() - SHOWN);
        }
    }
    let failed = checks.iter().filter(|(_, findings)| !findings.is_empty()).count();
    println!("{} passed, {failed} failed", checks.len() - failed);
    failed == 0
}

#[cfg(test)]
mod tests {
    use super::{
        super::order::{Order, Script},
        *,
    };

    const DATABASES: [Kind; 2] = [Kind::Postgres, Kind::MySql];

    /// Orders 1 to 4 were told committed, rolled back, unknown and unknown; 1 and 3 took effect. 5 is a read.
    fn sound_books() -> Books {
        let mut books = Books::default();
        let endings = [
            (Told::Committed, State::Committed),
            (Told::RolledBack, State::RolledBack),
            (Told::Unknown, State::Committed),
            (Told::Unknown, State::Unknown),
        ];
        for (id, (told, state)) in (1..).zip(endings) {
            let receipt = Receipt { order: Order::through_all(id, &DATABASES, 2), told };
            if state == State::Committed {
                books.ledger.insert(id, entries(&receipt));
                for leg in &receipt.order.legs {
                    *books.balances.entry((leg.database(), leg.row())).or_default() += leg.amount;
                }
            }
            books.states.insert(id, state);
            books.receipts.push(receipt);
        }
        let order = Order { work: Work::Inquiry { global: false }, ..Order::through_all(5, &DATABASES, 0) };
        books.receipts.push(Receipt { order, told: Told::Saw(3) });
        books
    }

    /// The numbers of the checks that fail after `damage`.
    fn failing(damage: impl FnOnce(&mut Books)) -> Vec<usize> {
        let mut books = sound_books();
        damage(&mut books);
        let (progress, required) =
            (Progress::of(&books.receipts), Progress { committed: 1, rolled_back: 1, modes: 5 });
        let checks = Evidence { books: &books, progress, required, unserved: Vec::new() }.checks();
        (0..checks.len()).filter(|&at| !checks[at].1.is_empty()).collect()
    }

    #[test]
    fn each_kind_of_damage_fails_its_own_check() {
        assert_eq!(failing(|_| {}), [0; 0]);
        assert_eq!(failing(|books| books.balances.extend([((1, 1), 7)])), [0]);
        // The first leg is in AT mode, and the last is a message.
        assert_eq!(failing(|books| _ = books.ledger.get_mut(&3).unwrap().remove(0)), [1]);
        assert_eq!(failing(|books| _ = books.ledger.get_mut(&3).unwrap().pop()), [2]);
        for undone in [2, 4] {
            assert_eq!(failing(|books| books.ledger.extend([(undone, books.ledger[&1].clone())])), [1, 2]);
        }
        assert_eq!(failing(|books| books.held.extend([((0, 2), -7)])), [3]);
        assert_eq!(failing(|books| books.states.extend([(1, State::Unknown)])), [4]);
        assert_eq!(failing(|books| books.states.extend([(2, State::Committed)])), [4]);
        assert_eq!(failing(|books| books.receipts[0].order.work = Work::Transfer(Script::Fails)), [5]);
        assert_eq!(failing(|books| books.receipts[4].told = Told::Saw(2)), [6]);
        assert_eq!(failing(|books| books.receipts[1].told = Told::NoAnswer), [14]);
        assert_eq!(failing(|books| _ = books.receipts[1].order.legs.pop()), [14]);
    }
}
