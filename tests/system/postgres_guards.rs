//! What PostgreSQL's dialect refuses, and how it notices a schema that changes under it.

use sqlx::{AssertSqlSafe, Executor, Postgres, Row};
use tutti_rm::{AtOptions, AtPool, Error};
use tutti_tests::{Kind, TestDb, TestTc, Values};
use tutti_tm::Progress;

use crate::postgres::{Rig, postgres_tests};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2);
    CREATE TABLE log (id serial PRIMARY KEY);
    CREATE FUNCTION note() RETURNS int LANGUAGE sql AS 'INSERT INTO log DEFAULT VALUES RETURNING id';
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM note(); RETURN NEW; END';";

postgres_tests! {
    async fn refuses_what_it_could_not_undo() {
        let rig = Rig::new(&format!("{TABLE}
            CREATE TABLE bare (v int UNIQUE); CREATE VIEW plain AS TABLE t; CREATE VIEW noisy AS SELECT note();
            CREATE TABLE audited (LIKE t INCLUDING ALL); CREATE TRIGGER a AFTER DELETE ON audited FOR EACH ROW EXECUTE FUNCTION audit();
            CREATE TABLE numbered (id int PRIMARY KEY DEFAULT note());
            CREATE TABLE ruled (LIKE t INCLUDING ALL); CREATE RULE r AS ON UPDATE TO ruled DO ALSO NOTIFY x;
            CREATE TABLE secret (LIKE t INCLUDING ALL); ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
            CREATE TABLE ledger (LIKE t INCLUDING ALL); REVOKE DELETE ON ledger FROM CURRENT_USER;
            CREATE TABLE sealed (LIKE t INCLUDING ALL);
            CREATE FUNCTION never() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'sealed'; END $$;
            CREATE TRIGGER s BEFORE DELETE ON sealed FOR EACH ROW EXECUTE FUNCTION never();
            CREATE TABLE always (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
            CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (parent int REFERENCES parent ON DELETE CASCADE);
            CREATE FUNCTION quiet() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN note(); END';
            CREATE FUNCTION field(t) RETURNS int RETURN note();
            CREATE FUNCTION step(int, int) RETURNS int RETURN note(); CREATE AGGREGATE total(int) (sfunc = step, stype = int);
            CREATE OPERATOR ### (function = step, leftarg = int, rightarg = int)")).await;
        rig.pool.plain().execute("CREATE TEMP TABLE scratch (id int PRIMARY KEY)").await.unwrap();
        for (sql, words) in [
            ("INSERT INTO bare VALUES (1)", "public.bare has no key"),
            ("UPDATE plain SET v = 0", "public.plain is a view"),
            ("SELECT * FROM plain FOR UPDATE", "through view public.plain"),
            ("INSERT INTO audited VALUES (1)", "trigger a of public.audited"),
            ("INSERT INTO numbered DEFAULT VALUES", "calls public.note"),
            ("UPDATE ruled SET v = 0", "public.ruled has rules"),
            ("DELETE FROM secret", "row security"),
            ("INSERT INTO ledger VALUES (1)", "grant it INSERT and DELETE"),
            ("INSERT INTO sealed VALUES (1)", "forbids deleting"),
            ("UPDATE always SET id = DEFAULT", "GENERATED ALWAYS"),
            ("DELETE FROM parent", "public.child has no key"),
            ("INSERT INTO scratch VALUES (1)", "temporary"),
            ("DELETE FROM tutti_undo", "Tutti's own"),
            ("SELECT note()", "public.note may write"),
            ("SELECT public.\"note\" ()", "public.note may write"),
            ("SELECT DISTINCT ON (1) note()", "public.note may write"),
            ("UPDATE t SET v = quiet()", "public.note may write"),
            ("TABLE noisy", "public.note may write"),
            ("SELECT t.field FROM t", "public.note may write"),
            ("SELECT total(v) FROM t", "public.note may write"),
            ("SELECT 1 ### 2", "public.note may write"),
            ("EXPLAIN ANALYZE SELECT note()", "public.note may write"),
            ("SELECT U&\"\\006eote\"()", "U&"),
            ("SELECT lo_create(0)", "lo_create"),
            ("SELECT pg_notify('a', 'b')", "pg_notify"),
            ("SET standard_conforming_strings = off", "where strings end"),
            ("SELECT * FROM (TABLE t) x FOR UPDATE", "through a subquery"),
            ("SELECT (SELECT v FROM t WHERE t.id = log.id FOR UPDATE) FROM log", "in this subquery"),
            ("(WITH w AS (DELETE FROM t RETURNING v) TABLE w) ORDER BY 1", "cannot tell which rows"),
        ] {
            rig.refuses(sql, words).await;
        }
    }

    async fn harmless_routines_run() {
        let rig = Rig::new(&format!("{TABLE} CREATE EXTENSION pgcrypto; CREATE SEQUENCE s; CREATE VIEW plain AS TABLE t;
            CREATE FUNCTION code() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN 'update ' || nextval('s'); END $$;
            CREATE TABLE coded (id text PRIMARY KEY DEFAULT code(), salt bytea DEFAULT gen_random_bytes(4), note int)")).await;
        rig.undoes("INSERT INTO coded (note) SELECT v FROM plain").await;
        let code: String = sqlx::query_scalar("SELECT code()").fetch_one(&rig.pool).await.unwrap();
        assert_eq!(code, "update 5");
    }

    async fn notices_new_and_dropped_columns() {
        let rig = Rig::new(TABLE).await;
        let writes = ["UPDATE t SET v = v + 1", "DELETE FROM t RETURNING id", "INSERT INTO t VALUES (3, 3)", "INSERT INTO t VALUES (3, 3), (4, 4)"];
        for (n, sql) in writes.into_iter().enumerate() {
            for explicit in [true, false] {
                // After five runs, the server keeps a plan.
                rig.undoes_in(sql, &[false; 7]).await;
                rig.db.execute(&format!("ALTER TABLE t ADD c{n} int DEFAULT 1; UPDATE t SET c{n} = 2")).await;
                rig.undoes_in(sql, &[explicit]).await;
                rig.db.execute(&format!("ALTER TABLE t DROP c{n}")).await;
                rig.undoes_in(sql, &[explicit]).await;
            }
        }
    }

    async fn notices_what_a_write_newly_sets_off() {
        let rig = Rig::new(&format!("{TABLE} CREATE TABLE c (id int PRIMARY KEY, t int); INSERT INTO c VALUES (1, 1);
            CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
            CREATE FUNCTION one() RETURNS int RETURN 1")).await;
        rig.undoes("UPDATE c SET t = 2").await;
        rig.undoes_in("DELETE FROM t", &[false; 7]).await;
        rig.db.execute("ALTER TABLE c ADD FOREIGN KEY (t) REFERENCES t ON DELETE CASCADE").await;
        rig.undoes("DELETE FROM t").await;
        rig.db.execute("CREATE TABLE g (id int PRIMARY KEY REFERENCES c ON DELETE CASCADE); INSERT INTO g VALUES (1)").await;
        rig.undoes("DELETE FROM t").await;

        let update = "UPDATE t SET v = v + 1";
        rig.db.execute("CREATE TRIGGER a BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()").await;
        rig.undoes_in(update, &[false; 7]).await;
        rig.db.execute("CREATE OR REPLACE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM note(); RETURN NEW; END'").await;
        rig.refuses(update, "trigger a of public.t").await;
        rig.db.execute("DROP TRIGGER a ON t").await;
        rig.undoes_in(update, &[false; 7]).await;
        rig.db.execute("CREATE TRIGGER b AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION audit()").await;
        rig.refuses(update, "trigger b of public.t").await;

        rig.pool.execute("SELECT one()").await.unwrap();
        rig.pool.execute("SELECT later()").await.unwrap_err();
        rig.db.execute("CREATE OR REPLACE FUNCTION one() RETURNS int RETURN note(); CREATE FUNCTION later() RETURNS int RETURN note()").await;
        rig.refuses("SELECT later()", "public.note").await;
        rig.refuses("SELECT one()", "public.note").await;
    }

    async fn a_new_statement_trigger_leaves_nothing_behind() {
        let rig = Rig::new(TABLE).await;
        rig.undoes("UPDATE t SET v = 0").await;
        rig.db.execute("CREATE TRIGGER b AFTER UPDATE ON t FOR EACH STATEMENT EXECUTE FUNCTION audit()").await;
        let work = async {
            let mut local = rig.pool.begin().await?;
            local.execute("SELECT 1").await?;
            Postgres::query("UPDATE t SET v = 0", &[]).execute(&mut *local).await.unwrap_err();
            local.commit().await
        };
        rig.tc.client.transaction("test", work).await.unwrap_err();
        assert_eq!(rig.db.int("SELECT count(*) FROM log").await, 0);
    }

    async fn notices_a_change_that_it_had_to_wait_for() {
        let rig = Rig::new(TABLE).await;
        rig.undoes_in("UPDATE t SET v = 0", &[false; 7]).await;
        let other = rig.db.pool::<Postgres>().await;
        let mut migration = other.begin().await.unwrap();
        migration.execute("CREATE TRIGGER b AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION audit()").await.unwrap();
        let finish = async {
            rig.someone_waits().await;
            migration.commit().await.unwrap();
        };
        tokio::join!(rig.refuses("UPDATE t SET v = 0", "trigger b"), finish);
    }

    async fn recovers_when_its_own_sql_names_what_is_gone() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, v int, code numeric UNIQUE); INSERT INTO t VALUES (1, 1, 1)").await;
        rig.undoes("UPDATE t SET v = 0").await;
        rig.db.execute("ALTER TABLE t RENAME code TO number").await;
        rig.undoes_in("UPDATE t SET v = 0", &[false]).await;
rig.db.execute("ALTER TABLE t DROP number").await;
rig.undoes_in("UPDATE t SET v = 0", &[true]).await;
        rig.db.execute("DROP TABLE t").await;
        let error = Postgres::query("UPDATE t SET v = 0", &[]).execute(&rig.pool.local()).await.unwrap_err();
        assert_eq!(error.as_database_error().unwrap().code().unwrap(), "42P01");
        rig.db.execute("CREATE TABLE t (v int, k text PRIMARY KEY); INSERT INTO t VALUES (1, 'a')").await;
        rig.undoes("UPDATE t SET v = 0").await;
    }

    async fn each_tenant_has_its_own_tables() {
        let rig = Rig::new("CREATE SCHEMA a; CREATE SCHEMA b;
            CREATE TABLE a.t (id int PRIMARY KEY, v int); CREATE TABLE b.t (v int, id int PRIMARY KEY, more text);
            INSERT INTO a.t VALUES (1, 1); INSERT INTO b.t VALUES (2, 2, 'b')").await;
        for (n, tenant) in ["a", "b", "a", "b", "b", "a"].into_iter().enumerate() {
            rig.pool.plain().execute(AssertSqlSafe(format!("SET search_path = {tenant}"))).await.unwrap();
            for sql in ["INSERT INTO t (id) VALUES (7), (8)", "UPDATE t SET v = 0 RETURNING *"] {
                rig.undoes_in(sql, &[n % 3 == 1]).await;
            }
        }
    }

    async fn an_undo_outlives_a_migration() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, v varchar(3), gone int); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)").await;
        let migration = "ALTER TABLE t ALTER id TYPE bigint, ALTER v TYPE text, DROP gone, ADD n int DEFAULT 5; ALTER TABLE t RENAME v TO w";
        let write = "WITH d AS (DELETE FROM t WHERE id = 1) UPDATE t SET v = 'x' WHERE id = 2";
        assert_eq!(rig.undo_after(write, migration).await, Progress::Done);
        assert_eq!(rig.db.rows("SELECT id, w, n FROM t ORDER BY id").await, ["1|a|5", "2|b|5"]);
        let retyped = rig.undo_after("UPDATE t SET n = 6", "ALTER TABLE t ALTER n TYPE numeric(5, 2)").await;
        assert_eq!(retyped, Progress::NeedsAttention);
    }

    async fn an_undo_does_not_cascade_to_other_peoples_rows() {
        let rig = Rig::new("CREATE EXTENSION citext; CREATE TABLE p (k citext PRIMARY KEY);
            CREATE TABLE c (id int PRIMARY KEY, k citext REFERENCES p ON DELETE CASCADE)").await;
        let progress = rig.undo_after("INSERT INTO p VALUES ('Ab')", "INSERT INTO c VALUES (1, 'aB')").await;
        assert_eq!(progress, Progress::NeedsAttention);
        assert_eq!(rig.db.int("SELECT count(*) FROM c").await, 1);
    }

    async fn a_deferred_key_must_tell_rows_apart_after_each_statement() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (1), (2)").await;
        let error = rig.pool.local().execute("UPDATE t SET id = 2 WHERE id = 1").await.unwrap_err();
        assert!(matches!(Error::of(&error), Some(Error::Refused(_))), "{error}");
    }

    async fn a_statement_may_not_refer_to_a_row_that_it_removes() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE ON UPDATE SET NULL INITIALLY DEFERRED);
            INSERT INTO t VALUES (1, NULL), (2, 1), (3, NULL)").await;
        let before = rig.db.snapshot().await;
        for sql in [
            "WITH d AS (DELETE FROM t WHERE id = 1 RETURNING id) INSERT INTO t SELECT 4, id FROM d",
            "WITH d AS (DELETE FROM t WHERE id = 1 RETURNING id) UPDATE t SET up = 2 FROM d WHERE t.id = 3",
            "UPDATE t SET id = 9, up = 3 WHERE id = 3",
        ] {
            let error = rig.tc.client.transaction("test", rig.pool.execute(sql)).await.unwrap_err();
            let error = error.body_error().unwrap().to_string();
            assert!(error.contains("that it also deletes or changes"), "{sql}: {error}");
        }
        before.assert_same(&rig.db.snapshot().await);
    }

    async fn a_key_that_rows_refer_to_may_not_pass_to_a_new_row() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE, up int REFERENCES t (code) ON DELETE CASCADE);
            INSERT INTO t VALUES (1, 9, NULL), (2, 3, 9)").await;
        let before = rig.db.snapshot().await;
        let sql = "INSERT INTO t VALUES (1, 0), (3, 9) ON CONFLICT (id) DO UPDATE SET code = 8";
        let error = rig.tc.client.transaction("test", rig.pool.execute(sql)).await.unwrap_err();
        assert!(error.to_string().contains("hands a key of public.t to another row"), "{error}");
        before.assert_same(&rig.db.snapshot().await);
    }

    async fn pools_agree_on_one_set_of_tables() {
        let (tc, db) = (TestTc::start().await, TestDb::new(Kind::Postgres).await);
        let wrap = async |options: AtOptions| options.wrap(&tc.client, db.pool::<Postgres>().await).await;
        let error = wrap(AtOptions::new().create_tables(false)).await.unwrap_err();
        assert!(error.to_string().contains("tables are missing"), "{error}");
        for pool in futures_util::future::join_all([(); 4].map(|()| wrap(AtOptions::new()))).await {
            pool.unwrap();
        }
        db.execute(&AtPool::<Postgres>::ddl().join(";")).await;
        db.execute("CREATE SCHEMA other; ALTER ROLE CURRENT_USER SET search_path = other").await;
        wrap(AtOptions::new()).await.unwrap();
        assert_eq!(db.int("SELECT count(*) FROM pg_class WHERE relname = 'tutti_resource'").await, 1);
        db.execute("UPDATE public.tutti_resource SET layout = 2").await;
        let error = wrap(AtOptions::new()).await.unwrap_err();
        assert!(error.to_string().contains("layout 2"), "{error}");
    }

    async fn a_branch_commits_durably_and_leaves_no_setting() {
        let rig = Rig::new(&format!("{TABLE}
            CREATE FUNCTION durable() RETURNS trigger LANGUAGE plpgsql
              AS $$ BEGIN ASSERT current_setting('synchronous_commit') <> 'off'; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER d AFTER UPDATE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION durable()")).await;
        let plain = rig.pool.plain();
        plain.execute("SET synchronous_commit = off").await.unwrap();
        plain.execute("UPDATE t SET v = 0").await.unwrap_err();
        let settings = async || -> String {
            let all = "SELECT string_agg(name || setting, ' ') || coalesce(current_setting('tutti.report', true), '') FROM pg_settings WHERE name !~ '^plpgsql'";
            plain.fetch_one(all).await.unwrap().get(0)
        };
        let before = settings().await;
        rig.undoes("UPDATE t SET v = 0 RETURNING v").await;
        assert_eq!(settings().await, before);
    }

    async fn notices_a_change_that_its_snapshot_hides() {
        let rig = Rig::new(&format!("{TABLE} CREATE TABLE c (id int PRIMARY KEY, t int); INSERT INTO c VALUES (1, 1)")).await;
        let before = rig.db.snapshot().await;
        for migration in ["ALTER TABLE c ADD FOREIGN KEY (t) REFERENCES t ON DELETE CASCADE", "SELECT 1"] {
            let tx = rig.tc.client.begin("test").await.unwrap();
            let work = async {
                let mut local = rig.pool.begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await?;
                local.execute("SELECT 1").await?;
                rig.db.execute(migration).await;
                local.execute("DELETE FROM t").await?;
                local.commit().await
            };
            let result = tx.scope(work).await;
            assert_eq!(result.is_ok(), migration == "SELECT 1", "{result:?}");
            assert_eq!(tx.rollback().await.progress, Progress::Done);
            before.assert_same(&rig.db.snapshot().await);
        }
    }

    async fn a_row_that_could_not_go_back_is_not_changed() {
        let rig = Rig::new(&format!("{TABLE} CREATE TABLE c (id int PRIMARY KEY, t int, v int);
            INSERT INTO c VALUES (1, 1, -1), (2, 9, 0), (3, NULL, 0), (4, 2, 0);
            ALTER TABLE c ADD CONSTRAINT positive CHECK (v >= 0) NOT VALID,
              ADD CONSTRAINT parent FOREIGN KEY (t) REFERENCES t NOT VALID")).await;
        for (sql, name) in [("UPDATE c SET v = 1", "positive"), ("DELETE FROM c WHERE id = 2", "parent")] {
            let error = rig.tc.client.transaction("test", rig.pool.execute(sql)).await.unwrap_err();
            let error = error.body_error().unwrap().to_string();
            assert!(error.contains(&format!("NOT VALID constraint {name}")), "{error}");
        }
        rig.undoes("UPDATE c SET v = 1 WHERE id > 1").await;
        rig.undoes("DELETE FROM c WHERE id > 2").await;
    }
}
