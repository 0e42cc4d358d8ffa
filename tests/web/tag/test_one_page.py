"""The script tag on one page, and on odd ones, in a real browser. tests/benchmarks/client.py times them."""

import threading
from http.server import SimpleHTTPRequestHandler

import pytest

from stream_app.times import DAY, now_ms
from stream_app.web.snippet import preview_query, snippet
from tests.manual import blocks
from tests.waiting import eventually
from tests.web.serving import WRITE_KEY, call
from tests.web.sites import EYES, PERSON, TEXTS, hosting, patient, replaced, watched_service

BODY = '<h1 data-copy-slot="headline">Own <b>copy</b></h1><button data-copy-slot="button">Own button</button>'
ODD = {"</script>é": {"lines": {"only": {"text": "Odd"}}}, "textless": {"slots": {"headline": {"lines": ["t1"]}}}}
ODD["rival"] = {"slots": {"headline": {"lines": ["r1"]}}, "lines": {"r1": {"text": "Rival"}}}
ODD["proofs"] = {"slots": {"proof": {"lines": ["p1", "p2", "p3", "p4"], "pick": 2}, "note": {"lines": ["n1"]}}}
ODD["proofs"] |= {"lines": {line: {"text": line} for line in ("p1", "p2", "p3", "p4", "n1")}, "holdout": 0}
RELEASED_TAG = """<script>
  const options = { url: "%s", pool: "landing", key: "%s" };
  const veil = new CSSStyleSheet();
  veil.replaceSync("[data-copy-slot], [data-copy-slot] * { visibility: hidden !important }");
  document.adoptedStyleSheets.push(veil);
  const client = import(`${options.url}/client.js`).then(({ start }) => start({ ...options, veil }));
  window.streamApp = (call, ...values) => { client.then((ready) => ready[call].apply(ready, values)); };
</script>"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with watched_service(tmp_path_factory.mktemp("client"), **ODD) as running:
        yield running


@pytest.fixture(scope="module")
def person(browser):
    with browser.new_context(user_agent=PERSON) as context:
        context.add_init_script(EYES)
        yield context


class Tab:
    """A browser's tab on a site whose one page is `parts`: text to send, or events to wait for in between."""

    def __init__(self, page, service):
        self.page, self.service, self.parts, self.warnings, self.errors = page, service, [], [], []
        page.on("console", lambda line: line.type == "warning" and self.warnings.append(line.text))
        page.on("pageerror", lambda error: self.errors.append(error))

    def tag(self, pool="landing", options="", waits=True):
        tag = replaced(snippet(self.service.url, pool, WRITE_KEY), {"options = { ": f"options = {{ {options}"})
        return patient(tag) if waits else tag

    def open(self, *parts, query=""):
        self.parts = ["<!doctype html><meta charset=utf-8><link rel=icon href=data:,>", *(parts or [self.tag(), BODY])]
        self.page.goto(f"{self.url}/?{query}", wait_until="commit")

    def seen(self):
        is_whole = all(isinstance(part, str) for part in self.parts)
        self.page.wait_for_function(
            "(whole) => seen.length && !(whole && document.readyState === 'loading')", arg=is_whole
        )
        self.frames()
        return self.page.evaluate("seen")

    def frames(self):
        self.page.evaluate("async () => { for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame); }")

    def logged(self):
        """Every event so far. One more is sent after them, so that none can be missed for being slow."""
        self.frames()
        last = {"url": self.service.url, "key": WRITE_KEY}
        self.page.evaluate(
            """async (to) => {
              const body = JSON.stringify({ type: "end", time: Date.now() });
              await Promise.allSettled(window.posts);
              await fetch(`${to.url}/events?key=${to.key}`, { method: "POST", body });
            }""",
            last,
        )
        events, self.service.events = self.service.events, []
        return [event for event in events if event["type"] != "end"]


@pytest.fixture
def tab(person, service):
    class Site(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n")
            for part in tab.parts:
                self.wfile.write(part.encode()) if isinstance(part, str) else part.wait(60)

    person.clear_cookies()
    service.events = []
    service.favour("h1", "b1")
    with hosting(handler=Site) as port, person.new_page() as page:
        page.add_init_script(
            """{ const real = fetch; window.posts = [];
            window.fetch = (to, how) => (how?.body ? posts[posts.push(real(to, how)) - 1] : real(to, how)); }"""
        )
        tab = Tab(page, service)
        tab.url = f"http://localhost:{port}"
        yield tab


def cookie_names(person):
    return [cookie["name"] for cookie in person.cookies()]


def test_a_tag_that_was_pasted_from_release_0_2_0_still_works(tab, service):
    tab.open(RELEASED_TAG % (service.url, WRITE_KEY), BODY)
    assert tab.seen() == ["One"]
    tab.page.evaluate("streamApp('link', 'u9')")
    impression, link = tab.logged()
    assert (impression["lines"], len(impression["propensities"]), link["visitor"]) == (
        ["h1", "b1"],
        2,
        impression["visitor"],
    )


def test_the_manual_shows_the_real_tag():
    assert blocks("your-site.md", "html")[0].strip() == snippet("http://127.0.0.1:6066", "landing")


def test_a_visitor_sees_one_headline_and_the_same_after_the_weights_turn_over(tab, service, person):
    network = person.new_cdp_session(tab.page)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 80, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", slow)
    tab.open(tab.tag(options='context: { device: "mobile" }, '), BODY)
    assert tab.seen() == ["One"]
    (first,) = tab.logged()
    assert (first["lines"], first["context"], first["user_agent"]) == (["h1", "b1"], {"device": "mobile"}, PERSON)

    service.favour("h2", "b2")
    tab.open()
    assert tab.seen() == ["One"]
    assert [(each["visitor"], each["lines"]) for each in tab.logged()] == [(first["visitor"], first["lines"])]

    person.clear_cookies()
    tab.open()
    assert tab.seen() == [TEXTS["h2"]] and not tab.page.query_selector("img") and not tab.errors


@pytest.mark.parametrize("domain", ["example.com", "http://localhost"])
def test_a_wrong_domain_is_named_and_neither_it_nor_a_slash_after_the_url_loses_the_visitor(tab, service, domain):
    tag = replaced(tab.tag(options=f'domain: "{domain}", '), {service.url: f"{service.url}/"})
    visitors = []
    for _ in range(2):
        tab.open(tag, BODY)
        assert tab.seen() == ["One"]
        visitors += [each["visitor"] for each in tab.logged()]
    assert len(visitors) == 2 and len(set(visitors)) == 1
    assert f"`domain` cannot be '{domain}'" in tab.warnings[0]


@pytest.mark.parametrize("path", ["client.js", "pools/**"])
@pytest.mark.parametrize("fault", ["blocked", "failing", "slow"])
def test_without_the_service_the_pages_own_copy_stays_and_nothing_is_logged(tab, service, path, fault):
    held = []
    faults = {"blocked": lambda route: route.abort(), "failing": lambda route: route.fulfill(status=502, body="<p>")}
    tab.page.route(f"{service.url}/{path}", faults.get(fault) or (lambda route: held.append(route)))
    # Only a slow service needs the limit: a failure shows the page at once.
    tab.open(tab.tag(waits=fault != "slow"), BODY)
    assert tab.seen() == ["Own copy"]
    if fault == "slow":
        with tab.page.expect_console_message(lambda line: "too late" in line.text):
            eventually(lambda: tab.frames() or held)
            held[0].continue_()
    assert (
        tab.logged(),
        tab.seen(),
    ) == ([], ["Own copy"])
    assert "stream_app_page_landing=own." in tab.page.evaluate("document.cookie")
    assert not tab.errors


def test_a_page_that_arrives_in_pieces_never_shows_its_own_copy(tab):
    gates = [threading.Event(), threading.Event()]
    with tab.page.expect_response("**/draw*"):
        tab.open(tab.tag(), "<body><p>" + "." * 2_000, gates[0], BODY[:33], gates[1], BODY[33:])
    assert tab.logged() == []
    for gate, line in zip(gates, ["h1", "b1"], strict=True):
        gate.set()
        tab.page.wait_for_function("posts.length" + " > 1" * (line == "b1"))
        assert tab.seen() == ["One"] and [each["lines"] for each in tab.logged()] == [[line]]
    tab.page.wait_for_load_state()
    assert tab.seen() == ["One"]
    tab.page.evaluate("document.querySelector('button').textContent = 'Wait'")
    assert tab.frames() or tab.page.text_content("button") == "Wait"


def test_only_what_was_really_shown_is_logged(tab):
    tab.open(
        tab.tag(), '<div style="height: 300vh"></div><h1 data-copy-slot="headline"></h1><p data-copy-slot="buton">'
    )
    assert tab.seen() == ["One"] and tab.logged() == []
    tab.page.evaluate("document.querySelector('h1').scrollIntoView()")
    assert [each["lines"] for each in tab.logged()] == [["h1"]] and '"buton" names no slot' in tab.warnings[0]

    tab.open(tab.tag("textless"), BODY)
    assert tab.seen() == ["Own copy"] and tab.logged() == []

    tab.open(
        "<script>Object.defineProperty(document, 'hidden', { get: () => !window.front })</script>", tab.tag(), BODY
    )
    assert tab.seen() == ["One"] and tab.logged() == []
    tab.page.evaluate("front = true; document.dispatchEvent(new Event('visibilitychange'))")
    assert len(eventually(tab.logged)) == 1


@pytest.mark.parametrize("options", ["", "track: (_, properties) => tracked.push(properties), "])
def test_a_slot_that_picks_two_is_logged_whole_and_with_only_its_own_propensities(tab, service, options):
    policy = call(f"{service.url}/pools/proofs/policy", key=WRITE_KEY).json
    shares = {line["id"]: share for line, share in zip(policy["lines"], policy["shares"], strict=True)}
    far_below = '<div style="height: 300vh"></div><p data-copy-slot="proof"></p><p data-copy-slot="note"></p>'
    tab.open("<script>tracked = []</script>", tab.tag("proofs", options), '<h1 data-copy-slot="proof"></h1>', far_below)
    tab.seen()
    (first,) = tab.logged() + tab.page.evaluate("tracked.splice(0)")
    assert first["lines"] == tab.page.locator("[data-copy-slot=proof]").all_inner_texts()
    assert first["propensities"] == [shares[line] for line in first["lines"]]
    tab.page.evaluate("scrollTo(0, 1e6)")
    (second,) = tab.logged() + tab.page.evaluate("tracked")
    assert (second["lines"], second["propensities"]) == (["n1"], [1])


def test_two_pools_share_a_page_and_a_visitor_with_storage_blocked(tab):
    blocked = "<script>Object.defineProperty(document, 'cookie', { get() { throw 1 }, set() { throw 1 } })</script>"
    tab.open(blocked, tab.tag(), tab.tag("</script>é"), BODY, '<p data-copy-pool="</script>é" data-copy-slot></p>')
    assert tab.seen() == ["One"] and tab.page.text_content("p") == "Odd"
    tab.page.evaluate("streamApp('link', 'u9', { account: 'acme' }); streamApp('outcome', 'paid', { value: 3 })")
    events = sorted(tab.logged(), key=lambda each: (each["type"], each.get("lines")))
    assert [each.get("lines") for each in events] == [["h1", "b1"], ["only"], None, None]
    assert (events[2]["user"], events[2]["account"], events[3]["name"], events[3]["value"]) == ("u9", "acme", "paid", 3)
    assert len({each["visitor"] for each in events}) == 1 and not tab.errors


def test_two_pools_that_claim_one_element_by_mistake_do_not_fight_or_both_log(tab):
    loading = threading.Event()
    tab.open(tab.tag(), tab.tag("rival"), BODY, loading)
    (seen,) = tab.seen()
    loading.set()
    tab.page.wait_for_load_state()
    assert [line for each in tab.logged() for line in each["lines"] if line != "b1"] == [
        {"One": "h1", "Rival": "r1"}[seen]
    ]


def test_it_works_under_a_strict_policy_and_labels_an_input(tab, service):
    policy = f"default-src 'none'; script-src 'nonce-n' {service.url}; connect-src {service.url}"
    tag = replaced(tab.tag(), {"<script>": '<script nonce="n">'})
    body = '<h1 data-copy-slot="headline">Own</h1><input type="submit" data-copy-slot="button">'
    body += '<input id="field" data-copy-slot="button" placeholder="Own">'
    tab.open(f'<meta http-equiv="Content-Security-Policy" content="{policy}">', tag, body)
    assert (len(eventually(lambda: service.events)), tab.page.evaluate("seen")) == (1, ["One"])
    assert tab.page.input_value("input") == "Start"
    assert tab.page.evaluate("[field.value, field.placeholder]") == ["", "Start"]


def test_a_calls_own_fields_cannot_make_it_another_event_and_a_wrong_call_is_named(tab):
    tab.open("<script>warnings = []; console.warn = (warning) => warnings.push(warning)</script>", tab.tag(), "<p>")
    tab.page.wait_for_load_state()
    tab.page.evaluate("streamApp('outcome', 'saved', { type: 'pdf', name: 'Q3', value: 3 })")
    assert [(each["type"], each["name"], each["value"]) for each in tab.logged()] == [("outcome", "saved", 3)]
    tab.page.evaluate("streamApp('outcome', 'paid', 49); streamApp('track', 'paid')")
    fields, call = tab.page.evaluate("warnings")
    assert "'49' is left out" in fields and "'track' failed. Error: use link, outcome or consent" in call


def test_a_browser_that_is_too_old_keeps_a_working_page(tab):
    tab.open("<script>CSSStyleSheet = undefined</script>", tab.tag(), BODY)
    assert tab.seen() == ["Own copy"]
    tab.page.evaluate("streamApp('link', 'u9')")
    assert tab.logged() == []


def test_a_browser_may_ask_for_flags_as_openfeatures_provider_does(tab, service):
    ask = """async ([url, key]) => {
      const ask = (known) => fetch(`${url}/ofrep/v1/evaluate/flags`, {
        method: "POST", body: JSON.stringify({ context: { targetingKey: "v1" } }),
        headers: { "Content-Type": "application/json", "X-API-Key": key, "If-None-Match": known },
      });
      return (await ask((await ask('"none"')).headers.get("ETag"))).status;
    }"""
    tab.open("<p>")
    assert tab.page.evaluate(ask, [service.url, WRITE_KEY]) == 304


def test_nothing_is_stored_or_logged_without_consent(tab, person):
    tab.open(tab.tag(options="waitForConsent: true, "), BODY)
    assert tab.seen() == ["One"] and tab.frames() is None
    tab.page.evaluate("streamApp('link', 'u9')")
    assert (tab.logged(), person.cookies()) == ([], [])
    tab.page.evaluate("streamApp('consent', true)")
    assert (sorted(each["type"] for each in tab.logged()), len(person.cookies())) == (["impression", "link"], 3)
    tab.page.evaluate("streamApp('consent', false); streamApp('outcome', 'paid')")
    assert cookie_names(person) == ["stream_app_consent"]
    tab.page.evaluate("streamApp('consent', true)")
    assert tab.logged() == []


@pytest.mark.parametrize("no", ["false", "'denied'"])
def test_a_yes_after_a_no_logs_the_page_and_nothing_that_was_done_meanwhile(tab, person, no):
    tab.open(tab.tag(options="waitForConsent: true, "), BODY)
    tab.seen()
    tab.page.evaluate(f"streamApp('outcome', 'early'); streamApp('consent', {no}); streamApp('outcome', 'paid')")
    assert (tab.logged(), cookie_names(person)) == ([], ["stream_app_consent"])
    tab.page.evaluate("streamApp('consent', true)")
    assert ([each["type"] for each in tab.logged()], len(person.cookies())) == (["impression"], 3)


def test_events_that_a_vendor_does_not_take_are_named_in_the_console(tab):
    listening = "<script>warnings = []; console.warn = (warning) => warnings.push(warning)</script>"
    tab.open(listening, tab.tag(options="track: () => analytics.track(), "), BODY)
    tab.page.wait_for_function("warnings.length")
    tab.page.evaluate("streamApp('link', 'u9')")
    impression, link = tab.page.evaluate("warnings")
    assert "analytics is not defined" in impression and "needs `identify`" in link


def test_a_vendor_takes_the_events_in_place_of_the_service(tab):
    vendor = "track: (...call) => calls.push(call), identify: (user) => calls.push(user), "
    tab.open("<script>calls = []</script>", tab.tag(options=vendor), BODY)
    tab.seen()
    tab.page.evaluate("streamApp('link', 'u9'); streamApp('outcome', 'paid', { value: 3 })")
    assert tab.logged() == []
    (name, shown), *others = tab.page.evaluate("calls")
    assert (name, shown["pool"], shown["lines"], others) == (
        "Copy Shown",
        "landing",
        ["h1", "b1"],
        ["u9", ["paid", {"value": 3}]],
    )


@pytest.mark.parametrize(
    ("line", "headline", "banner"), [("h3", "Three", "h3, b1"), ("h33", "Own copy", "'h33'; did you")]
)
def test_a_preview_logs_nothing_and_names_a_mistyped_line(tab, person, line, headline, banner):
    tab.open(query=preview_query("landing", [line]))
    assert tab.seen() == [headline] and banner in tab.page.text_content("[role=status]")
    tab.page.evaluate("streamApp('link', 'u9'); streamApp('outcome', 'paid')")
    assert (tab.logged(), cookie_names(person)) == ([], ["stream_app_preview"])


@pytest.mark.parametrize("days", [-3, 3])
def test_a_browsers_wrong_clock_does_not_date_its_events(tab, days):
    began = now_ms()
    tab.open(f"<script>{{ const now = Date.now; Date.now = () => now() + {days * DAY} }}</script>", tab.tag(), BODY)
    tab.seen()
    assert [began <= each["time"] <= now_ms() for each in tab.logged()] == [True]
