"""Phases, the overall holdout and longer windows, through `Pipeline` and `Sampler`."""

import json
import random
import re

import pytest

from stream_app import Pipeline, StreamAppError
from stream_app.cli.results import print_results
from stream_app.client import Sampler
from stream_app.times import DAY, HOUR
from tests.benchmarks.programmes import Programme
from tests.commands import run_expecting
from tests.kafka.rig import toml
from tests.phases.programme import reported

START = 1_767_225_600_000
RATES = {"a": 0.05, "b": 0.2, "c": 0.05, "d": 0.35}


def document(lines="abc", overall=None, **keys):
    pool = {"lines": {line: {"text": line.upper()} for line in lines}, "control": ["a"], "holdout": 0.2} | keys
    pool = {key: value for key, value in pool.items() if value is not None}
    defaults = {"window": "7d", "reward": "any"}
    return {"defaults": defaults, "pools": {"landing": pool}} | ({"overall": overall} if overall else {})


class Site:
    def __init__(self, settings):
        self.trials, self.events, self.now, self._rng = [], [], START, random.Random(0)
        self.pipeline = Pipeline(settings, on_observation=self.trials.append, shards=2)
        self.pipeline.advance(START)

    def feed(self, *events):
        self.events += events
        self.pipeline.feed(events)

    def show(self, visitors, pool="landing"):
        sampler = Sampler(self.pipeline.snapshot(pool))
        pages = [sampler.draw(visitor) for visitor in visitors]
        self.feed(*(page.impression() | {"time": self.now} for page in pages))
        return pages

    def convert(self, visitors, **more):
        self.feed(*({"type": "outcome", "time": self.now, "visitor": str(each)} | more for each in visitors))

    def wait(self, days):
        self.now += int(days * DAY)
        self.pipeline.advance(self.now)

    def test(self, days, label):
        for day in range(days):
            pages = self.show(f"{label}{day}-{number}" for number in range(300))
            self.convert(page.visitor for page in pages if self._rng.random() < RATES[page.lines[0]])
            self.wait(1)

    def phases(self, *keys):
        return [tuple(each[key] for key in keys) for each in self.pipeline.results()["phases"]]


def test_an_open_window_ends_under_its_own_goal_though_the_clock_stood_still_at_the_change():
    site = Site(document())
    site.show(range(10))
    site.pipeline.apply(document(window="1d", reward="count"))
    site.show(range(5, 12))
    site.convert([5, 5, 11], pool="landing")
    site.wait(3)
    site.convert([0, 6])
    site.wait(20)
    assert site.phases("phase", "windows", "reward") == [(1, 10, pytest.approx(3)), (2, 7, pytest.approx(3))]
    assert sorted((each["pool"], each["phase"]) for each in site.trials) == [("landing", 1)] * 10 + [("landing", 2)] * 7
    assert site.pipeline.pools() == ["landing"] and site.pipeline.snapshot("landing")["phase"] == 2
    assert site.pipeline.account()["pending"] == 0


def test_a_pool_without_visitors_takes_a_new_goal_or_control_in_the_same_phase():
    site = Site(document())
    site.pipeline.apply(document(window="1d", control=["b"]))
    site.feed({"type": "impression", "time": START, "pool": "landing", "visitor": 1, "lines": ["a"]})
    site.wait(5)
    site.pipeline.apply(document(window="1d", control=["c"]))
    assert site.phases("phase", "windows", "control") == [(1, 1, ["c"])]


def test_a_new_control_leaves_a_proved_lift_on_record():
    site = Site(document())
    site.test(30, "v")
    site.wait(11)
    lift = site.pipeline.snapshot("landing")["lift"]
    site.pipeline.apply(document(control=["b"]))
    assert lift["verdict"] == "gain"
    assert site.phases("windows", "control") == [(9_000, ["a"]), (0, ["b"])] and site.phases("lift")[0] == (lift,)


def test_next_needs_a_shipped_page():
    with pytest.raises(StreamAppError, match="no page is shipped"):
        Pipeline(document()).next_phase("landing")


@pytest.fixture(scope="module")
def two_phases():
    site = Site(document())
    site.test(25, "v")
    site.pipeline.apply(document(ship=["b"]))
    site.test(3, "w")
    site.pipeline.next_phase("landing")
    site.pipeline.apply(document("abcd", ship=["b"]))
    site.test(25, "x")
    site.wait(11)
    return site


def test_the_next_phase_challenges_the_winner(two_phases):
    weights, results = two_phases.pipeline.snapshot("landing"), two_phases.pipeline.results()
    assert [line["id"] for line in weights["lines"] if not line["retired"]] == ["b", "d"]
    assert two_phases.phases("windows", "control", "shipped") == [(8_400, ["a"], ["b"]), (7_500, ["b"], None)]
    assert two_phases.phases("from", "until") == [
        ("2026-01-01T00:00:00.000Z", "2026-01-29T00:00:00.000Z"),
        ("2026-01-29T00:00:00.000Z", None),
    ]
    first, second = results["phases"]
    assert [(each["verdicts"][0]["status"], each["verdicts"][0]["lines"]) for each in (first, second)] == [
        ("best", ["b"]),
        ("best", ["d"]),
    ]
    assert first["gain"]["interval"][0] < RATES["b"] - RATES["a"] < first["gain"]["interval"][1]
    truth = sum(RATES[each["lines"][0]] - RATES["a"] for each in two_phases.trials)
    (estimate,) = results["estimates"]
    assert results["overall"] is None and estimate["total"] == pytest.approx(truth, rel=0.1)
    assert estimate["total_interval"][0] < truth < estimate["total_interval"][1]


def shipped_site(**keys):
    site = Site(document(**keys))
    site.test(10, "v")
    site.wait(7)
    site.pipeline.apply(document(ship=["b"], **keys))
    return site


def test_windows_that_are_settling_have_earned_as_much_as_once_they_close():
    site = Site(document(grace="30d"))
    site.test(10, "v")
    site.wait(8)
    ((windows, earned),) = site.phases("windows", "earned")
    site.wait(30)
    truth = sum(RATES[each["lines"][0]] - RATES["a"] for each in site.trials)
    assert windows == 3_000 and earned["total_interval"][0] < truth < earned["total_interval"][1]
    assert site.phases("earned")[0][0]["total"] == pytest.approx(earned["total"])


@pytest.mark.parametrize("change", ["a new goal", "a new slot"])
def test_a_winner_goes_on_earning_while_later_phases_show_it(change):
    site = shipped_site()
    ((gain, before),) = site.phases("gain", "earned")
    if change == "a new goal":
        site.pipeline.apply(document(ship=["b"], window="3d"))
    else:
        site.pipeline.next_phase("landing")
        slots = {"headline": {"lines": [*"abc"]}, "button": {"lines": ["x"]}}
        site.pipeline.apply(document("abcx", slots=slots, control=["b", "x"]))
    site.test(3, "w")
    site.wait(8)
    assert site.phases("windows", "gain", "earned")[-1] == (900, None, None)
    (estimate,) = site.pipeline.results()["estimates"]
    assert estimate["total"] == pytest.approx(before["total"] + 900 * gain["difference"])


def test_the_overall_holdout_of_a_pool_that_began_without_a_control_never_gets_just_the_winner():
    site = shipped_site(control=None, overall={"holdout": 0.3})
    before = [(page.visitor, page.text) for page in site.show(range(300)) if page.overall]
    for _ in range(2):
        site.pipeline.next_phase("landing")
        site.pipeline.apply(document("abcd", {"holdout": 0.3}, control=["b"], ship=["d"]))
    assert [(page.visitor, page.text) for page in site.show(range(300)) if page.overall] == before
    assert {line for _, text in before for line in text} == {*"abc"}


def replay_of(site, settings, folder):
    events, config, results = (folder / name for name in ("events.jsonl", "settings.toml", "results.json"))
    results.write_text(json.dumps(site.pipeline.results()), encoding="utf-16")  # As PowerShell saves it.
    events.write_text("\n".join(map(json.dumps, site.events[::-1])))
    config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    return ["replay", events, "--config", config, "--as-of", site.now, "--phases", results]


def test_replay_starts_the_overall_holdout_when_the_service_did(tmp_path):
    site = Site(document())
    site.test(3, "v")
    site.pipeline.apply(settings := document(overall={"holdout": 0.3}))
    site.test(3, "w")
    site.wait(11)
    live, again = (
        site.pipeline.results(),
        json.loads(run_expecting(*replay_of(site, settings, tmp_path), "--json").stdout),
    )
    assert reported(again) == reported(live) and sum(reported(live)["overall"]) == 900
    assert again["overall"]["total"] == pytest.approx(live["overall"]["total"])


def test_replay_finds_each_phases_verdict_and_lift_in_the_events(two_phases, tmp_path):
    live, now = two_phases.pipeline.results(), document("abcd", control=["b"])
    for line in "ac":
        now["pools"]["landing"]["lines"][line]["retired"] = True
    command = replay_of(two_phases, now, tmp_path)
    again = json.loads(run_expecting(*command, "--json").stdout)
    for ours, theirs in zip(again["phases"], live["phases"], strict=True):
        assert ours["lift"].pop("interval") == pytest.approx(theirs["lift"].pop("interval"))
        assert ours["lift"].pop("relative_interval") == pytest.approx(theirs["lift"].pop("relative_interval"))
        assert ours["lift"] == pytest.approx(theirs["lift"]) and ours["lift"]["verdict"] == "gain"
        assert ours["verdicts"] == [each | {"chance": pytest.approx(each["chance"])} for each in theirs["verdicts"]]
        assert [ours[key] for key in ("windows", "lines", "until")] == [
            theirs[key] for key in ("windows", "lines", "until")
        ]
    assert "Phase 1: 1 Jan 2026 to 29 Jan 2026, 8,400 visitors" in run_expecting(*command).stdout
    assert "is not what" in run_expecting(*command[:-1], tmp_path / "settings.toml", status=1).stderr


def test_even_without_the_phases_no_lift_pools_holdouts_that_saw_different_controls(two_phases):
    whole = Pipeline(document("abcd", control=["b"]))
    whole.feed(two_phases.events)
    whole.advance(two_phases.now)
    ours, live = (each.snapshot("landing")["lift"] for each in (whole, two_phases.pipeline))
    assert ours["holdout_observations"] == live["holdout_observations"]
    assert ours["difference"] == pytest.approx(live["difference"], abs=0.005)


def test_the_overall_holdout_sees_the_first_control_whatever_happens_since():
    overall = {"holdout": 0.1, "window": "30d", "outcomes": ["order"], "reward": "sum"}
    site = Site(document(overall=overall))
    held = {page.visitor for page in site.show(range(1_000)) if page.overall}
    site.pipeline.apply(document(overall=overall, ship=["b"]))
    site.pipeline.next_phase("landing")
    site.pipeline.apply(document("bd", overall, control=["b"], ship=["d"], archived=True))
    pages = site.show(range(2_000))
    assert {page.visitor for page in pages[:1_000] if page.holdout} == held
    assert {(page.holdout, *page.text.items()) for page in pages} == {(True, ("a", "A")), (False, ("d", "D"))}
    site.wait(20)
    site.convert([page.visitor for page in pages if int(page.visitor) % 2], name="order", value=10)
    site.convert([page.visitor for page in pages[::3] if not page.holdout], name="order", value=9)
    site.wait(20)
    found, outside = site.pipeline.results()["overall"], sum(not page.holdout for page in pages)
    assert (found["observations"], found["holdout_observations"]) == (outside, 2_000 - outside)
    assert found["total_interval"][0] < 3 * outside < found["total_interval"][1]
    assert site.phases("windows") == [(1_000 - len(held),), (0,)] and len(site.trials) == 1_000 - len(held)
    assert site.pipeline.account()["pending"] == 0


def test_neither_a_new_control_nor_new_words_move_the_overall_baseline():
    site = Site(settings := document(overall={"holdout": 0.1}, holdout=0))
    site.show(range(50))
    for change in ({"control": ["b"]}, {"lines": {"a": {"text": "Other words"}, "b": {"text": "B"}}}):
        settings["pools"]["landing"] |= change
        site.pipeline.apply(settings)
        assert site.pipeline.snapshot("landing")["overall"]["page"] == [{"id": "a", "slot": None, "text": "A"}]


@pytest.mark.parametrize("logs", ["the flag and another id", "the id and no flag"])
def test_either_the_flag_or_the_id_tells_who_is_in_the_overall_holdout(logs):
    site = Site(document(overall={"holdout": 0.1}))
    pages = list(map(Sampler(site.pipeline.snapshot("landing")).draw, range(500)))
    for page in pages:
        other = {"overall": None} if logs == "the id and no flag" else {"visitor": f"vendor-{page.visitor}"}
        site.feed(page.impression() | {"time": START} | other)
    site.wait(11)
    assert site.pipeline.results()["overall"]["holdout_observations"] == sum(page.overall for page in pages) > 30


def test_an_event_that_only_the_overall_goal_names_is_no_part_of_a_pools():
    site = Site(document(overall={"outcomes": ["order"]}) | {"events": {"outcomes": ["saved"]}})
    site.show(range(20))
    site.convert(range(20), name="order")
    site.wait(11)
    assert site.phases("reward") == [(0,)]


@pytest.mark.parametrize("declared", [True, False])
def test_a_metric_may_be_watched_for_longer_than_the_goal(declared):
    watch = {"revenue": {"outcomes": ["order"], "window": "60d"}, "soon": {"outcomes": ["order"]}}
    site = Site(
        {"defaults": {"window": "7d", "outcomes": ["saved"], "watch": watch}, "pools": {"p": {}} if declared else {}}
    )
    page = {"type": "impression", "pool": "p"}
    site.feed(*(page | {"time": START, "visitor": n, "lines": ["ab"[n % 2]]} for n in range(400)))
    site.wait(20)
    site.feed(*(page | {"time": site.now, "visitor": n, "lines": ["a"]} for n in range(400)))
    assert (
        site.pipeline.snapshot("p")["observations"],
        site.pipeline.snapshot("p")["watch"]["revenue"]["windows"],
    ) == (400, 0)
    site.convert(range(1, 400, 2), name="order", value=50, pool="p")
    site.wait(40 + HOUR / DAY)
    site.convert(range(400), name="order", value=1_000)
    site.wait(30)
    weights = site.pipeline.snapshot("p")
    figures = {name: (weights["watch"][name]["windows"], weights["watch"][name]["mean"]) for name in watch}
    assert figures == {"revenue": (400, pytest.approx(25)), "soon": (400, 0)}
    assert [line["watch"]["revenue"]["weight"] for line in weights["lines"]] == pytest.approx([-25, 25], rel=0.1)
    account = site.pipeline.account()
    assert (len(site.trials), account["used"], account["repeat"], account["pending"]) == (400, 600, 400, 0)


def test_revenue_that_comes_after_a_phase_has_ended_is_in_its_results(capsys):
    keys = {"outcomes": ["saved"], "watch": {"revenue": {"outcomes": ["order"], "window": "60d", "currency": "$"}}}
    site = Site(document(**keys))
    pages = site.show(range(3_000))
    buyers = [page.visitor for page in pages if int(page.visitor) % (5 if page.lines == ["b"] else 10) == 0]
    site.convert(buyers, name="saved")
    site.wait(11)
    site.pipeline.apply(document(ship=["b"], **keys))
    site.pipeline.next_phase("landing")
    site.wait(30)
    site.convert(buyers, name="order", value=50)
    site.wait(30)
    revenue = site.pipeline.results()["phases"][0]["watch"]["revenue"]
    assert revenue["windows"] == 3_000 and 0 < revenue["interval"][0] < 5 < revenue["interval"][1]
    print_results(site.pipeline.stages.results(), as_json=False)
    assert re.search(r"revenue +\+\$[45],\d+ per 1,000 visitors .* within 60 days", capsys.readouterr().out)


def test_a_guardrail_with_a_longer_window_holds_back_a_winner_and_stays_on_record():
    watch = {"churn": {"outcomes": ["left"], "reward": "any", "window": "30d", "better": "lower"}}
    site = Site(document("ab", outcomes=["saved"], watch=watch))
    leaving = {}
    for day in range(40):
        pages = site.show(f"{day}-{number}" for number in range(200))
        site.convert((page.visitor for page in pages[::2] if page.lines == ["b"]), name="saved")
        site.convert((page.visitor for page in pages[::10]), name="saved")
        leaving[day + 20] = [
            page.visitor for n, page in enumerate(pages) if n % (3 if page.lines == ["b"] else 20) == 0
        ]
        site.convert(leaving.pop(day, ()), name="left")
        site.wait(1)
        if day == 20:
            (early,) = site.pipeline.snapshot("landing")["verdicts"]
    assert (early["status"], early["lines"], early["unsettled"]) == ("best", ["b"], ["churn"])
    assert site.pipeline.snapshot("landing")["verdicts"][0]["harms"] == ["churn"]
    site.pipeline.apply(document("ab", outcomes=["other"]))
    site.wait(100)
    site.pipeline.apply(document("abc", outcomes=["other"]))
    assert site.pipeline.results()["phases"][0]["verdicts"][0]["harms"] == ["churn"]


def test_a_programmes_total_is_near_the_truth():
    *_, results = (programme := Programme(seed=1, spread=0.3, people=700)).run()
    low, high = results["overall"]["total_interval"]
    assert low < programme.true_total < high and len(results["phases"]) == 9
