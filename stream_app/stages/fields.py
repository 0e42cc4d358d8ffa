"""One field of many events, as a column. Each loop over events here runs in C."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, compress, count
from operator import iadd
from types import NoneType
from typing import Any, TypeVar

import numpy as np
import orjson

from stream_app import limits
from stream_app.errors import InputError
from stream_app.events.native import Unusable
from stream_app.events.spellings import read_lines
from stream_app.names import Spellings, composed, name_fault
from stream_app.stages.table import ABSENT, Column, Names, code_type, codes_in
from stream_app.times import END_OF_TIME, epoch_ms, parse_time

NO_TIME = -1
# Below this many values, calling Arrow costs more than it saves.
_BULK = 200
H = TypeVar("H", bound=Hashable)


def factorise(values: Sequence[H]) -> tuple[Column, list[H]]:
    """A code for each value, and the distinct values."""
    if len(values) > 1 and values[0] == values[1] == values[-1] and values.count(values[0]) == len(values):
        return np.zeros(len(values), np.intp), [values[0]]
    if terminated := _terminated(values):
        encoded = _arrow_texts(*terminated).dictionary_encode()
        texts: list[Any] = [text[:-1] for text in encoded.dictionary.to_pylist()]
        return np.frombuffer(encoded.indices.buffers()[1], np.int32, len(values)), texts
    seen: dict[H, int] = defaultdict(count().__next__)
    return np.fromiter(map(seen.__getitem__, values), np.intp, len(values)), list(seen)


def name_column(values: Sequence[Any]) -> tuple[Column, Names]:
    """None is absent, the integer 42 is the name "42", and an accent is the same however it was typed."""
    codes, seen = factorise(values)
    texts: list[Any] = [None if each is None else composed(str(each)) for each in seen]
    names = tuple(sorted(set(texts) - {None}))
    return codes_in(texts, names, ABSENT).astype(code_type(len(names))).take(codes), names


def lines_column(pages: Sequence[Sequence[Any]], sizes: Column) -> tuple[Column, Names]:
    """A padded row per page, with a line that is listed twice kept once."""
    codes, names = name_column(reduce(iadd, pages, []))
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


def twin_column(twins: Sequence[Any]) -> tuple[Column, Names]:
    """One that is not a list of lines is none."""
    if set(map(type, twins)) <= {NoneType}:
        return np.full((len(twins), 1), ABSENT, np.int8), ()
    pages = [each if type(each) is list and len(each) <= limits.LINES_PER_PAGE else _as_twin(each) for each in twins]
    if not set(map(type, chain.from_iterable(pages))) <= {str}:
        pages = [[str(line) for line in page if isinstance(line, str | int)] for page in pages]
    codes, names = lines_column(pages, np.fromiter(map(len, pages), np.intp, len(pages)))
    if unusable := [code for code, name in enumerate(names) if name_fault(name[: limits.NAME_BYTES + 1])]:
        codes = np.where(np.isin(codes, unusable), ABSENT, codes)
    return codes, names


def _as_twin(found: object) -> Sequence[Any]:
    if found is not None:
        with suppress(Unusable):
            lines = read_lines(found) if type(found) is str else found
            if isinstance(lines, list | tuple) and len(lines) <= limits.LINES_PER_PAGE:
                return lines
    return ()


def context_column(contexts: Sequence[Any], declared: Mapping[str, set[str]]) -> tuple[Column, Names]:
    """Named by JSON. Only declared values are kept, so the names are few and hold nothing personal."""
    variates = []
    for variate, known in declared.items():
        values = [each.get(variate) if each else None for each in contexts]
        if not set(map(type, values)) <= {str, type(None)}:
            values = [_as_text(value) for value in values]
        given = {each for each in set(values) if each is not None}
        find = str if given <= known else Spellings(known).find
        spellings = {each: find(each) for each in given}
        variates.append(map(spellings.get, values))
    codes, seen = factorise(list(zip(*variates, strict=True)))
    labels = [
        orjson.dumps({name: value for name, value in zip(declared, each, strict=True) if value is not None}).decode()
        for each in seen
    ]
    label_codes, names = name_column(labels)
    return label_codes.take(codes), names


def eligible_label(lines: Iterable[object]) -> str:
    """A set of lines is named by its sorted JSON."""
    return orjson.dumps(sorted({composed(str(line)).encode(errors="replace").decode() for line in lines})).decode()


def eligible_column(sets: Sequence[Sequence[Any] | None]) -> tuple[Column, Names]:
    if not any(sets):
        return np.full(len(sets), ABSENT, np.int8), ()
    codes, seen = factorise([tuple(each) if each else () for each in sets])
    label_codes, names = name_column([eligible_label(each) if each else None for each in seen])
    return label_codes.take(codes), names


def time_column(times: Sequence[Any]) -> Column:
    """Epoch milliseconds, or `NO_TIME`."""
    if (parsed := _uniform_times(times)) is not None:
        return np.where((parsed >= 0) & (parsed < END_OF_TIME), parsed, NO_TIME)
    # Times of one length are mostly of one spelling, so a few odd ones need not slow the rest.
    lengths = np.array([len(time) if type(time) is str else 0 for time in times], np.intp)
    commonest = lengths == np.bincount(lengths.clip(max=64), minlength=1).argmax()
    if not _BULK <= commonest.sum() < len(times):
        return np.fromiter(map(_one_time, times), np.int64, len(times))
    parsed = np.empty(len(times), np.int64)
    for rows in (commonest, ~commonest):
        parsed[rows] = time_column(list(compress(times, rows.tobytes())))
    return parsed


def _uniform_times(times: Sequence[Any]) -> Column | None:
    """None unless all are whole numbers, or all are ISO 8601 text with a zone, or all without."""
    if times and type(times[0]) is int and set(map(type, times)) == {int} and 0 <= min(times) <= max(times) < 1 << 62:
        return epoch_ms(np.array(times, np.int64))
    if not (terminated := _terminated(times)):
        return None
    import pyarrow as pa

    array = _arrow_texts(terminated[0].replace(b"\0", b""), terminated[1] - np.arange(1, len(times) + 1))
    zoned = any(sign in times[0][10:] for sign in "Z+-")
    try:
        micros = array.cast(pa.timestamp("us", "UTC" if zoned else None))
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(micros.buffers()[1], np.int64, len(times)) // 1_000


def _terminated(values: Sequence[Any]) -> tuple[bytes, Column] | None:
    """The texts with a zero byte after each, and where each then ends. None unless they are many, and all text."""
    if len(values) < _BULK:
        return None
    try:
        text = ("\0".join(values) + "\0").encode()
    except (TypeError, UnicodeError):
        return None
    ends = (np.frombuffer(text, np.uint8) == 0).nonzero()[0] + 1
    return (text, ends) if len(ends) == len(values) else None


def _arrow_texts(text: bytes, ends: Column) -> Any:
    """Built from buffers, since `pa.array` is slower and imports pandas."""
    import pyarrow as pa

    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, *map(pa.py_buffer, (np.append(0, ends), text))])


def _one_time(time: Any) -> int:
    try:
        return NO_TIME if time is None else parse_time(time)
    except InputError:
        return NO_TIME


def _as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else None
