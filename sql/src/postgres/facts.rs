//! Asks the catalogue about a table, in one query.

use super::{Garbled, Home, image::Records};

/// Rows of several kinds. Each is a record whose first field names its kind.
#[derive(Debug, Default)]
pub struct Facts(Vec<(String, Vec<Option<String>>)>);

/// The fields of one row, after its kind.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fact<'a>(&'a [Option<String>]);

impl<'a> Fact<'a> {
    pub fn optional(self, at: usize) -> Option<&'a str> {
        self.0.get(at)?.as_deref()
    }

    pub fn text(self, at: usize) -> &'a str {
        self.optional(at).unwrap_or_default()
    }

    pub fn flag(self, at: usize) -> bool {
        self.text(at) == "t"
    }

    pub fn number(self, at: usize) -> i64 {
        self.text(at).parse().unwrap_or_default()
    }
}

impl Facts {
    /// Reads the rows that a query for facts returned.
    pub fn read(rows: &[String]) -> Result<Self, Garbled> {
        let fact = |row: &String| {
            let fields = Records::new(row).record()?.ok_or(Garbled)?;
            let mut fields = fields
                .into_iter()
                .map(|field| field.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
            Ok((fields.next().flatten().ok_or(Garbled)?, fields.collect()))
        };
        rows.iter().map(fact).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn of(&self, kind: &'static str) -> impl Iterator<Item = Fact<'_>> {
        self.0.iter().filter(move |(found, _)| found == kind).map(|(_, fields)| Fact(fields))
    }

    /// The facts of one kind whose first field is `id`.
    pub(super) fn about<'a>(&'a self, kind: &'static str, id: &'a str) -> impl Iterator<Item = Fact<'a>> {
        self.of(kind).filter(move |fact| fact.text(0) == id)
    }

    /// `query` as unprepared text that runs with no compiling. On a large catalogue its estimated cost would
    /// set that off, which takes far longer than the query.
    pub fn without_jit(query: &str) -> String {
        format!(
            "SELECT WHERE set_config('tutti.jit', current_setting('jit'), true) || set_config('jit', 'off', true) IS NULL; \
         {query}; SELECT WHERE set_config('jit', current_setting('tutti.jit'), true) IS NULL"
        )
    }

    /// The query that describes a table. A partition is described as its whole partitioned table.
    pub fn of_table(home: &Home, oid: u32) -> String {
        let expression = |tree: &str, table: &str| home.call("tutti_expression", &format!("{tree}, {table}"));
        format!(
            "WITH RECURSIVE
root AS (SELECT coalesce(pg_partition_root({oid}::oid)::oid, {oid}::oid) AS oid),
members AS (SELECT ARRAY(
  WITH RECURSIVE tree(oid) AS (
    SELECT oid FROM root
    UNION ALL SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
                                  WHERE inhparent = tree.oid AND relispartition)) FROM tree)
  SELECT oid FROM tree)::oid[] AS oids),
columns AS (SELECT a.* FROM root JOIN pg_attribute a ON attrelid = root.oid WHERE attnum > 0 AND NOT attisdropped),
refs AS (
  SELECT k.*, conrelid = ANY (oids) AS outgoing, confrelid = ANY (oids) AS incoming
  FROM members, pg_constraint k WHERE contype = 'f' AND conparentid = 0 AND oids && ARRAY[conrelid, confrelid]),
indexes AS (
  SELECT i.*, relname, indrelid = ANY (oids) AND NOT relispartition AS own
  FROM members, pg_index i JOIN pg_class c ON c.oid = indexrelid
  WHERE indrelid = ANY (oids || ARRAY(SELECT confrelid FROM refs)) AND (indisunique OR indisexclusion)
    AND (indrelid = ANY (oids) AND NOT relispartition OR indexrelid = ANY (ARRAY(SELECT conindid FROM refs)))),
parts AS (
  SELECT indexrelid, n, a.attname, coalesce(a.atttypid, x.atttypid) AS type, indcollation[n - 1] AS coll
  FROM indexes CROSS JOIN LATERAL unnest(ARRAY(SELECT generate_series(1, indnkeyatts))) n
  JOIN pg_attribute x ON x.attrelid = indexrelid AND x.attnum = n
  LEFT JOIN pg_attribute a ON a.attrelid = indrelid AND a.attnum = indkey[n - 1]),
types(oid, inside) AS (
  SELECT NULL::oid, ARRAY(SELECT atttypid FROM columns UNION SELECT type FROM parts)
  UNION SELECT t.oid, (
    SELECT array_remove(ARRAY[typbasetype, CASE WHEN typlen = -1 THEN typelem ELSE 0 END], 0::oid)
      || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
      || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))
  FROM types JOIN pg_type t ON t.oid = ANY (types.inside))
SELECT ROW('table', nspname, relname, relkind, relpersistence, c.oid <> {oid}::oid,
    EXISTS (SELECT FROM pg_rewrite WHERE ev_class IN (c.oid, {oid}::oid)),
    relkind = 'r' AND relhassubclass,
    row_security_active(c.oid),
    has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE'),
    has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'DELETE'),
    EXISTS (SELECT FROM members JOIN pg_class m ON m.oid = ANY (oids) WHERE m.relkind = 'f'))::text
  FROM root JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
UNION ALL (SELECT ROW('column', attname, attnum, atttypid, atttypmod, attnotnull, attgenerated <> '', attidentity,
    (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation),
    (SELECT {default} FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum),
    (SELECT format_type(oid, atttypmod) FROM pg_type
     WHERE oid = atttypid AND atttypmod >= 0 AND typnamespace = 'pg_catalog'::regnamespace))::text
  FROM columns ORDER BY attnum)
UNION ALL (SELECT ROW('own', attname)::text FROM pg_attribute
  WHERE attrelid = {oid}::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
UNION ALL SELECT ROW('type', t.oid, nspname, typname, typtype, array_to_string(inside, ' '),
    (SELECT min(o.nspname::text) FROM pg_operator JOIN pg_namespace o ON o.oid = oprnamespace
     WHERE oprname = '=' AND oprleft = t.oid AND oprright = t.oid))::text
  FROM types JOIN pg_type t USING (oid) JOIN pg_namespace n ON n.oid = typnamespace
UNION ALL (SELECT ROW('index', indexrelid, relname, own, indisprimary, indimmediate, indisexclusion,
    indnullsnotdistinct, indisvalid AND indrelid = (SELECT oid FROM root), {predicate}, {expressions})::text
  FROM indexes ORDER BY indexrelid)
UNION ALL (SELECT ROW('part', indexrelid, attname, type, nspname, collname, NOT collisdeterministic,
    (SELECT oprname <> '=' FROM pg_constraint JOIN pg_operator o ON o.oid = conexclop[n]
     WHERE conindid = indexrelid AND contype <> 'f'))::text
  FROM parts LEFT JOIN pg_collation c ON c.oid = coll LEFT JOIN pg_namespace s ON s.oid = collnamespace
  ORDER BY indexrelid, n)
UNION ALL (SELECT ROW('reference', refs.oid, conindid, outgoing, incoming, cn.nspname, c.relname, pn.nspname, p.relname,
    confdeltype, confupdtype, NOT row_security_active(c.oid) AND has_schema_privilege(cn.oid, 'USAGE')
      AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE'),
    CASE WHEN NOT convalidated AND has_table_privilege(p.oid, 'SELECT') AND NOT row_security_active(p.oid)
      THEN conname END)::text
  FROM refs
  JOIN pg_class c ON c.oid = coalesce(pg_partition_root(conrelid)::oid, conrelid)
  JOIN pg_class p ON p.oid = coalesce(pg_partition_root(confrelid)::oid, confrelid)
  JOIN pg_namespace cn ON cn.oid = c.relnamespace JOIN pg_namespace pn ON pn.oid = p.relnamespace
  ORDER BY refs.oid)
UNION ALL SELECT ROW('link', refs.oid, c.attname, p.attname)::text
  FROM refs JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = ANY (conkey)
  JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = confkey[array_position(conkey, c.attnum)]
  WHERE outgoing
UNION ALL SELECT ROW('trigger', tgname, tgtype, nspname, proname, lanname, prosrc, encode(tgargs, 'escape'),
    CASE WHEN tgqual IS NOT NULL THEN pg_get_triggerdef(t.oid) END, tgqual IS NOT NULL OR tgattr::text <> '')::text
  FROM members JOIN pg_trigger t ON tgrelid = ANY (oids) JOIN pg_proc p ON p.oid = tgfoid
  JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
  WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')
UNION ALL SELECT ROW('check', {check}, conname, NOT convalidated)::text
  FROM root JOIN pg_constraint ON conrelid = root.oid WHERE contype = 'c'
UNION ALL SELECT ROW('check', {check})::text FROM types JOIN pg_constraint ON contypid = types.oid WHERE contype = 'c'
UNION ALL SELECT ROW('check', {check})::text FROM root, members JOIN pg_constraint ON conrelid = ANY (oids)
 WHERE contype = 'c' AND conislocal AND conrelid <> root.oid
UNION ALL SELECT ROW('check', {default})::text FROM root JOIN pg_attrdef ON adrelid = {oid}::oid AND adrelid <> root.oid
UNION ALL SELECT ROW('check', {domain_default})::text FROM types JOIN pg_type USING (oid) WHERE typdefaultbin IS NOT NULL",
            default = expression("adbin", "adrelid"),
            predicate = expression("indpred", "indrelid"),
            expressions = expression("indexprs", "indrelid"),
            check = expression("conbin", "conrelid"),
            domain_default = expression("typdefaultbin", "0"),
        )
    }
}
