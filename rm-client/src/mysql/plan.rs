//! Joins a statement's text with the catalogue.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, MySql, SqlSafeStr};
use tutti_sql::{
    Refusal,
    mysql::{Insert, Insertion, Layout, Matching, OnConflict, Search, Verb, check_functions, check_set},
    rows::Event,
    text::{Kind, Name, Statement, Tokens},
};

use super::{
    catalog::{self, Known, Reliance},
    routines::{self, Probe},
    wire::number,
};
use crate::{
    cascade::Effect,
    dialect::{Driver, Failure, Fallible, Session},
};

const CANNOT_PREPARE: u16 = 1295;

/// How to capture one statement.
pub struct Plan {
    pub(super) tokens: Tokens,
    pub(super) arguments: usize,
    /// A comment for the texts made from it. MySQL remembers the types of a statement's arguments, so
    /// statements that the user keeps apart must stay apart.
    pub(super) tag: String,
    /// What it uses that could be redefined to write.
    pub(super) probes: Vec<Probe>,
    pub(super) targets: Vec<Target>,
    pub(super) reliance: Reliance,
    pub(super) work: Work,
}

/// A table that the statement writes or locks.
pub(super) struct Target {
    pub known: Arc<Known>,
    /// What it may do to existing rows.
    pub effect: Option<Effect>,
}

pub(super) enum Work {
    /// It changes and locks nothing.
    Read,
    Matching(Matching),
    Insertion(Insertion),
}

pub(super) async fn plan(session: &mut Session<'_, MySql>, statement: &Statement) -> Fallible<Option<Plan>> {
    let planned = make(session, statement).await;
    if matches!(planned, Err(Failure::Refused(_))) && statement.kind != Kind::Session {
        own_error(session, &statement.tokens).await?;
    }
    planned
}

/// Fails as the server would if it finds the statement invalid. It runs nothing.
pub(super) async fn own_error(session: &mut Session<'_, MySql>, tokens: &Tokens) -> sqlx::Result<()> {
    match MySql::describe(session.conn, AssertSqlSafe(tokens.source().clone()).into_sql_str()).await {
        Err(error) if number(&error) != Some(CANNOT_PREPARE) => Err(error),
        _ => Ok(()),
    }
}

async fn make(
    session: &mut Session<'_, MySql>,
    Statement { tokens, kind }: &Statement,
) -> Fallible<Option<Plan>> {
    check_set(tokens)?;
    check_functions(tokens)?;
    let verb = tokens.ctes(tokens.all()).1.start;
    let (targets, work) = match kind {
        Kind::Write if tokens.is_any(verb, &["UPDATE", "DELETE"]) => {
            matching(session, tokens, Search::write(tokens)?).await?
        }
        Kind::Write if tokens.is_any(0, &["INSERT", "REPLACE"]) => insertion(session, tokens).await?,
        Kind::Write => return Err(Refusal::unreadable("it is no write that MySQL knows").into()),
        Kind::LockingRead => match Search::read(tokens)? {
            Some(search) => matching(session, tokens, search).await?,
            None => (Vec::new(), Work::Read),
        },
        _ => (Vec::new(), Work::Read),
    };
    let mut probes = routines::of_statement(session, tokens).await?;
    let mut reliance = Reliance::Own;
    for Target { known, effect } in targets.iter().filter(|_| *kind == Kind::Write) {
        let layout = &known.layout;
        if let Some(effect) = effect {
            effect.clone().check(session, &layout.table).await?;
        }
        let only_updates = matches!((&work, effect), (Work::Matching(_), Some(Effect::Update(_))));
        if !matches!(effect, Some(Effect::Update(columns)) if only_updates && !layout.may_move_keys(columns))
        {
            reliance = Reliance::All;
        }
        // The undo of an insert is a delete, and the other way round.
        let fires = |event: &Event| match event {
            Event::Update => effect.is_some() && (only_updates || matches!(work, Work::Insertion(_))),
            _ => !only_updates,
        };
        for trigger in layout.triggers.iter().filter(|trigger| trigger.events.iter().any(fires)) {
            if let Some(body) = &trigger.body {
                probes.extend(routines::of_trigger(session, &trigger.name, body).await?);
            }
        }
    }
    for probe in &probes {
        probe.run(session.server).await?;
    }
    if matches!(work, Work::Read) && !probes.iter().any(|probe| probe.is_call) {
        return Ok(None);
    }
    let arguments = tokens.parameters(tokens.all()).count();
    let tag = format!(" /* {} */", Layout::fingerprint(tokens.source()));
    Ok(Some(Plan { tokens: tokens.clone(), arguments, tag, probes, targets, reliance, work }))
}

async fn existing(session: &Session<'_, MySql>, name: &Name) -> Fallible<Arc<Known>> {
    let known = catalog::table(session, &session.server.resolve(name)).await?;
    Ok(known.ok_or_else(|| {
        Refusal::use_plain(format!("table {name} is temporary, so an undo could not reach it"))
    })?)
}

async fn matching(
    session: &Session<'_, MySql>,
    tokens: &Tokens,
    search: Search,
) -> Fallible<(Vec<Target>, Work)> {
    let (mut tables, mut found) = (Vec::new(), Vec::new());
    for table in search.tables(tokens) {
        let known = existing(session, &table.name).await?;
        tables.push((table, known.layout.clone()));
        found.push(known);
    }
    let plan = Matching::new(tokens, &search, &tables)?;
    let target = |target: &tutti_sql::mysql::Target| {
        let known = found.iter().find(|known| Arc::ptr_eq(&known.layout, &target.layout))?.clone();
        let effect = match plan.verb {
            Verb::Update => Some(Effect::Update(target.assigned.clone())),
            Verb::Delete => Some(Effect::Delete),
            Verb::Lock => None,
        };
        Some(Target { known, effect })
    };
    let targets: Vec<_> = plan.targets.iter().filter_map(target).collect();
    let work = if targets.is_empty() { Work::Read } else { Work::Matching(plan) };
    Ok((targets, work))
}

async fn insertion(session: &Session<'_, MySql>, tokens: &Tokens) -> Fallible<(Vec<Target>, Work)> {
    let insert = Insert::read(tokens)?;
    let known = existing(session, &insert.table).await?;
    let plan = Insertion::new(tokens, &insert, known.layout.clone())?;
    let effect = match &plan.on_conflict {
        OnConflict::Update(columns) => Some(Effect::Update(columns.clone())),
        OnConflict::Replace => Some(Effect::Delete),
        OnConflict::Fail | OnConflict::Ignore => None,
    };
    Ok((vec![Target { known, effect }], Work::Insertion(plan)))
}
