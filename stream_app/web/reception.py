"""Turns the body of a post into records, and hands them over. It runs beside the stages, where it holds up no draw."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import orjson

from stream_app import limits
from stream_app.changes.proposal import Author
from stream_app.errors import InputError
from stream_app.events.bodies import is_broken_batch, split_body
from stream_app.events.deletions import without_raw_ids
from stream_app.settings.events import FormatName
from stream_app.stages.intake.stage import Rejections
from stream_app.stages.messages import Forget
from stream_app.times import parse_time, steady_ms
from stream_app.web.audit.forget import deletions_in, erase
from stream_app.web.replies import RETRY, Refusal
from stream_app.web.service import Store

Receipt = dict[str, Any]

_WITH_DELETIONS = ("segment", "rudderstack")
_SMALL_BYTES = 32 << 10
# Small requests have room of their own, so that bulk loads cannot shut a site's visitors out.
_BYTES_IN_HAND, _BYTES_IN_HAND_FOR_SMALL = 64 << 20, 96 << 20
_BYTES_PER_RECORD = 200
_LONGEST_JOURNEY_MS = 10_000
_REJECTIONS_LISTED = 1_000
_DETAIL_CHARACTERS = 300


class SentAt(NamedTuple):
    time: int
    """By the sender's clock."""
    received: int
    """By the steady clock, which all of a machine's processes share."""


class Post(NamedTuple):
    chunks: list[bytes]
    format: FormatName
    sent_at: SentAt | None
    eraser: Author | None
    """The sender, if they may erase people."""


class Room:
    """Bounds the memory that unanswered requests hold."""

    def __init__(self) -> None:
        self.total = 0


class Share:
    """One request's. `with Share(room) as hold` gives a function that takes so many bytes more, or refuses."""

    def __init__(self, room: Room) -> None:
        self._room, self._held = room, 0

    def __enter__(self) -> Callable[[int], None]:
        return self._hold

    def __exit__(self, *error: object) -> None:
        self._room.total -= self._held

    def _hold(self, size: int) -> None:
        most = _BYTES_IN_HAND_FOR_SMALL if self._held + size <= _SMALL_BYTES else _BYTES_IN_HAND
        if self._room.total + size > most:
            raise Refusal(503, "too many events are arriving at once; send these again", RETRY)
        self._room.total += size
        self._held += size


class Reception:
    def __init__(self, store: Store) -> None:
        self._store, self._room = store, Room()
        # What a zipped body will take is not known before it is unzipped.
        self._splitting = asyncio.Lock()

    async def receive(self, post: Post) -> Receipt:
        with Share(self._room) as hold:
            records = await self._records(post, hold)
            hold(_BYTES_PER_RECORD * len(records))
            if post.sent_at and (error_ms := self._clock_error(post.sent_at)):
                redate = partial(_redated, records, error_ms)
                records = redate() if sum(map(len, records)) <= _SMALL_BYTES else await asyncio.to_thread(redate)
            rejections = await self._accept(post, records)
        listed = [
            {"index": index, "reason": verdict.reason, "detail": verdict.detail[:_DETAIL_CHARACTERS]}
            for index, verdict in rejections[:_REJECTIONS_LISTED]
        ]
        return {"accepted": len(records) - len(rejections), "rejected": len(rejections), "rejections": listed}

    def _clock_error(self, sent: SentAt) -> int:
        """How far ahead the sender's clock is. One that seems a little behind may be right, as sending takes time."""
        if (now := self._store.trusted_time()) is None:
            return 0
        error_ms = sent.time - (now - (steady_ms() - sent.received))
        return 0 if -_LONGEST_JOURNEY_MS < error_ms < 0 else error_ms

    async def _records(self, post: Post, hold: Callable[[int], None]) -> list[bytes]:
        body = b"".join(post.chunks)
        post.chunks.clear()
        hold(len(body))
        # Some senders zip without saying so, and some proxies unzip and leave the header.
        if len(body) <= _SMALL_BYTES and not is_zipped(body):
            return _split(body, post.format)
        async with self._splitting:
            if is_zipped(body):
                body = await asyncio.to_thread(_unzip, body)
                hold(len(body))
            return await asyncio.to_thread(_split, body, post.format)

    async def _accept(self, post: Post, records: list[bytes]) -> Rejections:
        """Intake rejects the deletion requests that are not carried out here, so whoever runs the service sees them."""
        deletions = deletions_in(records) if post.format in _WITH_DELETIONS else {}
        if deletions and post.eraser:
            visitors = [each for people in deletions.values() for each in people.visitors]
            users = [each for people in deletions.values() for each in people.users]
            await erase(self._store, Forget(visitors, users), post.eraser)
            places = [at for at in range(len(records)) if at not in deletions]
            rejections = await self._store.accept([records[at] for at in places], post.format) if places else []
            return [(places[at], verdict) for at, verdict in rejections]
        for at in deletions:
            records[at] = without_raw_ids(records[at])
        rejections = await self._store.accept(records, post.format) if records else []
        # A vendor shows a failed delivery, and reads no body.
        if deletions and len(deletions) == len(records):
            raise Refusal(403, "nobody was erased: send deletion requests with http.erase_key in a header")
        return rejections


def is_zipped(body: bytes) -> bool:
    return body.startswith(b"\x1f\x8b")


def may_hold_deletions(chunks: list[bytes], format: FormatName) -> bool:
    """False for nearly every small post, which is then spared the question of who sent it."""
    return format in _WITH_DELETIONS and (len(chunks) != 1 or is_zipped(chunks[0]) or b"delete" in chunks[0])


def _redated(records: list[bytes], error_ms: int) -> list[bytes]:
    def redated(record: bytes) -> bytes:
        # Intake says what is wrong with a record that has no time to correct.
        with suppress(ValueError, TypeError, LookupError):
            event = orjson.loads(record)
            return orjson.dumps(event | {"time": parse_time(event["time"]) - error_ms})
        return record

    return list(map(redated, records))


def check_size(size: int, state: str = "") -> None:
    if size > limits.BODY_BYTES:
        raise Refusal(413, f"the body is over {limits.BODY_BYTES:,} bytes{state}; send it in smaller batches")


def _unzip(body: bytes) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError("the body starts as gzip, but is damaged or cut short, so none of it was stored") from None
    check_size(len(body), " once unzipped")
    return body


def _split(body: bytes, format: FormatName) -> list[bytes]:
    if not body or body.isspace():
        raise InputError("the body is empty; send an event, an array of events or JSON lines")
    records = split_body(body, format, limits.EVENTS_PER_REQUEST)
    if len(records) > limits.EVENTS_PER_REQUEST:
        raise Refusal(413, f"the body has over {limits.EVENTS_PER_REQUEST:,} events; send it in smaller batches")
    if len(records) == 1 and is_broken_batch(records[0], format):
        raise InputError("the batch is not valid JSON, is cut short or is nested too deeply, so none of it was stored")
    return records
