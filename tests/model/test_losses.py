import json
from datetime import date

import numpy as np
import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.model import saved
from stream_app.model.losses import Twins
from stream_app.times import DAY
from tests.client.node import node
from tests.client.records import changed, record_of
from tests.commands import run_expecting
from tests.lossy import SLOTS, START, Site, losses, messy

NOTHING = np.zeros(0, int)
CONFIG = {"pools": {"landing": {"slots": SLOTS}}}


def after(events, shards=1, **pool):
    pipeline = Pipeline({"pools": {"landing": {"slots": SLOTS, **pool}}}, shards=shards)
    pipeline.feed(events)
    pipeline.advance(START + DAY)
    assert pipeline.account()["rejected"] == 0
    return pipeline.snapshot("landing")


@pytest.fixture(scope="module")
def lossy():
    """Half of the pages with h2 are not logged."""
    sampler = Sampler(Pipeline(CONFIG).snapshot("landing"))
    pages = [sampler.draw(at) for at in range(2_000)]
    return [page.impression(START) for at, page in enumerate(pages) if at % 2 or "h2" not in page.lines]


def test_a_line_that_loses_its_bounces_is_named_and_does_not_win():
    days = list(Site(lost=0.6, rate=0.3, pool={"lines": {"h1": {}, "h2": {}}, "window": "1d"}).run(0, 10))
    assert "best" not in {record["verdicts"][0]["status"] for record in days}
    (verdict,), weights = days[-1]["verdicts"], [line["weight"] for line in days[-1]["lines"]]
    assert (verdict["reason"], weights[1] > weights[0], days[-1]["lift"]["verdict"]) == ("lost_impressions", True, None)
    assert [(loss["line"], loss["share"]) for loss in verdict["losses"]] == [("h2", pytest.approx(0.42, abs=0.1))]


def test_a_lead_that_a_likely_loss_would_explain_is_not_yet_a_win():
    days = Site(lost=0.4, rate=0.3, pool={"lines": {"h1": {}, "h2": {}}, "window": "1d"}).run(0, 10)
    seen = {(verdict["status"], verdict.get("reason")) for record in days for verdict in record["verdicts"]}
    assert ("leaning", "maybe_lost") in seen
    assert ("best", None) not in seen


def test_moving_traffic_lag_contexts_limits_and_returning_visitors_raise_no_alarm_and_hide_no_loss():
    days = list(messy(daily=1_000).run(0, 12))
    assert not any(map(losses, days))
    assert days[-1]["verdicts"][0]["status"] == "by_context"
    assert [loss["line"] for loss in losses(list(messy(daily=1_000, lost=0.7).run(0, 3))[-1])] == ["h2"]


def test_those_who_come_back_for_a_good_line_are_not_counted_again():
    sampler = Sampler(Pipeline(CONFIG).snapshot("landing"))
    pages = [sampler.draw(at) for at in range(600)]
    events = [page.impression(START) for page in pages]
    events += [page.impression(START + hour * 3_600_000) for hour in (2, 4, 6) for page in pages if "h1" in page.lines]
    for grace in ("1s", "3d"):
        assert not losses(after(events, window="1h", grace=grace, revisit="0s"))


def test_only_its_own_slot_is_withheld_until_the_days_are_excluded_or_the_line_is_retired(lossy):
    record = after(lossy)
    assert [verdict.get("reason") for verdict in record["verdicts"]] == ["lost_impressions", None]
    assert losses(record) == [
        {"line": "h2", "share": pytest.approx(0.5, abs=0.1), "since": "2026-03-01", "until": "2026-03-01"}
    ]
    assert losses(after(lossy[::-1], shards=3)) == losses(after(lossy, window="1h", grace="1s")) == losses(record)
    assert not losses(after(lossy, exclude=["2026-03-01"]))
    assert not losses(after(lossy, lines={"h2": {"retired": True}}))


@pytest.mark.parametrize(
    "twin", [None, 7, np.arange(2), "{", {"a": 1}, [["h1"]], [None], ["h1"] * 65, ["\ud800", "x" * 999, "h9"]]
)
def test_history_without_a_usable_twin_is_learned_and_not_judged(lossy, twin):
    assert not losses(after([event | {"twin": twin} for event in lossy]))


def test_twins_are_read_from_a_vendors_events_and_from_a_table(lossy, tmp_path):
    (config := tmp_path / "settings.toml").write_text('events.outcomes = ["Saved"]')
    track = {"type": "track", "event": "Copy Shown", "timestamp": START}
    rows = [f"impression,{START},landing,{each['visitor']},{each['lines'][0]},{each['twin'][0]}" for each in lossy]
    files = {
        "native": ("a.csv", ["type,time,pool,visitor,lines,twin", *rows]),
        "segment": ("b.jsonl", [json.dumps(track | {"anonymousId": e["visitor"], "properties": e}) for e in lossy]),
    }
    for format, (name, lines) in files.items():
        (tmp_path / name).write_text("\n".join(lines))
        told = run_expecting(
            "replay", tmp_path / name, "--as-of", "2026-03-02", "--format", format, "--config", config
        ).output
        assert "impressions of “h2” are missing" in " ".join(told.split())


def test_the_javascript_clients_twins_are_fair():
    deck = Sampler(changed(record_of(slots=SLOTS), h1={"score": 1, "spread": 1}, h2={"score": 0, "spread": 1})).deck()
    program = """
    const sampler = await follow({ url: "", pool: "", fallback: input.deck });
    const pages = Array.from({ length: 20000 }, (_, at) => sampler.draw(`v${at}`));
    return [pages.map((page) => page.impression), sampler.draw("v0", { keep: pages[0].token }).impression];
    """
    drawn, kept = node(program, deck=deck)
    events = [event | {"time": START, "pool": "landing"} for event in drawn]
    assert "twin" not in kept
    assert not losses(after(events))
    some = [event for at, event in enumerate(events) if at % 5 or "h2" not in event["lines"]]
    assert [loss["line"] for loss in losses(after(some))] == ["h2"]


def test_a_loss_that_began_late_is_dated_and_stays_after_it_is_mended():
    twins = Twins({day: {"a": (350 if 200 <= day < 203 else 500, 500)} for day in range(300)})
    (loss,) = saved.decode(saved.encode(saved.State(twins=twins))).twins.losses(["a", "b"], NOTHING)
    assert (loss.line, loss.share, loss.since, loss.until) == ("a", 0.3, date(1970, 7, 20), date(1970, 7, 22))
    assert not twins.losses(["a", "b"], np.arange(200, 203))


def test_a_shortfall_casts_doubt_only_if_it_is_near_the_lead_and_rests_on_enough_twins():
    counts = [(950, 1_000), (980, 1_000), (5, 10), (0, 0)]
    assert [Twins({0: {"a": each}}).suggest("a", 0.1, NOTHING) for each in counts] == [True, False, False, False]


def test_a_loss_of_one_in_a_hundred_is_let_pass_at_any_traffic():
    assert not Twins({0: {"a": (99_000_000, 100_000_000)}}).losses(["a"], NOTHING)
