"""Faults in logging are found from the propensities, and cannot make a winner."""

import json
from dataclasses import replace

import numpy as np
import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.times import DAY, HOUR
from tests.commands import run_expecting
from tests.lossy import SLOTS, START, Site, losses, messy
from tests.model.traffic import START as FIRST_DAY
from tests.model.traffic import date_of, learned, observed, settings

CONFIG = {"pools": {"landing": {"slots": SLOTS}}}


def after(events, shards=1, **pool):
    pipeline = Pipeline({"pools": {"landing": {"slots": SLOTS, **pool}}}, shards=shards)
    pipeline.feed(events)
    pipeline.advance(START + DAY)
    assert pipeline.account()["rejected"] == 0
    return pipeline.snapshot("landing")


def faults(record):
    return [each for each in record["verdicts"] if each.get("reason") in ("cached", "lost_impressions")]


@pytest.fixture(scope="module")
def lossy():
    """Half of the pages with h2 are not logged."""
    sampler = Sampler(Pipeline(CONFIG).snapshot("landing"))
    pages = [sampler.draw(at) for at in range(2_000)]
    return [page.impression(START) for at, page in enumerate(pages) if at % 2 or "h2" not in page.lines]


def test_a_line_that_loses_its_bounces_is_named_and_does_not_win():
    days = list(Site(lost=0.6, rate=0.3, pool={"lines": {"h1": {}, "h2": {}}, "window": "1d"}).run(0, 14))
    assert "best" not in {record["verdicts"][0]["status"] for record in days}
    (verdict,), weights = days[-1]["verdicts"], [line["weight"] for line in days[-1]["lines"]]
    assert (verdict["reason"], weights[1] > weights[0], days[-1]["lift"]["verdict"]) == ("lost_impressions", True, None)
    assert [(loss["line"], loss["share"]) for loss in verdict["losses"]] == [("h2", pytest.approx(0.42, abs=0.1))]


@pytest.mark.parametrize(("pages", "wins", "said"), [(235, 125, ("leaning", "maybe_lost")), (250, 137, ("best", None))])
def test_a_lead_that_a_small_loss_would_explain_is_no_win(pages, wins, said):
    batch = logged([[250, pages]] * 30)
    rewards = np.tile(np.r_[np.arange(250) < 125, np.arange(pages) < wins], 30)
    (verdict,) = learned(replace(batch, reward=1.0 * rewards)).weights_record()["verdicts"]
    assert (verdict["status"], verdict.get("reason"), verdict["lines"]) == (*said, ["l001"])


def test_moving_traffic_lag_contexts_limits_and_returning_visitors_raise_no_alarm_and_hide_no_loss():
    days = list(messy(daily=1_000).run(0, 12))
    assert not any(map(faults, days))
    assert days[-1]["verdicts"][0]["status"] == "by_context"
    assert [loss["line"] for loss in losses(list(messy(daily=1_000, lost=0.7).run(0, 3))[-1])] == ["h2"]


def test_those_who_come_back_for_a_good_line_are_not_counted_again():
    sampler = Sampler(Pipeline(CONFIG).snapshot("landing"))
    pages = [sampler.draw(at) for at in range(600)]
    events = [page.impression(START) for page in pages]
    events += [page.impression(START + hour * 3_600_000) for hour in (2, 4, 6) for page in pages if "h1" in page.lines]
    for grace in ("1s", "3d"):
        assert not faults(after(events, window="1h", grace=grace, revisit="0s"))


def test_lines_that_some_visitors_are_sure_to_get_have_lost_nothing():
    sampler = Sampler(Pipeline(CONFIG).snapshot("landing"))
    pages = (sampler.draw(at, eligible=None if at % 3 else ["h1", "h2", "p1", "p2"]) for at in range(6_000))
    assert not faults(after([page.impression(START + at * 10_000) for at, page in enumerate(pages)]))


def test_only_its_own_slot_is_withheld_until_the_days_are_excluded_or_the_line_is_retired(lossy):
    record = after(lossy)
    assert [verdict.get("reason") for verdict in record["verdicts"]] == ["lost_impressions", None]
    assert losses(record) == [
        {"line": "h2", "share": pytest.approx(0.5, abs=0.1), "since": "2026-03-01", "until": "2026-03-01"}
    ]
    assert losses(after(lossy[::-1], shards=3)) == losses(after(lossy, window="1h", grace="1s")) == losses(record)
    assert not losses(after(lossy, exclude=["2026-03-01"]))
    assert not losses(after(lossy, lines={"h2": {"retired": True}}))


def test_history_without_propensities_is_learned_and_not_judged(lossy):
    record = after([event | {"propensities": None} for event in lossy])
    assert (losses(record), record["running"]["windows"]) == ([], [len(lossy)])


@pytest.mark.parametrize("junk", [[0.5], [0.5, 2, 0.5], "a|b|c", [1e-9] * 3])
def test_impossible_propensities_prove_nothing_and_are_named(lossy, junk):
    wins = [{"type": "outcome", "time": START, "visitor": each["visitor"]} for each in lossy if "h1" in each["lines"]]
    record = after([event | {"propensities": junk} for event in lossy] + wins, window="1h")
    assert [(each["status"], each["reason"]) for each in record["verdicts"]] == [("too_early", "propensities")] * 2


def test_propensities_are_read_from_a_vendors_events_and_from_a_table(lossy, tmp_path):
    (config := tmp_path / "settings.toml").write_text('events.outcomes = ["Saved"]')
    lossy = [each | {key: each[key][:1] for key in ("lines", "propensities")} for each in lossy]
    track = {"type": "track", "event": "Copy Shown", "timestamp": START}
    rows = [f"impression,{START},landing,{e['visitor']},{e['lines'][0]},{e['propensities'][0]}" for e in lossy]
    files = {
        "native": ("a.csv", ["type,time,pool,visitor,lines,propensities", *rows]),
        "segment": ("b.jsonl", [json.dumps(track | {"anonymousId": e["visitor"], "properties": e}) for e in lossy]),
    }
    for format, (name, lines) in files.items():
        (tmp_path / name).write_text("\n".join(lines))
        told = run_expecting(
            "replay", tmp_path / name, "--as-of", "2026-03-02", "--format", format, "--config", config
        ).output
        assert "impressions of “h2” are missing" in " ".join(told.split())


def logged(counts, first_day=0, odds=None):
    """`counts` has a row of each line's pages for each day. The lines were drawn evenly, unless `odds` differ."""
    counts = np.array(counts)
    day, line = np.divmod(np.arange(counts.size).repeat(counts.ravel()), counts.shape[1])
    odds = np.full(counts.shape[1], 1 / counts.shape[1]) if odds is None else np.array(odds)
    return replace(observed(line, 0, first_day + day), propensities=odds[line, None])


def test_a_loss_that_began_late_is_dated_and_stands_until_it_is_surely_mended():
    model = learned(logged([[500, 500]] * 20 + [[350, 500]] * 3))
    assert losses(model.weights_record()) == [
        {"line": "l000", "share": 0.3, "since": date_of(20), "until": date_of(22)}
    ]
    model.learn(logged([[50, 50]], 23))
    assert losses(model.weights_record())
    model.learn(logged([[500, 500]] * 3, 24))
    assert not losses(model.weights_record())


def test_a_loss_of_one_in_a_hundred_is_let_pass_at_any_traffic():
    assert not losses(learned(logged([[990_000, 1_000_000]])).weights_record())


@pytest.mark.parametrize("daily", [(9, 1), (250, 250), (2_000, 10, 10, 1)])
def test_a_healthy_pool_seldom_has_an_alarm(daily):
    rng, odds = np.random.default_rng(0), np.divide(daily, sum(daily))
    quarters = (learned(logged(rng.multinomial(sum(daily), odds, 90), odds=odds)).weights_record() for _ in range(40))
    assert not any(map(faults, quarters))


@pytest.mark.parametrize("hours", [1, 14])
def test_a_line_that_joins_in_the_course_of_a_day_has_lost_nothing(hours):
    model = learned(logged([[2_000, 2_000]]), lines={"l000": {}, "l001": {}})
    model.clear_open(FIRST_DAY + hours * HOUR)
    model.configure(settings(lines={"l000": {}, "l001": {}, "l002": {}}))
    model.learn(logged([[1_000] * 3], hours / 24 + 0.001))
    assert not losses(model.weights_record())


@pytest.mark.parametrize("cached_ms", [HOUR, DAY, 99 * DAY])
def test_a_cached_page_is_named_as_that(cached_ms):
    (verdict,) = list(Site(cached_ms=cached_ms, daily=1_000).run(0, 5))[-1]["verdicts"]
    assert (verdict["reason"], verdict.get("losses")) == ("cached", None)
