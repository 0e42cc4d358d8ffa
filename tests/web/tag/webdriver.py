"""Real browsers as Debian ships them, by W3C WebDriver. Playwright drives only its own builds of Firefox and WebKit,
and turns off the back/forward cache."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.browsers import ONLY_THIS_MACHINE, chromium_path
from tests.deploy.tools import tool
from tests.waiting import eventually
from tests.web.serving import call
from tests.web.sites import PERSON


def _chromium(port, nowhere, binary=None):
    arguments = ["--headless", f"--user-agent={PERSON}", "--disable-background-networking", *ONLY_THIS_MACHINE]
    arguments += ["--enable-bfcache"] + ["--no-sandbox"] * (os.geteuid() == 0)
    options = {"binary": binary or chromium_path(), "args": arguments}
    return [*tool("chromedriver"), f"--port={port}"], {"goog:chromeOptions": options}


def _whole_chromium(port, nowhere):
    """The headless shell is cheaper, but has no tab that is in the background."""
    return _chromium(port, nowhere, shutil.which("chromium"))


def _firefox(port, nowhere):
    # What is not for this machine goes to a port at which nothing listens.
    prefs = {"network.proxy.type": 1, "network.proxy.failover_direct": False, "network.dns.disablePrefetch": True}
    # The driver listens for `unload`, which would keep every page out of the back/forward cache.
    prefs["docshell.shistory.bfcache.allow_unload_listeners"] = True
    for scheme in ("http", "ssl"):
        prefs |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": nowhere}
    tool("firefox-esr")
    options = {"binary": shutil.which("firefox-esr"), "args": ["-headless"], "prefs": prefs}
    return [*tool("geckodriver"), f"--port={port}", "--websocket-port=0"], {"moz:firefoxOptions": options}


def _webkit(port, nowhere):
    return [*tool("xvfb-run"), "--auto-servernum", *tool("WebKitWebDriver"), f"--port={port}"], {}


DRIVERS = {"chromium": _chromium, "whole chromium": _whole_chromium, "firefox": _firefox, "webkit": _webkit}


@contextmanager
def driving(name):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def answers():
        assert process.poll() is None
        with suppress(OSError):
            return call(f"http://127.0.0.1:{port}/status")

    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        command, capabilities = DRIVERS[name](port, nowhere.getsockname()[1])
        variables = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=variables, start_new_session=True, **quiet) as process:
            try:
                eventually(answers)
                browser = Browser(name, f"http://127.0.0.1:{port}/session", capabilities)
                yield browser
                browser.command("", method="DELETE")
            finally:
                os.killpg(process.pid, signal.SIGTERM)


class Browser:
    def __init__(self, name, url, capabilities):
        self.name, self._url = name, url
        wanted = {"alwaysMatch": capabilities | {"pageLoadStrategy": "none"}}
        self._url += "/" + self.command("", {"capabilities": wanted})["sessionId"]
        self._home = self.tab

    def command(self, path, body=None, method=None):
        answer = call(self._url + path, body, {"Content-Type": "application/json"}, method)
        assert answer.status == 200, answer.body
        return answer.json["value"]

    def run(self, script, *arguments):
        """The body of a function, which may `await`."""
        body = f"return (async function () {{ {script} }})(...arguments)"
        return self.command("/execute/sync", {"script": body, "args": arguments})

    def go(self, url):
        self.leave("location = arguments[0]", url)

    def leave(self, script, *arguments):
        """Waits until the next document is parsed. The drivers' own ways wait for requests that a test holds back."""
        self.run(f"window.isLeft = true; setTimeout(() => {{ {script} }})", *arguments)
        # Firefox puts a second blank document in the place of a new tab's first.
        self.until("!window.isLeft && location.host && /interactive|complete/.test(document.readyState)")

    def until(self, condition):
        def holds():
            # The page may be on its way out.
            with suppress(AssertionError):
                return self.run(f"return {condition}")

        return eventually(holds, condition, 20)

    def back(self):
        self.run("setTimeout(() => history.back())")

    def click(self, selector):
        (element,) = self.command("/element", {"using": "css selector", "value": selector}).values()
        self.command(f"/element/{element}/click", {})

    @property
    def tab(self):
        return self.command("/window")

    @property
    def tabs(self):
        return [tab for tab in self.command("/window/handles") if tab != self._home]

    def switch(self, tab):
        self.command("/window", {"handle": tab})

    def new_tab(self):
        # WebKit's driver never brings a tab to the front.
        kind = "window" if self.name == "webkit" else "tab"
        self.switch(tab := self.command("/window/new", {"type": kind})["handle"])
        return tab

    def close_tabs(self):
        for tab in self.tabs:
            self.switch(tab)
            self.command("/window", method="DELETE")
        self.switch(self._home)
