"""Runs the examples of docs/files.md and docs/vendors.md."""

import re
import shlex
import tomllib

from stream_app.settings.events import EventSettings
from stream_app.settings.load import load_settings
from tests.commands import run
from tests.files.commands import replay, write
from tests.manual import blocks, page_text


def test_the_commands_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "events.csv", blocks("files.md", "csv")[0])
    examples = blocks("files.md", "console")
    assert len(examples) == 2
    for example in examples:
        command, shown = example.removeprefix("$ stream-app ").split("\n", 1)
        assert run(*shlex.split(command)).output.split() == shown.split()


def test_the_vendors_settings_load_and_each_key_is_described():
    for block in blocks("vendors.md", "toml"):
        assert load_settings(tomllib.loads(block)).rules.events.outcomes
    described = re.findall(r"^\| `(\w+)` \|", page_text("vendors.md"), re.M)
    assert set(described) == set(EventSettings.__struct_fields__) - {"json", "link_ttl", "ignore_users"}


def test_the_example_of_other_json(tmp_path):
    settings, (events,) = blocks("vendors.md", "toml")[-1], blocks("vendors.md", "json")
    (row,) = replay(tmp_path, "-", "--format", "json", settings=settings, stdin=events).observations
    assert (row["pool"], row["lines"], row["reward"]) == ("landing", ["h2"], 1)
