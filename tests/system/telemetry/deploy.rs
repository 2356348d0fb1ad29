//! The dashboard, the alerts and the manual, against promtool and the real metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    process::Command,
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tutti_tests::TestTc;

use super::meters::eventful_day;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn read(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

/// What it printed, as an error if it failed.
fn promtool(arguments: &[&str], input: &str) -> Result<String, String> {
    let program =
        env::var_os("TUTTI_TEST_PROMTOOL").expect("TUTTI_TEST_PROMTOOL names promtool: use tests/run");
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let output = Command::new(program)
        .args(arguments)
        .current_dir(ROOT)
        .stdin(file.reopen().unwrap())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

/// `/metrics` of a real coordinator that has been used.
async fn scrape() -> String {
    let tc = TestTc::start().await;
    tc.client.begin("test").await.unwrap().commit().await.unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = http.get(format!("{}/metrics", tc.server.url())).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_are_valid_and_each_passes_its_test() {
    promtool(&["check", "rules", "--lint-fatal", "deploy/alerts.yml"], "").unwrap();
    promtool(&["test", "rules", "deploy/alerts.test.yml"], "").unwrap();
    let (rules, tests) = (read("deploy/alerts.yml"), read("deploy/alerts.test.yml"));
    let names: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "no test sees {name} fire");
        assert!(read("docs/telemetry.md").contains(name), "the manual lacks {name}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_coordinators_metrics_pass_the_linter() {
    assert_eq!(promtool(&["check", "metrics"], &scrape().await), Ok(String::new()));
}

#[test]
#[ignore = "needs promtool"]
fn every_query_of_the_dashboard_parses() {
    let check = |queries: &[String]| {
        let rules =
            queries.iter().enumerate().map(|(at, expr)| json!({"record": format!("q{at}"), "expr": expr}));
        let rules = json!({"groups": [{"name": "dashboard", "rules": rules.collect::<Vec<_>>()}]});
        promtool(&["check", "rules", "/dev/stdin"], &rules.to_string())
    };
    let queries = dashboard_queries();
    assert!(check(&queries).unwrap().contains(&format!("{} rules found", queries.len())));
    assert!(check(&["rate(tutti_locks)".into()]).unwrap_err().contains("expected type range vector"));
}

#[tokio::test]
async fn every_metric_that_is_named_exists_and_every_one_is_in_the_manual() {
    let (scraped, readings) = (scrape().await, eventful_day().await);
    let (recorded, described) = (readings.lines().join("\n"), readings.described.lock().unwrap().clone());
    let mut types: BTreeMap<_, _> =
        scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    for name in words(&recorded).filter(|word| word.starts_with("tutti_")) {
        types.insert(name, described.get(name).unwrap_or_else(|| panic!("{name} has no description")));
    }
    let exists = |name: &str| match name.rsplit_once('_') {
        Some((family, "bucket" | "sum" | "count")) => types.get(family) == Some(&"histogram"),
        _ => types.contains_key(name),
    };
    let manual = read("docs/telemetry.md");
    let queries = [dashboard_queries().join("\n"), read("deploy/alerts.yml"), read("deploy/alerts.test.yml")];
    for text in queries.iter().chain([&manual]) {
        let is_metric = |word: &&str| word.starts_with("tutti_") && !["tutti_tm", "tutti_rm"].contains(word);
        let missing: BTreeSet<_> = words(text).filter(is_metric).filter(|name| !exists(name)).collect();
        assert!(missing.is_empty(), "there are no metrics {missing:?}");
    }
    for name in types.keys() {
        assert!(words(&manual).any(|word| word == *name), "the manual lacks {name}");
    }
    // A matcher with a value that never occurs would keep its alert silent.
    for label in ["decision", "code", "outcome"] {
        let matchers = queries.iter().flat_map(|text| text.split(['{', ',', '}']).map(str::trim));
        for matcher in matchers.filter(|it| it.starts_with(&format!("{label}=\""))) {
            assert!(scraped.contains(matcher) || recorded.contains(&matcher.replace('"', "")), "{matcher}");
        }
    }
}
