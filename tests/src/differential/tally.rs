//! What a run met, so that its reader can see how much it proves.

use std::{collections::BTreeMap, fmt};

use super::link::Entry;

/// The figures of one database's run.
#[derive(Debug, Default)]
pub struct Tally {
    /// Programs that kept every promise.
    pub passed: u64,
    /// A report on each that did not.
    pub failures: Vec<String>,
    /// Programs of one global transaction that changed the tables.
    pub programs_that_wrote: u64,
    /// Statements of those programs and of the ones that changed nothing, without savepoints.
    pub statements: u64,
    /// Those that reported changed rows.
    pub wrote: u64,
    /// Those that the database rejected, by code.
    pub errors: BTreeMap<String, u64>,
    /// Those that Tutti refused, by cause.
    pub refusals: BTreeMap<String, u64>,
    /// Differences that SQL leaves open, by cause.
    pub excuses: BTreeMap<&'static str, u64>,
    /// Programs cut short because a local commit failed, which dooms its global transaction.
    pub doomed: u64,
    /// Statements of interleaved programs.
    pub interleaved: u64,
    /// How often those, or their commits, met a global lock.
    pub locked: u64,
}

impl Tally {
    pub(super) fn count(&mut self, entries: &[Entry], interleaved: bool) {
        for Entry { statement, seen } in entries {
            let statement = statement.as_ref().filter(|statement| !statement.controls());
            if interleaved {
                self.interleaved += u64::from(statement.is_some());
                self.locked +=
                    u64::from(seen.failure.as_ref().is_some_and(|failure| failure.code == "40001"));
                continue;
            }
            let Some(statement) = statement else { continue };
            self.statements += 1;
            match &seen.failure {
                Some(failure) => {
                    tracing::debug!("{}: {failure}", statement.sql);
                    let (counts, cause) = match failure.refused {
                        true => (&mut self.refusals, without_names(&failure.to_string())),
                        false => (&mut self.errors, failure.code.clone()),
                    };
                    *counts.entry(cause).or_default() += 1;
                }
                None => self.wrote += u64::from(statement.writes() && seen.rows_affected != [0]),
            }
        }
    }

    pub(super) fn excuse(&mut self, cause: &'static str, detail: &str) {
        tracing::info!("excused, since {cause}: {detail}");
        *self.excuses.entry(cause).or_default() += 1;
    }

    /// How many statements Tutti refused.
    pub fn refused(&self) -> u64 {
        self.refusals.values().sum()
    }
}

/// A refusal's cause, the same for every table and column. Their names end in a digit, or start with "Où".
fn without_names(message: &str) -> String {
    let cause = message.trim_start_matches("refused: ").split(';').next().unwrap_or_default();
    let is_name =
        |word: &str| word.trim_end_matches(['"', '`', ',']).ends_with(|last: char| last.is_ascii_digit());
    let words = cause.split(' ').filter(|word| !word.ends_with("Où"));
    words.map(|word| if is_name(word) { "…" } else { word }).collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = |count: u64| format!("{:.2}%", 100.0 * count as f64 / self.statements.max(1) as f64);
        writeln!(f, "  {} programs changed the tables", self.programs_that_wrote)?;
        writeln!(
            f,
            "  {} statements: {} changed rows, {} failed as in plain sqlx ({} codes), {} were refused",
            self.statements,
            share(self.wrote),
            share(self.errors.values().sum()),
            self.errors.len(),
            share(self.refused()),
        )?;
        for (cause, count) in &self.refusals {
            writeln!(f, "    {} ({count}): {cause}", share(*count))?;
        }
        if self.doomed > 0 {
            writeln!(f, "  {} programs were doomed by a deferred key that failed their commit", self.doomed)?;
        }
        for (cause, count) in &self.excuses {
            writeln!(f, "  {count} differences excused: {cause}")?;
        }
        writeln!(f, "  {} interleaved statements met a global lock {} times", self.interleaved, self.locked)
    }
}
