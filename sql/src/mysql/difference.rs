//! Pairs the rows read before a statement with those read after it.

use foldhash::{HashMap, HashSet};

use crate::rows::{Change, Image, Table, Value, pick};

/// The identity of a row.
pub fn identity(table: &Table, image: &Image) -> Vec<Value> {
    pick(image, &table.identity.columns)
}

/// The same for every spelling of the identity that the server finds equal.
pub fn place(table: &Table, image: &Image) -> Vec<Value> {
    pick(image, &table.identity.parts)
}

/// Keeps the first image of each row.
pub fn dedup(table: &Table, images: &mut Vec<Image>) {
    if images.len() > 1 {
        let mut seen = HashSet::with_capacity_and_hasher(images.len(), Default::default());
        images.retain(|image| seen.insert(identity(table, image)));
    }
}

/// What turned `before` into `after`. If rows may have `moved` to new identities, one that has gone is
/// paired with one that has come when they share another key, or are the only two.
pub fn difference(table: &Table, before: Vec<Image>, after: Vec<Image>, moved: bool) -> Vec<Change> {
    let places: HashMap<_, _> =
        before.iter().enumerate().map(|(at, image)| (identity(table, image), at)).collect();
    let mut changes: Vec<_> =
        before.into_iter().map(|image| Change { before: Some(image), after: None }).collect();
    let mut come = Vec::new();
    for image in after {
        match places.get(&identity(table, &image)) {
            Some(&at) => changes[at].after = Some(image),
            None => come.push(image),
        }
    }
    let gone =
        |changes: &[Change]| Vec::from_iter((0..changes.len()).filter(|&at| changes[at].after.is_none()));
    for key in table.all_keys().filter(|_| moved) {
        let value =
            |image: &Image| Some(pick(image, &key.parts)).filter(|parts| parts.iter().all(Option::is_some));
        let mut owners: HashMap<_, _> = gone(&changes)
            .into_iter()
            .filter_map(|at| Some((value(changes[at].before.as_ref()?)?, at)))
            .collect();
        come.retain(|image| match value(image).and_then(|value| owners.remove(&value)) {
            Some(at) => changes[at].after.replace(image.clone()).is_some(),
            None => true,
        });
    }
    if let (true, &[at], 1) = (moved, &gone(&changes)[..], come.len()) {
        changes[at].after = come.pop();
    }
    changes.extend(come.into_iter().map(|image| Change { before: None, after: Some(image) }));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::Key;

    #[test]
    fn follows_moved_rows_by_their_other_keys() {
        let key = |at| Key { columns: vec![at], parts: vec![at], ..Key::default() };
        let table = Table { identity: key(0), keys: vec![key(1)], ..Table::default() };
        let rows = |rows: &[&'static str]| -> Vec<Image> {
            rows.iter().map(|row| vec![Some(row[..1].into()), Some(row[1..].into())]).collect()
        };
        let spell = |image: &Option<Image>| -> String {
            image.iter().flatten().flatten().map(|value| char::from(value[0])).collect()
        };
        let pairs = |moved| -> Vec<String> {
            let changes = difference(&table, rows(&["1a", "2b", "3c"]), rows(&["1x", "8y", "9b"]), moved);
            changes
                .iter()
                .map(|change| format!("{}>{}", spell(&change.before), spell(&change.after)))
                .collect()
        };
        assert_eq!(pairs(true), ["1a>1x", "2b>9b", "3c>8y"]);
        assert_eq!(pairs(false), ["1a>1x", "2b>", "3c>", ">8y", ">9b"]);
    }
}
