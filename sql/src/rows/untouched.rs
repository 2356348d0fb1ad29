//! The columns that an `UPDATE` need not image, so that a row's large values cost nothing unless they change.

use super::{Key, Role, Table};
use crate::text::{Span, TokenKind, Tokens};

impl Table {
    /// The columns, in order, that an update with this `SET` list cannot change and no lock depends on. NULL
    /// may stand for them in both images. `position` finds a column by its name. When in doubt, there are none.
    pub(crate) fn untouched(
        &self,
        tokens: &Tokens,
        list: Span,
        position: impl Fn(&str) -> Option<usize>,
    ) -> Vec<usize> {
        let target = |item: Span| {
            let is_name = matches!(tokens.kind(item.start), Some(TokenKind::Word | TokenKind::Quoted));
            position(&tokens.ident(item.start).filter(|_| is_name && tokens.is(item.start + 1, "="))?)
        };
        let assigned: Option<Vec<_>> = tokens.split(list, ",").into_iter().map(target).collect();
        let Some(assigned) = assigned.filter(|assigned| !assigned.is_empty() && !self.has_triggers) else {
            return Vec::new();
        };
        let may_change = |at: &usize| assigned.contains(at) || self.columns[*at].role != Role::Data;
        // Whole images are needed to follow a row to a new key, and a cascade back to its own table.
        let referenced = self.referrers.iter().filter_map(|referrer| self.key(&referrer.key));
        if referenced.chain([&self.identity]).any(|key| key.columns.iter().any(may_change)) {
            return Vec::new();
        }
        let keys = self.all_keys().flat_map(|Key { columns, parts, .. }| [columns, parts]);
        let references = self.foreign_keys.iter().flat_map(|fk| [&fk.columns, &fk.parts]);
        let in_keys: foldhash::HashSet<_> = keys.chain(references).flatten().collect();
        (0..self.columns.len()).filter(|at| !may_change(at) && !in_keys.contains(at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        rows::{Column, ForeignKey, Referrer},
        text::Flavor,
    };

    #[test]
    fn leaves_out_only_what_can_neither_change_nor_be_locked() {
        let names = ["id", "code", "parent", "stamp", "a", "b"];
        let key =
            |at: usize| Key { name: names[at].into(), columns: vec![at], parts: vec![at], ..Key::default() };
        let mut table = Table {
            columns: names.map(|name| Column { name: name.into(), ..Column::default() }).into(),
            identity: key(0),
            keys: vec![key(1)],
            foreign_keys: vec![ForeignKey { columns: vec![2], parts: vec![2], ..ForeignKey::default() }],
            referrers: vec![Referrer { key: "code".into(), ..Referrer::default() }],
            ..Table::default()
        };
        table.columns[3].role = Role::Stamped;
        let untouched = |table: &Table, list: &str| {
            let tokens = Tokens::read(list, Flavor::Postgres.syntax()).unwrap();
            table.untouched(&tokens, tokens.all(), |name| table.column(name))
        };
        assert_eq!(untouched(&table, "A = f(b, 1)"), [5]);
        assert_eq!(untouched(&table, "parent = 1"), [4, 5]);
        for list in
            ["id = 1", "code = 1", "a = 1, b = 2", "a = 1, other = 2", "a[1] = 1", "(a) = (1)", "t.a = 1"]
        {
            assert_eq!(untouched(&table, list), [], "{list}");
        }
        table.has_triggers = true;
        assert_eq!(untouched(&table, "a = 1"), []);
    }
}
