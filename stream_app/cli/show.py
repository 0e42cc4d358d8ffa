"""`stream-app show`"""

from pathlib import Path

import click
import orjson

from stream_app.cli.live import live_options, read_snapshots
from stream_app.cli.messages import say
from stream_app.cli.options import json_option


@click.command("show")
@click.argument("pool", required=False)
@live_options
@json_option
def command(pool: str | None, config: Path | None, url: str | None, as_json: bool) -> None:
    """Print the latest snapshots of POOL, or of every pool."""
    records = read_snapshots(config, url, pool)
    if not records:
        say("No pool has a snapshot yet. A pool has one once it is declared or has had an impression.")
    if as_json:
        for record in records:
            click.echo(orjson.dumps(record))
        return
    from stream_app.cli.terminal_report import print_pool

    for record in records:
        if record["kind"] == "weights":
            print_pool(record, every_line=pool is not None)
