"""Writes to a topic in its registered schema, since plain JSON would break the topic's other readers."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from stream_app.errors import InputError
from stream_app.events.formats import Decoder, decoder_for
from stream_app.events.native import Event, Verdict
from stream_app.events.routing import Routed
from stream_app.kafka.registry.client import RegistryClient, RegistryError, UnusableSchema
from stream_app.kafka.registry.codecs import Codec, codec_for, decode_each
from stream_app.names import loosely
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.rules import Rules
from stream_app.times import parse_time

_FRESH_SECONDS = 300
_MISFIT = "does not fit the topic's schema"


class Subjects:
    """The latest schema of each topic's subject, `<topic>-value`."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._client = RegistryClient(kafka) if kafka.schema_registry else None
        self._latest: dict[str, tuple[int, Codec] | None] = {}
        self._asked: dict[str, float] = {}

    async def frame(self, routed: Routed, rules: Rules) -> None:
        """Rewrites the records for topics that have a schema. One that it cannot hold is moved to the unsent."""
        for topic, records in list(routed.by_topic.items()) if self._client else ():
            if latest := await self._latest_of(topic):
                format = next(source.format for source in rules.sources if source.topic == topic)
                forms = await asyncio.to_thread(_framed, records, *latest, decoder_for(format, rules, whole=True))
                routed.by_topic[topic] = [form for form in forms if isinstance(form, bytes)]
                placed = zip(routed.indexes[topic], forms, strict=False)
                routed.unsent += [(index, form) for index, form in placed if isinstance(form, Verdict)]

    async def _latest_of(self, topic: str) -> tuple[int, Codec] | None:
        if topic not in self._latest or time.monotonic() > self._asked[topic] + _FRESH_SECONDS:
            self._asked[topic] = time.monotonic()
            try:
                self._latest[topic] = await asyncio.to_thread(self._load, topic)
            except RegistryError:
                if topic not in self._latest:
                    raise
        return self._latest[topic]

    def _load(self, topic: str) -> tuple[int, Codec] | None:
        if not (self._client and (schema := self._client.latest(f"{topic}-value"))):
            return None
        try:
            return schema.id, codec_for(schema, self._client.imports)
        except UnusableSchema as error:
            raise InputError(f"the schema of {topic}-value cannot be used: {error}") from None


def _framed(records: Sequence[bytes], id: int, codec: Codec, decode: Decoder) -> list[bytes | Verdict]:
    """Each is read back, and must give the same event: a schema may drop a field, but none that we need."""
    forms: list[bytes | Verdict] = [Verdict("rejected", _MISFIT, "it has no type of record")] * len(records)
    events = decode(records)
    for encode in codec.encoders():
        payloads = {}
        for at in (at for at, form in enumerate(forms) if isinstance(form, Verdict)):
            try:
                payloads[at] = encode(msgspec.json.decode(records[at], type=dict[str, Any]))
            except Exception as error:  # The libraries have no common kind of error.
                forms[at] = Verdict("rejected", _MISFIT, f"schema {id}: {error}")
        texts = decode_each(codec, list(payloads.values()), str(id)) if payloads else ()
        read_back = decode([text if isinstance(text, bytes) else b"" for text in texts])
        for (at, payload), event in zip(payloads.items(), read_back, strict=True):
            before, after = _meaning(events[at]), _meaning(event)
            changed = ", ".join(f"`{field}`" for field in before if before[field] != after[field])
            fault = Verdict("rejected", _MISFIT, f"schema {id} would lose or change its {changed}")
            forms[at] = fault if changed else b"\0" + id.to_bytes(4) + payload
    return forms


def _meaning(event: Event) -> dict[str, Any]:
    """Alike for the spellings that intake takes as one."""
    fields = {name: _spelt(value) for name, value in msgspec.structs.asdict(event).items()}
    with suppress(InputError):
        fields["time"] = event.time and parse_time(event.time)
    fields["type"] = loosely(event.type) if isinstance(event.type, str) else event.type
    fields["value"] = fields["type"] == "outcome" and _spelt(1.0 if event.value is None else event.value)
    return fields


def _spelt(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: spelt for key, each in value.items() if (spelt := _spelt(each))} or None
    if isinstance(value, list | tuple):
        return [_spelt(each) for each in value] or None
    # To the digits that a float of 32 bits keeps.
    return (
        f"{value:.6g}" if isinstance(value, float) else None if value is None or value is False else str(value) or None
    )
