"""Seeded history with sign-ups, and a way to compare what was learned from it."""

import json
import os
import random

import pytest

from stream_app.times import DAY, HOUR

START = 1_735_689_600_000  # 2025-01-01
CLOSED_BY = "2025-06-01"
POOLS = """
[pools.landing]
context = { device = ["mobile", "desktop"] }
slots.headline = { lines = ["h1", "h2", "h3"] }
slots.proof = { lines = ["p1", "p2"] }
"""


def settings(grace, more=""):
    return f'{more}\n[defaults]\ngrace = "{grace}"\npublish_every = "0.1s"\n{POOLS}'


def history(seed, visitors):
    """Each seed has people of its own, over the same 60 days."""
    rng, events = random.Random(seed), []
    for number in range(visitors):
        visitor, user, time = f"v{seed}-{number}", f"u{seed}-{number}", START + rng.randrange(60 * DAY)
        lines = [rng.choice(["h1", "h2", "h3"]), rng.choice(["p1", "p2"])]
        page = {"type": "impression", "visitor": visitor, "pool": rng.choice(["landing", "found"]), "lines": lines}
        page |= {"context": {"device": rng.choice(["mobile", "desktop"])}, "holdout": rng.random() < 0.05}
        events += [page | {"time": time + visit * HOUR} for visit in range(rng.choice([1, 1, 2]))]
        if rng.random() < (0.5 if "h2" in lines else 0.2):
            events.append({"type": "link", "time": time + HOUR, "visitor": visitor, "user": user})
            outcome = {"type": "outcome", "id": user, "time": time + rng.randrange(HOUR, 14 * DAY), "user": user}
            events += [outcome | {"value": rng.uniform(1, 5)}] * rng.choice([1, 1, 2])
    rng.shuffle(events)
    return events


def json_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def overwrite(path, offset, size):
    """As a failing disk would, which leaves the file's time as it was."""
    before = path.stat()
    with path.open("rb+") as file:
        os.pwrite(file.fileno(), bytes(~byte & 255 for byte in os.pread(file.fileno(), size, offset)), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def learned(snapshots):
    """Every number and name by its path, but for those that only say when a snapshot was made."""

    def leaves(value, path):
        if not isinstance(value, dict | list):
            yield path, value
            return
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{path}/{key}")

    timeless = {f"{each['pool']}/{each['kind']}": each | {"version": 0, "time": 0} for each in snapshots}
    return dict(leaves(timeless, ""))


def assert_alike(snapshots, expected):
    assert learned(snapshots) == {
        path: pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value
        for path, value in learned(expected).items()
    }
