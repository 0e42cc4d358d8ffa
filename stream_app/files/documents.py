"""Cuts a JSON array, or objects that each take several lines, into records without parsing it."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_app import limits
from stream_app.errors import InputError
from stream_app.files.opening import File
from stream_app.files.text import Fault, Records, text_pieces

Places = NDArray[np.intp]

_QUOTE, _COMMA, _NEWLINE = b'",\n'
_IS_MARK = bytes(byte in b'"[]{},\n' for byte in range(256))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_SPACE = re.compile(rb"\s*")


def document_records(file: File) -> Iterator[Records]:
    """Each element of the outermost arrays, or each outermost object."""
    held, line, depth, in_array = b"", 1, 0, None
    for piece in text_pieces(file):
        text = held + piece
        if in_array is None and text.strip():
            in_array = text.lstrip().startswith(b"[")
        cuts, newlines, depth = _cuts(text, depth, bool(in_array), file.name, line)
        # An array's own brackets and commas belong to no record; an object's closing brace does.
        starts, ends = [0, *(cuts + 1).tolist()], (cuts if in_array else cuts + 1).tolist()
        spans = [(_SPACE.match(text, start).end(), end) for start, end in zip(starts, ends, strict=False)]  # type: ignore[union-attr]
        spans = [(start, end) for start, end in spans if start < end]
        lines = line + np.searchsorted(newlines, [start for start, _ in spans])
        yield Records([text[start:end] for start, end in spans], lines.tolist(), [])
        held = text[starts[-1] :].lstrip()
        line += int(np.searchsorted(newlines, len(text) - len(held)))
        if len(held) > limits.RECORD_BYTES:
            raise InputError(
                f"{file.name}:{line}: a record is over {limits.RECORD_BYTES:,} bytes, or lacks a quote or a bracket; "
                "if it holds all the events, save them as a JSON array or one on each line"
            )
    if held or depth:
        yield Records([], [], [Fault(line, "not JSON", "the file ends in the middle of a record or of the array")])


def _cuts(text: bytes, depth: int, in_array: bool, name: str, line: int) -> tuple[Places, Places, int]:
    """Where records end, where lines end, and the depth after the last record. `depth` is that at the start."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    places = np.frombuffer(text.translate(_IS_MARK), bool).nonzero()[0]
    marks = np.frombuffer(text, np.uint8)[places]
    quoted = np.logical_xor.accumulate(marks == _QUOTE)
    is_newline = marks == _NEWLINE
    # Past either fault, nothing tells where a record starts.
    if (broken := quoted[is_newline]).any():
        raise InputError(f"{name}:{line + broken.argmax()}: not JSON: a quote is opened and never closed")
    change = _DEPTH_CHANGE[marks] * ~quoted
    depths = depth + change.cumsum(dtype=np.int32)
    if depths.min(initial=0) < 0:
        at = is_newline[: (depths < 0).argmax()].sum()
        raise InputError(f"{name}:{line + at}: not JSON: a bracket is closed that was never opened")
    is_cut = (depths == 0) & (change < 0)
    if in_array:
        is_cut |= (depths == 1) & (((marks == _COMMA) & ~quoted) | ((marks == ord("[")) & (change > 0)))
    return places[is_cut], places[is_newline], int(depths[is_cut][-1]) if is_cut.any() else depth
