"""A landing page for an imaginary reporting tool, and the people who come to it."""

import math
import random
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

POOL = "landing"
WINDOW_DAYS = 7
DEVICES = ("mobile", "desktop")

# By slot and line: its text, and what it adds to the log odds that a visitor goes on to use the product.
_COPY = {
    "headline": {
        "welcome": ("Welcome to Ledgerline", 0.0),
        "friday": ("Finish Friday's report by Thursday", 0.5),
        "platform": ("The all-in-one insight platform", -0.2),
        "spreadsheets": ("Stop pasting between spreadsheets", 0.2),
        "future": ("Reporting, reimagined", -0.1),
    },
    "proof": {
        "trusted": ("Trusted by teams everywhere", 0.0),
        "minutes": ("Your first report takes four minutes", 0.35),
        "secure": ("Secure by design", -0.1),
        "sources": ("Reads the data that you already have", 0.1),
    },
    "button": {
        "signup": ("Sign up", 0.0),
        "sample": ("See a sample report", 0.3),
        "sales": ("Talk to sales", -0.35),
    },
}
_EFFECT = {line: effect for lines in _COPY.values() for line, (_, effect) in lines.items()}
_BASE_LOG_ODDS = {"mobile": -3.0, "desktop": -2.6}
CONTROL = [next(iter(lines)) for lines in _COPY.values()]


def settings(window: str = f"{WINDOW_DAYS}d") -> dict[str, Any]:
    """Shaped like the settings file."""
    pool = {
        "window": window,
        "reward": "any",
        "context": {"device": list(DEVICES)},
        "slots": {slot: {"lines": list(lines)} for slot, lines in _COPY.items()},
        "lines": {line: {"text": text} for lines in _COPY.values() for line, (text, _) in lines.items()},
        "control": CONTROL,
    }
    return {"pools": {POOL: pool}}


def chance_of_use(lines: Iterable[str], device: str | None = None) -> float:
    """Without a device, over both."""
    effect = sum(_EFFECT[line] for line in lines)
    devices = [device] if device else DEVICES
    return sum(1 / (1 + math.exp(-_BASE_LOG_ODDS[each] - effect)) for each in devices) / len(devices)


def best_page() -> list[str]:
    return [max(lines, key=_EFFECT.__getitem__) for lines in _COPY.values()]


def true_weights(shares: Mapping[str, float]) -> dict[str, float]:
    """What each line adds against its slot's mean, on pages whose other lines are shown in these shares."""
    weights: dict[str, float] = {}
    for slot, lines in _COPY.items():
        others = list(product(*(each for name, each in _COPY.items() if name != slot)))
        odds = [math.prod(shares[line] for line in page) for page in others]
        rates = {
            line: sum(odd * chance_of_use([line, *page]) for odd, page in zip(odds, others, strict=True)) / sum(odds)
            for line in lines
        }
        weights |= {line: rate - sum(rates.values()) / len(rates) for line, rate in rates.items()}
    return weights


class Visitors:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)

    def arrive(self) -> tuple[str, dict[str, str]]:
        """A new visitor's id and context."""
        return f"{self._random.getrandbits(64):016x}", {"device": self._random.choice(DEVICES)}

    def outcomes(self, impression: Mapping[str, Any], shown_ms: int, window_ms: int) -> list[dict[str, Any]]:
        """What the visitor goes on to do, if anything: events dated within the window, mostly early in it."""
        if self._random.random() >= chance_of_use(impression["lines"], impression["context"]["device"]):
            return []
        delays = [int(window_ms * self._random.random() ** 2) for _ in range(self._random.randint(1, 3))]
        event = {"type": "outcome", "visitor": impression["visitor"], "name": "report_saved"}
        return [event | {"id": f"{self._random.getrandbits(64):016x}", "time": shown_ms + delay} for delay in delays]
