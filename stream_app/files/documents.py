"""Reads JSON that is not one record a line: an array, or objects that each take several lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import ijson
import msgspec

from stream_app import limits
from stream_app.errors import InputError
from stream_app.files.opening import File
from stream_app.files.text import Records, text_pieces

# The parser's memory grows with the square of the depth, so it is fed in steps, and the depth is watched.
_STEP_BYTES, _DEEPEST = 8 << 10, 2_000
# The parser gives a fraction as a Decimal, so every number is written again as it was.
_encode = msgspec.json.Encoder(decimal_format="number").encode


def document_records(file: File, most_bytes: float = limits.RECORD_BYTES) -> Iterator[Records]:
    """Each element of the outermost arrays, or each outermost object. Its "line" is its number."""
    pieces = text_pieces(file)
    first = next((piece for piece in pieces if piece.strip()), b"")
    found: list[Any] = ijson.sendable_list()
    parser = ijson.items_coro(found, "item" if first.lstrip().startswith(b"[") else "", multiple_values=True)
    count = size = depth = 0
    records: list[bytes] = []

    def refusal(fault: str) -> InputError:
        return InputError(f"{file.name}: record {count + len(records) + len(found) + 1:,} {fault}")

    for piece in chain([first], pieces) if first else ():
        for start in range(0, len(piece), _STEP_BYTES):
            step = piece[start : start + _STEP_BYTES]
            size, depth = size + len(step), depth + len(step.translate(None, b"]}")) - len(step.translate(None, b"[{"))
            if depth > _DEEPEST:
                raise refusal("is nested too deeply")
            if size > most_bytes + _STEP_BYTES:
                raise refusal(
                    f"is over {most_bytes:,} bytes, or lacks a quote or a bracket; "
                    "if it holds all the events, save them as a JSON array or one on each line"
                )
            with _parsing(refusal):
                parser.send(step)
                records += map(_encode, found)
            if found:
                size = depth = 0
                found.clear()
        yield Records(records, range(count + 1, count + len(records) + 1), [])
        count, records = count + len(records), []
    if first:
        with _parsing(refusal):
            parser.close()


@contextmanager
def _parsing(refusal: Callable[[str], InputError]) -> Iterator[None]:
    try:
        yield
    except (ijson.JSONError, ValueError, ArithmeticError, RecursionError) as error:
        cause = " ".join(str(error).split()).removesuffix(" (right here) ------^")
        raise refusal(f"is not JSON, or is cut short: {cause}") from None
