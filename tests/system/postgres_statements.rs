//! Each kind of PostgreSQL statement does what it does on plain sqlx, and is undone exactly.

use tutti_tests::Arg;

use crate::postgres::{Rig, exact, exact_with, postgres_tests};

const SHOP: &str = "CREATE TYPE size AS (w int, unit text);
    CREATE TABLE t (id serial PRIMARY KEY, name text UNIQUE, n int DEFAULT 7 CHECK (n < 1000), tags int[], s size, d date);
    CREATE TABLE u (id int PRIMARY KEY, t int REFERENCES t, n int);
    INSERT INTO t (name, n) VALUES ('a', 1), ('b', 2), ('c', 3), ('d', 4); INSERT INTO u VALUES (1, 1, 10), (2, 1, 10), (3, 2, 30)";

postgres_tests! {
    async fn inserts() {
        exact_with(SHOP, &[
            "INSERT INTO t (n, name) VALUES (?, ?)",
            "INSERT INTO t VALUES (50, 'lit', '5', '{1}', '(1,m)', '2020-01-02')",
            "INSERT INTO t (name, n, s) VALUES ('row', NULL, ROW(1, 'm')) RETURNING id",
            "INSERT INTO t (id, name, s) VALUES (DEFAULT, 'default', (2, 'm')) RETURNING *",
            "INSERT INTO t (tags[2], s.w) VALUES ('1', '2')",
            "INSERT INTO t (n) VALUES (?), (2) RETURNING n + 1, 'x', t.id, (SELECT count(*) FROM u)",
            "INSERT INTO t (name, d) SELECT name || '2', '2020-01-02' FROM t WHERE id < 3 ORDER BY id",
            "INSERT INTO t (n) (SELECT n FROM u WHERE false)",
            "INSERT INTO u WITH w AS (SELECT 9) SELECT * FROM w",
            "INSERT INTO t DEFAULT VALUES",
        ], &[Arg::Int(5), Arg::Text("it's")]).await;
    }

    async fn updates_and_deletes() {
        exact_with(SHOP, &[
            "UPDATE t SET n = n + ? WHERE name = ? OR id = 4",
            "UPDATE t SET n = n WHERE id = 1",
            "UPDATE t SET n = 0 WHERE false",
            "UPDATE t SET d = '2020-01-02' WHERE id = 1",
            "UPDATE t SET d = NULL, n=-1 WHERE id = 2",
            "UPDATE t SET n = DEFAULT WHERE id = 3",
            "UPDATE t SET s = (1, 'm') WHERE id = 1",
            "UPDATE t SET tags[1] = '4', s.w = 3",
            "UPDATE t SET (n, d) = (SELECT max(n), NULL::date FROM u) WHERE id = 4 RETURNING n * ?",
            "UPDATE t x SET n = x.n + u.n FROM u WHERE u.t = x.id AND x.n IS DISTINCT FROM 0 RETURNING x.id, u.n",
            "UPDATE t SET n = v.n FROM (VALUES (1, 5), (2, 6)) v (id, n) WHERE t.id = v.id RETURNING *",
            "UPDATE t SET id = id + 10 WHERE id = (SELECT nextval('t_id_seq') - 1)",
            "UPDATE t SET n = 9 WHERE id IN (SELECT id FROM t ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED)",
            "DELETE FROM u USING t WHERE t.id = u.t AND t.name = 'b' RETURNING u.*, t.name",
            "DELETE FROM u WHERE id = 99 RETURNING id",
            "DELETE FROM u",
        ], &[Arg::Int(5), Arg::Text("b")]).await;
    }

    async fn errors_are_the_servers_own() {
        exact(SHOP, &[
            "UPDATE t SET n = 2 WHERE id = 1",
            "!UPDATE t SET n = 1000", "!INSERT INTO t (name) VALUES ('a')", "!DELETE FROM t", "!UPDATE t SET nope = 1",
            "!UPDATE nope SET n = 1", "!UPDATE t n = 1", "!DELETE t", "!UPDATE t SET n = 1 WHERE", "!INSERT INTO t VALUES ()",
            "!UPDATE t SET n = 1 RETURNING nope + 1", "!UPDATE t SET n = 1 / 0", "!UPDATE t SET n = 'x'", "!SELECT nope()",
            "!SELECT count(*) FROM t FOR UPDATE", "!INSERT INTO t (n) VALUES (1, 2)", "!UPDATE t SET n = 1 RETURNING",
            "!DELETE FROM u WHERE id = 1 LIMIT 1", "!UPDATE t SET",
            "UPDATE t SET n = 3 WHERE id = 1",
        ]).await;
    }

    async fn upserts() {
        exact_with(SHOP, &[
            "INSERT INTO t (n, name) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET n = t.n + excluded.n",
            "INSERT INTO t AS x (name, n) VALUES ('a', 9), ('new', 1), ('b', 0), ('newer', 1) ON CONFLICT (name) \
             DO UPDATE SET n = excluded.n WHERE excluded.n > x.n RETURNING name, n",
            "INSERT INTO t (name) VALUES ('a'), ('e'), ('e') ON CONFLICT DO NOTHING",
            "INSERT INTO t (name) VALUES ('a') ON CONFLICT (name) DO NOTHING RETURNING id",
            "INSERT INTO t (id, name) SELECT id, 'u' || id FROM u ON CONFLICT ON CONSTRAINT t_pkey DO UPDATE SET name = excluded.name",
            "INSERT INTO t SELECT nextval('t_id_seq'), name FROM t ORDER BY id ON CONFLICT DO NOTHING",
            "INSERT INTO t (name) VALUES ('d') ON CONFLICT (name) DO UPDATE SET id = 99",
            "INSERT INTO t DEFAULT VALUES ON CONFLICT DO NOTHING",
            "!INSERT INTO t (name) VALUES ('d'), ('d') ON CONFLICT (name) DO UPDATE SET n = 1",
        ], &[Arg::Int(5), Arg::Text("c")]).await;
    }

    async fn writes_in_a_with_list() {
        exact_with(SHOP, &[
            "WITH gone AS (DELETE FROM u WHERE id < ? RETURNING *), kept (k) AS (INSERT INTO t (n) SELECT n FROM gone RETURNING id + 1) \
             SELECT k, k, 'x' FROM kept ORDER BY 1 DESC",
            "WITH a AS (UPDATE t SET n = 50 WHERE id = 1) UPDATE t SET n = 60 WHERE id < 3",
            "WITH a AS (UPDATE t SET n = n + 1), b AS (UPDATE t SET n = n + 2) SELECT 1 WHERE false",
            "WITH p AS (INSERT INTO t (name) VALUES ('p') RETURNING id) INSERT INTO u SELECT 7, id FROM p RETURNING t",
            "WITH RECURSIVE r (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 3) UPDATE t SET n = 0 FROM r WHERE id = i",
            "WITH gone AS (DELETE FROM t WHERE id = 4 RETURNING id, name) INSERT INTO t (id, name, n) SELECT *, 99 FROM gone ON CONFLICT DO NOTHING",
            "WITH next AS (SELECT id FROM t ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) UPDATE t SET n = 8 FROM next WHERE t.id = next.id RETURNING t.*",
            "(WITH a AS (WITH b AS (SELECT 3 AS id) DELETE FROM u USING b WHERE u.id = b.id RETURNING u.n) TABLE a)",
        ], &[Arg::Int(3)]).await;
    }

    async fn merges() {
        exact_with(SHOP, &[
            "MERGE INTO t USING (VALUES ('a', 3), ('c', -3), ('d', 0), ('x', 6), ('y', -1)) AS v (name, n) ON t.name = v.name \
             WHEN MATCHED AND t.n + v.n = 0 THEN DELETE WHEN MATCHED AND v.n = 0 THEN DO NOTHING \
             WHEN MATCHED THEN UPDATE SET n = CASE WHEN v.n > 0 THEN t.n + v.n END \
             WHEN NOT MATCHED AND n > 0 THEN INSERT (id, name, n, d) VALUES (DEFAULT, name, n, '2020-01-02')",
            "WITH s AS (SELECT ?::int AS id) MERGE INTO u x USING s ON x.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id, NULL, DEFAULT)",
            "MERGE INTO t USING u ON t.id = u.id WHEN MATCHED THEN UPDATE SET n = u.n WHEN NOT MATCHED THEN INSERT DEFAULT VALUES",
            "MERGE INTO t USING u JOIN u w ON w.id = u.id + 1 ON t.id = u.id WHEN MATCHED THEN UPDATE SET n = w.id",
            "MERGE INTO t USING u ON false WHEN MATCHED THEN DO NOTHING",
            "!MERGE INTO t USING u ON t.id = u.t WHEN MATCHED THEN UPDATE SET n = u.id",
        ], &[Arg::Int(8)]).await;
        if Rig::new("").await.version().await >= 18 {
            exact(SHOP, &[
                "MERGE INTO u USING (SELECT 1 AS id) s ON u.id = s.id WHEN MATCHED THEN UPDATE SET n = 0 \
                 WHEN NOT MATCHED BY SOURCE THEN DELETE RETURNING merge_action(), old.n, new.n, *",
                "UPDATE t SET n = 5 RETURNING WITH (OLD AS was) was.n, n",
                "UPDATE t old SET n = 6 RETURNING WITH (NEW AS now) old.n, now.n",
            ]).await;
        }
    }

    async fn locking_reads() {
        exact_with(SHOP, &[
            "SELECT n, id FROM t WHERE id < ? ORDER BY 2 DESC FOR UPDATE",
            "SELECT * FROM t ORDER BY name DESC FOR NO KEY UPDATE SKIP LOCKED LIMIT 2",
            "SELECT FROM t FOR KEY SHARE",
            "SELECT t.id, u.id, u.n + 1 FROM t LEFT JOIN u ON u.t = t.id ORDER BY 1, 2 FOR SHARE OF t NOWAIT",
            "SELECT * FROM t JOIN u USING (id), generate_series(1, 1) ORDER BY id FOR UPDATE",
            "SELECT sum(n) FROM (SELECT n FROM t FOR UPDATE) locked",
            "SELECT EXISTS (SELECT 1 FROM t WHERE t.id = ? FOR UPDATE)",
            "WITH w AS (SELECT id, n * 2 FROM t WHERE id = 1 FOR UPDATE) SELECT * FROM w, u WHERE u.t = w.id ORDER BY u.id FOR UPDATE",
            "UPDATE u SET n = (SELECT n FROM t WHERE id = 2 FOR SHARE)",
            "INSERT INTO u SELECT id + 10, id, n FROM t FOR SHARE",
            "SELECT id FROM t WHERE false FOR UPDATE",
        ], &[Arg::Int(3)]).await;
    }

    async fn unique_values_go_back_in_order() {
        let setup = "CREATE TABLE t (id int PRIMARY KEY, rank int UNIQUE, lane int UNIQUE DEFERRABLE, word text);
            CREATE UNIQUE INDEX ON t (lower(word)) WHERE rank > -9;
            INSERT INTO t SELECT n, n, n, repeat('A', n) FROM generate_series(1, 300) n; ANALYZE t";
        let rig = Rig::new(setup).await;
        for set in ["rank = rank - 1", "id = id - 1", "lane = 301 - lane", "word = substr(word, 2)"] {
            // The statement itself succeeds only if it meets the rows in this order.
            rig.db.execute("CLUSTER t USING t_pkey").await;
            rig.undoes_in(&format!("UPDATE t SET {set}"), &[false]).await;
        }
        exact("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3); ANALYZE t", &["UPDATE t SET id = id - 1"]).await;
        exact("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')", &["UPDATE t SET id = 3 - id"]).await;
    }

    async fn cascades() {
        let setup = "CREATE TABLE tree (id int PRIMARY KEY, up bigint REFERENCES tree ON DELETE CASCADE ON UPDATE CASCADE, code text UNIQUE);
            CREATE TABLE pins (id int PRIMARY KEY, tree int DEFAULT 1 REFERENCES tree ON DELETE SET DEFAULT ON UPDATE SET NULL,
              code varchar(5) REFERENCES tree (code) ON DELETE SET NULL ON UPDATE CASCADE);
            CREATE TABLE leaves (tree int REFERENCES tree ON DELETE CASCADE ON UPDATE CASCADE, n int, PRIMARY KEY (tree, n));
            CREATE TABLE veins (tree int, n int, PRIMARY KEY (tree, n), FOREIGN KEY (tree, n) REFERENCES leaves ON DELETE CASCADE ON UPDATE CASCADE);
            INSERT INTO tree VALUES (1, NULL, 'a'), (3, 3, 'b'), (4, 3, 'c'), (5, 4, 'd'), (9, NULL, 'e');
            INSERT INTO pins VALUES (1, 5, 'd'), (2, 4, 'a'), (3, 3, 'b'), (4, 9, 'e');
            INSERT INTO leaves SELECT id, id FROM tree; INSERT INTO veins TABLE leaves";
        for statements in [
            &["DELETE FROM tree WHERE id = 3 RETURNING code"][..],
            &["DELETE FROM tree WHERE id > 1", "DELETE FROM tree WHERE false"],
            &["UPDATE tree SET id = id - 1 WHERE id > 1"],
            &["UPDATE tree SET id = id + 100, code = code || '!' WHERE id > 1", "UPDATE tree SET id = id"],
            &["DELETE FROM tree USING pins WHERE pins.tree = tree.id AND pins.id = 2 RETURNING pins.id"],
            &["INSERT INTO tree VALUES (4, 1, 'z'), (20, 1, 'y') ON CONFLICT (id) DO UPDATE SET code = excluded.code"],
            &["WITH a AS (DELETE FROM tree WHERE id = 9), b AS (UPDATE pins SET id = id + 10) UPDATE tree SET id = 6 WHERE id = 5"],
            &["MERGE INTO tree USING (VALUES (4), (9)) v (id) ON tree.id = v.id WHEN MATCHED AND v.id = 4 THEN DELETE WHEN MATCHED THEN UPDATE SET id = 10"],
        ] {
            exact(setup, statements).await;
        }
        Rig::new(setup).await.undoes("DELETE FROM tree WHERE id IN (SELECT id FROM tree WHERE id > 1 ORDER BY random() LIMIT 1)").await;
    }

    async fn statements_that_are_rewritten_alike_keep_their_own_arguments() {
        let setup = "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE, v int);
            INSERT INTO t SELECT generate_series(1, 4)";
        exact_with(setup, &[
            "DELETE FROM t WHERE id = ?", "DELETE FROM t WHERE id = 2",
            "UPDATE t SET id = 3 + ? WHERE id = 9", "UPDATE t SET id = 5 WHERE id = 9",
            "INSERT INTO t (id, v) VALUES (3, ?) ON CONFLICT DO NOTHING", "INSERT INTO t (id, v) VALUES (3, 0) ON CONFLICT DO NOTHING",
        ], &[Arg::Int(1)]).await;
    }

    async fn a_cascade_leaves_no_gap_in_a_sequence() {
        let setup = "CREATE TABLE p (id serial PRIMARY KEY, code text UNIQUE); INSERT INTO p (code) VALUES ('a'), ('b'), ('c'), ('d');
            CREATE TABLE c (id int PRIMARY KEY, code text REFERENCES p (code) ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO c TABLE p";
        exact(setup, &[
            "WITH n AS (SELECT 1 AS id), gone AS (DELETE FROM p USING n WHERE p.id = n.id RETURNING code) INSERT INTO p (code) SELECT code || '!' FROM gone",
            "INSERT INTO p (code) VALUES ('b'), ('new') ON CONFLICT (code) DO UPDATE SET code = 'moved'",
            "MERGE INTO p USING (VALUES ('c'), ('x')) v (code) ON p.code = v.code WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (code) VALUES (v.code)",
            "WITH first AS (DELETE FROM c WHERE id = 2 RETURNING id) DELETE FROM p USING first WHERE p.id = first.id + 2",
        ]).await;
    }

    async fn every_column_may_be_set_as_one_row() {
        exact("CREATE TABLE t (id int PRIMARY KEY, d date); INSERT INTO t VALUES (1, NULL), (2, '2020-01-02')", &[
            "UPDATE t SET (id, d) = (SELECT t.id + 10, max(d) FROM t x)",
            "UPDATE t SET (d) = (SELECT d FROM t WHERE false) WHERE id = 11",
            "UPDATE t SET (d, id) = ('2021-03-04', id + 10)",
            "UPDATE t SET (d, id) = ROW(DEFAULT, 5) WHERE id = 21",
            "!UPDATE t SET (id, d) = (SELECT id, d FROM t)",
        ]).await;
    }

    async fn references_in_a_cycle() {
        let setup = "CREATE TABLE t (id int PRIMARY KEY, next int NOT NULL REFERENCES t ON DELETE RESTRICT); INSERT INTO t VALUES (1, 2), (2, 1)";
        exact(setup, &["INSERT INTO t VALUES (3, 4), (4, 3)", "DELETE FROM t WHERE id < 3"]).await;
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, next int NOT NULL REFERENCES t DEFERRABLE)").await;
        let tx = rig.tc.client.begin("test").await.unwrap();
        let text = "SET CONSTRAINTS ALL DEFERRED; INSERT INTO t VALUES (1, 2); INSERT INTO t VALUES (2, 1)";
        tx.scope(sqlx::raw_sql(text).execute(&rig.pool)).await.unwrap();
        assert_eq!(tx.rollback().await.progress, tutti_tm::Progress::Done);
        assert_eq!(rig.db.int("SELECT count(*) FROM t").await, 0);
    }

    async fn triggers_that_shape_their_own_row() {
        let setup = "CREATE TABLE t (id int PRIMARY KEY, v text, born int, size int);
            INSERT INTO t VALUES (1, 'a', 1, 1), (2, 'b', 2, 1), (3, 'c', 3, 1);
            CREATE FUNCTION born() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.born := 99; RETURN NEW; END';
            CREATE FUNCTION size() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.size := length(NEW.v); RETURN NEW; END';
            CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION born();
            CREATE TRIGGER b BEFORE INSERT OR UPDATE ON t FOR EACH ROW WHEN (NEW.id > 0) EXECUTE FUNCTION size();
            CREATE TRIGGER z BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()";
        exact(setup, &[
            "INSERT INTO t VALUES (1, 'a'), (4, 'four'), (2, 'two') ON CONFLICT (id) DO UPDATE SET v = excluded.v",
            "UPDATE t SET v = 'a'",
            "DELETE FROM t WHERE id = 3",
        ]).await;
    }

    async fn what_a_trigger_overwrites_only_sometimes_is_put_back() {
        let rig = Rig::new("CREATE SCHEMA s; SET search_path = s;
            CREATE TABLE t (id int PRIMARY KEY, price int, approved bool, seen bool, created timestamptz);
            INSERT INTO t VALUES (1, 1, true, true, '2020-01-02');
            CREATE FUNCTION no() RETURNS bool RETURN false;
            CREATE FUNCTION reset() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.approved := no(); RETURN NEW; END';
            CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              IF TG_OP = 'INSERT' THEN NEW.created := now(); ELSIF NEW.price <> OLD.price THEN NEW.seen := false; END IF;
              RETURN NEW; END $$;
            CREATE TRIGGER a BEFORE UPDATE OF price ON t FOR EACH ROW EXECUTE FUNCTION reset();
            CREATE TRIGGER b BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION mark()").await;
        sqlx::raw_sql("SET search_path = s").execute(rig.pool.plain()).await.unwrap();
        rig.undoes("UPDATE t SET price = 2").await;
        rig.undoes("DELETE FROM t").await;
    }

    async fn stamps_are_stamped_again() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, v text, version int, words tsvector);
            INSERT INTO t VALUES (1, 'old', 1, to_tsvector('simple', 'old'));
            CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.version = NEW.version + 1; RETURN NEW; END';
            CREATE TRIGGER a BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump();
            CREATE TRIGGER b BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', v)").await;
        assert_eq!(rig.undo_after("UPDATE t SET v = 'new'", "SELECT 1").await, tutti_tm::Progress::Done);
        assert_eq!(rig.db.rows("TABLE t").await, ["1|old|2|'old':1"]);
    }

    async fn what_version_18_adds() {
        if Rig::new("").await.version().await < 18 {
            return exact(SHOP, &["DELETE FROM u", "!UPDATE t SET n = 1 RETURNING old.n", "!MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE RETURNING old.n"]).await;
        }
        let setup = "CREATE EXTENSION btree_gist;
            CREATE TABLE t (id int, days daterange, n int, twice int GENERATED ALWAYS AS (n * 2), PRIMARY KEY (id, days WITHOUT OVERLAPS));
            INSERT INTO t VALUES (1, '[2020-01-01,2020-02-01)', 1), (1, '[2020-02-01,)', 2)";
        exact(setup, &["UPDATE t SET n = n + 1 RETURNING twice", "DELETE FROM t WHERE n = 3", "UPDATE t SET days = '[2020-01-01,)'"]).await;
    }

    async fn many_rows_with_other_keys() {
        let rig = Rig::new("CREATE TABLE t (k varchar(40) COLLATE \"C\" PRIMARY KEY); INSERT INTO t SELECT md5(n::text) FROM generate_series(1, 200) n;
            CREATE TABLE u (id uuid PRIMARY KEY, k varchar REFERENCES t ON DELETE CASCADE); INSERT INTO u SELECT k::uuid, k FROM t;
            CREATE TABLE wide (id bigint PRIMARY KEY); INSERT INTO wide SELECT n::bigint * n * n * n * n FROM generate_series(1, 200) n;
            CREATE TABLE narrow (id int PRIMARY KEY REFERENCES wide ON DELETE CASCADE); INSERT INTO narrow VALUES (32)").await;
        rig.undoes("DELETE FROM t").await;
        rig.undoes("DELETE FROM wide").await;
    }

    async fn many_rows() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t SELECT n, n FROM generate_series(1, 20000) n;
            CREATE TABLE c (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE); INSERT INTO c SELECT id FROM t").await;
        for sql in ["UPDATE t SET v = v - 1 RETURNING id", "DELETE FROM t", "INSERT INTO t SELECT id + 10000 FROM t ON CONFLICT DO NOTHING"] {
            rig.undoes_in(sql, &[false]).await;
        }
    }
}
