import errno
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from stream_app import Pipeline
from stream_app.errors import StateError
from stream_app.runners.cache import SCRATCH, CacheError, FileCache, own_folder
from stream_app.stages.storage import store, wire
from stream_app.stages.storage.table import Table
from stream_app.times import DAY
from tests.runners.local.stories import assert_alike, history, overwrite
from tests.runners.local.test_folder import Run


def refuse(path, data):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_no_run_of_rows_is_read_from_a_damaged_block(tmp_path):
    cache, keys = FileCache(tmp_path / "shard"), np.random.default_rng(0).integers(2**63, size=20_000, dtype=np.uint64)
    digest = cache.keep(wire.encode_chunk(Table({"key": keys})))
    overwrite(next(tmp_path.rglob("*.chunk")), 80_000, 1)
    refused = []
    for start in range(0, len(keys), 77):
        try:
            assert cache.rows(digest, run := slice(start, start + 77))["key"].tolist() == keys[run].tolist()
        except CacheError:
            refused.append(start)
    assert min(refused) < 10_000 < max(refused) + 77 < min(refused) + 1_300


@pytest.mark.parametrize("harm", ["none", "flip", "delete", "full"])
def test_serve_learns_the_same_whatever_happens_to_its_cache(tmp_path, monkeypatch, harm):
    monkeypatch.setattr(store, "CACHED_ROWS", 8)
    first, second = history(0, 300), history(1, 300)
    with Run(tmp_path, uses_cache=True) as run:
        run.post(first)
        run.tick()
        run.checkpoint()
        chunks = list(tmp_path.glob("cache/join-*/*.chunk"))
        assert len(chunks) >= 3
        for path in chunks if harm in ("flip", "delete") else ():
            path.unlink() if harm == "delete" else overwrite(path, path.stat().st_size - 1, 1)
        if harm == "full":
            monkeypatch.setattr(type(tmp_path), "write_bytes", refuse)
        run.post(second)
        with pytest.raises(StateError, match="damaged or gone") if harm == "flip" else nullcontext():
            run.tick(DAY)
    with Run(tmp_path, run.time + DAY, uses_cache=True) as run:
        run.tick(4 * DAY)
        run.checkpoint()
    expected = Pipeline()
    expected.feed(first + second)
    expected.advance(run.time)
    assert_alike(run.state.stages.snapshots(), expected.stages.snapshots())
    assert not any(path.exists() for path in chunks)


def test_workers_share_a_cache_and_do_without_one_that_cannot_be_made(tmp_path, caplog):
    with own_folder(tmp_path) as first, own_folder(tmp_path) as second:
        assert (first.name, second.name) == ("0", "1")
        left_by_a_kill = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=first))
    with own_folder(tmp_path) as again, own_folder(again / "lock" / "below a file") as none:
        assert not left_by_a_kill.exists()
        assert (again, none) == (first, None)
    assert "All state is kept in memory" in caplog.text
