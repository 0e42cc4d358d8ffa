"""A buggy site, and what a pool must still get right, with the default settings and through the public API."""

import random
from statistics import fmean

import pytest

from stream_app import Pipeline
from stream_app.client import Sampler

DAY, START = 86_400, 1_767_225_600
DECLARED = {"pools": {"p": {"lines": {"good": {}, "poor": {}}}}}


def impression(visitor, time, line):
    return {"type": "impression", "time": time, "pool": "p", "visitor": visitor, "lines": [line]}


def outcome(visitor, time, **more):
    return {"type": "outcome", "time": time, "visitor": visitor, **more}


def month(settings, others):
    """500 visitors a day see `good` (15%) and `poor` (8%) in turn. `others` gives each day's other events."""
    pipeline, rng = Pipeline(settings), random.Random(1)
    for day in range(30):
        pipeline.advance(now := START + day * DAY)
        pipeline.feed(impression(f"{day}-{n}", now + n, ("good", "poor")[n % 2]) for n in range(500))
        pipeline.feed(outcome(f"{day}-{n}", now + n + 5) for n in range(500) if rng.random() < (0.15, 0.08)[n % 2])
        pipeline.feed(others(day, now))
    pipeline.advance(START + 30 * DAY)
    return pipeline.snapshot("p")


def traffic(snapshot, *lines):
    sampler = Sampler(snapshot)
    return fmean(sampler.draw(n).lines[0] in lines for n in range(1_000))


@pytest.mark.parametrize("when", [2, 28])
@pytest.mark.parametrize("names", [[f"junk{n}" for n in range(50)], ["undefined"] * 100])
def test_made_up_lines_are_not_served(names, when):
    snapshot = month({}, lambda day, now: [impression(n, now, name) for n, name in enumerate(names * (day == when))])
    assert traffic(snapshot, "good", "poor") == 1


def test_a_real_new_line_is_served_before_any_of_its_windows_has_ended():
    def others(day, now):
        seen = [impression(f"n{day}-{n}", now, "new") for n in range(125 * (day > 25))]
        return seen + [outcome(event["visitor"], now + 5) for event in seen[::5]]

    assert traffic(month({}, others), "new") > 0.1


@pytest.mark.parametrize("reward", ["sum", "count"])
@pytest.mark.parametrize(("times", "loops"), [(1_000, 2), (300, 5)])
def test_retry_loops_decide_nothing(times, loops, reward):
    def others(day, now):
        return [outcome(f"{day}-1", now + 99 + n) for n in range(times * (day < loops))]

    snapshot = month(DECLARED | {"defaults": {"reward": reward}}, others)
    assert snapshot["verdicts"][0]["lines"] == ["good"] and traffic(snapshot, "good") > 0.7


def test_two_large_deals_of_the_same_worth_do_count():
    snapshot = month(DECLARED, lambda day, now: [outcome(f"{day}-1", now + 99, value=1_000)] * (day < 2))
    weights = {line["id"]: line["weight"] for line in snapshot["lines"]}
    assert weights["poor"] > weights["good"]
