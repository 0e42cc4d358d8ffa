"""The tag through a visitor's whole journey. `pytest -m browsers` runs these in more browsers."""

import pytest

from tests.waiting import eventually
from tests.web.tag.site import BUTTON, HEADLINE

OWN = ["Own headline"]
NOTING_COOKIES = """<script>
written = [];
const { get, set } = Object.getOwnPropertyDescriptor(Document.prototype, "cookie");
Object.defineProperty(document, "cookie", { get, set: (to) => written.push(to) && set.call(document, to) });
</script>"""


def test_a_slot_on_a_later_page_is_logged_with_the_odds_of_the_first_draw(site, service):
    site.open()
    (headline,) = site.events(1)
    service.favour("h3", "b2")
    site.follow("pricing")
    _, button = site.events(2)
    assert (headline["lines"], button["lines"], site.text("button")) == (["h1"], ["b1"], "Start")
    assert all(len(each["propensities"]) == 1 and each["propensities"][0] > 0.9 for each in (headline, button))
    assert len(site.visitors()) == 1 and site.browser.run("return warnings") == []


def test_a_second_view_is_filled_and_logged_even_in_an_element_that_is_used_again(site):
    site.open()
    assert site.story(1) == [["h1"]]
    view = """history.pushState(0, "", arguments[0]); const element = document.querySelector("h1");
    arguments[1] ? element.dataset.copySlot = arguments[1] : delete element.dataset.copySlot;
    element.textContent = arguments[2];"""
    for step in (["/b", "button", "Own button"], ["/c", "", "Settings"], ["/", "headline", "Own headline"]):
        site.browser.run(view, *step)
        site.settled()
    site.browser.run(view, "/d", "headline", "Another fallback")
    assert site.headlines() == ["One", "Start", "Settings", "One"] and site.story() == [["h1"], ["b1"]]


@pytest.mark.parametrize("place", ["textContent", "firstChild.data"])
def test_the_site_may_say_something_else_for_a_while(site, place):
    site.open("/pricing")
    site.settled()
    for written, shown in (("Saving…", "Saving…"), ("Own button", "Start"), ("Own button", "Start")):
        site.browser.run(f"document.querySelector('button').{place} = arguments[0]", written)
        assert site.text("button") == shown


UNSEEN = {
    "dialog": ("<dialog id=box>{}</dialog>", "box.showModal()"),
    "far below": ("<div id=box style='margin-top: 300vh'>{}</div>", "box.scrollIntoView()"),
    "hidden": ("<div id=box style='visibility: hidden'>{}</div>", "box.style = ''"),
    "transparent": ("<div id=box style='opacity: 0'>{}</div>", "box.style = ''"),
    "folded": ("<div id=box style='display: flex; height: 0; overflow: hidden'>{}</div>", "box.style = ''"),
    "next slide": (
        "<div id=box style='width: 99px; padding-left: 99px; box-sizing: border-box; overflow: hidden'>{}</div>",
        "box.style = ''",
    ),
    "drawer": ("<div id=box style='position: fixed; left: 100%'>{}</div>", "box.style = ''"),
}


@pytest.mark.parametrize("how", UNSEEN)
def test_a_button_is_logged_only_once_it_is_seen(site, how):
    around, reveal = UNSEEN[how]
    site.pages["/"] = HEADLINE + around.format(BUTTON)
    site.open()
    assert site.story(1) == [["h1"]]
    site.browser.run(reveal)
    assert site.story(2) == [["h1"], ["b1"]]


@pytest.mark.parametrize("own", ["Own button", ""])
def test_a_line_is_not_logged_while_the_site_has_other_words_in_its_place(site, own):
    site.pages["/"] = f'{HEADLINE}<dialog id=box><button data-copy-slot="button">{own}</button></dialog>'
    site.open()
    site.events(1)
    site.browser.run("box.firstChild.textContent = 'Go to your reports'; box.showModal()")
    assert (site.story(), site.text("button")) == ([["h1"]], "Go to your reports")
    site.browser.run("box.firstChild.textContent = arguments[0]", own)
    assert (site.story(2), site.text("button")) == ([["h1"], ["b1"]], "Start")


def test_consent_on_the_next_page_logs_the_headline_that_was_seen(site, service):
    site.options["waitForConsent"] = "true"
    site.open()
    assert site.headlines() == ["One"]
    service.favour("h3", "b2")
    site.follow("pricing")
    assert (site.story(), site.cookies(), site.browser.run("return localStorage.length")) == ([], {}, 0)
    stored = site.browser.run("return JSON.stringify({ ...sessionStorage })")
    assert not any(path.split("visitor=")[1].split("&")[0] in stored for path in site.requests if "/draw" in path)

    site.browser.run("streamApp('consent', true)")
    assert site.story(2) == [["h1"], ["b1"]] and all(each["propensities"][0] > 0.9 for each in site.events())
    assert site.visitors() == {site.cookies()["stream_app_visitor"]}
    assert site.browser.run("return sessionStorage.length") == 0

    # The first page comes back as it was left, when nobody had agreed.
    site.browser.back()
    site.until("location.pathname === '/' && restored")
    site.browser.run("streamApp('link', 'u1')")
    assert site.story(3)[2:] == ["link"] and len(site.visitors()) == 1 and site.headlines() == ["One"]

    site.browser.new_tab()
    site.open()
    assert site.headlines() == ["One"] and len(site.story()) == 3


def test_a_banner_that_says_no_until_it_has_loaded_loses_neither_the_visitor_nor_the_page(site, service):
    site.options["waitForConsent"] = "true"
    site.pages["/"] += "<script>streamApp('consent', false)</script>"
    for views in (1, 2):
        site.open()
        assert site.headlines() == ["One"]
        site.browser.run("streamApp('consent', true)")
        assert site.story(views) == [["h1"]] * views
        service.favour("h3")
    assert len(site.visitors()) == 1


@pytest.mark.parametrize(
    ("earlier", "later", "logged"), [([True], [True], ["link"]), ([True], [False, True], []), ([], [True], [])]
)
def test_a_link_on_a_page_that_is_left_before_the_banner_loads_waits_if_the_visitor_had_agreed(
    site, earlier, later, logged
):
    answering = "for (const answer of arguments) streamApp('consent', answer)"
    site.options["waitForConsent"] = "true"
    site.open("/app")
    site.browser.run(answering, *earlier)
    site.open("/app")
    site.browser.run("streamApp('link', 'u1')")
    site.open("/app")
    assert site.story() == [] and site.browser.run("return sessionStorage.length") == len(earlier)
    site.browser.run(answering, *later)
    assert site.story(len(logged)) == logged and site.browser.run("return sessionStorage.length") == 0


def test_without_the_tabs_storage_nothing_at_all_is_stored_before_consent(site):
    site.options |= {"waitForConsent": "true", "tabStorage": "false"}
    site.open()
    assert site.headlines() == ["One"]
    assert site.browser.run("return [document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
    site.browser.run("streamApp('consent', true)")
    assert site.story(1) == [["h1"]]


@pytest.mark.parametrize("waits", ["true", "false"])
@pytest.mark.parametrize("where", ["another tab", "a later page"])
def test_a_refusal_elsewhere_stops_a_page_that_is_already_open(site, where, waits):
    site.options["waitForConsent"] = waits
    site.open()
    first = site.browser.tab
    site.browser.run("streamApp('consent', true)")
    site.events(1)
    if where == "another tab":
        site.browser.new_tab()
    site.open("/app")
    site.browser.run("streamApp('consent', false)")
    site.browser.switch(first) if where == "another tab" else site.browser.back()
    site.until("location.pathname === '/'" + " && restored" * (where == "a later page"))
    site.browser.run(f"streamApp('outcome', 'paid'); document.body.insertAdjacentHTML('beforeend', `{BUTTON}`)")
    assert (site.story(), site.cookies()) == ([["h1"]], {"stream_app_consent": "no"})


def test_two_tabs_of_a_first_visit_are_one_visitor_with_one_headline(site, service):
    service.favour("h1", "h3")
    gate = site.hold("/draw")
    site.open()
    first = site.browser.tab
    site.browser.new_tab()
    # As when both tabs look for the cookie before either has written it.
    site.browser.go(f"{site.url}/blank.js")
    site.browser.run("document.cookie = 'stream_app_visitor=; Max-Age=0; Path=/'")
    site.open()
    eventually(lambda: sum("/draw" in path for path in site.requests) == 2)
    gate.set()
    second_saw = site.headlines()
    site.browser.switch(first)
    assert site.headlines() == second_saw != OWN and len(site.story(2)) == 2 and len(site.visitors()) == 1
    last = [path for path in site.requests if "/draw" in path][-1]
    assert f"visitor={site.cookies()['stream_app_visitor']}" in last


@pytest.mark.parametrize("slow", ["/client.js", "/draw"])
def test_after_a_first_view_that_timed_out_the_sites_own_copy_stays_and_no_line_is_credited(site, slow):
    site.options["timeout"] = "50"
    site.hold(slow)
    site.open()
    assert site.headlines() == OWN
    site.browser.run("streamApp('link', 'u1')")
    site.events(1)
    site.options["timeout"] = "60000"
    site.release()
    site.browser.leave("location.reload()")
    assert site.headlines() == OWN
    site.follow("pricing")
    assert site.story() == ["link"] and site.text("button") == "Own button"


def test_a_late_page_is_still_used_if_no_slot_was_on_show(site):
    site.options["timeout"] = "0"
    gate = site.hold("/draw")
    site.open("/app")
    site.settled()
    gate.set()
    site.until("streamAppView.slots.landing")
    site.browser.run(f"document.body.insertAdjacentHTML('beforeend', `{HEADLINE}`)")
    assert (site.headlines(), site.story(1)) == (["One"], [["h1"]])


def test_the_page_and_the_client_are_asked_for_side_by_side(site):
    site.hold("/")
    site.open()
    eventually(lambda: len(site.requests) == 2)
    site.release()
    assert site.headlines() == ["One"] and sum("/draw" in path for path in site.requests) == 1


def test_a_link_just_before_a_redirect_arrives_while_the_client_is_still_loading(site, service):
    site.hold("/client.js")
    elsewhere = f"http://localhost:{site.port}/checkout.js"
    site.pages["/app"] = f"<script>onclick = () => (streamApp('link', 'u1'), location = '{elsewhere}')</script><p>Go"
    site.open("/app")
    visitor = site.cookies()["stream_app_visitor"]
    site.browser.click("p")
    (link,) = eventually(lambda: service.events)
    assert (link["type"], link["user"], link["visitor"]) == ("link", "u1", visitor)


@pytest.mark.parametrize("then", ["stays", "comes back in a new tab", "refuses"])
def test_calls_while_the_service_is_down_are_silent_and_are_tried_again(site, then):
    site.is_down = True
    site.open("/app")
    site.browser.run("streamApp('link', 'u1'); streamApp('outcome', 'paid', { value: 3 }); streamApp('no such call')")
    assert site.story() == []
    if then == "refuses":
        site.browser.run("streamApp('consent', false); streamApp('consent', true)")
    if then != "stays":
        site.browser.close_tabs()
        site.browser.new_tab()
    site.is_down = False
    if then != "stays":
        site.open("/app")
    expected = [] if then == "refuses" else ["link", "outcome"]
    assert sorted(site.story(len(expected))) == expected
    site.until("!localStorage.length")


def test_a_preview_that_an_app_has_routed_to_lasts_too(site):
    site.open("/app")
    site.browser.run("history.pushState(0, '', '?preview.landing=h3'); streamApp('link', 'u1')")
    site.open()
    assert (site.headlines(), site.story()) == (["Three"], [])


def test_a_preview_lasts_until_it_is_ended(site):
    site.open("/?preview.landing=h3,b2")
    assert site.headlines() == ["Three"]
    site.browser.run("history.pushState(0, '', '/other'); streamApp('link', 'u1')")
    site.follow("pricing")
    site.browser.run("streamApp('outcome', 'paid')")
    assert site.story() == [] and site.text("button") == "Try"
    site.browser.new_tab()
    site.open()
    assert site.headlines() == ["Three"] and "nothing is logged: h3, b2" in site.text("[role=status]")
    assert (site.story(), list(site.cookies())) == ([], ["stream_app_preview"])

    site.browser.click("[role=status] button")
    site.until("seen[0] === 'One'")
    assert site.story(1) == [["h1"]]


@pytest.mark.parametrize(
    ("line", "words", "stressed"),
    [("s1", "Ship <img src=x>\nor sooner", ["<img src=x>"]), ("s2", "Reports, done today", [])],
)
def test_every_line_is_styled_by_its_own_marking_and_icons_stay(site, line, words, stressed):
    site.options["eligible"] = f"['{line}', 'go']"
    site.tag = lambda tag=site.tag: tag("styled")
    site.pages["/"] = """<h1 data-copy-slot="headline">Reports, <span class="bright">done</span> <br>today</h1>
    <button data-copy-slot="button" style="display: flex"><svg width=9 height=9></svg> Own button
    <i class="material-icons">east</i></button>"""
    site.open()
    assert site.story(1) == [[line, "go"]] and site.text("h1") == words
    shown = "return [...document.querySelectorAll(arguments[0])].filter((each) => each.getClientRects().length)"
    assert site.browser.run(f"{shown}.map((each) => each.textContent)", "h1 .bright, h1 img") == stressed
    assert site.browser.run(f"{shown}.map((each) => each.localName)", "button > *") == ["svg", "copy-words", "i"]
    assert (site.text("button em"), site.text("button i")) == ("now", "east")


def test_a_misspelt_slot_gets_one_hint(site):
    site.pages["/"] = '<h1 data-copy-slot="Headline">Own headline</h1>'
    site.open()
    assert site.headlines() == OWN and site.story() == []
    site.browser.run("document.body.append('more')")
    hint = 'stream-app: data-copy-slot="Headline" names no slot; use headline or button'
    assert site.browser.run("return warnings") == [hint]


@pytest.mark.parametrize("host", ["www", "copy"])
def test_a_service_on_the_sites_own_address_sets_the_cookies_by_header_and_no_script_sets_them_again(site, host):
    site.service_url = f"http://{host}.{site.domain}:{site.port}/copy"
    site.options |= {"waitForConsent": "true"} | ({"domain": f"'{site.domain}'"} if host == "copy" else {})
    site.open()
    assert site.headlines() == ["One"] and site.set_by_header == []
    site.browser.run("streamApp('consent', true)")
    site.events(1)
    ours = {f"{name}={value}" for name, value in site.cookies().items() if "consent" not in name}
    eventually(lambda: len(ours) == 2 and ours == {each.partition(";")[0] for each in site.set_by_header})
    assert all(("Domain=" in each) == (host == "copy") for each in site.set_by_header)

    site.pages["/"] += NOTING_COOKIES
    site.open()
    site.browser.run("streamApp('consent', true)")
    eventually(lambda: len(site.set_by_header) >= 4)
    assert site.story(2) == [["h1"]] * 2
    assert [each.partition("=")[0] for each in site.browser.run("return written")] == ["stream_app_consent"]
