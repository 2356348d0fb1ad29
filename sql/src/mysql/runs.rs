//! Finds runs of consecutive integer keys, which the server reads several times faster as a range.

use super::{Layout, encoding::Encoding};
use crate::rows::Value;

const MIN_RUN: usize = 200;

/// Items, divided by whether their keys are part of a run.
pub(super) struct Runs<T> {
    /// Each is in ascending order, with no key missing.
    pub runs: Vec<Vec<T>>,
    pub rest: Vec<T>,
}

impl Layout {
    /// Whether so many values of `columns` are sorted, and rid of repeats, to find their runs.
    pub fn sorts(&self, columns: &[usize], count: usize) -> bool {
        count > MIN_RUN && matches!(columns, &[at] if matches!(self.encoding(at), Encoding::Integer { .. }))
    }

    /// Divides `items`, whose values of `columns` start with `first`.
    pub(super) fn runs<T: Copy>(
        &self,
        columns: &[usize],
        items: Vec<T>,
        first: impl Fn(&T) -> Option<&Value>,
    ) -> Runs<T> {
        let number =
            |item: &T| Some((str::from_utf8(first(item)?.as_ref()?).ok()?.parse::<i128>().ok()?, *item));
        let numbered =
            self.sorts(columns, items.len()).then(|| items.iter().map(number).collect::<Option<Vec<_>>>());
        let Some(mut numbered) = numbered.flatten() else { return Runs { runs: Vec::new(), rest: items } };
        numbered.sort_by_key(|(key, _)| *key);
        numbered.dedup_by_key(|(key, _)| *key);
        let mut found = Runs { runs: Vec::new(), rest: Vec::new() };
        for run in numbered.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0)) {
            let mut run: Vec<_> = run.iter().map(|(_, item)| *item).collect();
            if run.len() > MIN_RUN {
                // Reading a range locks the row after it, so that must be one of ours.
                found.rest.extend(run.pop());
                found.runs.push(run);
            } else {
                found.rest.append(&mut run);
            }
        }
        found
    }
}
