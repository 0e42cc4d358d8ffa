"""A round's windows, held until each pool has enough of them to be worth a call."""

from collections.abc import Callable, Iterator
from functools import partial

from stream_app.stages.messages import Windows
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.table import concat

WINDOWS_A_POOL, _MOST_WINDOWS = 2_500, 500_000


class Bundles:
    """One of closed windows and one of open ones. When they are given up follows from the log alone."""

    def __init__(self) -> None:
        self._held: dict[int, Windows] = {}

    def add(self, number: int, windows: Windows) -> Iterator[Windows]:
        """Gives up their bundle if it is full. No `number` may come twice."""
        self._held[number] = windows
        held = sum(len(each.rows) for each in self._held.values() if each.closed == windows.closed)
        if held >= min(WINDOWS_A_POOL * len(windows.rows.names["pool"]), _MOST_WINDOWS):
            yield from self._give_up(windows.closed)

    def rest(self) -> Iterator[Windows]:
        for closed in (False, True):
            yield from self._give_up(closed)

    def save(self, parts: Parts) -> list[int]:
        parts.update({f"windows.{number}": partial(wire.encode, each) for number, each in self._held.items()})
        return list(self._held)

    def restore(self, numbers: list[int], part: Callable[[str], bytes]) -> None:
        self._held = {number: wire.decode(part(f"windows.{number}"), Windows) for number in numbers}

    def _give_up(self, closed: bool) -> Iterator[Windows]:
        if numbers := [number for number, each in self._held.items() if each.closed == closed]:
            yield Windows(concat([self._held.pop(number).rows for number in numbers]), closed)
