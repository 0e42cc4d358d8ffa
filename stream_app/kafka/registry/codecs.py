"""What the three kinds of schema have in common."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from stream_app.errors import InputError, StreamAppError
from stream_app.events.native import Verdict
from stream_app.kafka.registry.client import Schema, UnusableSchema
from stream_app.times import parse_time

Encode = Callable[[dict[str, Any]], bytes]


class Codec(Protocol):
    """A payload is all of a record that follows the schema's id."""

    def decode(self, payloads: Sequence[bytes]) -> Sequence[bytes]:
        """As JSON. Raises if any is damaged."""

    def encoders(self) -> Sequence[Encode]:
        """One for each type of record that the schema has."""


class JsonSchema:
    """Producers validate against it, and intake checks whatever it reads."""

    def decode(self, payloads: Sequence[bytes]) -> Sequence[bytes]:
        return payloads

    def encoders(self) -> Sequence[Encode]:
        return [msgspec.json.encode]


def codec_for(schema: Schema, imports: Callable[[Schema], dict[str, str]]) -> Codec:
    """The libraries are slow to import, so each waits for its first schema."""
    kind: Callable[[str, dict[str, str]], Codec]
    if schema.kind == "JSON":
        return JsonSchema()
    if schema.kind == "PROTOBUF":
        try:
            from stream_app.kafka.registry.protobuf import Protobuf as kind
        except ImportError:
            raise StreamAppError("a source holds Protobuf; install stream-app with its `protobuf` extra") from None
    else:
        from stream_app.kafka.registry.avro import Avro as kind
    imported = imports(schema)
    try:
        return kind(schema.text, imported)
    except OSError:
        raise
    except Exception as error:  # The parsers have no common kind of error.
        raise UnusableSchema(f"{type(error).__name__}: {error}") from None


def decode_each(codec: Codec, payloads: Sequence[bytes], schema: str) -> Sequence[bytes | Verdict]:
    """A batch that fails is halved until each bad record stands alone."""
    try:
        return codec.decode(payloads)
    except Exception as error:
        if len(payloads) == 1:
            return [Verdict("rejected", "does not fit its schema", f"schema {schema}: {error or type(error).__name__}")]
    half = len(payloads) // 2
    return [*decode_each(codec, payloads[:half], schema), *decode_each(codec, payloads[half:], schema)]


def as_long(text: str) -> int:
    """A field of that type may hold an id or a time."""
    for read in (int, parse_time):
        with suppress(ValueError, InputError):
            return read(text)
    raise ValueError(f"{text[:60]!r} is neither a whole number nor a time")


def symbol_like(value: Any, symbols: Iterable[str]) -> Any:
    """Enums are mostly in capitals."""
    symbols = list(symbols)
    return value if value in symbols else next((each for each in symbols if each.lower() == str(value).lower()), value)
