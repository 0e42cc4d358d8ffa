from collections import Counter

import numpy as np
import pandas as pd
import pytest

from stream_app.agent import choose, decide, decide_many
from stream_app.errors import InputError
from tests.agent.worlds import pool_agent, random_rows, small_agent

UTILITIES = {"A": [-1, 3], "B": [2, 2]}


def test_plain_numbers_will_do():
    choice = decide([0.1, 0.9], UTILITIES)
    assert (choice.best, choice.expected) == ("A", pytest.approx({"A": 2.6, "B": 2}))
    assert decide([0.1, 0.9]).best == decide([0.9, 0.1], [[-1, 3], [2, 2]]).best == 1


def test_labelled_utilities_are_matched_by_name():
    forecast = small_agent().infer("outcome")
    labelled = {"A": {"some": 3, "none": -1}, "B": {"some": 2, "none": 2}}
    assert decide(forecast, labelled) == decide(forecast, pd.DataFrame(labelled).T) == decide(forecast, UTILITIES)


def test_joint_outcomes_take_flat_nested_or_labelled_utilities():
    forecast = small_agent().infer(["line", "outcome"])
    rows = [range(6), [[0, 1], [2, 3], [4, 5]], dict(zip(forecast.outcomes, range(6), strict=True))]
    assert list(decide(forecast, dict(enumerate(rows))).expected.values()) == pytest.approx(
        [np.ravel(forecast) @ range(6)] * 3
    )
    assert decide(forecast).best == ("h1", "none")
    with pytest.raises(InputError, match=r"shape \(2, 3\)"):
        decide(forecast, {"A": [[0, 1, 2], [3, 4, 5]]})


def test_ties_are_broken_evenly_and_repeatably():
    # The first two differ by rounding alone. The last is worse, whatever the size of its other numbers.
    utilities = {"A": [0.1 + 0.2, 0.3], "B": [0.3, 0.3], "C": [0.3, 0.2999999], "D": [-1e15, 0]}
    choices = decide_many([[0.5, 0.5]] * 2_000, utilities, seed=1)
    assert Counter(choices.best) == pytest.approx({"A": 1_000, "B": 1_000}, abs=80)
    assert choices.best == decide_many([[0.5, 0.5]] * 2_000, utilities, seed=1).best
    assert {decide([0.5, 0.5], utilities, seed=seed).best for seed in range(20)} == {"A", "B"}


def test_a_batch_equals_its_cases_one_by_one():
    forecasts = small_agent().infer_many("outcome", random_rows(1, 30))
    utilities = {"A": [-1, 3], "B": [1, 1]}
    choices = decide_many(forecasts, utilities)
    assert set(choices.best) == {"A", "B"}
    for case, forecast in enumerate(forecasts):
        assert choices[case].optimal == decide(forecast, utilities).optimal
        assert choices[case].expected == pytest.approx(decide(forecast, utilities).expected)


def test_choosing_a_line_weighs_costs_and_passes_over_what_was_never_shown():
    compared = pool_agent().compare("line", "outcome", {"device": "mobile"})
    free = choose(compared, {line: [0, 100] for line in ("h3", "h2", "h1")})
    assert (free.best, free.expected) == ("h2", pytest.approx({"h1": 3, "h2": 6}, abs=0.02))
    assert choose(compared, {"h1": [0, 100], "h2": [-4, 96]}).best == "h1"
    assert choose(compared, {"h3": [0, 100]}).best == "h3"
    with pytest.raises(InputError, match="'H2' of 'line'; did you mean 'h2'"):
        choose(compared, {"H2": [0, 1]})


@pytest.mark.parametrize(
    ("utilities", "message"),
    [
        ({"A": [1, 2, 3]}, r"'A' have the shape \(3,\).*2 outcomes"),
        ({"A": 1}, "shape"),
        ([1, 2], "a row per decision"),
        ([[1, 2], [3]], "equal length"),
        ({"A": [1, float("nan")]}, "finite"),
        ({"A": {"none": 1, "sone": 2}}, "unknown outcome 'sone'; did you mean"),
        ({"A": {"none": 1}}, "lack the outcome 'some'"),
        ({}, "no decision"),
    ],
)
def test_bad_utilities_are_refused_with_their_cause(utilities, message):
    with pytest.raises(InputError, match=message):
        decide(small_agent().infer("outcome"), utilities)


@pytest.mark.parametrize("probabilities", [[0.5, 0.6], [-0.5, 1.5], [], [[0.5, 0.5], [0.5, 0.5]]])
def test_what_is_not_one_distribution_is_refused(probabilities):
    with pytest.raises(InputError, match="add up to 1"):
        decide(probabilities)
