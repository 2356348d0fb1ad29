//! The kinds of branch, and the resources that they belong to.

use tutti_proto::v1::Mode;

use super::DatabaseId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    At,
    Tcc,
    Saga,
    Xa,
    /// It has no database, and so no fence.
    ExternalTcc,
    ExternalSaga,
    Message,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::At, Self::Tcc, Self::Saga, Self::Xa, Self::ExternalTcc, Self::ExternalSaga, Self::Message];

    pub fn mode(self) -> Mode {
        match self {
            Self::At => Mode::At,
            Self::Tcc | Self::ExternalTcc => Mode::Tcc,
            Self::Saga | Self::ExternalSaga => Mode::Saga,
            Self::Xa => Mode::Xa,
            Self::Message => Mode::Message,
        }
    }

    pub fn is_external(self) -> bool {
        matches!(self, Self::ExternalTcc | Self::ExternalSaga)
    }

    /// Its local transaction writes an undo row or a fence row.
    pub fn is_fenced(self) -> bool {
        !self.is_external() && self != Self::Message
    }

    /// A user's code carries out its orders.
    pub fn has_handler(self) -> bool {
        !matches!(self, Self::At | Self::Xa)
    }
}

/// A service of a database serves one for each kind, even for those that do not use the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub db: DatabaseId,
    pub kind: Kind,
}
