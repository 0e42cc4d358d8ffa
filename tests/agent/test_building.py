import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from stream_app import Agent, build_agent, guess_metadata
from stream_app.errors import InputError
from tests.agent.worlds import VARIATES, random_rows

WIDE = {f"v{i}": list("abcdefghij") for i in range(30)}


@pytest.mark.parametrize("variates", [VARIATES, WIDE], ids=["small", "wide"])
@pytest.mark.parametrize("seed", range(5))
def test_adding_and_merging_equal_building_at_once(seed, variates):
    rows = random_rows(seed, 120, variates, missing=0.01)
    cut = np.random.default_rng(seed).integers(len(rows))
    whole, first = build_agent(variates, rows), build_agent(variates, rows[:cut])
    backwards = {name: values[::-1] for name, values in reversed(variates.items())}
    assert first.with_rows(rows[cut:]) == whole
    assert first + build_agent(backwards, rows[cut:]) == whole
    assert first == build_agent(variates, rows[:cut]) != whole
    assert whole.dropped == sum(None in row.values() for row in rows)


def test_merging_takes_in_new_values():
    first, second = [{"a": "x", "b": "1"}], [{"a": "y", "b": "1"}, {"a": "x", "b": "2"}]
    assert build_agent(None, first).merge(build_agent(None, second)) == build_agent(None, first + second)


def test_keeping_some_variates_equals_building_with_them():
    rows, fewer = random_rows(1), {name: VARIATES[name] for name in ("outcome", "line")}
    assert build_agent(VARIATES, rows).adjusted(list(fewer), kmax=5) == build_agent(fewer, rows, kmax=5)


@pytest.mark.parametrize(
    "shape",
    [
        iter,
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).astype("category"),
        lambda rows: pd.DataFrame(rows).astype("string"),
        lambda rows: pd.DataFrame(rows).astype(object),
        pa.Table.from_pylist,
        pa.RecordBatch.from_pylist,
        lambda rows: pa.concat_tables([pa.Table.from_pylist(rows[:90]), pa.Table.from_pylist(rows[90:])]),
        lambda rows: pa.Table.from_pandas(pd.DataFrame(rows).astype("category")),
        lambda rows: {name: np.array([row[name] or "" for row in rows]) for name in VARIATES},
        lambda rows: [{name: value for name, value in row.items() if value} for row in rows],
    ],
)
def test_every_shape_of_rows_gives_the_same_agent(shape):
    rows = random_rows(2, missing=0.05)
    assert build_agent(VARIATES, shape(rows)) == build_agent(VARIATES, rows)
    assert guess_metadata(shape(rows)) == {name: sorted(values) for name, values in VARIATES.items()}


def test_a_long_stream_of_rows_is_counted_across_batches():
    rows = random_rows(3, 100)
    agent = build_agent(VARIATES, itertools.chain.from_iterable([rows] * 300))
    assert agent.to_snapshot()["counts"] == [
        300 * count for count in build_agent(VARIATES, rows).to_snapshot()["counts"]
    ]
    with pytest.raises(InputError, match="row 30,001: unknown value 'h4'"):
        build_agent(VARIATES, [*rows * 300, rows[0] | {"line": "h4"}])


def test_labels_stay_text(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("code,kind\n007,NA\n7,null\n1.0,NA\n1,\n")
    agent = build_agent(None, path)
    assert agent.variates == {"code": ("007", "1", "1.0", "7"), "kind": ("NA", "null")}
    assert (agent.rows, agent.dropped) == (3, 1)
    assert guess_metadata([{"a": 1}, {"a": 1.0}, {"a": True}, {"a": float("nan")}]) == {"a": ["1", "1.0", "True"]}


def test_a_number_is_a_label_and_never_a_position():
    agent = build_agent({"a": ["2", "1", "0"], "b": ["x", "y"]}, [{"a": 0, "b": "x"}])
    assert [agent.infer("b", {"a": value}).rows for value in (0, "0", 2)] == [1, 1, 0]


@pytest.mark.parametrize("width", [30, 400])
def test_a_vast_number_of_cells_costs_nothing(width):
    variates = {f"v{i}": list("abcdefghij") for i in range(width)}
    rows = random_rows(4, 20, variates) * 5
    agent = build_agent(variates, rows)
    seen = {name: value for name, value in rows[0].items() if name != "v0"}
    unseen = dict.fromkeys(seen, "j")
    assert agent.cells == 10**width
    assert agent.infer("v0", seen)[rows[0]["v0"]] == pytest.approx(1)
    assert_allclose(agent.infer("v0", unseen), 0.1)
    assert_allclose(agent.infer_many("v0", [seen, unseen]), [agent.infer("v0", seen), agent.infer("v0", unseen)])
    assert_allclose(agent.infer("v0", unseen).draws(5).sum(axis=1), 1)
    assert 1 < agent.mutual_info("v0", list(seen)) < np.log2(10)
    with pytest.raises(InputError, match=rf"too large to hold: about 10\^{width} numbers"):
        agent.infer(list(variates))


def test_a_pool_may_have_one_line_or_none():
    outcome = {"outcome": ["none", "some"]}
    empty = Agent.from_snapshot(Agent.from_counts({"line": [], **outcome}, [], []).to_snapshot())
    assert_allclose(empty.infer("outcome"), 0.5)
    with pytest.raises(InputError, match="'line' has no values yet"):
        empty.compare("line", "outcome")
    single = Agent.from_counts({"line": ["h1"], **outcome}, [[0, 1], [0, 0], [0, 1]], [1, 9, 2])
    assert single.infer("outcome").counts.tolist() == [9, 3]
    assert single.infer("line")["h1"] == single.infer("line").interval()[0][0] == 1
    assert single.mutual_info("line", "outcome") == pytest.approx(0, abs=1e-15)
    assert empty + single == single


def test_strong_priors_do_not_cancel():
    agent = build_agent(VARIATES, random_rows(5, 50), kmin=60, kmax=63)
    assert_allclose(agent.k_posterior, 0.25, atol=1e-9)


def test_counting_and_inferring_load_no_heavy_library():
    code = (
        "import sys; from stream_app import Agent\n"
        "Agent.from_snapshot(Agent.from_counts({'a': ['x', 'y']}, [[0]], [1]).to_snapshot()).infer('a')\n"
        "print(*{'scipy', 'pyarrow', 'matplotlib', 'pandas', 'faust'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


ROW = {"line": "h1", "device": "mobile", "outcome": "none"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: build_agent(VARIATES, [ROW, ROW | {"device": "Mobil"}]), "row 2: .*'Mobil'.*did you mean 'mobile'"),
        (lambda: build_agent(VARIATES, [{"line": "h1", "devise": "mobile"}]), "no column 'device'.*'devise'"),
        (lambda: build_agent(VARIATES, {"line": ["h1"], "outcome": ["none"]}), "no column 'device'"),
        (lambda: build_agent(VARIATES, ROW), "single row in a list"),
        (lambda: build_agent(VARIATES, [["h1", "mobile", "none"]]), "not a list"),
        (lambda: build_agent(VARIATES, [ROW | {"line": ["h1"]}]), "'line' must be one label"),
        (lambda: build_agent(VARIATES, {"line": ["h1"], "device": []}), "differ in length"),
        (lambda: build_agent({"a": ["x", "x"]}), "'x' twice"),
        (lambda: build_agent({"a": "xy"}), "must be a list"),
        (lambda: build_agent({"a": ["x", ""]}), "blank value"),
        (lambda: build_agent({}), "at least one variate"),
        (lambda: build_agent(None, []), "no rows"),
        (lambda: build_agent(VARIATES, kmin=3, kmax=2), "kmin <= kmax"),
        (lambda: build_agent({f"v{i}": range(10) for i in range(4_001)}), r"over 10\^4000"),
        (lambda: build_agent(VARIATES) + build_agent(VARIATES, kmax=3), "k differ"),
        (lambda: build_agent({"colour": ["a"]}) + build_agent({"color": ["a"]}), "'color'; did you mean 'colour'"),
        (lambda: Agent.from_counts(VARIATES, [[3, 0, 0]], [1]), "past the last value"),
        (lambda: Agent.from_counts(VARIATES, [[0, 0]], [1]), "a column per variate"),
        (lambda: Agent.from_counts(VARIATES, [[0, 0, 0]], [0.5]), "whole numbers"),
        (lambda: Agent.from_counts(VARIATES, [[0, 0, 0]], [-1]), "whole numbers"),
    ],
)
def test_bad_input_is_refused_with_its_cause(build, message):
    with pytest.raises(InputError, match=message):
        build()
