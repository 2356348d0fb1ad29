//! A child process that serves on a loopback port.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// A running part of the shop. Dropping it kills it.
pub struct Process {
    command: Command,
    child: Child,
    address: String,
}

impl Process {
    /// Runs the program on a free port, and waits until it says which.
    pub(super) fn start(program: &Path, args: &[&str], environment: &[(&str, &str)]) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(args).envs(environment.iter().copied());
        let child = spawn(&command, "127.0.0.1:0")?;
        let mut process = Self { command, child, address: String::new() };
        process.await_address().with_context(|| format!("{} did not start", args[..2].join(" ")))?;
        Ok(process)
    }

    fn await_address(&mut self) -> Result<()> {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().context("it has no output")?).read_line(&mut line)?;
        self.address = line.trim().strip_prefix("listening on http://").context("it ended early")?.into();
        Ok(())
    }

    /// Where it serves.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it if it still runs, and starts it again on the same port.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.child = spawn(&self.command, &self.address)?;
        self.await_address()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(command: &Command, address: &str) -> Result<Child> {
    Command::new(command.get_program())
        .args(command.get_args())
        .args(["--listen", address])
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))
}
