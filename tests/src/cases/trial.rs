//! Runs one case on one server: on plain sqlx, rolled back, and committed.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sqlx::{AssertSqlSafe, Executor, MySql, Pool, Postgres, Sqlite, pool::PoolOptions};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};
use tutti_rm::AtPool;
use tutti_tm::v1::State;

use super::Case;
use crate::{Driver, Failure, Host, Kind, Observed, PATIENCE, Snapshot, TestDb, TestTc, observe};

const TRIAL_LIMIT: Duration = Duration::from_secs(300);

/// How a case went on one server.
#[derive(Debug)]
pub enum Verdict {
    /// Every statement ran, and was undone.
    Restored,
    /// A statement was refused, as the case allows, and the rest was undone.
    Refused(String),
    /// MariaDB itself rejects the case's SQL.
    PassedOver(String),
    /// Anything else.
    Failed(String),
}

/// Gives the verdict. A panic or a hang is a failure of this case alone.
pub async fn judge(case: Arc<Case>, host: Host) -> Verdict {
    let trial = move || {
        Handle::current().block_on(timeout(TRIAL_LIMIT, async {
            match host.kind {
                Kind::Postgres => Box::pin(Trial::<Postgres>::new(&case, host).run()).await,
                Kind::MySql | Kind::MariaDb => Box::pin(Trial::<MySql>::new(&case, host).run()).await,
                Kind::Sqlite => Box::pin(Trial::<Sqlite>::new(&case, host).run()).await,
            }
        }))
    };
    match spawn_blocking(trial).await {
        Ok(Ok(Ok(verdict))) => verdict,
        Ok(Ok(Err(error))) => Verdict::Failed(format!("{error:#}")),
        Ok(Err(_)) => Verdict::Failed(format!("it did not end in {TRIAL_LIMIT:?}")),
        Err(panic) => Verdict::Failed(panic.to_string()),
    }
}

/// The ways in which sqlx sends a branch. Tutti takes a different path for each.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// As text, in an explicit transaction.
    Unprepared,
    /// Prepared, and in autocommit if the branch is one statement.
    Prepared,
}

/// The results of a case's statements, up to the first error.
#[derive(Default)]
struct Played {
    results: Vec<Observed>,
    /// The statement that failed, and how.
    stop: Option<(String, Failure)>,
}

/// Plays the branches on a `Pool` or an `AtPool`, which share no trait for transactions.
macro_rules! play {
    ($case:expr, $form:expr, $pool:expr) => {
        async {
            let mut played = Played::default();
            for branch in &$case.branches {
                if let (Form::Prepared, [sql]) = ($form, &branch[..]) {
                    played.send($pool, sql, $form).await;
                } else {
                    let mut local = $pool.begin().await.context("BEGIN")?;
                    for sql in branch {
                        if played.stop.is_none() {
                            played.send(&mut *local, sql, $form).await;
                        }
                    }
                    // Even after a refusal, so that anything which it left behind shows.
                    if let Err(error) = local.commit().await {
                        played.stop.get_or_insert(("COMMIT".into(), error.into()));
                    }
                }
                if played.stop.is_some() {
                    break;
                }
            }
            anyhow::Ok(played)
        }
    };
}

impl Played {
    async fn send<'e, DB: Driver>(&mut self, on: impl Executor<'e, Database = DB>, sql: &str, form: Form) {
        let lower = sql.trim_start().to_lowercase();
        // MySQL cannot prepare these.
        let is_savepoint = ["savepoint", "release", "rollback"].iter().any(|word| lower.starts_with(word));
        let text = AssertSqlSafe(sql.to_owned());
        let seen = match form {
            Form::Prepared if !is_savepoint => observe(on, sqlx::query(text)).await,
            _ => observe(on, sqlx::raw_sql(text)).await,
        };
        self.stop = seen.failure.clone().map(|failure| (sql.into(), failure));
        self.results.push(if lower.contains("order by") { seen } else { seen.unordered() });
    }
}

/// What plain sqlx makes of a case.
struct Reference {
    results: Vec<Observed>,
    tables: Snapshot,
}

struct Trial<'a, DB> {
    case: &'a Case,
    host: Host,
    driver: PhantomData<DB>,
}

impl<'a, DB: Driver> Trial<'a, DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    fn new(case: &'a Case, host: Host) -> Self {
        Self { case, host, driver: PhantomData }
    }

    async fn run(&self) -> Result<Verdict> {
        let mut verdict = Verdict::Restored;
        for form in [Form::Unprepared, Form::Prepared] {
            let reference = match self.plain(form).await? {
                Ok(reference) => reference,
                // Such as several statements in one text.
                Err(_) if form == Form::Prepared => continue,
                Err(rejection) if self.host.kind == Kind::MariaDb => {
                    return Ok(Verdict::PassedOver(rejection));
                }
                Err(rejection) => bail!("the case fails without Tutti: {rejection}"),
            };
            match self.roll_back(form).await.with_context(|| format!("{form:?}, rolled back"))? {
                Some(refusal) => verdict = Verdict::Refused(refusal),
                None if self.case.volatile => {}
                None => self.commit(form, reference).await.with_context(|| format!("{form:?}, committed"))?,
            }
        }
        Ok(verdict)
    }

    /// A fresh database after the setup, and a new session on it; or the server's rejection of the setup.
    async fn set_up(&self) -> Result<Result<(TestDb, Pool<DB>), String>> {
        let db = TestDb::new(self.host).await;
        let one_session = || PoolOptions::<DB>::new().max_connections(1).connect(&db.url);
        let session = one_session().await?;
        for sql in &self.case.setup {
            match session.execute(sqlx::raw_sql(AssertSqlSafe(sql.as_str()))).await {
                Err(error @ sqlx::Error::Database(_)) => return Ok(Err(describe(sql, &error.into()))),
                other => other?,
            };
        }
        session.close().await;
        let pool = one_session().await?;
        Ok(Ok((db, pool)))
    }

    async fn plain(&self, form: Form) -> Result<Result<Reference, String>> {
        let (db, pool) = match self.set_up().await? {
            Ok(ready) => ready,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let Played { results, stop } = play!(self.case, form, &pool).await?;
        pool.close().await;
        Ok(match stop {
            Some((sql, failure)) => Err(describe(&sql, &failure)),
            None => Ok(Reference { results, tables: self.snapshot(&db).await }),
        })
    }

    async fn wrapped(&self) -> Result<(TestDb, Snapshot, TestTc, AtPool<DB>)> {
        let (db, pool) = self.set_up().await?.map_err(|rejection| anyhow!(rejection))?;
        let (start, tc) = (self.snapshot(&db).await, TestTc::start().await);
        let pool = AtPool::new(&tc.client, pool).await?;
        Ok((db, start, tc, pool))
    }

    /// Returns the refusal, if there was one.
    async fn roll_back(&self, form: Form) -> Result<Option<String>> {
        let (db, start, tc, pool) = self.wrapped().await?;
        let tx = tc.client.begin("case").await?;
        let Played { stop, .. } = tx.scope(play!(self.case, form, &pool)).await?;
        let xid = tx.rollback().await.xid;
        if let Some((sql, failure)) = &stop {
            ensure!(failure.refused && self.case.may_be_refused, describe(sql, failure));
        }
        let outcome =
            timeout(PATIENCE, tc.client.settled(&xid)).await.context("the rollback never ends")??;
        ensure!(outcome.state() == State::RolledBack, "the rollback is stuck: {outcome:?}");
        tc.settled(&[&db]).await;
        self.compare(&start, &db).await.context("the tables differ from the start")?;
        tc.server.stop().await;
        Ok(stop.map(|(_, failure)| failure.to_string().trim_start_matches("refused: ").into()))
    }

    async fn commit(&self, form: Form, reference: Reference) -> Result<()> {
        let (db, _, tc, pool) = self.wrapped().await?;
        let tx = tc.client.begin("case").await?;
        let Played { results, stop } = tx.scope(play!(self.case, form, &pool)).await?;
        if let Some((sql, failure)) = stop {
            bail!(describe(&sql, &failure));
        }
        tx.commit().await?;
        for (sql, (seen, plain)) in
            self.case.branches.iter().flatten().zip(results.iter().zip(&reference.results))
        {
            let (seen_text, plain_text) = (format!("{seen:?}"), format!("{plain:?}"));
            ensure!(
                seen == plain,
                "a result differs, in: {sql:.300}\nplain: {plain_text:.900}\nTutti: {seen_text:.900}"
            );
        }
        tc.settled(&[&db]).await;
        self.compare(&reference.tables, &db).await.context("the tables differ from plain sqlx's")?;
        tc.server.stop().await;
        Ok(())
    }

    async fn snapshot(&self, db: &TestDb) -> Snapshot {
        db.snapshot_without(&Vec::from_iter(self.case.ignore_columns.iter().map(String::as_str))).await
    }

    async fn compare(&self, expected: &Snapshot, db: &TestDb) -> Result<()> {
        expected.difference(&self.snapshot(db).await).map_or(Ok(()), |difference| bail!("\n{difference}"))
    }
}

fn describe(sql: &str, failure: &Failure) -> String {
    format!("{failure}, in: {sql:.300}")
}
