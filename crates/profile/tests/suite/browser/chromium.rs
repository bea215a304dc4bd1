//! Headless Chromium, over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::Engine;

/// Chromium takes commands on descriptor 3 and answers on 4. `timeout` turns a hang into a failure.
const LAUNCH: &str = "exec timeout 200 chromium --headless --no-sandbox --disable-gpu \
    --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' \
    --window-size=1280,800 --remote-debugging-pipe --user-data-dir=\"$0\" about:blank 3<&0 4>&1 >/dev/null 2>&1";

pub struct Chromium {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
}

impl Chromium {
    pub fn start(directory: &Path) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", LAUNCH])
            .arg(directory.join("chromium"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            answers,
            session: None,
            last_id: 0,
        };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Page.enable", json!({}));
        browser
    }

    fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // If Chromium is gone, the next read says so.
        let _ = write!(self.process.stdin.as_ref().unwrap(), "{command}\0");
    }

    fn wait_for(&mut self, key: &str, value: Value) -> Value {
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert!(
                bytes.pop().is_some(),
                "Chromium hung or did not start: apt-get install chromium"
            );
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            assert!(message["error"].is_null(), "{message}");
            assert!(message["method"] != "Runtime.exceptionThrown", "{message}");
            if message[key] == value {
                return message;
            }
        }
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.wait_for("id", self.last_id.into())["result"].take()
    }

    fn load(&mut self, method: &str, params: Value) {
        self.call("Runtime.enable", json!({}));
        self.send(method, params);
        self.wait_for("method", "Page.loadEventFired".into());
    }
}

impl Engine for Chromium {
    fn open(&mut self, url: &str) {
        self.load("Page.navigate", json!({ "url": url }));
    }

    fn reload(&mut self) {
        self.load("Page.reload", json!({}));
    }

    fn eval(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].take()
    }

    fn press(&mut self, key: &str) {
        // Without these, the page hears the key and the browser does nothing with it.
        let (code, text) = match key {
            "Backspace" => (8, ""),
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ if key.chars().count() == 1 => (0, key),
            _ => (0, ""),
        };
        let event =
            json!({ "type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": text });
        self.call("Input.dispatchKeyEvent", event);
    }

    fn point_at(&mut self, x: f64, y: f64) {
        let event = json!({ "type": "mouseMoved", "x": x, "y": y });
        self.call("Input.dispatchMouseEvent", event);
    }

    fn click_at(&mut self, x: f64, y: f64) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn drag(&mut self, [from, to]: [f64; 2], y: f64, has_shift: bool) {
        let modifiers = if has_shift { 8 } else { 0 };
        for (kind, x) in [
            ("mousePressed", from),
            ("mouseMoved", to),
            ("mouseReleased", to),
        ] {
            let event =
                json!({ "type": kind, "x": x, "y": y, "button": "left", "modifiers": modifiers });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        self.session = None;
        self.send("Browser.close", json!({}));
        let _ = self.process.wait();
    }
}
