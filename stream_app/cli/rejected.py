"""`stream-app rejected`"""

from pathlib import Path

import click
import orjson

from stream_app.cli.messages import say
from stream_app.cli.options import data_option, json_option
from stream_app.names import printable
from stream_app.runners.local.folder import REJECTED_FOR, rejected_records
from stream_app.times import format_time, now_ms


@click.command()
@data_option
@click.option("--last", type=click.IntRange(1, 10_000), default=20, show_default=True, help="How many to print.")
@json_option
def command(data: Path, last: int, as_json: bool) -> None:
    """Print the records that `serve` rejected in the last 7 days, and why.

    On Kafka they are on the topic PREFIX.rejected.
    """
    records = rejected_records(data, now_ms() - REJECTED_FOR, last)
    if not records:
        say("No record was rejected in the last 7 days.")
    for each in reversed(records):
        time, text = format_time(each.time), each.record.decode(errors="backslashreplace")
        if as_json:
            click.echo(orjson.dumps(each._asdict() | {"time": time, "record": text}))
        else:
            click.echo(printable(f"{time} {each.reason}{f': {each.detail}' if each.detail else ''}"))
            click.echo(f"  {printable(text)}{' ...' if each.size > len(each.record) else ''}")
