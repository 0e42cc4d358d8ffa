"""Dates and numbers as spreadsheets and people write them. What could mean two things is refused."""

import re
from collections.abc import Iterable
from typing import Literal

from stream_app.events.native import Unusable

DateOrder = Literal["dmy", "mdy"]

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<third>\d{1,4})"
    r"(?:(?:t|,? +(?:at )?)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<second_of_minute>:\d\d(?:[.,]\d+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?)?"
    r" ?(?:z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{marks} '\u2019]\d{{3}})+(?:{point}\d*)?"
_PLAIN = r"[-+]?(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
_WITH_POINT = re.compile(f"{_GROUPED}|{_PLAIN}".format(marks=",", point=r"\."), re.ASCII)
_WITH_COMMA = re.compile(f"{_GROUPED}|{_PLAIN}".format(marks=".", point=","), re.ASCII)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_PLAINER = str.maketrans("\u00a0\u202f\u2009\u2212", "   -") | _FULL_WIDTH
_WITHOUT_GROUPS = str.maketrans("", "", " '\u2019")


def iso_time(text: str, order: DateOrder | None) -> str:
    """Text that is no date at all is left for intake to reject."""
    found = _MOMENT.fullmatch(text.translate(_PLAINER).lower())
    if not found:
        return text
    first, second, third = found.group("first", "second", "third")
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first in _MONTHS or (order == "mdy" and second.isdigit()):
        month, day, year = first, second, third
    elif second in _MONTHS or order == "dmy":
        day, month, year = first, second, third
    elif first.isdigit() and second.isdigit():
        # Even 13/03 is refused: learning from the second half of each month alone would be a quiet bias.
        raise Unusable(
            "a date with day and month in an unknown order", f"for {text!r}, pass --date-order dmy or --date-order mdy"
        )
    else:
        return text
    hour = int(found["hour"] or 0)
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"] == "p")
    clock = f"{hour:02}:{found['minute'] or '00'}{(found['second_of_minute'] or ':00').replace(',', '.')}"
    year = f"20{year}" if len(year) == 2 else year
    return f"{year}-{_MONTHS.get(month, month):0>2}-{day:0>2}T{clock}{found['offset'] or 'Z'}"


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
    text = text.translate(_PLAINER)
    digits = text.translate(_WITHOUT_GROUPS)
    readings = {}
    if _WITH_POINT.fullmatch(text):
        readings["."] = float(digits.replace(",", ""))
    if _WITH_COMMA.fullmatch(text):
        readings[","] = float(digits.replace(".", "").replace(",", "."))
    return readings
