import pytest

from stream_app import migration
from stream_app.errors import StateError
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.messages import Envelope, Watermark
from stream_app.stages.shard import Shard
from stream_app.stages.storage import checkpoints

GENERATION = first_generation(load_settings({"pools": {"landing": {}}}).rules, 0)


def save(shard, stored, steps=3, clean=False):
    for _, step in zip(range(steps), shard.checkpoint(clean), strict=False):
        for key, value in step:
            stored.pop(key) if value is None else stored.update({key: value})
    return stored


def started():
    shard = Shard("learn", 0, 1)
    list(shard.apply(0, Envelope(GENERATION)))
    return shard


def restored(stored, shards=1):
    shard = Shard("learn", 0, shards)
    shard.restore(stored)
    return shard


@pytest.mark.parametrize(("steps", "offset"), [(0, 1), (1, 1), (2, 2), (3, 2)])
def test_a_checkpoint_counts_once_its_manifest_is_written(steps, offset):
    shard = started()
    stored = save(shard, {})
    list(shard.apply(1, Envelope(Watermark(5, 1))))
    shard = restored(save(shard, stored, steps))
    assert (shard.offset, shard.stage.pools) == (offset, ["landing"])


def test_old_checkpoints_are_deleted():
    shard = started()
    keys = len(stored := save(shard, {}))
    for offset in range(1, 5):
        list(shard.apply(offset, Envelope(Watermark(offset, 1))))
        shard = restored(save(shard, stored))
    assert len(stored) == keys


def test_any_missing_or_altered_part_stops_the_restore():
    stored = save(started(), {})
    for key, value in stored.items():
        with pytest.raises(StateError, match="damaged"):
            restored(stored | {key: value[:-1]})
        if "manifest" not in key:
            with pytest.raises(StateError, match="missing"):
                restored({other: stored[other] for other in stored if other != key})


def test_a_newer_format_is_refused():
    stored = {key: b"\x04" + value[1:] for key, value in save(started(), {}).items()}
    with pytest.raises(StateError, match="upgrade stream-app"):
        restored(stored)
    with pytest.raises(StateError, match="upgrade stream-app"):
        migration.apply(started(), 1, b"\x04")


def test_a_log_with_a_hole_is_refused():
    with pytest.raises(StateError, match="needs record 1 of its log"):
        list(started().apply(7, Envelope(Watermark(5, 1))))


def test_the_shard_count_is_fixed():
    with pytest.raises(StateError, match=r"kafka\.shards was 1"):
        restored(save(started(), {}), shards=2)


def test_new_logic_needs_a_clean_stop(monkeypatch):
    crashed, stopped = save(started(), {}), save(started(), {}, clean=True)
    monkeypatch.setattr(checkpoints, "LOGIC", checkpoints.LOGIC + 1)
    with pytest.raises(StateError, match="did not stop cleanly"):
        restored(crashed)
    assert restored(stopped).unsaved
