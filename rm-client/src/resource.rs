//! One wrapped database: its identity, and what is known of its schema and statements.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use sqlx::Pool;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::timeout,
};
use tutti_sql::text::{Flavor, Statement, Syntax};
use tutti_tm::Client;

use crate::{
    AtOptions,
    cache::TextCache,
    dialect::{Dialect, Failure, Fallible, Opened, Session},
    error::refused,
    lines::Lines,
};

/// Writes notice a schema change themselves. This bounds how long a plain read can miss one.
const MAX_SCHEMA_AGE: Duration = Duration::from_secs(30);

/// How often one piece of work starts again because the schema changed under it.
pub(crate) const MAX_RELOADS: usize = 4;

pub(crate) struct Resource<DB: Dialect> {
    pub pool: Pool<DB>,
    pub client: Client,
    pub id: String,
    pub server: DB::Server,
    pub options: AtOptions,
    pub lines: Lines,
    syntax: Syntax,
    statements: TextCache<Arc<[Statement]>>,
    schema: RwLock<Arc<Schema<DB>>>,
    writer: Arc<Mutex<()>>,
}

/// Held for the length of a transaction, in a database that takes one writer at a time.
pub(crate) type WriteTurn = Option<OwnedMutexGuard<()>>;

/// A catalogue, and the plans made from it.
pub(crate) struct Schema<DB: Dialect> {
    catalog: DB::Catalog,
    plans: TextCache<Option<Arc<DB::Plan>>>,
    born: Instant,
}

impl<DB: Dialect> Schema<DB> {
    pub fn empty() -> Arc<Self> {
        Arc::new(Self { catalog: DB::Catalog::default(), plans: TextCache::default(), born: Instant::now() })
    }
}

/// A statement's plan, with the schema that it belongs to. With no plan, it runs as it is.
pub(crate) type Planned<DB> = Option<(Arc<Schema<DB>>, Arc<<DB as Dialect>::Plan>)>;

impl<DB: Dialect> Resource<DB> {
    pub async fn open(client: &Client, pool: Pool<DB>, options: AtOptions) -> sqlx::Result<Self> {
        let mut conn = pool.acquire().await?;
        let Opened { mut server, resource, syntax } = DB::open(&mut conn, options.create_tables).await?;
        DB::attach(&mut server, &pool);
        Ok(Self {
            pool,
            client: client.clone(),
            id: resource,
            server,
            options,
            lines: Lines::default(),
            syntax,
            statements: TextCache::default(),
            schema: RwLock::new(Schema::empty()),
            writer: Arc::default(),
        })
    }

    /// Queues in order of arrival. SQLite's own waiters sleep and poll, so under load some never get in.
    pub async fn write_turn(&self) -> WriteTurn {
        timeout(DB::write_queue(&self.server)?, self.writer.clone().lock_owned()).await.ok()
    }

    pub fn flavor(&self) -> Flavor {
        self.syntax.flavor
    }

    /// The statements of `text`.
    pub fn read(&self, text: &str) -> sqlx::Result<Arc<[Statement]>> {
        if let Some(statements) = self.statements.get(text) {
            return Ok(statements);
        }
        let statements: Arc<[_]> = Statement::read_all(text, self.syntax).map_err(refused)?.into();
        self.statements.insert(text.into(), statements.clone());
        Ok(statements)
    }

    pub fn schema(&self) -> Arc<Schema<DB>> {
        let schema = self.schema.read().clone();
        if schema.born.elapsed() < MAX_SCHEMA_AGE { schema } else { self.renew(&schema) }
    }

    /// Replaces `stale`, unless another caller already has.
    pub fn renew(&self, stale: &Arc<Schema<DB>>) -> Arc<Schema<DB>> {
        let mut current = self.schema.write();
        if Arc::ptr_eq(&current, stale) {
            *current = Schema::empty();
        }
        current.clone()
    }

    pub fn session<'a>(&'a self, conn: &'a mut DB::Connection, schema: &'a Schema<DB>) -> Session<'a, DB> {
        Session {
            conn,
            server: &self.server,
            catalog: &schema.catalog,
            autocommit: false,
            wrote: false,
            held_tables: Vec::new(),
            fence: None,
            stored_undo: false,
        }
    }

    /// The plan of `statement`, if it has been made.
    pub fn planned(&self, statement: &Statement) -> Option<Planned<DB>> {
        let schema = self.schema();
        Some(schema.plans.get(statement.tokens.source())?.map(|plan| (schema, plan)))
    }

    pub async fn plan(&self, conn: &mut DB::Connection, statement: &Statement) -> Fallible<Planned<DB>> {
        let mut schema = self.schema();
        for _ in 0..MAX_RELOADS {
            match DB::plan(&mut self.session(conn, &schema), statement).await {
                Ok(plan) => {
                    let plan = plan.map(Arc::new);
                    schema.plans.insert(statement.tokens.source().clone(), plan.clone());
                    return Ok(plan.map(|plan| (schema, plan)));
                }
                Err(Failure::Stale) => {}
                // The user may just have mended the schema, so only a new look at it can refuse. That look
                // is private, or a statement refused again and again would cost everybody their plans.
                Err(Failure::Refused(_)) => {
                    drop(DB::plan(&mut self.session(conn, &Schema::empty()), statement).await?)
                }
                Err(failure) => return Err(failure),
            }
            schema = self.renew(&schema);
        }
        Err(Failure::Stale)
    }
}
