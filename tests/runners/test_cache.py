import errno

import pytest

from stream_app import Pipeline
from stream_app.errors import StateError
from stream_app.runners.cache import own_folder
from stream_app.stages.storage import store
from stream_app.times import DAY
from tests.runners.local.stories import assert_alike, history
from tests.runners.local.test_folder import Run


def refuse(path, data):
    raise OSError(errno.ENOSPC, "No space left on device")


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
            path.unlink() if harm == "delete" else path.write_bytes(b"?" + path.read_bytes()[1:])
        if harm == "full":
            monkeypatch.setattr(type(tmp_path), "write_bytes", refuse)
        run.post(second)
        if harm in ("flip", "delete"):
            with pytest.raises(StateError, match="damaged or gone"):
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
    with own_folder(tmp_path) as again, own_folder(again / "lock" / "below a file") as none:
        assert (again, none) == (first, None)
    assert "All state is kept in memory" in caplog.text
