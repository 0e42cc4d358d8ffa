import csv
import io
import json
import tomllib
from datetime import date

import pyarrow.parquet
import pytest

from stream_app import Pipeline
from tests.commands import run, run_expecting
from tests.events.shapes import as_lines
from tests.files.commands import write
from tests.kafka.broker import unique
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

SETTINGS = """
[pools."café/home"]
window = "1d"
grace = "0s"
publish_every = "0.1s"
outcomes = ["paid"]
watch.tickets = { outcomes = ["ticket"], reward = "count" }
lines = { h1 = { text = "=1+1" }, h2 = { text = 'Say "ja", på norsk' } }
"""
DAYS = 3


def events():
    for day in range(1, DAYS + 1):
        for number in range(40):
            who, line = {"time": f"2025-03-0{day}T10:00:00Z", "visitor": f"{day} {number}"}, f"h{1 + number % 2}"
            yield {"type": "impression", "pool": "café/home", "lines": [line], **who}
            if number % 2 or number < 2 * day:
                yield {"type": "outcome", "name": "paid" if number < 20 else "ticket", "value": 2.5, **who}


EXPECTED = [
    (f"2025-03-0{day}", *line)
    for day in range(1, DAYS + 1)
    for line in (("h1", "'=1+1", 20, 2.5 * day, 0), ("h2", 'Say "ja", på norsk', 20, 25, 10))
]


def figures(text):
    return [
        (row["date"], row["line"], row["text"], *(float(row[name]) for name in ("windows", "reward", "watch_tickets")))
        for row in csv.DictReader(io.StringIO(text))
    ]


@pytest.fixture
def replayed(tmp_path):
    config = write(tmp_path / "settings.toml", SETTINGS)
    return ["export", write(tmp_path / "events.jsonl", as_lines(events())), "--config", config, "--as-of", "2025-04-01"]


def test_files_and_an_address_together_are_refused(replayed):
    assert "but not both" in run(*replayed, "--url", "http://127.0.0.1:1").output


def test_files_give_exact_sums_and_end_at_the_published_weights(replayed, tmp_path):
    assert figures(run_expecting(*replayed).stdout) == EXPECTED
    run_expecting(*replayed, "-o", tmp_path / "out.csv")
    assert figures((tmp_path / "out.csv").read_text("utf-8-sig")) == EXPECTED
    run_expecting(*replayed, "-o", tmp_path / "out.parquet", "--pool", "cafe\u0301/home")
    rows = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert (len(rows), rows[0]["date"], rows[0]["text"]) == (len(EXPECTED), date(2025, 3, 1), "=1+1")
    weights = json.loads(run_expecting("replay", *replayed[1:], "--json").stdout.splitlines()[0])
    for row, line in zip(rows[-2:], weights["lines"], strict=True):
        found = [row["weight"], row["weight_low"], row["weight_high"]]
        assert found == pytest.approx([line["weight"], *line["interval"]], rel=0.01)


def test_serve_gives_the_same(tmp_path):
    with serving_folder(tmp_path, tomllib.loads(SETTINGS)) as (url, _):
        empty = run_expecting("export", "--url", url)
        assert (figures(empty.stdout), "no results yet" in empty.stderr) == ([], True)
        call(f"{url}/events", list(events()))
        eventually(lambda: figures(run_expecting("export", "--url", url).stdout) == EXPECTED)


def test_kafka_gives_the_same(tmp_path, broker):
    pipeline, prefix = Pipeline(tomllib.loads(SETTINGS)), unique("export")
    pipeline.feed(events())
    pipeline.advance("2025-04-01")
    broker.create_topic(f"{prefix}.snapshots")
    producer = broker.producer()
    for kind in ("weights", "agent", "history"):
        producer.produce(f"{prefix}.snapshots", json.dumps(pipeline.snapshot("café/home", kind)), f"café/home/{kind}")
    producer.flush()
    config = write(tmp_path / "live.toml", f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{prefix}"\n')
    assert figures(run_expecting("export", "--config", config).stdout) == EXPECTED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "out.xlsx"], ".csv or .parquet"),
        (["--pool", "café/hom"], "did you mean"),
    ],
)
def test_a_slip_is_named(replayed, options, message):
    assert message in run_expecting(*replayed, *options, status=1).stderr
