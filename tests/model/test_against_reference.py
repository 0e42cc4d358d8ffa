"""The model, which works from sums, equals the dense reference, which works from the pages."""

import numpy as np
import pytest

from stream_app.model.inference.contexts import group_posteriors
from stream_app.model.inference.ladder import climb
from stream_app.model.inference.likelihood import epochs_of
from stream_app.model.priors import Z_90
from stream_app.model.publishing.reading import Reading
from stream_app.times import DAY, HOUR
from tests.model import reference, reference_signs
from tests.model.early.stories import as_of, model_on, stories
from tests.model.traffic import DEVICES, START, column, learned, pages_of, rewarded, varied

LINES = 7


def indicators(lines):
    return (lines[:, :, None] == np.arange(LINES)).any(axis=1).astype(float)


def pages_in(batch, model):
    """Only the days' division into epochs, and their fading, are taken from the model."""
    strata = Reading(model._store).strata
    day = strata.days.searchsorted(batch.time // DAY)
    fade, epoch = strata.fade[day], epochs_of(strata)[day]
    return reference.Pages(indicators(batch.lines), batch.reward, day, batch.context, fade, epoch)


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
    record, (mean, covariance) = model.weights_record(), reference.posterior(pages_in(batch, model))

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
    found = group_posteriors(xx, xr - xx @ shared, shared, ridge, 0.02)
    for fast, slow in zip(found, reference.group_posteriors(xx, xr, ridge, 0.02), strict=True):
        assert fast == pytest.approx(slow, rel=1e-9)


@pytest.mark.parametrize("kind", ["retention", "bait", "adding up"])
@pytest.mark.parametrize("day", [0.9, 5.3, 12.5, 30.2])
def test_the_ladder(kind, day):
    rng, now = np.random.default_rng(int(day)), START + int(day * DAY)
    lines, lure = pages_of(rng, 3_000, LINES, 2), rng.normal(0, 0.08, LINES)
    staying = 0.5 + lure[lines].sum(axis=1) * (-4 if kind == "bait" else 1)
    batch = stories(rng, 0.3 + lure[lines].sum(axis=1), staying, 3_000, max(day, 4), lines=lines)
    model = model_on(day, batch, grace=DAY, half_life="3650d")
    seen = as_of(batch, now, grace=99 * DAY)[1]
    if kind == "adding up":
        seen = rewarded(seen, np.bitwise_count(seen.activity) * 1.0)
        model = model_on(day, half_life="3650d")
        model.learn_open(seen)

    # Only the weight of each day is taken from the model.
    reading = Reading(model._store)
    strata = reading.strata_of_signs
    fade = strata.banded(reading.day_weights_of(strata))[strata.days.searchsorted(seen.time // DAY)]
    bounds = np.array([24 * HOUR / 64, 1.5 * HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY, 14 * DAY])
    age = bounds.searchsorted(now - seen.time, "right")
    steps = seen.activity[:, None] >> np.arange(14) & 1
    columns = np.c_[seen.signed_up, np.add.reduceat(steps, [0, 1, 3, 7], axis=1), seen.reward]
    pages = reference.Pages(indicators(seen.lines), seen.reward, seen.time // DAY, seen.context, fade, age)
    mean, covariance, idle = reference_signs.ladder(pages, columns, np.maximum(age - 3, 0))

    found = climb(reading.signs)
    assert found.with_signs.mean[0] == pytest.approx(mean, rel=1e-6, abs=1e-9)
    assert found.with_signs.covariance[0] == pytest.approx(covariance, rel=1e-6, abs=1e-9)
    assert found.idle == pytest.approx(idle, abs=1e-9)
