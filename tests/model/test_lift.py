import numpy as np
import pytest

from stream_app.model.pool import PoolModel
from tests.model.traffic import ids, learned, observed, rewarded, settings


def trial(rng, count, base=0.05, gain=0.01, share=0.05, days=30, first_day=0):
    held = rng.random(count) < share
    return observed(
        ~held, rng.random(count) < base + gain * ~held, first_day + days * rng.random(count), held, names=["a", "b"]
    )


def lift_of(*batches, **table):
    return learned(*batches, **table).weights_record()["lift"]


@pytest.mark.parametrize(("count", "base", "days"), [(20_000, 0.05, 30), (1_500, 0.3, 700)])
def test_the_interval_covers_the_true_lift(count, base, days):
    rng = np.random.default_rng(0)
    lifts = [lift_of(trial(rng, count, base, base / 5, days=days), model="plain") for _ in range(300)]
    for key, truth in (("interval", base / 5), ("relative_interval", 0.2)):
        assert 0.88 <= np.mean([lift[key][0] <= truth <= lift[key][1] for lift in lifts]) <= 0.97


@pytest.mark.parametrize(
    "options",
    [
        {"count": 300},
        {"count": 50_000, "share": 0},
        {"count": 9_000, "base": 0, "gain": 0},
        {"count": 20_000, "base": 0.001, "gain": 0},
    ],
)
def test_says_when_it_is_too_early(options):
    lift = lift_of(trial(np.random.default_rng(1), **options))
    assert (lift["status"], lift["baseline"]) == ("too_early", "uniform")
    assert lift["observations"] + lift["holdout_observations"] == options["count"]
    assert "interval" not in lift


def test_groups_are_compared_within_periods():
    rng = np.random.default_rng(2)
    history = trial(rng, 50_000, base=0.6, gain=0, share=0)
    lean, rich = trial(rng, 50_000, 0.02, 0, 0.5, first_day=30), trial(rng, 50_000, 0.3, 0, 0.05, first_day=60)
    lift = lift_of(history, lean, rich)
    assert lift["difference"] == pytest.approx(0, abs=0.01)
    assert lift["baseline_reward"] == pytest.approx(0.16, abs=0.01)


def test_a_baseline_below_zero_has_no_ratio():
    batch = trial(np.random.default_rng(3), 50_000, 0.2, 0.1)
    lift = lift_of(rewarded(batch, batch.reward - 1))
    assert (lift["difference"], lift["relative"]) == (pytest.approx(0.1, abs=0.02), None)


def test_the_baseline_is_the_control_page_if_there_is_one():
    model = learned(trial(np.random.default_rng(4), 5_000, 0.1, 0.2), control=["a"])
    assert model.weights_record()["lift"]["baseline"] == "control"


@pytest.mark.parametrize(("gain", "verdict"), [(0.04, "gain"), (-0.04, "loss"), (0.002, None)])
def test_the_verdict_says_which_way(gain, verdict):
    assert lift_of(trial(np.random.default_rng(6), 50_000, 0.1, gain))["verdict"] == verdict


def test_no_gain_is_claimed_that_rests_on_a_reward_being_cut():
    batch, large = trial(np.random.default_rng(7), 50_000, 0.1, 0.04), observed([0], 1e5, 3, True, names=["a"])
    assert lift_of(batch, large)["verdict"] is None


@pytest.mark.parametrize("monthly", [1_000, 30_000])
@pytest.mark.parametrize("resumes", [False, True])
def test_nothing_that_happens_without_a_holdout_moves_the_lift(monthly, resumes):
    """As after shipping, or with `holdout = 0`. Old days are merged, and the base rate has changed since."""
    rng, pool = np.random.default_rng(0), {"slots": {"s": {"lines": ids(2)}}, "control": ["l000"]}
    held = rng.random(20_000) < 0.05
    rewards = rng.random(20_000) < np.where(held, 0.05, 0.1)
    model = learned(observed(1 * ~held, rewards, 20 * rng.random(20_000), held), **pool)
    before = model.weights_record()["lift"]
    for month in range(20):
        model.learn(observed([1] * monthly, rng.random(monthly) < 0.4, 20 + 30 * (month + rng.random(monthly))))
        model = PoolModel.restore(settings(**pool), model.save())
    if resumes:
        model.learn(observed([0, 1], [0, 0], 630, np.array([True, False])))
    after = model.weights_record()["lift"]
    assert after["difference"] == pytest.approx(before["difference"], abs=0.001)
