//! A real Seata server, and the Java driver in `bench/seata` that calls it.

mod network;
pub mod protocol;

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, ChildStdout, Command},
    time::{sleep, timeout},
};

use self::protocol::{Answer, Job, Request};
use crate::{
    load::DRAIN_LIMIT,
    memory,
    workloads::footprint::{Footprint, SETTLING},
};

/// Seata's default, which the driver's `file.conf` names too.
const ADDRESS: &str = "127.0.0.1:8091";
const START_LIMIT: Duration = Duration::from_secs(120);
/// The heap of Seata's own start script, and less logging.
const SERVER_OPTIONS: [&str; 6] = [
    "-Xms2g",
    "-Xmx2g",
    "-XX:+UseG1GC",
    "-Dlogging.level.root=WARN",
    "-Dlog.home=logs",
    "io.seata.server.ServerApplication",
];

pub struct Seata {
    pub footprint: Footprint,
    pub server: Child,
    driver: Child,
    answers: BufReader<ChildStdout>,
    /// Holds the server's store, and both logs.
    folder: TempDir,
}

/// A JVM on the class path of one Maven module. It ends with this process, however that ends.
fn java(module: &str, folder: &Path) -> Result<Command> {
    let built = env::var("TUTTI_BENCH_SEATA").context("TUTTI_BENCH_SEATA is not set: use bench/run")?;
    let jars = fs::read_to_string(format!("{built}/{module}/classpath"))
        .with_context(|| format!("{built} holds no build of Seata's {module}"))?;
    let log = File::create(folder.join(module))?;
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL", "java", "-cp", &format!("{built}/{module}/classes:{jars}")])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true);
    Ok(command)
}

fn end_of_log(module: &str, folder: &Path) -> String {
    let log = fs::read_to_string(folder.join(module)).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    format!("The log of Seata's {module} ends:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"))
}

impl Seata {
    /// Starts with an empty store.
    pub async fn start() -> Result<Self> {
        network::ensure_private()?;
        let folder = TempDir::new()?;
        let begun = Instant::now();
        let mut server = java("server", folder.path())?.args(SERVER_OPTIONS).spawn()?;
        while TcpStream::connect(ADDRESS).await.is_err() {
            let is_starting = server.try_wait()?.is_none() && begun.elapsed() < START_LIMIT;
            ensure!(is_starting, "Seata did not start. {}", end_of_log("server", folder.path()));
            sleep(Duration::from_millis(10)).await;
        }
        let start = begun.elapsed();
        sleep(SETTLING).await;
        let footprint = Footprint { start, idle_rss_mb: memory::rss_mb(&server)? };

        let mut driver = java("driver", folder.path())?
            .args(["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "tutti.bench.Driver"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(driver.stdout.take().context("no output")?);
        Ok(Self { footprint, server, driver, answers, folder })
    }

    /// Runs the jobs at once, and waits for their phase two.
    pub async fn run(&mut self, jobs: &[Job], duration: Duration) -> Result<Answer> {
        let request = serde_json::to_string(&Request { millis: duration.as_millis(), jobs })? + "\n";
        let exchange = async {
            self.driver.stdin.as_mut().context("no input")?.write_all(request.as_bytes()).await?;
            let mut line = String::new();
            ensure!(self.answers.read_line(&mut line).await? > 0, "Seata's driver has ended");
            Ok(serde_json::from_str(&line)?)
        };
        let answer = timeout(duration + DRAIN_LIMIT, exchange).await;
        answer
            .unwrap_or_else(|_| Err(anyhow!("the transactions never finished")))
            .map_err(|error| anyhow!("{error:#}. {}", end_of_log("driver", self.folder.path())))
    }

    /// Closes the driver's pools, so that their databases can be dropped.
    pub async fn close_pools(&mut self) -> Result<()> {
        self.run(&[], Duration::ZERO).await.map(drop)
    }

    pub async fn stop(mut self) -> Result<()> {
        self.driver.kill().await?;
        Ok(self.server.kill().await?)
    }
}
