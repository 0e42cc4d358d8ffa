"""The sets of lines that a pool's pages were drawn from. Pages are compared only within one set."""

from collections.abc import Mapping, Sequence

import msgspec
from xxhash import xxh3_64_intdigest

from stream_app.model.sums.tally import ELIGIBLE

# The code of the sets that a pool has no room for. Their pages are counted, and not compared.
UNCOMPARED = (1 << ELIGIBLE.bits) - 1
# Each set has sums of its own, so a pool with many lines and contexts has room for fewer sets.
_MOST_SETS, _FEWEST_SETS, _SETS_TIMES_CELLS = 250, 16, 40_000
_HALF_LIFE_DAYS = 30


def digest_of(lines: Sequence[str]) -> int:
    return xxh3_64_intdigest(msgspec.msgpack.encode(lines))


def room_for_sets(cells: int) -> int:
    """`cells` are the pool's lines times its combinations of context."""
    return max(_FEWEST_SETS, min(_MOST_SETS, _SETS_TIMES_CELLS // max(cells, 1)))


class _Set(msgspec.Struct, array_like=True, gc=False):
    code: int
    pages: float = 0.0
    """Closed windows, faded until `day`."""
    day: int = 0
    lines: tuple[str, ...] = ()

    def pages_at(self, day: int) -> float:
        return float(self.pages * 0.5 ** ((day - self.day) / _HALF_LIFE_DAYS))


class EligibleSets(msgspec.Struct):
    """Gives each set a code from 1. Code 0 stands for no limit, and `UNCOMPARED` for the sets that found no room."""

    by_digest: dict[int, _Set] = {}

    def code(self, digest: int) -> int:
        return found.code if (found := self.by_digest.get(digest)) else UNCOMPARED

    def make_room(self, arriving: Mapping[int, int], room: int, day: int) -> list[int]:
        """Drops sets that have had no more pages lately than newcomers bring. Returns their codes."""
        newcomers = sorted((pages for digest, pages in arriving.items() if digest not in self.by_digest), reverse=True)
        if not (waiting := newcomers[max(0, room - len(self.by_digest)) :]):
            return []
        weakest = sorted(
            (each.pages_at(day), digest) for digest, each in self.by_digest.items() if digest not in arriving
        )
        dropped = [digest for (had, digest), brings in zip(weakest, waiting, strict=False) if had <= brings]
        return [self.by_digest.pop(digest).code for digest in dropped]

    def admit(self, arriving: Mapping[int, int], room: int, lines: Mapping[int, Sequence[str]]) -> None:
        """The newcomers with the most pages go first."""
        if len(self.by_digest) < room and (newcomers := arriving.keys() - self.by_digest.keys()):
            free = sorted(set(range(1, UNCOMPARED)) - {each.code for each in self.by_digest.values()})
            busiest = sorted(newcomers, key=lambda digest: (-arriving[digest], digest))[: room - len(self.by_digest)]
            self.by_digest.update(zip(busiest, map(_Set, free), strict=False))
        for digest in arriving.keys() & self.by_digest.keys():
            self.by_digest[digest].lines = tuple(lines[digest])

    def count(self, arriving: Mapping[int, int], day: int) -> None:
        for digest in arriving.keys() & self.by_digest.keys():
            each = self.by_digest[digest]
            each.pages, each.day = each.pages_at(day) + arriving[digest], day

    def drop_unused(self) -> None:
        """Those that only open windows had."""
        self.by_digest = {digest: each for digest, each in self.by_digest.items() if each.pages}
