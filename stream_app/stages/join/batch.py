"""One round's work on a range of one level's ids. All of an id's rows are joined at once, so order cannot matter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_app.stages.derived import are_derived, in_phases
from stream_app.stages.fates import OutcomeFate, Tallying, entry
from stream_app.stages.generations import Generation
from stream_app.stages.join import audience, memory
from stream_app.stages.join.layouts import IMPRESSIONS, LENT_IMPRESSIONS, LENT_OUTCOMES, LEVELS, VISITOR, Barred
from stream_app.stages.join.outcomes import Outcomes
from stream_app.stages.join.pages import assemble_pages, may_be_parts
from stream_app.stages.join.rewards import measure
from stream_app.stages.join.shown import Shown, precedence
from stream_app.stages.join.trials import Repeat, choose_trials, have_returned, repeats_of_closed, settled_by
from stream_app.stages.messages import Rows, Step, Windows
from stream_app.stages.storage.table import ABSENT, Column, Table, concat

_REPEATS = {
    Repeat.LATE: entry("impression", "repeat", "late"),
    Repeat.RETURNING: entry("impression", "repeat", "returning"),
    Repeat.IN_WINDOW: entry("impression", "repeat"),
    Repeat.PART: entry("impression", "repeat", "part of a page"),
}
_BARS = {
    Barred.STAFF: entry("impression", "excluded", "staff"),
    Barred.NOT_NEW: entry("impression", "excluded", "not new"),
    Barred.LATE: entry("impression", "excluded", "late"),
    Barred.EXPIRED: entry("impression", "excluded", "its outcomes had expired"),
    Barred.REPEAT: entry("impression", "repeat"),
}


class Held(NamedTuple):
    """What a level has for the ids of one range."""

    impressions: Shown
    outcomes: Table
    lent_outcomes: Table
    remembered: Table
    parents: Table
    members: Table


class BatchJoin:
    """Run `settle` to its end. Then `leaving` and `needed` say what the level must keep."""

    def __init__(self, level: int, held: Held, step: Step, generation: Generation, tallying: Tallying) -> None:
        self._level, self._held, self._step, self._generation, self._tallying = level, held, step, generation, tallying
        own = held.outcomes.having(owner=held.outcomes["key"], level=np.full(len(held.outcomes), level, np.int8))
        self._outcomes = Outcomes(concat([LENT_OUTCOMES.of(own), held.lent_outcomes]))
        self._shown = held.impressions
        self.leaving = np.zeros(len(held.impressions), bool)
        """The impressions that have met their fate, here or in a later level."""

    def settle(self) -> Iterator[Rows | Windows]:
        shown = self._shown
        if self._level == VISITOR:
            shown = audience.as_arrived(shown, self._step.incomplete_days, self._generation.gap)
        if (repeat := repeats_of_closed(shown, self._held.remembered)).any():
            kept = (repeat != Repeat.NO) & may_be_parts(shown, repeat == Repeat.NO)
            shown = self._without_repeats(audience.bar(shown, kept, Barred.REPEAT), repeat * ~kept, final=True)
        shown = audience.with_members(shown, self._held.members)
        self._shown, lending = shown, audience.may_have_parent(shown, self._held.parents)
        if lending.any():
            yield from self._lend(audience.with_parents(shown.take(lending), self._held.parents))
        if not lending.all():
            yield from self._decide(shown.take(~lending))

    @property
    def staying(self) -> Shown:
        return self._shown.take(~self.leaving[self._shown.rows["row"]])

    def needed(self) -> Column:
        """A mask of the level's own outcomes that lie in a window that is still open, or may yet be."""
        within = np.zeros(len(self._outcomes.rows), bool)
        within[self._outcomes.order] = self._outcomes.within(self.staying)
        return within[: len(self._held.outcomes)]

    def _without_repeats(self, shown: Shown, repeat: Column, final: bool = False) -> Shown:
        """A repeat meets its fate when it is due, or sooner if that is `final` and it is stored here."""
        if not repeat.any():
            return shown
        leaving = (repeat != Repeat.NO) & (self._is_due(shown) | (final and self._level == VISITOR))
        self.leaving[shown.rows["row"][leaving]] = True
        count_repeats(self._tallying, repeat[leaving & ~are_derived(shown.rows)])
        return shown.take(repeat == Repeat.NO)

    def _lend(self, shown: Shown) -> Iterator[Rows]:
        shown, above = self._without_repeats(shown, audience.repeats_across_parents(shown)), self._level + 1
        self.leaving[shown.rows["row"][self._is_due(shown)]] = True
        yield Rows(above, "impressions", LENT_IMPRESSIONS.of(shown.rows))
        outcome, parent = self._outcomes.reaching(shown, shown.rows[LEVELS[above]])
        yield Rows(above, "lent outcomes", LENT_OUTCOMES.of(self._outcomes.rows.take(outcome).having(key=parent)))

    def _decide(self, shown: Shown) -> Iterator[Rows | Windows]:
        due, barred, clock = self._is_due(shown), shown.rows["barred"], self._step.clock
        trials, repeat = choose_trials(shown, barred == Barred.NO)
        shown, part_of = assemble_pages(shown, trials, clock)
        parts = (part_of != ABSENT).nonzero()[0]
        if len(early := parts[due[parts] & ~due[part_of[parts]]]):
            # Their trial arrived after them, and is due later. They go back to wait for it.
            yield Rows(VISITOR, "impressions", IMPRESSIONS.of(shown.rows.take(early)))
        # What another device added is counted as any repeat, since its shard never hears that it did.
        parts = parts[shown.rows["visitor"][parts] == shown.rows["visitor"][part_of[parts]]]
        repeat[parts] = Repeat.PART
        count_repeats(self._tallying, np.delete(repeat * (due & ~are_derived(shown.rows)), early))
        self._tallying.count(barred[due & (repeat == Repeat.NO) & ~are_derived(shown.rows)], _BARS)
        self.leaving[shown.rows["row"][due]] = True
        if not trials.any():
            return
        tried, closing = shown.take(trials), due[trials]
        impressions = np.bincount(shown.group)[shown.group[trials]].astype(np.int32)
        tried = tried.having(impressions=impressions, has_returned=have_returned(tried, self._held.remembered))
        windows = measure(tried, closing, self._outcomes, clock, self._tallying)
        yield Windows(windows.take(~closing), closed=False)
        if closing.any():
            yield Windows(windows.take(closing), closed=True)
            self._tallying.counts[entry("impression", "used")] += int((closing & ~are_derived(tried.rows)).sum())
            self._tallying.fates(self._outcomes.rows, self._outcomes.crowded.nonzero()[0], OutcomeFate.CROWDED)
            waiting_parts = np.bincount(part_of[parts[~due[parts]]], minlength=len(shown))
            closed = tried.having(parts=waiting_parts[trials]).take(closing)
            for level in range(self._level + 1):
                remembered = memory.to_remember(closed, level, clock, self._generation)
                yield Rows(level, "remembered", remembered)
            if self._level == VISITOR:
                is_later = ~due & (repeat != Repeat.NO)
                again = settled_by(shown.take(is_later), memory.by_phase(remembered, self._generation))
                again[(again == Repeat.IN_WINDOW) & (repeat[is_later] == Repeat.PART)] = Repeat.PART
                self._without_repeats(shown.take(is_later), again, final=True)

    def _is_due(self, shown: Shown) -> Column:
        due: Column = shown.rows["due"] <= self._step.closing_clock
        return due


def in_order(impressions: Table, level: int, generation: Generation) -> Shown:
    """Each has the `row` that it was."""
    impressions = in_phases(impressions, generation) if level == VISITOR else impressions
    order = precedence(impressions, level) if len(impressions) else np.zeros(0, np.intp)
    return Shown(impressions.take(order).having(row=order), level, generation.rules)


def count_repeats(tallying: Tallying, repeat: Column, parts: int = 0) -> None:
    """So many of those in a window are known to have been `parts` of its page."""
    repeat = repeat.copy()
    repeat[(repeat == Repeat.IN_WINDOW).nonzero()[0][:parts]] = Repeat.PART
    tallying.count(repeat, _REPEATS)
