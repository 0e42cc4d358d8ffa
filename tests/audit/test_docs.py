"""Runs the examples of docs/guides/trials.md."""

import random
import shlex

import pandas as pd

from tests.commands import run_expecting
from tests.manual import blocks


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
