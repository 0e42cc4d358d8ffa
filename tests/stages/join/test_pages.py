"""Slots that are seen later join their trial, and an impression may name only a user."""

from itertools import permutations

import pytest

from stream_app.model.pool import PoolModel
from stream_app.times import DAY, HOUR, MINUTE
from tests.stages.job import Job, impression, link, outcome

SLOTS = {"headline": {"lines": ["a", "b"]}, "proof": {"lines": ["p", "q"]}, "button": {"lines": ["x", "y"]}}
DEFAULTS = {"slots": SLOTS, "context": {"device": ["phone", "laptop"]}}
PART = ("impression", "repeat", "part of a page")
SIGNED_IN = pytest.mark.parametrize("user", [{}, {"user": "u1"}])


def pages(events):
    job = Job(events, defaults=DEFAULTS).until(40 * DAY)
    assert job.pipeline.account()["pending"] == 0
    return sorted((row["lines"], row["propensities"]) for row in job.observed)


@SIGNED_IN
@pytest.mark.parametrize(("gap", "joins"), [(0, True), (MINUTE, True), (14 * DAY - 1, True), (14 * DAY, False)])
def test_a_slot_joins_at_any_time_in_the_window(gap, joins, user):
    job = Job([impression(**user), impression(), impression(gap, lines=["y"])], defaults=DEFAULTS)
    for day in (15, 18, 40):
        job.until(day * DAY)
    assert [row["lines"] for row in job.observed] == [["a", "y"] if joins else ["a"]]
    assert (job.pipeline.account()["repeat"], job.pipeline.account()["pending"]) == (2, 0)
    assert job.entries().get(PART, 0) == joins


def test_the_first_line_seen_in_each_slot_stands_with_its_own_propensity():
    parts = [
        impression(propensities=[0.5]),
        impression(1, lines=["b", "y"], propensities=[0.5, 0.1]),
        impression(2, lines=["x", "q"]),
    ]
    for order in permutations(parts):
        assert pages(order) == [(["a", "y", "q"], [0.5, 0.1, None])]


def test_junk_in_one_part_spoils_only_its_own_lines():
    parts = [impression(propensities=[0.5]), impression(1, lines=["y", "q"], propensities=[0.5])]
    assert pages(parts) == [(["a", "y", "q"], [0.5, 0, 0])]


def test_the_window_stays_that_of_the_first_part():
    events = [impression(), outcome(HOUR), impression(DAY, lines=["y"]), outcome(2 * DAY), outcome(14 * DAY)]
    assert Job(events, defaults=DEFAULTS | {"reward": "count"}).rewards() == [2]


@pytest.mark.parametrize("held_out", [0, 1])
def test_a_held_out_part_and_a_drawn_one_are_no_page(held_out):
    parts = [impression(at, lines=[line], holdout=at == held_out) for at, line in enumerate("ay")]
    assert pages(parts) == [(["a"], None)]


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (["a", "x", "y"], ["a", "x", "y"], ("a", "x", "y")),
        (["a", "b"], ["x", "y"], ("a", "b", "x", "y")),
        (["a"], None, ("a", "x", "y")),
        (None, ["b", "y"], ("a", "b", "p", "q", "y")),
        (None, ["x", "y"], None),
    ],
)
def test_each_slot_keeps_the_eligible_lines_of_its_own_draw(first, later, expected, monkeypatch):
    learned = []
    monkeypatch.setattr(PoolModel, "learn", lambda _, windows: learned.append(windows) or {})
    pages([impression(eligible=first), impression(1, lines=["y"], eligible=later)])
    ((code,),) = (windows.eligible for windows in learned)
    assert (learned[0].eligible_sets[code] if code >= 0 else None) == expected


@pytest.mark.parametrize(
    ("linked_at", "more", "joins"),
    [
        (DAY, {}, True),
        # The button may be why they signed in.
        (DAY + 1, {}, False),
        (DAY, {"context": {"device": "laptop"}}, False),
        (DAY, {"context": {"device": "laptop"}, "propensities": [0.5]}, True),
    ],
)
def test_a_second_device_adds_a_slot_where_that_favours_no_line(linked_at, more, joins):
    events = [impression(), link(HOUR), link(linked_at, "v2"), impression(DAY, "v2", ["y"], **more)]
    assert [lines for lines, _ in pages(events)] == [["a", "y"] if joins else ["a"]]


@pytest.mark.parametrize("days", [(40,), (17, 18, 20, 40)], ids=["at once", "one by one"])
@pytest.mark.parametrize(("device", "expected"), [("v1", "ay b"), ("v2", "a by"), ("v3", "a b")])
def test_the_pages_of_a_person_with_two_trials_do_not_depend_on_when_they_close(device, expected, days):
    events = [impression(), impression(2 * DAY, "v2", ["b"]), *(link(3 * DAY, each) for each in ("v1", "v2", "v3"))]
    job = Job([*events, impression(4 * DAY, device, ["y"])], defaults=DEFAULTS)
    for day in days:
        job.until(day * DAY)
    assert sorted("".join(row["lines"]) for row in job.observed) == expected.split()
    assert (job.pipeline.account()["repeat"], job.pipeline.account()["pending"]) == (1, 0)


@pytest.mark.parametrize(("device", "links"), [("v1", []), ("v1", [link(0)]), ("v2", [link(0), link(0, "v2")])])
def test_a_part_that_arrives_before_its_trial_waits_for_it(device, links):
    job = Job(defaults=DEFAULTS).until(50 * DAY).feed(impression(HOUR, device, ["y"]), *links)
    job.until(52 * DAY).feed(impression()).until(53 * DAY).until(54 * DAY).until(55 * DAY)
    assert [row["lines"] for row in job.observed] == [["a", "y"]]
    assert (job.pipeline.account()["repeat"], job.pipeline.account()["pending"]) == (1, 0)


@pytest.mark.parametrize("visitor", [None, "undefined"])
def test_an_impression_with_only_a_user_is_theirs(visitor):
    sent = [impression(at, visitor, user="u1") for at in (0, DAY)]
    used = [outcome(HOUR, user="u1", value=1), link(0, "phone"), outcome(DAY, visitor="phone", value=2)]
    namesake = [impression(1, "u1"), outcome(HOUR, visitor="u1", value=4)]
    assert Job([*sent, *used, *namesake], defaults={"reward": "sum"}).rewards() == [3, 4]
