//! All that the coordinator knows of a mode: when its branches are finished, and who waits for that.

use tutti_proto::v1::{Action, Mode};

use super::transaction::Branch;

impl Branch {
    /// It is undone after every newer branch, and before every older AT or such branch. Its undo is a user's code,
    /// which may depend on any of them.
    pub fn undoes_alone(&self) -> bool {
        matches!(self.mode, Mode::Tcc | Mode::Saga)
    }

    /// Its undo waits for nothing: nobody has seen its changes, and its row locks could block other undos.
    pub fn undoes_at_once(&self) -> bool {
        self.mode == Mode::Xa
    }

    /// Its changes show only after its commit order. So the caller waits for that, and so do messages.
    pub fn commits_late(&self) -> bool {
        matches!(self.mode, Mode::Tcc | Mode::Xa)
    }

    /// It has no phase one to report, and nothing to undo.
    pub fn is_message(&self) -> bool {
        self.mode == Mode::Message
    }

    /// Whether this order changes data, and does not just ask or tidy up.
    pub fn takes_effect_by(&self, action: Action) -> bool {
        match action {
            Action::Commit => self.commits_late() || self.is_message(),
            Action::Rollback => !self.is_message(),
            _ => false,
        }
    }

    /// Whether this order runs a user's code.
    pub fn runs_handler_for(&self, action: Action) -> bool {
        self.takes_effect_by(action) && !matches!(self.mode, Mode::At | Mode::Xa)
    }
}
