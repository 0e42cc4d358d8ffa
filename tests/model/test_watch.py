"""Watched metrics go through the same model as the goal, and steer nothing. The history has them by day."""

from dataclasses import replace

import numpy as np
import orjson
import pytest

from stream_app import limits
from stream_app.errors import SettingsError
from stream_app.model.pool import PoolModel
from stream_app.times import DAY
from tests.model.traffic import (
    DEVICES,
    START,
    assert_same,
    column,
    conversions,
    date_of,
    ids,
    learned,
    observed,
    record_of,
    rewarded,
    settings,
    taken,
    varied,
)

WATCH = {"spend": {"outcomes": ["Order", "Refund"]}, "tickets": {"outcomes": ["Ticket"], "reward": "any"}}


def watching(rng, count, days):
    batch = varied(rng, count, days)
    spend = (rng.random(count) < 0.2) * rng.integers(-20, 90, count)
    tickets = rng.random(count) < 0.05 + 0.1 * (batch.lines == 3).any(axis=1)
    return replace(batch, watch=np.c_[spend, tickets].astype(float), signed_up=rng.random(count) < 0.3)


def figures(record, name=None):
    lines = [line["watch"][name] if name else line for line in record["lines"]]
    whole = (
        [record["watch"][name][key] for key in ("mean", "lift")] if name else [record["mean_reward"], record["lift"]]
    )
    return [[[line["weight"], line.get("interval")] for line in lines], *whole]


@pytest.mark.parametrize("table", [{}, {"model": "plain", "bleed": 1}])
def test_a_metric_has_the_figures_of_a_pool_that_has_it_as_its_goal(table):
    rng = np.random.default_rng(0)
    batch, table = watching(rng, 9_000, 150), table | {"context": DEVICES, "exclude": [date_of(140)]}
    batch.watch[0, 0] = 1e7
    model = PoolModel(settings(watch=WATCH, **table))
    for rows in np.array_split(rng.permutation(9_000), 5):
        model.learn(taken(batch, rows))
        model = PoolModel.restore(settings(watch=WATCH, **table), model.save())
    record, alone = model.weights_record(), replace(batch, watch=None, signed_up=None)
    for name, values in (
        ("sign_up", 1.0 * batch.signed_up),
        ("spend", batch.watch[:, 0]),
        ("tickets", batch.watch[:, 1]),
    ):
        assert_same(figures(record, name), figures(learned(rewarded(alone, values), **table).weights_record()))
    for line in record["lines"]:
        del line["watch"]
    assert_same(record["lines"], learned(alone, **table).weights_record()["lines"])


def test_a_metric_counts_since_it_was_added_and_its_sums_outlast_its_removal():
    batch = watching(np.random.default_rng(1), 6_000, 20)
    late = batch.time >= START + 10 * DAY
    model = PoolModel(settings())
    model.clear_open(START + 10 * DAY)
    model.learn_open(replace(taken(batch, ~late), watch=None))
    model.configure(settings(watch=WATCH))
    model = PoolModel.restore(settings(watch=WATCH), model.save())
    model.clear_open(START + 40 * DAY)
    assert model.weights_record()["watch"]["spend"]["since"] is None
    model.learn(batch)
    unmeasured = replace(batch, watch=np.where(late[:, None], batch.watch, np.nan))
    expected = learned(taken(batch, late), watch=WATCH).weights_record()
    for record in (model.weights_record(), learned(unmeasured, watch=WATCH).weights_record()):
        assert (record["watch"]["spend"]["since"], record["watch"]["spend"]["windows"]) == (date_of(10), late.sum())
        assert_same(figures(record, "spend"), figures(expected, "spend"))
    model.configure(settings(watch={"spend": {"outcomes": ["Ordre"]}}))
    assert model.weights_record()["watch"]["spend"]["windows"] == 0
    model.configure(settings(watch={"revenue": WATCH["spend"]}))
    assert_same(figures(model.weights_record(), "revenue"), figures(expected, "spend"))


@pytest.mark.parametrize(
    ("better", "tickets", "control", "harms"),
    [
        ("lower", [0.05, 0.05, 0.09], ["l000"], ["tickets"]),
        ("lower", [0.05, 0.05, 0.09], None, ["tickets"]),
        ("higher", [0.09, 0.09, 0.05], ["l000"], ["tickets"]),
        ("lower", [0.09, 0.05, 0.09], ["l000"], None),
        ("higher", [0.05, 0.05, 0.09], ["l000"], None),
        (None, [0.05, 0.05, 0.09], ["l000"], None),
    ],
)
def test_a_guardrail_on_which_the_winner_is_surely_worse_is_in_the_verdict(better, tickets, control, harms):
    rng = np.random.default_rng(2)
    batch = conversions(rng, [0.1, 0.1, 0.15], 20_000, 10)
    batch = replace(batch, watch=1.0 * (rng.random((20_000, 1)) < np.array(tickets)[batch.lines]))
    [verdict] = learned(batch, watch={"tickets": {"better": better}}, control=control).weights_record()["verdicts"]
    assert (verdict["status"], verdict["lines"], verdict.get("harms")) == ("best", ["l002"], harms)


@pytest.mark.parametrize(
    ("watch", "message"),
    [
        ({name: {} for name in ids(9)}, "over the limit of 8"),
        ({"sign_up": {}}, "watches that already"),
        ({"late": {"after": "14d"}}, "less than `window`"),
        ({"wild": {"cap": float("inf")}}, "finite"),
    ],
)
def test_bad_metrics_are_refused(watch, message):
    with pytest.raises(SettingsError, match=message):
        settings(watch=watch)


@pytest.mark.parametrize("days", [1, 30, 400])
def test_the_history_has_each_lines_exact_sums_by_day(days):
    batch = watching(np.random.default_rng(3), 20_000, days)
    batch.reward[0] = 1e6
    history = record_of(learned(batch, watch=WATCH), "history")
    firsts = np.array(history["dates"], "datetime64[D]").astype(int)
    stretch = firsts.searchsorted(batch.time // DAY, "right") - 1
    assert sum(history["days"]) == days and set(history["days"][-96:]) == {1}
    for at, line in enumerate(history["lines"]):
        has = (batch.lines == at).any(axis=1)
        assert line["windows"] == np.bincount(stretch, has).tolist()
        assert line["reward"] == pytest.approx(np.bincount(stretch, has * batch.reward))
        assert line["watch"]["spend"] == np.bincount(stretch, has * batch.watch[:, 0]).tolist()


def test_past_weights_are_about_what_the_pool_said_at_the_time():
    batch = conversions(np.random.default_rng(4), [0.1, 0.12, 0.16], 30_000, 30)
    model = learned(batch)
    lines = record_of(model, "history")["lines"]
    assert [line["weight"][-1] for line in lines] == column(model.weights_record()).tolist()
    for day in (3, 15):
        then = learned(taken(batch, batch.time < START + (day + 1) * DAY)).weights_record()
        assert [line["weight"][day] for line in lines] == pytest.approx(column(then), abs=0.004)
        assert np.array([line["interval"][day] for line in lines]) == pytest.approx(column(then, "interval"), abs=0.005)


def test_the_records_fit_with_every_line_and_metric():
    rng, names = np.random.default_rng(5), [name.ljust(limits.NAME_BYTES, "x") for name in ids(1_000)]
    watch = {name: {"outcomes": [name]} for name in names[:8]}
    batch = observed(rng.integers(1_000, size=40_000), rng.random(40_000), 40 * rng.random(40_000), names=names)
    batch = replace(batch, watch=rng.random((40_000, 8)), signed_up=batch.reward < 0.5)
    model = learned(batch, watch=watch, model="plain", lines={name: {"text": "x" * 300} for name in names})
    weights, history = model.weights_record(), record_of(model, "history")
    assert max(len(orjson.dumps(weights)), len(orjson.dumps(history))) < limits.OUTPUT_BYTES - 1_000
    assert sum(sum(line["windows"]) for line in history["lines"]) == 40_000
