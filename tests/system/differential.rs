//! A quick, seeded set of the programs that `tests/run differential` runs by the thousand.

use tutti_tests::{Kind, differential::explore, on_every_database};

on_every_database!(kind: random_programs_are_exact);

async fn random_programs_are_exact(kind: Kind) {
    let tally = explore(kind.into(), 1, 300).await;
    assert!(tally.failures.is_empty(), "{}", tally.failures.concat());
    // Programs that were refused, changed nothing or never met would prove nothing.
    assert!(tally.refused() * 10 < tally.statements, "{tally}");
    assert!(tally.programs_that_wrote > 120 && tally.locked > 20, "{tally}");
    assert!(tally.excuses.values().sum::<u64>() < 10, "{tally}");
}
