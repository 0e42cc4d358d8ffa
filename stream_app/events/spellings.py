"""Numbers, flags and lists as people and exports write them as text. What could mean two things is refused."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from stream_app.events.native import MALFORMED, WRONG_TYPE, Id, Unusable
from stream_app.names import plain

FLAGS: dict[object, bool] = {
    spelling: flag
    for flag, words in ((True, "true t yes y 1 1.0"), (False, "false f no n 0 0.0"))
    for word in words.split()
    for spelling in (flag, word, word.upper(), word.title())
}
# A list without JSON's quotes, as Postgres ({a,"b c"}), Athena and Spark ([a, b]) write one.
_BARE_LIST = re.compile(r'\{(?:[^{}":]|"(?:[^"\\]|\\.)*"|(?<!"):)*\}|\[[^][{}"\']*\]')
_decode_list = msgspec.json.Decoder(list[Id]).decode
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{marks} '\u2019]\d{{3}})+(?:{point}\d*)?"
_PLAIN = r"[-+]?(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
_WITH_POINT = re.compile(f"{_GROUPED}|{_PLAIN}".format(marks=",", point=r"\."), re.ASCII)
_WITH_COMMA = re.compile(f"{_GROUPED}|{_PLAIN}".format(marks=".", point=","), re.ASCII)
_LONGEST_FRACTIONS = 4096
_WITHOUT_GROUPS = str.maketrans("", "", " '\u2019")


def is_true(flag: object) -> bool | None:
    """None if it is no flag."""
    return FLAGS.get(flag) if isinstance(flag, str | int) else None


def read_flag(text: str) -> bool:
    if text not in FLAGS:
        raise Unusable(WRONG_TYPE, f"`holdout` is {text[:40]!r}, not true or false")
    return FLAGS[text]


def read_lines(text: str) -> list[Any]:
    """From a place that holds only text: `h2|p7`, or a list as JSON, Python or a database writes it."""
    if text[:1] not in ("[", "{"):
        lines: list[Any] = text.split("|")
        return [line.strip() for line in lines] if " " in text else lines
    try:
        if _BARE_LIST.fullmatch(text):
            cells = next(csv.reader([" ".join(text[1:-1].splitlines())], escapechar="\\", skipinitialspace=True))
            lines = [cell.strip() for cell in cells if cell.strip() not in ("", "NULL", "null")]
        else:
            lines = _decode_list(_as_json(text))
    except (*MALFORMED, csv.Error):
        raise Unusable(WRONG_TYPE, f'the lines {text[:60]!r} are neither like h2|p7 nor like ["h2","p7"]') from None
    return lines


def as_numbers(found: object) -> Sequence[float]:
    """Fractions, as a list or as `lines` are written in text, or one alone. What is no number is NaN."""
    if type(found) is str:
        return _read_fractions(found) if len(found) <= _LONGEST_FRACTIONS else [math.nan]
    return () if found is None else list(map(_fraction, found if isinstance(found, list | tuple) else [found]))


@lru_cache(maxsize=4096)
def _read_fractions(text: str) -> Sequence[float]:
    cells = plain(text).strip()
    cells, mark = (cells[1:-1], ",") if cells[:1] + cells[-1:] in ("[]", "{}") else (cells, "|")
    return tuple(_fraction(cell.strip(" \"'")) for cell in cells.split(mark)) if cells.strip() else ()


def _fraction(found: Any) -> float:
    try:
        # A fraction has no thousands, so a comma in it is the decimal mark.
        return math.nan if type(found) is bool else float(found.replace(",", ".") if type(found) is str else found)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def read_context(text: str) -> Any:
    try:
        return msgspec.json.decode(_as_json(text))
    except MALFORMED:
        raise Unusable(WRONG_TYPE, "`context` is not JSON; or use a column for each, such as context.device") from None


def _as_json(text: str) -> str:
    """Python writes a list or a mapping with single quotes."""
    return text if '"' in text else text.replace("'", '"')


FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "lines": read_lines,
    "eligible": read_lines,
    "holdout": read_flag,
    "context": read_context,
}
"""The fields of a native event that are not text, but may be written as text."""


class Numbers:
    """Reads one column. Where 1,234 or 1.234 could be either, the column's other numbers decide."""

    def __init__(self) -> None:
        self._decimal_marks: set[str] = set()

    def note(self, texts: Iterable[str]) -> None:
        for text in texts:
            if ("," in text or "." in text) and len(readings := _readings(text)) == 1:
                self._decimal_marks.update(readings)

    def read(self, text: str) -> float:
        readings = _readings(text)
        if not readings:
            raise Unusable("a value that is not a number", repr(text[:40]))
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if len(self._decimal_marks) == 1:
            return readings[next(iter(self._decimal_marks))]
        if "." in text and not self._decimal_marks:
            return readings["."]
        either = " or ".join(f"{number:g}" for number in readings.values())
        raise Unusable("a number that could be read two ways", f"{text!r} is {either}; write it like 1234.5")


def _readings(text: str) -> dict[str, float]:
    """By decimal mark."""
    text = plain(text)
    digits = text.translate(_WITHOUT_GROUPS)
    readings = {}
    if _WITH_POINT.fullmatch(text):
        readings["."] = float(digits.replace(",", ""))
    if _WITH_COMMA.fullmatch(text):
        readings[","] = float(digits.replace(".", "").replace(",", "."))
    return readings
