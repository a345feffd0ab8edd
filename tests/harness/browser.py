"""Chromium, driven through chromedriver on loopback, with real clicks and keys."""

import json
import os
import re
import shutil
import urllib.request

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --window-size=1200,900"
).split()


def fetch(url, body=None, method=None):
    """A request to a server that the test started, past any proxy."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=120) as response:
        return response.read().decode()


class Browser:
    def __init__(self, machine, profile):
        driver = machine.start("chromedriver --port=0").wait_for("started successfully on port")
        port = re.search(r"successfully on port (\d+)", driver.stdout)[1]
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        wanted = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        }
        self.url = f"http://127.0.0.1:{port}/session"
        self.url += "/" + self.post("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def post(self, path, **body):
        return json.loads(fetch(self.url + path, body))["value"]

    def open(self, path):
        self.post("/url", url=path.as_uri())

    def evaluate(self, expression, *arguments):
        return self.post("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector):
        """The text of each element that matches and is displayed."""
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])]"
            ".filter(e => e.getClientRects().length && !e.closest('.hidden, [hidden]'))"
            ".map(e => e.textContent)",
            selector,
        )

    def click(self, element):
        self.post(f"/element/{element[ELEMENT]}/click")

    def press(self, keys):
        strokes = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self.post("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def errors(self):
        return self.post("/se/log", type="browser")

    def close(self):
        fetch(self.url, method="DELETE")
