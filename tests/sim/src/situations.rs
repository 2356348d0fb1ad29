//! Counts what the runs met, since a check proves nothing about a situation that never arose.

macro_rules! situations {
    ($($name:ident $text:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Situation { $($name),* }

        const TEXTS: &[&str] = &[$($text),*];
    };
}

situations! {
    ToldCommitted "a caller is told: committed",
    ToldRolledBack "a caller is told: rolled back",
    ToldRollingBack "a caller is told: rolling back",
    ToldNeedsAttention "a caller is told: needs attention",
    ToldUnknown "a caller cannot learn how its commit ended",
    CommitJustInTime "a commit arrives within 10 ms before its time-out",
    CommitJustTooLate "a commit arrives within 10 ms after its time-out",
    CommitBeforeLocalCommit "a commit arrives while a local commit is under way",
    CommitAfterDoom "a commit is asked of a doomed transaction",
    OutcomeFromStore "an outcome is read from the store",
    TransactionForgotten "a restart has forgotten a transaction without branches",
    RefusedAtLimit "a request is refused at a limit",
    RefusedAsTooLate "work is refused because its transaction is closed",
    LockBusy "an autocommit statement finds a lock taken",
    ReservationUsed "a statement runs again under a reservation",
    ReservationAbandoned "a reservation is left unused",
    WaitedInPlace "a lock is granted after a wait in place",
    WaitRanOut "a wait for a lock runs out",
    WaitCancelled "a wait for a lock is cancelled",
    Deadlock "a cycle of waiters is broken",
    HolderRollsBack "a waiter in place gives way to a rollback",
    BlockedInDatabase "a transaction reports being blocked in a database",
    LockShared "two transactions share a lock",
    ManyBranches "a transaction has more than 16 branches",
    LocalWrite "a local write commits",
    LockingRead "a locking read returns",
    ProbeFoundCommit "a probe finds a local commit",
    ProbeFoundNothing "a probe finds no local commit",
    WaitedOnFence "an order overtakes a local commit, and waits on its fence",
    CommitAfterRollback "a branch commits locally after its rollback is stored",
    UndoOfSeveral "an undo uncovers an older write of the same transaction",
    UndoRepeated "an undo is ordered again after it was done",
    UndoFoundNothing "an undo finds that its branch never committed",
    UndoMetChange "an undo meets an outside change",
    UndoRowDeleted "an undo or fence row is deleted from outside",
    Confirmed "a TCC step is confirmed",
    ConfirmRepeated "a confirm is ordered again after it was done",
    CommitOutwaitedConfirm "a commit is answered before its confirms, which take too long",
    CommitMetStop "a commit is answered before a confirm that has stopped",
    Compensated "the newest step is cancelled or compensated",
    CompensatedInTurn "a step is cancelled or compensated after newer branches",
    XaCommitted "an XA branch commits",
    XaRolledBack "an XA branch rolls back",
    ExternalStepInDoubt "an external step takes effect, but its client sees an error",
    ExternalStepOvertaken "an external step takes effect after its undo",
    UnknownStepCompensated "an external step that has not taken effect is undone",
    ExternalHandlerRepeated "an external step is confirmed or undone again",
    ReportRefused "a stored report comes after the decision",
    MessageDelivered "a message is delivered",
    MessageFollowedConfirm "a message is delivered after TCC or XA branches",
    MessageDeliveredAgain "a message is delivered again",
    MessageDropped "a rollback drops a message",
    HandlerKeptFailing "a handler that keeps failing needs attention",
    HandlerMissing "a handler that no service has needs attention",
    HandlerRefused "a handler refuses its order",
    HandlerHealed "a handler that needed attention succeeds",
    OperatorRetried "an operator has a branch tried again",
    OperatorKept "an operator keeps an AT branch",
    OperatorSkipped "an operator skips another branch",
    OperatorAbandoned "an operator abandons a resource with work to do",
    OperatorRolledBack "an operator rolls a transaction back",
    OrderFailed "an order fails, to be sent again",
    LocalCommitFailed "a database refuses a local commit",
    LocalCommitInDoubt "a local commit succeeds, but its client sees an error",
    MessageLost "the network loses a message",
    MessageRepeated "the network repeats a message, late",
    MessageDelayed "the network or a database call is slow",
    RequestResent "a request is resent on a new session",
    RequestOnOldSession "a request arrives on a session that its client has left",
    SessionBroken "a session breaks",
    ClientDied "a client dies",
    ClientDiedInBranch "a client dies between its undo row and its local commit",
    PoolWithdrawn "a client stops serving a database",
    DatabaseDown "a database goes down",
    OutsideChange "a row is changed from outside",
    CrashDroppedRecords "a crash drops unflushed records",
    CrashKeptBatch "a crash keeps a batch that was never acknowledged",
    FlushFailed "a flush fails",
    CleanStop "the coordinator stops cleanly amid work",
    RecoveredLocks "a restart recovers locks",
    RecoveredCommit "a restart resumes a commit",
    RecoveredRollback "a restart resumes a rollback",
    RecoveredStuck "a restart recovers a transaction that needs attention",
    RecoveredClockAhead "a restart with open transactions finds the clock set forward",
    RecoveredClockBehind "a restart with open transactions finds the clock set back",
}

/// How often each situation arose.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reached([u64; TEXTS.len()]);

impl Default for Reached {
    fn default() -> Self {
        Self([0; TEXTS.len()])
    }
}

impl Reached {
    pub fn add(&mut self, situation: Situation) {
        self.0[situation as usize] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(total, count)| *total += count);
    }

    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        TEXTS.iter().copied().zip(self.0)
    }

    pub fn missed(&self) -> Vec<&'static str> {
        self.counts().filter(|&(_, count)| count == 0).map(|(text, _)| text).collect()
    }
}
