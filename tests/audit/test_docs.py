"""Runs the examples of docs/guides/trials.md and docs/guides/audit.md."""

import random
import shlex

import pandas as pd
import pytest

from stream_app import Pipeline
from stream_app.client import Sampler
from stream_app.times import DAY
from tests.audit.loops import START
from tests.commands import run_expecting
from tests.manual import blocks
from tests.runners.local.stories import json_lines


def test_the_commands_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text(blocks("trials.md", "csv")[0])
    for example in blocks("trials.md", "console"):
        command, shown = example.removeprefix("$ stream-app ").split("\n", 1)
        assert run_expecting(*shlex.split(command)).stdout == shown


def test_the_examples_of_evaluate_find_two_lines_that_work_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, rows = random.Random(0), []
    for at in range(2_000):
        lines, context = [rng.choice(["h1", "h2"]), rng.choice(["b1", "b2"])], {"device": rng.choice(["mobile", "tv"])}
        reward = rng.random() < (0.5 if lines == ["h2", "b2"] else 0.2)
        rows.append({"time": at, "lines": lines, "propensities": [0.5, 0.5], "context": context, "reward": reward})
    pd.DataFrame(rows).to_parquet("trials.parquet")
    exec("\n".join(blocks("trials.md", "python")), found := {})
    assert 0 < found["together"].interval[0] < found["together"].mean < found["page"].mean > found["rule"].mean


SETTINGS = """
[events]
keep_ids = true
[pools.landing]
window = "1d"
grace = "0s"
context = { device = ["mobile", "desktop"] }
slots.headline = { lines = ["h1", "h2", "h3", "h4"], pick = PICK }
slots.button = { lines = ["b1", "b2"] }
"""


def steered_site(settings, rng):
    """Its events and its visitors' regions. Days are busy or quiet, and `h2` is better in the north alone."""
    pipeline, events, regions = Pipeline(settings), [], {}
    for day, count in enumerate([300, 1_500, 30, 20, 25, 1_200, 300, 500, 900]):
        sampler, today = Sampler(pipeline.snapshot("landing")), []
        for at in range(count):
            visitor, time = f"v{day}-{at}", START + day * DAY + rng.randrange(DAY - 1)
            regions[visitor] = rng.choice(["north", "south"])
            eligible = rng.choice([None, None, ["h1", "h2", "h3", "h4", "b1"], ["h1", "h2", "h3", "b1", "b2"]])
            page = sampler.draw(visitor, {"device": rng.choice(["mobile", "desktop"])}, eligible)
            today.append(page.impression(time))
            if rng.random() < 0.1 + 0.01 * day + 0.15 * ("h2" in page.lines and regions[visitor] == "north"):
                today.append({"type": "outcome", "time": time + 1, "visitor": visitor, "value": rng.uniform(5, 15)})
        pipeline.feed(today)
        pipeline.advance(START + (day + 1) * DAY)
        events += today
    # Windows stay open until the files show that their time has passed.
    return [*events, {"type": "outcome", "time": START + 12 * DAY, "visitor": "last"}], regions


@pytest.mark.parametrize("pick", [1, 2])
def test_the_audit_reproduces_a_verdicts_proof_with_no_import_of_ours(tmp_path, monkeypatch, pick):
    monkeypatch.chdir(tmp_path)
    (settings := tmp_path / "settings.toml").write_text(SETTINGS.replace("PICK", str(pick)))
    events, regions = steered_site(settings, random.Random(pick))
    (tmp_path / "events.jsonl").write_bytes(json_lines(events))
    pd.DataFrame({"visitor": list(regions), "region": list(regions.values())}).to_csv("crm.csv", index=False)
    for command, _, output in (line.partition(" > ") for line in blocks("audit.md", "sh")[0].splitlines()):
        printed = run_expecting(*shlex.split(command)[1:], "--config", settings).stdout
        (tmp_path / (output or "printed")).write_text(printed)
    script = "\n".join(blocks("audit.md", "python"))
    assert "stream_app" not in script
    exec(script, found := {})
    proof, by_region = found["proof"], found["by_region"].difference
    recorded = proof["difference"], proof["standard_error"], proof["ratio"]
    assert (found["difference"], found["error"], found["ratio"]) == pytest.approx(recorded, rel=1e-5)
    if pick == 1:
        assert proof["line"] == "h2" and by_region["north"] > 1 > abs(by_region["south"])
