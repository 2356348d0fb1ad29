//! What an operator does about a stuck rollback, through the coordinator's HTTP API.

mod actions;
mod conflicts;
mod orphans;
mod random;

use serde::de::DeserializeOwned;
use tutti_rm::AtPool;
use tutti_tc::{
    Server,
    core::view::{self, Action, ActionKind, Difference, Row, State},
};
use tutti_tests::{Driver, eventually};
use tutti_tm::{Progress, Transaction};

use super::{Bank, run};

/// The API of one coordinator.
struct Api(String);

impl Api {
    fn of(server: &Server) -> Self {
        Self(format!("{}/api/v1", server.url()))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        answer(http().get(format!("{}/{path}", self.0)).send().await.unwrap()).await
    }

    async fn post(&self, path: &str, body: &impl serde::Serialize) -> reqwest::Response {
        http().post(format!("{}/{path}", self.0)).json(body).send().await.unwrap()
    }
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

async fn answer<T: DeserializeOwned>(response: reqwest::Response) -> T {
    assert!(response.status().is_success(), "{}", response.text().await.unwrap());
    response.json().await.unwrap()
}

/// A rolled-back transaction, as an operator last saw it.
struct Case {
    api: Api,
    seen: view::Transaction,
}

impl Case {
    /// Rolls `global` back, whether or not that stops.
    async fn after_rollback(server: &Server, global: Transaction) -> Self {
        let rollback = global.rollback().await;
        assert!(matches!(rollback.progress, Progress::Done | Progress::NeedsAttention), "{rollback}");
        let api = Api::of(server);
        Self { seen: api.get(&format!("transactions/{}", rollback.xid)).await, api }
    }

    fn state(&self) -> State {
        self.seen.summary.state
    }

    #[track_caller]
    fn difference(&self) -> &Difference {
        let [difference] = &self.seen.differences[..] else { panic!("not one difference: {:#?}", self.seen) };
        difference
    }

    #[track_caller]
    fn rows(&self) -> &[Row] {
        self.difference().rows.as_deref().unwrap()
    }

    /// Each row as `table key problem`, and a `!` if it cannot be restored.
    #[track_caller]
    fn problems(&self) -> Vec<String> {
        let spell = |Row { table, key, problem, restorable, .. }: &Row| {
            format!("{table} {key} {problem}{}", if *restorable { "" } else { "!" }).replace("public.", "")
        };
        self.rows().iter().map(spell).collect()
    }

    /// A column of the first row: before, written and now.
    #[track_caller]
    fn values(&self, name: &str) -> [Option<&str>; 3] {
        let column = self.rows()[0].columns.iter().find(|column| column.name == name).unwrap();
        [&column.before, &column.written, &column.now].map(Option::as_deref)
    }

    async fn send(&self, action: ActionKind, rows: Option<Vec<usize>>) -> reqwest::Response {
        let action = Action {
            action,
            difference: Some(self.difference().id.clone()),
            rows,
            resource: None,
            note: None,
            by: None,
        };
        self.api.post(&format!("transactions/{}/actions", self.seen.summary.xid), &action).await
    }

    /// Looks again once the undo has ended or stopped.
    async fn look(&mut self) -> State {
        eventually("the undo ends or stops", async || {
            self.seen = self.api.get(&format!("transactions/{}", self.seen.summary.xid)).await;
            self.state() != State::RollingBack
        })
        .await;
        self.state()
    }

    async fn act_on(&mut self, action: ActionKind, rows: Option<Vec<usize>>) -> State {
        self.seen = answer(self.send(action, rows).await).await;
        self.look().await
    }

    async fn act(&mut self, action: ActionKind) -> State {
        self.act_on(action, None).await
    }
}

async fn branch<DB: Driver>(pool: &AtPool<DB>, global: &Transaction, statements: &[impl AsRef<str>]) {
    let mut local = global.scope(pool.begin()).await.unwrap();
    for sql in statements.iter().map(AsRef::as_ref) {
        run(&mut *local, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
    local.commit().await.unwrap();
}

impl<DB: Driver> Bank<DB> {
    /// Runs `ours` as one branch, then `theirs` behind Tutti's back, and rolls back.
    async fn crossed(&self, ours: &[impl AsRef<str>], theirs: &str) -> Case {
        let global = self.begin().await;
        branch(&self.pool, &global, ours).await;
        self.db.execute(theirs).await;
        Case::after_rollback(&self.tc.server, global).await
    }

    /// Waits until no lock and no undo row is left, and returns the accounts, without their NULL notes.
    async fn accounts(&self) -> String {
        self.tc.settled(&[&self.db]).await;
        self.db
            .rows("SELECT id, balance, note FROM accounts ORDER BY id")
            .await
            .join(" ")
            .replace("|NULL", "")
    }
}
