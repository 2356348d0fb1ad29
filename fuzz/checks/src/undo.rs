//! Stored undo records, and each database's row images. The first byte picks the parser, the database and
//! the table.

use std::sync::Arc;

use bytes::Bytes;
use tutti_sql::{
    mysql::{self, Lookup, Restorer},
    postgres::{Facts, Report, Restore, RowQuery},
    rows::{
        Change, Changes, Event, Image, Locks, RecordedStep, RecordedTable, Restoration, Table, TableUndo,
        UNDO_FORMAT, UndoRecord, Value, pick, show,
    },
    sqlite::{self, Datum, Journal, Step},
    text::Flavor,
};

use crate::{
    sql::well_formed,
    tables::{NAMES, TABLES},
};

const FLAVORS: [Flavor; 3] = [Flavor::Postgres, Flavor::MySql, Flavor::Sqlite];
const IS_RECORD: u8 = 0x80;
/// Parts the values of MySQL's and SQLite's rows.
const BETWEEN_VALUES: u8 = 0x1f;
const NULL: &[u8] = b"\x1e";

/// One of the fixed tables, in one database.
#[derive(Clone, Copy)]
struct Place(Flavor, usize);

impl Place {
    fn of(choice: u8) -> Self {
        let choice = usize::from(choice & !IS_RECORD);
        Self(FLAVORS[choice / NAMES.len() % FLAVORS.len()], choice % NAMES.len())
    }

    fn sqlite(self) -> &'static Arc<sqlite::Layout> {
        TABLES.sqlite.layout(NAMES[self.1]).unwrap()
    }

    fn table(self) -> Arc<Table> {
        match self.0 {
            Flavor::Postgres => TABLES.postgres[self.1].table.clone(),
            Flavor::MySql => TABLES.mysql[self.1].table.clone(),
            Flavor::Sqlite => self.sqlite().table.clone(),
        }
    }
}

/// Any bytes are a record or a named error; a record can be planned; and the undo of any rows leads back.
pub fn check(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let place = Place::of(choice);
    if choice & IS_RECORD == 0 {
        return check_changes(place, read_images(place, bytes));
    }
    match UndoRecord::from_bytes(UNDO_FORMAT, Bytes::copy_from_slice(bytes)) {
        Ok(record) => {
            assert_eq!(UndoRecord::from_bytes(UNDO_FORMAT, record.to_bytes().into()).unwrap(), record);
            record
                .steps
                .iter()
                .flat_map(|step| &step.tables)
                .for_each(|recorded| check_record(place, recorded));
        }
        Err(error) => assert!(error.to_string().starts_with("the undo record is damaged: ")),
    }
}

/// Plans `recorded` against an empty table, and then against the rows whose absence stopped that plan.
fn check_record(place: Place, recorded: &RecordedTable) {
    let Ok(undo) = TableUndo::new(recorded, place.table()) else { return };
    let (table, keys) = (undo.table(), undo.keys());
    assert!(undo.keys_written(&[0, 1]).all(|key| keys.contains(&key)));
    check_lookup(place, &table.identity.columns, &keys);
    let planned = undo.plan(Vec::new()).or_else(|obstacle| {
        let written = obstacle.conflicts.iter().map(|conflict| {
            let mut image = vec![None; table.columns.len()];
            for column in &conflict.columns {
                image[table.column(&column.column).unwrap()] = column.written.clone();
            }
            image
        });
        undo.plan(written.collect())
    });
    planned.iter().for_each(|restoration| check_restoration(place, restoration));
}

fn read_images(place: Place, bytes: &[u8]) -> Vec<Change> {
    let value = |bytes: &[u8]| (bytes != NULL).then(|| Bytes::copy_from_slice(bytes));
    let values: Vec<_> = bytes.split(|&byte| byte == BETWEEN_VALUES).map(value).collect();
    match place.0 {
        Flavor::Postgres => {
            let width = TABLES.postgres[place.1].width();
            let mut rows = read_report(&String::from_utf8_lossy(bytes));
            // `tutti-rm` takes any other width for a schema change.
            rows.retain(|row| row.images().all(|image| image.len() == width));
            rows
        }
        Flavor::MySql => {
            let layout = &TABLES.mysql[place.1];
            let mut sides = [Vec::new(), Vec::new()];
            for (number, image) in values.chunks_exact(layout.width()).enumerate() {
                sides[number % 2].push(image.to_vec());
            }
            sides.iter_mut().for_each(|images| mysql::dedup(&layout.table, images));
            let [before, after] = sides;
            let mut rows = mysql::difference(&layout.table, before, after, bytes.len().is_multiple_of(2));
            rows.retain(|row| layout.check(row).is_ok());
            rows
        }
        Flavor::Sqlite => {
            for datum in values.iter().flatten().filter_map(|bytes| Datum::decode(bytes)) {
                // SQLite has no NaN.
                if !matches!(datum, Datum::Real(number) if number.is_nan()) {
                    assert_eq!(Datum::decode(&datum.encode()), Some(datum));
                }
            }
            let mut journal = Journal::new(std::slice::from_ref(place.sqlite()));
            let width = place.table().columns.len();
            for (row, step) in values.chunks(width).zip([Step::Before(0), Step::After(0)]) {
                journal.add(step, row.to_vec());
            }
            let log = values.get(2 * width..).unwrap_or_default();
            journal.add(Step::Log, log.to_vec());
            journal.finish().into_iter().flat_map(|changes| changes.rows).collect()
        }
    }
}

/// What is read must read the same when it is written out again, as the server's `record_out` would.
fn read_report(text: &str) -> Vec<Change> {
    let _ = Facts::read(&[text.to_owned()]);
    let read = |text: &str| {
        let mut report = Report::default();
        report.read(text).map(|()| report.parts.concat())
    };
    let rows = read(text).unwrap_or_default();
    let field = |value: &Value| {
        let text = value.as_deref().map(|bytes| str::from_utf8(bytes).expect("a field is whole characters"));
        text.map_or_else(String::new, |text| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""))
        })
    };
    let record = |image: &Option<Image>| match image {
        Some(image) => format!("({})", Vec::from_iter(image.iter().map(field)).join(",")),
        None => "-".to_owned(),
    };
    let again: String = rows.iter().map(|row| record(&row.before) + &record(&row.after)).collect();
    assert_eq!(read(&again).as_ref(), Ok(&rows));
    rows
}

/// Locks and records `rows`, and sees that undoing the record gives every stored value back.
fn check_changes(place: Place, mut rows: Vec<Change>) {
    let table = place.table();
    let stored = Vec::from_iter(table.stored_columns());
    // A database never holds two rows with one identity.
    let mut seen = [Vec::new(), Vec::new()];
    rows.retain(|row| {
        let is_new = |(image, seen): (&Option<Image>, &mut Vec<_>)| {
            image.as_ref().map(|image| pick(image, &table.identity.columns)).is_none_or(|key| {
                let is_new = !seen.contains(&key);
                seen.push(key);
                is_new
            })
        };
        [&row.before, &row.after].into_iter().zip(&mut seen).all(is_new) && row.alters(&stored)
    });
    let changes = Changes { table: table.clone(), rows };
    let mut locks = Locks::default();
    locks.add(&changes);
    for key in locks.into_sets().flat_map(|(_, keys)| keys) {
        assert!(key.len() <= 96 && !key.contains(char::is_control), "{key:?}");
    }
    let Some(step) = RecordedStep::new(std::slice::from_ref(&changes)) else { return };
    let record =
        UndoRecord::from_bytes(UNDO_FORMAT, UndoRecord { steps: vec![step] }.to_bytes().into()).unwrap();
    let undo = TableUndo::new(&record.steps[0].tables[0], table).unwrap();
    let restoration = undo.plan(changes.rows.iter().filter_map(|row| row.after.clone()).collect()).unwrap();
    let values = |image: &Option<Image>| image.as_ref().map(|image| pick(image, &stored));
    let restored = restoration.rows.iter().rev().map(|row| values(&row.after));
    assert_eq!(Vec::from_iter(restored), Vec::from_iter(changes.rows.iter().map(|row| values(&row.before))));
    check_restoration(place, &restoration);
}

fn check_lookup(Place(flavor, at): Place, columns: &[usize], keys: &[Vec<Value>]) {
    let queries = match flavor {
        Flavor::Postgres => vec![RowQuery::fetch(&TABLES.home, &TABLES.postgres[at], columns, keys).sql],
        Flavor::MySql => TABLES.mysql[at]
            .select(&Lookup::by(columns), keys, false)
            .into_iter()
            .map(|query| query.sql)
            .collect(),
        Flavor::Sqlite => {
            Place(flavor, at).sqlite().lookups(columns, keys).into_iter().map(|query| query.sql).collect()
        }
    };
    queries.iter().for_each(|sql| drop(well_formed(sql, flavor.syntax(), 1)));
}

/// No value, whatever its bytes, may become SQL.
fn check_restoration(Place(flavor, at): Place, restoration: &Restoration) {
    let restored: Vec<_> = restoration.rows.iter().filter_map(|row| row.after.clone()).collect();
    let _ = restoration.verify(&restored);
    for value in restored.iter().flatten().flatten() {
        assert!(show(value, 16).len() < 50);
    }
    match flavor {
        Flavor::Postgres => {
            let restore = Restore::new(std::slice::from_ref(restoration), &TABLES.postgres[at..=at]);
            let tokens = well_formed(&restore.query.sql, flavor.syntax(), 1);
            assert_eq!(tokens.parameters(tokens.all()).count(), restore.query.arguments.len());
        }
        Flavor::MySql => {
            let rows = |event| Vec::from_iter(restoration.rows.iter().filter(|row| row.event() == event));
            for discreet in [false, true] {
                let restorer = Restorer { layout: &TABLES.mysql[at], discreet };
                let mut writes = restorer.inserts(&rows(Event::Insert), &restoration.insert_columns);
                writes.extend(restorer.updates(&rows(Event::Update)));
                writes.extend(rows(Event::Delete).chunks(1).flat_map(|row| restorer.deletes(row)));
                for write in writes {
                    let tokens = well_formed(&write.sql, flavor.syntax(), 1);
                    assert_eq!(tokens.parameters(tokens.all()).count(), 0);
                    assert!(!write.sql.contains("--") && !write.sql.contains(['#', '\\']), "{}", write.sql);
                }
            }
        }
        Flavor::Sqlite => {
            for bound in TABLES.sqlite.restore(restoration).unwrap() {
                assert_eq!(bound.sql.matches('?').count(), bound.arguments.len());
            }
        }
    }
}

/// For each table of each database: images as its server sends them, and the record that is made of them.
pub fn seeds() -> Vec<Vec<u8>> {
    const JSON: &str = "{\"a\": [1, 0.50], \"b\": {\"c\": \"2020-01-02\"}}\0[\"4 DATE\", \"6 DECIMAL\"]";
    let mut seeds = Vec::new();
    for choice in 0..(FLAVORS.len() * NAMES.len()) as u8 {
        let place = Place::of(choice);
        let join = |values: Vec<String>| values.join(&char::from(BETWEEN_VALUES).to_string());
        let images = match place.0 {
            Flavor::Postgres => {
                let width = TABLES.postgres[place.1].width();
                let row = |id: u8, value: &str| format!("({id}{})", format!(",{value}").repeat(width - 1));
                [
                    row(1, "a"),
                    row(1, r#""b ""\\""#),
                    "-".into(),
                    row(2, ""),
                    ";".into(),
                    row(3, "1.5"),
                    "-".into(),
                ]
                .concat()
            }
            Flavor::MySql => {
                let row = |(id, value): (&str, &str)| {
                    let mut row = vec![value.to_owned(); TABLES.mysql[place.1].width()];
                    row[0] = id.to_owned();
                    row
                };
                join([("1", "1.5"), ("1", "2020-01-02"), ("2", JSON), ("3", "\x1e")].map(row).concat())
            }
            Flavor::Sqlite => {
                let width = place.table().columns.len();
                let row = |ids: &str, values: &str| {
                    [vec![ids.to_owned()], vec![values.to_owned(); width - 1]].concat()
                };
                join([row("#1,2,", "#2'ab,1.5e0,"), row("#1,3,", "#N,1##,"), row("#0,", "#4,")].concat())
            }
        };
        let changes = Changes { table: place.table(), rows: read_images(place, images.as_bytes()) };
        let record = UndoRecord { steps: Vec::from_iter(RecordedStep::new(&[changes])) };
        seeds.push([&[choice], images.as_bytes()].concat());
        seeds.push([&[choice | IS_RECORD], &record.to_bytes()[..]].concat());
    }
    seeds
}
