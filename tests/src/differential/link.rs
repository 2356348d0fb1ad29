//! Runs work in the same way on a plain connection and through an `AtPool`.

use sqlx::{
    AssertSqlSafe, Connection, MySql, MySqlConnection, PgConnection, Postgres, Sqlite, SqliteConnection,
};
use tutti_rm::{AtConnection, AtPool};

use super::program::{Block, Bound, Statement, Work};
use crate::{Arg, Driver, Observed, Values, observe};

/// What a statement, or else the end of a block, gave.
#[derive(Clone, Debug)]
pub struct Entry {
    pub statement: Option<Statement>,
    pub seen: Observed,
}

#[derive(Default)]
pub struct Log<'a> {
    pub entries: Vec<Entry>,
    /// Tutti's run of the same work, if this one is plain. What it refused is left out.
    pub earlier: &'a [Entry],
    /// This is plain SQLite, which does not know `FOR UPDATE`.
    pub lacks_locks: bool,
}

impl Log<'_> {
    /// Records the next step, which runs unless Tutti refused it. Returns whether it succeeded.
    async fn step(&mut self, statement: Option<&Statement>, run: impl Future<Output = Observed>) -> bool {
        let seen = match self.earlier.get(self.entries.len()) {
            Some(entry) if entry.seen.refused() => entry.seen.clone(),
            _ => run.await,
        };
        let succeeded = seen.failure.is_none();
        self.entries.push(Entry { statement: statement.cloned(), seen });
        succeeded
    }
}

pub trait Link: Sized {
    async fn statement(&mut self, sql: &str, arguments: Option<&[Bound]>) -> Observed;

    /// Runs a block between `begin` and `commit` or `rollback`.
    async fn transaction(&mut self, block: &Block, log: &mut Log<'_>) -> bool;

    /// Runs SQL that must not fail.
    async fn must(&mut self, sql: &str) -> Vec<String> {
        let seen = self.statement(sql, None).await;
        seen.failure.map_or(seen.rows, |failure| panic!("{failure}, in: {sql}"))
    }

    /// Returns whether it succeeded.
    async fn logged(&mut self, statement: &Statement, log: &mut Log<'_>) -> bool {
        let sql = statement.sql.trim_end_matches(if log.lacks_locks { " FOR UPDATE" } else { "" });
        log.step(Some(statement), self.statement(sql, statement.arguments.as_deref())).await
    }

    async fn work(&mut self, work: &Work, log: &mut Log<'_>) -> bool {
        match work {
            Work::Statement(statement) => self.logged(statement, log).await,
            Work::Block(block @ Block { savepoint: Some(name), .. }) => {
                self.logged(&Statement::raw(format!("SAVEPOINT {name}")), log).await;
                let verb = if self.inside(block, log).await { "RELEASE SAVEPOINT" } else { "ROLLBACK TO" };
                self.logged(&Statement::raw(format!("{verb} {name}")), log).await
            }
            Work::Block(block) => Box::pin(self.transaction(block, log)).await,
        }
    }

    /// Runs a block's works, and returns whether it should commit.
    async fn inside(&mut self, block: &Block, log: &mut Log<'_>) -> bool {
        for work in &block.works {
            if !Box::pin(self.work(work, log)).await && block.gives_up {
                return false;
            }
        }
        block.commits
    }
}

fn args(arguments: &[Bound]) -> Vec<Arg<'_>> {
    let args = arguments.iter().map(|bound| match bound {
        Bound::Int(number) => Arg::Int(*number),
        Bound::Text(text) => Arg::Text(text),
        Bound::Bytes(bytes) => Arg::Bytes(bytes),
    });
    args.collect()
}

macro_rules! link {
    ([$($generics:tt)*] $link:ty, $db:ty, $executor:ty) => {
        impl<$($generics)*> Link for $link {
            async fn statement(&mut self, sql: &str, arguments: Option<&[Bound]>) -> Observed {
                let executor: $executor = self;
                match arguments {
                    Some(arguments) => observe(executor, <$db>::query(sql, &args(arguments))).await,
                    None => observe(executor, sqlx::raw_sql(AssertSqlSafe(sql))).await,
                }
            }

            async fn transaction(&mut self, block: &Block, log: &mut Log<'_>) -> bool {
                let ending = |end: sqlx::Result<()>| Observed { failure: end.err().map(Into::into), ..Observed::default() };
                let mut tx = match self.begin().await {
                    Ok(tx) => tx,
                    Err(error) => return log.step(None, async { ending(Err(error)) }).await,
                };
                let commits = (*tx).inside(block, log).await;
                log.step(None, async { ending(if commits { tx.commit().await } else { tx.rollback().await }) }).await
            }
        }
    };
}

link!([] PgConnection, Postgres, &mut Self);
link!([] MySqlConnection, MySql, &mut Self);
link!([] SqliteConnection, Sqlite, &mut Self);
link!([DB: Driver] AtConnection<DB>, DB, &mut Self);
link!([DB: Driver] AtPool<DB>, DB, &Self);
