"""`stream-app export`"""

from pathlib import Path
from typing import Any, Final

import click
from click.core import ParameterSource

from stream_app.cli.live import live_options, read_snapshots
from stream_app.cli.messages import say
from stream_app.cli.reading import as_of_option, file_options
from stream_app.errors import InputError, nearest
from stream_app.files.export import Export
from stream_app.files.outputs import STANDARD_OUTPUT, output_at, refuse_overwriting
from stream_app.names import composed
from stream_app.snapshots import read_history, read_weights
from stream_app.wording.formatting import counted

_KINDS: Final = ("weights", "history")


@click.command("export")
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option("--pool", help="Only this pool.  [default: all]")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default=STANDARD_OUTPUT,
    help="A file ending in .csv or .parquet.  [default: CSV on standard output]",
)
@live_options
@as_of_option
@file_options
def command(
    paths: tuple[str, ...], pool: str | None, output: Path, config: Path | None, url: str | None, **reading: Any
) -> None:
    """Write results by day and line: windows, rewards, watched metrics and weights.

    They are those of the live service, or of replaying each FILE of events.
    """
    kind = output.suffix.lower()
    if kind not in ("", ".csv", ".parquet"):
        raise InputError(f"{output}: name it .csv or .parquet")
    if not paths and any(value is not None for value in reading.values()):
        raise click.UsageError("--as-of, --format, --type and --date-order say how to read files, and none is named.")
    if paths and click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Name files to replay, or the --url of a live service, but not both.")
    refuse_overwriting([output], filter(None, [config]))
    records = _replayed(paths, config, pool, output, reading) if paths else read_snapshots(config, url, pool, _KINDS)
    weights, histories = ([record for record in records if record["kind"] == each] for each in _KINDS)
    table = Export(map(read_history, histories), map(read_weights, weights))
    with output_at(output) as file:
        if file:
            file.write(table.parquet() if kind == ".parquet" else table.csv(output != STANDARD_OUTPUT))
    if not table.rows:
        say("There are no results yet: no window has run its length.")
    elif output != STANDARD_OUTPUT:
        say(f"Wrote {counted(len(table.rows), 'row')} to {output}.")


def _replayed(
    paths: tuple[str, ...], config: Path | None, pool: str | None, output: Path, reading: dict[str, Any]
) -> list[dict[str, Any]]:
    from stream_app.cli.replay import Replaying

    replaying = Replaying(paths, config, [output], **reading)
    stages = replaying.run()
    replaying.sum_up()
    if pool is not None and (pool := composed(pool)) not in stages.pools():
        raise InputError(f"the files have no pool {pool!r}{nearest(pool, stages.pools())}")
    found = (stages.snapshot(name, kind) for name in ([pool] if pool else stages.pools()) for kind in _KINDS)
    return [record for record in found if record]
