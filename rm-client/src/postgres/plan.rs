//! Decides how a statement is run, and keeps its rewritten forms.

use std::sync::{Arc, OnceLock, atomic::AtomicBool};

use foldhash::HashMap;
use parking_lot::Mutex;
use tutti_sql::{
    Refusal,
    postgres::{Capture, Guard, Outline, RETURNS_OLD_ROWS, Relation, Rewritten, Routines, Verdict, Watch},
    rows::{Event, Table},
    text::{Kind, Name, Statement, TokenKind, Tokens},
};

use super::{Session, catalog};
use crate::{cascade::Effect, dialect::Fallible};

/// How to run one statement.
pub struct Plan(pub(super) Way);

pub(super) enum Way {
    /// It only reads, as long as the routines that it calls stay as they are.
    Read(Guard),
    /// The server should reject it, in its own words. If it does not: this refusal, or else the schema changed.
    Reject(Option<Refusal>),
    Rows(Rows),
}

/// A statement that writes or locks rows.
pub(super) struct Rows {
    pub outline: Arc<Outline>,
    watch: Watch,
    pub first: Arc<Bound>,
    /// The same statement where its names mean other tables, by their numbers.
    others: Mutex<HashMap<Vec<u32>, Arc<Bound>>>,
    /// It failed in a way that a schema change would explain.
    pub suspect: AtomicBool,
}

/// One way in which a write may set off foreign keys.
pub(super) struct Spread {
    pub relation: Arc<Relation>,
    pub effect: Effect,
    /// Finds the rows that it will probably start from.
    pub forecast: Option<Arc<str>>,
}

/// A statement on particular tables.
pub(super) struct Bound {
    pub capture: Capture,
    /// After a schema change, it neither writes nor ends the local transaction with an error.
    pub fails_softly: bool,
    /// What it may do that foreign keys carry to other rows.
    pub spreading: Vec<Spread>,
    /// Chooses its rows beforehand, so that a cascade can be followed.
    pub pin: Option<Arc<str>>,
    /// Made at the first run, since the names of its columns may depend on its arguments' types.
    /// The first has whole images, and the second sparse ones.
    pub rewritten: [OnceLock<Rewritten>; 2],
}

pub(super) async fn plan(session: &mut Session<'_>, statement: &Statement) -> Fallible<Option<Plan>> {
    let tokens = &statement.tokens;
    check_spelling(tokens)?;
    if statement.kind == Kind::Session && !tokens.is(0, "EXPLAIN") {
        return Ok(None);
    }
    let casts = [(Name(vec![Routines::CASTS.to_owned()]), false)];
    if let Verdict::Writes(routine) = catalog::judge(session, &casts).await? {
        let cause = format!("a cast calls {routine}, which may write, and any statement may run a cast");
        return Err(Refusal::new(cause, "drop the cast, and call the function by name").into());
    }
    let watch = match catalog::judge(session, &Routines::named_in(tokens)).await? {
        Verdict::Harmless(watch) => watch,
        Verdict::Writes(routine) => {
            let cause = format!("{routine} may write, or have other effects that cannot be undone");
            return Err(Refusal::new(
                cause,
                "do its work in statements of your own, or call it on `pool.plain()`",
            )
            .into());
        }
        Verdict::Unknown(_) => return Err(crate::dialect::Failure::Stale),
    };
    if matches!(statement.kind, Kind::Read | Kind::Session) {
        return Ok(watch.has_routines.then(|| Plan(Way::Read(Guard::new(watch)))));
    }
    let outline = match Outline::read(tokens)? {
        Some(outline) if session.server.version < RETURNS_OLD_ROWS => outline.without_merge()?,
        outline => outline,
    };
    let Some(outline) = outline else {
        let cause = "Tutti cannot tell which rows this statement writes";
        let remedy =
            "use INSERT, UPDATE or DELETE, at the top of the statement or in its outermost WITH list";
        return Ok(Some(Plan(Way::Reject(Some(Refusal::new(cause, remedy))))));
    };
    let mut relations = Vec::new();
    for spelled in &outline.tables {
        let Some(relation) = catalog::by_spelling(session, spelled).await? else {
            return Ok(Some(Plan(Way::Reject(None))));
        };
        relations.push(relation);
    }
    let outline = Arc::new(outline);
    let first = Bound::new(session, &outline, relations, &watch).await?;
    Ok(Some(Plan(Way::Rows(Rows {
        outline,
        watch,
        first,
        others: Mutex::default(),
        suspect: AtomicBool::new(false),
    }))))
}

/// Refuses what would make Tutti and the server read text differently.
fn check_spelling(tokens: &Tokens) -> Result<(), Refusal> {
    for at in tokens.all() {
        if tokens.kind(at + 2) == Some(TokenKind::Quoted)
            && tokens.text(at..at + 2).eq_ignore_ascii_case("U&")
        {
            return Err(Refusal::new("a name is spelled with U&\"…\"", "write its characters as they are"));
        }
        let spells =
            |at: usize, word: &str| tokens.token(at).trim_matches(['"', '\'']).eq_ignore_ascii_case(word);
        let sets = |setting: &str| {
            spells(at, setting) && (tokens.is(0, "SET") || tokens.is(at.wrapping_sub(2), "SET_CONFIG ("))
        };
        let sets_names =
            tokens.is_any(at, &["SET NAMES", "LOCAL NAMES", "SESSION NAMES"]) && tokens.is(0, "SET");
        if (sets("client_encoding") || sets_names) && !spells(at + 2, "UTF8") && !spells(at + 2, "UTF-8") {
            return Err(Refusal::new(
                "another client_encoding would garble the rows' images",
                "leave it at UTF8",
            ));
        }
        if sets("standard_conforming_strings") {
            let cause = "standard_conforming_strings changes where strings end";
            return Err(Refusal::new(cause, "set it for every connection, before the pool is wrapped"));
        }
    }
    Ok(())
}

impl Rows {
    /// The statement for the tables that were just seen.
    pub async fn bind(&self, session: &mut Session<'_>, seen: Vec<(u32, i64)>) -> Fallible<Arc<Bound>> {
        let mut relations = Vec::new();
        for &(oid, shape) in &seen {
            relations.push(catalog::by_number(session, oid, shape).await?);
        }
        let numbers: Vec<_> = seen.into_iter().map(|(oid, _)| oid).collect();
        if self.first.capture.relations.iter().map(|relation| &relation.oid).eq(&numbers) {
            return Ok(self.first.clone());
        }
        if let Some(bound) = self.others.lock().get(&numbers) {
            return Ok(bound.clone());
        }
        let bound = Bound::new(session, &self.outline, relations, &self.watch).await?;
        Ok(self.others.lock().entry(numbers).or_insert(bound).clone())
    }
}

impl Bound {
    async fn new(
        session: &mut Session<'_>,
        outline: &Arc<Outline>,
        relations: Vec<Arc<Relation>>,
        watch: &Watch,
    ) -> Fallible<Arc<Self>> {
        let server = session.server;
        let capture = Capture::new(&server.home, server.version, outline.clone(), relations, watch)?;
        let mut spreading = Vec::new();
        for part in capture.parts.iter().filter(|part| !part.relation.table.referrers.is_empty()) {
            // `assigned` already has what the triggers assign.
            let table = Arc::new(Table { has_triggers: false, ..Table::clone(&part.relation.table) });
            let effects =
                [(Event::Delete, Effect::Delete), (Event::Update, Effect::Update(part.assigned.clone()))];
            for (event, effect) in effects {
                if part.events.contains(&event) && effect.cascades(&table) {
                    effect.clone().check(session, &table).await?;
                    outline.check_targets_are_visible()?;
                    let forecast = capture.forecast(part).map(Arc::from);
                    spreading.push(Spread { relation: part.relation.clone(), effect, forecast });
                }
            }
        }
        let pin = capture.pin().filter(|_| !spreading.is_empty()).map(Arc::from);
        let fails_softly = capture.is_gated() && !capture.names_columns();
        Ok(Arc::new(Self { capture, fails_softly, spreading, pin, rewritten: Default::default() }))
    }
}
