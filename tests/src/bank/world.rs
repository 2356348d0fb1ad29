//! The bank's processes, and the relays between them.

use std::{
    env,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use rustix::process::Signal;
use tokio::{net::TcpStream, sync::Mutex, time::sleep};

use super::{order::INSTANCES, process::Process, till};
use crate::{Kind, PATIENCE, database, driver::fetch, relay::Relay};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Coordinator,
    Service,
    Database,
}

/// Something that a fault can strike. The lock keeps a second fault waiting.
pub struct Target<T> {
    /// For a relay, that of the process which it leads to.
    pub role: Role,
    pub name: String,
    pub it: Mutex<T>,
}

pub struct Database {
    pub name: String,
    pub kind: Kind,
    /// For the audit: an admin's, through no relay.
    pub url: String,
}

#[derive(Default)]
pub struct World {
    pub processes: Vec<Target<Process>>,
    pub relays: Vec<Target<Relay>>,
    pub databases: Vec<Database>,
    /// Where customers reach each teller.
    pub tellers: Vec<String>,
    /// Through no relay.
    pub coordinator: String,
    pub store: PathBuf,
    folder: PathBuf,
    ports: Vec<u16>,
}

/// Waits until `condition` holds, and says whether it came to.
pub async fn within_patience(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE * 2;
    while !condition().await {
        if Instant::now() > deadline {
            return false;
        }
        sleep(Duration::from_millis(100)).await;
    }
    true
}

impl World {
    /// Starts everything, with its files in `folder`, and waits until it serves.
    pub async fn start(folder: &Path, databases: &[String], bare: bool) -> Result<Self> {
        let mut world = Self { folder: folder.into(), store: folder.join("store"), ..Self::default() };
        let coordinator = format!("127.0.0.1:{}", world.free_port());
        world.coordinator = format!("http://{coordinator}");
        let mut command = this_program();
        command.args(["tutti", "serve", "--outcome-retention", "2days", "--listen", &coordinator]);
        command.arg("--data-dir").arg(&world.store);
        world.run(Role::Coordinator, "coordinator", command, Signal::KILL)?;

        let mut urls = Vec::new();
        for name in databases {
            urls.push(world.open_database(name).await.with_context(|| format!("cannot set up {name}"))?);
        }
        let mut tellers = Vec::new();
        for number in 0..databases.len() * INSTANCES {
            let name = format!("{}-teller-{}", databases[number / INSTANCES], number % INSTANCES);
            let port = world.free_port();
            let relay = world.relay(Role::Service, format!("to {name}"), &format!("127.0.0.1:{port}")).await;
            world.tellers.push(relay.url);
            tellers.push((name, port));
        }
        for (number, (name, port)) in tellers.iter().enumerate() {
            let mut url = urls[number / INSTANCES].clone();
            if let Some(port) = url.port() {
                let target = format!("127.0.0.1:{port}");
                let relay = world.relay(Role::Database, format!("{name} to its database"), &target).await;
                url = with_port(url, relay.port);
            }
            let relay = world.relay(Role::Coordinator, format!("{name} to coordinator"), &coordinator).await;
            let mut command = this_program();
            command.args(["teller", "--number", &number.to_string(), "--port", &port.to_string()]);
            command.args(["--coordinator", &relay.url]).args(bare.then_some("--bare"));
            command.arg("--tellers").args(&world.tellers).env("BANK_DATABASE_URL", url.as_str());
            world.run(Role::Service, name, command, Signal::KILL)?;
        }
        for &port in &world.ports {
            let listens = within_patience(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok());
            ensure!(listens.await, "nothing listens on port {port}");
        }
        Ok(world)
    }

    /// Returns the URL of an ordinary account.
    async fn open_database(&mut self, name: &str) -> Result<Url> {
        let (kind, last_signal) = match name {
            "sqlite" => (Kind::Sqlite, Signal::KILL),
            "mysql" => (Kind::MySql, Signal::KILL),
            "mariadb" => (Kind::MariaDb, Signal::KILL),
            // It has children to end, and shared memory to remove.
            _ => (Kind::Postgres, Signal::QUIT),
        };
        let (admin, account) = if kind == Kind::Sqlite {
            let url = Url::parse(&format!("sqlite://{}/bank.db?mode=rwc", self.folder.display()))?;
            (url.clone(), url)
        } else {
            let setting = |what: &str| {
                let variable = format!("TUTTI_BANK_{}_{what}", name.to_uppercase());
                env::var(&variable).with_context(|| format!("{variable} is not set: use tests/run bank"))
            };
            let port = self.free_port();
            let mut command = Command::new("bash");
            command.args(["-c", &format!("{} --port={port}", setting("START")?)]);
            self.run(Role::Database, name, command, last_signal)?;
            let mut admin = with_port(setting("URL")?.parse()?, port);
            within_patience(async || fetch(admin.as_str(), "SELECT 1").await.is_ok()).await;
            let account = database::create(admin.as_str(), kind, "bank").await?;
            admin.set_path("bank");
            (admin, account)
        };
        fetch(account.as_str(), &till::schema()).await?;
        self.databases.push(Database { name: name.into(), kind, url: admin.into() });
        Ok(account)
    }

    fn run(&mut self, role: Role, name: &str, command: Command, last_signal: Signal) -> Result<()> {
        let process = Process::start(name, command, last_signal, &self.folder)?;
        self.processes.push(Target { role, name: name.into(), it: Mutex::new(process) });
        Ok(())
    }

    async fn relay(&mut self, role: Role, name: String, target: &str) -> Relay {
        let relay = Relay::to(target).await;
        self.relays.push(Target { role, name, it: Mutex::new(relay.clone()) });
        relay
    }

    /// Below the range of outgoing connections, so that none takes it while its process is down; and below
    /// that of `tests/servers.sh`.
    fn free_port(&mut self) -> u16 {
        loop {
            let port = fastrand::u16(10_000..20_000);
            if !self.ports.contains(&port) && TcpListener::bind(("127.0.0.1", port)).is_ok() {
                self.ports.push(port);
                return port;
            }
        }
    }
}

fn with_port(mut url: Url, port: u16) -> Url {
    url.set_port(Some(port)).expect("a server's URL has a host");
    url
}

/// The running program, even if a build has replaced its file. It ends when this process does.
fn this_program() -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", &format!("/proc/{}/exe", std::process::id())]);
    command
}
