//! `cargo run -p shop`, as a newcomer runs it.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};
use tutti_tests::{Kind, PATIENCE, TestDb, on_databases};

use super::PROGRAM;

on_databases!([postgres, mysql, mariadb, sqlite], kind: runs_twice_on_the_same_databases);

fn launcher(temporary_folder: &TempDir) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .env("TMPDIR", temporary_folder.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

/// Every part inherits the standard error, so the output is complete only when all of them have ended.
async fn run(args: &[&str]) -> Result<String, String> {
    let folder = TempDir::new().unwrap();
    let output =
        timeout(PATIENCE, launcher(&folder).args(args).output()).await.expect("a part still runs").unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "it left files behind");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

async fn run_twice(kinds: [Kind; 3]) {
    let [orders, stock, accounts] =
        [TestDb::new(kinds[0]).await, TestDb::new(kinds[1]).await, TestDb::new(kinds[2]).await];
    for _ in 0..2 {
        run(&["--order-db", &orders.url, "--stock-db", &stock.url, "--account-db", &accounts.url])
            .await
            .unwrap();
        assert_eq!(orders.rows("SELECT customer, quantity FROM shop_orders").await, ["ada|2"]);
        assert_eq!(stock.int("SELECT quantity FROM shop_stock").await, 8);
        assert_eq!(
            accounts.rows("SELECT * FROM shop_accounts ORDER BY customer").await,
            ["ada|300", "bob|50"]
        );
    }
}

async fn runs_twice_on_the_same_databases(kind: Kind) {
    run_twice([kind; 3]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL: use tests/run"]
async fn runs_on_three_products_at_once() {
    run_twice([Kind::Postgres, Kind::MySql, Kind::Sqlite]).await;
}

#[tokio::test]
async fn runs_with_no_options() {
    let output = run(&[]).await.unwrap();
    assert!(output.contains("402 Payment Required") && output.contains("quantity=8"), "{output}");
}

#[tokio::test]
async fn a_bad_url_is_named_but_not_shown() {
    let output = run(&["--stock-db", "oracle://ada:hunter2@127.0.0.1/stock"]).await.unwrap_err();
    assert!(output.contains("stock service") && output.contains("postgres://"), "{output}");
    assert!(!output.contains("hunter2"), "{output}");
}

#[tokio::test]
async fn serves_until_a_signal_and_leaves_nothing_running() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let folder = TempDir::new().unwrap();
        let mut child = launcher(&folder).arg("--serve").spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut console = String::new();
        let url = loop {
            let line = lines.next_line().await.unwrap().expect("it ended without serving");
            console.extend(line.split_once("The console is at ").map(|(_, address)| address));
            if let Some(command) = line.trim().strip_prefix("curl ") {
                break command.split(' ').next().unwrap().to_owned();
            }
        };
        let order = serde_json::json!({ "customer": "ada", "item": "violin", "quantity": 1 });
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        assert_eq!(http.post(url).json(&order).send().await.unwrap().status(), 201);
        let page = http.get(console).send().await.unwrap().text().await.unwrap();
        assert!(page.contains("<title>Tutti</title>"), "{page}");

        kill_process(Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap(), signal).unwrap();
        timeout(PATIENCE, child.wait_with_output()).await.expect("a part still runs").unwrap();
        assert!(
            signal == Signal::KILL || folder.path().read_dir().unwrap().count() == 0,
            "it left files behind"
        );
    }
}
