"""Who saw a line is not mistaken for what the line did. Closed loops through `Pipeline` and `Sampler`."""

import random

import pytest

from stream_app import Pipeline
from stream_app.client import Sampler

DAY, START = 86_400, 1_767_225_600
POOL = {"slots": {"headline": {"lines": ["a", "b"]}, "button": {"lines": ["x", "y"]}}, "control": ["a", "x"]}


def closed_loop(visit, seed):
    """The snapshots of 50 days. `visit` gives a visitor's events from their page, without a visitor."""
    pipeline, rng, snapshots = Pipeline({"pools": {"site": POOL}}), random.Random(seed), []
    for day in range(51):
        pipeline.advance(START + day * DAY)
        if day % 5 == 0:
            snapshots.append(pipeline.snapshot("site"))
        sampler = Sampler(snapshots[-1])
        pages = [sampler.draw(f"{seed}-{day}-{at}") for at in range(500 * (day < 36))]
        pipeline.feed(each | {"visitor": x.visitor} for x in pages for each in visit(rng, x, START + day * DAY))
    return snapshots


def seen(page, at, time):
    whole = page.impression(time=time)
    return whole | {key: whole[key][at : at + 1] for key in ("lines", "propensities")}


def journey(reaches, buys, seconds):
    """The button is logged when it is reached, and only those who reach it can buy."""

    def visit(rng, page, now):
        yield seen(page, 0, now)
        if rng.random() < reaches(page.lines):
            yield seen(page, 1, now + seconds)
            if rng.random() < buys(page.lines):
                yield {"type": "outcome", "time": now + seconds + 60}

    return visit


def winners(snapshots):
    return {line for each in snapshots for x in each["verdicts"] if x["status"] == "best" for line in x["lines"]}


@pytest.mark.parametrize("seed", range(2))
def test_a_headline_that_brings_more_people_to_the_button_wins_though_fewer_of_those_buy(seed):
    visit = journey(lambda lines: 0.6 if "b" in lines else 0.3, lambda lines: 0.17 if "b" in lines else 0.22, 3)
    assert winners(closed_loop(visit, seed)) == {"b"}


@pytest.mark.parametrize("seed", range(2))
def test_a_button_that_is_seen_hours_later_gets_its_verdict_and_true_figures(seed):
    snapshots = closed_loop(journey(lambda _: 0.5, lambda lines: 0.25 if "y" in lines else 0.15, 9_000), seed)
    assert winners(snapshots) == {"y"}
    assert [line["mean"] for line in snapshots[-1]["lines"][2:]] == pytest.approx([0.15, 0.25], abs=0.03)
    # Half of the visitors see the button, so its gain on all of them is half as large.
    assert snapshots[-1]["best_page"]["difference"] == pytest.approx(0.05, abs=0.02)
