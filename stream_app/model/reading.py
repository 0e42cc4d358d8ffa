"""A pool's state as its settings read it: closed and settling windows together, in the present variates."""

import math
from functools import cached_property

import numpy as np

from stream_app.model import plain
from stream_app.model.arrays import Ints
from stream_app.model.evidence import Evidence
from stream_app.model.ledger import Ledger, Variates, merged
from stream_app.model.moments import Moments
from stream_app.model.saved import State
from stream_app.model.tally import UNCOMPARED
from stream_app.settings.pool import SIGN_UP, PoolSettings

# Past this many lines squared times contexts, pairs of lines are counted for all contexts together.
_PAIRS_BY_CONTEXT = 600_000


def pairs_fit(lines: int, variates: Variates) -> bool:
    return lines**2 * math.prod(map(len, variates.values())) <= _PAIRS_BY_CONTEXT


def measures_of(settings: PoolSettings) -> dict[str, str]:
    """What each watched metric measures. Sums are kept by that, so a metric can be renamed, and not redefined."""
    return {SIGN_UP: SIGN_UP} | {name: metric.measure for name, metric in settings.watch.items()}


class Reading:
    def __init__(self, state: State, settings: PoolSettings, exclude: Ints) -> None:
        self.state, self.settings, self.exclude = state, settings, exclude
        self.entries = state.roster.in_order(settings)
        self.indexes = np.array([entry.index for entry in self.entries.values()], np.intp)
        self.ledger = self._merged([*state.closed, *state.settling])
        self.evidence = Evidence(self.ledger, self.indexes, exclude)

    @cached_property
    def compared(self) -> Evidence:
        if (self.evidence.eligible != UNCOMPARED).all():
            return self.evidence
        return Evidence(self.ledger, self.indexes, self.exclude, compared=True)

    def moments(self) -> Moments | None:
        """The plain model's table."""
        state = self.state
        if state.moments is None or not state.settling:
            return state.moments
        settling = Evidence(self._merged(state.settling), np.arange(state.roster.dim), self.exclude, tame=False)
        return plain.followed_by(state.moments, settling)

    def _merged(self, ledgers: list[Ledger]) -> Ledger:
        variates = self.settings.variates
        return merged(ledgers, variates, self.exclude, pairs_fit(len(self.entries), variates))
