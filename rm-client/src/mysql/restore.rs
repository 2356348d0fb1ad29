//! Puts rows back.

use foldhash::HashMap;
use sqlx::{MySql, MySqlConnection};
use tutti_sql::{
    Refusal,
    mysql::{Restorer, Trigger, Write, identity},
    rows::{Change, Changes, Event, Image, Restoration},
};

use super::{
    catalog::Known,
    routines,
    wire::{ask, number, set_variables},
};
use crate::dialect::{Failure, Fallible, Session};

const DUPLICATE_KEY: u16 = 1062;

/// Whatever a table holds can be written back under this mode, and nothing is cut short in silence.
const LAX_MODE: &str = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO";

/// The engine checks references itself, so rows may go back in any order.
const UNDO_SETTINGS: &str = "time_zone = '+00:00', foreign_key_checks = 0";

fn set_mode(lax: bool) -> String {
    format!("SET sql_mode = '{LAX_MODE}{}'", if lax { "" } else { ",STRICT_ALL_TABLES" })
}

pub(super) async fn adopt(conn: &mut MySqlConnection) -> sqlx::Result<()> {
    // `wait_timeout` frees the locks of an undo that was cut off. It is longer than phase two keeps an idle connection.
    let settings = "NAMES utf8mb4, autocommit = 1, completion_type = 0, \
        unique_checks = 1, sql_safe_updates = 0, sql_select_limit = 18446744073709551615, \
        innodb_lock_wait_timeout = 3, lock_wait_timeout = 3, wait_timeout = 150";
    let sql = format!(
        "{}, {UNDO_SETTINGS}, {settings}; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        set_mode(false)
    );
    ask(conn, sql).await.map(drop)
}

pub(super) async fn restore(session: &mut Session<'_, MySql>, step: &[Restoration]) -> Fallible<()> {
    for restoration in step {
        let known = session.catalog.get(&restoration.table.name).ok_or(Failure::Stale)?;
        for trigger in &known.layout.triggers {
            let fires = restoration.rows.iter().any(|row| trigger.events.contains(&row.event()));
            if fires {
                check_calls(session, trigger).await?;
            }
        }
        put_back(session, &known, restoration, false).await?;
    }
    Ok(())
}

/// Refuses a trigger that uses a function or a view which may write.
async fn check_calls(session: &Session<'_, MySql>, trigger: &Trigger) -> Fallible<()> {
    let Some(body) = &trigger.body else { return Ok(()) };
    for probe in routines::of_trigger(session, &trigger.name, body).await? {
        probe.run(session.server).await?;
    }
    Ok(())
}

/// An undo cannot keep triggers from firing. Where one might reject or alter the old values, this tries the
/// undo of `changes` at once, takes that back, and refuses them if it was not exact.
pub(super) async fn rehearse(
    session: &mut Session<'_, MySql>,
    known: &Known,
    changes: &Changes,
) -> Fallible<()> {
    let (layout, table) = (&known.layout, &changes.table);
    let inverse = |row: &Change| Change { before: row.after.clone(), after: row.before.clone() };
    let rows: Vec<_> = changes.rows.iter().rev().filter(|row| row.before != row.after).map(inverse).collect();
    let censors =
        Event::ALL.map(|event| layout.censor(event).filter(|_| rows.iter().any(|row| row.event() == event)));
    let Some(trigger) = censors.into_iter().flatten().next() else { return Ok(()) };
    let restoration =
        Restoration { table: table.clone(), insert_columns: table.stored_columns().collect(), rows };

    let borrowed = ["sql_mode", "time_zone", "foreign_key_checks"];
    let [save, give_back] = [
        borrowed.map(|name| format!("@tutti_{name} = @@{name}")).join(", "),
        borrowed.map(|name| format!("{name} = @tutti_{name}")).join(", "),
    ];
    ask(session.conn, format!("SET {save}; SAVEPOINT tutti_rehearsal; {}, {UNDO_SETTINGS}", set_mode(false)))
        .await?;
    let tried = async {
        put_back(session, known, &restoration, true).await?;
        Ok(restoration.verify(&known.fetch_rows(session, &restoration.restored_keys()).await?)?)
    };
    let tried: Fallible<()> = tried.await;
    let ended = ask(session.conn, format!("SET {give_back}; ROLLBACK TO SAVEPOINT tutti_rehearsal")).await;
    match tried {
        Ok(()) => Ok(ended.map(drop)?),
        Err(Failure::Sql(error)) if !super::is_rejection(&error) => Err(error.into()),
        Err(Failure::Sql(_) | Failure::Stuck(_)) => {
            ended?;
            let cause = format!(
                "trigger {trigger} on table {} would keep an undo from restoring the old values",
                table.name
            );
            Err(Refusal::new(
                cause,
                "move its rule into the application, or write the table on `pool.plain()`",
            )
            .into())
        }
        Err(failure) => Err(failure),
    }
}

async fn put_back(
    session: &mut Session<'_, MySql>,
    known: &Known,
    restoration: &Restoration,
    discreet: bool,
) -> Fallible<()> {
    let Restoration { table, insert_columns, rows } = restoration;
    let restorer = Restorer { layout: &known.layout, discreet };
    let of = |event: Event| rows.iter().filter(|row| row.event() == event).collect::<Vec<_>>();
    run_all(session.conn, restorer.deletes(&of(Event::Delete))).await?;
    update(session.conn, restorer, of(Event::Update)).await?;
    let inserted = of(Event::Insert);
    run_all(session.conn, restorer.inserts(&inserted, insert_columns)).await?;
    if inserted.is_empty() || !known.layout.alters_inserts() || table.allows(Event::Update).is_err() {
        return Ok(());
    }
    // An update may put right what a trigger has done to the inserted rows.
    let wanted: HashMap<_, _> =
        inserted.iter().flat_map(|row| &row.after).map(|old| (identity(table, old), old)).collect();
    let mend = |now: Image| {
        let (old, mut mended) = (wanted.get(&identity(table, &now))?, now.clone());
        insert_columns.iter().for_each(|&at| mended[at] = old[at].clone());
        (mended != now).then_some(Change { before: Some(now), after: Some(mended) })
    };
    let found = known.fetch_rows(session, &Vec::from_iter(wanted.keys().cloned())).await?;
    let mends: Vec<_> = found.into_iter().filter_map(mend).collect();
    for trigger in known
        .layout
        .triggers
        .iter()
        .filter(|trigger| !mends.is_empty() && trigger.events.contains(&Event::Update))
    {
        check_calls(session, trigger).await?;
    }
    Ok(update(session.conn, restorer, mends.iter().collect()).await?)
}

/// The server checks unique keys row by row, so a row may have to wait for another to give its value up.
async fn update(conn: &mut MySqlConnection, restorer: Restorer<'_>, rows: Vec<&Change>) -> sqlx::Result<()> {
    let layout = restorer.layout;
    let (mut waiting, staying): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.alters(&layout.table.identity.columns));
    for write in restorer.updates(&staying) {
        match run(conn, &write).await {
            Err(error) if number(&error) == Some(DUPLICATE_KEY) => waiting.extend(write.rows),
            result => result?,
        }
    }
    let is_whole = |row: &&Change| row.after.iter().all(|image| layout.can_restore(image));
    if waiting.len() > 1 && !layout.table.has_triggers && waiting.iter().all(is_whole) {
        run_all(conn, restorer.deletes(&waiting)).await?;
        return run_all(conn, restorer.inserts(&waiting, &Vec::from_iter(layout.table.stored_columns())))
            .await;
    }
    while !waiting.is_empty() {
        let (mut still, mut conflict) = (Vec::new(), None);
        for write in waiting.chunks(1).flat_map(|row| restorer.updates(row)).collect::<Vec<_>>() {
            match run(conn, &write).await {
                Err(error) if number(&error) == Some(DUPLICATE_KEY) => {
                    still.extend(write.rows);
                    conflict = Some(error);
                }
                result => result?,
            }
        }
        if let Some(error) = conflict.filter(|_| still.len() == waiting.len()) {
            return Err(error);
        }
        // A chain that was tried from the wrong end unwinds in one pass from the other.
        still.reverse();
        waiting = still;
    }
    Ok(())
}

async fn run_all(conn: &mut MySqlConnection, writes: Vec<Write<'_>>) -> sqlx::Result<()> {
    for write in writes {
        run(conn, &write).await?;
    }
    Ok(())
}

async fn run(conn: &mut MySqlConnection, write: &Write<'_>) -> sqlx::Result<()> {
    set_variables(conn, &write.variables).await?;
    let mut tidy: Vec<_> = (0..write.variables.len()).map(|at| format!("SET @tutti_{at} = NULL")).collect();
    if write.lax {
        ask(conn, set_mode(true)).await?;
        tidy.push(set_mode(false));
    }
    let written = ask(conn, write.sql.as_str()).await;
    if !tidy.is_empty() {
        ask(conn, tidy.join(";")).await?;
    }
    written.map(drop)
}
