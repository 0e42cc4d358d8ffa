"""Visitors who sign up and then stay or leave, as a pool sees them at some moment."""

from dataclasses import replace

import numpy as np

from stream_app.model.pool import PoolModel
from stream_app.model.sums.steps import step_edges
from stream_app.times import DAY
from tests.model.traffic import START, ids, observed, settings, taken

POOL = {"window": "14d", "after": "7d", "reward": "any"}


def stories(rng, signing_up, staying, count, days, first_day=0, lines=None, **columns):
    """Whole windows of 14 steps. The chances are by line, or by visitor if `lines` are given."""
    if lines is None:
        lines, columns["names"] = rng.integers(len(signing_up), size=count), ids(len(signing_up))
        signing_up, staying = np.array(signing_up)[lines], np.broadcast_to(staying, len(signing_up))[lines]
    signed_up = rng.random(count) < signing_up
    gone = np.where(rng.random(count) < staying, 14, rng.geometric(0.4, count).clip(max=7)) * signed_up
    active = (np.arange(14) < gone[:, None]) & (rng.random((count, 14)) < 0.5)
    activity = (active @ (1 << np.arange(14)) | signed_up).astype(np.uint32)
    batch = observed(lines, activity >> 7 > 0, first_day + days * rng.random(count), **columns)
    return replace(batch, activity=activity, signed_up=signed_up)


def as_of(batch, now, window=14 * DAY, grace=3 * DAY):
    """The closed windows, and the open ones as they stand. A step's sign comes as the step begins."""
    batch = taken(batch, batch.time <= now)
    activity = batch.activity & (1 << step_edges(window)[:-1].searchsorted(now - batch.time, "right")) - 1
    batch = replace(batch, activity=activity.astype(np.uint32), reward=batch.reward * (activity >> 7 > 0))
    closed = batch.time + window + grace <= now
    return taken(batch, closed), taken(batch, ~closed)


def model_on(day, *batches, grace=3 * DAY, model=None, **table):
    pool = settings(**POOL | table)
    model, now = model or PoolModel(pool), START + int(day * DAY)
    model.clear_open(now)
    for batch in batches:
        closed, running = as_of(batch, now, pool.window, grace)
        model.learn(closed)
        model.learn_open(running)
    return model


def record_on(day, *batches, **options):
    return model_on(day, *batches, **options).weights_record()


def early(record, key="weight"):
    return np.array([line["early"][key] for line in record["lines"]])
