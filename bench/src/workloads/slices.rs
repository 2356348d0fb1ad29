//! Times the two sides of a case in short alternating slices, so that both meet the same noise.

use std::time::{Duration, Instant};

use anyhow::Result;

const SLICE: Duration = Duration::from_millis(20);
/// Quick operations get shorter slices, and so more of them.
const MAX_COUNT: f64 = 20.0;
/// However slow an operation is.
const MIN_PAIRS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Bare,
    Tutti,
}

/// A case that is ready to run.
pub trait Contest {
    /// Runs `count` operations one after another, and gives their time. It then waits for phase two, which
    /// would otherwise slow the other side.
    fn slice(&mut self, side: Side, count: u32) -> impl Future<Output = Result<Duration>> + Send;
}

/// The milliseconds of an operation in each side's median slice: bare, then Tutti.
pub async fn compare(contest: &mut impl Contest, duration: Duration) -> Result<[f64; 2]> {
    // The warm-up also finds how many operations fill a slice.
    let (start, mut count) = (Instant::now(), 1);
    loop {
        let [_, tutti] = pair(contest, count, false).await?;
        count = (SLICE.as_secs_f64() * 1e3 / tutti).ceil().min(MAX_COUNT) as u32;
        if start.elapsed() > duration / 5 {
            break;
        }
    }
    let (start, mut pairs) = (Instant::now(), Vec::new());
    while pairs.len() < MIN_PAIRS || start.elapsed() < duration {
        pairs.push(pair(contest, count, pairs.len() % 2 == 1).await?);
    }
    Ok([0, 1].map(|side| {
        pairs.sort_by(|a, b| a[side].total_cmp(&b[side]));
        pairs[pairs.len() / 2][side]
    }))
}

async fn pair(contest: &mut impl Contest, count: u32, tutti_first: bool) -> Result<[f64; 2]> {
    let mut times = [0.0; 2];
    for side in if tutti_first { [Side::Tutti, Side::Bare] } else { [Side::Bare, Side::Tutti] } {
        times[side as usize] = contest.slice(side, count).await?.as_secs_f64() * 1e3 / f64::from(count);
    }
    Ok(times)
}
