//! Checks that a server and an account are fit, and finds Tutti's tables.

use sqlx::{MySqlConnection, MySqlPool};
use tutti_sql::{
    Refusal,
    mysql::{DDL, LAYOUT_VERSION, granted_on, lexical_rules},
    text::{Flavor, Syntax},
};

use super::{
    evict::Evictor,
    undo::UndoTable,
    wire::{NO_SUCH_TABLE, affected, ask, number, raw, text},
};
use crate::{
    dialect::{Fallible, Opened},
    fence::Identity,
};

/// What is known of the server for the life of a pool.
pub struct Server {
    pub(super) database: String,
    /// Table and database names ignore case.
    pub(super) folds_names: bool,
    /// A row that an update leaves as it was counts as affected.
    pub(super) counts_matches: bool,
    /// A lock wait that times out rolls the whole transaction back.
    pub(super) timeout_rolls_back: bool,
    /// It can vouch for a table's definition, in the way that `guard` describes.
    pub(super) vouches: bool,
    pub(super) undo: UndoTable,
    pub(super) evictor: Evictor,
    /// Connections that see what is committed now, whatever the user's transaction sees.
    pub(super) observers: Option<MySqlPool>,
}

pub(super) async fn open(conn: &mut MySqlConnection, create: bool) -> Fallible<Opened<sqlx::MySql>> {
    let (mut server, syntax) = inspect(conn).await?;
    check_grants(conn, &server.database).await?;
    let resource = format!("{}/{}", server.database, identity(conn, create).await?);
    let probe = raw("UPDATE tutti_resource SET id = id WHERE id = 1").run(conn).await?;
    server.counts_matches = affected(&probe) == 1;
    Ok(Opened { resource, syntax, server })
}

/// A fence reads no catalogue, so it needs no grants but those on Tutti's tables.
pub(crate) async fn identify(conn: &mut MySqlConnection) -> Fallible<Identity> {
    let schema = inspect(conn).await?.0.database;
    Ok(Identity { resource: format!("{schema}/{}", identity(conn, true).await?), schema })
}

async fn inspect(conn: &mut MySqlConnection) -> Fallible<(Server, Syntax)> {
    let facts = "SELECT DATABASE(), VERSION(), @@sql_mode, @@lower_case_table_names, @@innodb_rollback_on_timeout + 0, \
                 @@log_bin AND @@binlog_format = 'STATEMENT', @@autocommit + 0, \
                 @@innodb_flush_log_at_trx_commit LIMIT 1";
    let rows = ask(conn, facts).await?.remove(0);
    let [database, version, sql_mode, folds, timeout_rolls_back, logs_statements, autocommit, flushes] =
        std::array::from_fn(|at| rows.first().map(|row| text(row, at)).unwrap_or_default());
    let mariadb = version.contains("MariaDB");
    let release: Vec<u32> = version.split(['.', '-']).take(3).map(|part| part.parse().unwrap_or(0)).collect();
    let unfit = |cause: &str, remedy: &str| Err(Refusal::new(cause, remedy).into());
    if release < if mariadb { vec![10, 6] } else { vec![8, 0, 22] } {
        return unfit(
            &format!("the server's version is {version}"),
            "use MySQL 8.0.22, MariaDB 10.6 or later",
        );
    }
    if database.is_empty() {
        return unfit("the pool has no default database", "name one in its URL");
    }
    if logs_statements == "1" {
        return unfit(
            "the binary log records statements, so an undo cannot be logged",
            "set binlog_format to ROW",
        );
    }
    if autocommit != "1" {
        return unfit("the pool's connections have autocommit off", "turn it on, and use `pool.begin()`");
    }
    if matches!(&*flushes, "0" | "2") {
        let risk = "a crash of the server can lose a branch of a committed transaction";
        tracing::warn!(database, "innodb_flush_log_at_trx_commit is {flushes}, so {risk}");
    }
    let server = Server {
        folds_names: folds != "0",
        counts_matches: false,
        timeout_rolls_back: timeout_rolls_back == "1",
        vouches: !mariadb && matches!(release[..], [8 | 9, ..]),
        undo: UndoTable::new(&Flavor::MySql.quote(&database)),
        evictor: Evictor::default(),
        observers: None,
        database,
    };
    Ok((server, lexical_rules(&sql_mode)))
}

/// Without these privileges the catalogue leaves things out, and says nothing.
async fn check_grants(conn: &mut MySqlConnection, database: &str) -> Fallible<()> {
    let grants = ask(conn, "SHOW GRANTS").await?.remove(0);
    for (privilege, hidden) in [("SELECT", "foreign keys"), ("TRIGGER", "triggers")] {
        let mut granted = false;
        for pattern in grants.iter().filter_map(|line| granted_on(&text(line, 0), privilege)) {
            let covers = "SELECT 1 FROM DUAL WHERE CAST(DATABASE() AS BINARY) LIKE CAST(? AS BINARY) ESCAPE X'5C' LIMIT 1";
            granted |= pattern == database
                || sqlx::query(covers).bind(pattern).persistent(false).fetch_all(&mut *conn).await?.len()
                    == 1;
        }
        if !granted {
            return Err(Refusal::new(
                format!("the account's grants hide the {hidden} of database {database}"),
                format!("GRANT {privilege} ON {}.* to it", Flavor::MySql.quote(database)),
            )
            .into());
        }
    }
    Ok(())
}

/// The UUID that is stored in the database.
async fn identity(conn: &mut MySqlConnection, create: bool) -> Fallible<String> {
    let read = "SELECT uuid, layout, (SELECT 1 FROM tutti_undo WHERE FALSE) FROM tutti_resource WHERE id = 1 LIMIT 1";
    let mut rows = match ask(conn, read).await {
        Err(error) if number(&error) == Some(NO_SUCH_TABLE) => Vec::new(),
        rows => rows?.remove(0),
    };
    if rows.is_empty() && create {
        ask(conn, DDL.join(";\n")).await?;
        rows = ask(conn, read).await?.remove(0);
    }
    let missing =
        || Refusal::new("Tutti's tables are missing", "run the statements of `AtPool::ddl()` first");
    let row = rows.first().ok_or_else(missing)?;
    let layout = text(row, 1);
    if !layout.parse().is_ok_and(|layout: u32| layout <= LAYOUT_VERSION) {
        let cause =
            format!("tutti_resource has layout {layout}, and this release knows layout {LAYOUT_VERSION}");
        return Err(Refusal::new(cause, "upgrade Tutti").into());
    }
    Ok(text(row, 0))
}
