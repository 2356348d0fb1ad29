//! A real `tutti` process on its default settings.

use std::{env, io::ErrorKind, os::unix::fs::MetadataExt, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tutti_proto::{Xid, v1::State};
use tutti_tm::{Client, ClientBuilder, Progress};
use walkdir::WalkDir;

use crate::memory;

pub struct Tutti {
    pub client: Client,
    process: Child,
    url: String,
    data: TempDir,
    flags: Vec<String>,
}

/// Starts the binary that was built beside this one, and returns where it listens.
async fn serve(listen: &str, data: &Path, flags: &[String]) -> Result<(Child, String)> {
    let program = env::current_exe()?.with_file_name("tutti");
    let mut process = Command::new(&program)
        .args(["serve", "--log", "warn", "--listen", listen, "--data-dir"])
        .arg(data)
        .args(flags)
        .env_clear()
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let mut line = String::new();
    BufReader::new(process.stdout.as_mut().context("no output")?).read_line(&mut line).await?;
    let url = line.trim().strip_prefix("listening on ").context("the coordinator did not start")?;
    Ok((process, url.to_owned()))
}

impl Tutti {
    /// Starts with an empty store.
    pub async fn start() -> Result<Self> {
        Self::start_with(Vec::new(), |client| client).await
    }

    /// The same, with more flags, and a client that suits them.
    pub async fn start_with(
        flags: Vec<String>,
        client: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<Self> {
        let data = TempDir::new()?;
        let (process, url) = serve("127.0.0.1:0", data.path(), &flags).await?;
        Ok(Self { client: client(Client::builder(&url)).connect().await?, process, url, data, flags })
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Reads a path of its HTTP side to the end.
    pub async fn get(&self, path: &str) -> Result<()> {
        let http = reqwest::Client::builder().no_proxy().build()?;
        http.get(format!("{}/{path}", self.url)).send().await?.error_for_status()?.bytes().await?;
        Ok(())
    }

    /// Returns once it serves again.
    pub async fn kill_and_restart(&mut self) -> Result<()> {
        self.process.kill().await?;
        let (_, address) = self.url.split_once("://").context("no address")?;
        self.process = serve(address, self.data.path(), &self.flags).await?.0;
        Ok(())
    }

    /// Runs `body` as a global transaction, and returns its XID if it commits.
    pub async fn transaction(&self, body: impl Future<Output = Result<()>>) -> Result<Xid> {
        let body = async {
            body.await?;
            anyhow::Ok(tutti_tm::current().context("no transaction")?.xid().clone())
        };
        Ok(self.client.transaction("bench", body).await?)
    }

    /// Runs `body` as a global transaction and rolls it back. Returns its XID if it is undone.
    pub async fn roll_back(&self, body: impl Future<Output = Result<()>>) -> Result<Xid> {
        let tx = self.client.begin("bench").await?;
        tx.scope(body).await?;
        let rollback = tx.rollback().await;
        ensure!(rollback.progress == Progress::Done, "the rollback is not complete: {rollback:?}");
        Ok(rollback.xid)
    }

    /// The disk space of its data folder.
    pub fn data_bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for entry in WalkDir::new(self.data.path()) {
            match entry.map_err(std::io::Error::from).and_then(|entry| entry.path().metadata()) {
                Ok(file) => bytes += file.blocks() * 512,
                // The store deletes files as it runs.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(bytes)
    }

    pub fn rss_mb(&self) -> Result<f64> {
        memory::rss_mb(&self.process)
    }

    /// The most memory that the process has held.
    pub fn peak_rss_mb(&self) -> Result<f64> {
        memory::peak_rss_mb(&self.process)
    }

    /// Waits until the coordinator has these transactions as committed, with phase two over.
    pub async fn settled(&self, xids: &[Xid]) -> Result<()> {
        self.settled_as(State::Committed, xids).await
    }

    /// Waits until these transactions have ended in this state, with phase two over.
    pub async fn settled_as(&self, expected: State, xids: &[Xid]) -> Result<()> {
        for xid in xids {
            let state = self.client.settled(xid).await?.state();
            ensure!(state == expected, "{xid} ended as {state:?}");
        }
        Ok(())
    }
}
