use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{locks::lock_key, *};

/// A table whose first column is its key. A `*` marks a generated column and a `~` a stamped one; a
/// number after `#` is an id, and a word after `:` an encoding.
fn table(columns: &str) -> Table {
    let column = |spec: &str| {
        let (spec, encoding) = spec.split_once(':').unwrap_or((spec, ""));
        let (name, id) = spec.split_once('#').unwrap_or((spec, "0"));
        let role = match &name[..1] {
            "*" => Role::Generated,
            "~" => Role::Stamped,
            _ => Role::Data,
        };
        Column { name: name.into(), id: id.parse().unwrap(), encoding: encoding.into(), role }
    };
    let columns = columns.split(' ').map(column).collect();
    Table { name: TableName::bare("t"), columns, identity: key("pk", 0), ..Table::default() }
}

fn key(name: &str, at: usize) -> Key {
    Key { name: name.into(), columns: vec![at], parts: vec![at], nulls_collide: false }
}

/// Values between spaces, with `-` for NULL; nothing is no row.
fn row(values: &str) -> Option<Image> {
    let value = |text: &str| (text != "-").then(|| Bytes::from(text.to_owned()));
    (!values.is_empty()).then(|| values.split(' ').map(value).collect())
}

fn change((before, after): (&str, &str)) -> Change {
    Change { before: row(before), after: row(after) }
}

fn changes(table: Table, rows: &[(&str, &str)]) -> Changes {
    Changes { table: Arc::new(table), rows: rows.iter().copied().map(change).collect() }
}

/// Stores `changes`, reads them back, and plans their undo on the table and the rows as they are `now`.
fn undo(changes: Changes, now: Table, rows: &[Image]) -> Result<Restoration, Obstacle> {
    let record = UndoRecord { steps: RecordedStep::new(&[changes]).into_iter().collect() };
    let read = UndoRecord::from_bytes(UNDO_FORMAT, record.to_bytes().into()).unwrap();
    assert_eq!(read, record);
    let undo = TableUndo::new(&read.steps[0].tables[0], Arc::new(now))?;
    let keys = undo.keys();
    let named = rows.iter().filter(|image| keys.contains(&pick(image, &undo.table().identity.columns)));
    undo.plan(named.cloned().collect())
}

fn undo_one(then: &str, written: (&str, &str), now: &str, found: &str) -> Result<Vec<Change>, String> {
    let found: Vec<_> = found.split(", ").filter_map(row).collect();
    let restoration = undo(changes(table(then), &[written]), table(now), &found);
    restoration.map(|restoration| restoration.rows).map_err(|obstacle| obstacle.cause)
}

fn locks(changes: &Changes) -> Vec<String> {
    let mut locks = Locks::default();
    locks.add(changes);
    let mut again = locks.clone();
    again.merge(locks);
    let spell = |(space, keys): (LockSpace, Vec<String>)| {
        format!(
            "{}/{}{} {}",
            space.table,
            space.space,
            if space.shared { " shared" } else { "" },
            keys.join(" ")
        )
    };
    again.into_sets().map(spell).collect()
}

#[test]
fn rows_unique_values_and_parents_are_locked() {
    let mut described = table("id email owner");
    described.keys.push(key("email", 1));
    let (parent, parent_key) = (TableName::bare("p"), "pk".to_owned());
    let reference =
        ForeignKey { columns: vec![2], parts: vec![2], parent, parent_key, ..ForeignKey::default() };
    described.foreign_keys.push(reference);
    for (written, expected) in [
        (("1 a 7", "1 a 7"), &["t/ 1"][..]),
        (("1 a 7", "2 a 7"), &["t/ 1 2"]),
        (("1 a 7", "1 b 8"), &["p/pk shared 7 8", "t/ 1", "t/email a b"]),
        (("", "1 - -"), &["t/ 1"]),
        (("1 a 7", ""), &["p/pk shared 7", "t/ 1", "t/email a"]),
    ] {
        assert_eq!(locks(&changes(described.clone(), &[written])), expected);
    }
    described.keys[0].nulls_collide = true;
    described.referrers.push(Referrer { key: "pk".into(), ..Referrer::default() });
    assert_eq!(locks(&changes(described.clone(), &[("", "1 - -")])), ["t/ 1", "t/email \\N", "t/pk 1"]);
    assert_eq!(locks(&changes(described, &[("1 a -", "1 a 7")])), ["p/pk shared 7", "t/ 1"]);
}

#[test]
fn nothing_is_recorded_of_a_row_that_did_not_change() {
    assert_eq!(
        RecordedStep::new(&[changes(table("id a *g"), &[("1 a x", "1 a x"), ("2 a x", "2 a y")])]),
        None
    );
}

#[test]
fn a_record_from_elsewhere_is_not_trusted() {
    let step = RecordedStep::new(&[changes(table("id a"), &[("1 a", "1 b")])]).unwrap();
    let read = |format, step: &RecordedStep, cut: usize| {
        let bytes = UndoRecord { steps: vec![step.clone()] }.to_bytes();
        UndoRecord::from_bytes(format, bytes[..bytes.len() - cut].to_vec().into())
    };
    assert!(matches!(read(UNDO_FORMAT + 1, &step, 0), Err(BadRecord::Format(_))));
    assert!(matches!(read(UNDO_FORMAT, &step, 1), Err(BadRecord::Damaged(_))));
    let damages: [fn(&mut RecordedTable); 3] =
        [|table| table.columns.truncate(1), |table| table.identity = vec![5], |table| table.identity.clear()];
    for damage in damages {
        let mut step = step.clone();
        damage(&mut step.tables[0]);
        assert!(matches!(read(UNDO_FORMAT, &step, 0), Err(BadRecord::Damaged(_))));
    }
}

#[test]
fn an_undo_keeps_or_stops_at_other_peoples_changes() {
    let columns = "id a b ~at *g";
    let (update, insert, delete) = (("1 a b 0 g", "1 A b 1 G"), ("", "1 a b 0 g"), ("1 a b 0 g", ""));
    for (written, found, expected) in [
        (update, "1 A b 1 G", Ok("1 a b 0 G")),
        (update, "1 A other 2 H", Ok("1 a other 2 H")),
        (update, "1 other b 1 G", Err("was changed")),
        (update, "1 a b 0 g", Err("was changed")),
        (update, "1 - b 1 G", Err("was changed")),
        (update, "", Err("was deleted")),
        (insert, "1 a b 9 H", Ok("")),
        (insert, "1 a other 0 g", Err("was changed")),
        (insert, "", Err("was deleted")),
        (delete, "", Ok("1 a b 0 -")),
        (delete, "1 a b 0 g", Err("was inserted")),
        (("1 a b 0 g", "2 a b 0 g"), "2 a b 0 g, 1 x y 0 g", Err("was inserted")),
    ] {
        let expected = expected.map(|after| vec![change((found, after))]);
        let expected = expected.map_err(|problem| format!("a row of t {problem} by somebody else"));
        assert_eq!(undo_one(columns, written, columns, found), expected, "{written:?}, then {found}");
    }
}

#[test]
fn a_conflict_shows_all_three_values() {
    let found = [row("1 c x").unwrap()];
    let obstacle =
        undo(changes(table("id a b"), &[("1 a x", "1 b x")]), table("id a b"), &found).unwrap_err();
    let [Conflict { key, columns, .. }] = &obstacle.conflicts[..] else { panic!("{obstacle:?}") };
    let ColumnConflict { before, written, now, .. } =
        columns.iter().find(|c| c.column == "a").unwrap().clone();
    assert_eq!((key.as_str(), Some(vec![before, written, now])), ("1", row("a b c")));
}

#[test]
fn an_undo_follows_a_schema_change_or_stops() {
    let written = ("1 a b", "1 A b");
    for (then, now, found, expected) in [
        ("id a b", "id new b a", "1 n b A", Ok("1 n b a")),
        ("id a b", "id a b:wider", "1 A B", Ok("1 a B")),
        ("id a b", "id a", "1 A", Ok("1 a")),
        ("id#1 a#2 b#3", "key#1 renamed#2 b#3", "1 A b", Ok("1 a b")),
        ("id#1 a#3 b#4", "id#1 a#2 b#3", "1 A b", Ok("1 a b")),
        ("id a b", "id renamed b", "1 A b", Err("column a")),
        ("id#1 a#2 b#3", "id#1 former#2 b#3 a#4", "1 A b A", Err("column a")),
        ("id#1 a#2 b#3", "id#1 b#2 a#3", "1 A A", Err("column a")),
        ("id a b", "id a:wider b", "1 A b", Err("the type of column a")),
        ("id a b", "b id a", "b 1 A", Err("the primary key")),
    ] {
        let expected = expected.map(|after| vec![change((found, after))]);
        let expected = expected.map_err(|what| format!("{what} of t changed after the write"));
        assert_eq!(undo_one(then, written, now, found), expected, "{then}, then {now}");
    }
    assert_eq!(undo_one("id a b", written, "id b", "1 b"), Ok(vec![]));
    let restoration = undo(changes(table("id a"), &[("1 a", "")]), table("id new a *g"), &[]).unwrap();
    assert_eq!(restoration.insert_columns, [0, 2]);
    assert!(restoration.verify(&[row("1 default a g").unwrap()]).is_ok());
    assert!(restoration.verify(&[row("1 default other g").unwrap()]).is_err());
    assert!(restoration.verify(&[]).is_err());
}

#[test]
fn values_are_shown_cut_short() {
    assert_eq!(show("aé".as_bytes(), 2), "a… (3 bytes)");
    assert_eq!([show(b"\xff\x01", 4), show(b"a\0b", 2)], ["0xff01", "0x61… (3 bytes)"]);
}

/// Bytes that look like the separators and escapes of a lock key.
fn tricky_value() -> impl Strategy<Value = Value> {
    const PIECES: &[&[u8]] = &[b",", b"\\", b"N", b"x", b"0a", b"\n", b"\xff", "é".as_bytes(), &[b'a'; 47]];
    prop::option::of(prop::collection::vec(select(PIECES), 0..4).prop_map(|pieces| pieces.concat().into()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn different_values_never_share_a_lock_key(images in prop::collection::vec([tricky_value(), tricky_value()], 200)) {
        let mut seen = BTreeMap::new();
        for image in &images {
            let key = lock_key(image, &[0, 1]);
            prop_assert!(key.len() <= 96 && !key.contains(char::is_control));
            prop_assert_eq!(*seen.entry(key).or_insert(image), image);
        }
    }

    /// Any rows become any others, paired at random, so keys also move and change places.
    #[test]
    fn an_undo_leads_back_to_the_rows_before(
        before in prop::collection::vec(prop::option::of([tricky_value(), tricky_value()]), 6),
        after in prop::collection::vec(prop::option::of([tricky_value(), tricky_value()]), 6),
        keys in Just(Vec::from_iter(0..6_u8)).prop_shuffle(),
    ) {
        let image = |key: u8, values: &Option<[Value; 2]>| Some([&[Some(vec![key].into())][..], values.as_ref()?].concat());
        let rows = (0..6).map(|at| Change { before: image(at as u8, &before[at]), after: image(keys[at], &after[at]) });
        let rows: Vec<_> = rows.filter(|row| row.images().next().is_some()).collect();
        prop_assume!(rows.iter().any(|row| row.before != row.after));
        let mut stored: Vec<_> = rows.iter().filter_map(|row| row.after.clone()).collect();
        let expected: Vec<_> = rows.iter().filter_map(|row| row.before.clone()).collect();

        let restoration = undo(Changes { table: Arc::new(table("id a b")), rows }, table("id a b"), &stored).unwrap();
        stored.retain(|image| restoration.rows.iter().all(|row| row.before.as_ref() != Some(image)));
        stored.extend(restoration.rows.iter().filter_map(|row| row.after.clone()));
        stored.sort();
        prop_assert_eq!(&stored, &expected);
        prop_assert_eq!(restoration.verify(&stored), Ok(()));
    }
}

#[test]
fn only_records_that_did_the_same_to_one_row_are_combined() {
    let record = |columns: &str, rows: &[(&str, &str)]| UndoRecord {
        steps: RecordedStep::new(&[changes(table(columns), rows)]).into_iter().collect(),
    };
    let (first, second) = (("1 a x", "1 - x"), ("2 bb y", "2 c y"));
    let others = [
        record("k a b", &[("3 a x", "3 b x"), ("4 a x", "4 b x")]),
        record("k a b", &[("5 a x", "5 a y")]),
        record("k a b", &[("", "6 a x")]),
        record("k a b", &[("7 a x", "")]),
        record("k a:other b", &[("8 a x", "8 b x")]),
    ];
    let all = [&[record("k a b", &[first])], &others[..], &[record("k a b", &[second])]].concat();
    let expected = [&others[..1], &[record("k a b", &[first, second])], &others[1..]].concat();
    assert_eq!(UndoRecord::combine(all), expected);
}
