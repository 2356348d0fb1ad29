//! The console, in a real browser.

mod access;
mod browser;
mod looking;
mod modes;
mod resolving;

use sqlx::Sqlite;
use tempfile::TempDir;
use tutti_rm::AtPool;
use tutti_test::{Config, Server};
use tutti_tests::{Kind, PATIENCE, TestDb};
use tutti_tm::{Client, Options, Progress, Transaction, Xid};

use self::browser::Browser;

const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";
const TAB: &str = "\u{e004}";
/// The cells of a difference, line by line.
const CELLS: &str = "main .difference tbody :is(th, td)";
const SERVICE_TOKEN: &str = "h3Jx9Qw2Lm7Zc4Vb8Nf1Rt6Yk5Pd0Gs3Ae";

/// A coordinator, and a service whose table `notes` has two rows.
struct Scene {
    server: Server,
    client: Client,
    db: TestDb,
    pool: AtPool<Sqlite>,
    _folder: TempDir,
}

impl Scene {
    async fn start() -> Self {
        Self::start_with("notes", None).await
    }

    /// `tokens` is the token file, without the service's own entry.
    async fn start_with(application: &str, tokens: Option<&str>) -> Self {
        let folder = TempDir::new().unwrap();
        let mut config = Config::new(folder.path().join("data"));
        config.listen = ([127, 0, 0, 1], 0).into();
        if let Some(others) = tokens {
            let file = config.access.tokens.insert(folder.path().join("tokens"));
            std::fs::write(file, others.to_owned() + &token_entry("service", "client", SERVICE_TOKEN))
                .unwrap();
        }
        let server = Server::start(config).await.unwrap();
        let builder = Client::builder(server.url()).application(application).token(SERVICE_TOKEN);
        let (client, db) = (builder.connect().await.unwrap(), TestDb::new(Kind::Sqlite).await);
        db.execute("CREATE TABLE notes (id TEXT NOT NULL PRIMARY KEY, body TEXT)").await;
        db.execute("INSERT INTO notes VALUES ('a', 'old'), ('b', 'old')").await;
        let pool = AtPool::new(&client, db.pool().await).await.unwrap();
        Self { server, client, db, pool, _folder: folder }
    }

    async fn browse(&self, route: &str) -> Browser {
        Browser::open(&format!("{}/#/{route}", self.server.url())).await
    }

    async fn begin(&self, name: &str) -> Transaction {
        self.client.begin(Options::new(name).timeout(PATIENCE * 10)).await.unwrap()
    }

    /// An undecided transaction that has written every row.
    async fn write(&self, name: &str) -> Transaction {
        let tx = self.begin(name).await;
        tx.scope(sqlx::query("UPDATE notes SET body = 'written'").execute(&self.pool)).await.unwrap();
        tx
    }

    /// A rollback that the statement `outside` has stopped.
    async fn get_stuck(&self, name: &str, outside: &str) -> Xid {
        let tx = self.write(name).await;
        self.db.execute(outside).await;
        let rollback = tx.rollback().await;
        assert_eq!(rollback.progress, Progress::NeedsAttention, "{rollback}");
        rollback.xid
    }

    async fn bodies(&self) -> Vec<String> {
        self.db.rows("SELECT body FROM notes ORDER BY id").await
    }
}

fn token_entry(name: &str, role: &str, token: &str) -> String {
    format!("[{name}]\nrole = {role:?}\ntoken = {token:?}\n")
}

/// Fills in the open dialog, confirms it, and waits for it to close.
async fn confirm(browser: &Browser) {
    browser.sees("dialog[open]", "").await;
    browser.press("grace").await;
    browser.click("dialog [type=submit]", "").await;
    browser.until("!document.querySelector('dialog')").await;
}
