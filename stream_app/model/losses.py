"""Finds lines whose impressions are partly lost. docs/lost-impressions.md gives the method in words.

A page's twin is a second draw from the same odds, which nobody sees. So a line is as likely to be on the page alone as
on the twin alone, whatever those odds were. If the share `loss` of its pages is never logged, the chance of the first
falls from a half to `(1 - loss) / (2 - loss)`. That is a sign test on pairs, made sequential by Ville's inequality.
"""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from stream_app import limits
from stream_app.arrays import Flags, Floats, Ints
from stream_app.model.observations import Observations
from stream_app.model.traffic import dates_of
from stream_app.snapshots import Loss, Verdict, Weights
from stream_app.times import DAY

# A line may lose this much unnoticed. Who turns out to be staff or a returning user depends a little on the copy.
_TOLERATED = 0.02
_LOSSES = np.array([0.06, 0.12, 0.2, 0.35, 0.7])
_FALSE_ALARMS_A_YEAR = 0.01
# Leads that are proved were lucky, and so overstate the loss behind them.
_PART_OF_LEAD = 1 / 3
_CELLS_KEPT, _DAYS_KEPT = 20_000, 400
_MOST_NAMED = 8

ByDay = dict[int, dict[str, tuple[int, int]]]
"""For each line, the windows that had it on the page alone, and on the twin alone."""


class Twins(msgspec.Struct):
    closed: ByDay = {}
    open: ByDay = {}

    def add(self, batch: Observations, slot_of: Mapping[str, str | None], closed: bool) -> None:
        if batch.twin is None or not batch.twin_ids:
            return
        days = self.closed if closed else self.open
        for day, line, shown, unseen in _differences(batch, batch.twin, batch.twin_ids, slot_of):
            lines = days.setdefault(day, {})
            # Anyone may post, and a pool that discovers its lines takes any name.
            if line in lines or len(lines) < 2 * limits.LINES_PER_POOL:
                before = lines.get(line, (0, 0))
                lines[line] = before[0] + shown, before[1] + unseen
        cells = 0
        for age, day in enumerate(sorted(days, reverse=True)):
            cells += len(days[day])
            if age >= _DAYS_KEPT or cells > _CELLS_KEPT:
                del days[day]

    def losses(self, lines: Sequence[str], exclude: Ints) -> list[Loss]:
        """Those of these lines that surely lost impressions in some run of days, the worst first."""
        if not (lines and (self.closed or self.open)):
            return []
        days, counts = self._counts(lines, exclude)
        if not days:
            return []
        evidence = counts @ np.log(_chances(_LOSSES) / _chances(np.array([_TOLERATED])))
        total = evidence.cumsum(axis=0)
        before = total - evidence
        # Half of the chance of a false alarm goes to a loss from the start, and half to one that begins on another day.
        proof = total - np.minimum(np.minimum.accumulate(before) + np.log(365), 0)
        needed = np.log(2 * len(_LOSSES) * len(lines) / _FALSE_ALARMS_A_YEAR)
        found = []
        for line in (proof.max(axis=(0, 2)) > needed).nonzero()[0].tolist():
            runs = total[:, line] - np.minimum.accumulate(before[:, line])
            last, size = np.unravel_index(runs.argmax(), runs.shape)
            first = before[: last + 1, line, size].argmin()
            shown, unseen = counts[first : last + 1, line].sum(axis=0).tolist()
            found.append(Loss(lines[line], round(1 - shown / unseen, 3), *dates_of(np.take(days, [first, last]))))
        return sorted(found, key=lambda loss: -loss.share)

    def suggest(self, line: str, loss: float, exclude: Ints) -> bool:
        """Whether the line falls short by a good part of this loss, with twins enough for that to mean something."""
        shown, unseen = self._counts([line], exclude)[1].sum(axis=(0, 1)).tolist()
        in_standard_errors = loss / 2 * (shown + unseen) ** 0.5
        return bool(in_standard_errors >= 1 and shown < unseen * (1 - _PART_OF_LEAD * loss))

    def _counts(self, lines: Sequence[str], exclude: Ints) -> tuple[list[int], Floats]:
        days = sorted({*self.closed, *self.open}.difference(exclude.tolist()))
        counts = np.zeros((len(days), len(lines), 2))
        for source in (self.closed, self.open):
            for at, day in enumerate(days):
                if of_day := source.get(day):
                    counts[at] += [of_day.get(line, (0, 0)) for line in lines]
        return days, counts


def withhold_verdicts(record: Weights, twins: Twins, exclude: Ints) -> None:
    """Those who leave at once are the likeliest to go unlogged, so a line that loses impressions seems to win."""
    slot_of = {line.id: line.slot for line in record.lines if not line.retired}
    losses = twins.losses(list(slot_of), exclude)
    for at, verdict in enumerate(record.verdicts):
        if own := [loss for loss in losses if slot_of[loss.line] == verdict.slot]:
            record.verdicts[at] = Verdict(
                slot=verdict.slot, status="too_early", lines=[], reason="lost_impressions", losses=own[:_MOST_NAMED]
            )
            record.best_page = record.lift.verdict = None
        elif verdict.status == "best" and any(twins.suggest(*each, exclude) for each in _leads(record, verdict)):
            # Where most visitors earn something, a false lead is proved sooner than the loss behind it.
            verdict.status, verdict.reason, verdict.challengers, verdict.kept_off = "leaning", "maybe_lost", [], []


def _leads(record: Weights, verdict: Verdict) -> Iterator[tuple[str, float]]:
    """Each winner, with the loss that would explain its lead if those who went unlogged earned nothing."""
    figures = {
        line.id: (line.mean, line.mean_interval)
        for line in record.lines
        if line.slot == verdict.slot and line.mean and line.mean_interval and not line.retired
    }
    if not (rivals := [each for line, each in figures.items() if line not in verdict.lines]):
        return
    # A lead that was proved lay beyond the rival's interval. Its estimate may since have shrunk to less than any noise.
    rival, (_, beyond) = max(rivals)
    for line in verdict.lines:
        if line in figures and 0 < rival < figures[line][0]:
            yield line, 1 - rival / max(figures[line][0], beyond)


def _chances(losses: Floats) -> Floats:
    """That a line which is on just one of the two is on the page, and that it is on the twin."""
    return np.array([1 - losses, np.ones_like(losses)]) / (2 - losses)


def _differences(
    batch: Observations, twin: Ints, twin_ids: Sequence[str], slot_of: Mapping[str, str | None]
) -> Iterator[tuple[int, str, int, int]]:
    rows = (twin.max(axis=1) >= 0).nonzero()[0]
    if not len(rows):
        return
    sides = [(batch.lines[rows], batch.line_ids), (twin[rows], twin_ids)]
    used = [{code: ids[code] for code in np.bincount(codes[codes >= 0]).nonzero()[0].tolist()} for codes, ids in sides]
    names = sorted({name for side in used for name in side.values()})
    place = {name: at for at, name in enumerate(names)}
    pages = []
    for (codes, ids), side in zip(sides, used, strict=True):
        places = np.full(len(ids) + 1, -1, np.int32)
        places[list(side)] = [place[name] for name in side.values()]
        pages.append(places.take(codes.T))
    numbers: dict[str | None, int] = {}
    slots = np.array([*(numbers.setdefault(slot_of.get(name), len(numbers)) for name in names), -1], np.int16)

    days, day = np.unique(batch.time[rows] // DAY, return_inverse=True)
    cells = [(day * len(names) + own)[_is_alone(own, other, slots)] for own, other in (pages, pages[::-1])]
    found, cell = np.unique(np.concatenate(cells), return_inverse=True)
    shown, unseen = (np.bincount(side, minlength=len(found)).tolist() for side in np.split(cell, [len(cells[0])]))
    lines = (names[at] for at in (found % len(names)).tolist())
    yield from zip(days[found // len(names)].tolist(), lines, shown, unseen, strict=True)


def _is_alone(own: Ints, other: Ints, slots: Ints) -> Flags:
    """A page is a column. Only slots that are as full on both sides count: a site may log some and not others."""
    is_alone, own_slots, surplus = own >= 0, slots.take(own), np.zeros(own.shape, np.int8)
    for lines in own_slots:
        surplus += own_slots == lines
    for lines in other:
        is_alone &= own != lines
        surplus -= own_slots == slots.take(lines)
    mask: Flags = is_alone & (surplus == 0)
    return mask
