//! The connection: outages, restarts and lost replies.

use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, join_all};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tutti_tc::{Config, Server};
use tutti_tests::{TestTc, eventually};
use tutti_tm::{
    BoxError, Client, Error, Progress, Resolver, TxError,
    v1::{self, State},
};

use super::{
    assert_says,
    ledger::Ledger,
    relay::{Line, Relay},
};

#[derive(Clone, Default)]
pub struct Directory(Arc<Mutex<Vec<String>>>);

impl Resolver for Directory {
    fn resolve(&self) -> BoxFuture<'_, Result<Vec<String>, BoxError>> {
        Box::pin(async { Ok(self.0.lock().unwrap().clone()) })
    }
}

impl Directory {
    pub async fn start_server(&self, folder: &TempDir) -> Server {
        let server = Server::start(config(folder)).await.unwrap();
        self.point_to(&server);
        server
    }

    pub fn point_to(&self, server: &Server) {
        *self.0.lock().unwrap() = vec![server.url()];
    }
}

pub fn config(folder: &TempDir) -> Config {
    Config { listen: ([127, 0, 0, 1], 0).into(), ..Config::new(folder.path()) }
}

async fn behind_a_relay() -> (TestTc, Relay) {
    let tc = TestTc::start().await;
    let relay = Relay::to(&tc.server.url()).await;
    (tc, relay)
}

#[tokio::test]
async fn connect_names_the_address_that_refused() {
    let unlistened = TcpSocket::new_v4().unwrap();
    unlistened.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", unlistened.local_addr().unwrap());
    assert_says(Client::connect(&url).await.unwrap_err(), &format!("{url}: Connection refused"));
}

#[tokio::test]
async fn transactions_go_on_across_a_restart_at_another_address() {
    let (folder, directory) = (TempDir::new().unwrap(), Directory::default());
    let tc = Client::with_resolver(directory.clone()).connect_lazy().unwrap();
    let ledger = Ledger::new(&tc);
    let (kept, server) = tokio::join!(tc.begin("kept"), directory.start_server(&folder));
    let (kept, undone) = (kept.unwrap(), tc.begin("undone").await.unwrap());
    kept.scope(ledger.write()).await.unwrap();
    undone.scope(ledger.write()).await.unwrap();

    server.stop().await;
    let (kept, undone, server) =
        tokio::join!(kept.commit(), undone.rollback(), directory.start_server(&folder));
    kept.unwrap();
    assert_eq!((undone.progress, ledger.rows()), (Progress::Done, 1));
    eventually("both are settled", async || server.stats().await.open_transactions == 0).await;
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_sent_again() {
    let (tc, relay) = behind_a_relay().await;
    let tx = Client::connect(&relay.url).await.unwrap().begin("t").await.unwrap();
    let xid = tx.xid().clone();
    relay.set(Line::OneWay).await;
    let mend = async {
        assert_eq!(tc.client.settled(&xid).await.unwrap().state(), State::Committed);
        relay.set(Line::Down).await;
        relay.set(Line::Up).await;
    };
    tokio::join!(tx.commit(), mend).0.unwrap();
}

#[tokio::test]
async fn a_commit_that_is_never_answered_is_unknown() {
    let (tc, relay) = behind_a_relay().await;
    let tx = relay.client().await.begin("t").await.unwrap();
    relay.set(Line::OneWay).await;
    let Err(TxError::Unknown { xid, .. }) = tx.commit().await else { panic!("the outcome was claimed") };
    assert_eq!(tc.client.status(&xid).await.unwrap().state(), State::Committed);
}

#[tokio::test]
async fn in_an_outage_nothing_begins_and_an_unsent_commit_rolls_back() {
    let (tc, relay) = behind_a_relay().await;
    let client = relay.client().await;
    let ledger = Ledger::new(&client);
    let tx = client.begin("t").await.unwrap();
    tx.scope(ledger.write()).await.unwrap();
    relay.set(Line::Down).await;

    let refused = client.transaction("t", async { Err::<(), _>("the body ran") }).await;
    assert!(matches!(refused, Err(TxError::NotBegun(Error::Unreachable(_)))), "{refused:?}");
    let Err(TxError::RollingBack(rollback)) = tx.commit().await else { panic!("it cannot have committed") };
    assert_eq!((rollback.progress, ledger.rows()), (Progress::Unconfirmed, 1));

    relay.set(Line::Up).await;
    let outcome = tc.client.settled(&rollback.xid).await.unwrap();
    assert_eq!((outcome.state(), outcome.timed_out, ledger.rows()), (State::RolledBack, false, 0));
}

#[tokio::test]
async fn a_transaction_that_the_coordinator_lost_is_unknown() {
    let (folders, directory) = ([TempDir::new().unwrap(), TempDir::new().unwrap()], Directory::default());
    let server = directory.start_server(&folders[0]).await;
    let tc = Client::with_resolver(directory.clone()).connect().await.unwrap();
    let (first, second) = (tc.begin("t").await.unwrap(), tc.begin("t").await.unwrap());
    server.stop().await;
    let _empty = directory.start_server(&folders[1]).await;
    assert!(matches!(first.commit().await, Err(TxError::Unknown { .. })));
    assert_eq!(second.rollback().await.progress, Progress::Unconfirmed);
}

#[tokio::test]
async fn the_last_drop_sends_what_is_queued_and_hangs_up() {
    let (tc, relay) = behind_a_relay().await;
    let tx = Client::connect(&relay.url).await.unwrap().begin("t").await.unwrap();
    let xid = tx.xid().clone();
    drop(tx);
    relay.idle().await;
    assert_eq!(tc.client.status(&xid).await.unwrap().state(), State::RolledBack);
}

#[tokio::test]
async fn a_resource_is_served_until_its_last_offer_is_dropped() {
    let tc = TestTc::start().await;
    let first = Ledger::new(&tc.client);
    let second = first.also_on(&tc.client);
    drop(first);
    let [early, late] = [tc.client.begin("t").await.unwrap(), tc.client.begin("t").await.unwrap()];
    early.scope(second.write()).await.unwrap();
    late.scope(second.write()).await.unwrap();
    assert_eq!(early.rollback().await.progress, Progress::Done);

    let elsewhere = second.also_on(&tc.connect().await);
    drop(second);
    assert_eq!((late.rollback().await.progress, elsewhere.rows()), (Progress::Done, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_callers_share_a_connection_that_keeps_breaking() {
    let (tc, relay) = behind_a_relay().await;
    let client = Client::connect(&relay.url).await.unwrap();
    let ledger = Ledger::new(&client);
    let callers = (0..32).map(|caller| {
        let (client, ledger, relay) = (client.clone(), ledger.clone(), relay.clone());
        tokio::spawn(async move {
            for turn in 0..20 {
                let body = async {
                    ledger.write().await.unwrap();
                    if caller == 0 && turn % 4 == 0 {
                        relay.set(Line::Down).await;
                        relay.set(Line::Up).await;
                    }
                    if turn % 2 == 0 { Ok(()) } else { Err("odd") }
                };
                let result = client.transaction("t", body).await;
                assert_eq!(result.is_ok(), turn % 2 == 0, "{result:?}");
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    eventually("only the committed rows are left", async || ledger.rows() == 32 * 10).await;
    drop(tc);
}

#[tokio::test]
async fn a_lock_wait_outlasts_a_restart() {
    let (folder, directory) = (TempDir::new().unwrap(), Directory::default());
    let server = directory.start_server(&folder).await;
    let tc = Client::with_resolver(directory.clone()).connect().await.unwrap();
    let [holder, waiter] = [tc.begin("holder").await.unwrap(), tc.begin("waiter").await.unwrap()];
    let register = async |xid: String, branch: u8, key: &str| {
        let locks = vec![v1::LockSet { table: "t".into(), keys: vec![key.into()], ..Default::default() }];
        let (branch_id, resource) = (vec![branch; 16], "db".into());
        let report = v1::ReportRequest {
            xid: xid.clone(),
            branch_id: branch_id.clone(),
            committed: true,
            ..Default::default()
        };
        let request =
            v1::RegisterRequest { xid, branch_id, resource, locks, wait_ms: 30_000, ..Default::default() };
        tc.register(request).await.map(|()| tc.report(report))
    };
    register(holder.xid().to_string(), 1, "contested").await.unwrap();
    register(waiter.xid().to_string(), 2, "its own").await.unwrap();
    let restart = async {
        eventually("it waits", async || server.stats().await.waiters == 1).await;
        server.stop().await;
        let server = directory.start_server(&folder).await;
        eventually("it waits again", async || server.stats().await.waiters == 1).await;
        // A report is not stored, so the restart may have lost it.
        tc.report(v1::ReportRequest {
            xid: holder.xid().to_string(),
            branch_id: vec![1; 16],
            committed: true,
            ..Default::default()
        });
        holder.commit().await.unwrap();
        server
    };
    tokio::join!(register(waiter.xid().to_string(), 3, "contested"), restart).0.unwrap();
}
