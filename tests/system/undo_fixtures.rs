//! Rolls back from the undo rows that earlier releases left, in `tests/fixtures/undo`.
//!
//! A fixture is an SQL script in three parts: the user's tables, the writes of one branch, and Tutti's tables
//! as that branch left them. `docs/storage.md` says how to add one.

use std::{env, fs, io::Write, path::PathBuf};

use sqlx::{AssertSqlSafe, Executor};
use tutti_rm::AtPool;
use tutti_tests::{Driver, Kind, Snapshot, TestDb, TestTc, on_every_database};
use tutti_tm::{Progress, Rollback, v1};

on_every_database!(
    the_undo_rows_of_earlier_releases_roll_back,
    a_new_fixture_rolls_back,
    an_undo_row_of_a_newer_format_is_refused,
    tables_of_a_newer_layout_are_refused,
);

const WRITES: &str = "-- The branch's writes, one to a line.\n";
const TUTTI: &str = "-- Tutti's tables.\n";
const SOURCE: &str = "source";

fn folder() -> PathBuf {
    concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/undo").into()
}

fn file(release: &str, kind: Kind) -> PathBuf {
    folder().join(release).join(format!("{kind:?}.sql").to_lowercase())
}

/// Runs a fixture, and returns the user's tables as they were before the branch.
async fn load(db: &TestDb, script: &str) -> Snapshot {
    let (tables, rest) = script.split_once(WRITES).unwrap();
    db.execute(tables).await;
    let before = db.snapshot().await;
    db.execute(rest).await;
    assert_ne!(before, db.snapshot().await);
    before
}

async fn load_first(db: &TestDb) {
    load(db, &fs::read_to_string(file("0.1", db.kind)).unwrap()).await;
}

/// Hands the branch in the undo table to a new transaction, and rolls that back.
async fn roll_back<DB: Driver>(db: &TestDb, tc: &TestTc, pool: &AtPool<DB>) -> Rollback {
    let branch = if db.kind == Kind::Postgres { "replace(branch::text, '-', '')" } else { "hex(branch)" };
    let branch_id =
        hex::decode(db.rows(&format!("SELECT DISTINCT {branch} FROM tutti_undo")).await.concat()).unwrap();
    let global = tc.client.begin("fixture").await.unwrap();
    let (xid, resource) = (global.xid().to_string(), pool.resource_id().into());
    let report = v1::ReportRequest {
        xid: xid.clone(),
        branch_id: branch_id.clone(),
        committed: true,
        ..Default::default()
    };
    global.context().note_branch();
    tc.client.register(v1::RegisterRequest { xid, branch_id, resource, ..Default::default() }).await.unwrap();
    tc.client.report(report);
    global.rollback().await
}

async fn check<DB: Driver>(db: &TestDb, script: &str) {
    let (before, tc) = (load(db, script).await, TestTc::start().await);
    let pool = tc.at_pool::<DB>(db).await;
    let (_, identity) = pool.resource_id().rsplit_once('/').unwrap();
    assert!(script.contains(identity), "the database has a new identity");
    let rollback = roll_back(db, &tc, &pool).await;
    assert_eq!(rollback.progress, Progress::Done, "{rollback}");
    before.assert_same(&db.snapshot().await);
    tc.settled(&[db]).await;
}

async fn the_undo_rows_of_earlier_releases_roll_back<DB: Driver>(db: TestDb) {
    let releases =
        fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let releases: Vec<_> = releases.filter(|name| name != SOURCE).collect();
    assert!(!releases.is_empty());
    for release in releases {
        check::<DB>(&TestDb::new(db.kind).await, &fs::read_to_string(file(&release, db.kind)).unwrap()).await;
    }
}

/// Queries that spell the rows of Tutti's tables as statements.
fn dump_queries(kind: Kind) -> [&'static str; 2] {
    match kind {
        Kind::Postgres => [
            "SELECT format('UPDATE tutti_resource SET id = %L', id) FROM tutti_resource",
            "SELECT format('INSERT INTO tutti_undo VALUES (%L, %s, %L, %s, %L, %L, %L)', \
             branch, chunk, xid, format, done, bytes, created) FROM tutti_undo",
        ],
        Kind::MySql | Kind::MariaDb => [
            "SELECT CONCAT('UPDATE tutti_resource SET uuid = ', QUOTE(uuid)) FROM tutti_resource",
            "SELECT CONCAT('INSERT INTO tutti_undo (branch, chunk, xid, format, done, bytes, created) VALUES (', \
             CONCAT_WS(', ', CONCAT('0x', HEX(branch)), chunk, QUOTE(xid), format, done, \
             CONCAT('0x', HEX(bytes)), QUOTE(created)), ')') FROM tutti_undo",
        ],
        Kind::Sqlite => [
            "SELECT format('UPDATE tutti_resource SET id = %Q', id) FROM tutti_resource",
            "SELECT format('INSERT INTO tutti_undo VALUES (%s, %d, %Q, %d, %d, %Q, %s)', \
             quote(branch), chunk, xid, format, done, created, quote(bytes)) FROM tutti_undo",
        ],
    }
}

async fn a_new_fixture_rolls_back<DB: Driver>(db: TestDb) {
    let kind = if db.kind == Kind::MariaDb { Kind::MySql } else { db.kind };
    let source = fs::read_to_string(file(SOURCE, kind)).unwrap();
    let (tables, writes) = source.split_once(WRITES).unwrap();
    db.execute(tables).await;
    let tc = TestTc::start().await;
    let (pool, global) = (tc.at_pool::<DB>(&db).await, tc.client.begin("fixture").await.unwrap());
    let mut branch = global.scope(pool.begin()).await.unwrap();
    for write in writes.lines() {
        (&mut *branch).execute(AssertSqlSafe(write)).await.unwrap();
    }
    branch.commit().await.unwrap();

    let mut statements: Vec<_> = AtPool::<DB>::ddl().iter().map(ToString::to_string).collect();
    for query in dump_queries(kind) {
        statements.extend(db.rows(query).await);
    }
    let script = format!("{source}{TUTTI}{};\n", statements.join(";\n"));
    global.commit().await.unwrap();
    tc.settled(&[&db]).await;
    check::<DB>(&TestDb::new(db.kind).await, &script).await;

    if let Ok(release) = env::var("TUTTI_NEW_FIXTURE") {
        fs::create_dir_all(folder().join(&release)).unwrap();
        let mut new = fs::File::create_new(file(&release, db.kind)).expect("a fixture is never replaced");
        new.write_all(script.as_bytes()).unwrap();
    }
}

async fn an_undo_row_of_a_newer_format_is_refused<DB: Driver>(db: TestDb) {
    load_first(&db).await;
    db.execute("UPDATE tutti_undo SET format = 1000").await;
    let (before, undo_rows) = (db.snapshot().await, db.rows("SELECT * FROM tutti_undo").await);
    let tc = TestTc::start().await;
    let rollback = roll_back(&db, &tc, &tc.at_pool::<DB>(&db).await).await;
    assert_eq!(rollback.progress, Progress::NeedsAttention, "{rollback}");
    assert!(
        rollback.reason.contains("the undo record has format 1000, and this release reads"),
        "{rollback}"
    );
    before.assert_same(&db.snapshot().await);
    assert_eq!(db.rows("SELECT * FROM tutti_undo").await, undo_rows);
}

async fn tables_of_a_newer_layout_are_refused<DB: Driver>(db: TestDb) {
    load_first(&db).await;
    db.execute("UPDATE tutti_resource SET layout = 1000").await;
    let tc = TestTc::start().await;
    let error = AtPool::<DB>::new(&tc.client, db.pool().await).await.map(drop).unwrap_err();
    assert!(error.to_string().contains("layout 1000, and this release knows"), "{error}");
}
