"""Finds the live service: Kafka by the settings, or a worker's or `serve`'s HTTP address."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from stream_app.cli.options import config_option
from stream_app.errors import InputError, nearest
from stream_app.settings.load import load_settings

F = TypeVar("F", bound=Callable[..., Any])


def live_options(command: F) -> F:
    url_option = click.option("--url", envvar="STREAM_APP_URL", help="The address of `serve` or of a worker.")
    return config_option(url_option(command))


def read_snapshots(config: Path | None, url: str | None, pool: str | None = None) -> list[dict[str, Any]]:
    """The latest weights and agent records, of one pool or of all."""
    from stream_app.kafka.snapshots import latest_snapshots

    records = asyncio.run(latest_snapshots(load_settings(config).kafka))
    pools = {record["pool"] for record in records}
    if pool is not None and pool not in pools:
        raise InputError(f"the pool {pool!r} has no snapshot{nearest(pool, pools)}")
    return [record for record in records if pool in (None, record["pool"])]
