import json
from pathlib import Path

import jsonschema
import numpy as np
import orjson
import pytest

from stream_app import Agent, build_agent, limits
from stream_app.errors import InputError
from tests.agent.worlds import pool_agent, random_rows

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/schemas/agent.schema.json").read_text())


@pytest.mark.parametrize("width", [1, 15, 17, 30])
def test_a_record_follows_the_schema_and_restores_the_agent(width):
    variates = {f"v{i}": list("abcdefghij") for i in range(width)}
    agent = build_agent(variates, random_rows(0, 30, variates, missing=0.01), kmin=-2, kmax=9)
    record = orjson.loads(orjson.dumps(agent.to_snapshot()))
    jsonschema.validate(record, SCHEMA)
    assert set(record) == set(SCHEMA["required"])
    assert {type(skip) for skip in record["skips"]} == {int if width < 16 else str}
    restored = Agent.from_snapshot(record | {"pool": "landing", "version": 3})
    assert restored == agent
    assert restored.infer("v0").counts.tolist() == agent.infer("v0").counts.tolist()


@pytest.mark.parametrize("combinations", [30, 256])
def test_the_largest_pool_fits_in_one_record(combinations):
    rng, shape = np.random.default_rng(0), (limits.LINES_PER_POOL, combinations, 2)
    lines = [f"{line:0{limits.NAME_BYTES}}" for line in range(shape[0])]
    cells = np.transpose(np.unravel_index(rng.choice(np.prod(shape), 60_000, replace=False), shape))
    variates = {"line": lines, "context": range(combinations), "outcome": ["none", "some"]}
    agent = Agent.from_counts(variates, cells, rng.integers(10**7, 10**8, 60_000))
    assert len(orjson.dumps(agent.to_snapshot())) < limits.OUTPUT_BYTES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": 2}, "schema 2.*upgrade"),
        ({"schema": None}, "damaged"),
        ({"kind": "weights"}, "not an agent record"),
        ({"counts": [1]}, "8 skips for 1 counts"),
        ({"skips": [9] * 8}, "past the last cell"),
        ({"skips": [-1] * 8}, "damaged.*skips"),
        ({"rows": 5}, "do not add up"),
        ({"variates": [{"name": "a", "values": ["x"]}] * 2}, "'a' twice"),
        ({"kmax": 10**9}, "kmax"),
    ],
)
def test_a_damaged_or_newer_record_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Agent.from_snapshot(pool_agent().to_snapshot() | change)
