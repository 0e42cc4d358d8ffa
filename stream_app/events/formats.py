"""The reader of each format."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from stream_app.errors import SettingsError
from stream_app.events.mapping import EventMapping, only_watched, outcome_patterns
from stream_app.events.native import Event, decode_all
from stream_app.events.native_reader import decode_native, native_decoder
from stream_app.events.vendors import amplitude, any_json, ga4, mixpanel, posthog, segment, snowplow
from stream_app.events.vendors.common import Format
from stream_app.settings.events import FormatName
from stream_app.settings.rules import Rules

Decoder = Callable[[Sequence[bytes]], list[Event]]
"""Gives exactly one event per record, and never raises."""

RECORDS_TRIED = 200
"""So many records at the start of a file stand for all of it."""

FORMATS: dict[FormatName, Format] = {
    "native": Format(
        lambda mapping: decode_native,
        times=("time",),
        ids=("id", "visitor", "user", "account"),
        fields=tuple(name for name in Event.__struct_encode_fields__ if not name.startswith("$")),
    ),
    "segment": segment.FORMAT,
    "rudderstack": segment.FORMAT,
    "posthog": posthog.FORMAT,
    "snowplow": snowplow.FORMAT,
    "amplitude": amplitude.FORMAT,
    "mixpanel": mixpanel.FORMAT,
    "ga4": ga4.FORMAT,
    "json": any_json.FORMAT,
}


def decoder_for(name: FormatName, rules: Rules, whole: bool = False) -> Decoder:
    """Unless `whole`, a native event's context is left out where the settings declare none."""
    if name == "native":
        return native_decoder(rules.events, whole or any(pool.context for pool in rules.every_pool))
    return partial(decode_all, FORMATS[name].reader(EventMapping(rules)))


def likeliest_format(
    records: Sequence[bytes], rules: Rules, among: Iterable[FormatName] = FORMATS
) -> FormatName | None:
    """The first of the formats that find a time and a person in most of the first records, if any does."""
    records = records[:RECORDS_TRIED]

    def understood(name: FormatName) -> int:
        whole = [event for event in decoder_for(name, rules)(records) if event.time and (event.visitor or event.user)]
        # A source may give the type, but a format that finds it in the record explains more.
        return sum(2 if event.type else 1 for event in whole)

    scores = {name: understood(name) for name in among}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else None


def require_outcomes(formats: Iterable[FormatName], rules: Rules) -> None:
    """Refuses settings under which no event could be an outcome, so that every page would seem worthless."""
    typed = any(source.type == "outcome" and source.format == "json" for source in rules.sources)
    if "native" not in formats and not typed and only_watched(rules).issuperset(outcome_patterns(rules)):
        raise SettingsError(
            'events.outcomes: name the events that count as use of the product, such as outcomes = ["Report Saved"]; '
            "`stream-app check` lists the names in your events"
        )
