"""The pages that span the whole product. Each other page is run beside the tests of its subject."""

import os
import re
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import msgspec
import pytest

from stream_app import Pipeline
from stream_app.settings.events import EventSettings, Source
from stream_app.settings.http import HttpSettings
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import load_settings
from stream_app.settings.pool import Line, PoolSettings, Watch
from tests.commands import run
from tests.manual import blocks, page_text

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_first_pool(tmp_path):
    (tmp_path / "stream-app.toml").write_text(*blocks("first-pool.md", "toml"))
    (tmp_path / "simulate.py").write_text(*blocks("first-pool.md", "python"))
    variables = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"], "COLUMNS": "100"}
    for session in blocks("first-pool.md", "console"):
        command, shown = session.removeprefix("$ ").split("\n", 1)
        done = subprocess.run(command.split(), cwd=tmp_path, env=variables, capture_output=True, text=True, check=True)
        assert done.stdout.split() == shown.split()
    assert "Ship on Friday" in (tmp_path / "report.html").read_text()


def test_the_example_events_make_one_rewarded_observation():
    pipeline = Pipeline()
    pipeline.feed(map(msgspec.json.decode, blocks("events.md", "json")[0].splitlines()))
    pipeline.advance("2026-04-01")
    assert (pipeline.snapshot("landing")["observations"], pipeline.snapshot("landing")["mean_reward"]) == (1, 1)


def test_the_example_settings_load():
    assert load_settings(tomllib.loads(*blocks("settings.md", "toml"))).rules.pool("landing").reward == "active_days"


@pytest.mark.parametrize("section", [PoolSettings, Line, Watch, Source, EventSettings, KafkaSettings, HttpSettings])
def test_every_key_is_in_the_manual(section):
    manual = page_text("settings.md")
    assert [key for key in section.__struct_fields__ if not re.search(rf"[`.]{key}[`\]]", manual)] == []


def test_the_stated_defaults_are_the_real_ones():
    stated = re.findall(
        r"^\| `(\w+)` \| `(.*?)` \|",
        page_text("settings.md").partition("## Pools")[2].partition("## Events")[0],
        re.MULTILINE,
    )
    written = tomllib.loads("\n".join(f"{key} = {value}" for key, value in stated))
    assert len(written) > 10
    assert load_settings({"defaults": written}).rules.defaults == PoolSettings()


def test_the_readme_names_every_page_and_command():
    readme = (ROOT / "README.md").read_text()
    assert set(re.findall(r"^\| \[.*?\]\((.*?)\)", readme, re.MULTILINE)) == {
        page.relative_to(ROOT).as_posix() for page in PAGES[1:]
    }
    commands = re.findall(r"^  (\w+) ", run("--help").output.partition("Commands:")[2], re.MULTILINE)
    assert commands and [name for name in commands if not re.search(rf"`{name}`|stream-app {name}", readme)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
