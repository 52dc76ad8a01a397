//! Headless Chromium, driven over WebDriver. Elements are named by CSS selectors.

use std::path::Path;
use std::time::Instant;

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{PATIENCE, Ports, Process, installed, until, until_equal};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// For [`Browser::press`] and [`Browser::fill`].
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const LEFT: &str = "\u{e012}";
    pub const UP: &str = "\u{e013}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
    pub const DELETE: &str = "\u{e017}";
}

/// It fails its test if a script threw, a file was missing or the page's policy blocked something.
pub struct Browser {
    session: String,
    client: ureq::Agent,
    _driver: Process,
    _ports: Ports,
    _profile: TempDir,
}

impl Browser {
    /// `None` if the test must be skipped. Its clock is in UTC.
    pub fn start() -> Option<Browser> {
        let (chromium, mut driver) = installed("chromium").zip(installed("chromedriver"))?;
        let (ports, profile) = (Ports::claim(), TempDir::new().unwrap());
        driver.arg(format!("--port={}", ports.first)).env("TZ", "UTC").env("TMPDIR", profile.path());
        let driver = Process::spawn(&mut driver);
        until("ChromeDriver", || driver.output().contains("started successfully"));
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium will not run as root with its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let client = ureq::config::Config::builder().proxy(None).http_status_as_error(false);
        let mut browser = Browser {
            session: format!("http://{}/session", ports.address(0)),
            client: client.timeout_global(Some(PATIENCE)).build().into(),
            _driver: driver,
            _ports: ports,
            _profile: profile,
        };
        let wanted = json!({
            "goog:chromeOptions": {"binary": chromium.get_program().to_str(), "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "unhandledPromptBehavior": "accept",
        });
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1280, 900);
        Some(browser)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let request = self.client.post(format!("{}{path}", self.session)).content_type("application/json");
        let mut response = request.send(body.to_string()).map_err(|error| error.to_string())?;
        let text = response.body_mut().with_config().limit(1 << 28).read_to_string().unwrap();
        let value = text.parse::<Value>().unwrap()["value"].take();
        if response.status().is_success() { Ok(value) } else { Err(value["message"].to_string()) }
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).unwrap()
    }

    /// Tries until it works: the element may be yet to come, or be swapped for a fresh one midway.
    #[track_caller]
    fn on(&self, css: &str, act: impl Fn(&str) -> Result<Value, String>) {
        let deadline = Instant::now() + PATIENCE;
        until(css, || {
            let found = self.post("/element", json!({"using": "css selector", "value": css}));
            let Err(cause) = found.and_then(|found| act(found[ELEMENT].as_str().unwrap())) else {
                return true;
            };
            assert!(Instant::now() < deadline, "{css}: {cause}\n{}", self.texts("body").concat());
            false
        });
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    /// Logs in as a user does, at the console that has this address.
    #[track_caller]
    pub fn log_in(&self, console: &str, token: &str) {
        self.open(&format!("{console}/login"));
        self.fill("[name=token]", &format!("{token}{}", keys::ENTER));
        self.wait_for(".visitor");
    }

    /// Opens another path of the site that it is at.
    #[track_caller]
    pub fn go(&self, path: &str) {
        self.open(&format!("{}{path}", self.run("return location.origin", json!([])).as_str().unwrap()));
    }

    /// Runs the body of a function in the page, and waits for what it returns.
    #[track_caller]
    pub fn run(&self, script: &str, arguments: Value) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": arguments})).unwrap()
    }

    /// The path and the query.
    pub fn location(&self) -> String {
        self.run("return location.pathname + location.search", json!([])).as_str().unwrap().into()
    }

    /// The text of each element that matches just now.
    pub fn texts(&self, css: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map(one => one.innerText ?? one.textContent)";
        let texts = self.post("/execute/sync", json!({"script": script, "args": [css]}));
        texts.map(|texts| serde_json::from_value(texts).unwrap()).unwrap_or_default()
    }

    pub fn count(&self, css: &str) -> usize {
        self.texts(css).len()
    }

    #[track_caller]
    pub fn wait_for(&self, css: &str) {
        self.on(css, |_| Ok(Value::Null));
    }

    /// Waits until an element that matches has this in its text.
    #[track_caller]
    pub fn wait_for_text(&self, css: &str, text: &str) {
        until_equal(css, vec![text.to_string()], || {
            let texts = self.texts(css);
            if texts.iter().any(|one| one.contains(text)) { vec![text.into()] } else { texts }
        });
    }

    /// A question that the page then asks is answered with yes.
    #[track_caller]
    pub fn click(&self, css: &str) {
        self.on(css, |id| self.post(&format!("/element/{id}/click"), json!({})));
    }

    /// Types in place of what a field has. A file's field takes a path.
    #[track_caller]
    pub fn fill(&self, css: &str, text: &str) {
        self.on(css, |id| {
            self.post(&format!("/element/{id}/clear"), json!({}))?;
            self.post(&format!("/element/{id}/value"), json!({"text": text}))
        });
    }

    /// Gives the element the focus and presses these keys.
    #[track_caller]
    pub fn press(&self, css: &str, keys: &str) {
        self.on(css, |id| self.post(&format!("/element/{id}/value"), json!({"text": keys})));
    }

    /// Drags with the mouse. Each end is an element, and a share of its width from its left.
    #[track_caller]
    pub fn drag(&self, from: (&str, f64), to: (&str, f64)) {
        [from.0, to.0].into_iter().for_each(|css| self.wait_for(css));
        self.run("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", json!([from.0]));
        let place = "const box = document.querySelector(arguments[0]).getBoundingClientRect();
            return [box.left + box.width * arguments[1], box.top + box.height / 2].map(Math.round)";
        let [from, to] = [from, to].map(|end| self.run(place, json!(end)));
        let go = |place: &Value, aside: i64| json!({"type": "pointerMove", "x": place[0].as_i64().unwrap() + aside, "y": place[1]});
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let steps = [go(&from, 0), down, go(&from, 8), go(&to, 1), go(&to, 0), up];
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}))
            .unwrap();
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn move_to_zone(&self, zone: &str) {
        self.devtools("Emulation.setTimezoneOverride", json!({"timezoneId": zone}));
    }

    /// Expects the page to fit a phone. With `WATTMESH_SCREENSHOTS` set to a folder, it also saves pictures
    /// there: one wide and light, one narrow and dark.
    #[track_caller]
    pub fn review(&self, name: &str) {
        for (shape, width, scheme) in [("narrow", 390, "dark"), ("wide", 1280, "light")] {
            self.resize(width, 900);
            let size = "const page = document.documentElement; return [page.scrollWidth, page.scrollHeight]";
            let size = self.run(size, json!([]));
            assert!(size[0].as_u64() <= Some(width.into()), "{name} is {} wide on a {shape} screen", size[0]);
            let Some(folder) = std::env::var_os("WATTMESH_SCREENSHOTS") else { continue };
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
            self.resize(width, size[1].as_u64().unwrap().min(4000) as u32);
            let picture = self.devtools("Page.captureScreenshot", json!({}));
            let picture = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(Path::new(&folder).join(format!("{name}-{shape}.png")), picture).unwrap();
        }
        self.resize(1280, 900);
    }

    /// What has gone wrong since the last call. A page or a call that is refused is no fault of the script.
    pub fn take_errors(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": "browser"}));
        let entries = entries.unwrap_or_else(|cause| json!([{"message": cause}]));
        let messages = entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string());
        let is_refusal = |text: &str| text.contains("responded with a status") && !text.contains("/assets/");
        messages.filter(|message| !is_refusal(message)).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let errors = self.take_errors();
        let _ = self.client.delete(&self.session).call();
        if std::thread::panicking() {
            eprintln!("--- the browser's errors\n{errors:#?}");
        } else {
            assert_eq!(errors, Vec::<String>::new());
        }
    }
}
