"""The model, which works from sums, equals the dense reference, which works from the pages."""

import numpy as np
import pytest

from stream_app.model.contexts import _posteriors
from stream_app.model.evidence import Evidence, Source
from stream_app.model.likelihood import _epochs
from stream_app.model.priors import Z_90
from stream_app.times import DAY
from tests.model import reference
from tests.model.traffic import DEVICES, column, learned, rewarded, varied

LINES = 7


def pages_of(batch, model, half_life_days):
    """Only the days' division into epochs, and their fading, are taken from the model."""
    evidence = Evidence(Source(model._state.closed[0], np.arange(LINES), np.zeros(0, int), half_life_days))
    day = evidence.days.searchsorted(batch.time // DAY)
    x = (batch.lines[:, :, None] == np.arange(LINES)).any(axis=1).astype(float)
    fade, epoch = evidence.fade[day], _epochs(evidence, np.array([100]))[day]
    return reference.Pages(x, batch.reward, day, batch.context, fade, epoch)


@pytest.mark.parametrize("kind", ["amounts", "conversions", "a change", "one line stands out"])
@pytest.mark.parametrize(("count", "days", "half_life"), [(500, 1, 365), (1_500, 50, 20), (4_000, 9, 365)])
def test_weights_and_intervals(kind, count, days, half_life):
    batch = varied(np.random.default_rng(count), count, days, LINES)
    has_first = (batch.lines == 0).any(axis=1)
    rewards = {
        "amounts": batch.reward,
        "conversions": batch.reward > 0,
        "a change": batch.reward * ~(has_first & (batch.time > np.median(batch.time))),
        "one line stands out": batch.reward + 2 * has_first,
    }
    batch = rewarded(batch, rewards[kind].astype(float))
    model = learned(batch, context=DEVICES, half_life=f"{half_life}d")
    record, (mean, covariance) = model.weights_record(), reference.posterior(pages_of(batch, model, half_life))

    against_mean = np.eye(LINES) - 1 / LINES
    weight, margin = against_mean @ mean, Z_90 * np.sqrt(np.diag(against_mean @ covariance @ against_mean))
    assert column(record) == pytest.approx(weight, rel=1e-6)
    assert column(record, "interval") == pytest.approx(np.c_[weight - margin, weight + margin], rel=1e-6)
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 20_000).argmax(axis=1)
    assert column(record, "p_best") == pytest.approx(np.bincount(draws, minlength=LINES) / 20_000, abs=0.04)


def test_weights_by_context():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 50, LINES))
    xx, xr, ridge = x.transpose(0, 2, 1) @ x, rng.normal(0, 9, (3, LINES)), rng.uniform(5, 50, LINES)
    shared = np.linalg.solve(xx.sum(axis=0) + np.diag(ridge), xr.sum(axis=0))
    found = _posteriors(xx, xr - xx @ shared, shared, ridge, 0.02)
    for fast, slow in zip(found, reference.group_posteriors(xx, xr, ridge, 0.02), strict=True):
        assert fast == pytest.approx(slow, rel=1e-9)
