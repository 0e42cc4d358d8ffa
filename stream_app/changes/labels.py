"""What the editor calls each setting that it offers. Its forms, its prompts and the history all use these words."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stream_app.times import DAY, HOUR, MINUTE, SECOND, parse_duration
from stream_app.wording.formatting import listed, quoted

REWARDS = {
    "any": "Whether they do it at all",
    "count": "How many times they do it",
    "active_days": "On how many days they do it",
    "sum": "Its total value, such as revenue",
    "max": "Its highest value",
}
AIMS = {"earn": "Earn the most while it runs", "decide": "Get the answer soonest"}
UNITS = {"d": ("days", DAY), "h": ("hours", HOUR), "m": ("minutes", MINUTE), "s": ("seconds", SECOND)}


def in_whole_units(ms: int) -> tuple[str, str]:
    """A number, and one of `UNITS`."""
    unit = next((unit for unit, (_, size) in UNITS.items() if ms % size == 0), "s")
    return f"{ms / UNITS[unit][1]:.15g}", unit


def in_percent(share: float) -> str:
    return f"{100 * share:.10f}".rstrip("0").rstrip(".")


def _duration(text: str) -> str:
    number, unit = in_whole_units(parse_duration(text))
    return f"{number} {UNITS[unit][0].removesuffix('s' * (number == '1'))}"


class Label(NamedTuple):
    name: str
    value: Callable[[Any], str] = quoted
    """Puts the file's value in words."""


LABELS = {
    "outcomes": Label("Events that count", lambda names: listed(list(map(quoted, names)))),
    "reward": Label("What to measure", lambda reward: quoted(REWARDS[reward])),
    "window": Label("Time to do it in", _duration),
    "holdout": Label("Holdout", lambda share: f"{in_percent(share)}%"),
    "aim": Label("Aim", lambda aim: quoted(AIMS[aim])),
    "currency": Label("Currency"),
    "tolerance": Label("How much worse it may be", lambda share: f"{in_percent(share)}%"),
    "preview_url": Label("Previews open at"),
    "events.sites": Label("Allowed sites", listed),
}
