"""Drives headless Chromium over its DevTools pipe."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# Chromium takes commands on descriptor 3 and answers on 4. It can resolve no name.
LAUNCH = """exec timeout 600 chromium --headless --no-sandbox --disable-gpu --no-proxy-server \
    --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --remote-debugging-pipe --user-data-dir="$0" about:blank 3<&0 4>&1 >/dev/null 2>&1"""

NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
DRAWN = "new Promise(done => new PerformanceObserver(done).observe({type: 'mark', buffered: true}))"


class Browser:
    def __init__(self, width: int = 1440, height: int = 900) -> None:
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.process = subprocess.Popen(["sh", "-c", LAUNCH, self.folder.name], bufsize=0,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread = b""
        self.last_id = 0
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.session = {}
        self.send("Browser.close")
        self.process.wait()
        self.folder.cleanup()

    def send(self, method: str, **params: object) -> None:
        assert self.process.stdin
        self.last_id += 1
        command = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")

    def wait_for(self, key: str, value: object) -> dict[str, Any]:
        assert self.process.stdout
        while True:
            while b"\0" not in self.unread:
                more = self.process.stdout.read(1 << 20)
                self.unread += more or sys.exit("Chromium ended: run scripts/setup --bench")
            text, self.unread = self.unread.split(b"\0", 1)
            message = json.loads(text)
            if "error" in message:
                sys.exit(f"Chromium: {message}")
            if message.get(key) == value:
                return message

    def call(self, method: str, **params: object) -> dict[str, Any]:
        self.send(method, **params)
        return self.wait_for("id", self.last_id)["result"]

    def load(self, url: str) -> None:
        self.send("Page.navigate", url=url)
        self.wait_for("method", "Page.loadEventFired")

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True,
                           returnByValue=True)
        if "exceptionDetails" in answer:
            sys.exit(f"Chromium: {answer}")
        return answer["result"].get("value")


def show(browser: Browser, page: Path) -> float:
    """Milliseconds from the start of navigation."""
    browser.load(page.as_uri())
    took = browser.evaluate(f"{DRAWN}.then(() => {NEXT_FRAME}).then(() => performance.now())")
    if message := browser.evaluate("message.textContent"):
        sys.exit(message)
    return took
