"""The dashboard and the report, in a real browser."""

import json
import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from stream_app.times import DAY
from tests.commands import run
from tests.web.dashboard.browsing import dashboard, opened, refreshed_until, stat
from tests.web.scenes import LANDING, START, Scene, impressions
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, serving

MARKUP = """<img src=x onerror="document.title='ran'"></script>{{7*7}}`&amp;"""


@pytest.fixture(scope="module")
def learned():
    return Scene().days(16)


def test_a_pool_shows_its_verdict_gain_lines_and_contexts(browser, learned):
    weights = json.loads(learned.board.snapshot("landing"))
    (best,) = (line for line in weights["lines"] if line["id"] == "h2")
    with dashboard(browser, learned) as page:
        expect(page.locator(".verdict").first).to_have_text("“Ship on Friday” is the best headline.")
        expect(page.locator(".measure")).to_contain_text(weights["measure"]["description"])
        expect(stat(page, "Pages shown against the holdout")).to_have_text(f"{weights['lift']['relative']:+.0%}")
        expect(stat(page, "Visitors counted")).to_have_text(f"{weights['observations'] + weights['settling']:,}")
        expect(page.locator("#pool-0-lines .legend")).to_contain_text(f"of the last {weights['settling']:,} visitors")
        expect(page.locator(".pool .value").first).to_have_text(f"{weights['best_page']['relative']:+.0%}")
        expect(page.locator(".lines thead .line")).to_have_text(["headline", "button"])
        row = page.locator(".lines tbody tr").first
        expect(row.locator(".tag")).to_have_text(["best"])
        expect(row.locator(".mean")).to_have_text("{:.1%}{:.1%} to {:.1%}".format(best["mean"], *best["mean_interval"]))
        points = (100 * each for each in (best["weight"], *best["interval"]))
        expect(row.locator(".weight")).to_have_text("{:+.1f}{:+.1f} to {:+.1f}".format(*points))
        expect(row.locator(".best")).to_have_text(">99%")
        zero, interval = (row.locator(part).bounding_box() for part in (".zero", ".range"))
        assert interval["x"] > zero["x"]
        heights = [band.bounding_box()["height"] for band in page.locator(".shares").first.locator("polygon").all()]
        assert heights[0] > heights[1] + heights[2]
        cells = page.locator(".contexts tr", has_text="Ship on Friday").locator("td").all_text_contents()
        assert [float(cell.partition("%")[0]) for cell in cells] == pytest.approx([25, 35], abs=3)
        expect(page.get_by_role("link", name="No warnings")).to_be_visible()
        expect(page.locator(".outcomes")).to_contain_text("Nine in ten came within 1 hour.")


def test_a_new_pool_gives_its_snippet_and_confirms_each_first_event(browser):
    scene = Scene()
    # The reader has no admin key, so the address of previews is not saved.
    with serving(scene, origins=["https://shop.test"], admin_key=ADMIN_KEY) as url, opened(browser, url) as page:
        expect(page.locator("#snippet")).to_contain_text(f'url: "{url}", pool: "landing"')
        expect(page.locator("#health")).to_contain_text("Post events to /events")
        link, outcome = {"type": "link", "visitor": "v0", "user": "u"}, {"type": "outcome", "user": "u"}
        steps = ((impressions(4), "4 visitors saw"), ([link], "1 signed up"), ([outcome], "1 had an outcome"))
        elsewhere = [{"type": "impression", "pool": "other", "lines": ["x"], "visitor": "w"}]
        scene.feed([*elsewhere, link | {"visitor": "w", "user": "w1"}, outcome | {"user": "w1"}], then_wait=1)
        page.reload()
        for done, (events, words) in enumerate(steps):
            expect(page.locator(".steps .done")).to_have_count(done)
            scene.feed(events, then_wait=DAY // 3)
            refreshed_until(page, page.locator(".steps"), words)
        expect(page.locator(".verdict")).to_have_text("Too early: no visitor has had the full 7 days to act.")
        expect(page.locator(".advice")).to_contain_text("Come back after 8 Mar 2026")
        expect(page.locator(".lines tbody tr").first.locator(".share, .mean")).to_have_text(["4"])
        expect(page.locator(".pool")).not_to_contain_text("Chance best")

        preview = page.get_by_role("link", name="Preview").nth(1)
        expect(preview).to_have_attribute("href", "https://shop.test?preview.landing=h2")
        for typed, opens in (
            ("shop.test/a?b=1#c", "https://shop.test/a?b=1&preview.landing=h2#c"),
            ("javascript:0", None),
        ):
            page.get_by_label("Previews open at").fill(typed)
            page.keyboard.press("Enter")
            expect(preview).to_have_attribute("href", opens or re.compile("^https://javascript"))


def test_a_pool_without_slots_says_how_many_lines_a_page_has(browser):
    scene = Scene({"pools": {"landing": {"pick": 2, "lines": {"a": {}, "b": {}, "c": {}}}}})
    with dashboard(browser, scene) as page:
        expect(page.locator(".lines thead .line")).to_have_text("Lines 2 a page")


def test_the_health_panel_says_why_nothing_moves(browser):
    scene = Scene().days(9, visitors=100).feed(impressions(30, lines=["typo"]))
    scene.trouble = {"clock": scene.now - 600_000, "holding": "outcomes, partition 3", "lag": {("outcomes", 3): 1_234}}
    with dashboard(browser, scene) as page:
        expect(page.locator("#warnings strong")).to_have_text(
            ["The clock is behind", "landing: Records are being rejected"]
        )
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
            page.get_by_role("link", name="Waiting for events").focus()
            scene.feed(impressions(7))
            refreshed_until(page, page.locator("#shown"), "7 visitors saw")
            expect(page.get_by_role("link", name="No warnings")).to_be_focused()

            page.keyboard.press("Tab")
            page.keyboard.press("Enter")
            scene.feed(impressions(9))
            for _ in range(10):
                page.clock.run_for(2_000)
                page.wait_for_timeout(50)
            expect(page.locator(".steps")).to_contain_text("7 visitors saw")
            page.get_by_role("button", name="Resume").press("Enter")
            refreshed_until(page, page.locator("#shown"), "9 visitors saw")

            server.close()
            refreshed_until(page, page.get_by_role("status"), "out of date")
            expect(page.locator(".steps")).to_contain_text("9 visitors saw")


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
        assert page.locator(".pool").bounding_box()["y"] < page.locator("nav").bounding_box()["y"]
        assert page.goto(page.url.partition("?")[0] + "?pool=nowhere&page=x").status == 404
        expect(page.get_by_text("There is no pool named")).to_be_visible()


def test_a_page_whose_service_hangs_fails_or_has_a_new_key_is_not_green(browser):
    with dashboard(browser, Scene().feed(impressions(3))) as page:
        green, hung = page.get_by_role("link", name="No warnings"), []
        faults = (hung.append, lambda route: route.fulfill(status=503), lambda route: route.fulfill(status=401))
        for fault, words in zip(
            faults, ("slow to answer", "an error (503)", "no longer accepts this key"), strict=True
        ):
            expect(green).to_be_visible()
            page.route("**/*", lambda route, _, fault=fault: fault(route))
            refreshed_until(page, page.get_by_role("status"), words)
            expect(green).to_be_hidden()
            assert page.title().startswith("(out of date)")
            while hung:
                hung.pop().abort()
            page.unroute_all()
            refreshed_until(page, page.locator("header"), "No warnings")


def ranked_lines(scene, rates, visitors=60):
    """Each line is shown to so many visitors, of whom that share have an outcome."""
    for line, rate in rates.items():
        shown = [
            each | {"visitor": f"{scene.now}{line}{at}"} for at, each in enumerate(impressions(visitors, lines=[line]))
        ]
        scene.feed(
            [*shown, *({"type": "outcome", "visitor": each["visitor"]} for each in shown[: int(rate * visitors)])]
        )
    return scene.wait(DAY)


@pytest.fixture
def long_slot():
    lines = {f"l{at:02}": {"text": f"Line number {at}"} for at in range(20)}
    lines["l19"] |= {"retired": True}
    scene = Scene({"pools": {"landing": {"window": "1h", "holdout": 0, "lines": lines, "control": ["l17"]}}}, shards=1)
    return ranked_lines(scene, {f"l{at:02}": 0.9 - at / 22 for at in range(18)})


def test_a_long_slot_says_what_it_leaves_out_and_any_line_can_be_found_and_linked_to(browser, long_slot):
    with dashboard(browser, long_slot) as page:
        rows = page.locator(".lines tbody tr")
        expect(rows).to_have_count(13)
        expect(rows.last.locator(".tag")).to_have_text(["control"])
        page.get_by_role("link", name="Show 7 more lines, including 1 not yet tried and 1 retired").click()
        expect(rows).to_have_count(20)
        expect(rows.nth(18)).to_contain_text("no result yet")
        page.get_by_label("Find a line").fill("NUMBER 15")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(1)
        page.get_by_role("link", name="l15").click()
        expect(rows).to_have_count(14)
        expect(page.locator("#found")).to_contain_text("Line number 15")
        expect(page.locator("#found")).to_be_in_viewport()


def test_rows_colours_and_typed_text_stay_put_until_the_reader_sorts(browser, long_slot):
    def rows():
        return page.eval_on_selector_all(
            ".lines tbody .line",
            "cells => cells.map((cell) => [cell.querySelector('.id').text, cell.children[0].className])",
        )

    with dashboard(browser, long_slot) as page:
        before = rows()
        page.get_by_label("Previews open at").fill("half typ")
        page.get_by_label("Find a line").press_sequentially("numb")
        long_slot.trouble = {"ready": False}
        ranked_lines(long_slot, {"l00": 0.1, "l01": 0.1, "l15": 1, "l05": 0.5}, visitors=300)
        refreshed_until(page, page.locator(".lines thead"), "The ranking has changed")
        assert rows()[: len(before)] == before
        page.keyboard.type("er")
        expect(page.get_by_label("Find a line")).to_have_value("number")
        expect(page.get_by_label("Previews open at")).to_have_value("half typ")
        page.get_by_role("button", name="sort").click()
        expect(page.locator(".lines tbody tr").first).to_contain_text("Line number 15")

        page.locator(".verdict").select_text()
        refreshed_until(page, page.get_by_role("status"), "Paused while text is selected")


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
            scene.feed(each | {"context": {MARKUP: (MARKUP, long[:120])[at % 2]}} for at, each in enumerate(shown))
            scene.feed({"type": "outcome", "visitor": each["visitor"]} for each in shown[: 10 if line == "b" else 90])
        scene.wait(DAY)
    return scene


def test_users_text_is_shown_as_text(browser, awkward):
    with dashboard(browser, awkward) as page:
        for place in (".pool h2", "nav a", ".lines thead .line", ".lines .text", ".lines .id", ".contexts .line"):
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
        # This history had no holdout, and the settings ask for none.
        expect(page.locator(".warning, .notice, .caution")).to_have_count(0)
        expect(page.locator(".pool .stats").first).to_contain_text("there is no holdout")
        expect(stat(page, "Read")).to_have_text(f"{len(events):,}")
        expect(page.locator("script, button")).to_have_count(0)
        page.get_by_role("link", name="pricing").click()
        expect(page.locator(".pool h2").last).to_be_in_viewport()

        page.emulate_media(media="print", color_scheme="dark")
        page.set_viewport_size({"width": 690, "height": 1_000})
        assert page.evaluate("document.documentElement.scrollWidth") == 690
        expect(page.locator(".card").first).to_have_css("background-color", "rgb(255, 255, 255)")
        expect(page.locator(".lines thead .weight").first).to_have_css("position", "static")


def test_a_report_never_overwrites_its_input(tmp_path):
    events = tmp_path / "events.jsonl"
    events.write_text(text := json.dumps(impressions(1, time=START)[0]))
    result = run("replay", events, "--report", events)
    assert (result.exit_code, events.read_text()) == (1, text)
