"""A pool's store as its settings read it. Each step is taken when a record first needs it, and once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.decisions.contests import Scope
from stream_app.model.decisions.guardrails import Watched
from stream_app.model.decisions.rivals import EligibleLines
from stream_app.model.decisions.week import progress_of
from stream_app.model.inference.estimate import Estimate, estimate
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.lineup import Lineup
from stream_app.model.inference.scores import Scores, scores_of
from stream_app.model.inference.signs import Signs, read_signs
from stream_app.model.inference.strata import Strata
from stream_app.model.publishing.traffic import Days, recent_shares
from stream_app.model.sums.store import MOST_PAIRED_LINES, Store, measures_of
from stream_app.model.sums.table import REWARD, SIGNS, Table, merged
from stream_app.settings.pool import SIGN_UP
from stream_app.times import DAY


class Measured:
    """The reward, or one watched metric, in the windows that have ended. Both go through the same model."""

    def __init__(self, whole: Evidence, compared: Evidence, lineup: Lineup, is_plain: bool) -> None:
        self.whole, self._lineup, self._is_plain = whole, lineup, is_plain
        self.compared = compared
        """Without the eligible sets that the pool had no room for."""

    @cached_property
    def estimate(self) -> Estimate | None:
        return None if self._is_plain else estimate(self.compared, self._lineup)


class Reading:
    def __init__(self, store: Store, in_other_windows: Sequence[Store] = ()) -> None:
        """The other stores have the same trials, and the metrics that are watched for longer or shorter."""
        store.fold()
        self.in_other_windows = list(map(Reading, in_other_windows))
        self.store, self.state, self.settings = store, store.state, store.settings
        self.entries = self.state.roster.in_order(self.settings)
        self.indexes = np.array([entry.index for entry in self.entries.values()], np.intp)
        numbers = {name: number for number, name in enumerate(self.settings.slots)}
        self._slot = np.array([numbers.get(entry.slot or "", len(numbers)) for entry in self.entries.values()], np.intp)
        self._strata: dict[tuple[int, ...], tuple[Strata, Strata]] = {}
        self._ended = [*self.state.closed, *self.state.settling]
        self.strata = self._strata_of(REWARD, self._ended)[0]
        """Of the windows that have ended, less the excluded days."""

    @cached_property
    def running(self) -> Strata | None:
        if not (tables := self.state.running):
            return None
        return self._read(merged(tables, self.store.variates, self.store.exclude).without_days(self.store.exclude))

    @cached_property
    def share(self) -> Floats:
        """For each line, the part of recent pages that had it."""
        return recent_shares(Days.of(self.strata), Days.of(self.running) if self.running else None)

    @cached_property
    def lineup(self) -> Lineup:
        settings, ids = self.settings, list(self.entries)
        lines, declared, control_page = map(settings.line, ids), set(settings.declared_lines), settings.control or ()
        served = declared or {*ids} - (self.state.roster.on_probation() - settings.slot_of.keys())
        flags = [
            (not line.retired and name in served, line.pinned, name in control_page)
            for name, line in zip(ids, lines, strict=True)
        ]
        live, pinned, control = np.array(flags, bool).reshape(-1, 3).T
        # Without early signs, running windows may be in no table.
        length = float(self.share.sum()) or self.state.open_lines / max(self.state.open_windows, 1)
        usual = round(length + 1e-9) or len(control_page)
        picks = [each.pick for each in settings.slots.values()] or [settings.pick or max(usual, int(pinned.sum()), 1)]
        return Lineup(ids, self._slot, picks, live, pinned, control)

    @cached_property
    def slot_names(self) -> list[str | None]:
        return [*self.settings.slots] or [None]

    @cached_property
    def slot_of_lines(self) -> list[str | None]:
        names = [*self.slot_names, None]
        return [names[slot] for slot in self._slot.tolist()]

    @cached_property
    def goal(self) -> Measured:
        return self._measured(REWARD, self.settings.cap)

    @cached_property
    def metrics(self) -> dict[str, Measured]:
        """The watched ones, by name. Sign-up is left out until someone has signed up."""
        measures, watch = measures_of(self.settings), self.settings.watch
        if not any(SIGN_UP in each.metrics and len(each.metrics[SIGN_UP].totals.keys) for each in self._ended):
            del measures[SIGN_UP]
        return {
            name: self._measured(each, watch[name].cap if name in watch else None) for name, each in measures.items()
        }

    @cached_property
    def strata_of_signs(self) -> Strata:
        """Of ended and running windows together."""
        return self._strata_of(SIGNS, [*self._ended, *self.state.running])[1]

    @cached_property
    def signs(self) -> Signs | None:
        """None until as many visitors have given one as there are lines. Fewer would move next to no traffic."""
        settings, tables = self.settings, (each.metrics for each in (*self._ended, *self.state.running))
        given = sum(each[SIGNS].totals.values[0].sum() for each in tables if SIGNS in each)
        if not settings.learn_early or given < self.lineup.live.sum():
            return None
        if not len((strata := self.strata_of_signs).cell_row):
            return None
        evidence, paired = self._evidence(strata, SIGNS, settings.cap), self.state.roster.dim <= MOST_PAIRED_LINES
        return read_signs(evidence, self.day_weights_of(strata), settings.window, paired)

    def day_weights_of(self, strata: Strata) -> Floats:
        """As the goal's estimate weighs those days, or the nearest that it has."""
        found = self.goal.estimate
        known, weights = (found.strata, found.day_weights) if found else (self.strata, self.strata.fade)
        return np.interp(strata.days, known.days, weights) if len(known.days) else np.ones(len(strata.days))

    @cached_property
    def scores(self) -> Scores:
        return scores_of(self.goal.estimate, self.signs, self.lineup, self.store.variates)

    @cached_property
    def windows(self) -> list[Strata]:
        """The ended ones, and any that are running."""
        return [self.strata, self.running] if self.running else [self.strata]

    @cached_property
    def eligible(self) -> EligibleLines:
        return EligibleLines(self.state.eligible_sets, self.lineup, self.windows)

    @cached_property
    def rivals(self) -> list[tuple[int, Ints]]:
        """Each set of lines that compete, with its slot."""
        return [(slot, own) for slot in range(len(self.lineup.picks)) for own in self.eligible.rivals(slot)]

    @cached_property
    def guardrails(self) -> list[Watched]:
        return [
            Watched(name, own.scope_of(own.metrics[name]), 1 if each.better == "higher" else -1, each.tolerance)
            for own in (self, *self.in_other_windows)
            for name, each in own.settings.watch.items()
            if each.better
        ]

    def scope_of(self, measured: Measured) -> Scope | None:
        """None until it has varied, and some line has been tried."""
        if not ((found := measured.estimate) and found.strata.is_tried.any()):
            return None
        return Scope(found, self.eligible, progress_of(self.state, self.settings.window, self.strata, self.running))

    def _measured(self, metric: str, cap: float | None) -> Measured:
        whole, compared = self._strata_of(metric, self._ended)
        evidence = self._evidence(whole, metric, cap)
        of_compared = evidence if compared is whole else self._evidence(compared, metric, cap)
        return Measured(evidence, of_compared, self.lineup, self.settings.model == "plain")

    def _evidence(self, strata: Strata, metric: str, cap: float | None) -> Evidence:
        origins = self.state.origins.get(REWARD if metric == SIGNS else metric, {})
        return Evidence(strata, strata.table.metrics[metric], origins, cut_outliers=cap is None)

    def _strata_of(self, metric: str, tables: list[Table]) -> tuple[Strata, Strata]:
        """Of all windows that measured it, and of those that are compared. Metrics of the same windows share them."""
        key = tuple(id(each) for each in tables if metric in each.metrics)
        if not key or key not in self._strata:
            whole = self._read(self.store.table_of(metric, *tables).without_days(self.store.exclude))
            compared = whole.table.compared()
            self._strata[key] = whole, whole if compared is whole.table else self._read(compared)
        return self._strata[key]

    def _read(self, table: Table) -> Strata:
        return Strata(table, self.indexes, self._slot, self.settings.half_life / DAY)
