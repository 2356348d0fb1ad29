//! Follows the savepoints of a branch, and whether its work is whole.
//!
//! Tasks share the branch's one transaction, so savepoints need not nest as their owners do. Going back to one
//! is allowed only if it takes nothing along that somebody else has done.

/// Names a savepoint. Later ones have higher numbers.
pub(super) type LevelId = u64;

const FAILED: &str = "a statement failed, and no `begin` around it has been rolled back";
const TANGLED: &str = "rolling back a `begin` would also undo a statement that ran outside it meanwhile";

#[derive(Default)]
pub(super) struct Levels {
    open: Vec<Level>,
    /// The savepoints that the server has. A level that closes leaves its own, which saves a round trip.
    set: Vec<LevelId>,
    next: LevelId,
    /// The savepoint to go back to, before anything else runs.
    retreat: Option<LevelId>,
    failed: bool,
    /// Why no rollback to a savepoint can mend it.
    ruined: Option<&'static str>,
}

struct Level {
    id: LevelId,
    /// Something may have been changed through it, or has failed there.
    own: bool,
    /// The same, of others, since it was set.
    foreign: bool,
    /// A rollback to an earlier savepoint has removed it.
    lost: bool,
}

impl Levels {
    /// Opens a level, and returns the text that sets its savepoint and releases those that nobody needs.
    pub fn enter(&mut self) -> (LevelId, String) {
        let needed = self.set.partition_point(|&id| self.open.last().is_some_and(|last| id <= last.id));
        let release = self.set.drain(needed..).next().map(|id| format!("RELEASE SAVEPOINT _tutti_{id}; "));
        self.next += 1;
        self.set.push(self.next);
        self.open.push(Level { id: self.next, own: false, foreign: false, lost: false });
        (self.next, format!("{}SAVEPOINT _tutti_{}", release.unwrap_or_default(), self.next))
    }

    /// Notes a statement that may change something, inside the levels of `path`.
    pub fn note_change(&mut self, path: &[LevelId]) {
        for level in &mut self.open {
            *if path.contains(&level.id) { &mut level.own } else { &mut level.foreign } = true;
        }
    }

    /// Notes a statement that failed or was refused. Its caller may ignore the error, so it is remembered.
    pub fn note_failure(&mut self, path: &[LevelId]) {
        self.note_change(path);
        self.failed = true;
    }

    pub fn ruin(&mut self, cause: &'static str) {
        self.ruined.get_or_insert(cause);
    }

    /// Closes a level, and leaves its work to the one around it.
    pub fn keep(&mut self, id: LevelId) {
        self.open.retain(|level| level.id != id);
    }

    /// Closes a level, and arranges to undo its work.
    pub fn discard(&mut self, id: LevelId) {
        match self.open.extract_if(.., |level| level.id == id).last() {
            None | Some(Level { own: false, .. }) => {}
            Some(Level { foreign: false, lost: false, .. }) => {
                self.open.iter_mut().for_each(|level| level.lost |= level.id > id);
                self.retreat = Some(self.retreat.map_or(id, |other| other.min(id)));
                self.failed = false;
            }
            Some(_) => self.ruin(TANGLED),
        }
    }

    /// The text that undoes the work of discarded levels. It must run before anything else.
    pub fn take_retreat(&mut self) -> Option<String> {
        let id = self.retreat.take()?;
        self.set.retain(|&other| other <= id);
        Some(format!("ROLLBACK TO SAVEPOINT _tutti_{id}"))
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Fails with the reason why the work cannot go on, or be committed.
    pub fn ensure_whole(&self) -> Result<(), &'static str> {
        self.ruined.or(self.failed.then_some(FAILED)).map_or(Ok(()), Err)
    }
}
