"""Weekends bring other visitors than weekdays do, so no winner is named from part of a week."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Ints, sum_by
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import PRIORS
from stream_app.model.sums.store import State
from stream_app.times import DAY

WEEK = 7


class Progress(NamedTuple):
    """How far a pool's windows have got."""

    ended_before: int | None
    """All windows of earlier days have ended. None if no others are coming, as after one send."""
    lacks_weekdays: bool = False
    """Windows are running on days of the week that no ended ones cover."""

    def is_over(self, days: Ints) -> Flags:
        return np.ones(len(days), bool) if self.ended_before is None else days < self.ended_before

    def has_week(self, days: Ints, first_days: Ints) -> Flags:
        """By day, and by pair of lines that began on these days. A pair that will never have a week need not wait."""
        has_week: Flags = (days + self.is_over(days))[:, None] - first_days >= WEEK
        return has_week | ~has_week[-1] if self.ended_before is None else has_week & (not self.lacks_weekdays)


def progress_of(state: State, window_ms: int, ended: Strata, running: Strata | None) -> Progress:
    if state.open_windows == state.settling_windows:
        # A quiet night is no end. Silence for a day is, or for as long as the traffic had lasted.
        silence = state.now_ms - state.last_ms
        if not state.open_windows or silence >= min(DAY, state.last_ms - (state.first_ms or 0)):
            return Progress(None)
    lacking = 0.0
    if running and (pages := running.pages.sum()):
        is_covered = sum_by(ended.days % WEEK, ended.day_counts, WEEK) > 0
        lacking = running.day_counts @ ~is_covered[running.days % WEEK] / pages
    return Progress((state.now_ms - window_ms) // DAY, lacking > PRIORS.stray_share)


def in_first_week(windows: Sequence[Strata], now_ms: int) -> Flags:
    """By line, whether it has been shown only in the last week."""
    shown = np.sum([each.shown.sum(axis=0) for each in windows], axis=0)
    earlier = np.sum([(each.days <= now_ms // DAY - WEEK) @ each.shown for each in windows], axis=0)
    flags: Flags = (shown > 0) & (earlier == 0) & (now_ms > 0)
    return flags
