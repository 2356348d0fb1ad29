//! What Tutti aims for, and whether a run gets there.

use crate::{
    name,
    results::{IDLE_RSS, LOADED_RSS, Results, START},
    workloads::{
        System, Workload,
        steps::{Case, SIZES},
    },
};

enum Target {
    /// At least this many times the other system's rate.
    Rate(System, f64),
    /// Seata's median latency is at least this many times Tutti's.
    Latency(f64),
    NoFailure,
    /// The figure of this name is at most this.
    Limit(&'static str, f64),
    /// A step of a long transaction costs no more than one of a short transaction, within `NOISE`.
    Linear(Case),
}

/// The sizes are measured one after the other, so the machine's speed may differ between them.
const NOISE: f64 = 1.25;

const TARGETS: &[(Workload, Target)] = &[
    (Workload::Coordinator, Target::Rate(System::Seata, 25.0)),
    (Workload::TransferPostgres, Target::Rate(System::Seata, 6.0)),
    (Workload::TransferPostgres, Target::Rate(System::Bare, 0.4)),
    (Workload::TransferMysql, Target::Rate(System::Seata, 5.0)),
    (Workload::HotPostgres, Target::Rate(System::Seata, 5.0)),
    (Workload::HotPostgres, Target::NoFailure),
    (Workload::HotMysql, Target::Rate(System::Seata, 5.0)),
    (Workload::HotMysql, Target::NoFailure),
    (Workload::RollbackPostgres, Target::Rate(System::Seata, 4.0)),
    (Workload::RollbackMysql, Target::Rate(System::Seata, 4.0)),
    (Workload::SinglePostgres, Target::Latency(4.0)),
    (Workload::Tcc, Target::Rate(System::Seata, 3.0)),
    (Workload::Xa, Target::Rate(System::Seata, 3.0)),
    (Workload::Memory, Target::Limit(IDLE_RSS, 20.0)),
    (Workload::Memory, Target::Limit(LOADED_RSS, 100.0)),
    (Workload::Start, Target::Limit(START, 0.1)),
    (Workload::Steps, Target::Linear(Case::Committed)),
    (Workload::Steps, Target::Linear(Case::Compensated)),
    (Workload::Steps, Target::Linear(Case::Messages)),
];

pub struct Verdict {
    pub workload: String,
    pub target: String,
    pub measured: String,
    pub is_met: bool,
}

/// Judges each target whose systems were measured.
pub fn judge(results: &Results) -> Vec<Verdict> {
    TARGETS.iter().filter_map(|(workload, target)| target.judge(*workload, results)).collect()
}

impl Target {
    fn judge(&self, workload: Workload, results: &Results) -> Option<Verdict> {
        let rate = |system| results.rate(workload, system);
        let (target, measured, is_met) = match *self {
            Self::Rate(other, times) => {
                let ratio = rate(System::Tutti)?.per_second / rate(other)?.per_second;
                (format!("{times}× the rate of {}", name(other)), format!("{ratio:.2}×"), ratio >= times)
            }
            Self::Latency(times) => {
                let ratio = rate(System::Seata)?.p50_ms / rate(System::Tutti)?.p50_ms;
                (format!("{times}× as quick as seata, at p50"), format!("{ratio:.2}×"), ratio >= times)
            }
            Self::NoFailure => {
                let failed = rate(System::Tutti)?.failed;
                ("none failed".into(), failed.to_string(), failed == 0)
            }
            Self::Limit(name, limit) => {
                let figure = results.figure(name, System::Tutti)?;
                (format!("{name} ≤ {limit} {}", figure.unit), figure.amount(), figure.value <= limit)
            }
            Self::Linear(case) => {
                let cost =
                    |steps| results.costs.iter().find(|cost| (cost.case, cost.steps) == (case.name(), steps));
                let [few, many] = SIZES.map(cost);
                let growth = many?.tutti_step_ms / few?.tutti_step_ms;
                (format!("{}: step cost ≤ {NOISE}×", case.name()), format!("{growth:.2}×"), growth <= NOISE)
            }
        };
        Some(Verdict { workload: name(workload), target, measured, is_met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{load::Measurement, report::Figure, workloads::steps::Cost};

    #[test]
    fn judges_only_what_was_measured() {
        let rate = |per_second, p50_ms, failed| Measurement {
            callers: 1,
            per_second,
            p50_ms,
            p99_ms: 9.0,
            failed,
            rss_mb: None,
        };
        let results = Results {
            rates: vec![
                (Workload::Coordinator, System::Tutti, rate(1.0, 1.0, 0)),
                (Workload::HotMysql, System::Tutti, rate(500.0, 1.0, 1)),
                (Workload::HotMysql, System::Seata, rate(100.0, 1.0, 0)),
                (Workload::SinglePostgres, System::Tutti, rate(900.0, 2.0, 0)),
                (Workload::SinglePostgres, System::Seata, rate(100.0, 6.0, 0)),
            ],
            figures: vec![(System::Tutti, Figure { name: IDLE_RSS, value: 12.0, unit: "MB" })],
            costs: vec![
                Cost::new(Case::Committed, 2, [1.0, 4.0]),
                Cost::new(Case::Committed, 100, [50.0, 150.0]),
                Cost::new(Case::Compensated, 2, [1.0, 4.0]),
                Cost::new(Case::Compensated, 100, [50.0, 400.0]),
                Cost::new(Case::Messages, 2, [1.0, 4.0]),
            ],
        };
        let verdicts: Vec<_> =
            judge(&results).iter().map(|v| format!("{} {} {}", v.workload, v.measured, v.is_met)).collect();
        assert_eq!(
            verdicts,
            [
                "hot-mysql 5.00× true",
                "hot-mysql 1 false",
                "single-postgres 3.00× false",
                "memory 12.0 MB true",
                "steps 0.75× true",
                "steps 2.00× false"
            ]
        );
    }
}
