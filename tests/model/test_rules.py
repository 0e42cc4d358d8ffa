"""Each rule of the verdicts, on evidence that was made to call for it."""

from dataclasses import replace

import numpy as np
import pytest

from stream_app.times import DAY
from tests.benchmarks.verdicts import FIGURES, Case, run
from tests.model.test_verdicts import exactly, slot, verdict_of
from tests.model.traffic import DEVICES, START, column, conversions, ids, learned, observed

TICKETS = {"watch": {"tickets": {"reward": "any", "better": "lower"}}, "control": ["l000"]}


def running(model, day):
    """An open window tells the pool that more are coming."""
    model.clear_open(START + day * DAY)
    model.learn_open(observed([0], 0, day - 0.5, names=ids(1)))
    return model


def said(model, *keys):
    verdict = verdict_of(model)
    return tuple(verdict.get(key) for key in ("status", *keys))


def share_of(model, line):
    return model.weights_record()["policy"]["shares"][line]


def test_a_weekends_winner_is_not_named_and_the_weeks_is():
    rng = np.random.default_rng(0)
    model = learned(conversions(rng, [0.08, 0.12], 5_000, days=2), **slot(2))
    assert said(running(model, 16), "reason", "lines") == ("leaning", "week", ["l001"])
    assert share_of(model, 0) >= 0.1
    model.learn(conversions(rng, [0.13, 0.09], 15_000, days=6, first_day=2))
    assert said(running(model, 22), "lines") == ("best", ["l000"])


def test_one_send_needs_no_week():
    model = learned(exactly((400, 600), 5_000, 0), **slot(2))
    model.clear_open(START + 15 * DAY)
    assert said(model, "lines") == ("best", ["l001"])


def test_a_lead_that_is_nearly_sure_but_unproved_is_leaning_and_not_equal():
    """The counts are those of the Cookie Cats trial's retention after seven days."""
    rewards = np.r_[np.arange(44_700) < 8_502, np.arange(45_489) < 8_279]
    verdict = verdict_of(learned(observed(np.repeat([0, 1], [44_700, 45_489]), rewards), **slot(2)))
    assert (verdict["status"], verdict["lines"]) == ("leaning", ["l000"]) and verdict["chance"] > 0.99


def test_a_lead_that_wears_off_is_said_to_be_fading():
    rng = np.random.default_rng(1)
    weeks = [conversions(rng, [0.1, rate], 20_000, 7, 7 * at) for at, rate in enumerate([0.15, 0.13, 0.11, 0.1, 0.1])]
    assert said(running(learned(*weeks[:1], **slot(2)), 21), "reason") == ("best", None)
    status, reason = said(running(learned(*weeks, **slot(2)), 49), "reason")
    assert status != "best" or reason == "fading"


def test_one_of_several_good_lines_is_better_than_the_control_though_none_is_best():
    batch = conversions(np.random.default_rng(2), [0.05] * 6 + [0.08] * 4, 40_000, days=14)
    status, [line] = said(learned(batch, **slot(10, control=["l000"])), "lines")
    assert status == "better" and line in ids(10)[6:]


def test_the_luckiest_of_many_equal_lines_is_seldom_better_than_the_control():
    batches = (conversions(np.random.default_rng(seed), [0.05] * 30, 30_000, days=14) for seed in range(20))
    assert sum(said(learned(each, **slot(30, control=["l000"])))[0] in ("better", "best") for each in batches) <= 1


def test_lines_that_never_compete_have_verdicts_of_their_own():
    rng = np.random.default_rng(3)
    language, is_second = rng.integers(2, size=(2, 16_000))
    reward = rng.random(16_000) < np.array([0.03, 0.2])[language] * (1 + is_second)
    batch = observed(2 * language + is_second, reward, 14 * rng.random(16_000))
    batch = replace(batch, eligible=language, eligible_sets=[ids(4)[:2], ids(4)[2:]])
    record = learned(batch, **slot(4)).weights_record()
    assert [(each["status"], each["lines"], each["among"]) for each in record["verdicts"]] == [
        ("best", ["l001"], ids(4)[:2]),
        ("best", ["l003"], ids(4)[2:]),
    ]
    assert column(record, "mean") == pytest.approx([0.03, 0.06, 0.2, 0.4], abs=0.015)


def test_no_traffic_is_spent_on_lines_that_no_longer_meet():
    rng = np.random.default_rng(3)
    first, second = conversions(rng, [0.1, 0.12], 3_000, days=14), conversions(rng, [0.1, 0.2], 9_000, 14, 14)
    first = replace(first, eligible=np.zeros(3_000, int), eligible_sets=[ids(2)])
    second = replace(second, line_ids=ids(4)[2:], eligible=np.zeros(9_000, int), eligible_sets=[ids(4)[2:]])
    assert column(learned(first, **slot(4)).weights_record(), "least_share")[0] > 0.05
    assert not column(learned(first, second, **slot(4)).weights_record(), "least_share")[:2].any()


@pytest.mark.parametrize(
    ("tickets", "count", "harms", "unsettled"),
    [
        ((0.015, 0.02), 4_000, None, ["tickets"]),
        ((0.015, 0.03), 20_000, ["tickets"], None),
        ((0.1, 0.1), 20_000, None, None),
    ],
)
def test_a_guardrail_is_harmed_unsettled_or_safe(tickets, count, harms, unsettled):
    rng = np.random.default_rng(4)
    batch = conversions(rng, [0.1, 0.17], count, days=14)
    watch = 1.0 * (rng.random((count, 1)) < np.array(tickets)[batch.lines])
    model = learned(replace(batch, watch=watch), **slot(2, **TICKETS))
    assert said(model, "harms", "unsettled") == ("best", harms, unsettled)
    assert (share_of(model, 0) > 0.1) == bool(unsettled)


def test_a_harm_is_named_though_its_line_does_not_lead():
    batch = exactly((42, 40), 4_000, 0)
    watch = 1.0 * (np.random.default_rng(6).random((8_000, 1)) < np.array([0.01, 0.06])[batch.lines])
    verdict = verdict_of(learned(replace(batch, watch=watch), **slot(2, **TICKETS)))
    assert (verdict["lines"], verdict.get("harms")) == (["l000"], None)
    assert [(each["status"], each["line"]) for each in verdict["guardrails"]] == [("harmed", "l001")]


def test_a_guardrail_that_is_out_of_reach_does_not_keep_the_split_even():
    rng = np.random.default_rng(7)
    batch = conversions(rng, [0.1, 0.2], 3_000, days=30)
    model = learned(replace(batch, watch=1.0 * (rng.random((3_000, 1)) < 0.002)), **slot(2, aim="decide", **TICKETS))
    assert said(model, "unsettled") == ("best", ["tickets"]) and share_of(model, 0) < 0.1


def test_one_good_line_is_proved_better_in_a_slot_with_two_places():
    case = Case([[0, 0, 0.04, 0]], daily=400, days=45, look_every=3, delay=1, pick=2, base=0.01)
    runs = [dict(zip(FIGURES, run(case, seed), strict=True)) for seed in range(3)]
    assert all(each["better"] and each["regret"] < 0.5 for each in runs)


def test_a_harm_by_one_contexts_winner_is_named():
    rng = np.random.default_rng(5)
    device, line = rng.integers(2, size=(2, 16_000))
    reward = rng.random(16_000) < np.where(device == line, 0.16, 0.08)
    watch = 1.0 * (rng.random(16_000) < np.array([0.02, 0.12])[line])[:, None]
    batch = replace(observed(line, reward, 14 * rng.random(16_000), context=device), watch=watch)
    assert said(learned(batch, **slot(2, context=DEVICES, **TICKETS)), "harms") == ("by_context", ["tickets"])


@pytest.mark.parametrize(("count", "size"), [(12, 50), (1, 25), (20, 12)])
def test_piles_from_retry_loops_or_a_shared_id_do_not_move_the_weights(count, size):
    batch = conversions(np.random.default_rng(8), [0.1, 0.05], 6_000, days=14)
    in_loop = np.isin(np.arange(6_000), np.flatnonzero(batch.lines == 1)[:count])
    batch = replace(batch, reward=np.where(in_loop, size, batch.reward), repetitive=in_loop.astype(np.uint16))
    record = learned(batch, **slot(2)).weights_record()
    assert record["outliers"] == count and column(record)[0] == pytest.approx(0.025, abs=0.008)


def test_ids_that_came_once_are_not_served_beside_a_young_pools_real_lines():
    record = learned(observed([0, 1] * 15 + [*range(2, 52)], 0)).weights_record()
    assert sum(record["policy"]["shares"][:2]) == 1


def test_a_pool_that_decides_splits_evenly_until_it_has():
    undecided, decided = exactly((200, 235), 2_000, 0), exactly((400, 600), 4_000, 0)
    assert share_of(learned(undecided, **slot(2)), 0) < 0.25
    assert share_of(learned(undecided, **slot(2, aim="decide")), 0) == pytest.approx(0.5, abs=0.01)
    assert share_of(learned(decided, **slot(2, aim="decide")), 0) < 0.05


def test_a_healthy_pool_with_few_conversions_is_only_too_early():
    for seed, rate in enumerate([0.003, 0.01, 0.03]):
        batch = conversions(np.random.default_rng(seed), [rate] * 3, 2_000, days=20)
        assert said(running(learned(batch, **slot(3)), 34), "reason")[1] is None
