from dataclasses import replace

import numpy as np
import pytest

from stream_app.client import Sampler
from stream_app.model.pool import PoolModel
from stream_app.times import DAY, MINUTE
from tests.model.early.stories import POOL, as_of, early, model_on, record_on, stories
from tests.model.traffic import (
    DEVICES,
    START,
    assert_same,
    column,
    date_of,
    ids,
    learned,
    observed,
    pages_of,
    settings,
    snapshot_of,
    taken,
)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def shares(model, **options):
    return list(Sampler(snapshot_of(model)).probabilities(**options).values())


def test_the_first_day_moves_traffic_and_nothing_that_is_about_the_reward(rng):
    model = model_on(1, stories(rng, [0.1, 0.2, 0.1], 0.4, 3_000, days=1))
    record = model.weights_record()
    assert shares(model)[1] > 0.7
    low, high = record["lines"][1]["early"]["interval"]
    assert low < 0.5 < high < 1.2
    assert record["early"]["open"] == 3_000
    assert [(line["weight"], line["interval"]) for line in record["lines"]] == [(0, None)] * 3
    assert (record["verdicts"][0]["status"], record["verdicts"][0]["lines"]) == ("leaning", ["l001"])


def test_only_the_samplers_figures_depend_on_learn_early(rng):
    batch = stories(rng, [0.1, 0.2, 0.1], 0.4, 20_000, days=30, holdout=rng.random(20_000) < 0.2)
    steered, late = (record_on(30, batch, learn_early=each) for each in (True, False))
    assert not late.get("early")
    assert not any(line.get("early") for line in late["lines"])
    assert (column(steered, "spread") < column(late, "spread")).all()
    for key in ("weight", "interval", "p_best"):
        assert (column(steered, key) == column(late, key)).all()
    assert (steered["lift"], steered["verdicts"]) == (late["lift"], late["verdicts"])


@pytest.mark.parametrize("age, step", [(MINUTE, 0), (DAY + MINUTE, 1), (5 * DAY, 5), (13 * DAY, 13)])
def test_one_event_moves_the_score_at_once_at_any_age(age, step):
    batch, activity = observed(np.arange(200) % 2, 0), np.zeros(200, np.uint32)
    activity[:4] = 1
    scores = []
    for bit in (0, 1):
        activity[11] = bit << step
        scores.append(column(record_on(age / DAY, replace(batch, activity=activity)), "score"))
    assert scores[1][1] - scores[1][0] > scores[0][1] - scores[0][0] + 1e-4


def test_a_line_whose_visitors_have_only_just_come_is_not_held_to_blame(rng):
    """Sign-ups take up to six hours, and the second line has had most of the last hour."""
    hours = np.append(rng.uniform(0, 23, 8_000), rng.uniform(23, 24, 8_000))
    lines = rng.random(16_000) < np.where(hours > 23, 0.9, 0.1)
    signed_up = (rng.random(16_000) < 0.3) & (hours + rng.uniform(0, 6, 16_000) < 24)
    batch = replace(observed(lines, 0, hours / 24), activity=signed_up.astype(np.uint32), signed_up=signed_up)
    assert abs(early(record_on(1, batch), "first_sign")).max() < 0.1


def test_a_line_that_had_the_good_hours_gets_no_credit_for_them(rng):
    batch = stories(rng, [0, 0], 0, 40_000, days=1)
    evening = batch.time % DAY >= DAY * 3 // 4
    lines = rng.random(40_000) < 0.2 + 0.6 * evening
    batch = replace(stories(rng, 0.1 + 0.1 * evening, 0.4, 40_000, days=1, lines=lines), time=batch.time)
    for day in (3, 30):
        assert abs(early(record_on(day, batch), "first_sign")).max() < 0.05


def test_without_signs_the_scores_are_those_of_the_rewards(rng):
    batch = stories(rng, [0.1, 0.2, 0.1], 0.4, 5_000, days=10)
    silent = replace(batch, activity=np.zeros(5_000, np.uint32), signed_up=np.zeros(5_000, bool))
    steered, late = (learned(silent, **POOL, learn_early=each).weights_record() for each in (True, False))
    for key in ("score", "spread"):
        assert column(steered, key) == pytest.approx(column(late, key), rel=0.05)


def test_sign_ups_tell_where_every_visitor_has_an_outcome_at_once(rng):
    batch = stories(rng, [0.1, 0.2, 0.1], 0.4, 3_000, days=1)
    model = model_on(1, replace(batch, activity=batch.activity | 1))
    assert shares(model)[1] > 0.7
    assert model.weights_record()["early"]["first_sign"] == "sign_up"


def test_the_reward_so_far_tells_where_the_signs_do_not(rng):
    lines = rng.integers(2, size=6_000)
    batch = observed(lines, rng.random(6_000) < 0.05 + 0.05 * lines, 2 * rng.random(6_000))
    model = PoolModel(settings())
    model.clear_open(START + 2 * DAY)
    model.learn_open(replace(batch, activity=np.ones(6_000, np.uint32)))
    assert shares(model)[1] > 0.7


def test_signs_count_against_a_line_where_rewards_are_costs(rng):
    batch = stories(rng, [0.1, 0.2], 0.4, 6_000, days=10)
    record = record_on(10, replace(batch, reward=-5 * batch.reward), reward="sum")
    assert column(record, "score").argmax() == early(record).argmax() == 0


def test_a_new_line_is_judged_long_before_its_windows_close(rng):
    old, new = stories(rng, [0.1, 0.13], 0.4, 30_000, days=40), stories(rng, [0.1, 0.13, 0.25], 0.4, 3_000, 1, 40)
    assert shares(model_on(41, old, new))[2] > 0.6
    poor = stories(rng, [0.1, 0.13, 0.04], 0.4, 3_000, 1, 40)
    assert shares(model_on(41, old, poor))[2] < 0.2


def test_a_new_line_that_wins_sign_ups_is_distrusted_where_those_have_misled(rng):
    signing_up, staying = [0.08, 0.1, 0.13, 0.16, 0.2], [0.6, 0.4, 0.25, 0.16, 0.1]
    new = stories(rng, [*signing_up, 0.25], [*staying, 0.07], 6_000, 0.5, 40)
    assert early(record_on(40.5, stories(rng, signing_up, staying, 100_000, days=40), new))[-1] < 0
    assert early(record_on(40.5, stories(rng, signing_up, 0.3, 100_000, days=40), new))[-1] > 0.3


def test_contexts_with_opposed_tastes_are_steered_apart(rng):
    lines, context = rng.integers(2, size=(2, 6_000))
    batch = stories(rng, np.where(lines == context, 0.2, 0.1), 0.4, 6_000, days=2, lines=lines, context=context)
    for day in (2, 20):
        model = model_on(day, batch, context=DEVICES)
        assert (
            shares(model, context={"device": "mobile"})[0] > 0.7 > 0.3 > shares(model, context={"device": "desktop"})[0]
        )
    assert record_on(2, batch, context=DEVICES)["verdicts"][0]["status"] == "too_early"


def test_a_context_that_signs_up_more_is_no_credit_to_its_lines(rng):
    context = rng.integers(2, size=20_000)
    lines = rng.random(20_000) < 0.1 + 0.8 * context
    batch = stories(rng, 0.05 + 0.2 * context, 0.4, 20_000, days=2, lines=lines, context=context)
    record = record_on(2, batch, context=DEVICES)
    assert abs(early(record)).max() < 0.08
    assert not record["segments"]


def test_an_offer_for_warm_visitors_is_compared_among_those(rng):
    warm = rng.random(20_000) < 0.3
    lines = rng.integers(2 + warm)
    batch = stories(rng, np.where(warm, 0.3, 0.05) * np.where(lines == 2, 0.7, 1), 0.4, 20_000, days=2, lines=lines)
    batch = replace(batch, eligible=1 * warm, eligible_sets=[tuple(ids(2)), tuple(ids(3))])
    assert early(record_on(2, batch)).argmin() == 2


def test_lines_that_appear_together_are_told_apart(rng):
    headline = rng.integers(2, size=30_000)
    button = np.where(rng.random(30_000) < 0.8, headline, 1 - headline)
    batch = stories(rng, 0.1 + 0.1 * headline, 0.4, 30_000, days=2, lines=np.c_[headline, 2 + button])
    slots = {"headline": {"lines": ids(4)[:2]}, "button": {"lines": ids(4)[2:]}}
    assert early(record_on(2, batch, slots=slots), "first_sign") == pytest.approx([-1 / 3, 1 / 3, 0, 0], abs=0.05)


def test_a_thousand_lines_are_steered_too(rng):
    pages = pages_of(rng, 3_000, 1_000, 20).repeat(10, axis=0)
    batch = stories(rng, 0.1 + 0.3 * (pages == 7).any(axis=1), 0.4, 30_000, days=2, lines=pages)
    assert column(record_on(2, batch), "score").argmax() == 7


@pytest.mark.parametrize("day", [10, 30])
def test_one_wild_order_steers_nothing(rng, day):
    batch = stories(rng, [0.1, 0.15], 0.4, 10_000, days=2)
    reward = 9 * batch.reward
    reward[np.flatnonzero(reward * (batch.lines[:, 0] == 0))[0]] = 1e9
    wild, tame = (record_on(day, replace(batch, reward=each), reward="sum") for each in (reward, 9 * batch.reward))
    assert column(wild, "score") == pytest.approx(column(tame, "score"), rel=0.01)


@pytest.mark.parametrize("day", [5, 30])
def test_an_excluded_day_leaves_no_trace(rng, day):
    good, bad = stories(rng, [0.1, 0.15], 0.4, 5_000, days=3), stories(rng, [0.9, 0.1], 0.4, 2_000, 1, 3)
    without, excluded = record_on(day, good), record_on(day, good, bad, exclude=[date_of(3)])
    assert_same(excluded["early"], without["early"])
    assert column(excluded, "score") == pytest.approx(column(without, "score"))


def test_old_signs_do_not_hold_back_a_change(rng):
    before, after = stories(rng, [0.2, 0.1], 0.4, 100_000, days=60), stories(rng, [0.1, 0.2], 0.4, 40_000, 24, 60)
    assert shares(model_on(84, before, after))[1] > 0.7


def test_a_pool_with_a_long_past_and_no_signs_of_it_is_not_swayed_by_a_day(rng):
    past = replace(stories(rng, [0.1, 0.2], [0.5, 0.15], 60_000, days=30), activity=None, signed_up=None)
    today = stories(rng, [0.1, 0.2], [0.5, 0.15], 4_000, 1, 50)
    assert shares(model_on(51, today, model=learned(past, **POOL)))[0] > 0.7


@pytest.mark.parametrize("window", ["5s", "1h", "3d", "7d", "365d"])
def test_windows_of_any_length(rng, window):
    batch, length = stories(rng, [0.1, 0.2], 0.4, 5_000, days=1), settings(window=window).window
    batch = replace(batch, time=START + rng.integers(length, size=5_000))
    for ages in (0.5, 1.5):
        assert shares(model_on(ages * length / DAY, batch, window=window, after="0s"))[1] > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_order_batches_and_restarts_change_nothing(seed):
    rng = np.random.default_rng(seed)
    pages, context = pages_of(rng, 8_000, 9, 6), rng.integers(3, size=8_000)
    pages[np.arange(6) >= rng.choice([1, 2, 6], (8_000, 1))] = -1
    chance = 0.1 + 0.3 * (pages == context[:, None]).any(axis=1)
    batch = stories(rng, chance, 0.4, 8_000, days=130, lines=pages, context=context)
    batch = replace(batch, reward=batch.reward * rng.lognormal(0, 1, 8_000))
    table = POOL | {"reward": "sum", "context": DEVICES}
    whole = record_on(130, batch, **table)
    assert whole["segments"]

    model, (closed, running) = PoolModel(settings(**table)), as_of(batch, START + 130 * DAY)
    model.clear_open(START + 100 * DAY)
    model.learn_open(as_of(batch, START + 100 * DAY)[1])
    model.clear_open(START + 130 * DAY)
    for part in rng.permutation(12):
        learn, some = (model.learn, closed) if part % 2 else (model.learn_open, running)
        learn(taken(some, slice(part // 2, None, 6)))
        model = PoolModel.restore(settings(**table), model.save())
    assert_same(model.weights_record(), whole, 1e-6)


def test_a_window_that_closes_is_neither_missed_nor_counted_twice(rng):
    batch = stories(rng, [0.1, 0.2], 0.4, 8_000, days=30)
    settling, closed = (record_on(30, batch, grace=grace) for grace in (9 * DAY, 0))
    assert closed["observations"] > settling["observations"]
    assert_same(closed["early"], settling["early"])
    for key in ("score", "spread"):
        assert column(closed, key) == pytest.approx(column(settling, key), rel=1e-6)


def test_a_line_that_is_displaced_lends_its_signs_to_none(rng):
    table = POOL | {"context": {"place": [str(each) for each in range(250)]}}
    lines = np.append(np.arange(79).repeat(25), [79] * 10)
    model = learned(stories(rng, np.where(lines == 79, 1, 0.1), 1, len(lines), days=1, lines=lines), **table)
    model.learn(stories(rng, 0, 0, 25, days=1, lines=np.zeros(25, int), names=["newcomer"]))
    last = model.weights_record()["lines"][-1]
    assert last["id"] == "newcomer"
    assert last["early"]["first_sign"] < 0


def test_signs_that_are_only_noise_do_not_hide_the_reward(rng):
    lines = rng.integers(8, size=20_000)
    batch = observed(lines, rng.random(20_000) < 0.05 + 0.02 * (lines == 3), 5 * rng.random(20_000))
    batch = replace(batch, activity=rng.integers(1 << 14, size=20_000, dtype=np.uint32))
    steered, late = (column(learned(batch, learn_early=each).weights_record(), "score") for each in (True, False))
    assert steered[3] > 0.7 * late[3] > 0


def test_sign_ups_that_the_lines_do_not_move_leave_the_rewards_their_say():
    def boldness(batch, **table):
        record = record_on(30, batch, **table)
        return column(record, "score").std() / column(record, "spread").mean()

    staying = np.linspace(0.2, 0.4, 6)
    batches = [stories(np.random.default_rng(seed), [0.1] * 6, staying, 6_000, days=16) for seed in range(10)]
    assert np.mean([boldness(each) / boldness(each, learn_early=False) for each in batches]) > 0.9


def test_a_reward_that_adds_up_is_followed_through_all_of_its_days(rng):
    """The first line sells more in all, and the second more in the last week."""
    lines, late = rng.integers(2, size=40_000), rng.random(40_000)
    buys = rng.random(40_000) < np.where(lines, 0.08, 0.1)
    activity = (buys << np.where(late < np.where(lines, 0.3, 0.1), 8, 0)).astype(np.uint32)
    model = PoolModel(settings())
    model.clear_open(START + 13 * DAY)
    model.learn_open(replace(observed(lines, buys, 2 * rng.random(40_000)), activity=activity))
    assert early(model.weights_record()) == pytest.approx([1 / 9, -1 / 9], abs=0.04)


def test_the_traffic_for_a_verdict_goes_to_the_closest_rival_first(rng):
    record = record_on(24, stories(rng, [0.22, 0.22, 0.26, 0.3], 0.4, 6_000, days=10))
    least = column(record, "least_share")
    assert least[2] > 0.05 and least[:2].sum() < 0.002
