"""The reader of each format."""

from collections.abc import Callable, Sequence
from functools import partial

from stream_app.events.native import Event, decode_native, each_event
from stream_app.settings.events import FormatName
from stream_app.settings.rules import Rules

Decoder = Callable[[Sequence[bytes]], list[Event]]
"""Gives exactly one event per record, and never raises."""


def decoder_for(name: FormatName, rules: Rules) -> Decoder:
    return partial(each_event, decode_native)
