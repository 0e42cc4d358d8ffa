"""One field of many events, as a column. Each loop over events here runs in C."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any, TypeVar
from unicodedata import normalize

import numpy as np
import orjson

from stream_app.errors import InputError
from stream_app.stages.table import ABSENT, Column, Names, code_type, codes_in
from stream_app.times import END_OF_TIME, parse_time

NO_TIME = -1
# Below this, calling Arrow costs more than it saves.
_BULK_TIMES = 48
H = TypeVar("H", bound=Hashable)


def factorise(values: Iterable[H], size: int) -> tuple[Column, list[H]]:
    seen: dict[H, int] = defaultdict(count().__next__)
    return np.fromiter(map(seen.__getitem__, values), np.intp, size), list(seen)


def name_column(values: Iterable[Any], size: int) -> tuple[Column, Names]:
    """None is absent, the integer 42 is the name "42", and an accent is the same however it was typed."""
    codes, seen = factorise(values, size)
    texts: list[Any] = [None if each is None else normalize("NFC", str(each)) for each in seen]
    names = tuple(sorted(set(texts) - {None}))
    return codes_in(texts, names, ABSENT).astype(code_type(len(names))).take(codes), names


def lines_column(pages: Sequence[Sequence[Any]], sizes: Column) -> tuple[Column, Names]:
    """A padded row per page, with a line that is listed twice kept once."""
    codes, names = name_column(chain.from_iterable(pages), int(sizes.sum()))
    width = int(sizes.max(initial=1))
    if len(codes) == len(pages) * width:
        lines = codes.reshape(-1, width)
    else:
        lines = np.full((len(pages), width), ABSENT, codes.dtype)
        lines[np.arange(width) < sizes[:, None]] = codes
    by_place, twice = lines.T.copy(), np.zeros(len(pages), bool)
    for place in range(1, width):
        twice |= (by_place[:place] == by_place[place]).any(axis=0) & (by_place[place] != ABSENT)
    for row in twice.nonzero()[0]:
        once = list(dict.fromkeys(lines[row].tolist()))
        lines[row] = once + [ABSENT] * (width - len(once))
    return lines, names


def context_column(contexts: Sequence[Any], declared: Mapping[str, set[str]]) -> tuple[Column, Names]:
    """Named by JSON. Only declared values are kept, so the names are few and hold nothing personal."""
    variates = []
    for variate, known in declared.items():
        values = [each.get(variate) if each else None for each in contexts]
        if not set(map(type, values)) <= {str, type(None)}:
            values = [_as_text(value) for value in values]
        spellings: dict[Any, str] = {normalize(form, value): value for value in known for form in ("NFD", "NFC")}
        variates.append(map(spellings.get, values))
    codes, seen = factorise(zip(*variates, strict=True), len(contexts))
    labels = [
        orjson.dumps({name: value for name, value in zip(declared, each, strict=True) if value is not None}).decode()
        for each in seen
    ]
    label_codes, names = name_column(labels, len(labels))
    return label_codes.take(codes), names


def time_column(times: Sequence[Any]) -> Column:
    """Epoch milliseconds, or `NO_TIME`."""
    parsed = _iso_times(times) if len(times) >= _BULK_TIMES else None
    if parsed is None:
        return np.fromiter(map(_one_time, times), np.int64, len(times))
    return np.where((parsed >= 0) & (parsed < END_OF_TIME), parsed, NO_TIME)


def _iso_times(times: Sequence[Any]) -> Column | None:
    """None unless all are ISO 8601 text, either all with a zone or all without."""
    import pyarrow as pa

    try:
        text = "".join(times).encode("ascii")
    except (TypeError, UnicodeError):
        return None
    offsets = np.zeros(len(times) + 1, np.int64)
    np.fromiter(map(len, times), np.int64, len(times)).cumsum(out=offsets[1:])
    # From buffers, since `pa.array` and `to_numpy` would import pandas wherever it is installed.
    array = pa.Array.from_buffers(pa.large_string(), len(times), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    zoned = any(sign in times[0][10:] for sign in "Z+-")
    try:
        micros = array.cast(pa.timestamp("us", "UTC" if zoned else None))
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(micros.buffers()[1], np.int64, len(times)) // 1_000


def _one_time(time: Any) -> int:
    try:
        return NO_TIME if time is None else parse_time(time)
    except InputError:
        return NO_TIME


def _as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else None
