//! A fresh, empty database for one test.

use std::{env, thread};

use reqwest::Url;
use sqlx::{Database, Pool};
use tempfile::TempDir;
use uuid::Uuid;

use crate::driver::{Cell, fetch};

/// The databases that Tutti supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The server at `TUTTI_TEST_POSTGRES_URL`.
    Postgres,
    /// The server at `TUTTI_TEST_MYSQL_URL`.
    MySql,
    /// The server at `TUTTI_TEST_MARIADB_URL`.
    MariaDb,
    /// A temporary file.
    Sqlite,
}

/// A server to test on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    /// Its name in `tests/servers.sh`, or "sqlite".
    pub name: &'static str,
    /// Which product it is.
    pub kind: Kind,
}

impl Host {
    /// The oldest supported PostgreSQL, at `TUTTI_TEST_POSTGRES15_URL`.
    pub const POSTGRES15: Self = Self { name: "postgres15", kind: Kind::Postgres };

    fn url(self) -> String {
        let variable = format!("TUTTI_TEST_{}_URL", self.name.to_uppercase());
        env::var(&variable)
            .unwrap_or_else(|_| panic!("{variable} is not set: use tests/run, which starts a server"))
    }
}

impl From<Kind> for Host {
    fn from(kind: Kind) -> Self {
        let name = match kind {
            Kind::Postgres => "postgres",
            Kind::MySql => "mysql",
            Kind::MariaDb => "mariadb",
            Kind::Sqlite => "sqlite",
        };
        Self { name, kind }
    }
}

/// A database with an ordinary account of the same name, which has rights on nothing else.
/// Dropping it ends the account's sessions and removes both.
pub struct TestDb {
    /// Which product it is.
    pub kind: Kind,
    /// The name of the database and of its account.
    pub name: String,
    /// Connects as that account.
    pub url: String,
    host: Host,
    folder: Option<TempDir>,
}

impl TestDb {
    /// Creates one, given a [`Kind`] or a [`Host`].
    pub async fn new(host: impl Into<Host>) -> Self {
        let host @ Host { kind, .. } = host.into();
        let name = format!("test{}", &Uuid::new_v4().simple().to_string()[..12]);
        if kind == Kind::Sqlite {
            let folder = TempDir::new().unwrap();
            let url = format!("sqlite://{}/{name}.db?mode=rwc", folder.path().display());
            return Self { kind, name, url, host, folder: Some(folder) };
        }
        let url = create(&host.url(), kind, &name).await;
        let url = url.unwrap_or_else(|error| panic!("cannot create a {kind:?} database: {error}"));
        Self { kind, name, url: url.into(), host, folder: None }
    }

    /// Connects to this database as the server's admin, for set-up that an ordinary account may not do.
    pub fn admin_url(&self) -> String {
        if self.kind == Kind::Sqlite {
            return self.url.clone();
        }
        let mut url = Url::parse(&self.host.url()).unwrap();
        url.set_path(&self.name);
        url.into()
    }

    /// A new plain pool with sqlx's defaults.
    pub async fn pool<DB: Database>(&self) -> Pool<DB> {
        Pool::connect(&self.url).await.unwrap()
    }

    /// Runs unprepared SQL, behind Tutti's back, on a connection of its own.
    pub async fn execute(&self, sql: &str) {
        self.cells(sql).await;
    }

    /// As [`execute`](Self::execute), for SQL that may fail.
    pub async fn try_execute(&self, sql: &str) -> sqlx::Result<()> {
        fetch(&self.url, sql).await.map(drop)
    }

    /// As [`execute`](Self::execute), and returns each row as text, such as `1|apple|NULL`.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.texts(sql).await.iter().map(|row| row.join("|")).collect()
    }

    /// The one integer that a query returns.
    pub async fn int(&self, sql: &str) -> i64 {
        let text = self.rows(sql).await.join("\n");
        text.parse().unwrap_or_else(|_| panic!("{sql} returned {text:?}, not one integer"))
    }

    /// How many committed rows the undo table has.
    pub async fn undo_rows(&self) -> i64 {
        self.int("SELECT count(*) FROM tutti_undo").await
    }

    pub(crate) async fn texts(&self, sql: &str) -> Vec<Vec<String>> {
        let text =
            |cell: Cell| cell.map_or("NULL".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        self.cells(sql).await.into_iter().map(|row| row.into_iter().map(text).collect()).collect()
    }

    pub(crate) async fn cells(&self, sql: &str) -> Vec<Vec<Cell>> {
        fetch(&self.url, sql).await.unwrap_or_else(|error| panic!("{error}, in: {sql}"))
    }

    async fn remove(&self) -> sqlx::Result<()> {
        let (server, name) = (self.host.url(), &self.name);
        if self.kind == Kind::Postgres {
            fetch(&server, &format!("DROP DATABASE {name} WITH (FORCE)")).await?;
            return fetch(&server, &format!("DROP ROLE {name}")).await.map(drop);
        }
        let sessions =
            format!("DROP USER {name}; SELECT id FROM information_schema.processlist WHERE db = '{name}'");
        for id in fetch(&server, &sessions).await?.into_iter().flatten().flatten() {
            // It fails if the session has ended meanwhile.
            let _ = fetch(&server, &format!("KILL {}", id.escape_ascii())).await;
        }
        fetch(&server, &format!("SET lock_wait_timeout = 30; DROP DATABASE {name}")).await.map(drop)
    }
}

/// Makes a database and its account, both called `name`, and returns the account's URL.
pub(crate) async fn create(server: &str, kind: Kind, name: &str) -> sqlx::Result<Url> {
    let password = Uuid::new_v4().simple().to_string();
    let statements = match kind {
        // The grant lets an admin who is no superuser give the database away.
        Kind::Postgres => [
            format!("CREATE ROLE {name} LOGIN PASSWORD '{password}'; GRANT {name} TO CURRENT_USER"),
            format!("CREATE DATABASE {name} OWNER {name}"),
        ],
        _ => [
            format!("CREATE USER {name} IDENTIFIED BY '{password}'"),
            format!("CREATE DATABASE {name} CHARACTER SET utf8mb4; GRANT ALL ON {name}.* TO {name}"),
        ],
    };
    for sql in statements {
        fetch(server, &sql).await?;
    }
    let mut url = Url::parse(server).unwrap();
    url.set_username(name).unwrap();
    url.set_password(Some(&password)).unwrap();
    url.set_path(name);
    Ok(url)
}

impl Drop for TestDb {
    fn drop(&mut self) {
        if self.folder.is_some() {
            return;
        }
        // The test's own runtime cannot be entered from here.
        let remove =
            || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.remove());
        if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(remove).join()) {
            eprintln!("could not remove the database {}: {error}", self.name);
        }
    }
}
