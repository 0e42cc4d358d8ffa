"""`send`'s way to `POST /events`."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator

import orjson

from stream_app import limits
from stream_app.cli.messages import say
from stream_app.events.routing import Routed, route
from stream_app.files.events import Slice
from stream_app.remote import Busy, Remote
from stream_app.settings.events import FormatName, Source

_BODY_BYTES, _BODY_RECORDS = 2 << 20, 20_000
_PATIENCE_SECONDS, _PAUSE_SECONDS = 60, 2
_NATIVE: FormatName = "native"
_UNLISTED = "for reasons not listed"
# A line that is not a whole object could be taken for the start of one long document.
_FRAGMENTS = (b"", b"{", b"[", b"[{")


class Posting:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._rejected: Counter[str] = Counter()

    async def route(self, piece: Slice) -> Routed:
        # In JSON a line break is only ever white space.
        lines = [
            b"" if record.strip() in _FRAGMENTS else record.replace(b"\n", b" ").replace(b"\r", b" ")
            for record in piece.records
        ]
        places = [Source(topic=self._place(format), format=format) for format in (piece.format, _NATIVE)]
        return route(lines, piece.events, piece.format, places, piece.implied_type, limits.RECORD_BYTES)

    async def send(self, place: str, records: list[bytes]) -> None:
        for body in _bodies(records):
            answer = orjson.loads(await self._post(place.removeprefix(self._remote.url), body))
            self._rejected.update(each["reason"] for each in answer["rejections"])
            self._rejected[_UNLISTED] += answer["rejected"] - len(answer["rejections"])

    def report(self, foreseen: Counter[str]) -> None:
        """The service's settings may not be the ones that the files were checked against."""
        if self._rejected.total() > foreseen.total() or self._rejected.keys() - {*foreseen, _UNLISTED}:
            for reason, count in (self._rejected - foreseen).most_common():
                say(f"{count:,} more were rejected by the service: {reason}")

    def _place(self, format: str) -> str:
        return f"{self._remote.url}/events{'' if format == 'native' else f'?format={format}'}"

    async def _post(self, path: str, body: bytes) -> bytes:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await asyncio.to_thread(self._remote.call, path, body)
            except Busy as error:
                if time.monotonic() > deadline:
                    raise
                say(f"Waiting: {error}")
            await asyncio.sleep(_PAUSE_SECONDS)


def _bodies(records: list[bytes]) -> Iterator[bytes]:
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(record)
        if size >= _BODY_BYTES or end - start >= _BODY_RECORDS or end == len(records):
            yield b"\n".join(records[start:end])
            start, size = end, 0
