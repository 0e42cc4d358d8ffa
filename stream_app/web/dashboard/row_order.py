"""Keeps rows and colours where the reader found them. The page sends back what it shows with each refresh."""

from base64 import urlsafe_b64encode
from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_64_digest

from stream_app.snapshots import Line

COLOURS = 8
# Short enough that a pool's thousand rows fit in an address.
_KEY_LETTERS = 5
_NO_COLOUR = "-"


class Placed(NamedTuple):
    line: Line
    colour: int | None


class RowOrder:
    def __init__(self, written: str) -> None:
        """As `write` gave it."""
        rows = (written[at : at + _KEY_LETTERS + 1] for at in range(0, len(written), _KEY_LETTERS + 1))
        self._colours = {row[:-1]: int(row[-1]) if row[-1] in "01234567" else None for row in rows}
        self._places = {key: at for at, key in enumerate(self._colours)}

    def place(self, wanted: Sequence[Line], slot: Sequence[Line]) -> list[Placed]:
        """The rows on show stay, in their order, and other wanted lines follow. `slot` is in the settings' order."""
        keys = {line.id: key_of(line.id) for line in slot}
        held = sorted((line for line in slot if keys[line.id] in self._places), key=lambda x: self._places[keys[x.id]])
        rows = [*held, *(line for line in wanted if keys[line.id] not in self._places)]
        colours = {line.id: colour for line in held if (colour := self._colours[keys[line.id]]) is not None}
        # A line's place in the settings gives its colour, so that it has the same one on every visit.
        usual = {line.id: at for at, line in enumerate(slot)}
        newcomers = [line.id for line in rows if line.id not in colours][: max(0, COLOURS - len(colours))]
        for name in sorted(newcomers, key=usual.__getitem__):
            choices = ((usual[name] + step) % COLOURS for step in range(COLOURS))
            colours[name] = next(colour for colour in choices if colour not in colours.values())
        return [Placed(line, colours.get(line.id)) for line in rows]

    @staticmethod
    def write(rows: Sequence[Placed]) -> str:
        return "".join(f"{key_of(line.id)}{_NO_COLOUR if colour is None else colour}" for line, colour in rows)


def key_of(line: str) -> str:
    return urlsafe_b64encode(xxh3_64_digest(line.encode()))[:_KEY_LETTERS].decode()
