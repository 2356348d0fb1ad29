//! The bank's processes, and the relays between them.

use std::{
    env, fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use rustix::process::Signal;
use tokio::{net::TcpStream, sync::Mutex, time::sleep};
use tutti_tm::Xid;

use super::{order::INSTANCES, process::Process, tables};
use crate::{Host, Kind, PATIENCE, TestDb, database, driver::fetch, relay::Relay};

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

impl Database {
    pub async fn integers<const N: usize>(&self, sql: &str) -> Result<Vec<[i64; N]>> {
        let mut rows = Vec::new();
        for cells in fetch(&self.url, sql).await? {
            let mut row = [0; N];
            for (value, cell) in row.iter_mut().zip(cells) {
                *value = String::from_utf8(cell.context("a value is NULL")?)?.parse()?;
            }
            rows.push(row);
        }
        Ok(rows)
    }
}

/// The relays that one teller calls through.
pub struct Lines {
    pub coordinator: Relay,
    pub database: Option<Relay>,
}

#[derive(Default)]
pub struct Plan {
    /// A build of `tutti-tests`, which is the coordinator and the tellers.
    pub program: PathBuf,
    /// Of each mode, in each database.
    pub accounts: i64,
    /// How long a teller waits for the coordinator, or for a provider.
    pub patience: Duration,
    pub bare: bool,
}

#[derive(Default)]
pub struct World {
    /// The database servers, then the coordinator, then the tellers.
    pub processes: Vec<Target<Process>>,
    pub relays: Vec<Target<Relay>>,
    /// For each teller.
    pub lines: Vec<Lines>,
    pub databases: Vec<Database>,
    /// Where customers reach each teller.
    pub tellers: Vec<String>,
    /// Through no relay.
    pub coordinator: String,
    pub store: PathBuf,
    folder: PathBuf,
    plan: Plan,
    /// For each database, the URL of an ordinary account.
    logins: Vec<Url>,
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
    /// Its files go in `folder`. Give it databases, and then open it.
    pub fn new(folder: &Path, plan: Plan) -> Self {
        Self { folder: folder.into(), store: folder.join("store"), plan, ..Self::default() }
    }

    /// Starts the coordinator and the tellers, and waits until they serve.
    pub async fn open(&mut self) -> Result<()> {
        let coordinator = format!("127.0.0.1:{}", self.free_port());
        self.coordinator = format!("http://{coordinator}");
        let mut command = self.program();
        command.args(["tutti", "serve", "--outcome-retention", "2days", "--listen", &coordinator]);
        command.arg("--data-dir").arg(&self.store);
        self.run(Role::Coordinator, "coordinator", command, Signal::KILL)?;

        let mut tellers = Vec::new();
        for number in 0..self.databases.len() * INSTANCES {
            let name = format!("{}-teller-{}", self.databases[number / INSTANCES].name, number % INSTANCES);
            let port = self.free_port();
            let relay = self.relay(Role::Service, format!("to {name}"), &format!("127.0.0.1:{port}")).await;
            self.tellers.push(relay.url);
            tellers.push((name, port));
        }
        for (number, (name, port)) in tellers.iter().enumerate() {
            let (mut url, mut database) = (self.logins[number / INSTANCES].clone(), None);
            if let Some(port) = url.port().or(default_port(&url)) {
                let target = format!("{}:{port}", url.host_str().context("a database's URL has no host")?);
                let relay = self.relay(Role::Database, format!("{name} to its database"), &target).await;
                url = on_loopback(url, relay.port);
                database = Some(relay);
            }
            let relay = self.relay(Role::Coordinator, format!("{name} to coordinator"), &coordinator).await;
            let mut command = self.program();
            command.args(["teller", "--number", &number.to_string(), "--port", &port.to_string()]);
            command.args(["--coordinator", &relay.url]).args(self.plan.bare.then_some("--bare"));
            command.args(["--patience-ms", &self.plan.patience.as_millis().to_string()]);
            command.arg("--tellers").args(&self.tellers).env("BANK_DATABASE_URL", url.as_str());
            self.lines.push(Lines { coordinator: relay, database });
            self.run(Role::Service, name, command, Signal::KILL)?;
        }
        self.listens().await
    }

    /// Waits until every process does.
    pub async fn listens(&self) -> Result<()> {
        for &port in &self.ports {
            let listens = within_patience(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok());
            ensure!(listens.await, "nothing listens on port {port}");
        }
        Ok(())
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.databases.iter().map(|database| database.kind).collect()
    }

    /// The order and the XID of each transfer that has begun.
    pub async fn journals(&self) -> Result<Vec<(i64, Xid)>> {
        let mut begun = Vec::new();
        for teller in self.processes.iter().filter(|process| process.role == Role::Service) {
            for line in fs::read_to_string(&teller.it.lock().await.output)?.lines() {
                let (order, xid) = line.split_once(' ').with_context(|| format!("a journal has {line:?}"))?;
                begun.push((order.parse()?, xid.parse()?));
            }
        }
        Ok(begun)
    }

    /// Adds a database on a server that others use too, and that is never struck.
    pub async fn borrow_database(&mut self, db: &TestDb) -> Result<()> {
        let database = Database { name: Host::from(db.kind).name.into(), kind: db.kind, url: db.admin_url() };
        self.furnish(database, db.url.parse()?).await
    }

    /// Adds a database on a server of the bank's own.
    pub async fn start_database(&mut self, name: &str) -> Result<()> {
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
            let mut admin = on_loopback(setting("URL")?.parse()?, port);
            within_patience(async || fetch(admin.as_str(), "SELECT 1").await.is_ok()).await;
            let account = database::create(admin.as_str(), kind, "bank").await?;
            admin.set_path("bank");
            (admin, account)
        };
        self.furnish(Database { name: name.into(), kind, url: admin.into() }, account).await
    }

    async fn furnish(&mut self, database: Database, login: Url) -> Result<()> {
        fetch(login.as_str(), &tables::schema(self.plan.accounts)).await?;
        if database.kind == Kind::MySql {
            fetch(&database.url, &format!("GRANT XA_RECOVER_ADMIN ON *.* TO {}", login.username())).await?;
        }
        self.databases.push(database);
        self.logins.push(login);
        Ok(())
    }

    /// It ends when this process does.
    fn program(&self) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(&self.plan.program);
        command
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

fn on_loopback(mut url: Url, port: u16) -> Url {
    url.set_host(Some("127.0.0.1")).expect("that is a host");
    url.set_port(Some(port)).expect("it has a host");
    url
}

fn default_port(url: &Url) -> Option<u16> {
    match url.scheme() {
        "sqlite" => None,
        "postgres" | "postgresql" => Some(5432),
        _ => Some(3306),
    }
}
