import numpy as np

from stream_app.stages.learn import bundles
from stream_app.stages.learn.bundles import Bundles
from stream_app.stages.messages import Windows
from stream_app.stages.storage.table import Table


def windows(times, closed):
    return Windows(Table({"pool": np.arange(len(times)) % 2, "time": np.array(times)}, {"pool": ("a", "b")}), closed)


def given_up(found):
    return [(each.closed, each.rows["time"].tolist()) for each in found]


def test_windows_are_held_until_their_kind_has_enough_for_each_pool(monkeypatch):
    monkeypatch.setattr(bundles, "WINDOWS_A_POOL", 2)
    held = Bundles()
    assert given_up(held.add(1, windows([1, 2], closed=True))) == []
    assert given_up(held.add(2, windows([3, 4], closed=False))) == []
    assert given_up(held.add(3, windows([5, 6], closed=True))) == [(True, [1, 2, 5, 6])]
    assert given_up(held.rest()) == [(False, [3, 4])]
    assert given_up(held.rest()) == []


def test_held_windows_outlast_a_restart():
    held, restored, parts = Bundles(), Bundles(), {}
    for number, closed in enumerate([True, False, True]):
        list(held.add(number, windows([number, 9], closed)))
    restored.restore(held.save(parts), lambda name: parts[name]())
    assert given_up(restored.rest()) == [(False, [1, 9]), (True, [0, 9, 2, 9])]
