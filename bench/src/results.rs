//! What a run has measured so far.

use crate::{
    load::Measurement,
    report::Figure,
    workloads::{System, Workload, steps::Cost},
};

pub const IDLE_RSS: &str = "idle RSS";
pub const LOADED_RSS: &str = "peak RSS under load";
pub const START: &str = "time to start";

#[derive(Default)]
pub struct Results {
    /// Each at its best number of callers.
    pub rates: Vec<(Workload, System, Measurement)>,
    pub figures: Vec<(System, Figure)>,
    pub costs: Vec<Cost>,
}

impl Results {
    pub fn rate(&self, workload: Workload, system: System) -> Option<&Measurement> {
        self.rates.iter().find(|rate| (rate.0, rate.1) == (workload, system)).map(|rate| &rate.2)
    }

    pub fn figure(&self, name: &str, system: System) -> Option<&Figure> {
        self.figures.iter().find(|(of, figure)| (*of, figure.name) == (system, name)).map(|found| &found.1)
    }
}
