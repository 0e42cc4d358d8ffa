"""One field of many events, as a column. Each loop over events here runs in C."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, compress, count
from operator import iadd
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import orjson

from stream_app import limits
from stream_app.arrays import any_in_row, group
from stream_app.errors import InputError
from stream_app.events.spellings import as_numbers
from stream_app.names import Spellings, composed
from stream_app.stages.storage.table import ABSENT, Column, Names, code_type, codes_in, widen
from stream_app.times import END_OF_TIME, epoch_ms, parse_time

NO_TIME = -1
# Below this many values, calling Arrow costs more than it saves.
_BULK = 200
_ALLOWED_SIZES = bytes(range(limits.LINES_PER_PAGE + 1))


class Values:
    """One field, a run of events at a time. A run of texts is joined into one, and a run of None is only counted."""

    def __init__(self, values: list[Any] | None = None) -> None:
        self._runs: list[bytes | int | list[Any]] = []
        self._count = 0
        self.add(values or [])

    def __len__(self) -> int:
        return self._count

    def add(self, values: list[Any]) -> None:
        if not values or are_none(values):
            self.skip(len(values))
        else:
            self._count += len(values)
            self._runs.append(_joined(values))

    def skip(self, count: int) -> None:
        """For so many events that lack the field."""
        if count:
            self._count += count
            self._runs.append(count)

    @property
    def is_empty(self) -> bool:
        """Whether no event has the field."""
        return all(type(run) is int for run in self._runs)

    def as_list(self) -> list[Any]:
        runs = (
            run.decode().split("\0") if isinstance(run, bytes) else [None] * run if isinstance(run, int) else run
            for run in self._runs
        )
        return reduce(iadd, runs, [])

    def terminated(self) -> tuple[bytes, Column] | None:
        """The texts with a zero byte after each, and where each then ends. None unless they are many, and all text."""
        texts = [run for run in self._runs if isinstance(run, bytes)]
        if len(self) < _BULK or len(texts) < len(self._runs):
            return None
        text = b"\0".join([*texts, b""])
        characters, width = np.frombuffer(text, np.uint8), text.index(0) + 1
        # Times are mostly of one length, and then need no search.
        if len(text) == width * len(self) and not characters[width - 1 :: width].any():
            return text, np.arange(width, len(text) + 1, width)
        return text, (characters == 0).nonzero()[0] + 1

    def factorised(self) -> tuple[Column, list[Any]]:
        """A code for each value, and the distinct values."""
        if self.is_empty:
            return np.zeros(len(self), np.intp), [None][: len(self)]
        if terminated := self.terminated():
            encoded = _arrow_texts(*terminated).dictionary_encode()
            texts = [text[:-1] for text in encoded.dictionary.to_pylist()]
            return np.frombuffer(encoded.indices.buffers()[1], np.int32, len(self)), texts
        seen: dict[Any, int] = defaultdict(count().__next__)
        return np.fromiter(map(seen.__getitem__, self.as_list()), np.intp, len(self)), list(seen)


def are_none(values: Sequence[Any]) -> bool:
    return values[0] is None and values.count(None) == len(values)


def name_column(values: Values, blank_is_absent: bool = False) -> tuple[Column, Names]:
    """None is absent, the integer 42 is the name "42", and an accent is the same however it was typed."""
    codes, seen = values.factorised()
    absent = (None, "") if blank_is_absent else (None,)
    texts: list[Any] = [None if each in absent else composed(str(each)) for each in seen]
    names = tuple(sorted(set(texts) - {None}))
    return codes_in(texts, names, ABSENT).astype(code_type(len(names))).take(codes), names


class Pages:
    """The lines of each impression, and their propensities. A list that is too long keeps only its size."""

    def __init__(self) -> None:
        self._sizes, self._lines = bytearray(), Values()
        self._propensity_counts, self._propensities = bytearray(), list[Column]()

    @property
    def sizes(self) -> Column:
        return np.frombuffer(bytes(self._sizes), np.uint8)

    def add(self, pages: list[Any]) -> None:
        sizes, lines = _flattened(pages)
        self._sizes += sizes
        self._lines.add(lines)

    def add_propensities(self, logged: list[Any]) -> None:
        """Of the pages that were added last."""
        if are_none(logged):
            return
        counts, numbers = _floats_alike(logged) or _plain_numbers(logged) or _numbers(list(map(as_numbers, logged)))
        self._propensity_counts += bytes(len(self._sizes) - len(logged) - len(self._propensity_counts)) + counts
        self._propensities.append(numbers)

    def columns(self) -> tuple[Column, Names, Column]:
        """The lines as a padded row per page, their names, and their propensities. A line listed twice is kept once."""
        codes, names = name_column(self._lines)
        lines, propensities = _padded(codes, self.sizes, ABSENT), self._propensity_rows()
        by_place = lines.T.copy()
        again = np.zeros(by_place.shape, bool)
        for place in range(1, len(by_place)):
            again[place] = (by_place[:place] == by_place[place]).any(axis=0) & (by_place[place] != ABSENT)
        if again.any():
            order = again.T.argsort(axis=1, kind="stable")
            lines = np.take_along_axis(np.where(again.T, ABSENT, lines), order, axis=1)
            if propensities.size:
                propensities = np.take_along_axis(np.where(again.T, np.nan, propensities), order, axis=1)
        return lines, names, propensities

    def _propensity_rows(self) -> Column:
        """NaN where none were logged, and 0 for every line of a page whose propensities cannot be right."""
        sizes = self.sizes
        if not self._propensities:
            return np.zeros((len(sizes), 0), np.float32)
        counts = np.frombuffer(bytes(self._propensity_counts).ljust(len(sizes), b"\0"), np.uint8)
        given = np.concatenate(self._propensities)
        numbers = np.where((given >= np.finfo(np.float32).tiny) & (given <= 1), given, 0).astype(np.float32)
        width = _padded_width(sizes)
        logged = _padded(numbers, counts, np.nan)
        is_junk = (counts != 0) & ((counts != sizes) | any_in_row(logged == 0))
        rows = widen(logged[:, :width], width)
        junk = is_junk.nonzero()[0]
        rows[junk] = np.where(np.arange(width) < sizes[junk, None], 0, np.nan)
        return rows


def _flattened(lists: list[Any]) -> tuple[bytes, list[Any]]:
    """The size of each, and the items of those that are not too long for a page."""
    with suppress(ValueError):  # A size over 255.
        if not (sizes := bytes(map(len, lists))).strip(_ALLOWED_SIZES):
            return sizes, reduce(iadd, lists, [])
    sizes = bytes(min(len(each), limits.LINES_PER_PAGE + 1) for each in lists)
    return sizes, [item for each in lists if len(each) <= limits.LINES_PER_PAGE for item in each]


def _numbers(lists: list[Any]) -> tuple[bytes, Column]:
    sizes, items = _flattened(lists)
    return sizes, np.frombuffer(struct.pack(f"{len(items)}d", *items))


def _floats_alike(lists: list[Any]) -> tuple[bytes, Column] | None:
    """None unless each is a short list of as many floats. MessagePack then lays them out as a table, in one pass."""
    if type(lists[0]) is not list or not 0 < (size := len(lists[0])) < 16 or len(lists) < _BULK:
        return None
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        # Past the outer array's mark. A row has its own, and then a mark and eight bytes for each float.
        packed, width = msgspec.msgpack.encode(lists)[3:], 1 + 9 * size
        marks = {0: bytes([0x90 + size])} | dict.fromkeys(range(1, width, 9), b"\xcb")
        if all(packed[at::width] == mark * len(lists) for at, mark in marks.items()):
            numbers = np.ndarray((len(lists), size), ">f8", packed, 2, (width, 9))
            return bytes([size]) * len(lists), numbers.astype(float).ravel()
    return None


def _plain_numbers(lists: list[Any]) -> tuple[bytes, Column] | None:
    """None unless all are lists of numbers, as a sampler's are."""
    with suppress(struct.error, OverflowError):
        if set(map(type, lists)) == {list}:
            sizes, numbers = _numbers(lists)
            # `true` would pass for 1.
            if not ((numbers == 1).any() and bool in set(map(type, chain.from_iterable(lists)))):
                return sizes, numbers
    return None


def _padded_width(sizes: Column) -> int:
    return int(sizes.max(initial=1, where=sizes <= limits.LINES_PER_PAGE))


def _padded(items: Column, sizes: Column, padding: float) -> Column:
    """What `_flattened` gave, as rows."""
    width = _padded_width(sizes)
    if len(items) == len(sizes) * width:
        return items.reshape(-1, width)
    rows = np.full((len(sizes), width), padding, items.dtype)
    rows[np.arange(width) < (sizes * (sizes <= limits.LINES_PER_PAGE))[:, None]] = items
    return rows


class Contexts:
    def __init__(self, variates: Collection[str]) -> None:
        self.variates = {variate: Values() for variate in variates}

    def add(self, contexts: list[Any]) -> None:
        for variate, gathered in self.variates.items():
            values = [each.get(variate) if each else None for each in contexts]
            gathered.add(values if set(map(type, values)) <= {str, NoneType} else list(map(_as_text, values)))

    def column(self, size: int, declared: Mapping[str, set[str]]) -> tuple[Column, Names]:
        """Named by JSON. Only declared values are kept, so the names are few and hold nothing personal."""
        codes: Column = np.zeros(size, np.intp)
        contexts: list[dict[str, str]] = [{}]
        for variate, gathered in self.variates.items():
            given, seen = gathered.factorised()
            find = str if set(seen) - {None} <= declared[variate] else Spellings(declared[variate]).find
            spelled, spellings = Values([None if each is None else find(each) for each in seen]).factorised()
            pairs, codes = group(codes * len(spellings) + spelled.take(given), len(contexts) * len(spellings))
            extended = [divmod(pair, len(spellings)) for pair in pairs.tolist()]
            contexts = [contexts[at] | ({} if spellings[i] is None else {variate: spellings[i]}) for at, i in extended]
        label_codes, names = name_column(Values([orjson.dumps(context).decode() for context in contexts]))
        return label_codes.take(codes), names


def eligible_label(lines: Iterable[object]) -> str:
    """A set of lines is named by its sorted JSON."""
    return orjson.dumps(sorted({composed(str(line)).encode(errors="replace").decode() for line in lines})).decode()


def eligible_column(sets: Values) -> tuple[Column, Names]:
    if sets.is_empty:
        return np.full(len(sets), ABSENT, np.int8), ()
    codes, seen = Values([tuple(each) if each else () for each in sets.as_list()]).factorised()
    label_codes, names = name_column(Values([eligible_label(each) if each else None for each in seen]))
    return label_codes.take(codes), names


def time_column(values: Values) -> Column:
    """Epoch milliseconds, or `NO_TIME`."""
    if (parsed := _iso_times(values)) is None:
        parsed = _other_times(values.as_list())
    return np.where((parsed >= 0) & (parsed < END_OF_TIME), parsed, NO_TIME)


def _iso_times(values: Values) -> Column | None:
    """None unless all are ISO 8601 text with a zone, or all without."""
    if not (terminated := values.terminated()):
        return None
    import pyarrow as pa

    text, ends = terminated
    array = _arrow_texts(text.replace(b"\0", b""), ends - np.arange(1, len(ends) + 1))
    zoned = any(sign in text[10 : ends[0]] for sign in b"Z+-")
    try:
        micros = array.cast(pa.timestamp("us", "UTC" if zoned else None))
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(micros.buffers()[1], np.int64, len(ends)) // 1_000


def _other_times(times: list[Any]) -> Column:
    if times and type(times[0]) is int and set(map(type, times)) == {int}:
        with suppress(OverflowError):
            if not ((numbers := np.fromiter(times, np.int64, len(times))) >> 62).any():
                return epoch_ms(numbers)
    # Times of one length are mostly of one spelling, so a few odd ones need not slow the rest.
    lengths = np.array([len(time) if type(time) is str else 0 for time in times], np.intp)
    commonest = lengths == np.bincount(lengths.clip(max=64), minlength=1).argmax()
    if not _BULK <= commonest.sum() < len(times):
        return np.fromiter(map(_one_time, times), np.int64, len(times))
    parsed = np.empty(len(times), np.int64)
    for rows in (commonest, ~commonest):
        parsed[rows] = time_column(Values(list(compress(times, rows.tobytes()))))
    return parsed


def _joined(values: list[Any]) -> bytes | list[Any]:
    """With a zero between each two, if all are text and none has a zero of its own."""
    try:
        text = "\0".join(values).encode()
    except (TypeError, UnicodeError):
        return values
    zeros = len(text) - np.count_nonzero(np.frombuffer(text, np.uint8))
    return text if zeros == len(values) - 1 else values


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
