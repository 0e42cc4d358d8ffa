"""Finds the live service: at `--url`, or else by the settings that it was started with."""

from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import msgspec
import orjson

from stream_app.cli.options import F, config_option
from stream_app.errors import InputError, nearest
from stream_app.names import composed
from stream_app.remote import Remote
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import Settings, load_settings
from stream_app.settings.section import Secret


def live_options(command: F) -> F:
    about = "The address of `serve` or of a worker, if the settings do not lead there. Also $STREAM_APP_URL."
    return config_option(click.option("--url", envvar="STREAM_APP_URL", help=about)(command))


def remote_at(url: str, settings: Settings) -> Remote:
    fields = msgspec.structs.asdict(settings.http)
    return Remote(url, {name: key.reveal() for name, key in fields.items() if isinstance(key, Secret)})


def find_service(settings: Settings, url: str | None) -> Remote | None:
    """None means the cluster that the settings name. Kafka is never a fallback: its default address may be anyone's."""
    if url is not None:
        return remote_at(url, settings)
    if settings.names_a_cluster:
        return None
    if settings.http.port and (remote := remote_at(settings.http.url(), settings)).runner():
        return remote
    raise InputError(
        f"no `stream-app serve` answers at {settings.http.url()}; start it, or pass its --url. "
        "To use Kafka, set kafka.bootstrap in the settings"
    )


def read_snapshots(config: Path | None, url: str | None, pool: str | None) -> list[dict[str, Any]]:
    """The latest weights and agent, of one pool or of all."""
    settings = load_settings(config)
    if remote := find_service(settings, url):
        query = "" if pool is None else f"?pool={quote(pool, safe='', errors='replace')}"
        return [orjson.loads(line) for line in remote.call(f"/snapshots{query}").splitlines()]
    return snapshots_on_kafka(settings.kafka, pool, ("weights", "agent"))


def snapshots_on_kafka(kafka: KafkaSettings, pool: str | None, kinds: Collection[str]) -> list[dict[str, Any]]:
    import asyncio

    from stream_app.kafka.snapshots import latest_snapshots

    records = asyncio.run(latest_snapshots(kafka, kinds))
    pools = {record["pool"] for record in records}
    if pool is not None and (pool := composed(pool)) not in pools:
        raise InputError(f"the pool {pool!r} has no snapshot{nearest(pool, pools)}")
    return [record for record in records if pool in (None, record["pool"])]
