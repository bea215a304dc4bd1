//! Headless Firefox, over its Marionette socket.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::Engine;

/// Debian and Ubuntu name it differently. `timeout` turns a hang into a failure.
const LAUNCH: &str = "exec timeout 200 \"$(command -v firefox-esr || echo firefox)\" \
    --headless --marionette --no-remote --profile \"$0\"";

/// Any free port, and no network.
const PREFERENCES: &str = r#"
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
"#;

/// Marionette does not report a page's own exceptions, so the page keeps them for the next `eval`.
const KEEP_ERRORS: &str = "addEventListener('error', event => { document.documentElement.dataset.error = event.message })";

pub struct Firefox {
    process: Child,
    socket: BufReader<TcpStream>,
}

impl Firefox {
    pub fn start(directory: &Path) -> Self {
        let profile = directory.join("firefox");
        fs::create_dir(&profile).unwrap();
        fs::write(profile.join("user.js"), PREFERENCES).unwrap();
        let mut process = Command::new("sh")
            .args(["-c", LAUNCH])
            .arg(&profile)
            .env("HOME", directory)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let port: u16 = loop {
            let text = fs::read_to_string(profile.join("MarionetteActivePort"));
            if let Ok(port) = text.unwrap_or_default().trim().parse() {
                break port;
            }
            assert!(
                process.try_wait().unwrap().is_none(),
                "Firefox hung or did not start: apt-get install firefox-esr"
            );
            std::thread::sleep(Duration::from_millis(20));
        };
        let socket = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
        let mut browser = Self { process, socket };
        let _greeting = browser.receive();
        let patient = json!({ "timeouts": { "script": 200_000 } });
        browser.call("WebDriver:NewSession", patient);
        browser.resize(1280, 800);
        browser
    }

    /// A message is its length in decimal, a colon, and JSON.
    fn send(&mut self, command: &str, params: Value) {
        let message = json!([0, 0, command, params]).to_string();
        let framed = format!("{}:{message}", message.len());
        // If Firefox is gone, the next read says so.
        let _ = self.socket.get_mut().write_all(framed.as_bytes());
    }

    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.socket.read_until(b':', &mut length).unwrap();
        assert!(length.pop().is_some(), "Firefox hung or ended");
        let mut bytes = vec![0; String::from_utf8(length).unwrap().parse().unwrap()];
        self.socket.read_exact(&mut bytes).unwrap();
        serde_json::from_slice(&bytes).unwrap()
    }

    fn call(&mut self, command: &str, params: Value) -> Value {
        self.send(command, params);
        let mut answer = self.receive();
        assert!(answer[2].is_null(), "{command}: {}", answer[2]);
        answer[3]["value"].take()
    }

    fn perform(&mut self, device: &str, actions: Value) {
        let source = json!({ "type": device, "id": device, "actions": actions });
        self.call("WebDriver:PerformActions", json!({ "actions": [source] }));
    }
}

impl Engine for Firefox {
    fn open(&mut self, url: &str) {
        self.call("WebDriver:Navigate", json!({ "url": url }));
        self.eval(KEEP_ERRORS);
    }

    fn reload(&mut self) {
        self.call("WebDriver:Refresh", json!({}));
        self.eval(KEEP_ERRORS);
    }

    fn eval(&mut self, expression: &str) -> Value {
        let script = format!(
            "if (document.documentElement.dataset.error) throw document.documentElement.dataset.error;
            return ({expression})"
        );
        let params = json!({ "script": script, "args": [] });
        self.call("WebDriver:ExecuteScript", params)
    }

    fn press(&mut self, key: &str) {
        let value = match key {
            "Backspace" => "\u{e003}",
            "Tab" => "\u{e004}",
            "Enter" => "\u{e006}",
            "Escape" => "\u{e00c}",
            "ArrowLeft" => "\u{e012}",
            "ArrowUp" => "\u{e013}",
            "ArrowRight" => "\u{e014}",
            "ArrowDown" => "\u{e015}",
            character => character,
        };
        let actions = ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": value }));
        self.perform("key", json!(actions));
    }

    fn point_at(&mut self, x: f64, y: f64) {
        let (x, y) = (x as i64, y as i64);
        let action = json!({ "type": "pointerMove", "x": x, "y": y, "duration": 0 });
        self.perform("pointer", json!([action]));
    }

    fn click_at(&mut self, x: f64, y: f64) {
        self.point_at(x, y);
        let actions = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        self.perform("pointer", json!(actions));
    }

    fn drag(&mut self, [from, to]: [f64; 2], y: f64, has_shift: bool) {
        let shift = if has_shift { "keyDown" } else { "keyUp" };
        self.perform("key", json!([{ "type": shift, "value": "\u{e008}" }]));
        for (x, kind) in [(from, "pointerDown"), (to, "pointerUp")] {
            self.point_at(x, y);
            self.perform("pointer", json!([{ "type": kind, "button": 0 }]));
        }
        self.perform("key", json!([{ "type": "keyUp", "value": "\u{e008}" }]));
    }

    fn resize(&mut self, width: u32, height: u32) {
        let size = json!({ "width": width, "height": height });
        self.call("WebDriver:SetWindowRect", size);
    }
}

impl Drop for Firefox {
    fn drop(&mut self) {
        self.send("Marionette:Quit", json!({ "flags": ["eForceQuit"] }));
        let _ = self.process.wait();
    }
}
