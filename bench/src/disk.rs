//! The disk's flush latency, which bounds every durable commit.

use std::{
    io::{self, Write},
    path::Path,
    time::{Duration, Instant},
};

const FLUSHES: usize = 200;

/// The median time to append 4 KB to a file in `folder` and flush it.
pub fn flush_latency(folder: &Path) -> io::Result<Duration> {
    let mut file = tempfile::tempfile_in(folder)?;
    let mut times = Vec::new();
    for _ in 0..FLUSHES {
        let start = Instant::now();
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[FLUSHES / 2])
}
