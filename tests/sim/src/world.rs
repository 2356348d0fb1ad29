//! Everything that one seed simulates, and the agenda that moves its time.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt::Write,
    rc::{Rc, Weak},
};

use fastrand::Rng;

use crate::{
    client::Process,
    coordinator::Coordinator,
    network::Session,
    oracle::{BranchId, Judgement, Oracle, Violation},
    rm::{Ailment, Database, DatabaseId},
    scenario::Scenario,
    situations::{Reached, Situation},
    tasks::{Sim, Task, TaskId},
};

/// Adds a line to the trace. Its arguments are evaluated only if there is one, so they must change nothing.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!($($text)*);
            $world.note(&line);
        }
    };
}
pub(crate) use trace;

/// Something on the agenda.
pub enum Due {
    Wake(TaskId),
    Act(Box<dyn FnOnce(&mut World)>),
}

/// A time, and the turn within it.
pub type Slot = (u64, u64);

pub struct World {
    /// True time in milliseconds, which no party reads directly.
    pub now: u64,
    /// The source of every choice.
    pub rng: Rng,
    pub scenario: Scenario,
    /// False once the faults have stopped.
    pub stormy: bool,
    pub agenda: BTreeMap<Slot, Due>,
    turns: u64,
    pub tasks: Vec<Task>,
    pub running: TaskId,
    pub coordinator: Coordinator,
    pub sessions: Vec<Session>,
    pub processes: Vec<Process>,
    pub databases: Vec<Database>,
    pub ailments: BTreeMap<BranchId, Ailment>,
    /// The databases whose services no longer handle messages.
    pub dropped_topics: Vec<DatabaseId>,
    pub oracle: Oracle,
    pub violation: Option<Violation>,
    pub reached: Reached,
    pub trace: Option<String>,
    last_number: u64,
    pub me: Weak<RefCell<Self>>,
}

impl World {
    pub fn create(scenario: Scenario, rng: Rng, traced: bool) -> Sim {
        Sim(Rc::new_cyclic(|me| {
            RefCell::new(Self {
                now: 0,
                rng,
                stormy: true,
                agenda: BTreeMap::new(),
                turns: 0,
                tasks: Vec::new(),
                running: 0,
                coordinator: Coordinator::default(),
                sessions: Vec::new(),
                processes: scenario.serves.iter().map(|_| Process::default()).collect(),
                databases: (0..scenario.databases).map(|_| Database::new(scenario.rows)).collect(),
                ailments: BTreeMap::new(),
                dropped_topics: Vec::new(),
                oracle: Oracle::new(scenario.limits.clone()),
                violation: None,
                reached: Reached::default(),
                trace: traced.then(String::new),
                last_number: 0,
                me: me.clone(),
                scenario,
            })
        }))
    }

    pub fn schedule(&mut self, delay_ms: u64, due: Due) -> Slot {
        self.turns += 1;
        let slot = (self.now + delay_ms, self.turns);
        self.agenda.insert(slot, due);
        slot
    }

    pub fn after(&mut self, delay_ms: u64, act: impl FnOnce(&mut Self) + 'static) -> Slot {
        self.schedule(delay_ms, Due::Act(Box::new(act)))
    }

    /// A positive number that no other call returns: an id, or a row's value.
    pub fn unique(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// Whether a fault strikes that does so `per_mille` times in a thousand, for as long as faults last.
    pub fn strikes(&mut self, per_mille: u32) -> bool {
        self.stormy && per_mille > 0 && self.rng.u32(..1000) < per_mille
    }

    /// Up to `longest_ms`, with short spans as likely as long ones.
    pub fn span(&mut self, longest_ms: u64) -> u64 {
        let halvings = self.rng.u32(..=longest_ms.max(1).ilog2());
        self.rng.u64(..=longest_ms >> halvings)
    }

    /// How long a message or a call to a database takes.
    pub fn latency(&mut self) -> u64 {
        if self.strikes(self.scenario.delays) {
            self.reach(Situation::MessageDelayed);
            return self.span(1000);
        }
        self.rng.u64(..=self.scenario.latency_ms)
    }

    pub fn reach(&mut self, situation: Situation) {
        self.reached.add(situation);
    }

    /// Ends the run at the first broken promise.
    pub fn judge(&mut self, judgement: Judgement) {
        if let Err(violation) = judgement
            && self.violation.is_none()
        {
            trace!(self, "BROKEN {violation}");
            self.violation = Some(violation);
        }
    }

    pub fn note(&mut self, line: &str) {
        if let Some(trace) = self.trace.as_mut().filter(|_| self.violation.is_none()) {
            let _ = writeln!(trace, "{:>7} ms  {line}", self.now);
        }
    }
}
