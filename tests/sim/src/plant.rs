//! Shows that the simulator can fail: builds it against a copy of the core with one bug planted at a time.

use std::{
    env,
    error::Error,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use crate::run::run;

type Fallible<T> = Result<T, Box<dyn Error>>;

/// How many seeds a bug gets to show itself.
const SEEDS: u64 = 2000;
const CORE: &str = "tc-server/src/core";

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
        file: "phase_two.rs",
        find: "let mut resources = BTreeSet::new();",
        replace: "for branch in &mut tx.branches {
                      self.locks.release(tx.owner, mem::take(&mut branch.locks), tx.position);
                  }
                  let mut resources = BTreeSet::new();",
    },
    Bug {
        name: "a shared lock is granted beside an exclusive one",
        file: "locks/mod.rs",
        find: "lock.rivals(claim).next().or_else(",
        replace: "lock.rivals(claim).next().filter(|_| !claim.shared).or_else(",
    },
    Bug {
        name: "the oldest branch is undone first",
        file: "phase_two.rs",
        find: "tx.branches.iter().enumerate().rev()",
        replace: "tx.branches.iter().enumerate()",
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
        find: "Verdict::Absent) if reported =>",
        replace: "Verdict::Absent) if reported && false =>",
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
];

impl Bug {
    /// The text of its file in `workspace`, with the bug.
    fn planted(&self, workspace: &Path) -> Fallible<String> {
        let text = fs::read_to_string(workspace.join(CORE).join(self.file))?;
        match text.matches(self.find).count() {
            1 => Ok(text.replace(self.find, self.replace)),
            count => Err(format!("{CORE}/{} has `{}` {count} times, not once", self.file, self.find).into()),
        }
    }
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Returns how many bugs were caught, and how many were not.
pub fn try_all() -> Fallible<(u64, u64)> {
    let (original, copy) = (workspace(), tempfile::tempdir()?);
    let copy = copy.path();
    copy_workspace(&original, copy)?;
    let mut caught = 0;
    for bug in BUGS {
        let file = copy.join(CORE).join(bug.file);
        let sound = fs::read(&file)?;
        fs::write(&file, bug.planted(copy)?)?;
        match first_failure(copy)? {
            None => println!("FAIL {}: not caught in {SEEDS} seeds", bug.name),
            Some((seed, _)) if run(seed, false).violation.is_some() => {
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

/// Copies the coordinator, and links to all else, so that Cargo finds the rest compiled already.
fn copy_workspace(original: &Path, copy: &Path) -> Fallible<()> {
    for entry in fs::read_dir(original)? {
        let name = entry?.file_name();
        match name.to_str() {
            Some("target") => {}
            Some("Cargo.lock" | "tc-server") => copy_all(&original.join(&name), &copy.join(&name))?,
            _ => symlink(original.join(&name), copy.join(&name))?,
        }
    }
    // Another version keeps what is compiled from the copy apart from the real thing.
    let manifest = copy.join("tc-server/Cargo.toml");
    let (text, inherited) = (fs::read_to_string(&manifest)?, "\nversion.workspace = true");
    if !text.contains(inherited) {
        return Err("tc-server/Cargo.toml does not inherit its version".into());
    }
    let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"), "+planted\"");
    fs::write(manifest, text.replace(inherited, version))?;
    // The server around them would take most of the compiler's time.
    let library = "pub mod core;\npub mod store;\npub use self::core::Limits;\n";
    Ok(fs::write(copy.join("tc-server/src/lib.rs"), library)?)
}

fn copy_all(from: &Path, to: &Path) -> Fallible<()> {
    if !from.is_dir() {
        // Written anew, so that it is newer than whatever an earlier run compiled.
        return Ok(fs::write(to, fs::read(from)?)?);
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_all(&from.join(&name), &to.join(&name))
    })
}

fn first_failure(copy: &Path) -> Fallible<Option<(u64, String)>> {
    let program = env::current_exe()?;
    let compiled = program.ancestors().nth(2).ok_or("this program is not in a target folder")?;
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["run", "--quiet", "--offline", "--package", "tutti-sim", "--", "--first-failure"])
        .arg(SEEDS.to_string())
        .current_dir(copy)
        // Dependencies are shared, while the program with the bug stays in the copy.
        .env("CARGO_BUILD_BUILD_DIR", env::var_os("CARGO_BUILD_BUILD_DIR").unwrap_or(compiled.into()))
        .env("CARGO_TARGET_DIR", copy.join("target"))
        .output()?;
    if !output.status.success() {
        return Err(
            format!("the copy does not build or run:\n{}", String::from_utf8_lossy(&output.stderr)).into()
        );
    }
    let report = String::from_utf8(output.stdout)?;
    let Some((seed, violation)) = report.trim_end().split_once(' ') else { return Ok(None) };
    Ok(Some((seed.parse()?, violation.into())))
}

#[test]
fn every_bug_still_has_its_place_in_the_core() {
    for bug in BUGS {
        if let Err(error) = bug.planted(&workspace()) {
            panic!("{}: {error}", bug.name);
        }
    }
}
