"""`stream-app replay`"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click
import orjson

from stream_app.checking.unanswered import Unanswered
from stream_app.cli.messages import say
from stream_app.cli.options import config_option, json_option
from stream_app.cli.reading import BadRecords, file_options, progress, say_skipped
from stream_app.errors import InputError
from stream_app.events.formats import require_outcomes
from stream_app.exports.files import EventFiles, FileOptions, Slice
from stream_app.files.outputs import STANDARD_OUTPUT, output_at, refuse_overwriting
from stream_app.names import printable
from stream_app.runners.replay import Replay
from stream_app.settings.load import load_settings
from stream_app.settings.rules import Rules
from stream_app.stages.intake import Rejections
from stream_app.stages.observations import observation_rows
from stream_app.stages.table import Table
from stream_app.times import format_time, parse_time
from stream_app.tuning import tune_process
from stream_app.web.words import counted

_SLICES_KEPT = 3
_POOLS_LISTED = 10

Write = Callable[[dict[str, Any]], object]
_output = click.Path(dir_okay=False, allow_dash=True, path_type=Path)


@click.command("replay")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@config_option
@file_options
@click.option(
    "--as-of", metavar="TIME", help="Windows that end after this stay open. Default: the latest event's time."
)
@json_option
@click.option("--observations", type=_output, help="Write each closed window here, as JSON lines.")
@click.option("--rejected", type=_output, help="Write each rejected record here, with its place and reason.")
@click.option("--report", type=_output, help="Write the dashboard here, as one HTML file.")
def command(
    paths: tuple[str, ...],
    config: Path | None,
    as_of: str | None,
    as_json: bool,
    observations: Path | None,
    rejected: Path | None,
    report: Path | None,
    **options: Any,
) -> None:
    """Learn from files of events, taken as complete and in any order.

    FILE is JSON lines, a JSON array, CSV, TSV or Parquet, a gzip or a zip of those, a folder, or - for standard input.
    """
    tune_process()
    rules = load_settings(config).rules
    moment = _moment(as_of)
    files = EventFiles(paths, rules, FileOptions(**options), say_skipped)
    require_outcomes(files.formats, rules)
    refuse_overwriting([observations, rejected, report], [*files.paths, *filter(None, [config])])
    with output_at(report) as page:
        with _lines_to(observations) as observe, _lines_to(rejected) as reject:
            replay = Replay(rules, (lambda table: _write_observations(table, observe)) if observe else None)
            opening = _read(files, rules, replay, reject)
            moment = replay.finish(moment)
        if page:
            _write_report(replay, rules, moment or 0, page)
    stdout_is_taken = STANDARD_OUTPUT in (observations, rejected, report)
    _conclude(
        replay, rules, moment or 0, opening, _print_json if as_json else None if stdout_is_taken else _print_table
    )


def _moment(text: str | None) -> int | None:
    try:
        return None if text is None else parse_time(text)
    except InputError as error:
        raise InputError(f"--as-of: {error}") from None


@contextmanager
def _lines_to(path: Path | None) -> Iterator[Write | None]:
    with output_at(path) as file:
        yield (lambda row: file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))) if file else None


def _write_observations(table: Table, write: Write) -> None:
    for row in observation_rows(table):
        write(row)


def _write_rejections(piece: Slice, rejections: Rejections, write: Write) -> None:
    for index, (_, reason, detail) in rejections:
        record = piece.records[index].rstrip(b"\n").decode(errors="backslashreplace")
        place = {"file": printable(piece.origin), "line": piece.lines[index]}
        write(place | {"reason": reason, "detail": printable(detail), "record": record})


def _write_report(replay: Replay, rules: Rules, as_of: int, file: IO[bytes]) -> None:
    from stream_app.web.dashboard.page import report_page

    file.write(report_page(replay.stages.reports(0, everything=True), rules, as_of))


def _read(files: EventFiles, rules: Rules, replay: Replay, reject: Write | None) -> list[Slice]:
    """Returns the first slices, from which to say why if nothing comes of the files."""
    named, unanswered = BadRecords(), Unanswered(rules)
    opening: list[Slice] = []
    with progress(files, "Reading") as advance:
        for piece in files.slices(replay.intake.decode):
            rejections = replay.add(piece.events, piece.implied_type)
            named.note(piece, rejections)
            unanswered.note(piece)
            if reject:
                _write_rejections(piece, rejections, reject)
            if len(opening) < _SLICES_KEPT:
                opening.append(piece)
            else:
                # Freed now, their memory is still in cache when the next slice is decoded into it.
                piece.events.clear()
            advance(len(piece.records))
    named.close("" if reject else "; --rejected FILE lists them all")
    for warning in unanswered.warnings():
        say(f"Warning: {warning}")
    return opening


def _conclude(replay: Replay, rules: Rules, as_of: int, opening: list[Slice], show: Write | None) -> None:
    from stream_app.cli.tables import print_account

    account = replay.stages.account()
    still_open: Counter[str] = Counter()
    for survey in replay.stages.surveys():
        still_open.update({pool: each["open"] for pool, each in survey["pools"].items()})
    used = {entry["kind"] for entry in account["entries"] if entry["fate"] == "used"}
    if "impression" not in used and not still_open:
        print_account(account)
        raise InputError(": ".join(["no impression could be used", *_causes(opening, rules, account)]))
    if show:
        for record in replay.stages.snapshots():
            show(record)
        sys.stdout.flush()
    if still_open:
        pools = [f"{pool} {count:,}" for pool, count in still_open.most_common(_POOLS_LISTED)]
        pools += ["..."] * (len(still_open) > _POOLS_LISTED)
        windows = counted(still_open.total(), "window")
        say(f"Still open at {format_time(as_of)}: {windows} ({', '.join(pools)}).")
        say("An open window is not learned from. If the files are complete until later, pass --as-of.")
    if "impression" in used and "outcome" not in used:
        say("No outcome reached an impression, so every reward is 0. `stream-app check` on the same files says why.")
    print_account(account)


def _print_json(record: dict[str, Any]) -> None:
    sys.stdout.buffer.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def _print_table(record: dict[str, Any]) -> None:
    from stream_app.cli.tables import print_pool

    if record["kind"] == "weights":
        print_pool(record)


def _causes(opening: list[Slice], rules: Rules, account: dict[str, Any]) -> list[str]:
    from stream_app.checking.findings import impression_problems
    from stream_app.checking.sample import Sample

    if not account["read"]:
        return ["the files hold no records"]
    return list(impression_problems(Sample(opening, rules, complete=False)))[:1]
