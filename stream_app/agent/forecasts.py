"""Answers: probabilities with their labels, and how sure they are."""

import math
from collections.abc import Iterator
from itertools import islice, product
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_app.agent.counts import Floats
from stream_app.agent.frequencies import Seed, draw_frequencies, frequency_quantile
from stream_app.agent.prior import Mixture
from stream_app.agent.text import text_table
from stream_app.agent.variates import Domains, Variates, hint, outcome_name, spelled_as
from stream_app.errors import InputError

ANSWER_NUMBERS = 20_000_000
_AXES = 60
_PRINTED_ROWS = 60
# Far below any count, yet safe to divide by.
_LEAST_SHARE = 1e-270


def require_room(numbers: int, remedy: str, axes: int = 0) -> None:
    if numbers > ANSWER_NUMBERS:
        amount = f"{numbers:,}" if numbers < 10**12 else f"about 10^{math.log10(numbers):.0f}"
        raise InputError(
            f"the answer is too large to hold: {amount} numbers, and the limit is {ANSWER_NUMBERS:,}; {remedy}"
        )
    if axes > _AXES:
        raise InputError(f"the answer is too large to hold: {axes} axes, and the limit is {_AXES}; {remedy}")


def share_of(matching: int, cells: int) -> float:
    """The part of all cells that agree with the predictors, and so the part of the prior that they keep."""
    return max(matching / cells, _LEAST_SHARE)


class _Answer:
    """P(y | x) = (n(x, y) + A s / M_Y) / (n(x) + A s), for A imagined rows and a share s of the cells."""

    __slots__ = ("_counts", "_mixture", "_share", "probabilities", "variates")

    def __init__(self, variates: Domains, counts: Floats, share: float | Floats, mixture: Mixture) -> None:
        """The last axis of `counts` runs over the outcomes. `share` broadcasts against it."""
        weights = counts + mixture.prior_rows / counts.shape[-1] * share
        weights /= weights.sum(axis=-1, keepdims=True)
        #: The predictands, with their values in the order of the axes.
        self.variates = variates
        self.probabilities: Floats = weights.reshape((*counts.shape[:-1], *map(len, variates.values())))
        self._counts, self._share, self._mixture = counts, share, mixture

    @property
    def outcomes(self) -> list[tuple[str, ...]]:
        """The predictands' joint values, the last varying fastest."""
        return list(product(*self.variates.values()))

    @property
    def counts(self) -> NDArray[np.int64]:
        """How many rows had these predictors and each outcome."""
        return self._counts.astype(np.int64).reshape(self.probabilities.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.probabilities, dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.probabilities)

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The bounds of a central credible interval for each outcome's frequency in the whole population."""
        if not 0 < level < 1:
            raise InputError(f"an interval's level must be between 0 and 1, not {level}")
        low, high = (
            frequency_quantile(self._counts, self._share, self._mixture, tail).reshape(self.probabilities.shape)
            for tail in ((1 - level) / 2, (1 + level) / 2)
        )
        return low, high

    def draws(self, number: int = 100, seed: Seed = None) -> Floats:
        """Frequencies that the whole population may have. The first axis runs over the draws."""
        if number < 1:
            raise InputError(f"the number of draws must be at least 1, not {number}")
        require_room(number * self._counts.size, "ask for fewer draws")
        drawn = draw_frequencies(self._counts, self._share, self._mixture, number, seed)
        return drawn.reshape((number, *self.probabilities.shape))


class Forecast(_Answer):
    """The probabilities of the predictands' joint values. As an array, it has an axis per predictand."""

    __slots__ = ()

    @property
    def rows(self) -> int:
        """How many rows had these predictors. With none, the forecast is uniform."""
        return int(self._counts.sum())

    def __getitem__(self, outcome: object) -> float:
        """The probability of one value, or of a tuple with a value per predictand."""
        values = outcome if isinstance(outcome, tuple) else (outcome,)
        if len(values) != len(self.variates):
            raise InputError(f"an outcome has one value for each of {', '.join(self.variates)}")
        return float(self.probabilities[tuple(map(Variates(self.variates).index, self.variates, values))])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.probabilities)

    def items(self) -> Iterator[tuple[tuple[str, ...], float]]:
        return zip(product(*self.variates.values()), map(float, self.probabilities.flat), strict=True)

    def plot(self, path: str | PathLike[str], draws: int = 100, seed: Seed = None, title: str = "") -> None:
        """Saves a plot of draws with the forecast on top, as PNG, SVG or PDF."""
        from stream_app.agent.plot import save_plot

        labels = [", ".join(outcome) for outcome in self.outcomes]
        names = ", ".join(self.variates)
        save_plot(path, labels, self.probabilities.ravel(), self.draws(draws, seed), names, "frequency", title)

    def __repr__(self) -> str:
        rows = [[*outcome, f"{p:.4f}"] for outcome, p in islice(self.items(), _PRINTED_ROWS)]
        return _table([*self.variates, "probability"], rows, self._counts.size)


class Forecasts(_Answer):
    """A forecast per case. As an array, it has an axis of cases, then an axis per predictand."""

    __slots__ = ("cases",)

    def __init__(
        self, variates: Domains, counts: Floats, share: Floats, mixture: Mixture, cases: Domains | None = None
    ) -> None:
        super().__init__(variates, counts, share, mixture)
        #: From `compare`: the variates whose joint values are the cases.
        self.cases = cases or {}

    @property
    def rows(self) -> NDArray[np.int64]:
        """How many rows had each case's predictors."""
        return np.asarray(self._counts.sum(axis=-1), np.int64)

    def __getitem__(self, case: int) -> Forecast:
        return Forecast(self.variates, self._counts[case], np.asarray(self._share)[case], self._mixture)

    def __iter__(self) -> Iterator[Forecast]:
        return map(self.__getitem__, range(len(self)))

    def plot(
        self, path: str | PathLike[str], draws: int = 100, seed: Seed = None, title: str = "", outcome: object = None
    ) -> None:
        """Saves a plot of one outcome's frequency across the cases. By default the outcome is the last."""
        from stream_app.agent.plot import save_plot

        names = list(map(outcome_name, self.outcomes))
        name = names[-1] if outcome is None else spelled_as(outcome_name(outcome), names)
        if name not in names:
            raise InputError(f"unknown outcome {name!r}{hint(name, names)}")
        if not len(self):
            raise InputError("there are no cases to plot")
        column = names.index(name)
        forecast = self.probabilities.reshape(len(self), -1)[:, column]
        drawn = self.draws(draws, seed).reshape(draws, len(self), -1)[..., column]
        labels = [", ".join(case) for case in self._case_labels()]
        y_label = f"frequency of {'|'.join(self.variates)} = {name}"
        save_plot(path, labels, forecast, drawn, ", ".join(self.cases) or "case", y_label, title)

    def _case_labels(self) -> Iterator[tuple[str, ...]]:
        return product(*self.cases.values()) if self.cases else ((str(case),) for case in range(len(self)))

    def __repr__(self) -> str:
        rows = (
            [*case, *outcome, f"{p:.4f}"]
            for case, forecast in zip(self._case_labels(), self, strict=True)
            for outcome, p in forecast.items()
        )
        header = [*(self.cases or ["case"]), *self.variates, "probability"]
        return _table(header, list(islice(rows, _PRINTED_ROWS)), self._counts.size)


def _table(header: list[str], rows: list[list[str]], total: int) -> str:
    more = f"\n... and {total - len(rows):,} more" if total > len(rows) else ""
    return text_table(header, rows, labels=len(header) - 1) + more
