"""Turns one table of the settings file into a frozen struct, with errors that name the key."""

import re
import tomllib
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from stream_app.errors import SettingsError, nearest
from stream_app.times import parse_duration


class Duration(int):
    """Milliseconds, written in the settings as a number and a unit."""


class Secret:
    """Text that stays out of logs, errors and pages."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str) or not text:
            raise TypeError("expected text")
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "Secret(...)"


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A table of settings. Checks across keys go in `__post_init__`, and raise `ValueError`."""


S = TypeVar("S", bound=Section)


def read_section(kind: type[S], table: object, key: str) -> S:
    try:
        return msgspec.convert(table, kind, dec_hook=_custom)
    except msgspec.ValidationError as error:
        cause, _, inner = str(error).partition(" - at `$")
        if nested := re.match(r"\.(\w+)\[\.\.\.\]", inner):
            _read_entries(kind, nested[1], table, key)
        key += inner.rstrip("`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause):
            hint = "" if inner else nearest(unknown[1], kind.__struct_fields__)
            raise SettingsError(f"{key}.{unknown[1]}: unknown key{hint}") from None
        if (name := inner[1:-1]) in getattr(kind, "__struct_fields__", ()):
            if cause.startswith("Invalid enum value"):
                cause = f"{cause.removeprefix('Invalid enum value ')} is not one of {_choices(kind, name)}"
            elif cause.endswith("got `str`") and _fits_unquoted(kind, name, table):
                cause += "; remove the quotes"
        raise SettingsError(f"{key}: {cause}") from None


def _read_entries(kind: type[Section], name: str, table: Any, key: str) -> None:
    """msgspec does not say which entry of a table failed, so each is read alone until one raises."""
    entry_kind = get_args(get_type_hints(kind)[name])[-1]
    for entry_name, entry in table[name].items():
        read_section(entry_kind, entry, f"{key}.{name}.{entry_name}")


def _fits_unquoted(kind: type[Section], name: str, table: Any) -> bool:
    try:
        msgspec.convert(tomllib.loads(f"value = {table[name]}")["value"], get_type_hints(kind)[name])
    except (tomllib.TOMLDecodeError, msgspec.ValidationError):
        return False
    return True


def _custom(kind: type, value: Any) -> Any:
    return Duration(parse_duration(value)) if kind is Duration else kind(value)


def _choices(kind: type[Section], name: str) -> str:
    described: Any = msgspec.inspect.type_info(kind)
    field = next(each.type for each in described.fields if each.name == name)
    options = getattr(field, "types", [field])
    return ", ".join(str(value) for option in options for value in getattr(option, "values", ()))
