"""A site of several pages with the tag on each, and a network to the service that can be slow or broken."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler
from itertools import count

from stream_app.web.snippet import snippet
from tests.waiting import eventually
from tests.web.serving import WRITE_KEY, call
from tests.web.sites import EYES, hosting, replaced

HEADLINE = '<h1 data-copy-slot="headline">Own headline</h1>'
BUTTON = '<button data-copy-slot="button">Own button</button>'
LINKS = '<a id="home" href="/">Home</a> <a id="pricing" href="/pricing">Pricing</a> <a id="app" href="/app">App</a>'
# What a test cannot ask a page afterwards.
_WITNESS = f"""<script>{EYES}
warnings = []; errors = []; posts = []; restored = false;
console.warn = (warning) => warnings.push(warning);
onerror = (error) => errors.push(`${{error}}`);
onunhandledrejection = ({{ reason }}) => errors.push(`${{reason}}`);
onpageshow = ({{ persisted }}) => restored = persisted;
{{ const real = fetch; fetch = (to, how) => (how?.body ? posts[posts.push(real(to, how)) - 1] : real(to, how)); }}
</script>"""
_numbers = count()


class Site:
    def __init__(self, browser, service):
        self.browser, self.service = browser, service
        self.pages = {"/": HEADLINE, "/pricing": BUTTON, "/app": ""}
        self.options = {"timeout": "60000"}
        """The tag's, as JavaScript."""
        self.domain = f"site{next(_numbers)}.localhost"
        """New for each test, and so with no cookies."""
        self.is_down, self.delay, self.requests, self.set_by_header = False, 0, [], []
        self._gates = {}

    def hold(self, path):
        """Answers to requests that have this in their path wait until the result is `set`."""
        return self._gates.setdefault(path, threading.Event())

    def release(self):
        for gate in self._gates.values():
            gate.set()

    def tag(self, pool="landing"):
        options = "".join(f"{name}: {value}, " for name, value in self.options.items())
        return replaced(snippet(self.service_url, pool, WRITE_KEY), {"options = { ": f"options = {{ {options}"})

    def open(self, path="/"):
        self.browser.go(self.url + path)

    def follow(self, link):
        self.browser.click(f"#{link}")
        self.until(f"location.pathname === document.querySelector('#{link}')?.pathname")

    def until(self, condition):
        return self.browser.until(condition)

    def settled(self):
        """Waits until the tag is done with all that is now in view."""
        self.until("document.readyState !== 'loading' && document.adoptedStyleSheets.every((veil) => veil.disabled)")
        self.browser.run("for (const _ of [1, 2, 3, 4]) await new Promise(requestAnimationFrame)")
        self.browser.run("await Promise.allSettled(posts)")

    def headlines(self):
        """Each that this document has painted."""
        self.settled()
        return self.browser.run("return seen")

    def text(self, selector):
        return self.browser.run("return document.querySelector(arguments[0]).innerText.trim()", selector)

    def events(self, at_least=0):
        """Each once, since one that was on its way as a page closed is sent again."""
        eventually(lambda: len({each["id"] for each in self.service.events}) >= at_least, f"{at_least} events", 20)
        self.settled()
        assert self.browser.run("return errors") == []
        return sorted({each["id"]: each for each in self.service.events}.values(), key=lambda each: each["time"])

    def story(self, at_least=0):
        return [each.get("lines") or each["type"] for each in self.events(at_least)]

    def visitors(self):
        return {each["visitor"] for each in self.events()}

    def cookies(self):
        return dict(each.split("=", 1) for each in self.browser.run("return document.cookie").split("; ") if each)

    def answer(self, request):
        path = request.path.partition("?")[0]
        if path.startswith("/copy/"):
            return self._from_service(request)
        page = self.pages.get(path, "")
        if path.endswith(".js"):
            return 200, [("Content-Type", "text/javascript")], page.encode()
        head = f"<!doctype html><meta charset=utf-8><link rel=icon href=data:,>{_WITNESS}{self.tag()}"
        return 200, [("Content-Type", "text/html")], f"{head}<body>{LINKS}{page}".encode()

    def _from_service(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append(path := request.path.removeprefix("/copy"))
        if self.is_down:
            return None
        answer = call(self.service.url + path, body or None, dict(request.headers), request.command)
        self.set_by_header += answer.headers.get_all("Set-Cookie", [])
        time.sleep(self.delay)
        for part, gate in list(self._gates.items()):
            if part in path:
                gate.wait(60)
        return answer.status, answer.headers.items(), answer.body


@contextmanager
def hosted(browser, service):
    site = Site(browser, service)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if answer := site.answer(self):
                self.send_response_only(answer[0])
                for name, value in answer[1]:
                    self.send_header(name, value)
                with suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(answer[2])

        do_POST = do_GET

    with hosting(handler=Handler) as port:
        site.port, site.url = port, f"http://www.{site.domain}:{port}"
        site.service_url = f"http://127.0.0.1:{port}/copy"
        browser.new_tab()
        try:
            yield site
        finally:
            site.is_down = True
            site.release()
            browser.close_tabs()
