"""Someone who reads only the page would ship the right copy. Each pool has run in a closed loop with the sampler."""

import re

from playwright.sync_api import expect

from stream_app.times import DAY, HOUR
from tests.web.dashboard.browsing import dashboard, stat
from tests.web.scenes import Scene


def pool(count, **settings):
    lines = {f"h{at}": {"text": f"Headline {at}"} for at in range(count)}
    slots = {"headline": {"lines": list(lines), "pick": settings.pop("pick", 1)}}
    usual = {"window": "1d", "reward": "any", "context": {"device": ["mobile", "desktop"]}}
    return Scene({"pools": {"landing": usual | {"slots": slots, "lines": lines} | settings}}, shards=1)


def converts(chance):
    return lambda lines, device, draw: [{"type": "outcome"}] * (draw.random() < chance(lines, device))


def named(locator):
    return set(re.findall(r"Headline \d+", " ".join(locator.all_inner_texts())))


def winners(page):
    return page.locator(".lines tbody tr", has=page.locator(".won")).locator(".text")


def test_devices_that_want_opposite_headlines_among_eight(browser):
    # Each device's winner is the worst line on the other, and the best on average wins nowhere.
    rates = {("h6", "mobile"): 0.4, ("h6", "desktop"): 0.02, ("h7", "mobile"): 0.02, ("h7", "desktop"): 0.4}
    story = converts(lambda lines, device: rates.get((lines[0], device), 0.25 if lines[0] == "h0" else 0.12))
    with dashboard(browser, pool(8).drawn(10, 1_500, story)) as page:
        expect(page.locator(".verdict")).to_have_text(
            "The best headline depends on device: “Headline 6” for mobile; “Headline 7” for desktop."
        )
        assert named(winners(page)) == {"Headline 6", "Headline 7"}
        expect(page.locator(".contexts .head th")).to_contain_text(["headline", "mobile", "desktop"])
        for line, column in (("Headline 6", 0), ("Headline 7", 1)):
            cell = page.locator(".contexts tr", has_text=line).locator("td").nth(column)
            expect(cell).to_have_text(re.compile(r"^(3[6-9]|4[0-4])\.\d% best$"))
            expect(cell).to_have_class("s4")
        expect(page.locator(".lines .best")).to_have_count(0)
        expect(page.get_by_role("link", name="Ship the winner")).to_have_count(0)


def test_a_money_pool_where_the_line_that_sells_most_often_earns_least(browser):
    def story(lines, device, draw):
        chance, price = {"h0": (0.3, 3), "h1": (0.08, 70), "h2": (0.1, 20)}[lines[0]]
        return [{"type": "outcome", "value": price * draw.uniform(0.5, 1.5)}] * (draw.random() < chance)

    with dashboard(browser, pool(3, reward="sum", control=["h0"]).drawn(8, 1_500, story)) as page:
        expect(page.locator(".verdict")).to_have_text("“Headline 1” is the best headline.")
        expect(page.locator(".lines thead .mean")).to_have_text("Value per visitor")
        expect(page.locator(".lines .text")).to_have_text(["Headline 1", "Headline 2", "Headline 0"])
        expect(stat(page, "The winning page against the control page")).to_contain_text("+")
        winning, control = re.findall(r"[\d.]+", page.locator(".pool .note").first.inner_text())[:2]
        assert abs(float(winning) - float(control) - 4.7) < 1
        expect(page.get_by_role("link", name="Ship the winner")).to_have_attribute("href", "edit/ship?name=landing")


def test_four_of_sixty_lines(browser):
    best = {"h7", "h23", "h41", "h58"}
    story = converts(lambda lines, _: 0.05 + 0.2 * len(best.intersection(lines)))
    with dashboard(browser, pool(60, pick=4).drawn(8, 1_500, story)) as page:
        expect(page.locator(".verdict")).to_contain_text("are the best 4 lines for headline.")
        assert named(page.locator(".verdict")) == named(winners(page)) == {f"Headline {line[1:]}" for line in best}
        expect(page.locator(".lines thead .best")).to_have_text("Chance in best 4")
        chances = [int(text.strip("<>%")) for text in page.locator(".lines tbody .best").all_inner_texts()]
        assert min(chances[:4]) > 50 > max(chances[4:])
        expect(page.get_by_role("link", name="Show 48 more lines")).to_be_visible()


def test_a_pinned_loser(browser):
    story = converts(lambda lines, _: 0.3 if "h2" in lines else 0.1)
    scene = pool(3).drawn(4, 800, story).change({"lines": {"h0": {"pinned": True}}}, "The founder likes it")
    with dashboard(browser, scene.drawn(3, 800, story)) as page:
        expect(page.locator(".verdict")).to_have_text(
            "“Headline 2” is the best headline, but the pin on “Headline 0” keeps it off the page."
        )
        expect(page.locator(".lines tr", has_text="Headline 0").locator(".tag")).to_have_text(["pinned"])
        expect(page.locator(".mark title")).to_have_text("5 Mar 2026: The founder likes it")
        expect(page.locator(".mark")).to_have_attribute("href", "edit/history?name=landing#change-2")


def test_bait_and_a_winner_that_breaks_a_guardrail(browser):
    def story(lines, device, draw):
        signs_up, stays, complains = {"h0": (0.6, 0.1, 0.1), "h1": (0.3, 0.9, 0.8), "h2": (0.3, 0.4, 0.1)}[lines[0]]
        if draw.random() < signs_up:
            yield {"type": "link", "user": draw.random().hex(), "time": scene.now + 1}
            if draw.random() < stays:
                yield {"type": "outcome", "name": "used", "time": scene.now + DAY - HOUR}
            if draw.random() < complains:
                yield {"type": "outcome", "name": "ticket"}

    watch = {"tickets": {"outcomes": ["ticket"], "reward": "any", "better": "lower"}}
    scene = pool(3, outcomes=["used"], watch=watch)
    with dashboard(browser, scene.drawn(6, 1_500, story)) as page:
        expect(page.locator(".verdict")).to_contain_text(
            "“Headline 1” is the best headline, but it is surely worse on tickets"
        )
        expect(page.locator(".finding").first).to_have_text(re.compile("^“Headline 0” wins sign-ups .* do not stay"))
        expect(page.locator(".metrics thead th bdi")).to_have_text(["goal", "sign-ups", "tickets"])
        bait, winner = (page.locator(".metrics tr", has_text=f"Headline {at}").locator("td") for at in (0, 1))
        expect(bait.nth(1)).to_have_class("plain")
        expect(winner.first).to_have_class("good")
        expect(winner.last).to_have_class("bad")
        for part in ("early", "weights"):
            expect(page.locator(f"#pool-0-{part} polyline")).to_have_count(3)
