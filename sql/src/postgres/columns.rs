//! Names the columns that a statement yields, so that those which Tutti adds can be left out.

use super::{
    Capture, Outline,
    outline::{Act, Piece},
    returning::output_list,
    write::Verb,
};
use crate::text::{Span, TableRef};

/// The names of the columns that one piece of a statement yields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Columns {
    /// The text tells them.
    Known(Vec<String>),
    /// They are those of this statement, which must be prepared and never run.
    Of(String),
}

impl Capture {
    /// The columns of each piece, for [`rewrite`](Self::rewrite).
    pub fn columns(&self) -> Vec<Columns> {
        let Outline { tokens, pieces, ctes, .. } = &*self.outline;
        let columns = |piece: &Piece| {
            let (list, tables, sources): (_, Vec<_>, _) = match &piece.act {
                Act::Write(write, at) => {
                    let alone = matches!(
                        write.verb,
                        Verb::Insert(_) | Verb::Update { from: None, .. } | Verb::Delete { from: None, .. }
                    );
                    (
                        output_list(tokens, write).unwrap_or_default(),
                        vec![(&write.target, *at)],
                        2 - usize::from(alone),
                    )
                }
                Act::Lock(select, tables) => (
                    select.list.clone(),
                    tables.iter().map(|(table, at)| (table, *at)).collect(),
                    select.sources.len(),
                ),
            };
            let items =
                tokens.split(list, ",").into_iter().map(|item| self.plain_names(item, &tables, sources == 1));
            if let Some(names) = items.collect::<Option<Vec<_>>>() {
                return Columns::Known(names.concat());
            }
            let query = match ctes.iter().find(|cte| cte.body == piece.span) {
                Some(cte) => format!("TABLE {}", tokens.token(cte.name)),
                None if piece.span == self.outline.main => {
                    return Columns::Of(tokens.text(tokens.all()).to_owned());
                }
                None => format!("SELECT * FROM ({}) tutti_piece", tokens.text(piece.span.clone())),
            };
            Columns::Of(format!("{}tutti_nothing AS (SELECT) {query}", self.outline.with_list()))
        };
        pieces.iter().map(columns).collect()
    }

    /// The names that an item yields, if it has a label, or is a column or all the columns of one of `tables`.
    fn plain_names(&self, item: Span, tables: &[(&TableRef, usize)], alone: bool) -> Option<Vec<String>> {
        let tokens = &self.outline.tokens;
        if item.len() > 2 && tokens.is(item.end - 2, "AS") {
            return Some(vec![tokens.ident(item.end - 1)?]);
        }
        let qualifier = match item.len() {
            1 => None,
            3 if tokens.is(item.start + 1, ".") => Some(tokens.ident(item.start)?),
            _ => return None,
        };
        let named =
            tables.iter().filter(|(table, _)| qualifier.is_none() || tokens.ident(table.handle) == qualifier);
        let mut relations = named.map(|(_, at)| &self.relations[*at]);
        match tokens.ident(item.end - 1) {
            Some(name) => {
                relations.any(|relation| relation.table.column(&name).is_some()).then(|| vec![name])
            }
            None if tokens.is(item.end - 1, "*") && (alone || qualifier.is_some()) => {
                let relation = relations.next()?;
                Some(relation.own_order.iter().map(|&at| relation.table.columns[at].name.clone()).collect())
            }
            None => None,
        }
    }
}
