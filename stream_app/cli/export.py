"""`stream-app export`"""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable
from email.message import Message
from pathlib import Path
from typing import IO, Any, Final, NamedTuple
from urllib.parse import urlencode

import click
from click.core import ParameterSource

from stream_app.changes.proposal import Author
from stream_app.changes.trail import Act
from stream_app.cli.live import find_service, snapshots_on_kafka
from stream_app.cli.messages import say
from stream_app.cli.reaching import Stored, reaching, service_options, user_name
from stream_app.cli.reading import as_of_option, file_options, files_or_service
from stream_app.errors import InputError, StreamAppError, nearest
from stream_app.files.export import Export
from stream_app.files.outputs import STANDARD_OUTPUT, Format, output_at, refuse_overwriting
from stream_app.names import composed
from stream_app.remote import Remote
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import load_settings
from stream_app.snapshots import read_history, read_weights
from stream_app.wording.formatting import counted

_KINDS: Final = ("weights", "history")


class _Order(NamedTuple):
    pool: str | None
    output: Path
    format: Format
    file: IO[bytes]

    @property
    def is_marked(self) -> bool:
        """Excel takes a file for UTF-8 only if it starts with a byte-order mark, which a pipe does not want."""
        return self.format == "csv" and self.output != STANDARD_OUTPUT


@click.command("export")
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option("--trials", is_flag=True, help="Write a row for each closed window instead.")
@click.option("--pool", help="Only this pool.  [default: all]")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default=STANDARD_OUTPUT,
    help="A file ending in .csv or .parquet.  [default: CSV on standard output]",
)
@service_options
@as_of_option
@file_options
def command(
    paths: tuple[str, ...],
    trials: bool,
    pool: str | None,
    output: Path,
    config: Path | None,
    url: str | None,
    data: Path,
    **reading: Any,
) -> None:
    """Write results by day and line: windows, rewards, watched metrics and weights. Or write every trial.

    They are those of the live service, or of replaying each FILE of events. Trials can also be read from the --data
    folder of a stopped `serve`.
    """
    if output.suffix.lower() not in ("", ".csv", ".parquet"):
        raise InputError(f"{output}: name it .csv or .parquet")
    files_or_service(paths, reading)
    if not trials and click.get_current_context().get_parameter_source("data") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--data goes with --trials; for the results by day, start `serve` on that folder.")
    refuse_overwriting([output], filter(None, [config]))
    rows: int | None
    with output_at(output) as file:
        assert file
        order = _Order(
            pool and composed(pool), output, "parquet" if output.suffix.lower() == ".parquet" else "csv", file
        )
        if paths:
            rows = _of_files(order, trials, paths, config, reading)
        else:
            rows = _trials(order, config, url, data) if trials else _results(order, config, url)
    if rows == 0:
        say(
            "There are no trials yet: no window has closed."
            if trials
            else "There are no results yet: no window has run its length."
        )
    elif output != STANDARD_OUTPUT:
        say(f"Wrote {counted(rows, 'trial' if trials else 'row') if rows else 'the trials'} to {output}.")


def _of_files(order: _Order, trials: bool, paths: tuple[str, ...], config: Path | None, reading: dict[str, Any]) -> int:
    from stream_app.cli.replay import Replaying

    replaying = Replaying(paths, config, [order.output], **reading)
    if trials:
        with _trial_writer(order, replaying.rules.events.keep_ids) as writer:
            stages = replaying.run(writer.write)
    else:
        stages = replaying.run()
    replaying.sum_up()
    _require_pool(order.pool, stages.pools(), "the files have")
    if trials:
        return int(writer.rows)
    names = [order.pool] if order.pool else stages.pools()
    return _write_results(order, filter(None, (stages.snapshot(name, kind) for name in names for kind in _KINDS)))


def _results(order: _Order, config: Path | None, url: str | None) -> int:
    if remote := find_service(settings := load_settings(config), url):
        return int(_download(order, remote, "/export", "read_key").get("X-Rows", 0))
    records = snapshots_on_kafka(settings.kafka, order.pool, _KINDS)
    act = Act.export("the daily results", order.pool or "", Author(user_name(), "Kafka"))
    asyncio.run(_note_on_kafka(settings.kafka, act))
    return _write_results(order, records)


def _trials(order: _Order, config: Path | None, url: str | None, data: Path) -> int | None:
    """How many, if that is known."""
    with reaching(settings := load_settings(config), url, data) as service:
        if isinstance(service, Stored):
            return _stored_trials(order, service)
        headers = _download(order, service.remote, "/trials", "admin_key" if settings.http.admin_key else "read_key")
    if headers.get("X-Ids") == "withheld":
        say("The trials have no ids, since those need the admin key.")
    return None


def _stored_trials(order: _Order, stored: Stored) -> int:
    rules = stored.history.latest.rules
    stored.record(Act.trials(order.pool or "", rules.events.keep_ids, stored.by))
    pools = set(rules.pools)
    with _trial_writer(order, rules.events.keep_ids) as writer:
        for table in stored.trials():
            pools.update(table.names["pool"])
            writer.write(table)
    _require_pool(order.pool, pools, "the trials have")
    return int(writer.rows)


def _trial_writer(order: _Order, with_ids: bool) -> Any:
    from stream_app.audit.trial_files import TrialWriter

    order.file.write(BOM_UTF8 * order.is_marked)
    return TrialWriter(order.file, order.format, with_ids, order.pool)


def _write_results(order: _Order, records: Iterable[dict[str, Any]]) -> int:
    by_kind: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _KINDS}
    for record in records:
        by_kind[record["kind"]].append(record)
    table = Export(map(read_history, by_kind["history"]), map(read_weights, by_kind["weights"]))
    order.file.write(table.parquet() if order.format == "parquet" else table.csv(order.is_marked))
    return len(table.rows)


def _download(order: _Order, remote: Remote, route: str, key: str) -> Message:
    """The service makes the file, so that the export is in its trail."""
    unwanted = BOM_UTF8 * (not order.is_marked)

    def sink(piece: bytes) -> None:
        nonlocal unwanted
        order.file.write(piece.removeprefix(unwanted))
        unwanted = b""

    query = urlencode({"pool": order.pool or "", "format": order.format, "author": user_name()}, errors="replace")
    return remote.request("GET", f"{route}?{query}", key=key, sink=sink).headers


async def _note_on_kafka(kafka: KafkaSettings, act: Act) -> None:
    """These totals take only the right to read the snapshots, which need not come with the right to write."""
    from stream_app.kafka.cluster import Cluster
    from stream_app.runners.kafka.trail import record_act

    try:
        async with Cluster(kafka) as cluster:
            await record_act(cluster, act)
    except StreamAppError as error:
        say(f"Warning: this export is not in the trail: {error}")


def _require_pool(pool: str | None, pools: Collection[str], where: str) -> None:
    if pool is not None and pool not in pools:
        raise InputError(f"{where} no pool {pool!r}{nearest(pool, pools)}")
