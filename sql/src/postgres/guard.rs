//! Checks, inside a statement or before it, that the schema is the one that was planned for.

use super::{Facts, Home, Relation, Watch, image::FROZEN, join, literal, text_array};

const IS_FROZEN: &str = "current_setting('transaction_isolation') IN ('repeatable read', 'serializable')";

/// What a plan relies on.
#[derive(Debug, Clone, Default)]
pub struct Guard {
    tables: Vec<String>,
    watch: Watch,
}

impl Guard {
    /// Relies on some routines and views.
    pub fn new(watch: Watch) -> Self {
        Self { tables: Vec::new(), watch }
    }

    /// Relies on `spelled` naming `relation`, as that was read.
    pub(super) fn add(&mut self, home: &Home, spelled: &str, relation: &Relation) {
        let named = format!("{}::regclass", literal(spelled));
        let now = home.call("tutti_shape", &named);
        // DDL on one partition does not discard every plan that writes to it.
        let shape = match relation.is_partitioned {
            true => now,
            false => format!("coalesce({}, {now})", home.call("tutti_planned_shape", &named)),
        };
        let condition = format!("{shape} = {}", relation.shape);
        if !self.tables.contains(&condition) {
            self.tables.push(condition);
        }
    }

    /// Relies on what the triggers and defaults of `relation` call.
    pub fn add_triggers(&mut self, relation: &Relation) {
        self.watch.extend(&relation.triggers.watch);
    }

    fn routines(&self, home: &Home) -> Option<String> {
        let names = &self.watch.names;
        let now = home.call("tutti_routines", &text_array(names.keys()));
        (!names.is_empty()).then(|| format!("{now} = {}", names.values().sum::<i64>()))
    }

    /// A query of a `WITH` list, after which [`HOLDS`](Self::HOLDS) can be used.
    pub(super) fn query(&self, home: &Home) -> String {
        let conditions = self.tables.iter().cloned().chain(self.routines(home)).chain(["true".to_owned()]);
        format!(
            "tutti_guard AS MATERIALIZED (SELECT ({}) IS TRUE AS holds, CASE WHEN {IS_FROZEN} THEN '{FROZEN}' ELSE '' END AS mark)",
            join(conditions, " AND ")
        )
    }

    /// The server evaluates this once, before it reads any row that it is a condition on.
    pub(super) const HOLDS: &str = "(SELECT holds FROM tutti_guard)";

    /// What to add to a report, to tell how far the guard could see.
    pub(super) const MARK: &str = "(SELECT mark FROM tutti_guard)";

    /// A query of its own, for [`Sighting::read`], on what `spelled` names now and on the routines.
    pub fn look(&self, home: &Home, spelled: &[String]) -> String {
        format!(
            "SELECT ROW('routines', {}, {IS_FROZEN})::text UNION ALL (SELECT ROW('table', named::oid, {}, \
             EXISTS (SELECT FROM pg_trigger WHERE tgrelid = named AND tgtype & 1 = 0) \
             OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = named))::text \
             FROM unnest({}) WITH ORDINALITY names (spelled, n), to_regclass(spelled) named ORDER BY n)",
            self.routines(home).as_deref().unwrap_or("true"),
            home.call("tutti_shape", "named"),
            text_array(spelled)
        )
    }
}

/// What a look at the schema saw.
#[derive(Debug, Clone, Default)]
pub struct Sighting {
    /// The routines are as they were.
    pub routines_hold: bool,
    /// It could not see a change made since the transaction began.
    pub frozen: bool,
    /// The number and the shape of each table, if it exists.
    pub tables: Vec<Option<(u32, i64)>>,
    /// A statement on one of them may have an effect though it changes no row.
    pub acts_on_no_rows: bool,
}

impl Sighting {
    /// Reads what [`Guard::look`] returned.
    pub fn read(facts: &Facts) -> Self {
        let tables = facts
            .of("table")
            .map(|table| table.optional(1).map(|_| (table.number(0) as u32, table.number(1))));
        Self {
            routines_hold: facts.of("routines").any(|routines| routines.flag(0)),
            frozen: facts.of("routines").any(|routines| routines.flag(1)),
            tables: tables.collect(),
            acts_on_no_rows: facts.of("table").any(|table| table.flag(2)),
        }
    }
}
