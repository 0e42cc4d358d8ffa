import gzip
import io
import json
import zipfile
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.events.shapes import as_lines, segment
from tests.events.story import OBSERVATIONS, STORY
from tests.files.commands import replay, write

LINES = as_lines(STORY)
FIELDS = [
    "type",
    "id",
    "time",
    "pool",
    "visitor",
    "lines",
    "propensities",
    "context.device",
    "holdout",
    "user",
    "name",
    "value",
    "user_agent",
]


def table(separator=",", blank="", events=STORY, fields=FIELDS, **spellings):
    spellings = {"lines": "|".join, **spellings}
    rows = [fields]
    for event in events:
        flat = event | {f"context.{key}": value for key, value in event.get("context", {}).items()}
        cells = [spellings.get(field, str)(flat[field]) if field in flat else blank for field in fields]
        rows.append(['"' + cell.replace('"', '""') + '"' if {separator, '"'} & set(cell) else cell for cell in cells])
    return "".join(separator.join(row) + "\n" for row in rows)


def dated(pattern):
    return lambda text: datetime.fromisoformat(text).strftime(pattern)


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def parquet():
    rows = [event | {"time": datetime.fromisoformat(event["time"])} for event in STORY]
    events = pa.Table.from_struct_array(pa.array(rows))
    value = events["value"].fill_null(float("nan"))
    content = io.BytesIO()
    pyarrow.parquet.write_table(events.drop_columns("value").append_column("Value", value), content)
    return content.getvalue()


FILES = {
    "lines from Windows": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n"),
    "numbers as text": as_lines(
        [{**each, **{k: str(each[k]) for k in {"value", "holdout"} & {*each}}} for each in STORY]
    ),
    "an array": json.dumps(STORY),
    "an indented array": json.dumps(STORY, indent=2),
    "indented objects": "\n".join(json.dumps(event, indent=2) for event in STORY),
    "gzip": gzip.compress(LINES[:500]) + gzip.compress(LINES[500:]),
    "a zip of gzips": zipped(
        {
            "1/a#1.json.gz": gzip.compress(as_lines(STORY[:6])),
            "1/b.csv": table(events=STORY[6:]),
            "__MACOSX/1/._b.csv": b"\0\5\x16\7",
        }
    ),
    "CSV": table(),
    "TSV with JSON lists": table("\t", lines=json.dumps),
    "CSV from pandas": table(lines=repr),
    "CSV from R": table(blank="NA", holdout=lambda flag: str(flag).upper()),
    "CSV from a German spreadsheet": "\ufeffEreignisse\n\n"
    + table(";", fields=FIELDS[::-1], value=lambda value: str(value).replace(".", ",")).replace(
        "user_agent", "User Agent"
    ),
    "CSV with named months": table(time=dated("%b %d, %Y %I:%M:%S.%f %p"), type=str.title),
    "Parquet": parquet(),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_every_kind_of_file_gives_the_same_by_name_and_on_standard_input(tmp_path, content):
    assert replay(tmp_path, write(tmp_path / "events", content)).observations == OBSERVATIONS
    assert replay(tmp_path, "-", stdin=content).observations == OBSERVATIONS


def test_a_folder_is_read_through_and_each_file_once(tmp_path):
    without_ids = [{key: value for key, value in event.items() if (key, value) != ("id", "o2")} for event in STORY]
    write(tmp_path / "in/day=1/part-0", as_lines(without_ids[:6]))
    twice = write(tmp_path / "in/day=2/B.JSONL", as_lines(without_ids[6:]))
    for name in ("_SUCCESS", ".DS_Store", "README.md"):
        write(tmp_path / "in" / name, "not events")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    result = replay(tmp_path, tmp_path / "in", twice)
    assert result.observations == OBSERVATIONS
    assert "README.md: skipped" in result.stderr
    assert "DS_Store" not in result.stderr


def test_events_without_a_type_take_it_from_the_files_name_or_the_option(tmp_path):
    def untyped(name, type):
        return write(tmp_path / name, table(events=[each for each in STORY if each["type"] == type], fields=FIELDS[1:]))

    links = write(tmp_path / "links", as_lines(each for each in STORY if each["type"] == "link"))
    pages = untyped("Impressions-2026.csv", "impression")
    assert replay(tmp_path, pages, links, untyped("outcomes/1.csv", "outcome")).observations == OBSERVATIONS
    assert len(replay(tmp_path, untyped("a.csv", "impression"), "--type", "impression").observations) == 3
    assert "no type" in replay(tmp_path, tmp_path / "a.csv").stderr


def test_a_log_of_batch_requests(tmp_path):
    batches = [{"batch": list(map(segment, part))} for part in (STORY[:4], STORY[4:])]
    path = write(tmp_path / "requests.log", "\n".join(map(json.dumps, batches)))
    assert replay(tmp_path, path, "--format", "segment").observations == OBSERVATIONS


@pytest.mark.parametrize(("order", "pattern"), [("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y")])
def test_day_and_month_need_their_order(tmp_path, order, pattern):
    path = write(tmp_path / "events.csv", table(time=dated(f"{pattern} %H:%M:%S.%f")))
    refused = replay(tmp_path, path)
    assert (refused.exit_code, refused.observations) == (1, [])
    assert "--date-order" in refused.stderr.splitlines()[-1]
    assert replay(tmp_path, path, "--date-order", order).observations == OBSERVATIONS


def test_ids_that_other_programs_retyped(tmp_path):
    text = "type,time,pool,visitor,lines,user\nimpression,2026-03-04,p,v,a,42.0\noutcome,2026-03-05,,,,42\n"
    result = replay(tmp_path, write(tmp_path / "events.csv", text + "outcome,2026-03-05,,,,1.23457E+15\n"))
    assert [row["reward"] for row in result.observations] == [1]
    assert "events.csv:4: an id that a spreadsheet has rounded" in result.stderr


def test_an_infinite_value_is_rejected_and_not_taken_for_the_default(tmp_path):
    columns = {"type": ["impression", "outcome"], "time": ["2026-03-04"] * 2, "visitor": ["v"] * 2}
    columns |= {"pool": ["p", None], "lines": ["a", None], "value": [None, float("inf")]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "events.parquet")
    result = replay(tmp_path, tmp_path / "events.parquet")
    assert [row["reward"] for row in result.observations] == [0]
    assert "events.parquet:2: a value that is not a number" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES.decode().encode("utf-16"), "is not UTF-8 text"),
        (gzip.compress(LINES)[:-20], "cut short"),
        (zipped({"events.json": LINES})[:-30], "cut short"),
        ("// exported today\n" + json.dumps(STORY, indent=1), "remove all above the JSON"),
        (zipped({"[Content_Types].xml": ""}), "save it as CSV"),
        (
            gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(LINES)))))),
            "packed over",
        ),
        (table().replace("time", "timestamp"), "has no column 'time'"),
        ("*.event,*.timestamp\nx,2026-03-04\n", "pass --format posthog"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_a_file_that_cannot_be_read_stops_the_run_and_says_why(tmp_path, content, message):
    result = replay(tmp_path, write(tmp_path / "good", LINES), write(tmp_path / "bad", content))
    assert (result.exit_code, result.observations) == (1, [])
    assert message in result.stderr.splitlines()[-1]
