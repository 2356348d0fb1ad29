//! Says what would be refused, without running anything.

use std::fmt;

use tutti_sql::{
    Refusal,
    rows::{Event, Table},
    text::{Flavor, Kind},
};

use crate::{AtDatabase, AtPool, Error, resource::Schema};

/// A kind of write that a table cannot take through an [`AtPool`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The table.
    pub table: String,
    /// `INSERT`, `UPDATE` or `DELETE`.
    pub verb: &'static str,
    /// Why, and what to do.
    pub refusal: Refusal,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}: {}", self.verb, self.table, self.refusal)
    }
}

impl<DB: AtDatabase> AtPool<DB> {
    /// Why `sql` would be refused on today's schema, if it would. Nothing runs, and no coordinator is asked.
    ///
    /// It cannot foresee what depends on the rows, such as the size limits. A statement that the database
    /// itself would reject may pass, or give the database's error.
    pub async fn check_statement(&self, sql: &str) -> sqlx::Result<Option<Refusal>> {
        let mut conn = self.plain().acquire().await?;
        self.foresee(&mut conn, &Schema::empty(), sql).await
    }

    /// Checks a plain `INSERT`, `UPDATE` and `DELETE` on every table, and lists those that would be refused.
    pub async fn check_tables(&self) -> sqlx::Result<Vec<Finding>> {
        let (resource, schema) = (self.resource(), Schema::empty());
        let mut conn = self.plain().acquire().await?;
        let mut names = DB::tables(&mut conn).await?;
        names.retain(|name| !tutti_sql::OWN_TABLES.contains(&name.name.as_str()));
        names.sort();
        let mut findings = Vec::new();
        for name in names {
            let table = DB::table(&mut resource.session(&mut conn, &schema), &name).await?;
            for (event, verb) in Event::ALL.into_iter().zip(["INSERT", "UPDATE", "DELETE"]) {
                let sql = match &table {
                    Some(table) => plain_write(table, event, resource.flavor()),
                    // It cannot even be described, and any write will say why.
                    None => format!("DELETE FROM {}", name.quoted(resource.flavor())),
                };
                let refusal = match table.as_ref().and_then(|table| table.allows(event).err()) {
                    None => self.foresee(&mut conn, &schema, &sql).await?,
                    refusal => refusal,
                };
                findings.extend(refusal.map(|refusal| Finding { table: name.to_string(), verb, refusal }));
            }
        }
        Ok(findings)
    }

    async fn foresee(
        &self,
        conn: &mut DB::Connection,
        schema: &Schema<DB>,
        sql: &str,
    ) -> sqlx::Result<Option<Refusal>> {
        let resource = self.resource();
        let planning = async {
            for statement in
                resource.read(sql)?.iter().filter(|statement| !matches!(statement.kind, Kind::Control(_)))
            {
                let plan = DB::plan(&mut resource.session(conn, schema), statement).await?;
                if let Some(refusal) = plan.as_ref().and_then(DB::deferred_refusal) {
                    return Ok(Some(refusal));
                }
            }
            Ok(None)
        };
        planning.await.or_else(|error| match Error::of(&error) {
            Some(Error::Refused(refusal)) => Ok(Some(refusal.clone())),
            _ => Err(error),
        })
    }
}

/// The simplest statement that does `event` to whole rows of `table`.
fn plain_write(table: &Table, event: Event, flavor: Flavor) -> String {
    let name = table.name.quoted(flavor);
    let quoted = |at: usize| flavor.quote(&table.columns[at].name);
    match event {
        Event::Insert => {
            let columns: Vec<_> = table.stored_columns().map(quoted).collect();
            let argument = |n| if flavor == Flavor::Postgres { format!("${n}") } else { "?".to_owned() };
            let values: Vec<_> = (1..=columns.len()).map(argument).collect();
            format!("INSERT INTO {name} ({}) VALUES ({})", columns.join(", "), values.join(", "))
        }
        Event::Update => {
            let mut columns: Vec<_> =
                table.stored_columns().filter(|at| !table.identity.columns.contains(at)).collect();
            if columns.is_empty() {
                columns.clone_from(&table.identity.columns);
            }
            let set: Vec<_> =
                columns.into_iter().map(quoted).map(|column| format!("{column} = {column}")).collect();
            format!("UPDATE {name} SET {}", set.join(", "))
        }
        Event::Delete => format!("DELETE FROM {name}"),
    }
}
