"""Variates, their values, and the errors for names that are neither."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from stream_app.errors import InputError, nearest
from stream_app.names import composed, repeated

Names = str | Iterable[str]
Domains = dict[str, tuple[str, ...]]

# Python refuses to print an integer of many more digits, and a record prints positions among the cells.
CELL_DIGITS = 4_000


def label(value: object) -> str | None:
    """A value as text, or None if it is missing. Text is never retyped."""
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, Collection):
        raise InputError(f"a value must be one label, not a {type(value).__name__}")
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return None if isinstance(value, numbers.Real) and value != value else str(value)


def outcome_name(outcome: object) -> str:
    """A value as text, or a tuple of values with | between them."""
    return "|".join(label(value) or "" for value in (outcome if isinstance(outcome, tuple) else (outcome,)))


def hint(word: str, known: Collection[str]) -> str:
    """The end of a message about an unknown word: its nearest valid spelling, or else what is valid."""
    if not known:
        return "; there are none yet"
    listed = ", ".join(map(repr, islice(known, 12))) + (", ..." if len(known) > 12 else "")
    return nearest(word[:200], islice(known, 20_000)) or f"; the choices are {listed}"


def spelled_as(word: str, known: Collection[object]) -> str:
    """Cells and events are read with their accents composed, so a word is too, unless it is known as it stands."""
    return word if word in known else composed(word)


class Variates:
    """Named variates, each with its values in a fixed order."""

    def __init__(self, variates: Mapping[str, Iterable[Any]]) -> None:
        if not isinstance(variates, Mapping) or not variates:
            raise InputError("an agent needs at least one variate, given as {name: [values]}")
        self.domains: Domains = {name: _domain(name, values) for name, values in variates.items()}
        self.indexes = {name: {value: i for i, value in enumerate(values)} for name, values in self.domains.items()}
        self.sizes = {name: len(values) for name, values in self.domains.items()}
        if sum(math.log10(size or 1) for size in self.sizes.values()) > CELL_DIGITS:
            raise InputError(f"these {len(self.sizes):,} variates have over 10^{CELL_DIGITS} joint values; use fewer")

    def size(self, names: Iterable[str]) -> int:
        """How many joint values these variates have."""
        return math.prod(map(self.sizes.__getitem__, names))

    def select(self, names: Iterable[str]) -> Domains:
        return {name: self.domains[name] for name in names}

    def known(self, names: Names) -> tuple[str, ...]:
        """The names, once each is known to be a variate that is named only once."""
        names = (names,) if isinstance(names, str) else tuple(names)
        for name in names:
            if name not in self.domains:
                raise InputError(f"unknown variate {name!r}{hint(str(name), self.domains)}")
        if len(set(names)) < len(names):
            raise InputError(f"the variate {repeated(names)!r} is named twice")
        return names

    def index(self, name: str, value: object) -> int:
        """Where a value stands among its variate's. A number is read as a label, never as a position."""
        indexes = self.indexes[name]
        text = label(value) or ""
        if text not in indexes:
            raise InputError(f"unknown value {text[:200]!r} of {name!r}{hint(text, indexes)}")
        return indexes[text]


def require_disjoint(first: Iterable[str], second: Collection[str], roles: str) -> None:
    for name in first:
        if name in second:
            raise InputError(f"the variate {name!r} is in both {roles}; they must not overlap")


def _domain(name: object, values: Iterable[Any]) -> tuple[str, ...]:
    if not isinstance(name, str) or not name:
        raise InputError(f"a variate's name must be text, not {name!r}")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"the values of {name!r} must be a list, not {values!r}")
    labels = [label(value) or "" for value in values]
    if "" in labels:
        raise InputError(f"{name!r} has a blank value; blank means missing")
    if len(set(labels)) < len(labels):
        raise InputError(f"{name!r} has the value {repeated(labels)!r} twice")
    # A set has no order of its own, and the order of an answer must not change from run to run.
    return tuple(sorted(labels) if isinstance(values, set | frozenset) else labels)
