import numpy as np
import pytest

from stream_app.runners.cache import FileCache
from stream_app.stages.storage import store
from stream_app.stages.storage.runs import order_of_hashes, places_among
from stream_app.stages.storage.store import KeyRange, Store
from stream_app.stages.storage.table import NAMES, Layout, Table


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_files_are_found_as_a_scan_finds_them(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    for name, value in {"CHUNK_ROWS": 100, "CACHED_ROWS": 30, "_ROWS_PER_FENCE": int(rng.integers(1, 40))}.items():
        monkeypatch.setattr(store, name, value)
    kept = Store("test", Layout(key=np.uint64, number=np.int64, lines=NAMES))
    kept.cache = FileCache(tmp_path)
    # So few keys that one's rows often lie across several fences.
    keys = rng.integers(5, 10 + 20 * seed, 520).astype(np.uint64)
    rows = Table({"key": keys, "number": np.arange(520), "lines": np.zeros((520, 2), np.int8)}, {"lines": ("a",)})
    for start in range(0, 520, 50):
        kept.add(rows.take(slice(start, start + 50)))
    kept.tidy()
    assert kept.digests()
    alive = np.ones(520, bool)
    for _ in range(60):
        asked = np.unique(rng.integers(0, 15 + 20 * seed, 3).astype(np.uint64))
        between, found = kept.between(KeyRange(asked[0], asked[-1])), kept.find(asked)
        assert sorted(between.rows["number"]) == list((alive & (keys >= asked[0]) & (keys <= asked[-1])).nonzero()[0])
        assert sorted(found.rows["number"]) == list((alive & np.isin(keys, asked)).nonzero()[0])
        found.drop(dropped := rng.random(len(found.rows)) < 0.05)
        alive[found.rows["number"][dropped]] = False


@pytest.mark.parametrize("highest", [50, 2**64], ids=["alike but for their last bits", "spread out"])
def test_hashes_are_ordered_and_found_as_numpy_would(highest):
    rng = np.random.default_rng(0)
    hashes = rng.choice(rng.integers(0, highest, 300, dtype=np.uint64), 1_000)
    assert (order_of_hashes(hashes) == hashes.argsort(kind="stable")).all()
    rows, places = places_among(hashes, known := np.unique(hashes[:20]))
    assert rows.tolist() == np.isin(hashes, known).nonzero()[0].tolist()
    assert (known[places] == hashes[rows]).all()
