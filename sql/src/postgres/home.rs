//! Tutti's own tables and functions, and the schema that holds them.

use super::{own_undo::MAX_IMAGE_BYTES, quote};
use crate::rows::UNDO_FORMAT;

/// The version of the tables and functions that [`DDL`] creates.
pub const LAYOUT: i32 = 1;

/// Under these, a value has one text, and that text reads back exactly.
macro_rules! pinned_settings {
    () => {
        "SET DateStyle = 'ISO, MDY' SET TimeZone = 'UTC' SET IntervalStyle = 'postgres'
SET extra_float_digits = 3 SET bytea_output = 'hex' SET lc_monetary = 'C'
SET quote_all_identifiers = off SET search_path = pg_catalog, pg_temp"
    };
}

/// Creates Tutti's tables and functions in the current schema.
pub const DDL: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS tutti_undo (
  branch uuid NOT NULL,
  chunk integer NOT NULL,
  xid text NOT NULL,
  format integer NOT NULL,
  done boolean NOT NULL DEFAULT false,
  bytes bytea NOT NULL,
  created timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (branch, chunk)
)",
    // Records live for moments, so compressing them only costs time.
    "ALTER TABLE tutti_undo ALTER bytes SET STORAGE EXTERNAL",
    concat!(
        "CREATE OR REPLACE FUNCTION tutti_text(record) RETURNS text LANGUAGE plpgsql STABLE\n",
        pinned_settings!(),
        "\nAS 'BEGIN RETURN $1::text; END'"
    ),
    concat!(
        "CREATE OR REPLACE FUNCTION tutti_expression(pg_node_tree, oid) RETURNS text LANGUAGE sql STABLE\n",
        pinned_settings!(),
        "\nAS 'SELECT pg_get_expr($1, $2)'"
    ),
    // A hash of the versions of a table's catalogue rows. Foreign keys, in both directions, show as triggers.
    // Being volatile, it sees DDL that the calling statement had to wait for.
    "CREATE OR REPLACE FUNCTION tutti_shape(named regclass) RETURNS bigint LANGUAGE plpgsql VOLATILE STRICT
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
DECLARE
  root oid := pg_partition_root(named);
  members oid[] := ARRAY[coalesce(root, named::oid)];
  level oid[] := members;
BEGIN
  WHILE root IS NOT NULL AND level <> '{}' LOOP
    level := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (level));
    members := members || level;
  END LOOP;
  RETURN named::oid::bigint + row_security_active(named::oid)::integer + (
    SELECT sum(hashtext(id || ' ' || version)) FROM (
      SELECT oid::bigint, xmin FROM pg_class WHERE oid = members[1]
      UNION ALL SELECT attnum, xmin FROM pg_attribute WHERE attrelid = members[1] AND attnum > 0
      UNION ALL SELECT oid::bigint, xmin FROM pg_trigger WHERE tgrelid = ANY (members)
      UNION ALL SELECT indexrelid::bigint, xmin FROM pg_index WHERE indrelid = ANY (members)
      UNION ALL SELECT inhrelid::bigint, xmin FROM pg_inherits WHERE inhparent = ANY (members) AND root IS NOT NULL
    ) versions (id, version));
END $$",
    // Declared immutable so that the planner calls it, once, and again whenever DDL discards the plan. A
    // transaction-long snapshot may hide that DDL, so a plan made under one learns nothing.
    "CREATE OR REPLACE FUNCTION tutti_planned_shape(named regclass) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN current_setting('transaction_isolation') = 'read committed' THEN tutti_shape(named) END",
    // The same kind of hash, for the routines and views with these names.
    "CREATE OR REPLACE FUNCTION tutti_routines(names text[]) RETURNS bigint LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
BEGIN
  RETURN (
    SELECT coalesce(sum(hashtext(id || ' ' || version)), 0) FROM (
      SELECT oid, xmin FROM pg_proc WHERE proname = ANY (names::name[])
      UNION ALL SELECT r.oid, r.xmin FROM pg_class c JOIN pg_rewrite r ON ev_class = c.oid
        WHERE relname = ANY (names::name[])
    ) versions (id, version));
END $$",
    crate::fence::POSTGRES_DDL,
    "CREATE TABLE IF NOT EXISTS tutti_resource (
  only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
  id uuid NOT NULL,
  layout integer NOT NULL
)",
    "INSERT INTO tutti_resource (id, layout) VALUES (gen_random_uuid(), 1) ON CONFLICT DO NOTHING",
];

/// Makes the commit of this transaction wait for the disk, unless it already would.
pub(crate) const DURABLE: &str = "CASE WHEN current_setting('synchronous_commit') = 'off' \
                       THEN set_config('synchronous_commit', 'on', true) ELSE '' END";

/// The schema that holds Tutti's tables and functions.
#[derive(Debug, Clone)]
pub struct Home(String);

impl Home {
    /// Lists the schemas where this account can use Tutti's tables, the oldest first. It ignores the search
    /// path, so that every pool on a database agrees on one identity.
    pub const FIND: &str = "SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relname = 'tutti_resource' AND relpersistence = 'p'
          AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') ORDER BY c.oid";

    /// Held while the tables are created. The number spells "tutti".
    pub const CREATION_LOCK: &str = "SELECT pg_advisory_xact_lock(500186903657)";

    /// The schema with this name.
    pub fn new(schema: &str) -> Self {
        Self(quote(schema))
    }

    pub(super) fn call(&self, function: &str, arguments: &str) -> String {
        format!("{}.{function}({arguments})", self.0)
    }

    /// Reads the database's identity, and then its layout version.
    pub fn identity(&self) -> String {
        format!(
            "SELECT unnest(ARRAY[current_database() || '/' || id, layout::text]) FROM {}.tutti_resource",
            self.0
        )
    }

    /// Stores a chunk. Takes the branch, the chunk's number, the XID, the bytes, and the idle limit in ms.
    pub fn store_undo(&self) -> String {
        self.insert_undo(["$1", "$2", "$3", "$4", "$5"], "WHERE")
    }

    /// Stores the one small row of the query `images`, if it has such. Its arguments follow the `users`.
    pub(super) fn store_own_undo(&self, images: &str, users: usize) -> String {
        let [branch, xid, heading, idle_limit] = [1, 2, 3, 4].map(|n| format!("${}", users + n));
        let row = r#"min(tutti_images COLLATE "C")"#;
        self.insert_undo(
            [&branch, "0", &xid, &format!("{heading} || convert_to({row}, 'UTF8')"), &idle_limit],
            &format!("FROM {images} HAVING count(*) = 1 AND octet_length({row}) <= {MAX_IMAGE_BYTES} AND"),
        )
    }

    fn insert_undo(&self, [branch, chunk, xid, bytes, idle_limit]: [&str; 5], provided: &str) -> String {
        format!(
            "INSERT INTO {}.tutti_undo (branch, chunk, xid, format, bytes) \
             SELECT {branch}::uuid, {chunk}, {xid}, {UNDO_FORMAT}, {bytes} {provided} \
             set_config('idle_in_transaction_session_timeout', {idle_limit}, true) || {DURABLE} IS NOT NULL",
            self.0
        )
    }

    /// Starts a phase-two transaction. [`claim_undo`](Self::claim_undo) must come next.
    /// One that is `shared` by several branches soon gives up waiting for a row, since one wait holds up them all.
    pub fn undo_begin(shared: bool) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET CONSTRAINTS ALL DEFERRED; \
             SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '{}'",
            if shared { "100ms" } else { "2s" }
        )
    }

    /// The format that [`claim_undo`](Self::claim_undo) returns for a branch that never committed.
    pub const NO_FORMAT: i32 = 0;

    /// Marks an array of branches as undone, and returns the id, format and first chunk of each that was not yet.
    /// Only an insert waits for a row that is not yet committed, and it always goes through the index.
    ///
    /// It also makes the undo's other settings. They end with the transaction, so it works behind a pooler.
    /// Notices are off because sqlx logs them, and those of a user's routine may quote the restored values.
    pub fn claim_undo(&self) -> String {
        format!(
            "INSERT INTO {}.tutti_undo AS u (branch, chunk, xid, format, bytes) SELECT unnest((SELECT $1::uuid[])), 0, '', {}, '' \
             WHERE concat({DURABLE}, \
             set_config('idle_in_transaction_session_timeout', '60s', true), set_config('jit', 'off', true), \
             set_config('lc_monetary', 'C', true), set_config('xmloption', 'content', true), \
             set_config('array_nulls', 'on', true), set_config('work_mem', '32MB', true), \
             set_config('enable_seqscan', 'on', true), set_config('client_min_messages', 'error', true)) IS NOT NULL \
             ON CONFLICT (branch, chunk) DO UPDATE SET done = true WHERE NOT u.done RETURNING branch::text, format, bytes",
            self.0,
            Self::NO_FORMAT
        )
    }

    /// Reads a branch's chunks after the first.
    pub fn later_chunks(&self) -> String {
        format!(
            "SELECT bytes FROM {}.tutti_undo WHERE branch = $1::uuid AND chunk > 0 ORDER BY chunk",
            self.0
        )
    }

    /// Lists the first `limit` branches after this one: their ids, XIDs, times in milliseconds, and marks.
    pub fn list_undo(&self, after: u128, limit: usize) -> String {
        format!(
            "SELECT u.branch::text, xid, (extract(epoch FROM created) * 1000)::bigint, done::integer \
             FROM {}.tutti_undo u WHERE u.branch > '{after:032x}' AND chunk = 0 ORDER BY u.branch LIMIT {limit}",
            self.0
        )
    }

    /// Deletes the undo rows of these branches. It is unprepared text, and so one transaction.
    pub fn forget(&self, branches: impl Iterator<Item = u128>) -> String {
        format!(
            "SELECT {DURABLE}, set_config('enable_seqscan', 'off', true), \
             set_config('enable_bitmapscan', 'off', true); DELETE FROM {}.tutti_undo WHERE branch = ANY ('{{{}}}')",
            self.0,
            super::join(branches.map(|branch| format!("{branch:032x}")), ",")
        )
    }
}
