//! A headless Chromium, driven through ChromeDriver.

use std::{env, process::Stdio, time::Duration};

use fantoccini::{
    Client, ClientBuilder, Locator,
    actions::{InputSource, KeyAction, KeyActions},
};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{Instant, sleep},
};
use tutti_tests::PATIENCE;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server \
                     --window-size=1400,1000";

/// Dropping it ends all its processes.
pub struct Browser {
    pub client: Client,
    _driver: Driver,
    _folder: TempDir,
}

struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn on_path(program: &str) -> std::path::PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on the PATH: install chromium and chromium-driver"))
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let folder = TempDir::new().unwrap();
        // If the test is killed, so is the driver, and Chromium ends when its pipe closes.
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(on_path("chromedriver")).arg("--port=0");
        command.env("TMPDIR", folder.path()).stdout(Stdio::piped()).process_group(0);
        let mut driver = Driver(command.spawn().unwrap());
        let mut lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("ChromeDriver did not start");
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let mut flags: Vec<_> = FLAGS.split_whitespace().chain(["--remote-debugging-pipe"]).collect();
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "binary": on_path("chromium"), "args": flags });
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities([("goog:chromeOptions".to_owned(), options)].into_iter().collect())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .unwrap();
        client.goto(url).await.unwrap();
        Self { client, _driver: driver, _folder: folder }
    }

    /// The value of a JavaScript expression, which may be a promise.
    pub async fn eval(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), vec![]).await.unwrap()
    }

    /// Waits until a JavaScript expression is true. A failure shows the page.
    pub async fn until(&self, condition: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.eval(&format!("Boolean({condition})")).await != true {
            assert!(
                Instant::now() < deadline,
                "never {condition}\n{}",
                self.eval("document.body.innerText").await
            );
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until an element that matches `selector` holds `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        self.until(&format!("{}.some(it => it.textContent.includes({}))", all(selector), json!(text))).await;
    }

    /// The text of each element that matches `selector` now.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.eval(&format!("{}.map(it => it.textContent)", all(selector))).await)
            .unwrap()
    }

    /// Follows a route, without loading the console again.
    pub async fn go(&self, route: &str) {
        self.eval(&format!("location.hash = {}", json!(format!("#/{route}")))).await;
    }

    /// Clicks the first element that matches `selector` and holds `text`, once there is one.
    pub async fn click(&self, selector: &str, text: &str) {
        self.sees(selector, text).await;
        let at = self.texts(selector).await.iter().position(|it| it.contains(text)).unwrap();
        self.client.find_all(Locator::Css(selector)).await.unwrap()[at].click().await.unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.client
            .perform_actions(strokes.fold(KeyActions::new("keys".into()), KeyActions::then))
            .await
            .unwrap();
    }

    /// Waits until the console has polled, drawn, and polled again.
    pub async fn polls(&self) {
        self.eval("performance.clearResourceTimings()").await;
        self.until("performance.getEntriesByType('resource').filter(it => it.name.includes('/overview')).length >= 2")
            .await;
    }
}

fn all(selector: &str) -> String {
    format!("[...document.querySelectorAll({})]", json!(selector))
}
