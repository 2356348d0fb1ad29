//! A table as the engine sees it, with the expressions that read an image of its rows.

use sha2::{Digest, Sha256};

use super::{
    Suspect,
    definition::{Definition, Index, Part, Trigger, USE_PLAIN},
    encoding::{Collation, Encoding, Length, OVERSIZED},
    json,
};
use crate::{
    Refusal,
    rows::{Change, Column, Event, ForeignKey, Image, Key, Referrer, Role, Table, TableName},
    text::{Flavor, Span, Splice, TokenKind, Tokens},
};

/// Marks where a table's alias goes in an expression. No name can hold it.
const QUALIFIER: &str = "\0";

/// What the server says of one table.
#[derive(Debug, Clone, Default)]
pub struct Description {
    /// The pool's database.
    pub home: String,
    /// The table. Its schema is empty if it is in the pool's database.
    pub name: TableName,
    /// What `SHOW CREATE TABLE` prints when no `sql_mode` alters it.
    pub definition: String,
    /// The collation of each string column.
    pub collations: Vec<(String, Collation)>,
    /// Its triggers.
    pub triggers: Vec<Trigger>,
    /// The foreign keys that refer to it, each with the columns referred to. Their `key` is not set.
    pub referrers: Vec<(Referrer, Vec<String>)>,
}

/// A table, and how to read its rows.
#[derive(Debug)]
pub struct Layout {
    /// What the engine needs.
    pub table: std::sync::Arc<Table>,
    /// Its name as SQL, with its database.
    pub quoted: String,
    /// Its triggers.
    pub triggers: Vec<Trigger>,
    pub(super) definition: Definition,
    /// An expression for each position of an image.
    reads: Vec<String>,
}

impl Layout {
    /// Works out a table's keys, roles and obstacles.
    pub fn new(description: Description) -> Result<Self, Refusal> {
        let Description { home, name, definition, collations, triggers, referrers } = description;
        let definition = Definition::read(&definition, &collations)?;
        let reads = definition.fields.iter().map(|field| field.encoding.read(&marked(&field.name))).collect();
        let database = if name.schema.is_empty() { &home } else { &name.schema };
        let quoted = TableName { schema: database.clone(), name: name.name.clone() }.quoted(Flavor::MySql);
        let mut layout = Self { table: Default::default(), quoted, triggers, definition, reads };
        let mut table = Table { name, has_triggers: !layout.triggers.is_empty(), ..Table::default() };
        table.columns = layout.columns();
        layout.add_keys(&mut table);
        for (mut referrer, names) in referrers {
            let columns = names.iter().map(|name| layout.definition.position(name));
            let Some(columns) = columns.collect::<Option<Vec<_>>>() else { continue };
            referrer.key = key_name(&names);
            if table.key(&referrer.key).is_none() {
                let parts = layout.parts(&columns);
                table.keys.push(Key { name: referrer.key.clone(), columns, parts, nulls_collide: false });
            }
            table.referrers.push(referrer);
        }
        for reference in layout.definition.references.clone() {
            let schema = match reference.parent.schema {
                schema if schema.is_empty() => table.name.schema.clone(),
                schema if schema == home => String::new(),
                schema => schema,
            };
            table.foreign_keys.push(ForeignKey {
                parts: layout.parts(&reference.columns),
                columns: reference.columns,
                parent: TableName { schema, name: reference.parent.name },
                parent_key: key_name(&reference.parent_columns),
                on_delete: reference.on_delete,
                on_update: reference.on_update,
            });
        }
        table.obstacles = layout.obstacles(&table.name);
        layout.table = table.into();
        Ok(layout)
    }

    fn columns(&self) -> Vec<Column> {
        // What only an insert sets is data from then on.
        let updating = self.triggers.iter().filter(|trigger| trigger.events.contains(&Event::Update));
        let stamps = updating.flat_map(|trigger| &trigger.routine.stamps);
        let stamps: Vec<_> = stamps.filter_map(|name| self.definition.position(name)).collect();
        let column = |(at, field): (usize, &super::definition::Field)| Column {
            name: field.name.clone(),
            id: 0,
            encoding: field.encoding.name(),
            role: match field.generated {
                Some(_) => Role::Generated,
                None if field.on_update || stamps.contains(&at) => Role::Stamped,
                None => Role::Data,
            },
        };
        self.definition.fields.iter().enumerate().map(column).collect()
    }

    fn add_keys(&mut self, table: &mut Table) {
        let mut indexes: Vec<_> = self.unique_indexes().cloned().collect();
        indexes.sort_by(|a, b| (a.name != "PRIMARY", &a.name).cmp(&(b.name != "PRIMARY", &b.name)));
        for index in indexes {
            let key = self.key(&index);
            let is_required = |&at: &usize| !self.definition.fields[at].nullable;
            let identifies = !key.columns.is_empty() && key.columns.iter().all(is_required);
            if table.identity.columns.is_empty() && (identifies || index.name == "PRIMARY") {
                table.identity = key;
            } else if table.key(&key.name).is_none() {
                table.keys.push(key);
            }
        }
    }

    fn key(&mut self, index: &Index) -> Key {
        let (mut names, mut parts) = (Vec::new(), Vec::new());
        for part in &index.parts {
            match part {
                Part::Column { at, prefix } => {
                    let name = &self.definition.fields[*at].name;
                    names.push(prefix.map_or_else(|| name.clone(), |length| format!("{name}({length})")));
                    parts.push(self.part(*at, *prefix));
                }
                Part::Expression(expression) => {
                    names.push(format!("({})", index.name));
                    let value = mark_columns(expression);
                    parts.push(self.probe(format!(
                        "IF(CHARSET({value}) = 'binary', CAST({value} AS BINARY), WEIGHT_STRING(RTRIM({value})))"
                    )));
                }
            }
        }
        Key {
            name: key_name(&names),
            columns: index.columns().unwrap_or_default(),
            parts,
            nulls_collide: false,
        }
    }

    fn parts(&mut self, columns: &[usize]) -> Vec<usize> {
        columns.iter().map(|&at| self.part(at, None)).collect()
    }

    fn part(&mut self, at: usize, prefix: Option<u32>) -> usize {
        let field = &self.definition.fields[at];
        field.encoding.probe(&marked(&field.name), prefix).map_or(at, |probe| self.probe(probe))
    }

    fn probe(&mut self, expression: String) -> usize {
        self.reads.iter().position(|read| *read == expression).unwrap_or_else(|| {
            self.reads.push(expression);
            self.reads.len() - 1
        })
    }

    fn obstacles(&self, name: &TableName) -> Vec<(Event, Refusal)> {
        let flaw = if !name.schema.is_empty() {
            Some(("is outside the pool's database".into(), "write it through a pool for its own database"))
        } else if crate::OWN_TABLES.contains(&name.name.as_str()) {
            Some(("belongs to Tutti".into(), USE_PLAIN))
        } else {
            self.definition.flaw.clone()
        };
        let flaw = flaw.map(|(what, remedy)| Refusal::new(format!("table {name} {what}"), remedy));
        let mut obstacles: Vec<_> =
            flaw.iter().flat_map(|flaw| Event::ALL.map(|on| (on, flaw.clone()))).collect();
        for trigger in self.triggers.iter().filter(|trigger| trigger.routine.writes) {
            let refusal = Refusal::new(
                format!("trigger {} on table {name} may write other rows", trigger.name),
                "move that work into the application, or write the table on `pool.plain()`",
            );
            obstacles.extend(trigger.events.iter().map(|&event| (event, refusal.clone())));
        }
        obstacles
    }

    /// Refuses `event` unless both it and its undo can be done exactly.
    pub fn allows(&self, event: Event) -> Result<(), Refusal> {
        self.table.allows(event)?;
        let inserting = self.triggers.iter().filter(|trigger| trigger.events.contains(&Event::Insert));
        for trigger in inserting.filter(|_| event == Event::Delete) {
            let mut stamps =
                trigger.routine.overwritten.iter().filter_map(|name| self.definition.position(name));
            if stamps.any(|at| self.table.identity.columns.contains(&at)) {
                return Err(Refusal::new(
                    format!(
                        "trigger {} would give a restored row of {} a new key",
                        trigger.name, self.table.name
                    ),
                    "have it set the key only when that is NULL, or use a column default",
                ));
            }
        }
        Ok(())
    }

    /// The name of a trigger that may reject or alter what is written in an `event`, other than by stamping it.
    pub fn censor(&self, event: Event) -> Option<&str> {
        let censors = |trigger: &&Trigger| {
            let is_stamp = |name: &String| {
                self.definition.position(name).is_some_and(|at| self.table.columns[at].role == Role::Stamped)
            };
            let signals = |body: &Tokens| {
                let has = |words: &[&str]| body.all().any(|at| body.is_any(at, words));
                // A function may signal for it.
                has(&["SIGNAL", "RESIGNAL"])
                    || (has(&["OLD"]) && Suspect::all(body).iter().any(|name| name.arguments.is_some()))
            };
            trigger.events.contains(&event)
                && (trigger.assigned().any(|name| !is_stamp(&name))
                    || trigger.body.as_ref().is_some_and(signals))
        };
        self.triggers.iter().find(censors).map(|trigger| trigger.name.as_str())
    }

    /// Whether a trigger may alter a row that is inserted.
    pub fn alters_inserts(&self) -> bool {
        self.triggers
            .iter()
            .any(|trigger| trigger.events.contains(&Event::Insert) && trigger.assigned().next().is_some())
    }

    /// Refuses a change that an undo could not take back exactly.
    pub fn check(&self, change: &Change) -> Result<(), Refusal> {
        for at in self.table.stored_columns().filter(|&at| self.is_long(at)) {
            let refusal = |what: &str, remedy: &str| {
                let column = &self.table.columns[at].name;
                Err(Refusal::new(format!("column {column} of {} holds {what}", self.table.name), remedy))
            };
            if change.images().any(|image| image[at].as_deref() == Some(OVERSIZED.as_bytes())) {
                return refusal("a value longer than max_allowed_packet", "raise that setting");
            }
            if change.before.as_ref().is_some_and(|before| !self.can_write(before, at))
                && change.alters(&[at])
            {
                return refusal(
                    "JSON with a binary scalar that SQL cannot rebuild",
                    "convert BIT and BLOB values to numbers or text before putting them in JSON",
                );
            }
        }
        Ok(())
    }

    /// Whether every value of `image` can be written back.
    pub fn can_restore(&self, image: &Image) -> bool {
        self.table.stored_columns().all(|at| self.can_write(image, at))
    }

    fn can_write(&self, image: &Image, at: usize) -> bool {
        let rebuilds = |value: &[u8]| json::is_plain(value) || json::rebuild(value, "").is_some();
        *self.encoding(at) != Encoding::Json || image[at].as_deref().is_none_or(rebuilds)
    }

    fn is_long(&self, at: usize) -> bool {
        matches!(self.encoding(at), Encoding::Json | Encoding::Text { length: Length::Long, .. })
    }

    /// How many values an image has.
    pub fn width(&self) -> usize {
        self.reads.len()
    }

    /// A select list for an image of the table that goes by `handle`.
    pub fn image(&self, handle: &str) -> String {
        self.list(handle, |_| true)
    }

    /// As [`image`](Self::image), with NULL for the `omitted` columns, which are in order.
    pub(super) fn image_without(&self, handle: &str, omitted: &[usize]) -> String {
        self.list(handle, |at| omitted.binary_search(&at).is_err())
    }

    /// The same, for the user's own conditions. It still names every column, or an index might cover the query, and
    /// the server would then scan and lock other rows than the write does.
    pub(super) fn image_naming_all(&self, handle: &str, omitted: &[usize]) -> String {
        self.list_with(handle, |at, read| match omitted.binary_search(&at) {
            Ok(_) => format!("IF(FALSE AND {read} IS NULL, 0, NULL)"),
            Err(_) => read.to_owned(),
        })
    }

    /// The columns that an update with this `SET` list need not image. Each choice of them takes a prepared
    /// statement of its own on every connection, so there are none unless they may be large.
    pub(super) fn untouched(&self, tokens: &Tokens, list: Span) -> Vec<usize> {
        const WORTH_OMITTING: u32 = 256;
        let size = |&at: &usize| match self.encoding(at) {
            Encoding::Text { length, .. } | Encoding::Binary(length) => match *length {
                Length::Fixed(size) | Length::UpTo(size) => size,
                Length::Long => WORTH_OMITTING,
            },
            Encoding::Json => WORTH_OMITTING,
            _ => 16,
        };
        let untouched = self.table.untouched(tokens, list, |name| self.definition.position(name));
        if untouched.iter().map(size).sum::<u32>() < WORTH_OMITTING { Vec::new() } else { untouched }
    }

    /// As [`image`](Self::image), with NULL for all but the identity.
    pub(super) fn identity_image(&self, handle: &str) -> String {
        let Key { columns, parts, .. } = &self.table.identity;
        self.list(handle, |at| columns.contains(&at) || parts.contains(&at))
    }

    fn list(&self, handle: &str, wanted: impl Fn(usize) -> bool) -> String {
        self.list_with(handle, |at, read| if wanted(at) { read } else { "NULL" }.to_owned())
    }

    fn list_with(&self, handle: &str, spell: impl Fn(usize, &str) -> String) -> String {
        // Without an alias, the server would send each expression's text as its name.
        let item = |(at, read): (usize, &String)| format!("{} AS ''", spell(at, read));
        let list = self.reads.iter().enumerate().map(item).collect::<Vec<_>>().join(", ");
        list.replace(QUALIFIER, &format!("{handle}."))
    }

    /// A short text that differs whenever `facts` about the table do.
    pub fn fingerprint(facts: &str) -> String {
        hex::encode(&Sha256::digest(facts)[..12])
    }

    pub(super) fn encoding(&self, at: usize) -> &Encoding {
        &self.definition.fields[at].encoding
    }

    pub(super) fn column(&self, at: usize) -> String {
        Flavor::MySql.quote(&self.definition.fields[at].name)
    }

    pub(super) fn unique_indexes(&self) -> impl Iterator<Item = &Index> {
        self.definition.indexes.iter().filter(|index| index.unique)
    }

    /// The AUTO_INCREMENT column.
    pub fn counter(&self) -> Option<usize> {
        self.definition.fields.iter().position(|field| field.auto_increment)
    }

    /// The columns that may get a value which the statement does not give them, when it assigns to `assigned`.
    pub(super) fn side_effects(&self, event: Event, assigned: &[usize]) -> Vec<usize> {
        let triggers = self.triggers.iter().filter(|trigger| trigger.events.contains(&event));
        let mut columns: Vec<_> =
            triggers.flat_map(Trigger::assigned).filter_map(|name| self.definition.position(&name)).collect();
        for (at, field) in self.definition.fields.iter().enumerate() {
            let changes =
                |input: &usize| event == Event::Insert || assigned.contains(input) || columns.contains(input);
            let follows =
                field.generated.as_ref().is_some_and(|sql| self.definition.inputs(sql).iter().any(changes));
            if follows || (field.on_update && event == Event::Update) {
                columns.push(at);
            }
        }
        columns
    }

    /// Whether assigning to `assigned` may change an indexed column, as any that a foreign key refers to is.
    pub fn may_move_keys(&self, assigned: &[usize]) -> bool {
        let others = self.side_effects(Event::Update, assigned);
        let moves = |part: &Part| matches!(part, Part::Column { at, .. } if assigned.contains(at) || others.contains(at));
        self.definition.indexes.iter().any(|index| index.parts.iter().any(moves))
    }
}

fn marked(column: &str) -> String {
    format!("{QUALIFIER}{}", Flavor::MySql.quote(column))
}

/// The server quotes every column of an expression that it prints.
fn mark_columns(expression: &str) -> String {
    let Ok(tokens) = Tokens::read(expression, Flavor::MySql.syntax()) else { return expression.to_owned() };
    let mut splice = Splice::new(&tokens);
    for at in tokens.all().filter(|&at| tokens.kind(at) == Some(TokenKind::Quoted)) {
        splice.replace(at..at + 1, format!("{QUALIFIER}{}", tokens.token(at)));
    }
    splice.render(tokens.all())
}

/// A child knows only the columns that it refers to, so those name a key.
fn key_name(columns: &[String]) -> String {
    columns.join(",").to_lowercase()
}
