"""A landing page for an imaginary reporting tool, and what its copy truly does."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

from stream_app.times import DAY, format_duration

POOL = "landing"
WINDOW_DAYS, AFTER_DAYS = 14, 7
OUTCOME = "report_saved"
DEVICES = ("mobile", "desktop")


class Copy(NamedTuple):
    text: str
    signing_up: float
    """What it adds to the log odds that a visitor signs up."""
    staying: float
    """And to the log odds that someone who has signed up is still there in the second week."""


BAIT = "free"
_COPY = {
    "headline": {
        "welcome": Copy("Welcome to Ledgerline", 0.0, 0.0),
        "friday": Copy("Finish Friday's report by Thursday", 0.35, 0.3),
        "platform": Copy("The all-in-one insight platform", -0.2, 0.0),
        "spreadsheets": Copy("Stop pasting between spreadsheets", 0.1, 0.1),
        BAIT: Copy("Start free, and win a gift card", 0.7, -1.4),
    },
    "proof": {
        "trusted": Copy("Trusted by teams everywhere", 0.0, 0.0),
        "minutes": Copy("Your first report takes four minutes", 0.3, 0.15),
        "secure": Copy("Secure by design", -0.1, 0.0),
        "sources": Copy("Reads the data that you already have", 0.05, 0.05),
    },
    "button": {
        "signup": Copy("Sign up", 0.0, 0.0),
        "sample": Copy("See a sample report", 0.25, 0.1),
        "sales": Copy("Talk to sales", -0.4, 0.1),
    },
}
_LINES = {line: copy for lines in _COPY.values() for line, copy in lines.items()}
_SIGNING_UP = {"mobile": -2.3, "desktop": -1.9}
_STAYING = -0.4
CONTROL = [next(iter(lines)) for lines in _COPY.values()]


def settings(window_ms: int = WINDOW_DAYS * DAY) -> dict[str, Any]:
    """Shaped like the settings file."""
    pool = {
        "window": format_duration(window_ms),
        "after": format_duration(window_ms * AFTER_DAYS // WINDOW_DAYS),
        "reward": "any",
        "outcomes": [OUTCOME],
        "context": {"device": list(DEVICES)},
        "slots": {slot: {"lines": list(lines)} for slot, lines in _COPY.items()},
        "lines": {line: {"text": copy.text} for line, copy in _LINES.items()},
        "control": CONTROL,
    }
    return {"pools": {POOL: pool}}


def chance_of_signing_up(lines: Iterable[str], device: str) -> float:
    return _chance(_SIGNING_UP[device] + sum(_LINES[line].signing_up for line in lines))


def chance_of_staying(lines: Iterable[str]) -> float:
    return _chance(_STAYING + sum(_LINES[line].staying for line in lines))


def chance_of_use(lines: list[str]) -> float:
    """That a visitor to this page uses the product in the second week, which is the pool's reward."""
    return sum(chance_of_signing_up(lines, device) for device in DEVICES) / len(DEVICES) * chance_of_staying(lines)


def best_page() -> list[str]:
    return max(map(list, product(*_COPY.values())), key=chance_of_use)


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


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
