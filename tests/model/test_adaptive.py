import numpy as np
import pytest

from tests.model.traffic import DEVICES, column, conversions, ids, learned, observed, pages_of, rewarded, taken, varied

RATES = [0.02, 0.03, 0.04, 0.07]


def test_plenty_of_evidence_gives_the_differences_in_rate():
    record = learned(conversions(np.random.default_rng(0), RATES, 400_000, days=20)).weights_record()
    truth, (low, high) = np.array(RATES) - np.mean(RATES), column(record, "interval").T
    assert column(record) == pytest.approx(truth, abs=0.0025)
    assert (low < column(record)).all() and (column(record) < high).all() and (high - low < 0.008).all()
    assert column(record, "p_best").tolist() == [0, 0, 0, 1]
    assert (record["rank"], record["segments"], record["outliers"]) == (4, None, 0)


def test_little_evidence_is_shrunk_and_names_no_winner():
    record = learned(observed([0, 1, 2, 3] * 25, [1, 0, 0, 0] * 2 + [0] * 92)).weights_record()
    assert 0 < column(record)[0] < 0.02
    assert column(record, "p_best").max() < 0.6


@pytest.mark.parametrize("reward", [0, 0.1, -7e9])
def test_nothing_is_claimed_until_rewards_vary(reward):
    record = learned(observed([0, 1, 2, 3] * 99, reward, np.arange(396) / 9)).weights_record()
    assert column(record, "interval").tolist() == [None] * 4
    assert (column(record).tolist(), column(record, "p_best").tolist()) == ([0] * 4, [0.25] * 4)
    assert (record["mean_reward"], record["sd_reward"]) == (reward, 0)


def test_intervals_cover_and_no_false_winner_is_named():
    rng, covered, winners = np.random.default_rng(1), [], 0
    for _ in range(60):
        rates = 0.05 * (1 + rng.normal(0, 0.15, 8))
        low, high = column(learned(conversions(rng, rates, 20_000, 30)).weights_record(), "interval").T
        covered.append((low <= rates - rates.mean()) & (rates - rates.mean() <= high))
        winners += column(learned(conversions(rng, [0.05] * 8, 20_000, 30)).weights_record(), "p_best").max() > 0.95
    assert 0.88 < np.mean(covered) < 0.98
    assert winners <= 1


@pytest.mark.parametrize("by", ["day", "context"])
def test_a_base_rate_is_not_credited_to_the_line_that_was_popular_with_it(by):
    rng = np.random.default_rng(2)
    high = rng.integers(2, size=100_000)
    line, reward = rng.random(100_000) < 0.1 + 0.8 * high, rng.random(100_000) < 0.02 + 0.2 * high
    record = learned(observed(line, reward, **{by: high}), context=DEVICES).weights_record()
    assert abs(column(record)).max() < 0.005


@pytest.mark.parametrize("unit", [1e-9, 1e3, 1e15, -1])
def test_weights_scale_with_the_reward(unit):
    batch = varied(np.random.default_rng(3), 5_000, 20)
    usual, scaled = (learned(rewarded(batch, batch.reward * each)).weights_record() for each in (1, unit))
    assert column(scaled) / unit == pytest.approx(column(usual), rel=1e-7)
    assert np.sort(column(scaled, "interval") / unit) == pytest.approx(column(usual, "interval"), rel=1e-7)


@pytest.mark.parametrize("offset", [0, 1e9, -(2.0**30)])
def test_a_mean_near_zero_or_far_above_the_spread_is_no_matter(offset):
    rng, effects = np.random.default_rng(4), np.array([-0.2, 0, 0.05, 0.15])
    line = rng.integers(4, size=40_000)
    record = learned(
        observed(line, offset + effects[line] + rng.normal(size=40_000), rng.random(40_000) * 9)
    ).weights_record()
    assert column(record) == pytest.approx(effects, abs=0.025)
    assert record["sd_reward"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("size", [300, 1e4, -1e4, 1e15])
@pytest.mark.parametrize("bots", [1, 5])
def test_a_few_huge_rewards_count_as_ordinary_ones(size, bots):
    batch = conversions(np.random.default_rng(5), RATES, 20_000, days=5)
    clean, wrecked = learned(batch).weights_record(), learned(batch, observed([0] * bots, size)).weights_record()
    assert wrecked["outliers"] == bots
    assert column(wrecked) == pytest.approx(column(clean), abs=0.0015)


@pytest.mark.parametrize(
    "amounts", [lambda rng, n: rng.lognormal(0, 1.5, n), lambda rng, n: rng.choice([5, 2_000], n, p=[0.99, 0.01])]
)
def test_an_honest_heavy_tail_is_left_alone(amounts):
    rng = np.random.default_rng(6)
    batch = conversions(rng, [0.05, 0.1, 0.2], 200_000)
    batch = rewarded(batch, batch.reward * amounts(rng, 200_000))
    record = learned(batch).weights_record()
    assert (record["outliers"], record["mean_reward"]) == (0, pytest.approx(batch.reward.mean()))
    assert column(record).argsort().tolist() == [0, 1, 2]


def test_noisy_amounts_do_not_hide_which_line_converts():
    rng, errors = np.random.default_rng(13), []
    for _ in range(30):
        rates = 0.3 * (1 + rng.normal(0, 0.15, 10))
        batch = conversions(rng, rates, 2_000)
        skewed = rewarded(batch, batch.reward * rng.lognormal(-0.5, 1, 2_000))
        errors.append([column(learned(each).weights_record()) - (rates - rates.mean()) for each in (batch, skewed)])
    bare, skewed = np.std(errors, axis=(0, 2))
    assert skewed < 1.2 * bare


def test_a_line_that_changes_only_the_amount_is_found():
    rng = np.random.default_rng(14)
    batch = conversions(rng, [0.1] * 3, 100_000)
    reward = batch.reward * rng.lognormal(-0.5, 1, 100_000) * np.array([1, 1, 1.6])[batch.lines[:, 0]]
    assert column(learned(rewarded(batch, reward)).weights_record()) == pytest.approx([-0.02, -0.02, 0.04], abs=0.006)


def test_evidence_counts_half_after_a_half_life():
    batch = observed([0, 1] * 1_000, [1] * 1_000 + [0] * 1_000, [0] * 1_000 + [40] * 1_000)
    record = learned(batch, half_life="40d").weights_record()
    assert (record["effective_observations"], record["mean_reward"]) == pytest.approx((1_500, 1 / 3))


@pytest.mark.parametrize("days", [[-20_000], [50_000], 100 + 97 * np.arange(150), [50_000] * 150])
def test_stray_dates_do_not_wipe_a_pool(days):
    batch = conversions(np.random.default_rng(7), RATES, 20_000, days=10)
    clean = learned(batch, half_life="30d").weights_record()
    strayed = learned(batch, observed([0] * len(days), 0, days), half_life="30d").weights_record()
    assert column(strayed) == pytest.approx(column(clean), abs=0.003)
    assert strayed["history"] == clean["history"] | {"mean_reward": pytest.approx(clean["history"]["mean_reward"])}


def test_a_change_in_the_best_line_is_followed_within_days():
    rng = np.random.default_rng(8)
    model = learned(
        conversions(rng, RATES, 600_000, days=200), conversions(rng, RATES[::-1], 30_000, 10, first_day=200)
    )
    record = model.weights_record()
    assert column(record) == pytest.approx(np.array(RATES[::-1]) - np.mean(RATES), abs=0.01)
    assert column(record, "p_best")[0] > 0.95


def test_a_second_change_is_not_hidden_by_a_larger_first():
    rng, phases = np.random.default_rng(9), [[0.2, 0.02, 0.02], [0.02, 0.1, 0.07], [0.02, 0.07, 0.1]]
    batches = [
        conversions(rng, *each)
        for each in zip(phases, (300_000, 300_000, 45_000), (100, 100, 15), (0, 100, 200), strict=True)
    ]
    assert column(learned(*batches).weights_record(), "p_best")[2] > 0.9


def test_one_line_that_stands_out_from_hundreds_is_not_shrunk_away():
    rng = np.random.default_rng(10)
    pages = pages_of(rng, 30_000, 200, 5)
    record = learned(observed(pages, rng.random(30_000) < 0.2 + 0.12 * (pages == 7).any(axis=1))).weights_record()
    low, high = record["lines"][7]["interval"]
    assert low < 0.12 < high
    assert abs(np.delete(column(record), 7)).max() < 0.02


def test_lines_are_compared_within_their_slot_and_retired_ones_are_no_rivals():
    rng, names = np.random.default_rng(11), ids(5)
    pages = np.c_[rng.integers(3, size=100_000), rng.integers(3, 5, size=100_000)]
    reward = rng.random(100_000) < 0.1 + np.array([0.2, 0.04, 0, 0, 0.06])[pages].sum(axis=1)
    slots = {"a": {"lines": names[:3]}, "b": {"lines": names[3:]}}
    record = learned(observed(pages, reward), slots=slots, lines={"l000": {"retired": True}}).weights_record()
    assert column(record) == pytest.approx([0.18, 0.02, -0.02, -0.03, 0.03], abs=0.006)
    assert column(record, "p_best").tolist() == [0, 1, 0, 0, 1]


def test_contexts_differ_only_by_the_variate_that_matters():
    rng, context = np.random.default_rng(12), DEVICES | {"region": list("abcde")}
    contexts = [{"device": device, "region": region} for device in DEVICES["device"] for region in "abcde"]
    at, line = rng.integers(10, size=60_000), rng.integers(3, size=60_000)
    reward = rng.random(60_000) < 0.1 + 0.04 * (line == at // 5)
    batch = observed(line, reward, 20 * rng.random(60_000), context=at, contexts=contexts)
    segments = learned(batch, context=context).weights_record()["segments"]
    assert segments["variates"] == ["device"]
    assert [(group["values"], np.argmax(group["score"])) for group in segments["groups"]] == [
        (["mobile"], 0),
        (["desktop"], 1),
    ]
    alike = rewarded(batch, (rng.random(60_000) < 0.1 + 0.04 * (line == 0)).astype(float))
    assert learned(alike, context=context).weights_record()["segments"] is None


def test_share_is_of_recent_pages_and_history_is_of_all():
    day = np.arange(200_000) / 1_000
    batch = observed(np.where(day < 150, np.arange(200_000) % 2, 1), 0, day, holdout=np.arange(200_000) % 10 == 0)
    record = learned(batch).weights_record()
    history = record["history"]
    assert column(record, "share").tolist() == [0, 1]
    assert record["holdout"] == {"share": 0.05, "control": None, "observed": 0.1, "observed_of": 1_000}
    assert (history["dates"][0], sum(history["observations"])) == ("2026-01-01", 200_000)
    assert len(history["dates"]) <= 50
    assert (history["shares"][0][0], history["shares"][0][-1]) == (0.5, 0)
    assert len(learned(taken(batch, slice(3_000))).weights_record()["history"]["dates"]) == 3
