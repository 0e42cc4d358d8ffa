"""A crowd on a site of three pages. Each way of browsing is played once in a real browser, and the crowd then sends
what the tag sent, under other ids and with other draws."""

import random

import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.times import DAY, MINUTE
from tests.web.tag.site import BUTTON, HEADLINE, hosted
from tests.web.tag.webdriver import driving

START = 1_767_225_600_000
SLOTS = {"headline": {"lines": ["h1", "h2"]}, "button": {"lines": ["b1", "b2"]}}
SIGN_UP = "streamApp('link', 'u1'); streamApp('outcome', 'paid')"


# A way yields after each step, with the number of events that it should have led to by then:
# the headline, the button, and signing up.


def page_by_page(site):
    site.open()
    yield 1
    site.follow("pricing")
    yield 2
    site.follow("app")
    site.browser.run(SIGN_UP)
    yield 4


def in_a_single_page(site):
    site.open()
    yield 1
    site.browser.run(f"history.pushState(0, '', '/pricing'); document.querySelector('h1').outerHTML = `{BUTTON}`")
    yield 2
    site.browser.run(SIGN_UP)
    yield 4


def opening_a_dialog(site):
    site.pages["/"] = f"{HEADLINE}<dialog id=box>{BUTTON}</dialog>"
    site.open()
    yield 1
    site.browser.run("box.showModal()")
    yield 2
    site.browser.run(SIGN_UP)
    yield 4


def in_two_tabs(site):
    site.open()
    site.events(1)
    site.browser.new_tab()
    site.open()
    yield 2
    site.follow("pricing")
    yield 3
    site.browser.run(SIGN_UP)
    yield 5


def agreeing_on_the_second_page(site):
    site.options["waitForConsent"] = "true"
    site.open()
    yield 0
    site.follow("pricing")
    site.browser.run("streamApp('consent', true)")
    yield 2
    site.browser.run(SIGN_UP)
    yield 4


def refusing_on_the_second_page(site):
    site.open()
    yield 1
    site.follow("app")
    site.browser.run("streamApp('consent', false)")
    site.follow("pricing")
    yield 1
    site.browser.run(SIGN_UP)
    yield 1


def timing_out_at_first(site):
    site.options["timeout"] = "0"
    site.hold("/draw")
    site.open()
    yield 0
    site.options["timeout"] = "60000"
    site.release()
    site.follow("pricing")
    yield 0
    site.browser.run(SIGN_UP)
    site.open()
    yield 2


WAYS = {
    page_by_page: 25,
    in_a_single_page: 15,
    opening_a_dialog: 10,
    in_two_tabs: 10,
    agreeing_on_the_second_page: 25,
    refusing_on_the_second_page: 10,
    timing_out_at_first: 5,
}


@pytest.fixture(scope="module")
def driven():
    with driving("chromium") as browser:
        yield browser


@pytest.fixture(scope="module")
def payloads(driven, service):
    """For each way, what a visitor has sent who stops after each step."""
    found = []
    for way in WAYS:
        service.events, steps = [], []
        service.favour("h1", "b1")
        with hosted(driven, service) as site:
            for count in way(site):
                steps.append(site.events(count))
                # Whatever is drawn anew from here on would show.
                service.favour("h2", "b2")
                assert len(steps[-1]) == count and len({each["visitor"] for each in steps[-1]}) <= 1
                assert {line for each in steps[-1] for line in each.get("lines", ())} <= {"h1", "b1"}
        found.append(steps)
    return found


def as_sent_by(page, events, now):
    """The lines that the tag logged stand for their slots."""
    for event in events:
        time = now + event["time"] - events[0]["time"]
        own = {"id": f"{page.visitor} {event['id']}", "visitor": page.visitor, "time": time}
        if event["type"] == "link":
            own["user"] = f"user {page.visitor}"
        if event["type"] == "impression":
            places = [("h1", "b1").index(line) for line in event["lines"]]
            drawn = page.impression()
            own |= {key: drawn[key] for key in ("version", "holdout")}
            own |= {key: [drawn[key][at] for at in places] for key in ("lines", "propensities") if key in event}
        yield event | own


def ever_called_best(payloads, seed, go_on, sign_up, days=24, visitors=800):
    """`go_on` is the share who reach the button, by headline, and `sign_up` the share of those, by both lines."""
    pool = {"slots": SLOTS, "control": ["h1", "b1"], "reward": "any", "window": "2d"}
    pipeline, rng, best = Pipeline({"pools": {"landing": pool}}), random.Random(seed), set()
    for day in range(days):
        pipeline.advance(now := START + day * DAY)
        snapshot = pipeline.snapshot("landing")
        best |= {line for each in snapshot["verdicts"] if each["status"] == "best" for line in each["lines"]}
        sampler, events = Sampler(snapshot), []
        weekend = 0.7 if day % 7 >= 5 else 1
        for number, steps in enumerate(rng.choices(payloads, WAYS.values(), k=visitors)):
            page = sampler.draw(f"{seed}-{day}-{number}")
            reach = rng.random() < go_on[page.lines[0]]
            reach += reach and rng.random() < weekend * sign_up(*page.lines)
            events += as_sent_by(page, steps[reach], now + number * MINUTE)
        pipeline.feed(events)
    return best


def by_button(headline, button):
    return {"b1": 0.16, "b2": 0.24}[button]


WORLDS = {
    "both slots differ": ({"h1": 0.35, "h2": 0.5}, by_button, {"h2", "b2"}),
    "only the button differs": ({"h1": 0.4, "h2": 0.4}, by_button, {"b2"}),
    "all are equal": ({"h1": 0.4, "h2": 0.4}, lambda *_: 0.2, set()),
    # Those who agree only on the second page are then logged twice as often under h2.
    "h2 gets more clicks and no more users": ({"h1": 0.3, "h2": 0.6}, lambda h, _: 0.3 if h == "h1" else 0.15, set()),
}


@pytest.mark.parametrize("world", ["both slots differ", "h2 gets more clicks and no more users"])
def test_the_crowd_gives_the_true_winners(payloads, world):
    *behaviour, truth = WORLDS[world]
    assert ever_called_best(payloads, 0, *behaviour, visitors=1_400) == truth


@pytest.mark.soak
@pytest.mark.parametrize("world", WORLDS)
def test_it_does_so_over_many_seeds(payloads, world):
    *behaviour, truth = WORLDS[world]
    found = [ever_called_best(payloads, seed, *behaviour) for seed in range(1, 41)]
    false, whole = sum(bool(each - truth) for each in found), sum(each >= truth for each in found)
    print(f"{world}: a false winner in {false} of {len(found)}, and every true one in {whole}")
    # Each of two slots may err in 5%.
    assert false <= 4 and whole >= 34
