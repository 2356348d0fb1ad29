//! How much memory a child process holds, according to Linux.

use std::fs;

use anyhow::{Context, Result};
use tokio::process::Child;

pub fn rss_mb(process: &Child) -> Result<f64> {
    status_mb(process, "VmRSS:")
}

pub fn peak_rss_mb(process: &Child) -> Result<f64> {
    status_mb(process, "VmHWM:")
}

/// Makes the peak count from now.
pub fn reset_peak(process: &Child) -> Result<()> {
    Ok(fs::write(path(process, "clear_refs")?, "5")?)
}

fn path(process: &Child, file: &str) -> Result<String> {
    Ok(format!("/proc/{}/{file}", process.id().context("the coordinator has ended")?))
}

fn status_mb(process: &Child, field: &str) -> Result<f64> {
    let status = fs::read_to_string(path(process, "status")?)?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(size.context("the coordinator has ended")?.trim().parse::<f64>()? / 1024.0)
}
