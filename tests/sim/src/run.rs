//! Runs one seed, or many.

use std::{
    mem,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Mutex,
    thread,
};

use fastrand::Rng;
use tutti_proto::v1::{StatusRequest, request::Body};
use tutti_tc::core::SessionId;

use crate::{
    oracle::{Promise, Violation},
    scenario::Scenario,
    situations::Reached,
    tasks::Sim,
    tm,
    world::{World, trace},
};

/// A run that has not come to rest after an hour, or this many steps, never will. The mean is about 1,000.
const LONGEST_RUN_MS: u64 = 3_600_000;
const MOST_STEPS: u64 = 200_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub violation: Option<Violation>,
    pub reached: Reached,
    pub steps: u64,
    pub trace: Option<String>,
}

pub fn run(seed: u64, traced: bool) -> Run {
    run_altered(seed, traced, |_| {})
}

pub fn run_altered(seed: u64, traced: bool, alter: impl FnOnce(&mut Scenario)) -> Run {
    let mut rng = Rng::with_seed(seed);
    let mut scenario = Scenario::draw(&mut rng);
    alter(&mut scenario);
    let (sim, mut steps) = (World::create(scenario, rng, traced), 0);
    let panic = catch_unwind(AssertUnwindSafe(|| play(&sim, &mut steps))).err();
    sim.with(|w| {
        if let Some(panic) = panic {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            w.judge(Err(Violation::new(Promise::NoPanic, text.into())));
        }
        // They hold the world that holds them.
        w.tasks.clear();
        Run {
            violation: w.violation.take(),
            reached: mem::take(&mut w.reached),
            steps,
            trace: w.trace.take(),
        }
    })
}

fn play(sim: &Sim, steps: &mut u64) {
    sim.with(|w| {
        trace!(w, "{:?}", w.scenario);
        w.start_coordinator();
        (0..w.processes.len()).for_each(|process| w.start_process(process));
        w.spawn(None, tm::workload);
        w.plan_next_fault();
    });
    // What is left must also be all that a restart finds, and every outcome must still be known.
    let acts: [fn(&mut World); 3] = [|_| {}, World::stop, ask_every_outcome];
    for act in acts {
        sim.with(act);
        if !come_to_rest(sim, steps) {
            return;
        }
    }
}

fn ask_every_outcome(w: &mut World) {
    for xid in w.oracle.xids() {
        let id = w.unique();
        w.take_request(SessionId::UNARY, id, Rc::new(Body::Status(StatusRequest { xid })));
    }
}

/// Whether every promise held on the way, and holds at rest.
fn come_to_rest(sim: &Sim, steps: &mut u64) -> bool {
    while sim.with(|w| w.violation.is_none()) && sim.step() {
        *steps += 1;
        if *steps > MOST_STEPS || sim.with(|w| w.now) > LONGEST_RUN_MS {
            sim.with(|w| w.judge(Err(Violation::new(Promise::NothingLeft, "it never comes to rest".into()))));
        }
    }
    sim.with(|w| {
        if w.violation.is_none() {
            trace!(w, "all is at rest");
            let node = w.coordinator.node.as_ref().expect("the coordinator always restarts");
            w.judge(w.oracle.at_rest(node, &w.databases));
        }
        w.violation.is_none()
    })
}

#[derive(Default)]
pub struct Summary {
    pub passed: u64,
    /// By seed.
    pub failures: Vec<(u64, Violation)>,
    pub reached: Reached,
    pub steps: u64,
}

/// Runs `seeds` on every core.
pub fn run_all(seeds: Range<u64>) -> Summary {
    let (seeds, summary) = (Mutex::new(seeds), Mutex::new(Summary::default()));
    let next = || seeds.lock().expect("no worker panics").next();
    let work = || {
        while let Some(seed) = next() {
            let run = run(seed, false);
            let mut summary = summary.lock().expect("no worker panics");
            summary.reached.merge(&run.reached);
            summary.steps += run.steps;
            match run.violation {
                Some(violation) => summary.failures.push((seed, violation)),
                None => summary.passed += 1,
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut summary = summary.into_inner().expect("no worker panics");
    summary.failures.sort_unstable_by_key(|&(seed, _)| seed);
    summary
}
