//! Draws a run as an SVG: a panel of bars for each workload, each on its own scale from zero.

use crate::{
    name,
    report::rounded,
    results::{IDLE_RSS, LOADED_RSS, Results, START},
    workloads::{System, Workload},
};

const COLUMNS: usize = 2;
const MARGIN: usize = 24;
const PANEL_WIDTH: usize = 420;
const TITLE_HEIGHT: usize = 24;
const BAR_HEIGHT: usize = 21;
const ROW_GAP: usize = 18;
const LABEL_WIDTH: usize = 70;
const LONGEST_BAR: f64 = 260.0;
const SYSTEMS: [(System, &str, &str); 3] = [
    (System::Tutti, "Tutti", "#2f81f7"),
    (System::Seata, "Seata", "#d9822b"),
    (System::Bare, "Bare sqlx", "#8b949e"),
];
/// The chart has its own background, so it is readable even on a page whose theme is not the system's.
const DARK: &str = "@media (prefers-color-scheme: dark) { .card { fill: #0d1117; stroke: #30363d } \
                    text { fill: #e6edf3 } .note { fill: #9198a1 } }";

struct Panel {
    title: String,
    note: String,
    /// Each one's label, colour and value.
    bars: Vec<(&'static str, &'static str, f64)>,
}

pub fn draw(results: &Results) -> String {
    let mut panels = Vec::new();
    // With these two in the first row, each workload on PostgreSQL stands beside its twin on MySQL.
    let mut workloads = Workload::TABLE;
    workloads.sort_by_key(|workload| !matches!(workload, Workload::Coordinator | Workload::SinglePostgres));
    for workload in workloads {
        let rate = |system| Some(results.rate(workload, system)?.per_second);
        panels.push(Panel::new(name(workload), "transactions a second".into(), rate));
    }
    for (title, unit) in [(IDLE_RSS, "MB"), (LOADED_RSS, "MB"), (START, "seconds")] {
        let figure = |system| Some(results.figure(title, system)?.value);
        panels.push(Panel::new(title.into(), format!("{unit}, less is better"), figure));
    }
    panels.retain(|panel| !panel.bars.is_empty());

    let (mut body, mut y) = (String::new(), MARGIN);
    for row in panels.chunks(COLUMNS) {
        body.extend(
            row.iter().enumerate().map(|(column, panel)| panel.draw(MARGIN + column * PANEL_WIDTH, y)),
        );
        y +=
            TITLE_HEIGHT + BAR_HEIGHT * row.iter().map(|panel| panel.bars.len()).max().unwrap_or(0) + ROW_GAP;
    }
    let (width, height) = (MARGIN + PANEL_WIDTH * panels.len().clamp(1, COLUMNS), y);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>Tutti's benchmark results</title>
<style>{DARK}</style>
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="8" fill="#ffffff" stroke="#d1d9e0"/>
{body}</svg>
"##,
        width - 1,
        height - 1
    )
}

impl Panel {
    fn new(title: String, note: String, value: impl Fn(System) -> Option<f64>) -> Self {
        let bars =
            SYSTEMS.iter().filter_map(|&(system, label, colour)| Some((label, colour, value(system)?)));
        Self { title, note, bars: bars.collect() }
    }

    fn draw(&self, x: usize, y: usize) -> String {
        let Self { title, note, bars } = self;
        let mut svg = format!(
            r##"<g transform="translate({x} {y})">
<text y="12"><tspan font-weight="bold">{title}</tspan><tspan class="note" dx="8" font-size="12" fill="#59636e">{note}</tspan></text>
"##
        );
        let largest = bars.iter().map(|bar| bar.2).fold(f64::MIN_POSITIVE, f64::max);
        for (index, (label, colour, value)) in bars.iter().enumerate() {
            let top = TITLE_HEIGHT + index * BAR_HEIGHT;
            let length = (value / largest * LONGEST_BAR).max(1.0);
            let (baseline, end, value) = (top + 12, LABEL_WIDTH as f64 + length + 6.0, rounded(*value));
            svg += &format!(
                r#"<text y="{baseline}">{label}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="15" rx="2" fill="{colour}"/><text x="{end:.1}" y="{baseline}">{value}</text>
"#
            );
        }
        svg + "</g>\n"
    }
}
