"""Follows the field paths of the settings, such as `page.pool` or `$.context.device.type`."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import msgspec

RECORD = "$"
"""The key under which the whole record is put among its properties, if a path starts from there."""

Getter = Callable[[dict[str, Any]], Any]


def getter(path: str) -> Getter:
    return partial(_follow, path) if "." in path else methodcaller("get", path)


def first_keys(path: str) -> set[str]:
    """The properties at which the path may start, since a key may itself have dots."""
    return {path, *(path[:at] for at, character in enumerate(path) if character == ".")}


def _follow(path: str, value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError:
            return None
    if isinstance(value, list):
        step, _, rest = path.partition(".")
        if not step.isdecimal():
            return next((found for each in value if (found := _follow(path, each)) is not None), None)
        value = value[int(step)] if int(step) < len(value) else None
        return _follow(rest, value) if rest else value
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    end = path.find(".")
    while end >= 0:
        if path[:end] in value:
            return _follow(path[end + 1 :], value[path[:end]])
        end = path.find(".", end + 1)
    return None
