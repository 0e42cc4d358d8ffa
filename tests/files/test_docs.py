"""Runs the examples of docs/guides/files.md and docs/guides/vendors.md."""

import shlex
import tomllib

from stream_app.settings.load import load_settings
from tests.commands import run
from tests.files.commands import replay, write
from tests.manual import blocks


def test_the_commands_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "events.csv", blocks("files.md", "csv")[0])
    examples = blocks("files.md", "console")
    assert len(examples) == 2
    for example in examples:
        command, shown = example.removeprefix("$ stream-app ").split("\n", 1)
        assert run(*shlex.split(command)).output.split() == shown.split()


def test_the_vendors_settings_load():
    for block in blocks("vendors.md", "toml"):
        assert load_settings(tomllib.loads(block)).rules.events.outcomes


def test_the_example_of_other_json(tmp_path):
    settings, (events,) = (
        next(each for each in blocks("vendors.md", "toml") if "[events.json]" in each),
        blocks("vendors.md", "json"),
    )
    (row,) = replay(tmp_path, "-", "--format", "json", settings=settings, stdin=events).observations
    assert (row["pool"], row["lines"], row["reward"]) == ("landing", ["h2"], 1)
