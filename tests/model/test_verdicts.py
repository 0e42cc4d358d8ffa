"""Verdicts are true however often one looks, they stay, and rivals get the traffic that they need."""

from dataclasses import replace

import numpy as np
import pytest

from stream_app.model.decisions.proof import Arms, Looks, log_ratio
from stream_app.model.priors import PRIORS
from tests.benchmarks.verdicts import CASES, FIGURES, Case, run
from tests.model.traffic import DEVICES, column, conversions, ids, learned, observed, pages_of, rewarded, settings


def slot(count, pick=1, **table):
    return {"slots": {"s": {"lines": ids(count), "pick": pick}}, **table}


def verdict_of(model):
    [verdict] = model.weights_record()["verdicts"]
    return verdict


def test_the_ratio_is_that_of_two_normal_densities():
    def density(x, variance):
        return np.exp(-(x**2) / variance / 2) / variance**0.5

    expected = density(0.2, 0.01 + 2 * PRIORS.usual_size**2) / density(0.2, 0.01)
    assert np.exp(log_ratio(np.array(0.2), np.array(100.0))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rate", "pages", "sigma"),
    [(0.1, (75, 75), 0), (0.02, (190, 10), 0), (0.003, (95, 5), 0), (0.5, (300, 300), 0), (0.1, (190, 10), 2)],
)
def test_daily_looks_at_equal_lines_seldom_prove_a_difference(rate, pages, sigma):
    rng, days, pairs, sizes = np.random.default_rng(0), 180, 1_000, np.array(pages, float)[:, None, None]
    sums, squares = np.zeros((2, 2, days * pairs))
    for arm, count in enumerate(pages):
        where = np.arange(days * pairs).repeat(rng.binomial(count, rate, days * pairs) if sigma else 1)
        amounts = rng.lognormal(0, sigma, len(where)) if sigma else rng.binomial(count, rate, len(where))
        sums[arm], squares[arm] = (np.bincount(where, x, days * pairs) for x in (amounts, amounts ** (1 + bool(sigma))))
    scale = rate * np.exp(sigma**2 / 2)
    sums, squares = sums.reshape(2, days, pairs) / scale, squares.reshape(2, days, pairs) / scale**2
    level = sums.sum(axis=0) / sum(pages)
    own = (squares - 2 * level * sums + sizes * level**2) / sizes**2
    variance = (squares.sum(axis=0) - sum(pages) * level**2) / (sum(pages) - 1)
    by_arm = (np.hstack(np.broadcast_to(x, sums.shape)) for x in (sizes, sizes, sums / sizes, own, variance))
    arms, one = Arms(np.arange(days), np.zeros(days, int), np.zeros(days, bool), *by_arm), np.arange(pairs)
    either = (Looks.of(arms, *each).log_ratio for each in ((one, pairs + one), (pairs + one, one)))
    ever = (np.maximum(*either) >= np.log(PRIORS.proof)).any(axis=0)
    assert (0.005 if rate * min(pages) > 5 else -1) < ever.mean() < 0.05


@pytest.mark.parametrize("name", ["two_equal", "skewed", "frozen_region", "lagging_region", "second_place_tied"])
def test_closed_loops_of_equal_lines_seldom_claim_anything(name):
    runs = [run(replace(CASES[name], days=60, look_every=3), seed) for seed in range(12)]
    assert sum(each[FIGURES.index("any false")] for each in runs) <= 1


def test_a_closed_loop_proves_each_slots_winner_and_never_takes_it_back():
    for seed in range(3):
        figures = dict(zip(FIGURES, run(Case([[0, 0.04]] * 3, daily=400, days=90, look_every=3), seed), strict=True))
        assert (figures["stands"], figures["withdrawn"], figures["false winner"]) == (True, False, False)


def test_a_starved_line_that_improves_comes_back():
    runs = [dict(zip(FIGURES, run(CASES["comeback"], seed), strict=True)) for seed in range(3)]
    assert [(each["starved"], each["stands"]) for each in runs] == [(False, True)] * 3


def exactly(wins, pages, day):
    """Two lines with these conversions out of so many pages each."""
    return observed(np.repeat([0, 1], pages), np.concatenate([np.arange(pages) < each for each in wins]), day)


def test_a_verdict_stays_on_evidence_that_would_not_have_brought_it():
    lead, level = exactly((400, 520), 4_000, 0), exactly((2_000, 2_050), 20_000, 1)
    assert verdict_of(learned(lead, level))["status"] == "best"
    assert verdict_of(learned(exactly((2_400, 2_570), 24_000, 0)))["status"] != "best"


def test_a_verdict_goes_when_the_evidence_turns():
    rng = np.random.default_rng(1)
    model = learned(conversions(rng, [0.1, 0.14], 200_000, days=200))
    assert (verdict_of(model)["status"], verdict_of(model)["lines"]) == ("best", ["l001"])
    model.learn(conversions(rng, [0.15, 0.1], 20_000, days=20, first_day=200))
    assert (verdict_of(model)["status"], verdict_of(model)["lines"]) == ("best", ["l000"])


def test_a_new_line_is_untried_then_a_challenger_and_then_perhaps_the_winner():
    rng = np.random.default_rng(2)
    model = learned(conversions(rng, [0.1, 0.15], 10_000, days=10), **slot(2))
    model.configure(settings(**slot(3)))
    verdict, line = verdict_of(model), model.weights_record()["lines"][2]
    assert (verdict["status"], verdict["lines"], verdict["untried"]) == ("best", ["l001"], ["l002"])
    assert line["tried"] is False and "mean" not in line
    model.learn(observed([1, 2] * 100, np.arange(200) < 31, day=11))
    verdict = verdict_of(model)
    assert (verdict["status"], verdict["lines"], verdict["challengers"]) == ("best", ["l001"], ["l002"])
    model.learn(conversions(rng, [0.1, 0.15, 0.22], 9_000, days=9, first_day=12))
    assert (verdict := verdict_of(model)).pop("proof")["ratio"] > PRIORS.proof
    assert verdict == {"slot": "s", "status": "best", "lines": ["l002"], "chance": 1}


def test_a_slot_that_picks_four_gets_a_verdict_on_the_set():
    rng = np.random.default_rng(3)
    pages = pages_of(rng, 40_000, 60, 4)
    batch = observed(pages, rng.random(40_000) < 0.1 + 0.1 * (pages < 4).sum(axis=1), 10 * rng.random(40_000))
    record = learned(batch, **slot(60, 4)).weights_record()
    assert (record["verdicts"][0]["status"], record["verdicts"][0]["lines"]) == ("best", ids(4))
    assert column(record, "p_picked").tolist() == [1] * 4 + [0] * 56


def test_lines_that_always_ran_together_get_no_verdict_of_their_own():
    rng = np.random.default_rng(4)
    page = rng.integers(2, size=100_000)
    batch = observed(np.c_[page, 2 + page], rng.random(100_000) < 0.1 + 0.03 * page, 20 * rng.random(100_000))
    slots = {"a": {"lines": ids(2)}, "b": {"lines": ids(4)[2:]}}
    record = learned(batch, slots=slots, control=["l000", "l002"]).weights_record()
    assert [(each["status"], each["reason"]) for each in record["verdicts"]] == [("too_early", "uncompared")] * 2
    assert record["best_page"]["interval"] == pytest.approx([0.027, 0.033], abs=0.004)


@pytest.mark.parametrize(("overlap", "reason"), [(0, "uncompared"), (0.02, None)])
def test_a_line_that_replaced_another_was_never_compared_with_it(overlap, reason):
    rng = np.random.default_rng(4)
    day = 28 * rng.random(6_000)
    lines = (day >= 14) ^ (rng.random(6_000) < overlap)
    verdict = verdict_of(learned(observed(lines, rng.random(6_000) < 0.05 + 0.15 * (day >= 14), day), **slot(2)))
    assert verdict["status"] != "best" and verdict.get("reason") == reason


def opposed(rng, count, rates):
    """`rates` are by device and line. Each device has mostly been shown its own best line, as a sampler would."""
    rates, device = np.array(rates), (rng.random(count) < 0.25).astype(int)
    line = np.where(rng.random(count) < 0.5, rates.argmax(axis=1)[device], rng.integers(rates.shape[1], size=count))
    return observed(line, rng.random(count) < rates[device, line], 20 * rng.random(count), context=device)


def test_contexts_that_want_different_lines_each_get_their_own():
    rates = np.array([[0.1] * 8, [0.2] * 8])
    rates[0, 2], rates[1, 5] = 0.15, 0.3
    record = learned(opposed(np.random.default_rng(5), 80_000, rates), **slot(8, context=DEVICES)).weights_record()
    assert record["verdicts"][0]["status"] == "by_context"
    assert record["verdicts"][0]["groups"] == [
        {"context": {"device": "mobile"}, "lines": ["l002"]},
        {"context": {"device": "desktop"}, "lines": ["l005"]},
    ]
    assert np.array([group["mean"] for group in record["by_context"]["groups"]]) == pytest.approx(rates, abs=0.02)
    assert column(record, "mean") == pytest.approx([0.75, 0.25] @ rates, abs=0.01)


def test_no_winner_is_named_for_all_while_a_context_seems_to_disagree():
    rng = np.random.default_rng(7)
    mobile, desktop = conversions(rng, [0.15, 0.1], 30_000, 10), conversions(rng, [0.1, 0.15], 800, 10)
    desktop.context[:] = 1
    verdict = verdict_of(learned(mobile, desktop, context=DEVICES))
    assert (verdict["status"], verdict["reason"]) == ("leaning", "context")


def test_a_pin_that_keeps_the_winner_off_the_page_is_named_and_changes_no_figure():
    model = learned(conversions(np.random.default_rng(7), [0.1, 0.3], 5_000, 5), **slot(2))
    before = column(model.weights_record())
    model.configure(settings(**slot(2, lines={"l000": {"pinned": True}})))
    model.learn(conversions(np.random.default_rng(8), [0.1], 20_000, 20, first_day=5))
    assert (verdict_of(model)["status"], verdict_of(model)["kept_off"]) == ("best", ["l001"])
    assert column(model.weights_record()) == pytest.approx(before, rel=0.02)


def test_one_large_order_withholds_the_verdict_and_a_second_on_another_day_is_believed():
    batch = conversions(np.random.default_rng(9), [0.1, 0.07], 20_000, 20)
    model = learned(rewarded(batch, 9 * batch.reward), observed([1], 5_000, day=18))
    record = model.weights_record()
    assert (verdict_of(model)["status"], verdict_of(model)["reason"], record["outliers"]) == ("leaning", "outliers", 1)
    assert record["lines"][1]["least_share"] == PRIORS.proof_share
    model.learn(observed([1], 5_000, day=19))
    assert (model.weights_record()["outliers"], verdict_of(model)["status"] == "best") == (0, False)


def test_a_cap_replaces_the_outlier_rule():
    batch = conversions(np.random.default_rng(10), [0.1, 0.1], 2_000)
    record = learned(batch, observed([1], 5_000), cap=5_000).weights_record()
    assert (record["outliers"], record["mean_reward"]) == (0, pytest.approx((batch.reward.sum() + 5_000) / 2_001))


@pytest.mark.parametrize(("rate", "count", "status"), [(0.3, 100_000, "equal"), (0.9, 60, "too_early")])
def test_lines_are_equal_only_on_evidence(rate, count, status):
    assert verdict_of(learned(exactly([rate * count] * 2, count, 0)))["status"] == status


def test_days_left_is_about_when_the_verdict_comes_and_least_shares_end_after_it():
    model, guesses = learned(), {}
    for day in range(150):
        model.learn(exactly((10, 12), 100, day))
        if day >= 20 and (verdict := verdict_of(model))["status"] == "best":
            break
        if day == 20:
            guesses = day + verdict["days_left"], model.weights_record()["lines"][0]["least_share"]
    assert guesses[0] == pytest.approx(day, rel=0.4) and guesses[1] > 0.1
    model.learn(exactly((2_000, 2_500), 20_000, day + 1))
    assert model.weights_record()["lines"][0]["least_share"] < PRIORS.comeback_share


@pytest.mark.parametrize(("table", "reason"), [({"model": "plain"}, "plain"), (slot(2, pick=2), "no_rival")])
def test_says_why_there_will_be_no_verdict(table, reason):
    verdict = verdict_of(learned(conversions(np.random.default_rng(11), [0.1, 0.5], 2_000), **table))
    assert (verdict["status"], verdict["reason"]) == ("too_early", reason)


def test_intervals_of_each_lines_mean_and_of_the_best_pages_gain_cover():
    rng, covered = np.random.default_rng(12), []
    slots = {"a": {"lines": ids(3)}, "b": {"lines": ids(6)[3:]}}
    for _ in range(60):
        effects, pages = rng.normal(0, 0.02, 6), rng.choice(3, (6_000, 2), p=[0.6, 0.3, 0.1]) + np.array([0, 3])
        rates = 0.15 + effects[pages].sum(axis=1)
        batch = observed(pages, rng.random(6_000) < rates, 5 * rng.random(6_000))
        record = learned(batch, slots=slots, control=["l001", "l004"]).weights_record()
        means = rates.mean() + effects - effects[pages].mean(axis=0).repeat(3)
        best = record["best_page"]
        earns = 0.15 + effects[np.isin(ids(6), best["lines"])].sum(), 0.15 + effects[[1, 4]].sum()
        truths = [*means, earns[0], earns[0] - earns[1], earns[0] / earns[1] - 1]
        intervals = [
            *column(record, "mean_interval"),
            best["mean_interval"],
            best["interval"],
            best["relative_interval"],
        ]
        covered.append([low <= truth <= high for truth, (low, high) in zip(truths, intervals, strict=True)])
    assert np.mean(covered, axis=0).min() > 0.8 and 0.87 < np.mean(covered) < 0.98


def test_a_line_that_had_the_good_hours_gets_no_credit_for_them():
    rng = np.random.default_rng(13)
    time = 3 * rng.random(200_000)
    good_hours = time % 1 > 0.5
    batch = observed(rng.random(200_000) < 0.2 + 0.6 * good_hours, rng.random(200_000) < 0.03 + 0.04 * good_hours, time)
    assert abs(column(learned(batch).weights_record())).max() < 0.0015
    assert verdict_of(learned(batch))["status"] != "best"


def test_early_signs_do_not_starve_a_line_that_wins_by_a_few_large_deals():
    batch = conversions(np.random.default_rng(14), [0.1, 0.07], 20_000, 20)
    batch.reward[:] *= 9
    batch.reward[np.flatnonzero(batch.lines[:, 0] == 1)[:4]] = 5_000
    record = learned(replace(batch, activity=(batch.reward > 0).astype(np.uint32))).weights_record()
    assert record["early"] and record["lines"][1]["score"] > 0.5 * record["lines"][1]["weight"] > 0
