"""Finds the live service: at `--url`, or else by the settings that it was started with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unicodedata import normalize
from urllib.parse import quote

import click
import msgspec
import orjson

from stream_app.cli.options import config_option
from stream_app.cli.remote import Remote
from stream_app.errors import InputError, nearest
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import Settings, load_settings

F = TypeVar("F", bound=Callable[..., Any])


def live_options(command: F) -> F:
    about = "The address of `serve` or of a worker, if the settings do not lead there. Also $STREAM_APP_URL."
    return config_option(click.option("--url", envvar="STREAM_APP_URL", help=about)(command))


def names_a_cluster(settings: Settings) -> bool:
    """`serve` reads two of the keys in `[kafka]` too."""
    default = KafkaSettings()
    shared = {"shards": default.shards, "checkpoint_every": default.checkpoint_every}
    return msgspec.structs.replace(settings.kafka, **shared) != default


def find_service(settings: Settings, url: str | None) -> Remote | None:
    """None means Kafka."""
    if url:
        return Remote(url, settings.http)
    if names_a_cluster(settings) or not settings.http.port:
        return None
    remote = Remote(settings.http.url(), settings.http)
    return remote if remote.runner() in ("serve", "demo") else None


@contextmanager
def kafka_or_serve(settings: Settings, remedy: str = "start it, or pass its --url") -> Iterator[None]:
    """Someone who never named a cluster should not be told only to check one."""
    from stream_app.kafka.connection import UnreachableError

    try:
        yield
    except UnreachableError as error:
        if names_a_cluster(settings):
            raise
        raise InputError(f"{error}. If you use `stream-app serve` (at {settings.http.url()}), {remedy}") from None


def read_snapshots(config: Path | None, url: str | None, pool: str | None = None) -> list[dict[str, Any]]:
    """The latest weights and agent records, of one pool or of all."""
    settings = load_settings(config)
    if remote := find_service(settings, url):
        query = "" if pool is None else f"?pool={quote(pool, safe='', errors='replace')}"
        return [orjson.loads(line) for line in remote.call(f"/snapshots{query}").splitlines()]
    import asyncio

    from stream_app.kafka.snapshots import latest_snapshots

    with kafka_or_serve(settings):
        records = asyncio.run(latest_snapshots(settings.kafka))
    pools = {record["pool"] for record in records}
    if pool is not None and (pool := normalize("NFC", pool)) not in pools:
        raise InputError(f"the pool {pool!r} has no snapshot{nearest(pool, pools)}")
    return [record for record in records if pool in (None, record["pool"])]
