//! The faults that strike at random times. Each ends by itself or by an operator, so the world heals once no
//! more come.

use crate::{
    situations::Situation,
    world::{World, trace},
};

/// Faults stop by then even if the users are not done.
const LONGEST_STORM_MS: u64 = 5000;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Crash,
    Stop,
    BreakSession,
    StallSession,
    KillClient,
    WithdrawPool,
    DropTopic,
    DatabaseOutage,
    OutsideChange,
    ClockJump,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::Crash,
        Self::Stop,
        Self::BreakSession,
        Self::StallSession,
        Self::KillClient,
        Self::WithdrawPool,
        Self::DropTopic,
        Self::DatabaseOutage,
        Self::OutsideChange,
        Self::ClockJump,
    ];
}

impl World {
    pub fn plan_next_fault(&mut self) {
        let gap_ms = self.rng.u64(1..=self.scenario.fault_gap_ms);
        self.after(gap_ms, |w| {
            if w.now > LONGEST_STORM_MS {
                w.heal();
            }
            if w.stormy {
                if let Some(&fault) = w.rng.choice(&w.scenario.faults) {
                    w.strike(fault);
                }
                if w.scenario.operator_meddles && w.rng.bool() {
                    let delay_ms = w.span(1000);
                    w.after(delay_ms, Self::meddle);
                }
                w.plan_next_fault();
            }
        });
    }

    pub fn heal(&mut self) {
        if std::mem::take(&mut self.stormy) {
            trace!(self, "faults stop");
        }
    }

    fn strike(&mut self, fault: Fault) {
        let (process, db) = (self.rng.usize(..self.processes.len()), self.rng.usize(..self.databases.len()));
        match (fault, self.processes[process].session) {
            (Fault::Crash, _) => self.crash(),
            (Fault::Stop, _) => self.stop(),
            (Fault::BreakSession, Some(session)) => {
                self.reach(Situation::SessionBroken);
                self.sever(session);
            }
            (Fault::StallSession, Some(session)) => self.stall(session),
            (Fault::WithdrawPool, Some(session)) => self.withdraw_for_a_while(process, session, db),
            (Fault::BreakSession | Fault::StallSession | Fault::WithdrawPool, None) => {}
            (Fault::DropTopic, _) => self.drop_topic(db),
            (Fault::KillClient, _) => self.kill(process),
            (Fault::DatabaseOutage, _) => self.take_down(db),
            (Fault::OutsideChange, _) => self.change_from_outside(db),
            (Fault::ClockJump, _) => {
                let jump_ms = self.span(100_000_000) as i64 * if self.rng.bool() { 1 } else { -1 };
                self.coordinator.clock_error_ms += jump_ms;
                self.oracle.clock_jumped();
                trace!(self, "FAULT tc's wall clock jumps by {jump_ms} ms");
            }
        }
    }
}
