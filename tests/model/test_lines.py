"""Lines join, retire, give way and change their text."""

import numpy as np
import pytest

from stream_app import limits
from stream_app.model.pool import PoolModel
from stream_app.model.sums.roster import PROBATION_SHOWN, STALE_DAYS
from stream_app.model.sums.store import POOL_FULL, UNDECLARED_LINE
from tests.model.traffic import assert_same, column, conversions, ids, learned, observed, pages_of, record_of, settings

# With 250 combinations, a pool has room for 80 lines.
SMALL = {"context": {"a": ids(25), "b": ids(10)}}


def slot(*lines):
    return {"slots": {"s": {"lines": list(lines)}}}


def each_once(names, day=0, times=1):
    return observed(np.arange(len(names)).repeat(times), 1, day, names=sorted(names))


def lines_of(model):
    return {line["id"]: line for line in model.weights_record()["lines"]}


def test_a_declared_pool_refuses_the_pages_with_other_lines():
    model = PoolModel(settings(**slot("l000", "l001")))
    assert model.learn(observed([[0, -1], [1, 2], [2, -1], [0, 1]], 1)) == {UNDECLARED_LINE: 2}
    assert model.observations == 2
    assert {name: line["shown"] for name, line in lines_of(model).items()} == {"l000": 2, "l001": 1}
    assert model.learn(observed([2], 1)) == {UNDECLARED_LINE: 1}


def test_a_removed_line_is_retired_keeps_its_evidence_and_can_return():
    rng, declared = np.random.default_rng(0), slot(*ids(3))
    first, late = conversions(rng, [0.1, 0.2, 0.3], 5_000), conversions(rng, [0.1, 0.2, 0.3], 500)
    model = learned(first, **declared)
    model.configure(settings(**slot("l000", "l001")))
    assert model.learn(late) == {}
    gone = lines_of(model)["l002"]
    assert (gone["retired"], gone["slot"], gone["p_best"]) == (True, "s", 0)
    assert gone["weight"] == pytest.approx(0.15, abs=0.03)
    model.configure(settings(**declared))
    assert_same(model.weights_record(), learned(first, late, **declared).weights_record())


def test_declaring_lines_retires_the_other_discovered_ones():
    model = learned(each_once(["a", "b"]))
    model.configure(settings(lines={"b": {"pinned": True}, "c": {}}))
    states = [(name, line["retired"], line["pinned"]) for name, line in lines_of(model).items()]
    assert states == [("b", False, True), ("c", False, False), ("a", True, False)]


def test_retired_lines_give_way_when_the_settings_need_their_room():
    model = PoolModel(settings())
    for generation in "abc":
        names = [f"{generation}{name}" for name in ids(limits.LINES_PER_POOL - 10)]
        model.configure(settings(model="plain", **slot(*names)))
        assert model.learn(each_once(names)) == {}
    assert column(model.weights_record(), "retired").tolist() == [False] * 990 + [True] * 10


@pytest.mark.parametrize("model", ["adaptive", "plain"])
def test_junk_does_not_lock_a_real_line_out_or_lend_it_its_rewards(model):
    rng, table = np.random.default_rng(1), SMALL | {"model": model}
    steady = learned(conversions(rng, [0.1, 0.3], 2_000), **table)
    restored = PoolModel.restore(settings(**table), steady.save())
    for wave in range(30):
        for batch in (each_once([f"junk{wave}-{name}" for name in ids(30)]), observed([0], 0, names=["real"])):
            assert steady.learn(batch) == restored.learn(batch) == {}
            restored = PoolModel.restore(settings(**table), restored.save())
    lines = lines_of(steady)
    assert (len(lines), lines["real"]["shown"]) == (80, 30)
    assert lines["real"]["weight"] < lines["l000"]["weight"] < lines["l001"]["weight"]
    assert record_of(steady, "agent")["rows"] == sum(line["shown"] for line in lines.values())
    assert_same(steady.weights_record(), restored.weights_record())


def test_the_most_shown_newcomers_of_a_batch_get_the_room():
    model = PoolModel(settings(**SMALL))
    assert model.learn(observed([*range(500), 499, 499], 0)) == {POOL_FULL: 420}
    assert lines_of(model)["l499"]["shown"] == 3


def test_a_full_pool_refuses_newcomers_until_a_line_is_long_unseen():
    model = learned(each_once(ids(80), times=PROBATION_SHOWN), **SMALL)
    assert model.learn(each_once(["new"], day=40_000)) == {POOL_FULL: 1}
    for day in range(1, STALE_DAYS):
        model.learn(each_once(ids(79), day))
    assert model.learn(each_once(["new", "newer"], STALE_DAYS)) == {POOL_FULL: 1}
    assert set(lines_of(model)) == {*ids(79), "new"}


def test_lines_age_by_the_day_however_large_the_batches():
    model = learned(each_once(ids(80), times=PROBATION_SHOWN), **SMALL)
    assert model.learn(observed([0] * STALE_DAYS, 0, 1 + np.arange(STALE_DAYS), names=["real"])) == {}


def test_a_flood_of_junk_displaces_no_line_with_more_evidence():
    model = learned(each_once(["a", "b", "c"], times=PROBATION_SHOWN - 1), **SMALL)
    for wave in "xy":
        model.learn(each_once([f"{wave}{name}" for name in ids(100)]))
    assert [lines_of(model)[name]["shown"] for name in "abc"] == [PROBATION_SHOWN - 1] * 3


def test_the_page_size_is_the_usual_one_unless_it_is_set():
    batch = observed(pages_of(np.random.default_rng(2), 100, 9, 3), 0)
    assert learned(batch).weights_record()["slots"] == [{"name": None, "pick": 3}]
    assert learned(batch, pick=2).weights_record()["slots"] == [{"name": None, "pick": 2}]
