"""One rule a test, with the answer written out. Those on who counts are in `test_one_trial_a_person.py`."""

import pytest

from stream_app import limits
from stream_app.model.pool import PoolModel
from stream_app.times import DAY, HOUR
from tests.stages.job import T0, Job, impression, link, outcome


def test_a_window_is_half_open_and_repeats_do_not_extend_it():
    events = [impression(), impression(13 * DAY), impression(14 * DAY), outcome(0), outcome(14 * DAY, value=5)]
    job = Job(events, defaults={"revisit": "0s"})
    assert job.rewards() == [1, 5]
    assert job.pipeline.account()["repeat"] == 1


def test_of_tied_impressions_the_least_sorted_lines_open_the_window():
    job = Job([impression(lines=["b"]), impression(lines=["z", "a", "c"]), impression(lines=["c", "a"])])
    job.rewards()
    assert [row["lines"] for row in job.observed] == [["c", "a"]]


def test_of_outcomes_with_one_id_the_earliest_counts_and_then_the_largest():
    copies = [outcome(2, id=7, value=100), outcome(1, id="7", value=2), outcome(1, id=7, value=3)]
    job = Job([impression(), *copies, outcome(5), outcome(5)])
    assert job.rewards() == [5]
    assert job.pipeline.account()["duplicate"] == 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"reward": "sum"}, -7),
        ({"reward": "max"}, -1),
        ({"reward": "count"}, 3),
        ({"reward": "any"}, 1),
        ({"reward": "active_days"}, 2),
        ({"reward": "count", "cap": 2}, 2),
        ({"after": "7d"}, -4),
        ({"outcomes": ["saved"]}, -2),
    ],
)
def test_rewards(settings, expected):
    outcomes = [outcome(HOUR, value=-1), outcome(2 * HOUR, value=-2, name="saved"), outcome(7 * DAY, value=-4)]
    assert Job([impression(), impression(1, "v2"), *outcomes], defaults=settings).rewards() == [expected, 0]


@pytest.mark.parametrize(
    ("reward", "expected"),
    [("sum", [0, 80, -5]), ("count", [0, 0, -1]), ("any", [0, 1, 0]), ("active_days", [1, 1, 0])],
)
def test_a_refund_takes_back_its_order_even_under_the_same_id(reward, expected):
    events = [impression(n, n) for n in range(3)] + [outcome(9, visitor=n, id=n, value=100) for n in range(2)]
    events += [outcome(2 * DAY, visitor=n, id=n, name="refund", total=back) for n, back in enumerate([100, 20, 5])]
    job = Job(events, defaults={"reward": reward}, events={"values": {"refund": "-total"}})
    assert job.rewards() == expected


@pytest.mark.parametrize(("reward", "expected"), [("sum", 0), ("count", 1), ("any", 0)])
@pytest.mark.parametrize(("path", "total"), [("-total", 0.3), ("--total", -0.3)])
def test_a_full_refund_leaves_no_trace_whichever_sign_it_is_logged_with(reward, expected, path, total):
    events = [impression(), outcome(1, id=1, value=0.1), outcome(2, id=2, value=0.2)]
    events += [outcome(3, id=1, name="refund", total=total)]
    assert Job(events, defaults={"reward": reward}, events={"values": {"refund": path}}).rewards() == [expected]


@pytest.mark.parametrize(("reward", "expected"), [("any", 1), ("count", 2), ("active_days", 1), ("sum", -30)])
def test_a_metric_of_refunds_alone_counts_them(reward, expected):
    events = [impression(), outcome(1, value=30), *(outcome(n, name="refund", total=n) for n in (10, 20))]
    metric, values = {"outcomes": ["refund"], "reward": reward}, {"values": {"refund": "-total"}}
    assert Job(events, defaults=metric, events=values).rewards() == [expected]
    job = Job(events, defaults={"reward": "any", "watch": {"refunds": metric}}, events=values)
    assert job.rewards() == [0]
    assert job.pipeline.snapshot("landing")["watch"]["refunds"]["mean"] == pytest.approx(expected)


def test_neither_a_refund_nor_an_event_that_is_only_watched_is_a_sign_of_life(monkeypatch):
    activity = []
    monkeypatch.setattr(PoolModel, "learn_open", lambda _, windows: activity.extend(windows.activity.tolist()))
    events = [impression(), *(outcome(day * DAY, name=name) for day, name in enumerate(["order", "refund", "ticket"]))]
    names = {"outcomes": ["order"], "values": {"refund": "-total"}}
    Job(events, defaults={"watch": {"tickets": {"outcomes": ["ticket"]}}}, events=names).until(5 * DAY)
    assert activity == [0b1]


def test_of_tied_refunds_with_one_id_the_largest_counts():
    refunds = [outcome(1, id=7, name="refund"), outcome(1, id=7, name="refund", total=100)]
    assert Job([impression(), *refunds], events={"values": {"refund": "-total"}}).rewards() == [-100]


def test_an_outcome_counts_in_its_own_pool_or_else_in_all():
    events = [impression(), impression(pool="pricing"), outcome(1), outcome(2, pool="pricing", value=10)]
    assert Job(events).rewards() == [1, 11]


def test_a_window_is_due_after_grace():
    job = Job([impression()])
    assert job.rewards(17 * DAY - 1) == []
    assert job.rewards(17 * DAY) == [0]


def test_no_event_moves_the_clock():
    job = Job([impression()]).until(0).feed(outcome(365 * DAY), outcome(DAY))
    assert job.rewards(DAY) == []
    assert [each.reason for each in job.pipeline.rejections()] == ["dated over a day ahead"]


def test_an_outcome_reaches_every_device_of_its_user_and_counts_once_in_each():
    events = [impression(), impression(1, "v2"), link(2), link(3, "v2"), outcome(DAY, user="u1", visitor="v1")]
    job = Job(events)
    assert job.rewards() == [1, 1]
    assert job.entries()["outcome", "used", ""] == 1


def test_a_shared_device_stays_with_its_earliest_user():
    outcomes = [outcome(DAY, user="u1"), outcome(DAY, user="u2", value=10)]
    assert Job([impression(), link(2, user="u2"), link(1), *outcomes]).rewards() == [1]


@pytest.mark.parametrize(("linked_at", "expected"), [(2 * DAY, 1), (2 * DAY + 1, 0), (1 - 90 * DAY, 1), (-90 * DAY, 0)])
def test_a_link_holds_from_a_day_before_it_and_for_any_window_that_opens_within_its_ttl(linked_at, expected):
    assert Job([impression(), outcome(DAY, user="u1"), link(linked_at)]).rewards() == [expected]


def test_a_lapsed_link_is_forgotten():
    job = Job([link(0)])
    assert (job.until(92 * DAY).pending("links"), job.until(93 * DAY).pending("links")) == (1, 0)


def test_a_link_without_a_direction_joins_either_way_round():
    alias = {**link(1, "u1", "v1"), "$either_way": True}
    assert Job([impression(), alias, outcome(2, visitor="u1", user="u1", **{"$links": False})]).rewards() == [1]


def test_an_event_that_is_not_ours_still_links():
    job = Job([impression(), {**link(1), "type": "page"}, {"type": "page"}, outcome(DAY, user="u1")])
    assert job.rewards() == [1]
    assert job.pipeline.account()["ignored"] == 2


@pytest.mark.parametrize("junk", ["null", "undefined", "anonymous", "", "00000000-0000-0000-0000-000000000000"])
def test_junk_ids_never_link(junk):
    assert Job([impression(user=junk), outcome(1, user=junk, visitor="v2"), outcome(2, user=junk)]).rewards() == [0]


def test_the_new_audience_leaves_out_known_users():
    events = [
        link(0),
        impression(),
        impression(1, "v2"),
        link(2, "v2", "u2"),
        impression(3, "v2"),
        outcome(9, user="u2"),
    ]
    job = Job(events, defaults={"audience": "new"})
    assert job.rewards() == [1]
    assert (job.entries()["impression", "excluded", "not new"], job.pipeline.account()["repeat"]) == (1, 1)


def test_staff_are_left_out_even_before_they_sign_in():
    job = Job([impression(), link(DAY, user=42), outcome(2 * DAY, user="42")], events={"ignore_users": [42]})
    assert job.rewards() == []
    assert job.pipeline.account()["excluded"] == 3


@pytest.mark.parametrize("who", ["visitor", "user"])
def test_a_flood_of_unmatched_outcomes_is_let_go_early_but_matched_ones_stay(who, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_OUTCOMES_PER_SHARD", 100)
    job = Job([impression(), link(0), outcome(1, **{who: who[0] + "1"})], shards=1)
    for hour in range(1, 11):
        job.until(hour * HOUR).feed(*(outcome(hour * HOUR, **{who: f"{hour}-{n}"}) for n in range(50)))
    assert job.until(11 * HOUR).pipeline.account()["unmatched"] == 400
    assert job.rewards() == [1]


def test_each_pool_sees_its_own_context():
    pools = {
        "landing": {"context": {"device": ["mobile"], "paid": ["true"]}},
        "pricing": {"context": {"device": ["tv"]}},
    }
    context = {"device": "tv", "paid": True, "email": "private"}
    job = Job([impression(pool=pool, context=context) for pool in ("landing", "pricing", "docs")], pools=pools)
    job.rewards()
    assert {row["pool"]: row["context"] for row in job.observed} == {
        "landing": {"device": "other", "paid": "true"},
        "pricing": {"device": "tv"},
        "docs": {},
    }


def test_the_survey_counts_open_windows():
    job = Job([impression(lines=["a", "b"]), impression(5), impression(HOUR, "v2"), outcome(2 * HOUR)], shards=1)
    (survey,) = job.until(DAY).pipeline.stages.surveys()
    assert survey["pools"]["landing"] == {
        "open": 2,
        "with_outcome": 1,
        "holdout": 0,
        "settling": 0,
        "signed_up": 0,
        "first_due": T0 + 17 * DAY,
        "last_due": T0 + 17 * DAY + HOUR,
        "lines": {"a": 2, "b": 1},
    }
    assert job.pipeline.snapshot("landing")["observations"] == 0


@pytest.mark.parametrize("who", ["visitor", "user"])
def test_outcomes_times_windows_are_bounded_for_one_person_alone(who, monkeypatch):
    monkeypatch.setattr(limits, "OUTCOME_PAIRS", 12)
    events = [impression(n, n, pool=pool, **{"user": n} if who == "user" else {}) for n in range(3) for pool in "abcd"]
    events += [outcome(9 + at, **{who: n}) for n, count in enumerate([3, 9, 2]) for at in range(count)]
    job = Job(events, shards=1)
    assert job.rewards() == [3] * 8 + [2] * 4
    assert (job.pipeline.account()["rejected"], job.pipeline.account()["pending"]) == (6, 0)


def test_an_id_that_may_be_a_visitor_or_a_user_counts_as_both_and_links_nothing():
    guess = {"$links": False}
    events = [outcome(1, visitor="v1", user="v1", **guess), outcome(9, visitor="u1", user="u1", value=10, **guess)]
    assert Job([impression(), link(5), *events]).rewards() == [11]
