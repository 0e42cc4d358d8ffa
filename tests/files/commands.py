"""Writes files, and replays them in this process."""

import json

from tests.commands import run
from tests.events.story import AS_OF, STORY_SETTINGS


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def replay(folder, *arguments, settings=STORY_SETTINGS, stdin=None):
    """The result, with its observations by time as `observations`."""
    config = write(folder / "settings.toml", settings)
    result = run("replay", "--config", config, "--as-of", AS_OF, "--observations", "-", *arguments, stdin=stdin)
    result.observations = sorted(map(json.loads, result.stdout.splitlines()), key=lambda row: row["time"])
    return result
