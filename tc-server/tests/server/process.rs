//! Runs the `tutti` program.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
};

use tempfile::NamedTempFile;

/// `tutti serve` on a free port, with no setting taken from the tests' own environment.
pub fn serve(data_dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tutti"));
    command.env_clear().args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data_dir);
    command
}

/// A running coordinator. Dropping it is a `kill -9`.
pub struct Process {
    pub child: Child,
    pub url: String,
    log: NamedTempFile,
}

impl Process {
    /// Waits until it listens. If it ends instead, the error is its log.
    pub fn start(command: &mut Command) -> Result<Self, String> {
        let log = NamedTempFile::new().unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line.trim().strip_prefix("listening on ").map(str::to_owned);
        let mut process = Self { child, url: url.clone().unwrap_or_default(), log };
        if url.is_none() {
            assert!(!process.wait().success(), "it ended well without listening");
            return Err(process.log());
        }
        Ok(process)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
