"""The prior: a mixture of Dirichlet distributions, each spreading 2^k imagined rows evenly over the cells."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_app.agent.counts import Floats, Ints
from stream_app.errors import InputError

K_LIMIT = 64
# The range of k, unless another is asked for.
KMIN, KMAX = 0, 20


def require_k_range(kmin: int, kmax: int) -> None:
    if not all(isinstance(k, int | np.integer) for k in (kmin, kmax)) or not -K_LIMIT <= kmin <= kmax <= K_LIMIT:
        raise InputError(
            f"kmin and kmax must be whole numbers with {-K_LIMIT} <= kmin <= kmax <= {K_LIMIT}, not {kmin} and {kmax}"
        )


@dataclass(frozen=True, slots=True)
class Mixture:
    """What the rows say about k."""

    concentrations: Floats
    posterior: Floats
    #: The imagined rows of the one Dirichlet distribution that forecasts as the whole mixture does.
    prior_rows: float

    @classmethod
    def fit(cls, counts: Ints, cells: int, kmin: int, kmax: int) -> Self:
        """With a = 2^k, P(rows | k) is the product over cells of rising(a / cells, count), over rising(a, rows)."""
        concentrations: Floats = np.ldexp(1.0, np.arange(kmin, kmax + 1))
        rows = float(counts.sum())
        log_evidence = np.zeros(len(concentrations))
        if rows:
            distinct, times = np.unique(counts.astype(np.float64), return_counts=True)
            for k, log_a in enumerate(np.log(concentrations)):
                of_cells = times * _log_rising(log_a - math.log(cells), distinct)
                log_evidence[k] = of_cells.sum() - _log_rising(log_a, np.array([rows]))[0]
        posterior = np.exp(log_evidence - log_evidence.max())
        posterior /= posterior.sum()
        posterior.flags.writeable = False
        return cls(
            concentrations, posterior, float(np.average(concentrations, weights=posterior / (concentrations + rows)))
        )


def _log_rising(log_x: float, n: Floats) -> Floats:
    """log(x (x + 1) ... (x + n - 1)) for n >= 1. It takes log x, since x itself may be too small for a float."""
    x = math.exp(log_x)
    if x < 1e4:
        return log_x - math.lgamma(x + 1) + np.fromiter(map(math.lgamma, (x + n).tolist()), np.float64, len(n))
    # Two large log-gammas would cancel, so their Stirling series are subtracted term by term.
    return np.asarray((x - 0.5) * np.log1p(n / x) + n * (np.log(x + n) - 1) - n / (12 * x * (x + n)))


def divergence_from_uniform(counts: Ints, cells: int, prior_rows: float) -> float:
    """The sum of p log2(p * cells) over the cells of a forecast. Empty cells are alike, so they make one term."""
    total = float(counts.sum()) + prior_rows
    held = (counts + prior_rows * (1 / cells)) / total
    imagined = prior_rows / total
    of_empty = imagined * ((cells - len(counts)) / cells) * math.log2(imagined)
    return float(held @ (np.log2(held) + math.log2(cells))) + of_empty
