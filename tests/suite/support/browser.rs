//! Headless Chromium, driven over WebDriver.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value as Json, json};

use super::druid::http;
use super::eventually;

/// The key that submits a form.
pub(crate) const ENTER: char = '\u{e007}';

/// The driver and the browser are killed when this is dropped.
pub(crate) struct Browser {
    driver: Child,
    url: String,
    folder: tempfile::TempDir,
}

impl Browser {
    pub(crate) async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (log, mut command) = (folder.path().join("log"), Command::new("chromedriver"));
        command.arg("--port=0").env("TMPDIR", folder.path()).process_group(0);
        let driver = command.stdout(std::fs::File::create(&log).unwrap()).stderr(Stdio::null()).spawn();
        let mut browser = Self { driver: driver.expect("chromedriver is missing"), url: String::new(), folder };
        let port = || {
            let log = std::fs::read_to_string(&log).unwrap();
            Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        eventually("the driver listened", async || port().is_some()).await;
        browser.url = format!("http://127.0.0.1:{}/session", port().unwrap());

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--disable-background-networking",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // As root, Chromium does not start with its sandbox.
        args.extend((browser.folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let options = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": options}})).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Json) -> Json {
        let response = http().post(format!("{}{path}", self.url)).json(&body).send().await.unwrap();
        let (status, mut answer) = (response.status(), response.json::<Json>().await.unwrap());
        assert!(status.is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    pub(crate) async fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).await;
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Json {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Replaces a field's text, key by key.
    pub(crate) async fn type_into(&self, selector: &str, keys: &str) {
        let found = self.call("/element", json!({"using": "css selector", "value": selector})).await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{element}/clear"), json!({})).await;
        self.call(&format!("/element/{element}/value"), json!({"text": keys})).await;
    }

    /// Waits until something visible matches `selector` and has `text` in it.
    pub(crate) async fn await_text(&self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let shown = format!("{all}.some(it => it.checkVisibility() && it.textContent.includes({}))", json!(text));
        eventually(&format!("{selector} showed `{text}`"), async || self.evaluate(&shown).await == true).await;
    }

    /// The console's warnings and errors since the last call.
    pub(crate) async fn complaints(&self) -> Json {
        self.call("/se/log", json!({"type": "browser"})).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL);
        let _ = self.driver.wait();
    }
}
