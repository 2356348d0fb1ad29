//! Decides how each kind of statement is captured.

use super::{
    direct, locking, main_table,
    reach::Reach,
    schema::Schema,
    script::{Builder, Script},
    watched,
    write::Write,
};
use crate::{
    Refusal,
    text::{Kind, Statement, Tokens},
};

/// Pragmas whose values are stored in the database, or that let a write break its rules.
const WRITING_PRAGMAS: &[&str] =
    &["application_id", "ignore_check_constraints", "schema_version", "user_version", "writable_schema"];

/// Refuses a `PRAGMA` that changes what no undo could restore.
pub fn check_pragma(tokens: &Tokens) -> Result<(), Refusal> {
    let Some((name, end)) = tokens.name(1).filter(|_| tokens.is(0, "PRAGMA")) else { return Ok(()) };
    let writes = WRITING_PRAGMAS.iter().any(|pragma| pragma.eq_ignore_ascii_case(name.last()));
    match writes && end < tokens.all().end {
        true => Err(Refusal::use_plain(format!("setting PRAGMA {name} cannot be undone"))),
        false => Ok(()),
    }
}

impl Schema {
    /// Plans a write or a locking read.
    pub fn plan(&self, statement: &Statement) -> Result<Script, Refusal> {
        let tokens = &statement.tokens;
        if statement.kind == Kind::LockingRead {
            return locking::script(self, tokens);
        }
        let (write, target) = Write::read(tokens, tokens.ctes(tokens.all()).1)
            .ok_or_else(|| Refusal::unreadable("it names no table to write"))?;
        main_table(&target.name)?;
        let reach = Reach::of(self, &write)?;
        let mut script = Builder::new(self.version, reach.writes.iter().map(|write| write.table.as_str()));
        let alone = reach.tables.first().filter(|_| !reach.spreads && reach.triggers.is_empty());
        let direct =
            alone.and_then(|own| direct::statements(tokens, &own.layout, &write, &target, &mut script));
        if direct.is_none() {
            watched::statements(tokens.text(tokens.all()), &reach.tables, &mut script);
        }
        Ok(script.finish(reach.tables.into_iter().map(|watch| watch.layout).collect(), reach.evicts))
    }
}
