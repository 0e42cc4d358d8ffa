"""Runs the recipes of docs/start/old-tests.md."""

import json
import re
import shlex
import tomllib

import pytest

from tests.commands import run_expecting
from tests.events import shapes
from tests.files.commands import write
from tests.kafka.rig import toml
from tests.manual import blocks, page_text

PAGE = "old-tests.md"
VENDORS = re.findall(r"^\| `(\w+)` \| `(.*?)` \| `(.*?)` \| `(.*?)` \|", page_text(PAGE), re.M)


def test_three_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in zip(re.findall(r"^`(tables/.*?)`", page_text(PAGE), re.M), blocks(PAGE, "csv"), strict=True):
        write(tmp_path / name, table)
    write(tmp_path / "old-test.toml", blocks(PAGE, "toml")[0])
    check, learn = (shlex.split(command)[1:] for command in blocks(PAGE, "sh")[0].splitlines())
    assert not re.search("Warning|rejected", run_expecting(*check).output)
    rows = map(json.loads, run_expecting(*learn, "--observations", "-").stdout.splitlines())
    rewards = sorted((*row["lines"], row["reward"]) for row in rows)
    assert rewards == [("control", 0), ("short-copy", 0), ("short-copy", 1)]


def test_exposures_may_have_only_a_user(tmp_path):
    write(tmp_path / "in/assignments.csv", "user_id,timestamp,experiment_id,variation_id\n42,2026-03-04,test,b\n")
    write(tmp_path / "in/events.csv", blocks(PAGE, "csv")[2])
    config = write(tmp_path / "old-test.toml", blocks(PAGE, "toml")[0])
    options = ["--format", "json", "--config", config, "--as-of", "2026-04-01", "--observations", "-"]
    assert json.loads(run_expecting("replay", tmp_path / "in", *options).stdout)["reward"] == 1


@pytest.mark.parametrize(("format", "impression", "pool", "lines"), VENDORS)
def test_a_vendors_experiment_finds_its_winner(tmp_path, monkeypatch, format, impression, pool, lines):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shapes, "name_of", lambda event: event["name"])
    monkeypatch.setattr(shapes, "properties_of", lambda event: dict(event.get("properties", {})))
    events = []
    for visitor in range(2_000):
        who, line = {"visitor": f"v{visitor}", "time": f"2026-03-{1 + visitor % 9:02}T10:00:00.000Z"}, "ab"[visitor % 2]
        events.append({"type": "impression", "name": impression, "properties": {pool: "test", lines: line}, **who})
        if visitor % 20 in (0, 1, 3, 5):
            events.append({"type": "outcome", "name": "Report Saved", **who})
    write(tmp_path / "export/0.jsonl", shapes.as_lines(events, format.replace("posthog", "posthog export")))
    settings = tomllib.loads(blocks(PAGE, "toml")[1])
    settings["events"] |= {"impression": impression, "pool": pool, "lines": lines}
    write(tmp_path / "old-test.toml", "".join(f"{key} = {toml(table)}\n" for key, table in settings.items()))
    command = shlex.split(blocks(PAGE, "sh")[1].replace("posthog", format))[1:]
    printed = map(json.loads, run_expecting(*command, "--json").stdout.splitlines())
    (weights,) = (record for record in printed if record["kind"] == "weights")
    assert max(weights["lines"], key=lambda line: line["weight"])["id"] == "b"
    assert "held out" not in (tmp_path / "report.html").read_text()


def test_a_flag_that_a_server_reads_again_after_the_login_is_one_trial(tmp_path):
    def flag(variant):
        return "$feature_flag_called", {"$feature_flag": "test", "$feature_flag_response": variant}

    story = [
        ("a1", *flag("short")),
        ("u1", "$identify", {"$anon_distinct_id": "a1"}),
        ("u1", *flag("control")),
        ("u1", "Report Saved", {}),
    ]
    events = [
        {"distinct_id": who, "event": name, "properties": properties, "timestamp": f"2026-03-04T1{hour}:00:00Z"}
        for hour, (who, name, properties) in enumerate(story)
    ]
    export = write(tmp_path / "export.json", json.dumps(events))
    settings = write(tmp_path / "old-test.toml", blocks(PAGE, "toml")[1])
    options = ("--format", "posthog", "--config", settings, "--as-of", "2026-04-01", "--observations", "-")
    rows = map(json.loads, run_expecting("replay", export, *options).stdout.splitlines())
    assert [(row["lines"], row["reward"]) for row in rows] == [(["short"], 1)]
