use crate::{
    QUICK_SEEDS,
    oracle::Promise,
    run::{Run, run, run_all, run_altered},
};

#[test]
fn the_quick_seeds_keep_every_promise_and_reach_every_situation() {
    let summary = run_all(0..QUICK_SEEDS);
    assert_eq!(summary.failures, [], "replay one with tests/run sim --seed N");
    assert_eq!(summary.reached.missed(), [""; 0]);
}

#[test]
fn a_seed_always_runs_alike_and_tracing_changes_nothing() {
    for seed in 0..10 {
        let traced = run(seed, true);
        assert!(traced == run(seed, true), "seed {seed}");
        assert!(traced.trace != run(seed + 1, true).trace, "seed {seed}");
        assert_eq!(Run { trace: None, ..traced }, run(seed, false), "seed {seed}");
    }
}

#[test]
fn a_failure_replays_with_a_trace_that_shows_its_cause() {
    let on_a_lying_disk = |seed, traced| run_altered(seed, traced, |scenario| scenario.lying_disk = true);
    let (seed, violation) = (0..QUICK_SEEDS)
        .filter_map(|seed| Some((seed, on_a_lying_disk(seed, false).violation?)))
        .find(|(_, violation)| violation.promise == Promise::Durable)
        .expect("a disk that drops what it has acknowledged is noticed");

    let replay = on_a_lying_disk(seed, true);
    assert_eq!(replay.violation.as_ref(), Some(&violation));
    let trace = replay.trace.unwrap();
    assert!(trace.ends_with(&format!("BROKEN {violation}\n")), "{trace}");
    for event in ["Begun T0", "Register T", "tc stores T", "FAULT tc crashes"] {
        assert!(trace.contains(event), "no {event} in {trace}");
    }
}
