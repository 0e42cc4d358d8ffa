"""Decisions that maximise expected utility."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_app.agent.counts import Floats
from stream_app.agent.forecasts import Forecast, Forecasts, require_room
from stream_app.agent.frequencies import Seed
from stream_app.agent.variates import hint, outcome_name
from stream_app.errors import InputError

#: {decision: a utility per outcome, in order or by label}, a data frame or matrix with a row per decision, or None.
Utilities = Any

# Expected utilities that differ by rounding alone are tied.
_ROUNDING = 1e-14


@dataclass(frozen=True, slots=True)
class Choice:
    best: Any
    expected: dict[Any, float]
    #: Every decision with the highest expected utility. `best` is one of them, at random.
    optimal: list[Any]


@dataclass(frozen=True, slots=True, eq=False)
class Choices:
    #: A decision per case.
    best: list[Any]
    #: For each decision, its expected utility in each case.
    expected: dict[Any, Floats]
    #: Whether each decision (column) is among the best in each case (row).
    optimal: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.best)

    def __getitem__(self, case: int) -> Choice:
        expected = {decision: float(utilities[case]) for decision, utilities in self.expected.items()}
        optimal = [decision for decision, is_optimal in zip(expected, self.optimal[case], strict=True) if is_optimal]
        return Choice(self.best[case], expected, optimal)


def decide(probabilities: Forecast | ArrayLike, utilities: Utilities = None, seed: Seed = None) -> Choice:
    """The decision with the highest expected utility. Without utilities, the decision is a guess of the outcome."""
    if isinstance(probabilities, Forecasts):
        raise InputError("these are the forecasts of many cases; use decide_many")
    flat = _numbers(probabilities, "the probabilities").reshape(1, -1)
    return _decide(flat, probabilities if isinstance(probabilities, Forecast) else None, utilities, seed)[0]


def decide_many(probabilities: Forecasts | ArrayLike, utilities: Utilities = None, seed: Seed = None) -> Choices:
    """`decide` for each case. The first axis of `probabilities` runs over the cases."""
    array = _numbers(probabilities, "the probabilities")
    if array.ndim < 2 or isinstance(probabilities, Forecast):
        raise InputError("this is the forecast of one case; use decide")
    flat = array.reshape(len(array), int(np.prod(array.shape[1:])))
    return _decide(flat, probabilities if isinstance(probabilities, Forecasts) else None, utilities, seed)


def choose(forecasts: Forecasts, utilities: Utilities, seed: Seed = None) -> Choice:
    """The best of the values that `Agent.compare` compared, where the decision itself sways the outcome.

    `utilities` has a row for each value to choose from. A value that no row had is passed over, unless all are
    such: its forecast is the uniform prior, which would beat any real rate of a rare outcome.
    """
    if not isinstance(forecasts, Forecasts) or len(forecasts.cases) != 1:
        raise InputError("choose takes the forecasts that compare gives for the values of one variate")
    ((name, values),) = forecasts.cases.items()
    decisions, matrix = _utility_matrix(utilities, forecasts, len(forecasts.outcomes))
    indexes = {value: index for index, value in enumerate(values)}
    for decision in map(str, decisions):
        if decision not in indexes:
            raise InputError(f"unknown value {decision!r} of {name!r}{hint(decision, indexes)}")
    cases = np.array([indexes[str(decision)] for decision in decisions])
    seen = forecasts.rows[cases] > 0
    kept = np.flatnonzero(seen | ~seen.any())
    terms = (forecasts.probabilities.reshape(len(values), -1)[cases] * matrix)[kept]
    return _best([decisions[row] for row in kept], terms.sum(axis=1)[None], np.abs(terms).sum(axis=1)[None], seed)[0]


def _decide(probabilities: Floats, labels: Forecast | Forecasts | None, utilities: Utilities, seed: Seed) -> Choices:
    cases, outcomes = probabilities.shape
    if (probabilities < 0).any() or (np.abs(probabilities.sum(axis=1) - 1) > 1e-3).any():
        raise InputError("the probabilities of a case must be at least 0 and add up to 1")
    if utilities is None:
        return _best(_outcome_labels(labels, outcomes), probabilities, probabilities, seed)
    decisions, matrix = _utility_matrix(utilities, labels, outcomes)
    require_room(cases * len(decisions), "decide fewer cases at a time")
    return _best(decisions, probabilities @ matrix.T, probabilities @ np.abs(matrix).T, seed)


def _best(decisions: Sequence[Hashable], expected: Floats, magnitudes: Floats, seed: Seed) -> Choices:
    slack = _ROUNDING * magnitudes
    optimal = expected + slack >= (expected - slack).max(axis=1, keepdims=True)
    best = optimal.argmax(axis=1)
    if len(tied := np.flatnonzero(optimal.sum(axis=1) > 1)):
        lots = np.random.default_rng(seed).random((len(tied), len(decisions)))
        best[tied] = (lots + optimal[tied]).argmax(axis=1)
    return Choices(
        [decisions[index] for index in best.tolist()], dict(zip(decisions, expected.T, strict=True)), optimal
    )


def _outcome_labels(labels: Forecast | Forecasts | None, outcomes: int) -> Sequence[Hashable]:
    if labels is None:
        return range(outcomes)
    return labels.outcomes if len(labels.variates) > 1 else next(iter(labels.variates.values()))


def _utility_matrix(
    utilities: Utilities, labels: Forecast | Forecasts | None, outcomes: int
) -> tuple[list[Hashable], Floats]:
    if hasattr(utilities, "iterrows"):
        utilities = dict(utilities.iterrows())
    if not isinstance(utilities, Mapping):
        matrix = _numbers(utilities, "the utilities")
        if matrix.ndim < 2:
            raise InputError("the utilities need a row per decision, each with a number per outcome")
        utilities = dict(enumerate(matrix))
    if not utilities:
        raise InputError("the utilities name no decision")
    shapes = [(outcomes,)] if labels is None else [(outcomes,), tuple(map(len, labels.variates.values()))]
    rows = []
    for decision, row in utilities.items():
        what = f"the utilities of {decision!r}"
        if hasattr(row, "keys"):
            row = _in_order(dict(row), _outcome_labels(labels, outcomes), what)
        numbers = _numbers(row, what)
        if numbers.shape not in shapes and (labels is not None or numbers.size != outcomes):
            raise InputError(
                f"{what} have the shape {numbers.shape}, but need one number for each of {outcomes:,} outcomes"
            )
        rows.append(numbers.ravel())
    return list(utilities), np.array(rows)


def _in_order(row: Mapping[Any, Any], outcomes: Sequence[Hashable], what: str) -> list[Any]:
    given = {outcome_name(outcome): utility for outcome, utility in row.items()}
    known = dict.fromkeys(map(outcome_name, outcomes))
    if len(known) < len(outcomes):
        raise InputError(f"{what} must be a list: with | in the values, two outcomes have one name")
    for outcome in given:
        if outcome not in known:
            raise InputError(f"{what} name the unknown outcome {outcome!r}{hint(outcome, known)}")
    for outcome in known:
        if outcome not in given:
            raise InputError(f"{what} lack the outcome {outcome!r}")
    return [given[outcome] for outcome in known]


def _numbers(values: object, what: str) -> Floats:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers, in rows of equal length") from None
    if not np.isfinite(array).all():
        raise InputError(f"{what} must be finite numbers")
    return array
