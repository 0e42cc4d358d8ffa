"""The files that hold a worker's large state. Losing them loses nothing."""

from tests.runners.local.stories import overwrite

SMALL_CHUNKS = "from stream_app.stages.storage import store; store.CACHED_ROWS = 8\n"
BOOKMARKS_AT_ONCE = "from stream_app.runners.kafka import stage_runner; stage_runner._BOOKMARK_SECONDS = 0\n"
COUNTS_WHAT_IT_FETCHES = """
from stream_app.runners.kafka import saved_state
fetch = saved_state.catch_up
def telling(cluster, position):
    print("Fetching", *position.items(), flush=True)
    return fetch(cluster, position)
saved_state.catch_up = telling
"""
FULL_DISK = """
import errno, pathlib
def refuse(path, data):
    raise OSError(errno.ENOSPC, "No space left on device")
pathlib.Path.write_bytes = refuse
"""


def chunks(rig):
    return sorted((rig.folder / "cache").glob("*/0/join-*/*.chunk"))


def with_open_windows(rig):
    rig.create_sources()
    rig.defaults["grace"] = "1h"
    worker = rig.start(before=SMALL_CHUNKS + BOOKMARKS_AT_ONCE).ready()
    rig.feed(300)
    rig.until(lambda: len(list((rig.folder / "cache").glob("*/0/join-*/bookmark"))) == 3, "the bookmarks")
    rig.defaults["grace"] = "1s"
    return worker


def test_a_restart_reads_only_what_its_cache_lacks_and_mends_a_damaged_one(rig):
    with_open_windows(rig).stop()
    damaged = max(chunks(rig), key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    worker = rig.start(before=SMALL_CHUNKS + COUNTS_WHAT_IT_FETCHES).ready()
    assert worker.log.count("is of no use") == 1
    assert f"The cache of {damaged.parent.name} is of no use" in worker.log
    assert sum(".join-state" in line and line.endswith(", 0)") for line in worker.log.splitlines()) == 1
    rig.is_exact()


def test_a_cache_that_is_damaged_under_a_worker_or_is_full_stops_it_and_loses_nothing(rig):
    worker = with_open_windows(rig)
    for path in chunks(rig):
        overwrite(path, path.stat().st_size // 2, 1)
    rig.feed()
    worker.fails("cached file .* is damaged or gone")
    rig.start(before=SMALL_CHUNKS + FULL_DISK).fails("cannot write to the cache .*No space left")
    rig.start(before=SMALL_CHUNKS)
    rig.is_exact()
