"""The bookkeeper: what became of every record read. It has one shard, which also conducts the rounds."""

from collections import Counter
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from stream_app.arrays import distinct
from stream_app.stages.arrivals import Arrivals
from stream_app.stages.bookkeeper.silence import silence_of
from stream_app.stages.fates import FATES, OUTCOME_ENTRIES, OUTCOME_NEWS, WHOLE, OutcomeFate, by_outcome, counted
from stream_app.stages.messages import Events, Fates, Message, Output, Report, next_offsets
from stream_app.stages.rounds import Conductor
from stream_app.stages.stage import Stage
from stream_app.stages.status import DELAY_BUCKETS_MS, AccountRecord, Day, Delays, Entry
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.store import Store, key_ranges
from stream_app.stages.storage.table import Table, concat
from stream_app.times import DAY, SECOND

_DAYS_KEPT = 15
_PUBLISH_EVERY = SECOND
LONGEST_HOLD = 14 * DAY
_HOLD_FOR_BACKFILL = DAY


class Head(msgspec.Struct):
    version: int = 0
    read: int = 0
    counts: dict[str, int] = {}
    days: dict[int, dict[str, int]] = {}
    last_read: dict[str, int] = {}
    arrivals: Arrivals = msgspec.field(default_factory=Arrivals)
    delays: list[int] = msgspec.field(default_factory=lambda: [0] * (len(DELAY_BUCKETS_MS) + 2))
    next_offsets: dict[str, int] = {}
    lost_days: dict[int, int] = {}
    """By the day of their time, when outcomes that had found no window were first let go."""
    resent_days: dict[int, int] = {}
    """By the day of their time, when backdated outcomes last arrived."""
    conductor: Conductor = msgspec.field(default_factory=Conductor)


class Bookkeeper(Stage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._head = Head()
        self._news, self._unsettled = Store("outcome-news", OUTCOME_NEWS), Store("unsettled-outcomes", OUTCOME_NEWS)
        self.stores = [self._news, self._unsettled]
        self._published = (-1, -_PUBLISH_EVERY)

    def apply(self, message: Message) -> Iterator[Output]:
        head, conductor = self._head, self._head.conductor
        match message:
            case Events("entries", rows, time):
                self._enter(self._note_reading(rows, time))
                conductor.has_news = True
            case Fates():
                self._note_fates(message)
            case _:
                was_in_round = conductor.round is not None
                yield from conductor.hear(message, self.generation, self.shards)
                if not conductor.round:
                    if was_in_round:
                        self._settle_outcomes()
                    self._hold_if_outcomes_stopped()
                    yield from conductor.start(self.generation, self.shards, self._incomplete_days())
                return
        head.version += 1

    def record(self) -> AccountRecord:
        head = self._head
        entries = _entries(head.counts)
        totals = {fate: sum(each.count for each in entries if each.fate == fate) for fate in FATES}
        # The join counted these as used before learn refused them.
        totals["used"] -= sum(each.count for each in entries if each.kind == "observation")
        return AccountRecord(
            version=head.version,
            read=head.read,
            **totals,
            late=sum(each.count for each in entries if each.reason == "late"),
            pending=head.read - sum(totals.values()),
            entries=entries,
            days=[Day(day * DAY, _entries(counts)) for day, counts in sorted(head.days.items())],
            last_read=dict(head.last_read),
            arrivals=head.arrivals,
            delays=Delays(list(DELAY_BUCKETS_MS), head.delays[:-1], head.delays[-1]),
            next_offsets=dict(head.next_offsets),
        )

    def reports(self, now_ms: int | None, everything: bool) -> Iterator[Report]:
        (published, published_ms), version = self._published, self._head.version
        if everything or (published != version and now_ms is not None and now_ms >= published_ms + _PUBLISH_EVERY):
            yield Report("status", AccountRecord.KEY, msgspec.json.encode(self.record()))
            self._published = (version, now_ms or 0)

    def save(self, parts: Parts) -> Head:
        return self._head

    def restore(self, saved: object, part: Callable[[str], bytes]) -> None:
        self._head = msgspec.convert(saved, Head)

    def _note_reading(self, rows: Table, time: int) -> Counter[str]:
        head = self._head
        head.read += len(rows)
        head.next_offsets |= next_offsets(rows)
        read = +Counter(dict(zip(rows.names["entry"], np.bincount(rows["entry"]).tolist(), strict=False)))
        counts = head.arrivals.note_reading(read, time)
        for kind in {name.partition("|")[0] for name in counts}:
            head.last_read[kind] = max(head.last_read.get(kind, 0), time)
        return counts

    def _note_fates(self, fates: Fates) -> None:
        head = self._head
        self._enter(Counter(fates.counts))
        if fates.outcomes:
            self._news.add(fates.outcomes)
        if fates.delays:
            head.delays = [total + more for total, more in zip(head.delays, fates.delays, strict=True)]
        head.conductor.backdated += fates.backdated
        for day, arrival in fates.resent_days.items():
            head.resent_days[day] = max(head.resent_days.get(day, 0), arrival)

    def _enter(self, counts: Counter[str]) -> None:
        head = self._head
        latest = max(head.last_read.values(), default=0)
        head.arrivals.count(counts, latest)
        today = latest // DAY
        for totals in (head.counts, head.days.setdefault(today, {})):
            totals.update({name: totals.get(name, 0) + count for name, count in counts.items()})
        head.days = {day: each for day, each in head.days.items() if day > today - _DAYS_KEPT}

    def _settle_outcomes(self) -> None:
        """Only at a round's end is all news of an outcome in. `used` is entered as soon as it is true."""
        self._news.tidy()
        for keys in key_ranges([self._news]):
            news = self._news.between(keys).rows
            earlier = self._unsettled.find(distinct(news["key"]))
            outcomes = by_outcome(concat([earlier.rows, news]))
            # More than the whole comes back if the door had to guess at a share: see `migration.format_1`.
            fate, is_final = outcomes["fate"], outcomes["share"] >= WHOLE
            self._enter(counted(fate[is_final | (fate == OutcomeFate.USED)], OUTCOME_ENTRIES))
            for day in distinct(outcomes["day"][is_final & (fate <= OutcomeFate.LATE)]).tolist():
                self._head.lost_days.setdefault(day, self._head.conductor.last_clock)
            earlier.drop()
            self._unsettled.add(outcomes.having(fate=fate + (fate == OutcomeFate.USED)).take(~is_final))
            self._head.version += 1
        self._news.clear()
        self._unsettled.tidy()

    def _hold_if_outcomes_stopped(self) -> None:
        """Windows would close as zeros, for good, while whoever sends the outcomes mends their pipeline."""
        arrivals, conductor = self._head.arrivals, self._head.conductor
        outcomes, impressions = arrivals.of(Arrivals.OUTCOMES), arrivals.of(Arrivals.IMPRESSIONS)
        if conductor.clock < (limit := outcomes.last + LONGEST_HOLD):
            silence = silence_of(outcomes, arrivals.since, min(conductor.clock, impressions.last), impressions)
            if silence and silence.is_stop:
                conductor.hold(min(conductor.clock + _HOLD_FOR_BACKFILL, limit))

    def _incomplete_days(self) -> dict[int, int]:
        """A day's outcomes are taken to be all there again for as long as some that were sent anew still wait."""
        resent, wait_ms = self._head.resent_days, self.rules.wait_ms
        return {day: max(since, resent.get(day, 0) + wait_ms) for day, since in self._head.lost_days.items()}


def _entries(counts: dict[str, int]) -> list[Entry]:
    named = ((name.split("|", 2), count) for name, count in sorted(counts.items()))
    return [Entry(kind, fate, reason, count) for (kind, fate, reason), count in named]
