"""Where a sampler's snapshots come from: a worker's HTTP address, or the snapshots topic."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from threading import Event
from typing import Any
from urllib.parse import quote

import orjson

from stream_app.client.plan import as_name
from stream_app.errors import InputError
from stream_app.remote import Remote
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import load_settings

Source = str | os.PathLike[str] | Mapping[str, Any]
Snapshot = Mapping[str, Any]
Receive = Callable[[Snapshot | None, bool], None]
"""Takes a snapshot, or None if the source has nothing new; and whether it holds even if it is older than the last."""
Feed = Callable[[Receive, Event], None]
"""Passes snapshots on until the event is set, and raises if the source is lost."""

_ANSWER_SECONDS, _STOP_SECONDS = 10, 0.2


def feed_of(pool: str, source: Source, read_key: str | None, every: float) -> Feed:
    if not every > 0:
        raise InputError(f"`every` must be above 0 seconds, not {every}")
    if isinstance(source, str) and re.search(r"://|:\d+/?$", source):
        url, known_key = source, os.environ.get("STREAM_APP_HTTP_READ_KEY", "")
    elif (settings := load_settings(source)).names_a_cluster:
        return partial(_from_topic, as_name(pool), settings.kafka)
    elif settings.http.port:
        # As the commands do. Kafka is never a fallback: its default address may be anyone's.
        url, known_key = settings.http.url(), settings.http.read_key.reveal() if settings.http.read_key else ""
    else:
        raise InputError("these settings name neither kafka.bootstrap nor a fixed port; pass the service's address")
    key = (read_key or known_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("`read_key` must be printable ASCII")
    return partial(_over_http, pool, Remote(url, {"read_key": key} if key else {}), every)


def _over_http(pool: str, remote: Remote, every: float, receive: Receive, stopped: Event) -> None:
    known: dict[str, str] = {}
    last_version = 0
    while not stopped.is_set():
        answer = remote.request("GET", f"/pools/{quote(pool, safe='')}", headers=known, seconds=_ANSWER_SECONDS)
        if answer.status == 200:
            snapshot = orjson.loads(answer.body)
            # A version falls for one answer if a worker lags behind the others, and for good if a backup is restored.
            has_fallen, last_version = snapshot["version"] < last_version, snapshot["version"]
            receive(snapshot, not has_fallen)
            known = {"If-None-Match": tag} if not has_fallen and (tag := answer.headers.get("ETag")) else {}
        else:
            receive(None, False)
        stopped.wait(every)


def _from_topic(pool: str, kafka: KafkaSettings, receive: Receive, stopped: Event) -> None:
    from stream_app.kafka.snapshots import follow_snapshots

    async def read() -> None:
        async for snapshot in follow_snapshots(kafka):
            receive(snapshot if (snapshot.get("pool"), snapshot.get("kind")) == (pool, "weights") else None, False)

    async def read_until_stopped() -> None:
        reading = asyncio.create_task(read())
        while not (stopped.is_set() or reading.done()):
            await asyncio.wait([reading], timeout=_STOP_SECONDS)
        if reading.done():
            reading.result()

    asyncio.run(read_until_stopped())
