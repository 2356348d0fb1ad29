//! What customers ask of tellers, and what they are told.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// Of each database.
pub const ACCOUNTS: i64 = 24;
/// These first accounts take a good part of the traffic.
const HOT_ACCOUNTS: i64 = 2;
/// Each database has this many instances of its service. Teller `n` serves database `n / INSTANCES`.
pub const INSTANCES: usize = 2;

const TIMEOUT: Duration = Duration::from_secs(4);
/// For a transfer that is meant to run out of time.
const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: i64,
    /// Who takes the order.
    pub teller: usize,
    pub work: Work,
    pub legs: Vec<Leg>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// A global transaction, whose legs add up to zero.
    Transfer(Script),
    /// One leg in a local transaction.
    Deposit,
    /// A local write in autocommit, to a column that transfers write too. It moves no money.
    Touch,
    /// A locking read, in a global transaction or outside.
    Inquiry { global: bool },
}

/// How a transfer's initiator behaves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Script {
    /// It runs the legs in turn, and stops at an error.
    Careful,
    /// It ignores the errors of other services.
    Careless,
    /// It runs the legs at once.
    Parallel,
    /// It returns an error after the last leg.
    Fails,
    /// It ignores that the last leg's service answers with an error after writing.
    CalleeFails,
    /// It sleeps past the time-out after the last leg.
    Oversleeps,
    /// The last leg's service writes at about the time-out, so the transfer may or may not commit.
    CalleeIsLate,
}

/// One change of a balance, with its row in the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leg {
    pub order: i64,
    pub number: i64,
    pub teller: usize,
    pub account: i64,
    pub amount: i64,
    pub style: Style,
    pub delay: Duration,
    pub then_fail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Style {
    /// Two statements, and so two branches.
    Autocommit,
    /// Both in one local transaction.
    Explicit,
    /// The same, with the new balance computed from a locking read.
    ReadFirst,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Told {
    Committed,
    RolledBack,
    /// It will never commit.
    RollingBack,
    NeedsAttention,
    /// It never began, or failed before its local commit.
    Refused,
    Unknown,
    NoAnswer,
    /// An inquiry found that this order was the last to write the account; zero for none.
    Saw(i64),
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub order: Order,
    pub told: Told,
}

impl Leg {
    pub fn database(&self) -> usize {
        self.teller / INSTANCES
    }

    fn new(order: i64, number: i64, teller: usize, account: i64, amount: i64, style: Style) -> Self {
        Self { order, number, teller, account, amount, style, delay: Duration::ZERO, then_fail: false }
    }
}

impl Order {
    pub fn random(id: i64, tellers: usize, rng: &mut Rng) -> Self {
        let work = match rng.u8(..100) {
            0..40 => Work::Transfer(Script::Careful),
            40..52 => Work::Transfer(Script::Careless),
            52..60 => Work::Transfer(Script::Parallel),
            60..68 => Work::Transfer(Script::Fails),
            68..74 => Work::Transfer(Script::CalleeFails),
            74..75 => Work::Transfer(Script::Oversleeps),
            75..77 => Work::Transfer(Script::CalleeIsLate),
            77..85 => Work::Deposit,
            85..89 => Work::Touch,
            _ => Work::Inquiry { global: rng.bool() },
        };
        let teller = rng.usize(..tellers);
        let leg = |number, teller, rng: &mut Rng| {
            let among = if rng.u8(..100) < 25 { HOT_ACCOUNTS } else { ACCOUNTS };
            let styles = [Style::Explicit, Style::ReadFirst, Style::Autocommit];
            // Two local statements in autocommit would not be atomic.
            let style = styles[rng.usize(..if work == Work::Deposit { 2 } else { 3 })];
            Leg::new(id, number, teller, rng.i64(0..among), rng.i64(1..1_000_000), style)
        };
        let Work::Transfer(script) = work else {
            return Self { id, teller, work, legs: vec![leg(0, teller, rng)], timeout: TIMEOUT };
        };
        let mut legs: Vec<_> =
            (0..rng.i64(2..=3)).map(|number| leg(number, rng.usize(..tellers), rng)).collect();
        legs[0].amount = -legs[1..].iter().map(|leg| leg.amount).sum::<i64>();
        let last = legs.last_mut().expect("there are at least two");
        if matches!(script, Script::CalleeFails | Script::CalleeIsLate) {
            last.teller = (teller + rng.usize(1..tellers)) % tellers;
        }
        last.then_fail = script == Script::CalleeFails;
        if script == Script::CalleeIsLate {
            last.delay = SHORT_TIMEOUT.mul_f64(0.5 + rng.f64() / 2.0);
        }
        let hurried = matches!(script, Script::Oversleeps | Script::CalleeIsLate);
        Self { id, teller, work, legs, timeout: if hurried { SHORT_TIMEOUT } else { TIMEOUT } }
    }

    /// A transfer that needs every service, and this account of every database.
    pub fn through_all(id: i64, tellers: usize, account: i64) -> Self {
        let amount = |teller: usize| if teller.is_multiple_of(2) { 1 } else { -1 };
        let leg = |teller| Leg::new(id, teller as i64, teller, account, amount(teller), Style::Explicit);
        let (work, legs) = (Work::Transfer(Script::Careful), (0..tellers).map(leg).collect());
        Self { id, teller: account as usize % tellers, work, legs, timeout: TIMEOUT * 4 }
    }

    pub fn moves_money(&self) -> bool {
        matches!(self.work, Work::Transfer(_) | Work::Deposit)
    }

    pub fn must_fail(&self) -> bool {
        matches!(self.work, Work::Transfer(Script::Fails | Script::CalleeFails | Script::Oversleeps))
    }
}
