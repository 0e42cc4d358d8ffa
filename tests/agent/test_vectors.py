"""The agent against what the R code of ADA511 (L. Porta Mana, CC BY-SA 4.0) gives on synthetic rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stream_app import Agent, build_agent, decide

CASES = json.loads(Path(__file__).with_name("vectors.json").read_text())["cases"]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case["name"])
def case(request):
    return request.param


@pytest.fixture(scope="module")
def agent(case):
    rows = [dict(zip(case["variates"], row, strict=True)) for row in case["rows"]]
    counts = case.get("counts", [1] * len(rows))
    repeated = (row for row, count in zip(rows, counts, strict=True) for _ in range(count))
    built = build_agent(case["variates"], repeated, case["kmin"], case["kmax"])
    return Agent.from_snapshot(json.loads(json.dumps(built.to_snapshot())))


def test_rows_and_k_posterior(case, agent):
    assert (agent.rows, agent.cells) == (case["N"], case["M"])
    assert agent.dropped == sum(None in row for row in case["rows"])
    assert_allclose(agent.k_posterior, case["k_posterior"], rtol=0, atol=1e-8)
    assert_allclose(agent.k_posterior, case["k_posterior_mpmath"], rtol=0, atol=1e-9)


def test_infer_singly_and_in_a_batch(case, agent):
    for query in case["infer"]:
        expected = [entry["p"] for entry in query["probabilities"]]
        forecast = agent.infer(query["predictands"], query["predictors"])
        assert forecast.outcomes == [tuple(entry["values"]) for entry in query["probabilities"]]
        assert_allclose(np.ravel(forecast), expected, rtol=0, atol=1e-9)
        assert_allclose(
            np.ravel(agent.infer_many(query["predictands"], [query["predictors"]])), expected, rtol=0, atol=1e-9
        )


def test_mutual_information(case, agent):
    found = [agent.mutual_info(query["a"], query["b"]) for query in case["mutual_information"]]
    assert_allclose(found, [query["shannons"] for query in case["mutual_information"]], rtol=0, atol=1e-9)


def test_decide(case, agent):
    for query in case["decide"]:
        utilities = query["utilities"] and dict(zip(query["decisions"], query["utilities"], strict=True))
        choice = decide(agent.infer(query["predictands"], query["predictors"]), utilities)
        assert_allclose(
            [choice.expected[each] for each in query["decisions"]], query["expected_utilities"], rtol=0, atol=1e-9
        )
        assert sorted(choice.optimal) == sorted(query["optimal"])
        assert choice.best in query["optimal"]
