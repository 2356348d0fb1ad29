//! Puts rows back, on a connection of phase two's own.

use sqlx::{MySql, MySqlConnection};
use tutti_sql::{
    mysql::{Layout, Write},
    rows::{Change, Event, Restoration},
};

use super::{
    routines,
    wire::{ask, number, set_variables},
};
use crate::dialect::{Failure, Fallible, Session};

const DUPLICATE_KEY: u16 = 1062;

/// Whatever a table holds can be written back under this mode, and nothing is cut short in silence.
const LAX_MODE: &str = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO";

fn set_mode(lax: bool) -> String {
    format!("SET sql_mode = '{LAX_MODE}{}'", if lax { "" } else { ",STRICT_ALL_TABLES" })
}

/// The engine checks references itself, so rows may go back in any order.
pub(super) async fn adopt(conn: &mut MySqlConnection) -> sqlx::Result<()> {
    let settings = "NAMES utf8mb4, autocommit = 1, completion_type = 0, time_zone = '+00:00', foreign_key_checks = 0, \
        unique_checks = 1, sql_safe_updates = 0, sql_select_limit = 18446744073709551615, \
        innodb_lock_wait_timeout = 3, lock_wait_timeout = 3";
    let sql =
        format!("{}, {settings}; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", set_mode(false));
    ask(conn, sql).await.map(drop)
}

pub(super) async fn restore(session: &mut Session<'_, MySql>, step: &[Restoration]) -> Fallible<()> {
    for Restoration { table, insert_columns, rows } in step {
        let known = session.catalog.get(&table.name).ok_or(Failure::Stale)?;
        let layout = &*known.layout;
        for trigger in &layout.triggers {
            let fires = rows.iter().any(|row| trigger.events.contains(&row.event()));
            let Some(body) = trigger.body.as_ref().filter(|_| fires) else { continue };
            for probe in routines::of_trigger(session, &trigger.name, body).await? {
                probe.run(session.server).await?;
            }
        }
        let of = |event: Event| rows.iter().filter(|row| row.event() == event).collect::<Vec<_>>();
        run_all(session.conn, layout.deletes(&of(Event::Delete))).await?;
        update(session.conn, layout, of(Event::Update)).await?;
        run_all(session.conn, layout.inserts(&of(Event::Insert), insert_columns)).await?;
    }
    Ok(())
}

/// The server checks unique keys row by row, so a row may have to wait for another to give its value up.
async fn update(conn: &mut MySqlConnection, layout: &Layout, rows: Vec<&Change>) -> sqlx::Result<()> {
    let (mut waiting, staying): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.alters(&layout.table.identity.columns));
    for write in layout.updates(&staying) {
        match run(conn, &write).await {
            Err(error) if number(&error) == Some(DUPLICATE_KEY) => waiting.extend(write.rows),
            result => result?,
        }
    }
    let is_whole = |row: &&Change| row.after.iter().all(|image| layout.can_restore(image));
    if waiting.len() > 1 && !layout.table.has_triggers && waiting.iter().all(is_whole) {
        run_all(conn, layout.deletes(&waiting)).await?;
        return run_all(conn, layout.inserts(&waiting, &Vec::from_iter(layout.table.stored_columns()))).await;
    }
    while !waiting.is_empty() {
        let (mut still, mut conflict) = (Vec::new(), None);
        for write in waiting.chunks(1).flat_map(|row| layout.updates(row)).collect::<Vec<_>>() {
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
