//! A child process, with its own children, that can be killed, paused and started again.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::world::within_patience;

/// Dropping it ends it.
pub struct Process {
    pub name: String,
    /// Its standard output, over all its lives.
    pub output: PathBuf,
    log: PathBuf,
    command: Command,
    /// `None` once it is reaped, when its id may be somebody else's.
    child: Option<Child>,
    last_signal: Signal,
    accidents: Vec<String>,
}

impl Process {
    /// `last_signal` ends it for good.
    pub fn start(name: &str, mut command: Command, last_signal: Signal, folder: &Path) -> Result<Self> {
        let [output, log] = ["out", "log"].map(|ending| folder.join(format!("{name}.{ending}")));
        let append = |path| File::options().create(true).append(true).open(path);
        // In a group of its own, Ctrl-C reaches only the test; and should the test be killed, the kernel
        // wakes a paused child, which then gets the signal for its parent's death.
        command.stdin(Stdio::null()).stdout(append(&output)?).stderr(append(&log)?).process_group(0);
        let mut process =
            Self { name: name.into(), output, log, command, child: None, last_signal, accidents: Vec::new() };
        process.revive()?;
        Ok(process)
    }

    /// Starts it, unless it runs.
    pub fn revive(&mut self) -> Result<()> {
        if self.pid().is_none() {
            self.child = Some(self.command.spawn().with_context(|| format!("cannot start {}", self.name))?);
        }
        Ok(())
    }

    /// `kill -9` for the whole tree.
    pub async fn kill(&mut self) {
        let tree = self.pause();
        send(&tree, Signal::KILL);
        self.reap();
        // PostgreSQL does not start while one of its old processes has its memory attached.
        within_patience(async || !tree.iter().any(|&pid| parent_if_alive(pid).is_some())).await;
    }

    /// Stops the whole tree, and returns it. The root goes first, so that it neither starts nor reaps a child.
    pub fn pause(&mut self) -> Vec<Pid> {
        let Some(root) = self.pid() else { return Vec::new() };
        send(&[root], Signal::STOP);
        let mut tree = Vec::new();
        // A second look finds a child whose fork was under way.
        for _ in 0..2 {
            tree = children(root);
            send(&tree, Signal::STOP);
        }
        tree.push(root);
        tree
    }

    pub fn resume(&mut self) {
        let Some(root) = self.pid() else { return };
        send(&children(root), Signal::CONT);
        send(&[root], Signal::CONT);
    }

    /// Ends it with `signal`, and waits.
    pub fn stop(&mut self, signal: Signal) {
        self.resume();
        send(self.pid().as_slice(), signal);
        self.reap();
    }

    /// Each time that it panicked, or ended though nobody killed it.
    pub fn accidents(&mut self) -> Result<Vec<String>> {
        self.pid();
        let log = fs::read(&self.log)?;
        let log = String::from_utf8_lossy(&log);
        let panics = log.lines().filter(|line| line.contains("panicked at")).map(str::to_owned);
        Ok(self
            .accidents
            .iter()
            .cloned()
            .chain(panics)
            .map(|what| format!("{}: {what}", self.name))
            .collect())
    }

    fn pid(&mut self) -> Option<Pid> {
        if let Ok(Some(status)) = self.child.as_mut()?.try_wait() {
            self.accidents.push(format!("ended by itself, with {status}"));
            self.child = None;
        }
        self.child.as_ref().map(Pid::from_child)
    }

    fn reap(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(self.last_signal);
    }
}

fn send(processes: &[Pid], signal: Signal) {
    for &pid in processes {
        // It fails only if the process has ended.
        let _ = kill_process(pid, signal);
    }
}

/// Each child of PostgreSQL leads a session of its own, so no signal to a group reaches them.
fn children(parent: Pid) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").expect("/proc is mounted").flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter(|&pid| parent_if_alive(pid) == Some(parent.as_raw_pid())).collect()
}

fn parent_if_alive(pid: Pid) -> Option<i32> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.next()?.parse().ok()
}
