"""What 0.2.0 had set aside by a reset, a new goal or a removal can still be brought back."""

import os
import shutil
import subprocess
import sys

import pytest

from stream_app.changes.proposal import Undo
from stream_app.runners.local.backup import back_up
from stream_app.times import DAY
from tests.changes.site import Site

POOLS = ("reset", "new-goal", "removed")
# Each pool has 5 closed windows and 3 open ones when its change is made, and then gets 2 more visitors.
WRITE = """
import sys
from pathlib import Path

from stream_app.changes.proposal import Remove, Reset
from tests.changes.site import Site

pools = ("reset", "new-goal", "removed")
with Site(Path(sys.argv[1]), {"defaults": {"grace": "1h", "window": "2d"}, "pools": dict.fromkeys(pools, {})}) as site:
    for count, days in ((5, 3), (3, 0)):
        for pool in pools:
            site.show(count, pool)
        site.wait(days)
    site.do(Reset("reset"))
    site.edit("new-goal", confirmed=True, reward="any")
    if sys.argv[2] == "log":
        site.checkpoint()
    site.do(Remove("removed"))
    for pool in pools:
        site.show(2, pool)
    site.wait(0)
    if sys.argv[2] == "checkpoint":
        site.checkpoint()
"""


def run_in(tree, script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(tree)}
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tree, env=environment, check=True)


@pytest.fixture(scope="module", params=["checkpoint", "log"])
def written(request, tmp_path_factory, second_release):
    folder = tmp_path_factory.mktemp("set-aside") / "data"
    run_in(second_release, WRITE, folder, request.param)
    return folder


@pytest.fixture(params=[shutil.copytree, back_up])
def site(request, written, tmp_path):
    request.param(written, tmp_path / "data")
    with Site(tmp_path / "data") as site:
        site.now += 3 * DAY + DAY // 24
        site.visitors = 100
        site.checkpoint()
        site.start()
        yield site


def phases(site):
    return {each.pool: (each.phase, each.windows) for each in site.state.stages.results().phases}


def test_each_pool_opens_in_phase_1_with_its_salt_and_its_open_windows(site):
    site.wait(3)
    assert phases(site) == {"reset": (1, 5), "new-goal": (1, 5)}
    assert [site.weights(pool)["salt"] for pool in POOLS[:2]] == [2, 3]
    site.visitors = 15
    site.show(3, "reset")
    site.wait(3)
    assert site.observations("reset") == 5, "those who were tried are remembered"


def test_each_change_can_be_undone_and_loses_no_window(site):
    assert not any(site.do(Undo()).losses for _ in POOLS)
    site.start()
    site.wait(3)
    assert phases(site) == {"reset": (1, 10), "new-goal": (1, 10), "removed": (1, 8)}
    site.visitors = 0
    site.show(5, "reset")
    site.wait(3)
    assert site.observations("reset") == 10, "those who were tried before the reset are remembered"


CHANGE_CONTROL = """
import sys
from pathlib import Path

from tests.changes.site import Site

with Site(Path(sys.argv[1]), {"defaults": {"grace": "1h", "window": "1d"}, "pools": {"landing": {}}}) as site:
    for count, control in ((1, "a"), (10, "b"), (100, "a")):
        site.edit(control=[control])
        site.wait(2)
        site.show(count, lines=[control], holdout=True)
        site.wait(2)
    site.checkpoint()
    assert site.weights()["lift"]["holdout_observations"] == 101
"""


def test_the_lift_still_leaves_out_the_days_of_another_control(tmp_path, second_release):
    run_in(second_release, CHANGE_CONTROL, tmp_path)
    with Site(tmp_path) as site:
        assert (site.observations(), site.weights()["lift"]["holdout_observations"]) == (111, 101)
