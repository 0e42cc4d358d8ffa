"""Reads JSON that is not one record a line: an array, or objects that each take several lines."""

from collections.abc import Iterator
from itertools import chain

import ijson
import msgspec

from stream_app import limits
from stream_app.errors import InputError
from stream_app.files.opening import PIECE_BYTES, File
from stream_app.files.text import Records, text_pieces

_STEP_BYTES, _DEEPEST = 8 << 10, 2_000
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DIGITS_AS_ZEROS, _ENDLESS_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 2_000
# The parser gives a fraction as a Decimal, so every number is written again as it was.
_encode = msgspec.json.Encoder(decimal_format="number").encode


def document_records(file: File, most_bytes: float = limits.RECORD_BYTES) -> Iterator[Records]:
    """Each element of the outermost arrays, or each outermost object. Its "line" is its number."""
    pieces = text_pieces(file)
    if not (first := next((piece for piece in pieces if piece.strip()), b"")):
        return
    text = _BoundedText(chain([first], pieces), most_bytes)
    parsed = ijson.items(text, "item" if first.lstrip().startswith(b"[") else "", multiple_values=True)
    records: list[bytes] = []
    count = size = 0
    try:
        for record in map(_encode, parsed):
            text.size = text.depth = 0
            records.append(record)
            if (size := size + len(record)) >= PIECE_BYTES:
                yield Records(records, range(count + 1, count + len(records) + 1), [])
                records, count, size = [], count + len(records), 0
    except _Unbounded as error:
        raise InputError(f"{file.name}: record {count + len(records) + 1:,} {error}") from None
    except (ijson.JSONError, UnicodeError, ArithmeticError, RecursionError) as error:
        said = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error).encode()
        cause = " ".join(said.decode(errors="replace").split()).removesuffix(" (right here) ------^")
        number = count + len(records) + 1
        raise InputError(f"{file.name}: record {number:,} is not JSON, or is cut short: {cause}") from None
    yield Records(records, range(count + 1, count + len(records) + 1), [])


class _Unbounded(Exception):
    """The end of a sentence about a record."""


class _BoundedText:
    """Keeps from the parser what it cannot take.

    Its memory grows with the square of the depth, and it crashes on an integer that is too long for Python.
    """

    def __init__(self, pieces: Iterator[bytes], most_bytes: float) -> None:
        self._steps = (piece[at : at + _STEP_BYTES] for piece in pieces for at in range(0, len(piece), _STEP_BYTES))
        self._most_bytes = most_bytes
        self.size = self.depth = 0
        """Since the last record."""

    def read(self, size: int) -> bytes:
        step = next(self._steps, b"") if size else b""
        brackets = step.translate(None, _NOT_BRACKETS)
        self.size += len(step)
        self.depth += 2 * (brackets.count(b"[") + brackets.count(b"{")) - len(brackets)
        if self.depth > _DEEPEST:
            raise _Unbounded("is nested too deeply")
        if _ENDLESS_NUMBER in step.translate(_DIGITS_AS_ZEROS):
            raise _Unbounded("has a number of thousands of digits")
        if self.size > self._most_bytes + _STEP_BYTES:
            raise _Unbounded(
                f"is over {self._most_bytes:,} bytes, or lacks a quote or a bracket; "
                "if it holds all the events, save them as a JSON array or one on each line"
            )
        return step
