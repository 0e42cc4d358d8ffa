"""`stream-app show`"""

from pathlib import Path

import click
import orjson

from stream_app.cli.live import live_options, read_snapshots
from stream_app.cli.messages import say
from stream_app.cli.options import json_option
from stream_app.errors import StateError


@click.command("show")
@click.argument("pool", required=False)
@live_options
@json_option
def command(pool: str | None, config: Path | None, url: str | None, as_json: bool) -> None:
    """Print the latest snapshots of POOL, or of every pool."""
    records = read_snapshots(config, url, pool)
    if not records:
        say("No pool has a snapshot yet. A pool has one once it is declared or a window has closed.")
    if as_json:
        for record in records:
            click.echo(orjson.dumps(record))
        return
    from stream_app.cli.terminal_report import print_pool
    from stream_app.stages.learn import SCHEMA

    for record in records:
        if record["kind"] == "weights":
            if record["schema"] > SCHEMA:
                raise StateError(
                    f"a newer release published the weights, in schema {record['schema']}; upgrade stream-app"
                )
            print_pool(record, every_line=pool is not None)
