"""Settling windows count at once, and leave no trace once their round is over."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stream_app.migration.pool import upgraded_pool
from stream_app.model.pool import PoolModel
from stream_app.times import DAY
from tests.model.traffic import (
    DEVICES,
    START,
    assert_same,
    column,
    date_of,
    learned,
    observed,
    pages_of,
    record_of,
    settings,
    taken,
    varied,
)

MODELS = [{"learn_early": False}, {"model": "plain", "bleed": 1}]


def results(model):
    """The records, less what tells closed windows from settling ones."""
    weights = model.weights_record()
    weights["observations"] += weights.pop("settling", 0)
    for line in weights["lines"]:
        del line["shown"]
    return [weights, record_of(model, "agent")]


@pytest.mark.parametrize("table", MODELS)
@pytest.mark.parametrize(("seed", "days", "closed_days"), [(0, 30, 10), (1, 400, 380), (2, 400, 0), (3, 300, 100)])
def test_settling_windows_count_as_closed_ones_would(seed, days, closed_days, table):
    rng = np.random.default_rng(seed)
    table = table | {"context": DEVICES, "exclude": [date_of(2), date_of(days - 16)]}
    batch = replace(varied(rng, 8_000, days), eligible=rng.integers(-1, 2, 8_000), eligible_sets=[("a",), ("b",)])
    batch = replace(batch, signed_up=rng.random(8_000) < 0.2)
    closed, ended = batch.time < START + closed_days * DAY, batch.time <= START + (days - 14) * DAY
    model = learned(taken(batch, closed), **table)
    model.clear_open(START + 999 * DAY)
    model.learn_open(varied(rng, 500, days, lines=15))
    model.clear_open(START + days * DAY)
    for rows in np.array_split(rng.permutation(np.flatnonzero(~closed)), 9):
        model.learn_open(taken(batch, rows))
        if rng.random() < 0.5:
            model = PoolModel.restore(settings(**table), model.save())
    record = model.weights_record()
    assert (record["observations"], record["settling"]) == (closed.sum(), (ended & ~closed).sum())
    assert column(record, "shown").sum() == (batch.lines[closed] >= 0).sum()
    assert_same(results(model), results(learned(taken(batch, ended), **table)))
    model.clear_open(START + days * DAY)
    assert_same(results(model), results(learned(taken(batch, closed), **table)))


def test_a_running_window_shows_its_lines_and_no_result():
    model = PoolModel(settings())
    model.clear_open(START + 14 * DAY - 1)
    model.learn_open(observed([0, 1], [0, 1], names=["a", "b"]))
    record = model.weights_record()
    assert (column(record, "id").tolist(), record["mean_reward"], model.open_windows) == (["a", "b"], 0, 2)


def test_open_windows_skip_the_pages_that_a_declared_pool_would_refuse():
    model = PoolModel(settings(lines={"a": {}}))
    model.clear_open(START + 14 * DAY)
    model.learn_open(observed([0, 1], 1, names=["a", "b"]))
    assert (model.weights_record()["settling"], column(model.weights_record(), "id").tolist()) == (1, ["a"])


def test_settling_windows_make_the_plain_table_bleed():
    model = learned(observed([0, 1] * 2_000, 0), model="plain")
    model.clear_open(START + 20 * DAY)
    model.learn_open(observed([0, 1] * 2_000, [0, 1] * 2_000, day=1))
    record = model.weights_record()
    assert [record["effective_observations"], *column(record)] == pytest.approx([500, -0.5, 0.5], rel=0.01)


@pytest.mark.parametrize("name", ["adaptive", "plain"])
def test_a_pool_that_the_first_release_saved_opens_whole_and_goes_on(name):
    folder = Path(__file__).parent / "saved_by_0.1.0"
    saved = json.loads((folder / f"{name}.json").read_text())
    model = PoolModel.restore(settings(**saved["settings"]), upgraded_pool((folder / f"{name}.bin").read_bytes()))

    def same_keys(now, then):
        if isinstance(then, dict):
            return {key: same_keys(now[key], then[key]) for key in then}
        return [same_keys(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now

    # Contexts are now judged with each line's own prior.
    saved["weights"].pop("segments", None)
    if name == "adaptive":
        # These pages differ in length, which then had a weight. The figures are compared with a new pool's below.
        for then, now in zip(saved["weights"]["lines"], model.weights_record()["lines"], strict=True):
            assert then["interval"][0] < now["weight"] < then["interval"][1]
            for key in ("weight", "interval", "p_best", "score", "spread"):
                del then[key]
    assert_same(same_keys(model.weights_record(), saved["weights"]), saved["weights"])
    assert record_of(model, "agent") == saved["agent"]
    first, later = varied(np.random.default_rng(0), 3_000, 150, 6), varied(np.random.default_rng(1), 900, 170, 6)
    later = replace(later, signed_up=later.reward > 0)
    model.learn(later)
    model = PoolModel.restore(settings(**saved["settings"]), model.save())
    migrated, anew = results(model), results(learned(first, later, **saved["settings"]))
    # That release kept no squares by line, so they are estimated.
    estimated = [
        [each[0]["verdicts"][0].pop("proof", None), *(line.pop("mean_interval", None) for line in each[0]["lines"])]
        for each in (migrated, anew)
    ]
    assert_same(*estimated, tolerance=0.02)
    assert_same(migrated, anew)


@pytest.mark.parametrize("table", [{}, {"learn_early": False}, {"model": "plain"}])
def test_pages_are_as_long_as_the_open_ones_before_any_window_has_ended(table):
    model = learned(**table)
    model.clear_open(START + DAY)
    model.learn_open(observed(pages_of(np.random.default_rng(1), 50, 8, 3), 0))
    assert model.weights_record()["slots"] == [{"name": None, "pick": 3}]
