//! Sees that planning time grows in step with the text. It reads a clock, so no ordinary test runs it.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustix::time::{ClockId, clock_gettime};
use tutti_fuzz_checks::sql::{parse, plan};
use tutti_sql::text::{Statement, Syntax, Tokens};

const ONE_INPUT_IN: usize = 128;
/// Each is tried only if those before it were slow. The last is long enough for a stated limit to step in.
const SHORT_BYTES: [usize; 3] = [1_000, 4_000, 32_000];
const STRETCH: usize = 8;
/// Linear work takes as long for each byte of the long text; quadratic work, up to [`STRETCH`] times as long.
const MOST_SLOWDOWN: f64 = 3.0;

/// Repeats a few tokens of the input, chosen by its hash, to a short and a long text.
pub fn check(input: &[u8]) {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let [chance, start, length] = [0, 20, 40].map(|shift| (hasher.finish() >> shift) as usize);
    let Some((text, syntax)) = parse(input).filter(|_| chance % ONE_INPUT_IN == 0) else { return };
    let Ok(tokens) = Tokens::read(text, syntax) else { return };
    let count = tokens.all().end;
    let start = start % (count + 1);
    let end = (0..=length % 10).fold(start, |at, _| tokens.skip(at)).min(count);
    // If they hold a bracket, half the time each copy goes inside the one before.
    let bracket = (start..end).find(|&at| tokens.is(at, "(")).filter(|_| length >> 8 & 1 == 0);
    let (open, close) = bracket.map_or((end, end), |at| (at + 1, tokens.skip(at) - 1));
    let [before, opening, inside, closing, after] =
        [0..start, start..open, open..close, close..end, end..count].map(|span| tokens.text(span));
    let time = |bytes: usize| {
        let times = bytes / (opening.len() + closing.len() + 2) + 1;
        let [openings, closings] = [opening, closing].map(|part| format!("{part} ").repeat(times));
        seconds(&format!("{before} {openings}{inside} {closings}{after}"), syntax)
    };
    let is_slow = |bytes| time(bytes * STRETCH) > time(bytes) * STRETCH as f64 * MOST_SLOWDOWN;
    assert!(
        !SHORT_BYTES.into_iter().all(is_slow),
        "time grows faster than the text: {before} «{opening}» {inside} «{closing}» {after}"
    );
}

fn seconds(text: &str, syntax: Syntax) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    Statement::read_all(text, syntax).iter().flatten().for_each(|statement| drop(plan(statement)));
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9
}
