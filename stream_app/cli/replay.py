"""`stream-app replay`"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

import click
import msgspec
import orjson

from stream_app.checking.unanswered import Unanswered
from stream_app.cli.messages import say
from stream_app.cli.options import config_option, json_option
from stream_app.cli.reading import BadRecords, as_of_option, file_options, progress
from stream_app.cli.results import print_results
from stream_app.cli.terminal_report import print_account, print_pool
from stream_app.errors import InputError
from stream_app.events.formats import require_outcomes
from stream_app.files.events import EventFiles, FileOptions, Slice
from stream_app.files.outputs import STANDARD_OUTPUT, output_at, refuse_overwriting
from stream_app.names import printable
from stream_app.results import Results
from stream_app.runners.embedded import Embedded
from stream_app.runners.replay import Replay, for_history
from stream_app.settings.load import load_settings
from stream_app.settings.rules import Rules
from stream_app.stages.intake.stage import Rejections
from stream_app.stages.observations import observation_rows
from stream_app.stages.storage.table import Table
from stream_app.times import format_time, parse_time
from stream_app.tuning import tune_process
from stream_app.wording.formatting import counted

_SLICES_KEPT = 3
_POOLS_LISTED = 10

Write = Callable[[dict[str, Any]], object]
Observe = Callable[[Table], None]
_output = click.Path(dir_okay=False, allow_dash=True, path_type=Path)


@click.command("replay")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@config_option
@file_options
@as_of_option
@json_option
@click.option("--observations", type=_output, help="Write each closed window here, as JSON lines.")
@click.option("--rejected", type=_output, help="Write each rejected record here, with its place and reason.")
@click.option("--report", type=_output, help="Write the dashboard here, as one HTML file.")
@click.option(
    "--phases",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Go through the phases in this output of `results --json`, and print the results of all.",
)
def command(
    paths: tuple[str, ...],
    config: Path | None,
    as_of: str | None,
    as_json: bool,
    observations: Path | None,
    rejected: Path | None,
    report: Path | None,
    phases: Path | None,
    **options: Any,
) -> None:
    """Learn from files of events, taken as complete and in any order.

    FILE is JSON lines, a JSON array, CSV, TSV or Parquet, a gzip or a zip of those, a folder, or - for standard input.
    """
    replaying = Replaying(paths, config, [observations, rejected, report], as_of, phases, **options)
    with output_at(report) as page:
        with _lines_to(observations) as observe, _lines_to(rejected) as reject:
            stages = replaying.run(observe and partial(_write_observations, write=observe), reject)
        snapshots = _write_report(stages, replaying.rules, replaying.as_of or 0, page) if page else stages.snapshots()
    if as_json or STANDARD_OUTPUT not in (observations, rejected, report):
        if phases:
            print_results(stages.results(), as_json)
        else:
            _print_snapshots(snapshots, as_json)
    replaying.sum_up()


class Replaying:
    """A replay of files, as `replay` and `export` make it, with what they say of it."""

    def __init__(
        self,
        paths: tuple[str, ...],
        config: Path | None,
        outputs: list[Path | None],
        as_of: str | None,
        phases: Path | None = None,
        **options: Any,
    ) -> None:
        tune_process()
        self.rules, self.as_of = load_settings(config).rules, _moment(as_of)
        self._record = _results_in(phases) if phases else None
        # An ended phase's goal may name outcomes that no setting names now.
        reading = for_history(self.rules, self._record).rules if phases else self.rules
        self.files = EventFiles(paths, reading, FileOptions(**options), say)
        require_outcomes(self.files.formats, reading)
        refuse_overwriting(outputs, [*self.files.paths, *filter(None, [config, phases])])

    def read(self, observe: Observe | None = None, reject: Write | None = None) -> Replay:
        self._opening = _read(self.files, self.rules, replay := Replay(self.rules, observe, self._record), reject)
        return replay

    def run(self, observe: Observe | None = None, reject: Write | None = None) -> Embedded:
        replay = self.read(observe, reject)
        self.as_of = replay.finish(self.as_of)
        self._account, self._still_open = replay.stages.account(), _open_windows(replay)
        if not (self._still_open or _has_used(self._account, "impression")):
            _fail_for_want_of_impressions(self._account, self._opening, self.rules)
        return replay.stages

    def sum_up(self) -> None:
        if still_open := self._still_open:
            pools = [f"{pool} {count:,}" for pool, count in still_open.most_common(_POOLS_LISTED)]
            pools += ["..."] * (len(still_open) > _POOLS_LISTED)
            windows = counted(still_open.total(), "window")
            say(f"Still open at {format_time(self.as_of or 0)}: {windows} ({', '.join(pools)}).")
            say("An open window is not learned from. If the files are complete until later, pass --as-of.")
        if _has_used(self._account, "impression") and not _has_used(self._account, "outcome"):
            say(
                "No outcome reached an impression, so every reward is 0. `stream-app check` on the same files says why."
            )
        print_account(self._account)


def _results_in(path: Path) -> Results:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), Results)
    except (ValueError, OSError) as error:
        raise InputError(f"--phases: {path} is not what `stream-app results --json` prints ({error})") from None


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


def _write_report(stages: Embedded, rules: Rules, as_of: int, file: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Returns the snapshots that it shows, so that no pool is solved twice."""
    from stream_app.web.board import Board
    from stream_app.web.dashboard.page import report_page

    board = Board(stages.reports(0, everything=True))
    file.write(report_page(board, rules, as_of))
    return map(orjson.loads, board.snapshots(board.pools()))


def _read(files: EventFiles, rules: Rules, replay: Replay, reject: Write | None) -> list[Slice]:
    """Returns the first slices, from which to say why if nothing comes of the files."""
    named, unanswered = BadRecords(), Unanswered(rules)
    opening: list[Slice] = []
    with progress(files, "Reading") as advance:
        for piece in files.slices(replay.intake.decoding):
            # First, so that events which it has to look at are not decoded a second time.
            unanswered.note(piece)
            rejections = replay.add(piece.events, piece.implied_type)
            named.note(piece, rejections)
            if reject:
                _write_rejections(piece, rejections, reject)
            if len(opening) < _SLICES_KEPT:
                opening.append(piece)
            advance(len(piece.records))
    named.close("" if reject else "; --rejected FILE lists them all")
    for warning in unanswered.warnings():
        say(f"Warning: {warning}")
    return opening


def _open_windows(replay: Replay) -> Counter[str]:
    still_open: Counter[str] = Counter()
    for survey in replay.stages.surveys():
        still_open.update({pool: each["open"] for pool, each in survey["pools"].items()})
    return still_open


def _has_used(account: dict[str, Any], kind: str) -> bool:
    return any((entry["kind"], entry["fate"]) == (kind, "used") for entry in account["entries"])


def _fail_for_want_of_impressions(account: dict[str, Any], opening: list[Slice], rules: Rules) -> NoReturn:
    from stream_app.checking.findings import impression_problems
    from stream_app.checking.sample import Sample

    print_account(account)
    causes = ["the files hold no records"]
    if account["read"]:
        causes = list(impression_problems(Sample(opening, rules, complete=False)))
    raise InputError(": ".join(["no impression could be used", *causes[:1]]))


def _print_snapshots(records: Iterable[dict[str, Any]], as_json: bool) -> None:
    for record in records:
        if as_json:
            click.echo(orjson.dumps(record))
        elif record["kind"] == "weights":
            print_pool(record)
