//! Headless Chromium, controlled through the DevTools protocol over a pipe.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::wait_until_blocking;

/// Chromium expects the pipe on file descriptors 3 and 4. A shell sets those without `unsafe` code.
const LAUNCH_SCRIPT: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#;

const CHROMIUM_FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
];

/// A Chromium process with one tab.
pub struct Browser {
    events: Vec<Value>,
    child: Child,
    messages: BufReader<ChildStdout>,
    session_id: Option<Value>,
    profile_directory: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile_directory = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH_SCRIPT, "sh"]).args(CHROMIUM_FLAGS);
        command.arg(format!("--user-data-dir={}", profile_directory.path().display()));
        // Chromium's sandbox does not support the root user.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.stderr(File::create(profile_directory.path().join("log")).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let messages = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { events: Vec::new(), child, messages, session_id: None, profile_directory };

        let target = browser.send_command("Target.createTarget", json!({ "url": "about:blank" }));
        let attach_params = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session_id =
            Some(browser.send_command("Target.attachToTarget", attach_params)["sessionId"].take());
        for method in ["Log.enable", "Network.enable", "Runtime.enable"] {
            browser.send_command(method, json!({}));
        }
        browser.send_command("Page.navigate", json!({ "url": url }));
        browser
    }

    /// The tab's log entries, exceptions and network requests so far.
    pub fn events(&self) -> &[Value] {
        &self.events
    }

    /// Sends a DevTools command, and returns its result.
    pub fn send_command(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(session_id) = &self.session_id {
            request["sessionId"] = session_id.clone();
        }
        // A write error means that Chromium has exited. The read below reports it with the log.
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).ok();
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).unwrap();
            if bytes.pop().is_none() {
                let log = fs::read_to_string(self.profile_directory.path().join("log")).unwrap();
                panic!("chromium has exited: {log}");
            }
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// Returns the value of a JavaScript expression.
    pub fn evaluate_script(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.send_command("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// Returns the page's visible text.
    pub fn read_text(&mut self) -> String {
        self.evaluate_script("document.body?.innerText").as_str().unwrap_or_default().into()
    }

    pub fn wait_for_text(&mut self, expected: &str) {
        wait_until_blocking(&format!("the page contains {expected:?}"), || {
            self.read_text().contains(expected)
        });
    }

    /// Types `text` into the focused input, and presses Enter.
    pub fn submit_text(&mut self, text: &str) {
        self.send_command("Input.insertText", json!({ "text": text }));
        let enter_key = json!({ "type": "keyDown", "key": "Enter", "text": "\r" });
        self.send_command("Input.dispatchKeyEvent", enter_key);
    }
}

impl Drop for Browser {
    /// `wait` closes the pipe, which makes Chromium exit.
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}
