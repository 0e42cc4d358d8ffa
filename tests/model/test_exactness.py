"""What a pool learns follows from which observations it saw, and from nothing else."""

import numpy as np
import orjson
import pytest

from stream_app import Agent, Moments, latent_weights, limits, rank_for
from stream_app.errors import StateError
from stream_app.model.pool import PoolModel
from stream_app.model.sums.calendar import EXCLUDABLE_DAYS
from tests.model.traffic import (
    DEVICES,
    START,
    assert_same,
    column,
    conversions,
    date_of,
    learned,
    observed,
    pages_of,
    record_of,
    rewarded,
    settings,
    taken,
    varied,
)

MODELS = [{"model": "adaptive"}, {"model": "plain", "bleed": 1}]


def records(model):
    return [model.weights_record(), record_of(model, "agent")]


@pytest.mark.parametrize("table", MODELS)
@pytest.mark.parametrize(("seed", "count", "days"), [(0, 300, 900), (1, 6_000, 5), (2, 9_000, 70), (3, 30_000, 500)])
def test_order_batching_reading_and_restoring_leave_no_trace(seed, count, days, table):
    rng = np.random.default_rng(seed)
    batch = varied(rng, count, days)
    batch.reward[:2], batch.time[2:4] = (1e5, -1e7), (0, START * 3)
    table = table | {"context": DEVICES, "exclude": [date_of(2), date_of(days - 2)]}
    expected = records(learned(batch, **table))
    for order in (rng.permutation(count), batch.time.argsort(), batch.time.argsort()[::-1]):
        model = PoolModel(settings(**table))
        for rows in np.split(order, np.sort(rng.integers(count, size=80))):
            model.learn(taken(batch, rows))
            if (luck := rng.random()) < 0.3:
                model = PoolModel.restore(settings(**table), model.save())
            elif luck < 0.35:
                records(model)
        assert_same(records(model), expected)


def test_rare_conversions_in_many_contexts_are_as_exact():
    rng = np.random.default_rng(16)
    context = {"a": list("xyz"), "b": list("zyx")}
    contexts, at = [{"a": value, "b": value} for value in "xyz"], rng.integers(3, size=40_000)
    line = rng.integers(4, size=40_000)
    reward = (rng.random(40_000) < 0.01 * (at > 0) * (1 + 2 * (line == at))) * rng.choice([0.1, 0.7], 40_000)
    batch = observed(line, reward, 30 * rng.random(40_000), context=at, contexts=contexts)
    shuffled = PoolModel(settings(context=context))
    for rows in np.split(rng.permutation(40_000), 200):
        shuffled.learn(taken(batch, rows))
    assert_same(records(shuffled), records(learned(batch, context=context)), tolerance=1e-11)


def test_a_pool_that_outgrows_pairs_by_context_does_so_in_any_order():
    rng = np.random.default_rng(4)
    context = {"region": list("abcdefghijklmno"), "plan": list("abcdefghijklmno")}
    contexts = [{"region": region, "plan": "a"} for region in "ab"]
    pages, region = (
        np.vstack([pages_of(rng, 10_000, 20, 2), pages_of(rng, 20_000, 60, 2)]),
        rng.integers(2, size=30_000),
    )
    reward = rng.random(30_000) < 0.2 + rng.normal(0, 0.06, (2, 60))[region[:, None], pages].sum(axis=1)
    batch = observed(pages, reward, 50 * rng.random(30_000), context=region, contexts=contexts)
    model = learned(taken(batch, slice(10_000)), context=context)
    model.weights_record()
    model.learn(taken(batch, slice(10_000, None)))
    assert model.weights_record()["segments"]["variates"]
    assert_same(records(model), records(learned(batch, context=context)))


def test_plain_is_one_table_and_the_latent_solve():
    batch = varied(np.random.default_rng(5), 3_000, 30)
    moments = Moments(12)
    moments.push_many((batch.lines[:, :, None] == np.arange(12)).any(axis=1), batch.reward)
    record = learned(*(taken(batch, rows) for rows in np.split(np.arange(3_000), 100)), model="plain").weights_record()
    assert record["rank"] == rank_for(moments.weight, 12)
    assert column(record) == pytest.approx(latent_weights(moments.cov_xx, moments.cov_xr, 12), rel=1e-9)
    assert column(record, "share") == pytest.approx(moments.rate)
    assert (record["mean_reward"], record["sd_reward"]) == pytest.approx((moments.mean_r, moments.sd_r))
    assert "interval" not in record["lines"][0]


def test_the_agent_and_shown_count_every_line_shown():
    batch = varied(np.random.default_rng(6), 20_000, 400)
    model = learned(batch, context=DEVICES)
    agent, has_line = Agent.from_snapshot(record_of(model, "agent")), (batch.lines == 3).any(axis=1)
    assert column(model.weights_record(), "shown").tolist() == np.bincount(batch.lines[batch.lines >= 0]).tolist()
    assert agent.rows == (batch.lines >= 0).sum()
    assert list(agent.variates) == ["line", "device", "outcome"]
    for at, device in enumerate(["mobile", "desktop", "other"]):
        rate = (batch.reward[has_line & (batch.context == at)] > 0).mean()
        assert np.asarray(agent.infer(["outcome"], {"line": "l003", "device": device}))[1] == pytest.approx(
            rate, abs=0.005
        )


@pytest.mark.parametrize(("before", "after"), [MODELS, MODELS[::-1]])
def test_changing_the_model_keeps_what_was_learned(before, after):
    batch = varied(np.random.default_rng(7), 8_000, 200)
    model = learned(taken(batch, slice(5_000)), **before)
    model.configure(settings(**after))
    model.learn(taken(batch, slice(5_000, None)))
    assert_same(records(model), records(learned(batch, **after)))


def test_a_bleeding_table_that_is_rebuilt_remembers_about_as_much():
    model = learned(conversions(np.random.default_rng(8), [0.1, 0.6], 5_000, days=50))
    model.configure(settings(model="plain"))
    record = model.weights_record()
    assert record["effective_observations"] == pytest.approx(500, rel=0.01)
    assert np.diff(column(record)) == pytest.approx(0.5, abs=0.1)


def test_a_changed_context_keeps_the_counts():
    batch = varied(np.random.default_rng(9), 5_000, 10)
    model = learned(batch, context=DEVICES)
    for context in ({"plan": ["free"], "device": ["tablet", "desktop", "mobile"]}, {"device": ["desktop"]}, {}):
        model.configure(settings(context=context))
        assert_same(records(model), records(learned(batch, context=context)))


@pytest.mark.parametrize("table", MODELS)
@pytest.mark.parametrize("age", [0, EXCLUDABLE_DAYS - 1])
def test_an_excluded_day_leaves_the_weights_the_lift_and_the_agent(table, age):
    batch = varied(np.random.default_rng(10), 20_000, 80)
    bad = batch.time // 86_400_000 == START // 86_400_000 + 79 - age
    batch = rewarded(batch, batch.reward * (1 + bad))
    model = learned(batch, context=DEVICES, **table)
    with_it = records(model)
    model.configure(settings(context=DEVICES, exclude=[date_of(79 - age)], **table))
    (weights, agent), (clean, clean_agent) = (
        records(model),
        records(learned(taken(batch, ~bad), context=DEVICES, **table)),
    )
    assert (weights["excluded"], weights["observations"]) == ([date_of(79 - age)], 20_000)
    assert_same(column(weights).tolist(), column(clean).tolist())
    assert_same([weights["lift"], weights["mean_reward"], agent], [clean["lift"], clean["mean_reward"], clean_agent])
    model.configure(settings(context=DEVICES, **table))
    assert_same(records(model), with_it)


def test_a_day_too_old_to_exclude_is_reported_and_stays_in():
    model = learned(varied(np.random.default_rng(11), 20_000, 80))
    before = model.weights_record()
    model.configure(settings(exclude=[date_of(3), "1999-01-01"]))
    assert_same(model.weights_record(), before | {"too_old_to_exclude": [date_of(3)]})


@pytest.mark.parametrize("table", MODELS)
def test_a_pool_with_every_day_excluded_is_as_new(table):
    record = learned(
        conversions(np.random.default_rng(12), [0.1, 0.5], 500), exclude=[date_of(0)], **table
    ).weights_record()
    assert (record["mean_reward"], column(record).tolist()) == (0, [0, 0])


def test_state_grows_slowly_over_years():
    rng, model, sizes = np.random.default_rng(13), PoolModel(settings()), []
    for year in range(8):
        model.learn(observed(pages_of(rng, 60_000, 12, 3), rng.random(60_000) < 0.1, 365 * (year + rng.random(60_000))))
        sizes.append(len(model.save()))
    assert sizes[7] < 2 * sizes[0] < 80_000


def test_damaged_or_newer_state_is_refused():
    data = learned(varied(np.random.default_rng(14), 500, 3)).save()
    with pytest.raises(StateError, match="upgrade"):
        PoolModel.restore(settings(), b"\x09" + data[1:])
    for damaged in (b"", data[: len(data) // 2]):
        with pytest.raises(StateError, match="damaged"):
            PoolModel.restore(settings(), damaged)


def long_names(count, initial):
    return [f"{initial}{number:04}".ljust(limits.NAME_BYTES, "x") for number in range(count)]


@pytest.mark.parametrize(("lines", "values"), [(1_000, (2, 2, 5)), (78, (4, 4, 4, 4))])
def test_both_records_fit_at_every_limit(lines, values):
    rng, names = np.random.default_rng(15), long_names(lines, "l")
    context = {name: long_names(size, "v") for name, size in zip(long_names(4, "c"), values, strict=False)}
    text = {name: {"text": "é" * (limits.TEXT_BYTES_PER_POOL // lines // 2)} for name in names}
    contexts = [{name: rng.choice([*known, "?"]) for name, known in context.items()} for _ in range(2_000)]
    page, at = rng.integers(lines, size=400_000), rng.integers(2_000, size=400_000)
    first = np.array([sum(each[next(iter(context))].encode()) % 5 for each in contexts])[at]
    reward = (rng.random(400_000) < rng.random((5, lines))[first, page]) * -1.2345e-7 + 1e-8
    batch = observed(page, reward, 3 * rng.random(400_000), context=at, names=names, contexts=contexts)
    model = learned(batch, context=context, lines=text, slots={long_names(1, "s")[0]: {"lines": names}})
    weights, agent = records(model)
    assert weights["policy"]["contexts"]
    assert agent["rows"] == 400_000
    assert max(len(orjson.dumps(weights)), len(orjson.dumps(agent))) < limits.OUTPUT_BYTES - 1_000


def test_a_discovering_pool_has_records_before_it_has_lines():
    for table in MODELS:
        weights, agent = records(PoolModel.restore(settings(**table), PoolModel(settings(**table)).save()))
        assert (weights["lines"], agent["rows"]) == ([], 0)


@pytest.mark.parametrize("slip", [{}, {"devcie": ["mobile", "desktop"]}, {"device": ["mobil", "desktop"]}])
def test_evidence_by_context_comes_back_after_a_slip(slip):
    batch = varied(np.random.default_rng(17), 6_000, 200)
    meanwhile = np.flatnonzero(batch.context == 2)[:500]
    model = learned(taken(batch, np.delete(np.arange(6_000), meanwhile)), context=DEVICES)
    model = PoolModel.restore(settings(context=slip), model.save())
    model.learn(taken(batch, meanwhile))
    model = PoolModel.restore(settings(context=DEVICES), model.save())
    assert_same(records(model), records(learned(batch, context=DEVICES)))


def test_endless_changes_of_context_lose_no_window():
    batch, model = varied(np.random.default_rng(18), 4_000, 50), PoolModel(settings())
    for number, rows in enumerate(np.split(np.arange(4_000), 40)):
        model.configure(settings(context={f"variate{number}": ["a"]}))
        model.learn(taken(batch, rows))
    model.configure(settings())
    assert_same(records(model), records(learned(batch)))
