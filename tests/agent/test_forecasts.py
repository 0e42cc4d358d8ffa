import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from stream_app import build_agent
from stream_app.errors import InputError
from tests.agent.worlds import VARIATES, pool_agent, random_rows, small_agent


@pytest.mark.parametrize("seed", range(5))
def test_a_set_of_values_means_one_of_these(seed):
    agent = small_agent(seed)
    joint = np.asarray(agent.infer(["line", "device", "outcome"]))[[0, 2], :2].sum(axis=(0, 1))
    forecast = agent.infer("outcome", {"line": {"h1", "h3"}, "device": ["desktop", "mobile", "mobile"]})
    assert_allclose(forecast, joint / joint.sum())
    assert_allclose(agent.infer("outcome", {"line": VARIATES["line"]}), agent.infer("outcome"))


def test_axes_follow_the_order_asked():
    agent = small_agent()
    forecast = agent.infer(["outcome", "line"])
    assert_allclose(forecast, np.transpose(agent.infer(["line", "outcome"])))
    assert forecast["some", "h3"] == np.asarray(forecast)[1, 2] == dict(forecast.items())["some", "h3"]


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_equals_its_cases_one_by_one(seed):
    agent, cases = small_agent(seed), random_rows(seed + 9, 40, missing=0.3)
    for case, forecast in zip(cases, agent.infer_many("outcome", cases), strict=True):
        single = agent.infer("outcome", {name: case[name] for name in ("line", "device") if case[name]})
        assert_allclose(forecast, single)
        assert forecast.rows == single.rows


def test_a_batch_takes_named_predictors_other_columns_and_no_cases():
    agent, case = small_agent(), {"id": "7", "line": "h2", "device": "other"}
    assert_allclose(agent.infer_many("outcome", [case], ["line"])[0], agent.infer("outcome", {"line": "h2"}))
    assert agent.infer_many("outcome", [case]).rows == [agent.infer("outcome", {"line": "h2", "device": "other"}).rows]
    assert np.shape(agent.infer_many(["outcome", "line"], [])) == (0, 2, 3)


def test_compare_equals_a_question_per_value():
    agent, given = small_agent(), {"device": ["mobile", "other"]}
    compared = agent.compare("line", "outcome", given)
    singles = [agent.infer("outcome", given | {"line": line}) for line in VARIATES["line"]]
    assert_allclose(compared, singles)
    assert_allclose(compared.interval()[1], [single.interval()[1] for single in singles])


def test_with_one_k_the_interval_is_that_of_a_beta_distribution():
    forecast = pool_agent().adjusted(kmin=3, kmax=3).infer("outcome", {"line": "h2", "device": "mobile"})
    expected = stats.beta(60 + 8 / 18, 940 + 8 / 18).interval(0.8)
    assert_allclose(np.array(forecast.interval(0.8))[:, 1], expected, atol=1e-8)


def test_draws_agree_with_the_forecast_and_its_interval():
    forecast = build_agent(VARIATES, random_rows(1, 8)).infer(["line", "outcome"])
    draws = forecast.draws(40_000, seed=1)
    low, high = forecast.interval(0.5)
    assert draws.shape == (40_000, 3, 2)
    assert_allclose(draws.mean(axis=0), forecast, atol=0.003)
    assert_allclose([(draws < low).mean(axis=0), (draws > high).mean(axis=0)], 0.25, atol=0.01)
    assert_array_equal(forecast.draws(seed=3), forecast.draws(seed=3))


def test_draws_survive_tiny_parameters():
    variates = {f"v{i}": list("abcd") for i in range(20)}
    draws = build_agent(variates, kmax=0).infer("v0", dict.fromkeys(list(variates)[1:], "a")).draws(2_000, seed=0)
    assert_allclose(draws.max(axis=1), 1)
    assert_allclose(draws.mean(axis=0), 0.25, atol=0.04)


def test_an_answer_prints_as_a_table_of_harmless_text():
    assert str(build_agent({"a": ["\x1b[2J", "日本"]}).infer("a")).splitlines() == [
        "a        probability",
        "\\x1b[2J       0.5000",
        "日本          0.5000",
    ]
    assert str(build_agent({"a": range(100)}).infer("a")).endswith("... and 40 more")
    assert str(pool_agent().compare("line", "outcome", {"device": "mobile"})).splitlines()[-1].split() == [
        "h3",
        "some",
        "0.5000",
    ]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda agent: agent.infer("outcom"), "unknown variate 'outcom'; did you mean 'outcome'"),
        (lambda agent: agent.infer("outcome", {"Device": "mobile"}), "did you mean 'device'"),
        (lambda agent: agent.infer("outcome", {"device": "mobil"}), "'mobil' of 'device'; did you mean 'mobile'"),
        (lambda agent: agent.infer("outcome", {"device": ["other", "tv"]}), "the choices are 'mobile', 'desktop'"),
        (lambda agent: agent.infer("outcome", {"device": []}), "empty set"),
        (lambda agent: agent.infer("outcome", ["device"]), "must be {name: value}"),
        (lambda agent: agent.infer("outcome", {"outcome": "some"}), "must not overlap"),
        (lambda agent: agent.infer(["line", "line"]), "named twice"),
        (lambda agent: agent.infer([]), "at least one"),
        (lambda agent: agent.infer("line")["h1", "h2"], "one value for each"),
        (lambda agent: agent.infer("line").draws(10**9), "too large"),
        (lambda agent: agent.infer("line").interval(90), "between 0 and 1"),
        (lambda agent: agent.compare("line", "line"), "must not overlap"),
        (lambda agent: agent.mutual_info(["line", "device"], "line"), "must not overlap"),
        (lambda agent: agent.infer_many("outcome", [{"devise": "mobile"}]), "no column 'device'.*'devise'"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(ask, message):
    with pytest.raises(InputError, match=message):
        ask(small_agent())
