//! Drives a headless browser with real mouse and key events: Chromium, or with
//! `ROOTWARD_BROWSER=firefox`, Firefox.

mod chromium;
mod firefox;

use rootward_profile::{Format, Profile};
use serde_json::Value;
use tempfile::TempDir;

use self::chromium::Chromium;
use self::firefox::Firefox;

pub const MATCH_COLOUR: &str = "#f78fe0ff";
const ROW_PX: f64 = 20.0;

/// What differs between browsers. Keys have the names of `KeyboardEvent.key`.
trait Engine {
    fn open(&mut self, url: &str);
    fn reload(&mut self);
    fn eval(&mut self, expression: &str) -> Value;
    fn press(&mut self, key: &str);
    fn point_at(&mut self, x: f64, y: f64);
    fn click_at(&mut self, x: f64, y: f64);
    fn drag(&mut self, across: [f64; 2], y: f64, has_shift: bool);
    fn resize(&mut self, width: u32, height: u32);
}

pub struct Browser {
    engine: Box<dyn Engine>,
    directory: TempDir,
    pages: u32,
}

impl Browser {
    pub fn showing(profile: &Profile) -> Self {
        let mut browser = Self::start();
        browser.show(profile);
        browser
    }

    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let name = std::env::var("ROOTWARD_BROWSER").unwrap_or("chromium".into());
        let engine: Box<dyn Engine> = match &*name {
            "chromium" => Box::new(Chromium::start(directory.path())),
            "firefox" => Box::new(Firefox::start(directory.path())),
            _ => panic!("ROOTWARD_BROWSER is chromium or firefox"),
        };
        Self {
            engine,
            directory,
            pages: 0,
        }
    }

    pub fn show(&mut self, profile: &Profile) {
        let mut html = Vec::new();
        profile.write(Format::Html, &mut html).unwrap();
        self.open(&html);
    }

    pub fn open(&mut self, html: &[u8]) {
        self.pages += 1;
        let page = self.directory.path().join(format!("{}.html", self.pages));
        std::fs::write(&page, html).unwrap();
        self.engine.open(&format!("file://{}", page.display()));
        self.await_drawing();
    }

    /// The words of another tool's page, once they include `awaited`.
    #[allow(dead_code, reason = "the tests of exports use it")]
    pub fn text_of(url: &str, awaited: &str) -> Vec<String> {
        let mut browser = Self::start();
        browser.engine.open(url);
        let words = browser.eval(&format!(
            r"new Promise(function check(done) {{
                const words = document.body.innerText.split(/\s+/);
                words.includes({awaited:?}) || performance.now() > 30000 ? done(words) : setTimeout(check, 100, done);
            }})"
        ));
        serde_json::from_value(words).unwrap()
    }

    pub fn reload(&mut self) {
        self.engine.reload();
        self.await_drawing();
    }

    fn await_drawing(&mut self) {
        self.eval("new Promise(done => new PerformanceObserver(() => done()).observe({type: 'mark', buffered: true}))");
        self.settle();
    }

    /// Waits for the frames that resize and scroll the graph, which hides a tooltip.
    pub fn settle(&mut self) {
        self.eval(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done())))",
        );
    }

    /// Makes the window as narrow as a phone's, or as Firefox allows.
    pub fn narrow(&mut self) {
        self.engine.resize(360, 700);
        self.eval("new Promise(function check(done) { innerWidth <= 500 ? done() : requestAnimationFrame(() => check(done)) })");
        self.settle();
    }

    pub fn back(&mut self) {
        self.eval(
            "new Promise(done => { addEventListener('popstate', () => done()); history.back() })",
        );
        self.settle();
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        self.engine.eval(expression)
    }

    /// The visible text of an element, with one space between words.
    pub fn text(&mut self, id: &str) -> String {
        let text = self.eval(&format!(
            "(e => e.hidden ? '' : e.innerText)(document.getElementById('{id}'))"
        ));
        Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ")
    }

    /// The visible text of each element that a CSS selector matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.eval(&format!(
            r"[...document.querySelectorAll({selector:?})].map(e => e.innerText.trim().split(/\s+/).join(' '))"
        ));
        serde_json::from_value(texts).unwrap()
    }

    /// Clicks the first element that a CSS selector matches, and that holds `text`.
    pub fn follow(&mut self, selector: &str, text: &str) {
        let middle = self.eval(&format!(
            "(e => (e.scrollIntoView(), e.getBoundingClientRect().toJSON()))(
                [...document.querySelectorAll({selector:?})].find(e => e.innerText.includes({text:?})))"
        ));
        let side = |name: &str| middle[name].as_f64().unwrap();
        self.click_at(
            side("x") + side("width") / 2.0,
            side("y") + side("height") / 2.0,
        );
    }

    /// Picks from the menu that a CSS selector matches.
    pub fn choose(&mut self, selector: &str, index: usize) {
        self.eval(&format!(
            "(e => {{ e.selectedIndex = {index}; e.dispatchEvent(new Event('change')) }})(document.querySelector({selector:?}))"
        ));
    }

    pub fn press(&mut self, keys: &[&str]) {
        for key in keys {
            self.engine.press(key);
        }
        self.settle();
    }

    pub fn write(&mut self, text: &str) {
        for character in text.chars() {
            self.engine.press(&character.to_string());
        }
    }

    pub fn search(&mut self, query: &str) -> String {
        self.write("/");
        self.write(query);
        self.press(&["Enter"]);
        self.text("matched")
    }

    /// The point `across` of the way along a row. Rows count from the root, which is 0.
    fn point(&mut self, across: f64, row: u32) -> (f64, f64) {
        let rect = self.eval("document.getElementById('canvas').getBoundingClientRect().toJSON()");
        let side = |name: &str| rect[name].as_f64().unwrap();
        let from_root = (f64::from(row) + 0.5) * ROW_PX;
        let inverted =
            self.eval("document.getElementById('invert').getAttribute('aria-pressed')") == "true";
        let y = if inverted {
            side("top") + from_root
        } else {
            side("bottom") - from_root
        };
        (side("left") + across * side("width"), y)
    }

    pub fn hover(&mut self, across: f64, row: u32) -> String {
        let (x, y) = self.point(across, row);
        self.engine.point_at(x, y);
        self.text("tooltip")
    }

    pub fn click(&mut self, across: f64, row: u32) {
        let (x, y) = self.point(across, row);
        self.click_at(x, y);
    }

    /// An element's left, top and width.
    fn place(&mut self, id: &str) -> [f64; 3] {
        let rect = self.eval(&format!(
            "document.getElementById('{id}').getBoundingClientRect().toJSON()"
        ));
        ["left", "top", "width"].map(|side| rect[side].as_f64().unwrap())
    }

    /// Drags over the strip between two shares of its width.
    pub fn drag(&mut self, across: [f64; 2], has_shift: bool) {
        let [left, top, width] = self.place("strip");
        self.engine
            .drag(across.map(|it| left + it * width), top + 20.0, has_shift);
        self.settle();
    }

    /// The point at a share of the timeline's span, this far below its axis.
    fn point_in_time(&mut self, across: f64, down: f64) -> (f64, f64) {
        let ([left, top, width], names) = (self.place("tracks"), 200.0);
        (left + names + across * (width - names), top + 18.0 + down)
    }

    pub fn hover_in_time(&mut self, across: f64, down: f64) -> String {
        let (x, y) = self.point_in_time(across, down);
        self.engine.point_at(x, y);
        self.text("tooltip")
    }

    pub fn click_in_time(&mut self, across: f64, down: f64) {
        let (x, y) = self.point_in_time(across, down);
        self.click_at(x, y);
    }

    fn click_at(&mut self, x: f64, y: f64) {
        self.engine.click_at(x, y);
        self.settle();
    }

    /// The colour drawn at a point, as `#rrggbbaa`.
    pub fn colour(&mut self, across: f64, row: u32) -> Value {
        let (x, y) = self.point(across, row);
        self.eval(&format!(
            "(canvas => {{
                const {{left, top}} = canvas.getBoundingClientRect();
                const pixel = canvas.getContext('2d').getImageData({x} - left, {y} - top, 1, 1).data;
                return '#' + [...pixel].map(byte => byte.toString(16).padStart(2, 0)).join('');
            }})(document.getElementById('canvas'))"
        ))
    }
}
