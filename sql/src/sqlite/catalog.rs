//! The queries that describe a database, and their answers as plain records.

use foldhash::HashMap;

use crate::rows::Action;

/// Six queries about the main database. The first and the last give its schema version.
pub const CATALOG_SQL: &str = "\
    PRAGMA main.schema_version;
    SELECT s.type, s.name, s.tbl_name, s.sql, t.type, t.wr, t.strict FROM main.sqlite_schema s
      LEFT JOIN (SELECT * FROM pragma_table_list WHERE schema = 'main' LIMIT -1) t ON t.name = s.name
      ORDER BY s.rowid;
    SELECT t.name, c.name, c.type, c.pk, c.\"notnull\", c.hidden
      FROM main.sqlite_schema t, pragma_table_xinfo(t.name, 'main') c
      WHERE t.type = 'table' AND t.rootpage > 0 ORDER BY c.cid;
    SELECT t.name, i.name, i.origin, x.cid, x.coll FROM main.sqlite_schema t, pragma_index_list(t.name, 'main') i,
      pragma_index_xinfo(i.name, 'main') x
      WHERE t.type = 'table' AND t.rootpage > 0 AND i.\"unique\" AND x.key ORDER BY i.name, x.seqno;
    SELECT t.name, f.seq, f.\"table\", f.\"from\", f.\"to\", f.on_delete, f.on_update
      FROM main.sqlite_schema t, pragma_foreign_key_list(t.name, 'main') f
      WHERE t.type = 'table' AND t.rootpage > 0 ORDER BY f.id, f.seq;
    PRAGMA main.schema_version";

/// One query's rows, with each value as text and NULL as nothing.
pub type Answer = Vec<Vec<String>>;

#[derive(Debug, Default)]
pub(super) struct TableInfo {
    pub name: String,
    pub sql: String,
    /// `table`, `view`, `virtual` or `shadow`.
    pub kind: String,
    pub without_rowid: bool,
    pub strict: bool,
    pub columns: Vec<ColumnInfo>,
    pub unique_indexes: Vec<IndexInfo>,
    pub references: Vec<Reference>,
    /// Each one's name and SQL, oldest first.
    pub triggers: Vec<(String, String)>,
}

#[derive(Debug)]
pub(super) struct ColumnInfo {
    pub name: String,
    pub declared_type: String,
    /// Its place in the primary key, from one; or zero.
    pub key_position: usize,
    pub nullable: bool,
    pub generated: bool,
}

#[derive(Debug)]
pub(super) struct IndexInfo {
    pub name: String,
    /// Empty for an index that a constraint made.
    pub sql: String,
    pub primary: bool,
    /// Each term's column, unless it is an expression, and its collation.
    pub terms: Vec<(Option<usize>, String)>,
}

/// A foreign key as it was declared, with names in lower case.
#[derive(Debug, Clone)]
pub(super) struct Reference {
    pub child: String,
    pub parent: String,
    pub from: Vec<String>,
    /// Empty if it means the primary key.
    pub to: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// The tables and views in the four middle answers to [`CATALOG_SQL`], by their names in lower case.
pub(super) fn tables([objects, columns, indexes, references]: &[Answer; 4]) -> HashMap<String, TableInfo> {
    let lower = |name: &String| name.to_ascii_lowercase();
    let mut tables = HashMap::<String, TableInfo>::default();
    let mut index_sql = HashMap::default();
    for row in objects {
        let [object, name, table, sql, kind, without_rowid, strict] = &row[..] else { continue };
        let table = tables.entry(lower(table)).or_default();
        match object.as_str() {
            "trigger" => table.triggers.push((name.clone(), sql.clone())),
            "index" => drop(index_sql.insert(name, sql.clone())),
            _ => {
                (table.name, table.sql, table.kind) = (name.clone(), sql.clone(), kind.clone());
                (table.without_rowid, table.strict) = (without_rowid == "1", strict == "1");
            }
        }
    }
    for row in columns {
        let [table, name, declared_type, key_position, not_null, hidden] = &row[..] else { continue };
        tables.entry(lower(table)).or_default().columns.push(ColumnInfo {
            name: name.clone(),
            declared_type: declared_type.clone(),
            key_position: key_position.parse().unwrap_or(0),
            nullable: not_null == "0",
            generated: hidden != "0",
        });
    }
    for row in indexes {
        let [table, name, origin, column, collation] = &row[..] else { continue };
        let indexes = &mut tables.entry(lower(table)).or_default().unique_indexes;
        let term = (column.parse().ok(), collation.clone());
        match indexes.last_mut().filter(|index| index.name == *name) {
            Some(index) => index.terms.push(term),
            None => indexes.push(IndexInfo {
                name: name.clone(),
                sql: index_sql.remove(name).unwrap_or_default(),
                primary: origin == "pk",
                terms: vec![term],
            }),
        }
    }
    for row in references {
        let [table, position, parent, from, to, on_delete, on_update] = &row[..] else { continue };
        let references = &mut tables.entry(lower(table)).or_default().references;
        let to = Some(lower(to)).filter(|to| !to.is_empty());
        match references.last_mut().filter(|_| position != "0") {
            Some(reference) => {
                reference.from.push(lower(from));
                reference.to.extend(to);
            }
            None => references.push(Reference {
                child: lower(table),
                parent: lower(parent),
                from: vec![lower(from)],
                to: to.into_iter().collect(),
                on_delete: Action::from_sql(on_delete),
                on_update: Action::from_sql(on_update),
            }),
        }
    }
    tables
}
