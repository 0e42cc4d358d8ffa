"""The size of kept trials, and the memory and time of exporting them: `python -m tests.benchmarks.trials [MILLIONS]`.

The trials have two slots, a context and ids, and are written straight into a data folder, a day's at a time.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from stream_app.runners.local.folder import TRIALS, Folder
from stream_app.runners.local.state import State
from stream_app.runners.local.trials import NewTrials
from stream_app.settings.rules import Rules
from stream_app.stages.observations import as_trials
from stream_app.stages.storage.table import Table
from stream_app.times import DAY, now_ms
from tests.commands import COMMAND
from tests.runners.local.process import Server

SLOTS = {"headline": {"lines": ["h1", "h2", "h3"]}, "proof": {"lines": ["p1", "p2"]}}
DAYS = 365


def a_day(random, count, day, with_ids):
    shares = np.append(random.dirichlet([5] * 3), random.dirichlet([5] * 2)).round(6).astype(np.float32)
    lines = np.column_stack([random.integers(3, size=count), random.integers(3, 5, size=count)]).astype(np.int8)
    columns = {
        "pool": np.zeros(count, np.int8),
        "time": day * DAY + random.integers(DAY, size=count),
        "lines": lines,
        "propensities": shares[lines],
        "context": random.integers(2, size=count, dtype=np.int8),
        "eligible": np.full(count, -1, np.int8),
        "holdout": random.random(count) < 0.05,
        "reward": (random.random(count) < 0.05).astype(float),
        "watch": np.zeros((count, 0)),
    }
    if with_ids:
        visitor, user = random.integers(2**64, size=(2, count), dtype=np.uint64)
        columns |= {"visitor": visitor, "user": user * (random.random(count) < 0.1)}
    names = {"pool": ("landing",), "lines": ("h1", "h2", "h3", "p1", "p2"), "eligible": ()}
    windows = Table(columns, names | {"context": ('{"device":"desktop"}', '{"device":"mobile"}')})
    return as_trials(windows, Rules({"pools": {"landing": {"slots": SLOTS}}}))


def fill(data, count, with_ids):
    """Returns the bytes that a trial takes."""
    random, today = np.random.default_rng(0), now_ms() // DAY
    with Folder(data) as folder:
        position, mark, _ = State(folder, 8).checkpoint()
        for day in range(today - DAYS, today):
            (new := NewTrials()).add(a_day(random, count // DAYS + 1, day, with_ids))
            folder.checkpoint(position, mark, {(TRIALS, key): each for key, each in new.chunks(day * DAY, 0).items()})
    return (data / "stream-app.sqlite").stat().st_size / count


def measured(*arguments):
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_maxrss / 1024:.0f} MiB, {usage.ru_utime + usage.ru_stime:.1f} s"


def peak_mib(process: psutil.Process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def from_files(count):
    with tempfile.TemporaryDirectory() as home:
        page = '{"type":"impression","time":%d,"pool":"landing","visitor":"v%d","lines":["h%d"],"propensities":[0.5]}\n'
        with (events := Path(home, "events.jsonl")).open("w") as file:
            file.writelines(page % (1_735_689_600_000 + at * DAYS * DAY // count, at, at % 2) for at in range(count))
        (config := Path(home, "s.toml")).write_text("[events]\nkeep_ids = true")
        cost = measured("export", "--trials", events, "--config", config, "-o", Path(home, "t.parquet"))
        print(f"from a file of events, with ids: {cost}")


def main(millions=10.0):
    from_files(int(millions * 1e6))
    for with_ids in (False, True):
        with tempfile.TemporaryDirectory() as home:
            with Server(home, f"[events]\nkeep_ids = {str(with_ids).lower()}") as server:
                server.stop()
            print(f"keep_ids {with_ids}: {fill(server.data, int(millions * 1e6), with_ids):.1f} bytes a trial")
            for output in (Path(home, "t.parquet"), Path(home, "t.csv")):
                cost = measured("export", "--trials", "--data", server.data, "-o", output)
                print(f"  from the folder to {output.name}, {output.stat().st_size / 1e6:.0f} MB: {cost}")
            with Server(home) as server:
                cost = measured("export", "--trials", "--url", server.url, "-o", Path(home, "t.parquet"))
                print(f"  from serve: {cost}; its processes peak at {list(map(peak_mib, server.processes()))} MiB")
            if with_ids:
                print(f"  forget: {measured('forget', '--data', server.data, '--user', 'ann')}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
