import json
import os
import pty
import random
import signal
import subprocess
from contextlib import suppress

import pytest

from stream_app.model.pool import PoolModel
from tests.benchmarks.load import Load
from tests.commands import COMMAND, run
from tests.events.shapes import SETTINGS, as_lines
from tests.events.story import STORY
from tests.files.commands import write
from tests.waiting import eventually

DAY = 86_400


def page(visitor, day, lines=("a",), pool="landing"):
    return {"type": "impression", "time": 1_772_582_400 + day * DAY, "pool": pool, "visitor": visitor, "lines": lines}


def use(visitor, day):
    return {"type": "outcome", "time": 1_772_582_400 + day * DAY, "visitor": visitor}


def words(text):
    return " ".join(text.split())


def test_a_shuffled_history_gives_the_right_totals_as_json(tmp_path):
    load = Load(3_000, seed=3, pools=2, lines=5)
    events = [event for _, event in load.events()]
    random.Random(0).shuffle(events)
    files = [write(tmp_path / f"{half}.jsonl", as_lines(events[half::2])) for half in range(2)]
    config = write(tmp_path / "settings.toml", '[defaults]\nmodel = "plain"\nbleed = 1\n')
    result = run("replay", *files, "--config", config, "--as-of", "2027-01-01", "--json")
    records = list(map(json.loads, result.stdout.splitlines()))
    assert [(each["pool"], each["kind"]) for each in records] == [
        (pool, kind) for pool in ("pool-0", "pool-1") for kind in ("weights", "agent")
    ]
    for weights in records[::2]:
        assert weights["observations"] == load.observations[weights["pool"]]
        assert weights["mean_reward"] * weights["observations"] == pytest.approx(load.rewards[weights["pool"]])
    assert f"{len(events):,} records read" in words(result.stderr)


def test_a_bad_record_is_named_and_nothing_else_is_affected(tmp_path):
    bad = [
        b"not json",
        b"",
        b'{"type":"outcome","visitor":"v","time":"soon"}',
        b'{"type":"\xff"}',
        b"[1]",
        b"x" * 2**21,
    ]
    path = write(tmp_path / "events.jsonl", b"\n".join(bad) + b"\n" + as_lines([page("v", 0), use("v", 1)]))
    result = run("replay", path, "--as-of", "2027-01-01", "--json", "--rejected", tmp_path / "rejected.jsonl")
    assert (result.exit_code, json.loads(result.stdout.splitlines()[0])["observations"]) == (0, 1)
    reasons = {
        1: "not JSON",
        3: "no valid time",
        4: "invalid UTF-8",
        5: "a field has the wrong type",
        6: "over 1,048,576",
    }
    for line, reason in reasons.items():
        assert f"{path}:{line}: {reason}" in result.stderr
    assert "7 records read 2 used 5 rejected" in words(result.stderr)
    listed = list(map(json.loads, (tmp_path / "rejected.jsonl").read_text().splitlines()))
    assert [each["line"] for each in listed] == list(reasons)
    assert listed[0]["record"] == "not json"


def test_a_flood_of_bad_records_is_summed_up(tmp_path):
    result = run("replay", write(tmp_path / "events.jsonl", b"oops\n" * 1_500 + as_lines([page("v", 0)])))
    assert "and 500 more: not JSON; --rejected FILE lists them all" in result.stderr


def test_open_windows_are_reported_and_are_not_zeros(tmp_path):
    path = write(tmp_path / "events.jsonl", as_lines([page("a", 0), use("a", 1), page("b", 10), use("c", 15)]))
    result = run("replay", path, "--observations", tmp_path / "closed.jsonl")
    assert [json.loads(line)["reward"] for line in (tmp_path / "closed.jsonl").read_text().splitlines()] == [1]
    assert "Still open at 2026-03-19T00:00:00.000Z: 1 window (landing 1)" in result.stderr
    assert "landing" in result.stdout


def test_a_stray_time_does_not_close_every_window(tmp_path):
    events = [*(page(f"v{at}", 0) for at in range(200)), use("stray", 3_000)]
    result = run("replay", write(tmp_path / "events.jsonl", as_lines(events)), "--json")
    assert (result.exit_code, json.loads(result.stdout.splitlines()[0])["observations"]) == (0, 0)
    assert "200 windows" in result.stderr


def test_a_time_far_in_the_future_is_a_stray_in_a_small_file_too(tmp_path):
    events = [page("a", 0), page("b", 0), use("stray", 30_000)]
    assert "2 windows" in run("replay", write(tmp_path / "events.jsonl", as_lines(events))).stderr


def test_rewards_that_are_all_zero_are_pointed_out(tmp_path):
    path = write(tmp_path / "events.jsonl", as_lines([page("a", 0), use("b", 20)]))
    assert "No outcome reached an impression" in run("replay", path).stderr


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"", (), "the files hold no records"),
        (as_lines(STORY, "segment"), (), "looks like segment: pass --format segment"),
        (as_lines(STORY, "snowplow tsv"), ("--format", "ga4"), "looks like snowplow"),
        (
            as_lines(STORY, "segment").replace(b"copy_shown", b"copy_show"),
            ("--format", "segment"),
            "“copy_show” has come",
        ),
        (as_lines([use("v", 0)]), (), "No event has the type “impression”"),
        (as_lines([page("v", 0, lines=[])]), (), "the commonest rejection is no lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_if_nothing_can_be_used_it_says_why_and_fails(tmp_path, content, options, cause):
    config = write(tmp_path / "settings.toml", SETTINGS)
    result = run("replay", write(tmp_path / "events", content), "--config", config, "--json", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "missing.jsonl: no such file or folder"),
        (["--as-of", "04/03/2026"], "--as-of: '04/03/2026' is not an ISO 8601 time"),
        (["--observations", "events.jsonl"], "events.jsonl is already read or written"),
        (["--observations", "nowhere/closed.jsonl"], "cannot write nowhere/closed.jsonl"),
        (["--observations", "x" * 300], "cannot write xxx"),
        (["--format", "segment"], "events.outcomes: name the events"),
    ],
)
def test_wrong_arguments_are_refused_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "events.jsonl", as_lines(STORY))
    result = run("replay", "events.jsonl", *arguments)
    assert (result.exit_code, path.read_bytes()) == (1, as_lines(STORY))
    assert result.stderr.startswith(f"Error: {message}")


def test_a_run_that_fails_leaves_the_last_output_as_it_was(tmp_path):
    earlier = write(tmp_path / "closed.jsonl", "earlier")
    assert run("replay", write(tmp_path / "events.gz", b"\x1f\x8b"), "--observations", earlier).exit_code == 1
    assert earlier.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"closed.jsonl", "events.gz"}


def test_a_terminal_gets_a_progress_bar_and_none_of_the_files_control_codes(tmp_path):
    events = [page("v", 0), page("w", 0, pool="\x1b]0;title\x07"), use("v", 20)]
    path = write(tmp_path / "\x1b]0;.jsonl", as_lines(events))
    ours, theirs = pty.openpty()
    command = [*COMMAND, "replay", path]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment, check=True)
    shown = os.read(ours, 1 << 16)
    for end in (ours, theirs):
        os.close(end)
    assert b"Reading" in shown
    assert b"control character" in shown
    assert b"\x1b]0;" not in shown


def test_a_name_or_a_value_that_no_event_has_is_pointed_out(tmp_path):
    path = write(tmp_path / "events", as_lines(STORY, "segment"))

    def warnings(settings):
        result = run("replay", path, "--format", "segment", "--config", write(tmp_path / "settings.toml", settings))
        return [line for line in result.stderr.splitlines() if line.startswith("Warning")]

    assert warnings(SETTINGS) == []
    assert warnings('[events]\noutcomes = ["report_saved", "Report_Shared"]\nvalue = "Rows"') == [
        "Warning: no event is named 'Report_Shared'; did you mean 'report_shared'?",
        "Warning: no outcome has the property 'Rows' of events.value, so each is worth 1",
    ]


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_report_solves_each_pool_once_and_changes_nothing_printed(tmp_path, monkeypatch, options):
    events = [page(at, 0, ["ab"[at % 2]], pool) for at in range(50) for pool in ("b", "a")]
    path = write(tmp_path / "events", as_lines([*events, *(use(at, 1) for at in range(0, 50, 3)), use("late", 20)]))
    without = run("replay", path, *options)
    solved, solve = [], PoolModel.records
    monkeypatch.setattr(PoolModel, "records", lambda model, *asked: solved.append(model) or solve(model, *asked))
    assert run("replay", path, "--report", tmp_path / "report.html", *options).output == without.output
    assert len(solved) == 2


def test_an_output_that_was_kept_private_stays_so(tmp_path):
    (rejected := write(tmp_path / "rejected.jsonl", "earlier")).chmod(0o600)
    run("replay", write(tmp_path / "events", as_lines([page("v", 0)]) + b"oops"), "--rejected", rejected)
    assert (json.loads(rejected.read_text())["record"], rejected.stat().st_mode & 0o777) == ("oops", 0o600)


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    (other := tmp_path / "other").hardlink_to(path := write(tmp_path / "events", as_lines(STORY)))
    assert "is already read or written" in run("replay", path, "--observations", other).stderr


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_replay_that_is_ended_leaves_no_file_behind(tmp_path, ending):
    command = [*COMMAND, "replay", "-", "--observations", tmp_path / "windows.jsonl"]
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
    ) as replay:
        eventually(lambda: len([*tmp_path.glob("stream-app-*"), *tmp_path.glob(".windows.*")]) == 2, "its two files")
        # More than a pipe holds, so that it is reading. Then the input goes on, but slowly.
        replay.stdin.write(b"\n" * (1 << 20))
        replay.send_signal(ending)
        with suppress(BrokenPipeError):
            eventually(lambda: not replay.stdin.write(b"\n"), "it to stop reading")
    assert replay.returncode == 128 + ending
    assert list(tmp_path.iterdir()) == []


def test_files_that_were_joined_with_their_byte_order_marks_lose_no_record():
    text = "".join(f"\ufeff{json.dumps(page(visitor, 0))}\n" for visitor in "abc")
    result = run("replay", "-", "--json", "--as-of", "2027-01-01", stdin=text.encode())
    assert json.loads(result.stdout.splitlines()[0])["observations"] == 3
