"""Numbers, times, lists and quotations, written for people."""

import textwrap
from collections.abc import Sequence
from datetime import UTC, date, datetime
from unicodedata import bidirectional

from stream_app.times import DAY, HOUR, MINUTE, SECOND, format_time


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(ms: float) -> str:
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"))
    size, unit = next((each for each in units if ms >= 1.95 * each[0] or ms == each[0]), (SECOND, "second"))
    return counted(round(ms / size), unit)


def percent(part: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < part < 0.0005:
        return "<0.1%"
    if 0.99 < part < 1:
        return ">99%"
    return f"{part:.1%}" if 0 < part < 0.0995 else f"{part:.0%}"


def relative(part: float) -> str:
    return f"{part:+z,.0%}"


def chance(probability: float) -> str:
    """No amount of evidence makes one certain."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def moment(ms: int) -> str:
    return format_time(ms)[:16].replace("T", " ") + " UTC"


def ago(ms: int, now: int) -> str:
    return f"{span(now - ms)} ago" if now >= ms + SECOND else "just now"


def due(ms: int, now: int) -> str:
    return f"in {span(ms - now)}" if ms >= now + SECOND else "now"


def listed(names: Sequence[str], most: int = 6, joint: str = "and") -> str:
    """As in "a, b and c". A long list ends with how many are left out."""
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(names[:-1])} {joint} {names[-1]}" if len(names) > 1 else "".join(names)


def quoted(text: str, letters: int = 80) -> str:
    """Someone's words, to stand in a sentence of ours."""
    text = " ".join(text.split())
    if len(text) > letters:
        text = textwrap.wrap(text, letters - 1)[0] + "…"
    return f"“{isolated(text)}”"


def isolated(text: str) -> str:
    """So that right-to-left words cannot reorder the sentence around them."""
    if text.isascii() or not any(bidirectional(letter) in ("R", "AL", "RLO", "RLE", "RLI") for letter in text):
        return text
    return f"\u2068{text.translate(dict.fromkeys(range(0x2066, 0x206A)))}\u2069"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def day_of(ms: int) -> date:
    return datetime.fromtimestamp(ms / 1e3, UTC).date()


def day_name(day: date) -> str:
    return f"{day.day} {day:%b %Y}"
