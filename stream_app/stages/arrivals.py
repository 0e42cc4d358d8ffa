"""What has arrived, hour by hour and name by name. The warnings tell a fault from a quiet night by this."""

from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

import msgspec

from stream_app.times import DAY, HOUR, MINUTE

HOURS_KEPT = 15 * 24
_HOURS_KEPT_OF_FAULTS = 48
_NAMES_KEPT = 100


class Series(msgspec.Struct):
    """One kind of record, by the time at which it was read."""

    total: int = 0
    last: int = 0
    hours: list[int] = []
    """Counts by hour, ending with the hour of `last`."""
    busy_hours: int = 0
    busy_minutes: int = 0
    """How many hours and minutes have had any. A sender of hourly batches has as many of each."""
    read_by_then: int = 0
    """How many records of all kinds had been read at `last`."""

    def by_hour(self, start: int, end: int) -> list[int]:
        """From one hour since the epoch, up to but not including another."""
        first = self.last // HOUR + 1 - len(self.hours)
        return [self.hours[hour - first] if 0 <= hour - first < len(self.hours) else 0 for hour in range(start, end)]

    def within(self, hours: int, time: int) -> int:
        """In the hour of `time` and those before it."""
        return sum(self.by_hour(time // HOUR + 1 - hours, time // HOUR + 1))

    def add(self, count: int, time: int, hours_kept: int) -> None:
        time = max(time, self.last)
        new_hours = min(time // HOUR - self.last // HOUR, hours_kept) if self.total else 1
        self.hours = (self.hours + [0] * new_hours)[-hours_kept:]
        self.hours[-1] += count
        self.busy_hours += new_hours > 0
        self.busy_minutes += time // MINUTE > self.last // MINUTE or not self.total
        self.total, self.last = self.total + count, time


class Seen(msgspec.Struct, array_like=True, frozen=True):
    """How often a name has come, and when."""

    count: int = 0
    last: int = 0
    first: int = 0

    @property
    def daily(self) -> float:
        return self.count * DAY / max(self.last - self.first, DAY)

    def __add__(self, other: "Seen") -> "Seen":
        first = min(self.first, other.first) if self.count and other.count else max(self.first, other.first)
        return Seen(self.count + other.count, max(self.last, other.last), first)


class Arrivals(msgspec.Struct):
    RECORDS: ClassVar[str] = "records"
    IMPRESSIONS: ClassVar[str] = "impression|read|"
    OUTCOMES: ClassVar[str] = "outcome|read|"
    LINKS: ClassVar[str] = "links"
    """Events of any type that link a visitor to a user."""
    BY_USER: ClassVar[str] = "outcomes by user"
    """Outcomes without a visitor."""

    since: int = 0
    """When the first record was read."""
    series: dict[str, Series] = {}
    """The five above, and each entry of the books that is rejected or late."""
    names: dict[str, dict[str, Seen]] = {}
    """The commonest names of "outcome" events, of a vendor's "other" events, of native events' unknown "type", and
    of the pools of "rejected" impressions, each after its reason and a bar. Outcomes may also be "nameless"."""

    def of(self, key: str) -> Series:
        return self.series.get(key) or Series()

    def named(self, kind: str) -> dict[str, int]:
        return {name: seen.count for name, seen in self.names.get(kind, {}).items()}

    def note_reading(self, counts: Mapping[str, int], time: int) -> Counter[str]:
        """Takes counts by `remarked` entry, and returns them by entry alone."""
        entries: Counter[str] = Counter()
        remarks, names = Counter({self.RECORDS: sum(counts.values())}), Counter[str]()
        for key, count in counts.items():
            entry, remark, name = (*key.split("\t", 2), "", "")[:3]
            entries[entry] += count
            if entry.startswith(self.IMPRESSIONS) and entry != self.IMPRESSIONS:
                remarks[self.IMPRESSIONS] += count
            remarks[remark] += count
            names[name] += count
        del remarks[""], names[""]
        self.count(remarks, time)
        if names:
            self._count_names(names, time)
        return entries

    def count(self, counts: Mapping[str, int], time: int) -> None:
        self.since = self.since or time
        for key in sorted(counts):
            is_fault = "|rejected|" in key or key.endswith("|late")
            if counts[key] and (is_fault or "|" not in key or key.endswith("|read|")):
                series = self.series.setdefault(key, Series())
                series.add(counts[key], time, _HOURS_KEPT_OF_FAULTS if is_fault else HOURS_KEPT)
                series.read_by_then = self.of(self.RECORDS).total

    def _count_names(self, labels: Mapping[str, int], time: int) -> None:
        """A label is a kind and a name, with a bar between them."""
        for label, count in labels.items():
            kind, _, name = label.partition("|")
            names = self.names.setdefault(kind, {})
            names[name] = names.get(name, Seen()) + Seen(count, time, time)
        for kind, names in self.names.items():
            recent = [name for name, seen in names.items() if seen.last > time - 15 * DAY]
            # Half of the room is for the latest, so that a name can come in however common the others are.
            kept = sorted(recent, key=lambda name: (-names[name].count, name))
            kept[_NAMES_KEPT // 2 :] = sorted(kept[_NAMES_KEPT // 2 :], key=lambda name: -names[name].last)
            self.names[kind] = {name: names[name] for name in sorted(kept[:_NAMES_KEPT])}


REMARKS = ("", Arrivals.LINKS, Arrivals.BY_USER)


def remarked(entry: str, remark: str, name: str) -> str:
    """How intake tells the bookkeeper more of a record than its entry, at no further cost a row."""
    return f"{entry}\t{remark}\t{name}"
