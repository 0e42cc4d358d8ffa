"""Many records in one text, which can be decoded without first being cut apart."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_PART_BYTES = 1 << 18


class JsonLines(Sequence[bytes]):
    """Lines that each begin with `{` and end with `}`, with their line ends.

    No JSON value can hold one such line's end and the next one's start. So if `text` has as many values as lines, each
    line is one value.
    """

    def __init__(self, text: bytes, bounds: NDArray[np.intp]) -> None:
        self._text, self._bounds = text, bounds

    @classmethod
    def of(cls, text: bytes) -> Self | None:
        """None unless all of its lines are so."""
        if not (text.startswith(b"{") and text.endswith(b"\n")):
            return None
        characters = np.frombuffer(text, np.uint8)
        ends = _line_ends(characters)
        firsts, lasts = characters.take(ends[:-1] + 1), characters.take(ends - 1)
        are_objects = (firsts == ord("{")).all() and (lasts == ord("}")).all()
        return cls(text, np.append(0, ends + 1)) if are_objects else None

    @property
    def text(self) -> memoryview:
        return memoryview(self._text)[self._bounds[0] : self._bounds[-1]]

    @property
    def longest(self) -> int:
        return int(np.diff(self._bounds).max(initial=0))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, at: Any) -> Any:
        lines = range(len(self))[at]
        if isinstance(lines, int):
            return self._text[self._bounds[lines] : self._bounds[lines + 1]]
        if lines.step != 1:
            return [self[line] for line in lines]
        return JsonLines(self._text, self._bounds[lines.start : lines.start + len(lines) + 1])

    def __iter__(self) -> Iterator[bytes]:
        return iter(io.BytesIO(self.text).readlines())


def _line_ends(characters: NDArray[np.uint8]) -> NDArray[np.intp]:
    """As `nonzero`, but it passes over eight characters at a time, and its masks fit the processor's cache."""
    parts = np.split(characters, range(_PART_BYTES, len(characters), _PART_BYTES))
    octets = np.concatenate([np.packbits(part == ord("\n")) for part in parts])
    filled = (octets != 0).nonzero()[0]
    bits = np.unpackbits(octets.take(filled)).view(bool).nonzero()[0]
    places: NDArray[np.intp] = filled.take(bits >> 3) << 3 | bits & 7
    return places
