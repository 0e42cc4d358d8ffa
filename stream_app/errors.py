"""Errors that are the user's to fix. The command line prints them as one line, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamAppError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class InputError(StreamAppError, ValueError):
    """An argument or a file cannot be used."""


class SettingsError(InputError):
    """A setting is unknown, malformed, or at odds with another or with what was already learned."""


class StateError(StreamAppError):
    """Stored state is damaged, incomplete or too new, so going on would give wrong results."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint to end a message with, such as "; did you mean 'window'?", or nothing."""
    spellings = {each.casefold(): each for each in known}
    matches = get_close_matches(word.casefold(), spellings, n=1)
    return f"; did you mean {spellings[matches[0]]!r}?" if matches else ""


def require_format(what: str, found: int, newest: int) -> None:
    """Refuses stored state that a later release wrote."""
    if found > newest:
        raise StateError(f"{what} has format {found}, and this release reads up to {newest}; upgrade stream-app")
