//! Each way in which a row can stand in an undo's way, both kept and restored.

use tutti_tc::core::view::{
    ActionKind::{Keep, Restore},
    State::{NeedsAttention, Resolved},
};
use tutti_tests::{Driver, Kind, TestDb, on_every_database};

use super::Bank;
use crate::engine::add;

on_every_database!(
    a_row_that_somebody_changed_deleted_or_inserted,
    a_row_that_several_statements_wrote,
    a_row_whose_key_changed,
    a_row_that_other_rows_hold_in_place,
    a_row_that_is_referred_to_after_it_was_shown,
    a_kept_row_holds_its_parent,
    a_stamp_that_moves_on_spoils_no_ruling,
);
tutti_tests::on_databases!([sqlite], a_changed_row_without_a_key_can_only_be_kept);

const CARDS: &str = "CREATE TABLE cards (id BIGINT NOT NULL PRIMARY KEY, account BIGINT, \
                     FOREIGN KEY (account) REFERENCES accounts (id) ON DELETE CASCADE ON UPDATE CASCADE)";
const RESET: &str = "DELETE FROM cards; DELETE FROM accounts; \
                     INSERT INTO accounts VALUES (1, 100, 'a'), (2, 100, NULL), (3, 100, NULL); \
                     INSERT INTO cards VALUES (9, 2)";
const START: &str = "1|100|a 2|100; 9|2";

/// The branch's statements, the outside change, the rows shown, and accounts and cards after keep and after
/// restore. Account 3 is also written by each branch, and must always come back.
type Story<'a> = (&'a str, &'a str, &'a [&'a str], &'a str, Option<&'a str>);

async fn with_cards<DB: Driver>(db: TestDb) -> Bank<DB> {
    let bank = Bank::<DB>::open(db).await;
    bank.db.execute(&format!("{CARDS}; {RESET}")).await;
    bank
}

async fn tables<DB: Driver>(bank: &Bank<DB>) -> String {
    let accounts = bank.accounts().await;
    assert!(accounts.contains("3|100"), "the rest was not undone: {accounts}");
    let cards = bank.db.rows("SELECT * FROM cards ORDER BY id").await.join(" ");
    format!("{}; {cards}", accounts.replace("3|100", "").replace("  ", " ").trim())
}

async fn tell<DB: Driver>(db: TestDb, stories: &[Story<'_>]) {
    let bank = with_cards::<DB>(db).await;
    for &(ours, theirs, problems, kept, restored) in stories {
        let statements = Vec::from_iter(ours.split("; ").map(String::from).chain([add(3, 1)]));
        for (action, expected) in restored.map(|it| (Restore, it)).into_iter().chain([(Keep, kept)]) {
            bank.db.execute(RESET).await;
            let mut case = bank.crossed(&statements, theirs).await;
            let shown =
                Vec::from_iter(case.problems().iter().map(|row| row.replace(" by somebody else", "")));
            assert_eq!(shown, problems, "{ours}; then {theirs}");
            if restored.is_none() {
                assert_eq!(case.send(Restore, None).await.status(), 400);
            }
            assert_eq!(
                case.act(action).await,
                Resolved,
                "{ours}; then {theirs}: {:#?}",
                case.seen.differences
            );
            assert_eq!(tables(&bank).await, expected, "{ours}; then {theirs}; then {action}");
        }
    }
}

const INSERT_4: &str = "INSERT INTO accounts VALUES (4, 40, NULL)";
const DELETE_1: &str = "DELETE FROM accounts WHERE id = 1";

#[rustfmt::skip]
async fn a_row_that_somebody_changed_deleted_or_inserted<DB: Driver>(db: TestDb) {
    tell::<DB>(db, &[
        (&add(1, 1), "UPDATE accounts SET balance = 5, note = 'b' WHERE id = 1",
            &["accounts 1 was changed"], "1|5|b 2|100; 9|2", Some("1|100|b 2|100; 9|2")),
        (&add(1, 1), &add(1, -1), &["accounts 1 was changed"], START, Some(START)),
        // Only the columns that an update changed are recorded.
        (&add(1, 1), DELETE_1, &["accounts 1 was deleted!"], "2|100; 9|2", None),
        ("UPDATE accounts SET balance = 1, note = 'b' WHERE id = 1", DELETE_1,
            &["accounts 1 was deleted"], "2|100; 9|2", Some(START)),
        (INSERT_4, &add(4, 1), &["accounts 4 was changed"], "1|100|a 2|100 4|41; 9|2", Some(START)),
        (INSERT_4, "DELETE FROM accounts WHERE id = 4", &["accounts 4 was deleted"], START, Some(START)),
        (DELETE_1, "INSERT INTO accounts VALUES (1, 5, NULL); INSERT INTO cards VALUES (8, 1)",
            &["accounts 1 was inserted"], "1|5 2|100; 8|1 9|2", Some("1|100|a 2|100; 8|1 9|2")),
        ("DELETE FROM accounts WHERE id = 2", "INSERT INTO accounts VALUES (2, 5, 'b')",
            &["accounts 2 was inserted"], "1|100|a 2|5|b; 9|2", Some(START)),
    ]).await;
}

#[rustfmt::skip]
async fn a_row_that_several_statements_wrote<DB: Driver>(db: TestDb) {
    let replace = format!("{DELETE_1}; INSERT INTO accounts VALUES (1, 1, 'b')");
    tell::<DB>(db, &[
        (&format!("{}; {}", add(1, 1), add(1, 2)), &add(1, -2),
            &["accounts 1 was changed"], "1|101|a 2|100; 9|2", Some(START)),
        (&format!("{}; UPDATE accounts SET note = 'b' WHERE id = 1", add(1, 1)), &add(1, 5),
            &["accounts 1 was changed"], "1|106|b 2|100; 9|2", Some(START)),
        (&format!("{INSERT_4}; {}", add(4, 1)), &add(4, 1),
            &["accounts 4 was changed"], "1|100|a 2|100 4|42; 9|2", Some(START)),
        (&replace, &add(1, 1), &["accounts 1 was changed"], "1|2|b 2|100; 9|2", Some(START)),
        (&replace, DELETE_1, &["accounts 1 was deleted"], "2|100; 9|2", Some(START)),
        (&format!("{}; {DELETE_1}", add(1, 1)), "INSERT INTO accounts VALUES (1, 5, 'b')",
            &["accounts 1 was inserted"], "1|5|b 2|100; 9|2", Some(START)),
        (&format!("{INSERT_4}; DELETE FROM accounts WHERE id = 4"), INSERT_4,
            &["accounts 4 was inserted!"], "1|100|a 2|100 4|40; 9|2", None),
    ]).await;
}

#[rustfmt::skip]
async fn a_row_whose_key_changed<DB: Driver>(db: TestDb) {
    let moved = "UPDATE accounts SET id = 5, balance = 50 WHERE id = 1";
    tell::<DB>(db, &[
        (moved, &add(5, 1), &["accounts 5 was changed"], "2|100 5|51|a; 9|2", Some(START)),
        (moved, "INSERT INTO accounts VALUES (1, 7, NULL)",
            &["accounts 1 was inserted!"], "1|7 2|100 5|50|a; 9|2", None),
        (&format!("{}; UPDATE accounts SET id = 5 WHERE id = 1", add(1, 1)), &add(5, 1),
            &["accounts 5 was changed"], "2|100 5|102|a; 9|2", Some(START)),
        (&add(1, 1), "UPDATE accounts SET id = 5 WHERE id = 1", &["accounts 1 was deleted!"], "2|100 5|101|a; 9|2", None),
    ]).await;
}

#[rustfmt::skip]
async fn a_row_that_other_rows_hold_in_place<DB: Driver>(db: TestDb) {
    const REFERRED: &str = "is referred to by rows of cards that the undo would not remove!";
    const TAKEN: &str = "accounts 1 cannot have its old note back, which another row now has!";
    let take_note = "UPDATE accounts SET note = 'a' WHERE id = 2";
    tell::<DB>(db, &[
        (INSERT_4, "INSERT INTO cards VALUES (8, 4)",
            &[&format!("accounts 4 {REFERRED}")], "1|100|a 2|100 4|40; 8|4 9|2", None),
        (&format!("{INSERT_4}; INSERT INTO cards VALUES (7, 4)"), &format!("INSERT INTO cards VALUES (8, 4); {}", add(4, 1)),
            &[&format!("accounts 4 was changed, and {REFERRED}")], "1|100|a 2|100 4|41; 8|4 9|2", None),
        ("DELETE FROM cards", "DELETE FROM accounts WHERE id = 2",
            &["cards 9 would refer to a row of accounts that is not there!"], "1|100|a; ", None),
        ("UPDATE accounts SET note = 'b' WHERE id = 1", take_note, &[TAKEN], "1|100|b 2|100|a; 9|2", None),
        (DELETE_1, take_note, &[TAKEN], "2|100|a; 9|2", None),
        // The parent stays, so the child that followed it must stay too.
        ("UPDATE accounts SET id = 5 WHERE id = 2", "INSERT INTO cards VALUES (8, 5)",
            &[&format!("accounts 5 {REFERRED}"), "cards 9 would refer to a row of accounts that is not there!"],
            "1|100|a 5|100; 8|5 9|5", None),
    ]).await;
}

async fn a_row_that_is_referred_to_after_it_was_shown<DB: Driver>(db: TestDb) {
    let bank = with_cards::<DB>(db).await;
    let mut case = bank.crossed(&[INSERT_4], &add(4, 1)).await;
    assert!(case.rows()[0].restorable);
    bank.db.execute("INSERT INTO cards VALUES (8, 4)").await;
    assert_eq!(case.act(Restore).await, NeedsAttention);
    assert!(!case.rows()[0].restorable);
    assert_eq!(case.act(Keep).await, Resolved);
    assert_eq!(tables(&bank).await, "1|100|a 2|100 4|41; 8|4 9|2");
}

async fn a_kept_row_holds_its_parent<DB: Driver>(db: TestDb) {
    let bank = with_cards::<DB>(db).await;
    bank.db.execute("ALTER TABLE cards ADD COLUMN pin INT").await;
    let ours = [INSERT_4, "INSERT INTO cards VALUES (8, 4, 1)", &add(3, 1)];
    let mut case = bank.crossed(&ours, "UPDATE cards SET pin = 2").await;
    assert_eq!(case.problems(), ["cards 8 was changed by somebody else"]);
    assert_eq!(case.act(Keep).await, NeedsAttention);
    assert_eq!(
        case.problems(),
        ["accounts 4 is referred to by rows of cards that the undo would not remove!"]
    );
    assert_eq!(case.act(Keep).await, Resolved);
    assert_eq!(tables(&bank).await, "1|100|a 2|100 4|40; 8|4|2 9|2|2");
}

async fn a_stamp_that_moves_on_spoils_no_ruling<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let stamp = match bank.db.kind {
        Kind::Postgres => {
            "ALTER TABLE accounts ADD stamp timestamptz; CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN NEW.stamp = now(); RETURN NEW; END'; \
             CREATE TRIGGER stamp BEFORE UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION stamp()"
        }
        Kind::Sqlite => {
            "ALTER TABLE accounts ADD stamp; CREATE TRIGGER stamp AFTER UPDATE ON accounts BEGIN \
             UPDATE accounts SET stamp = strftime('%Y-%m-%d %H:%M:%f', 'now') WHERE id = NEW.id; END"
        }
        _ => "ALTER TABLE accounts ADD stamp TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6)",
    };
    bank.db.execute(stamp).await;
    let mut case = bank.crossed(&[add(1, 1)], &add(1, 5)).await;
    assert!(case.values("stamp")[2].is_some());
    bank.db.execute("UPDATE accounts SET note = 'theirs' WHERE id = 1").await;
    assert_eq!(case.act(Restore).await, Resolved);
    assert_eq!(bank.accounts().await, "1|100|theirs 2|100 3|100");
}

async fn a_changed_row_without_a_key_can_only_be_kept<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    bank.db.execute("CREATE TABLE log (line TEXT); INSERT INTO log VALUES ('old'), ('other')").await;
    let ours = ["UPDATE log SET line = 'ours'", "INSERT INTO log VALUES ('new')"];
    let mut case = bank.crossed(&ours, "UPDATE log SET line = 'theirs' WHERE rowid <> 2").await;
    assert_eq!(case.problems(), [1, 3].map(|id| format!("log {id},theirs was changed by somebody else!")));
    assert_eq!(case.values("line"), ["old", "ours", "theirs"].map(Some));
    assert_eq!(case.act(Keep).await, Resolved);
    assert_eq!(bank.db.rows("SELECT line FROM log ORDER BY rowid").await, ["theirs", "other", "theirs"]);
}
