//! What customers ask of tellers, and what they are told.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::gate::{self, Moment, Pause};
use crate::Kind;

/// Of each mode, in each database.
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
    pub pause: Option<Pause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// A global transaction, whose legs add up to zero.
    Transfer(Script),
    /// One leg in a local transaction.
    Deposit,
    /// A local write in autocommit, to a column that transfers write too. It moves no money.
    Touch,
    /// A read that must see only what is decided, in a global transaction or outside. AT's locks; XA's does not.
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
    pub number: usize,
    pub teller: usize,
    pub mode: Mode,
    pub account: i64,
    pub amount: i64,
    pub style: Style,
    pub delay: Duration,
    pub then_fail: bool,
    /// Its handler in phase two fails every other time, after making its change.
    pub flaky: bool,
    pub pause: Option<Pause>,
}

/// How a leg takes part. Each mode has accounts of its own, as an AT row may be written by no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    /// SQL on an `AtPool`.
    At,
    /// SQL on an `XaPool`.
    Xa,
    /// A TCC action in the teller's database.
    Tcc,
    /// A saga's step in the teller's database.
    Saga,
    /// A TCC action that calls a provider.
    ExternalTcc,
    /// A saga's step that calls a provider.
    ExternalSaga,
    /// A message, whose handler calls a provider.
    Message,
}

/// How a leg in AT or XA mode runs its SQL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Style {
    /// Two statements, and so in AT two branches.
    Autocommit,
    /// Both in one local transaction.
    Explicit,
    /// The same, with the new balance computed from a locking read.
    ReadFirst,
}

/// The answer to an order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Told {
    /// It committed.
    Committed,
    /// It is undone.
    RolledBack,
    /// It will never commit.
    RollingBack,
    /// Its rollback is stuck, or a handler keeps failing.
    NeedsAttention,
    /// It never began, or failed before its local commit.
    Refused,
    /// The teller could not tell.
    Unknown,
    /// The connection broke, or the customer hung up.
    NoAnswer,
    /// An inquiry found that this order was the last to write the account; zero for none.
    Saw(i64),
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub order: Order,
    pub told: Told,
}

impl Mode {
    /// In the order of their accounts.
    pub const ALL: [Self; 7] =
        [Self::At, Self::Xa, Self::Tcc, Self::Saga, Self::ExternalTcc, Self::ExternalSaga, Self::Message];

    pub(super) fn on(kind: Kind) -> Vec<Self> {
        Self::ALL.into_iter().filter(|&mode| (mode, kind) != (Self::Xa, Kind::Sqlite)).collect()
    }

    /// Whether its legs are ordinary SQL. The others have handlers.
    pub fn is_sql(self) -> bool {
        matches!(self, Self::At | Self::Xa)
    }

    /// The number and the mode of the account that [`Leg::row`] names.
    pub(super) fn of_row(row: i64) -> (i64, Self) {
        (row / Self::ALL.len() as i64, Self::ALL[row as usize % Self::ALL.len()])
    }
}

impl Leg {
    pub fn new(order: i64, number: usize, teller: usize, mode: Mode, account: i64, amount: i64) -> Self {
        let (style, delay) = (Style::Explicit, Duration::ZERO);
        Self {
            order,
            number,
            teller,
            mode,
            account,
            amount,
            style,
            delay,
            then_fail: false,
            flaky: false,
            pause: None,
        }
    }

    pub fn database(&self) -> usize {
        self.teller / INSTANCES
    }

    /// The key of its account.
    pub fn row(&self) -> i64 {
        self.account * Mode::ALL.len() as i64 + self.mode as i64
    }

    pub async fn reach(&self, moment: fn(usize) -> Moment) -> Result<()> {
        Ok(gate::reach(self.pause, moment(self.number)).await?)
    }

    /// Ends a handler of phase one. Returns its output.
    pub async fn started(&self) -> Result<i64> {
        self.reach(Moment::Inside).await?;
        Ok(self.amount)
    }

    /// Ends a handler of phase two, which may have been given that output.
    pub async fn finished(&self, output: Option<&i64>) -> Result<()> {
        assert!(output.is_none_or(|&output| output == self.amount), "{self:?} has the output {output:?}");
        self.reach(Moment::Finishing).await?;
        ensure!(!(self.flaky && fastrand::bool()), "it was made to fail");
        Ok(())
    }

    fn random(order: i64, number: usize, teller: usize, kind: Kind, work: Work, rng: &mut Rng) -> Self {
        let mut modes = Mode::on(kind);
        modes.retain(|mode| mode.is_sql() || matches!(work, Work::Transfer(_)));
        let mode = if rng.u8(..100) < 30 { Mode::At } else { modes[rng.usize(..modes.len())] };
        let among = if rng.u8(..100) < 25 { HOT_ACCOUNTS } else { ACCOUNTS };
        // Two local statements in autocommit would not be atomic.
        let styles = [Style::Explicit, Style::ReadFirst, Style::Autocommit];
        let style = styles[rng.usize(..if work == Work::Deposit { 2 } else { 3 })];
        let leg = Self::new(order, number, teller, mode, rng.i64(0..among), rng.i64(1..1_000_000));
        Self { style, flaky: rng.u8(..100) < 10, ..leg }
    }
}

impl Order {
    pub fn random(id: i64, databases: &[Kind], rng: &mut Rng) -> Self {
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
        let tellers = databases.len() * INSTANCES;
        let teller = rng.usize(..tellers);
        let leg = |number, teller, rng: &mut Rng| {
            Leg::random(id, number, teller, databases[teller / INSTANCES], work, rng)
        };
        let Work::Transfer(script) = work else {
            return Self { id, teller, work, legs: vec![leg(0, teller, rng)], timeout: TIMEOUT, pause: None };
        };
        let mut takers: Vec<_> = (0..rng.usize(2..=4)).map(|_| rng.usize(..tellers)).collect();
        if matches!(script, Script::CalleeFails | Script::CalleeIsLate) {
            *takers.last_mut().expect("there are at least two") = (teller + rng.usize(1..tellers)) % tellers;
        }
        let mut legs: Vec<_> =
            takers.into_iter().enumerate().map(|(number, taker)| leg(number, taker, rng)).collect();
        legs[0].amount = -legs[1..].iter().map(|leg| leg.amount).sum::<i64>();
        let last = legs.last_mut().expect("there are at least two");
        last.then_fail = script == Script::CalleeFails;
        if script == Script::CalleeIsLate {
            last.delay = SHORT_TIMEOUT.mul_f64(0.5 + rng.f64() / 2.0);
        }
        let hurried = matches!(script, Script::Oversleeps | Script::CalleeIsLate);
        Self { id, teller, work, legs, timeout: if hurried { SHORT_TIMEOUT } else { TIMEOUT }, pause: None }
    }

    /// A transfer that needs every service, and this AT account of every database. Each service has a leg in
    /// another mode too, which changes with the account.
    pub fn through_all(id: i64, databases: &[Kind], account: i64) -> Self {
        let (tellers, mut legs) = (databases.len() * INSTANCES, Vec::new());
        for teller in 0..tellers {
            let others = &Mode::on(databases[teller / INSTANCES])[1..];
            let amount = if teller.is_multiple_of(2) { 1 } else { -1 };
            for mode in [Mode::At, others[(account as usize + teller) % others.len()]] {
                legs.push(Leg::new(id, legs.len(), teller, mode, account, amount));
            }
        }
        let work = Work::Transfer(Script::Careful);
        Self { id, teller: account as usize % tellers, work, legs, timeout: TIMEOUT * 4, pause: None }
    }

    pub fn moves_money(&self) -> bool {
        matches!(self.work, Work::Transfer(_) | Work::Deposit)
    }

    pub fn must_fail(&self) -> bool {
        matches!(self.work, Work::Transfer(Script::Fails | Script::CalleeFails | Script::Oversleeps))
    }
}
