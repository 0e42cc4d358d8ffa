"""Which lines a pool has, and which give way when it is full."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence

import msgspec
from xxhash import xxh3_64_hexdigest

from stream_app import limits
from stream_app.model.sums.tally import LINE
from stream_app.settings.pool import WORDS_BYTES, PoolSettings, json_bytes

# A discovered line can be displaced until it has been shown this often, or once it has missed this many days.
PROBATION_SHOWN, STALE_DAYS = limits.PROBATION_WINDOWS, 30
_DAYS_REMEMBERED = 400


def digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


class Entry(msgspec.Struct, array_like=True, gc=False):
    index: int
    """Its place in the pool's sums."""
    shown: int = 0
    seen: int = 0
    """The roster's `days` when it was last shown."""
    slot: str | None = None
    text_digest: str | None = None


class Roster(msgspec.Struct):
    entries: dict[str, Entry] = {}
    dim: int = 0
    """One more than the highest index ever given."""
    free: list[int] = []
    dropped: list[int] = []
    """Indexes that are free once the sums have forgotten them."""
    days: int = 0
    """Goes up when pages come from a day not seen lately. So one stray date ages a line by a day, not by years."""
    recent_days: list[int] = []
    provisional: list[str] = []
    """Lines that were discovered in this round's open windows."""
    open: dict[str, int] = {}
    """How many of this round's open windows each discovered line has."""

    @property
    def spare(self) -> int:
        return len(self.free) + (1 << LINE.bits) - self.dim

    def add(self, name: str) -> None:
        if not self.free:
            self.free.append(self.dim)
            self.dim += 1
        self.entries[name] = Entry(self.free.pop(), seen=self.days)

    def add_provisional(self, names: Iterable[str]) -> None:
        for name in names:
            self.add(name)
            self.provisional.append(name)

    def drop_provisional(self, declared: Container[str]) -> None:
        """Those that no closed window has had since. No lasting sum has them, so their indexes are free at once."""
        for name in self.provisional:
            if name in self.entries and not self.entries[name].shown and name not in declared:
                self.free.append(self.entries.pop(name).index)
        self.provisional = []

    def note_open(self, shown: Mapping[str, int]) -> None:
        self.open |= {name: self.open.get(name, 0) + times for name, times in shown.items() if name in self.entries}

    def on_probation(self) -> set[str]:
        """Lines that too few visitors have borne out to be served. In a young pool, less is asked."""
        windows = {name: entry.shown + self.open.get(name, 0) for name, entry in self.entries.items()}
        needed = min(PROBATION_SHOWN, max(windows.values(), default=0) ** 0.5 - 1)
        return {name for name, count in windows.items() if count < needed}

    def note_days(self, days: Iterable[int]) -> None:
        if unseen := sorted(set(days).difference(self.recent_days), reverse=True):
            self.recent_days = [*unseen, *self.recent_days][:_DAYS_REMEMBERED]
            self.days += len(unseen)

    def make_room(self, newcomers: Sequence[int], capacity: int, arriving: Collection[str]) -> int:
        """Drops weak lines for newcomers that were shown so often, most first. Returns how many of them now fit."""
        room = max(0, capacity - len(self.entries))
        if len(newcomers) > room:
            stale = self.days - STALE_DAYS
            weak = sorted(
                (0 if entry.seen <= stale else entry.shown, entry.seen, name)
                for name, entry in self.entries.items()
                if (entry.shown < PROBATION_SHOWN or entry.seen <= stale) and name not in arriving
            )
            for number, (shown, _, name) in zip(range(room, len(newcomers)), weak, strict=False):
                # Only a first newcomer may displace a line with more evidence, or a flood of junk would displace all.
                if number and shown > newcomers[number]:
                    break
                self._drop(name)
        return min(len(newcomers), max(0, capacity - len(self.entries)))

    def trim(self, settings: PoolSettings) -> None:
        """Drops the longest unseen of the lines that the settings do not name, as far as their limits require."""
        named = settings.slot_of
        former = sorted(
            self.entries.keys() - named, key=lambda name: (self.entries[name].seen, self.entries[name].shown, name)
        )
        sizes = [json_bytes((name, self.entries[name].slot, self.entries[name].text_digest)) for name in former]
        lines, size = len(named) + len(former), sum(sizes) + (settings.words_bytes if former else 0)
        for name, freed in zip(former, sizes, strict=True):
            if lines <= settings.line_capacity and size <= WORDS_BYTES:
                return
            self._drop(name)
            lines, size = lines - 1, size - freed

    def declare(self, settings: PoolSettings) -> None:
        for name, slot in settings.slot_of.items():
            if name not in self.entries:
                self.add(name)
            entry, text = self.entries[name], settings.line(name).text
            entry.slot = slot or entry.slot
            entry.text_digest = entry.text_digest if text is None else digest(text)

    def in_order(self, settings: PoolSettings) -> Mapping[str, Entry]:
        """As declared, then by id, so that the order of arrival leaves no trace."""
        named = settings.slot_of
        return {name: self.entries[name] for name in (*named, *sorted(self.entries.keys() - named))}

    def _drop(self, name: str) -> None:
        self.dropped.append(self.entries.pop(name).index)
