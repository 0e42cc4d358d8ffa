"""The agent: counts of rows, and the questions that they answer."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from stream_app.agent.counts import Counts, Floats, columns_of, positions_of
from stream_app.agent.forecasts import Forecast, Forecasts, require_room, share_of
from stream_app.agent.prior import KMAX, KMIN, Mixture, divergence_from_uniform, require_k_range
from stream_app.agent.record import EXACT_INTEGER, AgentRecord, pack
from stream_app.agent.rows import MISSING, RowBatch, Rows, batches, values_seen
from stream_app.agent.variates import Domains, Names, Variates, hint, require_disjoint
from stream_app.errors import InputError
from stream_app.files.outputs import replacing

#: For each variate that is known, its value, or a collection of values that means "one of these".
Predictors = Mapping[str, Any]

_CACHED_MARGINALS = 16


class Agent:
    """Forecasts any variates from any others. It never changes: `with_rows` and `merge` return a new agent.

    Make one with `build_agent`, `from_counts`, `from_snapshot` or `load`.
    """

    def __init__(
        self, variates: Variates, counts: Counts, kmin: int = KMIN, kmax: int = KMAX, dropped: int = 0
    ) -> None:
        require_k_range(kmin, kmax)
        self.kmin, self.kmax = int(kmin), int(kmax)
        #: How many rows were left out because they lacked a value.
        self.dropped = dropped
        self._variates = variates
        self._counts = counts
        self._marginals: dict[tuple[str, ...], Counts] = {}

    @classmethod
    def from_counts(
        cls,
        variates: Mapping[str, Iterable[Any]],
        cells: ArrayLike,
        counts: ArrayLike,
        kmin: int = KMIN,
        kmax: int = KMAX,
    ) -> Self:
        """`cells` has a row of value indexes for each of `counts`. Cells may repeat or be empty, in any order."""
        space = Variates(variates)
        sizes = list(space.sizes.values())
        cells, counts = _naturals(cells, "cells"), _naturals(counts, "counts")
        if counts.ndim != 1 or (cells.shape != (len(counts), len(sizes)) and cells.size + counts.size):
            raise InputError(f"the cells have the shape {cells.shape}, not a row per count and a column per variate")
        cells = cells.reshape(len(counts), len(sizes))
        if (cells >= sizes).any():
            raise InputError("a cell has an index past the last value of its variate")
        return cls(space, Counts.gather(positions_of(list(cells.T), sizes, len(counts)), counts), kmin, kmax)

    @classmethod
    def from_snapshot(cls, record: Mapping[str, Any]) -> Self:
        parsed = AgentRecord.parse(record)
        return cls(*parsed.unpack(), parsed.kmin, parsed.kmax, parsed.dropped)

    def to_snapshot(self) -> dict[str, Any]:
        return pack(self._variates.domains, self._counts, self.kmin, self.kmax, self.dropped)

    @classmethod
    def load(cls, path: str | PathLike[str], pool: str | None = None) -> Self:
        """Reads a saved agent, or one pool's from the output of `replay --json` or `show --json`."""
        from stream_app.agent.saved import agent_record, read_records

        return cls.from_snapshot(agent_record(read_records(path), pool))

    def save(self, path: str | PathLike[str]) -> None:
        with replacing(Path(path)) as file:
            file.write(orjson.dumps(self.to_snapshot(), option=orjson.OPT_APPEND_NEWLINE))

    @property
    def variates(self) -> Domains:
        return dict(self._variates.domains)

    @property
    def rows(self) -> int:
        """How many complete rows it has learned from."""
        return int(self._counts.counts.sum())

    @property
    def cells(self) -> int:
        """How many joint values the variates have."""
        return self._variates.size(self._variates.domains)

    @property
    def k_posterior(self) -> Floats:
        """The probability of each k from `kmin` to `kmax`."""
        return self._mixture.posterior

    @property
    def prior_rows(self) -> float:
        """How many rows the prior is worth, spread evenly over all cells."""
        return self._mixture.prior_rows

    def with_rows(self, rows: Rows) -> Self:
        """This agent, having also learned from these rows."""
        return self._with_batches(batches(rows, self._variates.domains))

    def merge(self, other: "Agent") -> Self:
        """The agent of both agents' rows. Variates and values are matched by name, and new values go last."""
        mine, theirs = self._variates.domains, other._variates.domains
        for name in sorted(mine.keys() ^ theirs.keys()):
            raise InputError(
                f"only one of the agents has the variate {name!r}{hint(name, theirs if name in mine else mine)}"
            )
        if (self.kmin, self.kmax) != (other.kmin, other.kmax):
            raise InputError(f"the agents' k differ: {self.kmin} to {self.kmax}, and {other.kmin} to {other.kmax}")
        both = Variates({name: dict.fromkeys(mine[name] + theirs[name]) for name in mine})
        counts = Counts.combine([self._counts_among(both), other._counts_among(both)])
        return type(self)(both, counts, self.kmin, self.kmax, self.dropped + other.dropped)

    __add__ = merge

    def adjusted(self, variates: Names | None = None, kmin: int | None = None, kmax: int | None = None) -> Self:
        """The agent of the same rows with only these variates, or with another range of k."""
        kept, counts = self._variates, self._counts
        if variates is not None:
            names = kept.known(variates)
            kept, counts = Variates(kept.select(names)), self._marginal(names)
        kmin, kmax = self.kmin if kmin is None else kmin, self.kmax if kmax is None else kmax
        return type(self)(kept, counts, kmin, kmax, self.dropped)

    def infer(self, predictands: Names, predictors: Predictors | None = None) -> Forecast:
        """The probabilities of the predictands' joint values, given the predictors."""
        names = self._asked(predictands, predictors or {})
        counts, share = self._count(names, predictors or {})
        return Forecast(self._variates.select(names), counts, share, self._mixture)

    def compare(self, by: Names, predictands: Names, predictors: Predictors | None = None) -> Forecasts:
        """A forecast under each value of `by`, such as the outcome under each line."""
        predictors = predictors or {}
        compared, names = self._asked(by, predictors), self._asked(predictands, predictors)
        require_disjoint(compared, names, "the compared variates and the predictands")
        counts, share = self._count(compared + names, predictors)
        cases = self._variates.size(compared)
        shares = np.full((cases, 1), share / cases)
        select = self._variates.select
        return Forecasts(select(names), counts.reshape(cases, -1), shares, self._mixture, select(compared))

    def infer_many(self, predictands: Names, cases: Rows, predictors: Names | None = None) -> Forecasts:
        """A forecast for each row of `cases`, where a missing value is a predictor that is not known.

        The predictors are the columns that are variates but not predictands, unless `predictors` names them.
        """
        chosen = None if predictors is None else self._variates.known(predictors)
        names = self._asked(predictands, chosen or ())
        outcomes = self._variates.size(names)
        require_room(outcomes, "ask for fewer predictands", len(names))
        counts, shares = [np.zeros((0, outcomes))], [np.zeros((0, 1))]
        for batch in batches(cases, self._variates.domains):
            require_room((batch.start + batch.length) * outcomes, "ask about fewer cases or predictands")
            some, share = self._count_cases(
                names, batch, self._predictors_in(batch, names) if chosen is None else chosen
            )
            counts.append(some)
            shares.append(share)
        return Forecasts(self._variates.select(names), np.concatenate(counts), np.concatenate(shares), self._mixture)

    def mutual_info(self, a: Names, b: Names) -> float:
        """How much two sets of variates tell about each other in the next row, in shannons."""
        first, second = self._asked(a, ()), self._asked(b, ())
        require_disjoint(first, second, "sets of variates")
        joint, of_first, of_second = (
            divergence_from_uniform(self._marginal(names).counts, self._variates.size(names), self.prior_rows)
            for names in (first + second, first, second)
        )
        return max(0.0, joint - of_first - of_second)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Agent) and self.to_snapshot() == other.to_snapshot()

    def __repr__(self) -> str:
        return f"<Agent of {list(self._variates.domains)}: {self.rows:,} rows, {self.dropped:,} dropped>"

    @cached_property
    def _mixture(self) -> Mixture:
        return Mixture.fit(self._counts.counts, self.cells, self.kmin, self.kmax)

    @cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        """Each variate's value index in each cell that holds rows."""
        sizes = self._variates.sizes
        return dict(zip(sizes, columns_of(self._counts.positions, list(sizes.values())), strict=True))

    def _positions(self, names: Iterable[str], columns: Mapping[str, NDArray[Any]], kept: NDArray[Any]) -> NDArray[Any]:
        """The positions of the kept rows among the joint values of these variates."""
        sizes = {name: self._variates.sizes[name] for name in names}
        return positions_of([columns[name][kept] for name in sizes], list(sizes.values()), len(kept))

    def _with_batches(self, parts: Iterable[RowBatch]) -> Self:
        counts, dropped = [self._counts], self.dropped
        for batch in parts:
            columns = {name: batch.indexes(self._variates, name) for name in self._variates.domains}
            complete = np.flatnonzero(np.all([column != MISSING for column in columns.values()], axis=0))
            counts.append(Counts.gather(self._positions(columns, columns, complete), np.ones(len(complete), np.int64)))
            dropped += batch.length - len(complete)
            # Folding whenever the parts outgrow the whole keeps memory to the cells seen, and time near linear.
            if sum(len(part.counts) for part in counts[1:]) > len(counts[0].counts):
                counts = [Counts.combine(counts)]
        return type(self)(self._variates, Counts.combine(counts), self.kmin, self.kmax, dropped)

    def _counts_among(self, wider: Variates) -> Counts:
        columns = [
            np.array([indexes[value] for value in self._variates.domains[name]], np.int64)[self._columns[name]]
            for name, indexes in wider.indexes.items()
        ]
        counts = self._counts.counts
        return Counts.gather(positions_of(columns, list(wider.sizes.values()), len(counts)), counts)

    def _asked(self, predictands: Names, predictors: Predictors | tuple[str, ...]) -> tuple[str, ...]:
        names = self._variates.known(predictands)
        if not names:
            raise InputError("name at least one variate to ask about")
        for name in names:
            if not self._variates.sizes[name]:
                raise InputError(f"the variate {name!r} has no values yet")
        require_disjoint(names, predictors, "the question and the predictors")
        return names

    def _marginal(self, names: tuple[str, ...]) -> Counts:
        """The counts over these variates alone. It is kept, so that a like question is a binary search."""
        marginal = self._marginals.get(names)
        if marginal is None:
            counts = self._counts.counts
            marginal = Counts.gather(self._positions(names, self._columns, np.arange(len(counts))), counts)
            if len(self._marginals) >= _CACHED_MARGINALS:
                self._marginals.clear()
            self._marginals[names] = marginal
        return marginal

    def _count(self, names: tuple[str, ...], predictors: Predictors) -> tuple[Floats, float]:
        """The dense counts of these variates among the rows with these predictors, and the predictors' share."""
        outcomes = self._variates.size(names)
        require_room(outcomes, "ask for fewer predictands", len(names))
        if not isinstance(predictors, Mapping):
            raise InputError(f"the predictors must be {{name: value}}, not a {type(predictors).__name__}")
        position, cells = 0, 1
        try:
            for name, value in predictors.items():
                indexes = self._variates.indexes[name]
                position = position * len(indexes) + indexes[value]
                cells *= len(indexes)
        except (KeyError, TypeError):
            return self._scan(names, predictors)
        return self._marginal((*predictors, *names)).block(position, outcomes), share_of(1, cells)

    def _scan(self, names: tuple[str, ...], predictors: Predictors) -> tuple[Floats, float]:
        """`_count` where a predictor is a set, is not text, or is wrong."""
        agrees, matching = np.ones(len(self._counts.counts), bool), 1
        for name in self._variates.known(predictors):
            value = predictors[name]
            values = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
            allowed = np.zeros(self._variates.sizes[name], bool)
            allowed[[self._variates.index(name, each) for each in values]] = True
            if not allowed.any():
                raise InputError(f"the predictor {name!r} is an empty set of values")
            agrees &= allowed[self._columns[name]]
            matching *= int(allowed.sum())
        kept = np.flatnonzero(agrees)
        positions = self._positions(names, self._columns, kept)
        counts = np.bincount(positions, self._counts.counts[kept], self._variates.size(names))
        return counts.astype(np.float64, copy=False), share_of(matching, self._variates.size(predictors))

    def _predictors_in(self, batch: RowBatch, predictands: tuple[str, ...]) -> tuple[str, ...]:
        """Includes a variate whose column is misspelled, so that reading it fails instead of ignoring it."""
        candidates = (name for name in self._variates.domains if name not in predictands)
        return tuple(name for name in candidates if name in batch.columns or batch.misspelling(self._variates, name))

    def _count_cases(
        self, names: tuple[str, ...], batch: RowBatch, predictors: tuple[str, ...]
    ) -> tuple[Floats, Floats]:
        """`_count` for each case. Cases that know the same predictors are looked up together."""
        columns = {name: batch.indexes(self._variates, name) for name in predictors}
        outcomes = self._variates.size(names)
        counts, shares = np.zeros((batch.length, outcomes)), np.zeros((batch.length, 1))
        patterns = positions_of([column == MISSING for column in columns.values()], [2] * len(columns), batch.length)
        order = np.argsort(patterns, kind="stable")
        for cases in np.split(order, np.flatnonzero(np.diff(patterns[order])) + 1) if batch.length else ():
            known = tuple(name for name in predictors if columns[name][cases[0]] != MISSING)
            counts[cases] = self._marginal(known + names).blocks(self._positions(known, columns, cases), outcomes)
            shares[cases] = share_of(1, self._variates.size(known))
        return counts, shares


def build_agent(
    variates: Mapping[str, Iterable[Any]] | str | PathLike[str] | None,
    rows: Rows = (),
    kmin: int = KMIN,
    kmax: int = KMAX,
) -> Agent:
    """An agent that has learned from these rows. A row that lacks a value is left out, and counted in `dropped`.

    `variates` is {name: [values]}, the path of a metadata file, or None to guess them from the rows.
    `rows` is an iterable of {name: value}, {name: column}, a data frame, an Arrow table, or the path of a table.
    """
    if variates is None:
        parts = list(batches(rows))
        return Agent.from_counts(values_seen(parts), [], [], kmin, kmax)._with_batches(parts)
    if isinstance(variates, str | PathLike):
        from stream_app.agent.files import read_metadata

        variates = read_metadata(variates)
    return Agent.from_counts(variates, [], [], kmin, kmax).with_rows(rows)


def _naturals(values: ArrayLike, what: str) -> NDArray[np.int64]:
    array = np.asarray(values)
    if (
        array.dtype.kind not in "iuf"
        or not ((array >= 0) & (array <= EXACT_INTEGER) & (array == np.floor(array))).all()
    ):
        raise InputError(f"the {what} must be whole numbers, from 0 to 2^53 - 1")
    return array.astype(np.int64, copy=False)
