//! What a coordinator takes before it has any work.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::tutti::Tutti;

const STARTS: usize = 5;
/// How long a new coordinator is left alone before it counts as idle.
pub const SETTLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Footprint {
    /// From starting the process on an empty store until it serves.
    pub start: Duration,
    pub idle_rss_mb: f64,
}

pub async fn of_tutti() -> Result<Footprint> {
    let mut starts = Vec::new();
    for _ in 0..STARTS {
        let begun = Instant::now();
        let tutti = Tutti::start().await?;
        tutti.transaction(async { Ok(()) }).await?;
        starts.push(begun.elapsed());
    }
    starts.sort_unstable();
    let tutti = Tutti::start().await?;
    tokio::time::sleep(SETTLING).await;
    Ok(Footprint { start: starts[STARTS / 2], idle_rss_mb: tutti.rss_mb()? })
}
