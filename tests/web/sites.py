"""Sites for a browser to visit, and a service that they call."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from stream_app.stages.messages import Report
from tests.web.serving import KEYS, serving_folder

# Headless Chromium says what it is, and would be left out as a bot.
PERSON = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
# Notes each headline that is about to be painted, and when the first is.
EYES = """
window.seen = [];
(function look() {
  const headline = document.querySelector("h1");
  if (headline?.checkVisibility({ visibilityProperty: true }) && seen.at(-1) !== headline.textContent) {
    // The parser may be part of the way through it.
    if (headline.textContent.startsWith(seen.at(-1))) seen.pop();
    seen.push(headline.textContent);
    window.seenAt ??= performance.now();
  }
  requestAnimationFrame(look);
})();
"""
TEXTS = {"h1": "One", "h2": "<img src=x onerror=alert(1)>", "h3": "Three", "b1": "Start", "b2": "Try"}
LANDING = {
    "slots": {"headline": {"lines": ["h1", "h2", "h3"]}, "button": {"lines": ["b1", "b2"]}},
    "lines": {line: {"text": text} for line, text in TEXTS.items()},
    "context": {"device": ["mobile", "desktop"]},
    "holdout": 0,
}


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def hosting(folder=None, handler=_Files):
    """Yields the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


def patient(snippet):
    """One that waits for the service however busy the machine is."""
    return replaced(snippet, {"options = { ": "options = { timeout: 60000, "})


class Watched:
    """A real service whose events are noted, and whose weights a test may set."""

    def __init__(self, url, service):
        self.url, self.service, self.events = url, service, []
        accept = service.engine.accept

        async def noting(records, format):
            rejections = await accept(records, format)
            self.events += map(json.loads, records)
            assert not rejections
            return rejections

        service.engine.accept = noting
        self._post, self._learned = service.board.post, service.board.snapshot("landing")

        def post(report):
            self._post(report)
            if report.key == "landing/weights":
                self._learned = report.value

        service.board.post = post

    def learned(self):
        """The service's own latest record, which `favour` hides."""
        return json.loads(self._learned)

    def favour(self, *lines):
        """A browser's id is not seeded, so rivals get two draws in a million. Other slots favour their first line."""
        record, share = json.loads(self.service.board.snapshot("landing")), {}
        for slot in (each["lines"] for each in LANDING["slots"].values()):
            favoured = [line for line in slot if line in lines] or slot[:1]
            rest = {line: 2e-6 for line in slot if line not in favoured}
            share |= rest | dict.fromkeys(favoured, round((1 - sum(rest.values())) / len(favoured), 6))
        shares = [share[line["id"]] for line in record["lines"]]
        record["policy"] = {"shares": shares, "floors": shares, "preferences": [0] * len(shares)}
        record["version"] += 10**6
        self._post(Report("snapshots", "landing/weights", json.dumps(record).encode()))


@contextmanager
def watched_service(folder, **pools):
    with serving_folder(folder, {"pools": {"landing": LANDING} | pools}, origins=["*"], **KEYS) as running:
        yield Watched(*running)
