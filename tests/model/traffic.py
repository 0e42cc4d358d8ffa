"""Made-up observations, and ways to compare what pools learn from them."""

import dataclasses

import numpy as np
import pytest

from stream_app.model.observations import Observations
from stream_app.model.pool import PoolModel
from stream_app.settings.pool import PoolSettings
from stream_app.settings.section import read_section
from stream_app.times import DAY, format_time

START = 20_454 * DAY  # 2026-01-01
DEVICES = {"device": ["mobile", "desktop"]}
CONTEXTS = [{"device": "mobile"}, {"device": "desktop"}, {}]
_COLUMNS = (
    "time",
    "reward",
    "holdout",
    "lines",
    "context",
    "eligible",
    "activity",
    "signed_up",
    "watch",
    "propensities",
)


def settings(**table):
    return read_section(PoolSettings, table, "pool")


def date_of(day):
    return format_time(START + day * DAY)[:10]


def ids(count):
    return [f"l{number:03}" for number in range(count)]


def observed(lines, reward, day=0, holdout=False, context=0, names=None, contexts=CONTEXTS):
    """`lines` has an index or a row of them per page. The rest is one value, or one per page."""
    lines = np.array(lines, np.int32).reshape(len(lines), -1)
    day, reward, holdout, context = (np.broadcast_to(each, len(lines)) for each in (day, reward, holdout, context))
    time = START + (day * DAY).astype(np.int64)
    names = names or ids(lines.max() + 1)
    return Observations(time, reward.astype(float), holdout.astype(bool), lines, names, context.copy(), contexts)


def pages_of(rng, count, lines, pick):
    return rng.random((count, lines)).argsort(axis=1)[:, :pick]


def conversions(rng, rates, count, days=1, first_day=0):
    """One line a page, chosen uniformly."""
    lines = rng.integers(len(rates), size=count)
    reward = rng.random(count) < np.array(rates)[lines]
    return observed(lines, reward, first_day + days * rng.random(count), names=ids(len(rates)))


def varied(rng, count, days, lines=12):
    """Pages of mixed length, lines that differ by device, skewed rewards of both signs, and a holdout."""
    pages, context = pages_of(rng, count, lines, 6), rng.integers(3, size=count)
    pages[np.arange(6) >= rng.choice([1, 2, 3, 6], (count, 1))] = -1
    effects = np.c_[rng.normal(0, 0.06, (3, lines)), np.zeros(3)]
    converts = rng.random(count) < 0.3 + effects[context[:, None], pages].sum(axis=1)
    reward = converts * rng.lognormal(0, 1, count) * rng.choice([1, -1], count, p=[0.95, 0.05])
    return observed(pages, reward, days * rng.random(count), rng.random(count) < 0.2, context, ids(lines))


def taken(batch, rows):
    columns = {name: getattr(batch, name) for name in _COLUMNS}
    return dataclasses.replace(batch, **{name: each[rows] for name, each in columns.items() if each is not None})


def rewarded(batch, reward):
    return dataclasses.replace(batch, reward=reward)


def learned(*batches, **table):
    model = PoolModel(settings(**table))
    for batch in batches:
        assert model.learn(batch) == {}
    return model


def snapshot_of(model, version=1):
    head = {"kind": "weights", "schema": 1, "pool": "landing", "version": version, "time": format_time(START)}
    return head | model.weights_record()


def record_of(model, kind):
    return next(model.records([kind]))


def column(record, key="weight"):
    return np.array([line[key] for line in record["lines"]])


def assert_same(one, other, tolerance=1e-9, path="record"):
    if isinstance(one, dict):
        assert one.keys() == other.keys(), path
        for key in one:
            assert_same(one[key], other[key], tolerance, f"{path}.{key}")
    elif isinstance(one, list):
        assert len(one) == len(other), path
        for at, pair in enumerate(zip(one, other, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{at}]")
    elif isinstance(one, float):
        assert one == pytest.approx(other, rel=tolerance, abs=tolerance / 100), path
    else:
        assert one == other, path


def drawn(rng, record, count, values=None):
    """Pages as a sampler draws them, which of them are held out, and their propensities.

    Each slot is a systematic sample in a random order. `values` has each visitor's first variate.
    """
    policy, holdout, names = record["policy"], record["holdout"], column(record, "id")
    shares = np.tile(policy["shares"], (count, 1))
    for each in policy.get("contexts", ()) if values is not None else ():
        shares[values == each["values"][0]] = each["shares"]
    held, pages = rng.random(count) < holdout["share"], []
    for slot in record["slots"]:
        lines = np.flatnonzero((column(record, "slot") == slot["name"]) & ~column(record, "retired"))
        on_page = np.isin(names[lines], holdout["control"]) if holdout["control"] else slot["pick"] / len(lines)
        shares[np.ix_(held, lines)] = on_page
        order = lines[rng.random((count, len(lines))).argsort(axis=1)]
        ends = np.take_along_axis(shares, order, axis=1).cumsum(axis=1)
        points = rng.uniform(0, 1 - 1e-9, (count, 1)) + np.arange(slot["pick"])
        pages.append(np.take_along_axis(order, (ends[:, None] <= points[:, :, None]).sum(axis=2), axis=1))
    pages = np.hstack(pages)
    return pages, held, np.take_along_axis(shares, pages, axis=1)
