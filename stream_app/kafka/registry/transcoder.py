"""Makes the records of a source into JSON, whatever schemas they were written with."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

from stream_app.events.json_lines import JsonLines
from stream_app.events.native import FRAMED, Event, Verdict, dismissed
from stream_app.kafka.reading import Record
from stream_app.kafka.registry.client import RegistryClient, RegistryError, UnusableSchema, id_text
from stream_app.kafka.registry.codecs import Codec, codec_for, decode_each
from stream_app.settings.kafka import KafkaSettings

_HEADER = "__value_schema_id"
_ID_BYTES = (5, 17)
"""By the first of them: with a number, or with a GUID."""
_ASKING_SECONDS, _RETRY_SECONDS, _UNKNOWN_SECONDS = 10, 2, 60
_REPLICA_SECONDS = 0.5


class Transcoded(NamedTuple):
    values: Sequence[Any]
    """JSON, or what a record held if it had no schema or was bad."""
    faults: dict[int, Verdict]

    def marked(self, events: list[Event]) -> list[Event]:
        """The events of the values, with each fault in its place."""
        for at, verdict in self.faults.items():
            events[at] = dismissed(verdict)
        return events


def schema_header(record: Record) -> bytes:
    """It holds what would otherwise start the value."""
    return dict(record.headers).get(_HEADER) or b""


def _places(values: list[Any]) -> Mapping[bytes, Sequence[int]]:
    """By the id of their schema. Mostly they all have the same, which is far quicker to confirm than to find."""
    if all(values) and values[0][0] < 2:
        id = values[0][: _ID_BYTES[values[0][0]]]
        if len(id) == _ID_BYTES[id[0]] and all(map(bytes.startswith, values, repeat(id))):
            return {id: range(len(values))}
    places = defaultdict(list)
    for at, value in enumerate(values):
        if value and value[0] < 2:
            places[value[: _ID_BYTES[value[0]]]].append(at)
    return places


class Transcoder:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._client = RegistryClient(kafka) if kafka.schema_registry else None
        self._codecs: dict[bytes, Codec | Verdict] = {}
        self._unknown: dict[bytes, float] = {}
        """When the registry last said that it has no such schema."""
        self._failure: tuple[float, str] = 0, ""

    async def transcode(self, records: Sequence[Record]) -> Transcoded:
        """Raises `RegistryError` if they need a schema that cannot be had at present."""
        values: list[Any] = [record.value for record in records]
        framed = values
        if any(map(attrgetter("headers"), records)):
            framed = [each.value and schema_header(each) + each.value for each in records]
        places = _places(framed)
        await self._look_up([id for id in places if len(id) == _ID_BYTES[id[0]]])
        faults: dict[int, Verdict] = {}
        for id, rows in places.items():
            codec, start = self._codec(id), len(id)
            if isinstance(codec, Verdict):
                faults |= dict.fromkeys(rows, codec)
                continue
            texts = decode_each(codec, [framed[at][start:] for at in rows], id_text(id))
            if len(texts) == len(values) and isinstance(texts, JsonLines):
                return Transcoded(texts, {})
            for at, text in zip(rows, texts, strict=True):
                if isinstance(text, Verdict):
                    faults[at] = text
                else:
                    values[at] = text
        return Transcoded(values, faults)

    def _codec(self, id: bytes) -> Codec | Verdict:
        if len(id) < _ID_BYTES[id[0]]:
            return Verdict("rejected", "does not fit its schema", "it ends within the schema's id")
        if not self._client:
            return FRAMED
        return self._codecs.get(id) or Verdict("rejected", "an unknown schema", f"the registry has no {id_text(id)}")

    async def _look_up(self, ids: list[bytes]) -> None:
        now = time.monotonic()
        self._unknown = {id: then for id, then in self._unknown.items() if now < then + _UNKNOWN_SECONDS}
        if not (client := self._client) or not (
            ids := [id for id in ids if id not in self._codecs and id not in self._unknown]
        ):
            return
        if now < self._failure[0]:
            raise RegistryError(self._failure[1])
        try:
            async with asyncio.timeout(_ASKING_SECONDS):
                # A new schema may not have reached the registry's node that answers us, so it is asked for twice.
                for first in range(0, len(ids), 32):
                    if missing := await self._load(client, ids[first : first + 32]):
                        await asyncio.sleep(_REPLICA_SECONDS)
                        self._unknown |= dict.fromkeys(await self._load(client, missing), time.monotonic())
        except (RegistryError, TimeoutError) as error:
            self._failure = time.monotonic() + _RETRY_SECONDS, str(error) or "the schema registry answers too slowly"
            raise RegistryError(self._failure[1]) from None

    async def _load(self, client: RegistryClient, ids: list[bytes]) -> list[bytes]:
        """Returns those that the registry lacks."""

        def load(id: bytes) -> None:
            try:
                if schema := client.by_id(id):
                    self._codecs[id] = codec_for(schema, client.imports)
            except UnusableSchema as error:
                self._codecs[id] = Verdict("rejected", "a schema that cannot be used", f"schema {id_text(id)}: {error}")

        for id in ids:
            await asyncio.to_thread(load, id)
        return [id for id in ids if id not in self._codecs]
