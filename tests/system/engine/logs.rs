//! No token, password or row value reaches a log, or a text that users log.
//!
//! Drivers and the coordinator log on threads of their own, so each test runs itself again as a process
//! with `RUST_LOG=trace`. Values are always bound there: a user's own SQL text is the user's to log.

use std::{env, time::Duration};

use reqwest::Url;
use sqlx::{Executor, MySql, Pool, Postgres, Sqlite};
use tokio::process::Command;
use tutti_rm::{AtOptions, AtPool};
use tutti_tc::Server;
use tutti_tests::{
    Arg::{self, Int, Text},
    Driver, Host, Kind, TestDb, TestTc, on_every_database,
};
use tutti_tm::{Client, Progress, Transaction, v1::State};

use crate::tm::session::config;

on_every_database!(kind: hold_no_token_password_or_row_value);

const CHILD_URL: &str = "TUTTI_TEST_LOGGED_URL";
/// Every text value and token starts with it.
const MARKER: &str = "zq7marker";
const PIN: i64 = 918_273_645_546;

const TABLES: &str = "
    CREATE TABLE people (name VARCHAR(40) NOT NULL PRIMARY KEY, pin BIGINT NOT NULL, email VARCHAR(40),
        CONSTRAINT one_email UNIQUE (email));
    CREATE TABLE cards (id BIGINT NOT NULL PRIMARY KEY, owner VARCHAR(40),
        FOREIGN KEY (owner) REFERENCES people (name) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE safes (id BIGINT NOT NULL PRIMARY KEY, pin BIGINT);
    CREATE TABLE tickets (id BIGINT NOT NULL PRIMARY KEY, code VARCHAR(40) UNIQUE, owner VARCHAR(40),
        FOREIGN KEY (owner) REFERENCES people (name) ON DELETE SET NULL)";

async fn hold_no_token_password_or_row_value(kind: Kind) {
    match (env::var(CHILD_URL), kind) {
        (Ok(url), Kind::Postgres) => return Stage::<Postgres>::play(kind, &url).await,
        (Ok(url), Kind::MySql | Kind::MariaDb) => return Stage::<MySql>::play(kind, &url).await,
        (Ok(url), Kind::Sqlite) => return Stage::<Sqlite>::play(kind, &url).await,
        (Err(_), _) => {}
    }
    let db = TestDb::new(kind).await;
    db.execute(TABLES).await;
    let test = format!("engine::logs::hold_no_token_password_or_row_value::{}", Host::from(kind).name);
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &test, "--include-ignored", "--nocapture"]).kill_on_drop(true);
    let output = child.envs([(CHILD_URL, &*db.url), ("RUST_LOG", "trace")]).output().await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let log = format!("{}{errors}", String::from_utf8_lossy(&output.stdout));

    let mut expected = vec!["TRACE", "INSERT INTO cards", "phase two failed", "needs attention", "Locked"];
    expected.push("the token is not known");
    expected.extend(match kind {
        Kind::Postgres => &["23505 on one_email in people", "23514 on small", "4 times: error 55000"][..],
        Kind::MySql => &["1062 (23000) on 'people.one_email'", "3819 (HY000): Check constraint 'small'"],
        Kind::MariaDb => &["1062 (23000) on 'one_email'", "4025 (23000): CONSTRAINT `small`"],
        Kind::Sqlite => &["2067: UNIQUE constraint failed: people.email"],
    });
    expected.extend((kind != Kind::Sqlite).then_some("4 times: cannot connect to the database"));
    for text in expected {
        assert!(log.contains(text), "the log does not say {text:?}");
    }
    let mut secrets = vec![MARKER.to_owned(), PIN.to_string()];
    secrets.extend(Url::parse(&db.url).unwrap().password().map(str::to_owned));
    let as_list = |secret: &str| format!("{:?}", secret.as_bytes()).replace(['[', ']'], "");
    let log = log.to_lowercase();
    for spelling in secrets.iter().flat_map(|secret| [secret.clone(), hex::encode(secret), as_list(secret)]) {
        let leaks: Vec<_> = log.lines().filter(|line| line.contains(&spelling)).take(5).collect();
        assert!(leaks.is_empty(), "{spelling} is in {leaks:#?}");
    }
}

async fn show_a_right_and_a_wrong_token() {
    let [right, wrong] = ["right", "wrong"].map(|word| format!("{MARKER}-{word}-0123456789abcdefghij"));
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (mut config, tokens) = (config(&folders[0]), folders[1].path().join("tokens.toml"));
    std::fs::write(&tokens, format!("[shop]\nrole = 'client'\ntoken = '{right}'")).unwrap();
    config.access.tokens = Some(tokens);
    let server = Server::start(config).await.unwrap();
    let refusal = Client::builder(server.url()).token(wrong).connect().await.unwrap_err();
    let client = Client::builder(server.url()).token(right).connect().await.unwrap();
    tracing::info!(?refusal, ?client);
    client.begin("test").await.unwrap().commit().await.unwrap();
}

struct Stage<DB: Driver> {
    kind: Kind,
    tc: TestTc,
    pool: AtPool<DB>,
}

impl<DB: Driver> Stage<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn play(kind: Kind, url: &str) {
        let tc = TestTc::start_with(|config| config.limits.first_retry_ms = 10).await;
        let options = AtOptions::new().lock_wait(Duration::from_millis(50));
        let pool = options.wrap(&tc.client, Pool::connect(url).await.unwrap()).await.unwrap();
        let stage = Self { kind, tc, pool };
        show_a_right_and_a_wrong_token().await;
        if kind != Kind::Sqlite {
            stage.a_wrong_password(url).await;
        }
        stage.a_commit().await;
        stage.a_rollback().await;
        stage.many_rows().await;
        stage.lock_conflicts().await;
        stage.stuck_rollbacks().await;
        if kind == Kind::Postgres {
            stage.a_passing_error_that_quotes_a_value().await;
        }
    }

    async fn write(&self, sql: &str, args: &[Arg<'_>]) {
        DB::query(sql, args).execute(&self.pool).await.unwrap();
    }

    async fn behind_its_back(&self, sql: &str, args: &[Arg<'_>]) {
        DB::query(sql, args).execute(self.pool.plain()).await.unwrap();
    }

    async fn holding(&self, sql: &str, args: &[Arg<'_>]) -> Transaction {
        let global = self.tc.client.begin("test").await.unwrap();
        global.scope(self.write(sql, args)).await;
        global
    }

    async fn roll_back(&self, global: Transaction, progress: Progress) {
        let rollback = global.rollback().await;
        let status = self.tc.client.status(&rollback.xid).await;
        tracing::info!(?rollback, ?status);
        assert_eq!(rollback.progress, progress, "{rollback}");
    }

    /// It comes first, while phase two has no connection yet.
    async fn a_wrong_password(&self, url: &str) {
        let global = self.holding("INSERT INTO safes VALUES (?, ?)", &[Int(PIN), Int(PIN)]).await;
        let mut wrong = Url::parse(url).unwrap();
        wrong.set_password(Some(MARKER)).unwrap();
        self.pool.plain().set_connect_options(wrong.as_str().parse().unwrap());
        self.roll_back(global, Progress::UnderWay).await;
        self.pool.plain().set_connect_options(url.parse().unwrap());
        self.tc.settled(&[]).await;
    }

    async fn a_commit(&self) {
        let global = self.tc.client.begin("test").await.unwrap();
        for (number, letter) in (1..).zip('a'..='d') {
            let (name, email) = (format!("{MARKER}{letter}"), format!("{MARKER}{letter}@"));
            let (name, email) = (Text(&name), Text(&email));
            global.scope(self.write("INSERT INTO people VALUES (?, ?, ?)", &[name, Int(PIN), email])).await;
            let cards = [Int(PIN * 100 + number), name, Int(PIN * 100 + 10 + number), name];
            global.scope(self.write("INSERT INTO cards VALUES (?, ?), (?, ?)", &cards)).await;
        }
        let mut tx = global.scope(self.pool.begin()).await.unwrap();
        DB::query("INSERT INTO safes VALUES (1, ?), (2, ?)", &[Int(PIN); 2]).execute(&mut *tx).await.unwrap();
        tracing::info!(?tx, ?global, context = ?global.context(), client = ?self.tc.client, pool = ?self.pool);
        tx.commit().await.unwrap();
        global.commit().await.unwrap();
    }

    async fn a_rollback(&self) {
        let upsert = match self.kind {
            Kind::Postgres | Kind::Sqlite => "ON CONFLICT (name) DO UPDATE SET pin = 1",
            Kind::MySql | Kind::MariaDb => "ON DUPLICATE KEY UPDATE pin = 1",
        };
        let (old, new) = (Text("zq7markera"), Text("zq7markerz"));
        let writes = async {
            self.write(&format!("INSERT INTO people VALUES (?, ?, ?) {upsert}"), &[old, Int(PIN), new]).await;
            self.write("UPDATE people SET name = ? WHERE name = ?", &[new, old]).await;
            self.write("UPDATE people SET pin = pin + 1, email = NULL", &[]).await;
            self.write("DELETE FROM people", &[]).await;
            Err::<(), _>(MARKER)
        };
        // The user's errors quote values, in a joined function and in the body.
        let body = self.tc.client.transaction("joined", writes);
        let error = self.tc.client.transaction("test", body).await.unwrap_err();
        let rollback = error.rollback().unwrap();
        let status = self.tc.client.status(&rollback.xid).await;
        tracing::info!(?rollback, ?status);
        assert_eq!(rollback.progress, Progress::Done, "{rollback}");
    }

    /// Many keys travel otherwise than a few do: packed, in arrays, or as ranges.
    async fn many_rows(&self) {
        let (owner, codes) =
            (Text("zq7markera"), (0..300).map(|n| format!("{MARKER}{n}")).collect::<Vec<_>>());
        let rows = |first: i64| {
            let row = |(n, code)| [Int(PIN * 1000 + n), Text(code), owner];
            (first..).zip(codes.iter().map(String::as_str)).flat_map(row).collect::<Vec<_>>()
        };
        let into = format!("INTO tickets VALUES {}", ["(?, ?, ?)"; 300].join(", "));
        let global = self.tc.client.begin("test").await.unwrap();
        let writes = async {
            self.write(&format!("INSERT {into}"), &rows(0)).await;
            match self.kind {
                Kind::Postgres => {
                    self.write(&format!("INSERT {into} ON CONFLICT DO NOTHING"), &rows(9)).await
                }
                _ => self.write(&format!("REPLACE {into}"), &rows(9)).await,
            }
            self.write("SELECT * FROM tickets FOR UPDATE", &[]).await;
            self.write("INSERT INTO cards SELECT id, owner FROM tickets", &[]).await;
            self.write("UPDATE tickets SET id = id + 500, code = NULL", &[]).await;
            self.write("DELETE FROM people WHERE name = ?", &[owner]).await;
            self.write("DELETE FROM tickets", &[]).await;
        };
        global.scope(writes).await;
        let xid = global.rollback().await.xid;
        assert_eq!(self.tc.client.settled(&xid).await.unwrap().state(), State::RolledBack);
    }

    async fn lock_conflicts(&self) {
        let (update, name) = ("UPDATE people SET pin = pin + 1 WHERE name = ?", [Text("zq7markera")]);
        let holder = self.holding(update, &name).await;
        let waiter = self.tc.client.begin("test").await.unwrap();
        let autocommit = waiter.scope(DB::query(update, &name).execute(&self.pool)).await.err().unwrap();
        let local = DB::query(update, &name).execute(&self.pool.local()).await.err().unwrap();
        let mut tx = waiter.scope(self.pool.begin()).await.unwrap();
        DB::query(update, &name).execute(&mut *tx).await.unwrap();
        let explicit = tx.commit().await.unwrap_err();
        tracing::info!(?autocommit, ?local, ?explicit);
        self.roll_back(holder, Progress::Done).await;
    }

    async fn stuck_rollbacks(&self) {
        let (changed, vacated, taker) = (Text("zq7markerb"), Text("zq7markerc"), Text("zq7markerd"));
        let global = self.holding("UPDATE people SET pin = 1 WHERE name = ?", &[changed]).await;
        self.behind_its_back("UPDATE people SET pin = ? WHERE name = ?", &[Int(-PIN), changed]).await;
        self.roll_back(global, Progress::NeedsAttention).await;

        // A value that the row had only between two statements is found to be taken by the database itself.
        let (set_email, passing) = ("UPDATE people SET email = ? WHERE name = ?", Text("zq7markerc@@"));
        let global = self.tc.client.begin("test").await.unwrap();
        let mut local = global.scope(self.pool.begin()).await.unwrap();
        for email in [passing, Text("zq7markerc@@@")] {
            DB::query(set_email, &[email, vacated]).execute(&mut *local).await.unwrap();
        }
        local.commit().await.unwrap();
        self.behind_its_back(set_email, &[passing, taker]).await;
        self.roll_back(global, Progress::NeedsAttention).await;

        // SQLite cannot add a constraint.
        if self.kind != Kind::Sqlite {
            let global = self.holding("UPDATE safes SET pin = 1 WHERE id = 1", &[]).await;
            self.behind_its_back("ALTER TABLE safes ADD CONSTRAINT small CHECK (id > 1 OR pin < 9)", &[])
                .await;
            self.roll_back(global, Progress::NeedsAttention).await;
        }
    }

    async fn a_passing_error_that_quotes_a_value(&self) {
        let vet = "CREATE FUNCTION vet(pin bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF pin > 9 THEN RAISE WARNING 'odd: %', pin; RAISE 'not now: %', pin USING ERRCODE = '55000'; END IF;
            RETURN true; END $$";
        self.behind_its_back(vet, &[]).await;
        let global = self.holding("UPDATE safes SET pin = 1 WHERE id = 2", &[]).await;
        self.behind_its_back("ALTER TABLE safes ADD CHECK (vet(pin))", &[]).await;
        self.roll_back(global, Progress::UnderWay).await;
    }
}
