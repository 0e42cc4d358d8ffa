"""Exports as warehouses write them, in every format."""

import csv
import io
import json
import tomllib
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.commands import run_expecting
from tests.events.shapes import SHAPES, as_lines
from tests.events.story import OBSERVATIONS, STORY
from tests.files.commands import replay, write
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

TABLES = [shape for shape in SHAPES if shape != "snowplow tsv"]
# Ann is a number here, so that a data frame can retype her.
NUMBERED = [event | {"user": "42"} if event.get("user") else event for event in STORY]
SETTINGS = """
events.outcomes = ["report_saved"]
events.json = { time = "timestamp", visitor = "anonymous_id", user = "user_id" }
"""


def exported(rows, blank, flatten):
    """With upper-case headers, t and f, a column that comes twice, and 42.0 in the first row that has 42."""

    def columns(row, prefix=""):
        for key, cell in row.items():
            if flatten and isinstance(cell, dict) and not key.startswith("unstruct"):
                yield from columns(cell, f"{prefix}{key}.")
            else:
                yield prefix + key, cell

    def spelled(cell):
        if isinstance(cell, list) and isinstance(cell[0] if cell else 0, str):
            return "{" + ",".join(cell) + "}"
        if isinstance(cell, dict | list):
            return json.dumps(cell, indent=1)
        return blank if cell is None else "ft"[cell] if isinstance(cell, bool) else cell

    rows, text = [dict(columns(row)) for row in rows], io.StringIO()
    link = next((row for row in rows if "42" in row.values()), {})
    link.update({key: "42.0" for key, cell in link.items() if cell == "42"})
    names = list({key: None for row in rows for key in row})
    writer = csv.writer(text)
    writer.writerow([*map(str.upper, names), "NOTE", "NOTE"])
    writer.writerows([*(spelled(row.get(name)) for name in names), "a", "b"] for row in rows)
    return text.getvalue()


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize(("blank", "flatten"), [("\\N", False), ("NULL", True), ("NA", True)])
def test_a_warehouses_table_reads_like_the_vendors_own_events(tmp_path, shape, blank, flatten):
    format, written = SHAPES[shape]
    path = write(tmp_path / "events.csv", exported(list(map(written, NUMBERED)), blank, flatten))
    assert replay(tmp_path, path, "--format", format).observations == OBSERVATIONS


def test_posthogs_csv_export_has_a_column_for_each_property_and_each_item_of_a_list(tmp_path):
    def columns(value, name):
        if not isinstance(value, dict | list):
            return {name: value}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: cell for inner, each in items for key, cell in columns(each, f"{name}.{inner}").items()}

    events = list(map(SHAPES["posthog export"][1], STORY))
    events[4]["properties"]["lines"] = "h3"
    events[0]["properties"]["propensities"] = [0.25, 0.5]
    shown = {"event": "Pageview", "person.distinct_id": "ann", "timestamp": "2 days ago"}
    rows, text = [columns(event, "*") | shown for event in events], io.StringIO()
    writer = csv.DictWriter(text, sorted({name for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    found = replay(tmp_path, write(tmp_path / "export.csv", text.getvalue()), "--format", "posthog").observations
    assert found == [OBSERVATIONS[0] | {"propensities": [0.25, 0.5]}, *OBSERVATIONS[1:]]


@pytest.mark.parametrize("shape", ["native", "segment", "posthog export", "snowplow json", "json"])
def test_a_time_that_a_table_may_hold_is_read_in_json_too(tmp_path, shape):
    def read(pattern, *options):
        story = [event | {"time": datetime.fromisoformat(event["time"]).strftime(pattern)} for event in STORY]
        path = write(tmp_path / "events.jsonl", as_lines(story, shape))
        return replay(tmp_path, path, "--format", SHAPES[shape][0], *options)

    assert read("%Y-%m-%d %H:%M:%S.%f +0000").observations == OBSERVATIONS
    assert "--date-order" in read("%d/%m/%Y %H:%M:%S.%f").stderr
    assert read("%d/%m/%Y %H:%M:%S.%f", "--date-order", "dmy").observations == OBSERVATIONS


def rewards(result):
    return {"|".join(row["lines"]): row["reward"] for row in result.observations}


@pytest.mark.parametrize("format", ["json", "segment"])
def test_segments_warehouse_has_a_table_for_each_call(tmp_path, format):
    head = "id,anonymous_id,user_id,timestamp"
    write(tmp_path / "in/copy_shown.csv", f'{head},event,pool,lines\nm1,v1,,2026-03-04,copy_shown,p,"[""h1""]"\n')
    write(tmp_path / "in/identifies.csv", f"{head}\nm2,v1,u9,2026-03-05\nm3,,u9,2026-03-05\n")
    write(tmp_path / "in/tracks.csv", f"{head},event\n" + "m4,,u9,2026-03-06,report_saved\n" * 2)
    result = replay(tmp_path, tmp_path / "in", "--format", format, settings=SETTINGS)
    assert rewards(result) == {"h1": 1}
    assert "rejected" not in result.stderr and "name no event" not in result.stderr


def test_records_that_are_taken_for_links_by_their_look_alone_are_pointed_out(tmp_path):
    pages = write(tmp_path / "a.csv", "timestamp,anonymous_id,pool,lines\n2026-03-04,v1,p,h1\n")
    orders = write(tmp_path / "orders.csv", "timestamp,anonymous_id,user_id\n2026-03-05,v1,u9\n")
    assert (
        "orders.csv: its records name no event"
        in replay(tmp_path, pages, orders, "--format", "json", settings=SETTINGS).stderr
    )
    outcomes = orders.rename(tmp_path / "outcomes.csv")
    assert rewards(replay(tmp_path, pages, outcomes, "--format", "json", settings=SETTINGS)) == {"h1": 1}


def test_na_is_a_pool_or_a_context_where_it_can_be_one(tmp_path):
    text = (
        "type,time,pool,visitor,lines,context.region\nimpression,2026-03-04,NA,v,h1,NA\noutcome,2026-03-05,NA,v,NA,NA\n"
    )
    settings = '[defaults]\ncontext = { region = ["NA", "EU"] }\n'
    (row,) = replay(tmp_path, write(tmp_path / "events.csv", text), settings=settings).observations
    assert (row["pool"], row["context"], row["reward"]) == ("NA", {"region": "NA"}, 1)


def test_a_contexts_value_is_matched_whatever_its_case(tmp_path):
    story = [
        event | {"context": {"device": event["context"]["device"].title()}} if "context" in event else event
        for event in STORY
    ]
    assert replay(tmp_path, "-", stdin=as_lines(story)).observations == OBSERVATIONS


def test_a_table_that_was_exported_as_json_keeps_its_text(tmp_path):
    rows = [
        event
        | {
            "lines": "|".join(event["lines"]),
            "context": json.dumps(event["context"]),
            "holdout": "ft"[event.get("holdout", 0)],
        }
        if "lines" in event
        else event
        for event in STORY
    ]
    assert replay(tmp_path, "-", stdin=as_lines(rows)).observations == OBSERVATIONS


@pytest.mark.parametrize(("suffix", "codec"), [("zst", "zstd"), ("br", "brotli"), ("lz4", "lz4"), ("sz", "snappy")])
def test_a_folder_of_posthogs_exports(tmp_path, suffix, codec):
    (tmp_path / "in").mkdir()
    rows = list(map(SHAPES["posthog clickhouse"][1], STORY))
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows[:6]), tmp_path / f"in/1.parquet.{suffix}", compression=codec)
    lines = as_lines(STORY[6:], "posthog export")
    if codec == "snappy":
        write(tmp_path / "in/2.jsonl", lines)
    else:
        with pa.CompressedOutputStream(tmp_path / f"in/2.jsonl.{suffix}", codec) as file:
            file.write(lines)
    assert replay(tmp_path, tmp_path / "in", "--format", "posthog").observations == OBSERVATIONS


def test_a_vendors_own_properties_may_be_columns_beside_ours(tmp_path):
    rows = [{"event": row["event"], **row["properties"]} for row in map(SHAPES["mixpanel"][1], STORY)]
    path = write(tmp_path / "events.csv", exported(rows, "", flatten=True))
    assert replay(tmp_path, path, "--format", "mixpanel").observations == OBSERVATIONS


def test_parquet_keeps_a_warehouses_types_and_markers(tmp_path):
    days = pa.array([datetime(2026, 3, day) for day in (4, 4, 5, 6)], pa.timestamp("ns"))
    columns = {"TIMESTAMP": days, "EVENT": ["copy_shown", "copy_shown", "login", "report_saved"]}
    columns |= {
        "ANONYMOUS_ID": ["v1", "v2", "v1", "\\N"],
        "POOL": ["p", "p", "\\N", "\\N"],
        "LINES": [True, False, None, None],
    }
    for ids in (pa.array([None, None, 42.0, 42.0]), pa.array([None, None, 42, 42], pa.decimal128(38, 0))):
        pyarrow.parquet.write_table(pa.table(columns | {"USER_ID": ids}), tmp_path / "events.parquet")
        result = replay(tmp_path, tmp_path / "events.parquet", "--format", "json", settings=SETTINGS)
        assert rewards(result) == {"true": 1, "false": 0}


def test_three_tables_teach_a_live_service_the_same(tmp_path):
    write(tmp_path / "in/seen.csv", "anonymous_id,timestamp,pool,lines\nv1,2025-03-04,p,h1\nv2,2025-03-04,p,h2\n")
    write(tmp_path / "in/identifies.csv", "anonymous_id,user_id,timestamp\nv1,u9,2025-03-05\n,u9,2025-03-05\n")
    write(tmp_path / "in/tracks.csv", "id,user_id,timestamp,event\n1,u9,2025-03-06,report_saved\n")
    config = write(tmp_path / "settings.toml", SETTINGS + 'defaults.publish_every = "0.1s"')
    with serving_folder(tmp_path / "data", tomllib.loads(config.read_text())) as (url, _):
        sent = run_expecting("send", tmp_path / "in", "--format", "json", "--config", config, "--url", url)
        assert "rejected" not in sent.stderr
        eventually(lambda: call(f"{url}/pools/p").json.get("mean_reward") == 0.5)


def test_snowplows_tsv_after_a_data_frame_has_quoted_it(tmp_path):
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(SHAPES["snowplow tsv"][1](event).split("\t") for event in STORY)
    path = write(tmp_path / "events.tsv", text.getvalue())
    assert replay(tmp_path, path, "--format", "snowplow").observations == OBSERVATIONS
