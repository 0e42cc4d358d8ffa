"""Follows the field paths of the settings, such as `page.pool` or `$.context.device.type`."""

from typing import Any

import msgspec

RECORD = "$"
"""The key under which the whole record is put among its properties, if a path starts from there."""


def first_keys(path: str) -> set[str]:
    """The properties at which the path may start, since a key may itself have dots."""
    return {path, *(path[:at] for at, character in enumerate(path) if character == ".")}


def parsed(value: Any) -> Any:
    """Exports hold objects and lists as JSON text. None if that is broken."""
    if not (isinstance(value, str) and value.startswith(("{", "["))):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return None


def follow(path: str, value: Any) -> Any:
    """None where the path leads nowhere. It goes on through JSON text, and a list's first item that fits."""
    value = parsed(value)
    if isinstance(value, list):
        step, _, rest = path.partition(".")
        if not (step.isdecimal() and len(step) < 10):
            return next((found for each in value if (found := follow(path, each)) is not None), None)
        value = value[int(step)] if int(step) < len(value) else None
        return follow(rest, value) if rest else value
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    end = path.find(".")
    while end >= 0:
        if path[:end] in value:
            return follow(path[end + 1 :], value[path[:end]])
        end = path.find(".", end + 1)
    return None
