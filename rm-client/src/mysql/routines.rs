//! Finds the stored functions and views that a statement uses, and asks the server whether they write.

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::MySql;
use tutti_sql::{Refusal, mysql::Suspect, text::Tokens};

use super::{
    Server,
    plan::own_error,
    wire::{literal, number},
};
use crate::dialect::{Fallible, Session};

const NO_SUCH_FUNCTION: u16 = 1305;
const NO_RIGHT_TO_EXECUTE: u16 = 1370;
const READ_ONLY: u16 = 1792;
/// More names than a schema has; text that makes up new ones cannot grow the map without end.
const MAX_NAMES: usize = 50_000;

/// For each name that has been met, whether it is a stored function's or a view's.
#[derive(Default)]
pub(super) struct Routines(Mutex<HashMap<Suspect, bool>>);

/// A stored function or a view.
pub(super) struct Probe {
    pub is_call: bool,
    subject: String,
    sql: String,
}

impl Probe {
    fn new(server: &Server, suspect: &Suspect, user: &str) -> Self {
        let is_call = suspect.arguments.is_some();
        let subject = format!("{} {}{user}", if is_call { "function" } else { "view" }, suspect.name);
        Self { is_call, subject, sql: suspect.probe(&server.quoted(&server.resolve(&suspect.name))) }
    }

    /// Refuses it if it may write.
    pub async fn run(&self, server: &Server) -> Fallible<()> {
        let Err(error) = server.observe(&self.sql).await else { return Ok(()) };
        let (problem, remedy) = match number(&error) {
            Some(READ_ONLY) => {
                ("may write or lock rows", "do that in statements of their own, or use `pool.plain()`")
            }
            Some(NO_RIGHT_TO_EXECUTE) => ("cannot be checked for writes", "grant the account EXECUTE on it"),
            // It cannot run, and the statement will say so.
            Some(NO_SUCH_FUNCTION | 1142 | 1146 | 1318 | 1356) => return Ok(()),
            _ => return Err(error.into()),
        };
        Err(Refusal::new(format!("{} {problem}", self.subject), remedy).into())
    }
}

/// Whether `suspect` is a stored function or a view; `None` if nothing has its name.
async fn look_up(session: &Session<'_, MySql>, suspect: &Suspect) -> sqlx::Result<Option<bool>> {
    let name = session.server.resolve(&suspect.name);
    if suspect.arguments.is_none() {
        return session.server.is_view(&name).await;
    }
    let (database, function) = (literal(session.server.database_of(&name)), literal(&name.name));
    let sql = format!(
        "SELECT 1 FROM information_schema.routines \
         WHERE routine_schema = {database} AND routine_name = {function} AND routine_type = 'FUNCTION'"
    );
    Ok(session.server.observe(&sql).await?.iter().flatten().next().map(|_| true))
}

/// The stored functions and views of the user's statement.
pub(super) async fn of_statement(session: &mut Session<'_, MySql>, tokens: &Tokens) -> Fallible<Vec<Probe>> {
    let (mut probes, mut is_valid) = (Vec::new(), false);
    let Routines(names) = &session.catalog.routines;
    for suspect in Suspect::all(tokens) {
        let remembered = names.lock().get(&suspect).copied();
        let found = if remembered.is_some() { remembered } else { look_up(session, &suspect).await? };
        // An unknown name is the server's own only if the statement is valid. Else it may yet be created.
        if found.is_none() && !std::mem::replace(&mut is_valid, true) {
            own_error(session, tokens).await?;
        }
        probes.extend((found == Some(true)).then(|| Probe::new(session.server, &suspect, "")));
        let mut names = names.lock();
        if names.len() < MAX_NAMES {
            names.insert(suspect, found == Some(true));
        }
    }
    Ok(probes)
}

/// The stored functions and views of a trigger's body.
pub(super) async fn of_trigger(
    session: &Session<'_, MySql>,
    name: &str,
    body: &Tokens,
) -> Fallible<Vec<Probe>> {
    let mut probes = Vec::new();
    for suspect in Suspect::all(body) {
        let mut found = look_up(session, &suspect).await?;
        // A trigger runs with its definer's rights, so it may call what the account cannot see.
        if found.is_none() && suspect.arguments.is_some() {
            let name = suspect.name.to_string();
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let error =
                if is_word { session.server.observe(&suspect.probe(&name)).await.err() } else { None };
            if let Some(error) = error.as_ref().filter(|error| number(error).is_none()) {
                return Err(sqlx::Error::Protocol(error.to_string()).into());
            }
            let is_unknown =
                matches!(error.as_ref().and_then(number), Some(NO_SUCH_FUNCTION | NO_RIGHT_TO_EXECUTE));
            found = Some(!is_word || is_unknown);
        }
        let user = format!(", which trigger {name} uses,");
        probes.extend((found == Some(true)).then(|| Probe::new(session.server, &suspect, &user)));
    }
    Ok(probes)
}
