"""The dashboard and the report, in a real browser."""

import json
import re
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from stream_app.times import DAY
from tests.commands import run
from tests.web.scenes import LANDING, START, Scene, impressions
from tests.web.serving import KEYS, READ_KEY, serving

VERDICT = re.compile(r"^“Ship on Friday” is the best headline.* pages earn about \d+% more than the holdout's\.$")
MARKUP = """<img src=x onerror="document.title='ran'"></script>{{7*7}}`&amp;"""
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def learned():
    return Scene().days(16)


@contextmanager
def opened(browser, url, **options):
    """Fails if the page logs an error, which is how a browser reports what its policy blocked, or calls elsewhere."""
    faults = []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(url.partition("?")[0]) or faults.append(request.url))
        page.clock.install()
        page.goto(url)
        yield page
    assert faults == []


@contextmanager
def dashboard(browser, scene, **options):
    with serving(scene) as url, opened(browser, url, **options) as page:
        yield page


def refreshed_until(page, locator, text):
    """The page's clock is hurried, so that no test waits for its timer."""
    for _ in range(300):
        page.clock.run_for(2_000)
        if text in locator.inner_text():
            return
        page.wait_for_timeout(50)
    pytest.fail(f"{text!r} never came; there is {locator.inner_text()!r}")


def stat(page, label):
    return page.locator(".stats div", has=page.get_by_text(label, exact=True)).first.locator(".value")


def test_a_pool_shows_its_verdict_lift_lines_and_contexts(browser, learned):
    weights = json.loads(learned.board.snapshot("landing"))
    (best,) = (line for line in weights["lines"] if line["id"] == "h2")
    with dashboard(browser, learned) as page:
        expect(page.locator(".verdict")).to_have_text(VERDICT)
        expect(stat(page, "Lift over the holdout")).to_have_text(f"{weights['lift']['relative']:+.0%}")
        expect(stat(page, "Observations")).to_have_text("8,000")
        expect(page.locator(".lines thead .line")).to_have_text(["headline", "button"])
        row = page.locator(".lines tbody tr").first
        expect(row).to_contain_text("Ship on Friday")
        expect(row.locator(".weight")).to_have_text(
            "{:+.3f}{:+.3f} to {:+.3f}".format(best["weight"], *best["interval"])
        )
        expect(row.locator(".best")).to_have_text(">99%")
        zero, interval = (row.locator(part).bounding_box() for part in (".zero", ".range"))
        assert interval["x"] > zero["x"]
        bands = page.locator("figure").first.locator("polygon")
        heights = [band.bounding_box()["height"] for band in bands.all()]
        assert heights[1] > heights[0] + heights[2]
        cells = page.locator(".contexts tr", has_text="Ship on Friday").locator("td").all_inner_texts()
        assert [float(cell[:-1]) for cell in cells] == pytest.approx([25, 35], abs=3)
        expect(page.get_by_role("link", name="No warnings")).to_be_visible()
        expect(page.locator(".outcomes")).to_contain_text("Nine in ten came within 1 hour.")


def test_the_first_days_show_provisional_counts_and_no_weights(browser):
    outcomes = [{"type": "outcome", "visitor": f"v{at}"} for at in range(10)]
    scene = Scene({}).feed(impressions(40, lines=["a"]) + outcomes, then_wait=DAY)
    with dashboard(browser, scene) as page:
        expect(page.locator(".verdict")).to_have_text("Too early: the first of 40 open windows closes in 13 days.")
        expect(page.locator(".lines thead")).to_contain_text("provisional")
        assert page.locator(".lines tbody tr").inner_text().split() == ["a", "40", "10", "25%"]
        expect(page.locator(".weight")).to_have_count(0)
        expect(page.locator(".outcomes")).to_contain_text("Not known until windows close.")


def test_a_pool_without_slots_says_how_many_lines_a_page_has(browser):
    scene = Scene({"pools": {"landing": {"pick": 2, "lines": {"a": {}, "b": {}, "c": {}}}}})
    with dashboard(browser, scene) as page:
        expect(page.locator(".lines thead .line")).to_have_text("Lines 2 a page")


def test_the_health_panel_says_why_nothing_moves(browser):
    scene = Scene().days(9, visitors=100).feed(impressions(30, lines=["typo"]))
    scene.trouble = {"clock": scene.now - 600_000, "holding": "outcomes, partition 3", "lag": {("outcomes", 3): 1_234}}
    with dashboard(browser, scene) as page:
        expect(page.locator("#warnings strong")).to_have_text(["The clock is behind", "Records are being rejected"])
        expect(page.locator("#warnings")).to_be_in_viewport()
        expect(page.locator(".reading")).to_contain_text("outcomes, partition 3: 1,234")
        expect(page.locator(".rejections tr")).to_have_text(["a line that its pool does not declare30"])
        fates = [int(text.replace(",", "")) for text in page.locator(".account td").all_inner_texts()]
        assert sum(fates) == scene.board.account()["read"]
        assert page.title() == "(2) landing · stream-app"


def test_it_refreshes_behind_a_key_keeps_the_focus_pauses_and_says_when_it_is_stale(browser):
    scene = Scene({})
    with ExitStack() as server:
        url = server.enter_context(serving(scene, **KEYS))
        with opened(browser, url, http_credentials={"username": "", "password": READ_KEY}) as page:
            expect(page.get_by_text("No pool yet")).to_be_visible()
            page.keyboard.press("Tab")
            scene.feed(impressions(7))
            refreshed_until(page, page.locator("#shown"), "7 open windows")
            expect(page.get_by_role("link", name="No warnings")).to_be_focused()

            page.keyboard.press("Tab")
            page.keyboard.press("Enter")
            scene.feed(impressions(9))
            for _ in range(10):
                page.clock.run_for(2_000)
                page.wait_for_timeout(50)
            expect(page.locator(".verdict")).to_contain_text("7 open windows")
            page.get_by_role("button", name="Resume").press("Enter")
            refreshed_until(page, page.locator("#shown"), "9 open windows")

            server.close()
            refreshed_until(page, page.get_by_role("status"), "out of date")
            expect(page.locator(".verdict")).to_contain_text("9 open windows")


def test_many_pools_are_paged_found_and_opened_from_the_keyboard(browser):
    scene = Scene({}).feed(event for at in range(25) for event in impressions(1, pool=f"page/{at:02} & é"))
    with dashboard(browser, scene) as page:
        expect(page.locator("nav li")).to_have_count(10)
        page.get_by_role("link", name="Next").press("Enter")
        expect(page.locator(".pool h2")).to_have_text("page/10 & é")
        page.get_by_role("searchbox").press_sequentially("PAGE/2")
        page.keyboard.press("Enter")
        expect(page.locator("nav li")).to_have_count(5)
        page.get_by_role("link", name="page/23 & é").press("Enter")
        expect(page.locator(".pool h2")).to_have_text("page/23 & é")
        assert page.goto(page.url.partition("?")[0] + "?pool=nowhere&page=x").status == 404
        expect(page.get_by_text("There is no pool named")).to_be_visible()


def test_a_long_slot_shows_its_best_lines_and_the_rest_on_request(browser):
    events = [impressions(1, lines=[f"line {at}"], visitor=at + 1)[0] for at in range(40)]
    with dashboard(browser, Scene({}).feed(events, then_wait=15 * DAY)) as page:
        expect(page.locator(".lines tbody tr")).to_have_count(12)
        page.get_by_role("link", name="Show 28 more lines").click()
        expect(page.locator(".lines tbody tr")).to_have_count(40)


@pytest.fixture(scope="module")
def awkward():
    """Markup in every name, and copy too long for a line."""
    long = "W" * 300
    pool = {"window": "1d", "context": {MARKUP: [MARKUP, long[:120]]}, "slots": {MARKUP: {"lines": [MARKUP, "b"]}}}
    pool |= {"lines": {MARKUP: {"text": MARKUP}, "b": {"text": long}}}
    scene = Scene({"pools": {MARKUP: pool, long[:120]: LANDING}})
    for day in range(4):
        for line in (MARKUP, "b"):
            shown = [each | {"visitor": f"{day}{line}{at}"} for at, each in enumerate(impressions(200, MARKUP, [line]))]
            scene.feed(each | {"context": {MARKUP: MARKUP}} for each in shown)
            scene.feed({"type": "outcome", "visitor": each["visitor"]} for each in shown[: 10 if line == "b" else 90])
        scene.wait(DAY)
    return scene


def test_users_text_is_shown_as_text(browser, awkward):
    with dashboard(browser, awkward) as page:
        for place in (".pool h2", "nav a", ".lines thead .line", ".lines .text", ".lines .id", ".contexts thead th"):
            expect(page.locator(place).first).to_have_text(MARKUP)
        expect(page.locator("[data-warning=holdout_share]")).to_contain_text(MARKUP)
        expect(page.locator(".verdict")).to_contain_text(MARKUP[:40])
        expect(page.locator("img")).to_have_count(0)
        assert page.title().endswith(f"{MARKUP} · stream-app")


@pytest.mark.parametrize("width", [320, 800])
def test_nothing_spills_off_a_small_screen(browser, awkward, width):
    with dashboard(browser, awkward, viewport={"width": width, "height": 700}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".interval").first.bounding_box()["width"] > 60
        # As with a font far wider than this machine's.
        page.evaluate("document.body.style.letterSpacing = '0.15em'")
        assert page.evaluate("document.documentElement.scrollWidth") == width


_CONTRASTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ground = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? ground(node.parentElement) : light(colour);
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const ratios = [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility() && hasText(node)).map(
    (node) => light(getComputedStyle(node).color) / ground(node));
  return [ground(document.body), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(browser, awkward, scheme):
    with dashboard(browser, awkward, color_scheme=scheme) as page:
        ground, least = page.evaluate(_CONTRASTS)
    assert (ground < 0.1) == (scheme == "dark")
    assert least >= 4.5


def test_a_report_is_the_same_view_in_one_file(browser, tmp_path):
    events = []
    for at in range(4_000):
        pool, line, time = ("pricing", "landing")[at % 4 > 0], "ab"[at % 3 == 0], START + at * DAY // 100
        events += [{"type": "impression", "time": time, "pool": pool, "visitor": f"v{at}", "lines": [line]}]
        events += [{"type": "outcome", "time": time + 1, "visitor": f"v{at}"}] * (at % 6 == 0 or at % 29 == 0)
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    report = tmp_path / "report.html"
    result = run("replay", tmp_path / "events.jsonl", "--report", report)
    assert result.exit_code == 0, result.output
    with opened(browser, report.as_uri()) as page:
        expect(page.locator(".pool h2")).to_have_text(["landing", "pricing"])
        expect(page.locator(".verdict")).to_have_text(["“b” is the best line."] * 2)
        expect(stat(page, "Read")).to_have_text(f"{len(events):,}")
        expect(page.locator("script, button")).to_have_count(0)
        page.get_by_role("link", name="pricing").click()
        expect(page.locator(".pool h2").last).to_be_in_viewport()


def test_a_report_never_overwrites_its_input(tmp_path):
    events = tmp_path / "events.jsonl"
    events.write_text(text := json.dumps(impressions(1, time=START)[0]))
    result = run("replay", events, "--report", events)
    assert (result.exit_code, events.read_text()) == (1, text)
