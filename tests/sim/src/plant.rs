//! Shows that the simulator can fail: builds it against a copy of the core with one bug planted at a time.

use std::{fs, path::Path};

use crate::{
    copy::{CoreCopy, Fallible, output},
    run::run,
};

/// How many seeds a bug gets to show itself.
const SEEDS: u64 = 2000;

struct Bug {
    name: &'static str,
    /// In the core's folder.
    file: &'static str,
    /// Occurs exactly once.
    find: &'static str,
    replace: &'static str,
}

const BUGS: &[Bug] = &[
    Bug {
        name: "a branch is acknowledged before its flush",
        file: "waits.rs",
        find: "self.outbox.reply(tx.position, caller, ACK);",
        replace: "self.outbox.reply(0, caller, ACK);",
    },
    Bug {
        name: "a lock check is answered before the release is flushed",
        file: "locks/mod.rs",
        find: "Answer::Clear(position)",
        replace: "Answer::Clear(position.min(0))",
    },
    Bug {
        name: "a rollback frees its locks before the undo",
        file: "sequence.rs",
        find: "tx.mandate = tx.position;",
        replace: "tx.mandate = tx.position;
                  for branch in &mut tx.branches {
                      branch.release(&mut self.locks, tx.owner, tx.position);
                  }",
    },
    Bug {
        name: "a shared lock is granted beside an exclusive one",
        file: "locks/mod.rs",
        find: "lock.rivals(claim).next().or_else(",
        replace: "lock.rivals(claim).next().filter(|_| !claim.shared).or_else(",
    },
    Bug {
        name: "the oldest branch is undone first",
        file: "sequence.rs",
        find: "self.wave.clone().rev()",
        replace: "self.wave.clone()",
    },
    Bug {
        name: "recovery forgets the locks of a rollback",
        file: "recover.rs",
        find: "tx.phase != Phase::Committed &&",
        replace: "tx.phase == Phase::Active &&",
    },
    Bug {
        name: "a commit does not wait for reports",
        file: "decide.rs",
        find: "(Phase::Active, None) => self.close(id),",
        replace: "(Phase::Active, None) => {
                      (0..tx.branches.len() as u32).for_each(|number| tx.mark_reported(number));
                      self.commit(id)
                  }",
    },
    Bug {
        name: "a missing undo row counts as undone",
        file: "phase_two.rs",
        find: "Verdict::Absent) if reported && !is_waived =>",
        replace: "Verdict::Absent) if false =>",
    },
    Bug {
        name: "a release wakes no waiter",
        file: "locks/mod.rs",
        find: "*note = position.max(*note);\n            self.loosen(need.lock);",
        replace: "*note = position.max(*note);",
    },
    Bug {
        name: "a clock that was set back lengthens a time-out",
        file: "recover.rs",
        find: "opened.timeout_ms.saturating_sub(elapsed_ms)",
        replace: "(opened.began_unix_ms + opened.timeout_ms).saturating_sub(self.now.unix_ms)",
    },
    Bug {
        name: "a saga step is compensated beside newer branches",
        file: "modes.rs",
        find: "Mode::Tcc | Mode::Saga",
        replace: "Mode::Tcc",
    },
    Bug {
        name: "a message leaves before the confirms",
        file: "sequence.rs",
        find: "} else if tx.wave_left == 0 {",
        replace: "} else if commits || tx.wave_left == 0 {",
    },
    Bug {
        name: "a rollback sends its messages an order",
        file: "sequence.rs",
        find: "if !commits || branch.stage == Stage::Done {",
        replace: "if branch.stage == Stage::Done {",
    },
    Bug {
        name: "a commit is answered before its confirms",
        file: "sequence.rs",
        find: "Phase::RollingBack || branch.commits_late()",
        replace: "Phase::RollingBack",
    },
    Bug {
        name: "a stored report is acknowledged before its flush",
        file: "decide.rs",
        find: "if is_stored { self.position_of(id) } else { 0 }",
        replace: "0",
    },
    Bug {
        name: "an external step that never reported is not compensated",
        file: "phase_two.rs",
        find: "false => self.post(job),",
        replace: "false if job.action == Action::Rollback && branch.undoes_alone() && !branch.reported => self.done(job), false => self.post(job),",
    },
    Bug {
        name: "an order does not wait for an operator's skip to be flushed",
        file: "operate.rs",
        find: "(tx.position, tx.mandate) = (position, position);",
        replace: "tx.position = position;",
    },
    Bug {
        name: "an abandoned undo is called rolled back",
        file: "abandon.rs",
        find: "tx.overruled |= is_skipped;",
        replace: "",
    },
    Bug {
        name: "a failing handler never needs attention",
        file: "attention.rs",
        find: "self.ask_for_attention(job, result, true);",
        replace: "",
    },
    Bug {
        name: "a queued order does not miss its last handler",
        file: "dispatch.rs",
        find: "queued.into_iter().for_each(|job| self.expect_handler(job));",
        replace: "",
    },
];

impl Bug {
    /// The text of its file in the folder `core`, with the bug.
    fn planted(&self, core: &Path) -> Fallible<String> {
        let text = fs::read_to_string(core.join(self.file))?;
        match text.matches(self.find).count() {
            1 => Ok(text.replace(self.find, self.replace)),
            count => Err(format!("core/{} has `{}` {count} times, not once", self.file, self.find).into()),
        }
    }
}

/// Returns how many bugs were caught, and how many were not.
pub fn try_all() -> Fallible<(u64, u64)> {
    let copy = CoreCopy::new()?;
    let (core, mut caught) = (copy.sources().join("core"), 0);
    for bug in BUGS {
        let file = core.join(bug.file);
        let sound = fs::read(&file)?;
        fs::write(&file, bug.planted(&core)?)?;
        let report = output(copy.build(false)?.arg("--first-failure").arg(SEEDS.to_string()))?;
        match report.trim_end().split_once(' ') {
            None => println!("FAIL {}: not caught in {SEEDS} seeds", bug.name),
            Some((seed, _)) if run(seed.parse()?, false).violation.is_some() => {
                println!("FAIL {}: seed {seed} fails without the bug too", bug.name);
            }
            Some((seed, violation)) => {
                println!("PASS {}: seed {seed}, {violation}", bug.name);
                caught += 1;
            }
        }
        fs::write(&file, sound)?;
    }
    Ok((caught, BUGS.len() as u64 - caught))
}

#[test]
fn every_bug_still_has_its_place_in_the_core() {
    for bug in BUGS {
        if let Err(error) = bug.planted(&crate::copy::workspace().join("tc-server/src/core")) {
            panic!("{}: {error}", bug.name);
        }
    }
}
