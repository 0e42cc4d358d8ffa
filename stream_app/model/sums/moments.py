"""Running moments of the lines on a page and the reward that followed."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stream_app.arrays import Flags, Floats, Ints
from stream_app.errors import InputError
from stream_app.model.sums.pages import line_sums, pair_sums

DEFAULT_BLEED = 0.998
_BLOCK_ROWS = 4_096


class Moments:
    """Weighted means and centred sums, in which observation i of n weighs `bleed ** (n - i)`.

    Batches combine by the pairwise update of Chan, Golub and LeVeque, so a large offset costs no precision.

    >>> moments = Moments(2, bleed=1)
    >>> moments.push([1, 0], 3.0)
    >>> moments.push_many([[0, 1], [0, 1], [1, 0]], [1.0, 1.0, 3.0])
    >>> moments.weight, moments.mean_r, moments.cov_xr.tolist()
    (4.0, 2.0, [0.5, -0.5])
    """

    def __init__(self, dim: int, bleed: float = DEFAULT_BLEED) -> None:
        if dim < 0 or not 0 < bleed <= 1:
            raise InputError(f"dim must be at least 0, and bleed above 0 and at most 1; got {dim} and {bleed}")
        self.bleed = bleed
        self.weight = 0.0
        """The effective sample size, which tends to `1 / (1 - bleed)`."""
        # The reward is the last variable, after the lines.
        self._mean = np.zeros(dim + 1)
        self._sums = np.zeros((dim + 1, dim + 1))

    @property
    def dim(self) -> int:
        return len(self._mean) - 1

    @property
    def mean_r(self) -> float:
        return float(self._mean[-1])

    @property
    def var_r(self) -> float:
        return float(self._sums[-1, -1]) / (self.weight or 1)

    @property
    def sd_r(self) -> float:
        return math.sqrt(self.var_r)

    @property
    def rate(self) -> Floats:
        """The share of pages that had each line."""
        return self._mean[:-1].copy()

    @property
    def cov_xx(self) -> Floats:
        return self._sums[:-1, :-1] / (self.weight or 1)

    @property
    def cov_xr(self) -> Floats:
        return self._sums[:-1, -1] / (self.weight or 1)

    def push(self, x: ArrayLike, r: float) -> None:
        """One page, as an indicator per line, and its reward."""
        page = np.asarray(x, dtype=float)
        if page.shape != (self.dim,):
            raise InputError(f"expected {self.dim} indicators, got the shape {page.shape}")
        row = np.empty(self.dim + 1)
        row[:-1], row[-1] = page, r
        _require_finite(row)
        self._add(self.bleed, 1.0, row, None)

    def push_many(self, xs: ArrayLike, rs: ArrayLike) -> None:
        """A row of indicators per page, oldest first. The same as pushing each in turn."""
        pages, rewards = np.asarray(xs), np.asarray(rs, dtype=float)
        if rewards.ndim != 1 or (pages.shape != (len(rewards), self.dim) and (pages.size or rewards.size)):
            raise InputError(f"expected {self.dim} indicators per reward, got {pages.shape} for {rewards.shape}")
        _require_finite(pages)
        _require_finite(rewards)
        for start in range(0, len(rewards), _BLOCK_ROWS):
            rows = np.column_stack([pages[start : start + _BLOCK_ROWS], rewards[start : start + _BLOCK_ROWS]])
            weights = self._weights(len(rows))
            mean = _centre(rows, weights)
            rows *= np.sqrt(weights)[:, None]
            self._add(self.bleed ** len(rows), float(weights.sum()), mean, rows.T @ rows)

    def push_pages(self, pages: Ints, rs: ArrayLike) -> None:
        """`push_many` for pages given as rows of distinct line indexes, padded with -1. Far quicker on many lines."""
        rewards = np.array(rs, dtype=float)
        if pages.ndim != 2 or rewards.shape != pages.shape[:1]:
            raise InputError(f"expected a page per reward, got {pages.shape} for {rewards.shape}")
        if not -1 <= pages.min(initial=-1) <= pages.max(initial=-1) < self.dim:
            raise InputError(f"line indexes must be below {self.dim}, or -1 for none")
        _require_finite(rewards)
        if not len(rewards):
            return
        weights = self._weights(len(rewards))
        weight, mean_r = float(weights.sum()), _centre(rewards, weights)
        pairs = pair_sums(pages, weights, self.dim)
        varied = line_sums(pages, np.ones(len(pages)), self.dim) < len(pages)
        weighted = weights * rewards
        mean, sums = centred(
            weight, pairs, line_sums(pages, weighted, self.dim), weighted.sum(), weighted @ rewards, varied
        )
        mean[-1] += mean_r
        self._add(self.bleed ** len(rewards), weight, mean, sums)

    def merge(self, other: "Moments") -> None:
        """Adds the observations of `other`, each at the weight that it has there."""
        if other.dim != self.dim:
            raise InputError(f"cannot merge {other.dim} lines into {self.dim}; grow the smaller first")
        if other.weight:
            self._add(1.0, other.weight, other._mean, other._sums)

    def grow(self, count: int = 1) -> None:
        """Adds lines that no page has had so far."""
        if count < 0:
            raise InputError(f"cannot grow by {count} lines")
        at = [self.dim] * count
        self._mean = np.insert(self._mean, at, 0)
        self._sums = np.insert(np.insert(self._sums, at, 0, axis=0), at, 0, axis=1)

    def forget(self, lines: Ints) -> None:
        """Makes it as if no page had had these lines."""
        self._mean[lines] = self._sums[lines] = self._sums[:, lines] = 0

    def state(self) -> tuple[float, Floats, Floats]:
        """The weight, the means and the centred sums of products. The reward comes after the lines."""
        return self.weight, self._mean.copy(), self._sums.copy()

    @classmethod
    def from_state(cls, weight: float, mean: Floats, sums: Floats, bleed: float = DEFAULT_BLEED) -> Self:
        moments = cls(0, bleed)
        moments.weight, moments._mean, moments._sums = weight, np.array(mean, float), np.array(sums, float)
        return moments

    def _weights(self, count: int) -> Floats:
        weights: Floats = np.exp(np.arange(count - 1, -1, -1) * math.log(self.bleed))
        return weights

    def _add(self, decay: float, weight: float, mean: Floats, sums: Floats | None) -> None:
        kept = self.weight * decay
        self.weight = kept + weight
        gap = mean - self._mean
        self._mean += gap * (weight / self.weight)
        gap *= math.sqrt(kept * weight / self.weight)
        self._sums *= decay
        self._sums += gap[:, None] * gap
        if sums is not None:
            self._sums += sums


def centred(
    weight: float, pairs: Floats, line_rewards: Floats, rewards: float, squares: float, varied: Flags
) -> tuple[Floats, Floats]:
    """Means and centred sums, from plain sums over pages. Lines that have not `varied` were on every page."""
    mean = np.append(np.where(varied, pairs.diagonal() / weight, 1), rewards / weight)
    sums = np.empty((len(mean), len(mean)))
    sums[:-1, :-1], sums[-1, :-1], sums[:-1, -1], sums[-1, -1] = pairs, line_rewards, line_rewards, squares
    sums -= weight * np.outer(mean, mean)
    # Rounding must not pass for variation.
    constant = np.flatnonzero(~varied)
    sums[constant] = sums[:, constant] = 0
    sums[-1, -1] = max(sums[-1, -1], 0)
    return mean, sums


def _centre(rows: Floats, weights: Floats) -> Floats:
    """Subtracts the weighted mean in place and returns it. A constant comes out as exactly zero."""
    origin: Floats = rows[-1].copy()
    rows -= origin
    shift: Floats = weights @ rows / weights.sum()
    rows -= shift
    return origin + shift


def _require_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise InputError("indicators and rewards must be finite numbers; nothing was added")
