"""One rule a test, with the answer written out."""

import pytest

from stream_app import Pipeline, limits
from stream_app.stages import store
from stream_app.times import DAY, HOUR, MINUTE

T0 = 1_772_618_400_000


def impression(at=0, visitor="v1", lines=("a",), pool="landing", **more):
    return {"type": "impression", "time": T0 + at, "pool": pool, "visitor": visitor, "lines": lines, **more}


def outcome(at, **more):
    return {"type": "outcome", "time": T0 + at, **({} if "user" in more else {"visitor": "v1"}), **more}


def link(at, visitor="v1", user="u1"):
    return {"type": "link", "time": T0 + at, "visitor": visitor, "user": user}


class Job:
    def __init__(self, history=(), shards=3, **config):
        self.observed = []
        self.pipeline = Pipeline(config, on_observation=self.observed.append, shards=shards)
        self.pipeline.feed(history)

    def feed(self, *events):
        self.pipeline.feed(events)
        return self

    def until(self, at):
        self.pipeline.advance(T0 + at)
        return self

    def rewards(self, at=400 * DAY):
        self.until(at)
        return [row["reward"] for row in sorted(self.observed, key=lambda row: (row["time"], row["pool"]))]

    def entries(self):
        entries = self.pipeline.account()["entries"]
        return {(each["kind"], each["fate"], each["reason"]): each["count"] for each in entries}


def test_a_window_is_half_open_and_repeats_do_not_extend_it():
    job = Job([impression(), impression(13 * DAY), impression(14 * DAY), outcome(0), outcome(14 * DAY, value=5)])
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


def test_an_outcome_counts_in_its_own_pool_or_else_in_all():
    events = [impression(), impression(pool="pricing"), outcome(1), outcome(2, pool="pricing", value=10)]
    assert Job(events).rewards() == [1, 11]


def test_a_window_is_due_after_grace():
    job = Job([impression()])
    assert job.rewards(14 * DAY + HOUR - 1) == []
    assert job.rewards(14 * DAY + HOUR) == [0]


def test_history_loaded_into_a_running_job_is_learned_from():
    job = Job().until(100 * DAY).feed(impression()).until(100 * DAY + 59 * MINUTE).feed(outcome(DAY))
    assert job.rewards(100 * DAY + HOUR) == [1]


@pytest.mark.parametrize(("gap", "expected"), [(DAY - 1, 1), (DAY, 0)])
def test_an_outcome_waits_a_day_for_its_impression(gap, expected):
    assert Job().until(HOUR).feed(outcome(HOUR)).until(HOUR + gap).feed(impression()).rewards() == [expected]


def test_a_closed_window_is_forgotten_but_its_outcome_still_waits_for_other_pools():
    job = Job([impression(), outcome(1)], defaults={"window": "1h", "grace": "0s"}).until(HOUR)
    assert job.feed(impression(), impression(pool="pricing")).rewards() == [1, 0, 1]


def test_an_outcome_after_its_window_has_closed_is_late():
    job = Job([impression()]).until(15 * DAY).feed(outcome(DAY), outcome(15 * DAY))
    assert job.rewards() == [0]
    assert (job.pipeline.account()["unmatched"], job.pipeline.account()["late"]) == (2, 1)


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


@pytest.mark.parametrize(("linked_at", "expected"), [(2 * DAY, 1), (2 * DAY + 1, 0), (1 - 89 * DAY, 1), (-89 * DAY, 0)])
def test_a_link_holds_from_a_day_before_until_its_ttl(linked_at, expected):
    assert Job([impression(), outcome(DAY, user="u1"), link(linked_at)]).rewards() == [expected]


def test_a_lapsed_link_is_forgotten():
    job = Job([link(0)])
    assert sum(each["pending"]["links"] for each in job.until(90 * DAY).pipeline.stages.surveys()) == 1
    assert sum(each["pending"]["links"] for each in job.until(91 * DAY).pipeline.stages.surveys()) == 0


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


@pytest.mark.parametrize(("devices", "expected"), [(limits.VISITORS_PER_USER, 1), (limits.VISITORS_PER_USER + 1, 0)])
def test_a_shared_account_rewards_nobody(devices, expected):
    job = Job([each for n in range(devices) for each in (impression(0, n), link(1, n))] + [outcome(2, user="u1")])
    assert job.rewards() == [expected] * devices
    assert job.pipeline.account()["excluded"] == 1 - expected


def test_a_visitor_past_the_limit_loses_only_its_latest_events(monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_PER_VISITOR", 5)
    events = [*map(impression, range(8)), *map(outcome, range(9)), impression(1, "v2"), outcome(2, visitor="v2")]
    job = Job(events, shards=1)
    assert job.rewards() == [5, 1]
    assert (job.pipeline.account()["rejected"], job.pipeline.account()["pending"]) == (7, 0)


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


def test_the_survey_counts_open_windows_and_learns_nothing():
    job = Job([impression(lines=["a", "b"]), impression(5), impression(HOUR, "v2"), outcome(2 * HOUR)], shards=1)
    (survey,) = job.until(DAY).pipeline.stages.surveys()
    assert survey["pools"]["landing"] == {
        "open": 2,
        "with_outcome": 1,
        "holdout": 0,
        "first_due": T0 + 14 * DAY + HOUR,
        "last_due": T0 + 14 * DAY + 2 * HOUR,
        "lines": {"a": [2, 1], "b": [1, 1]},
    }
    assert job.pipeline.pools() == []


def test_outcomes_times_pools_are_bounded_for_one_visitor_alone(monkeypatch):
    monkeypatch.setattr(limits, "OUTCOME_COPIES", 12)
    events = [impression(n, n, pool=pool) for n in range(3) for pool in "abcd"]
    job = Job(
        events + [outcome(9 + at, visitor=n) for n, count in enumerate([3, 9, 2]) for at in range(count)], shards=1
    )
    assert job.until(DAY).pipeline.stages.surveys()[0]["pools"]["a"]["with_outcome"] == 3
    assert job.rewards() == [3] * 8 + [2] * 4
    assert (job.pipeline.account()["rejected"], job.pipeline.account()["pending"]) == (6, 0)


def test_outcomes_times_visitors_are_bounded_for_one_user_alone(monkeypatch):
    monkeypatch.setattr(limits, "OUTCOME_COPIES", 12)
    events = [impression(n, n, user=f"u{n // 3}") for n in range(6)]
    job = Job(events + [outcome(9 + at, user=f"u{n}") for n, count in enumerate([4, 5]) for at in range(count)])
    assert job.rewards() == [4] * 3 + [0] * 3
    assert job.entries()["outcome", "excluded", "a shared account"] == 5


def test_many_outcomes_of_one_user_are_copied_once(monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_PER_VISITOR", 6)
    monkeypatch.setattr(store, "CHUNK_ROWS", 4)
    assert Job([impression(), link(1), *(outcome(2 + at, user="u1") for at in range(6))]).rewards() == [6]


def test_a_flood_of_junk_pools_displaces_no_larger_one(monkeypatch):
    monkeypatch.setattr(limits, "POOLS", 3)
    job = Job([impression(0, n, pool="small") for n in range(2)], shards=1).until(15 * DAY)
    for day in (15, 30):
        job.feed(*(impression(day * DAY, pool=f"{day}-{n}") for n in range(5))).until((day + 15) * DAY)
    assert job.pipeline.pools() == ["30-0", "30-1", "small"]


def test_junk_pools_give_way_and_established_ones_do_not(monkeypatch):
    monkeypatch.setattr(limits, "POOLS", 3)
    job = Job([impression(0, n, pool="old") for n in range(10)] + [impression(pool=n) for n in range(5)], shards=1)
    assert job.until(15 * DAY).entries()["observation", "rejected", "over 3 pools"] == 3
    job.feed(impression(15 * DAY, pool="real")).until(30 * DAY)
    assert job.pipeline.pools() == ["1", "old", "real"]
    account = job.pipeline.account()
    assert (account["used"], account["rejected"], account["pending"]) == (13, 3, 0)


def test_an_id_that_may_be_a_visitor_or_a_user_counts_as_both_and_links_nothing():
    guess = {"$links": False}
    events = [outcome(1, visitor="v1", user="v1", **guess), outcome(9, visitor="u1", user="u1", value=10, **guess)]
    assert Job([impression(), link(5), *events]).rewards() == [11]
