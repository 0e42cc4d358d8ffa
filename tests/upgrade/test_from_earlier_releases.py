"""State that earlier releases really wrote, with open windows, links and waiting outcomes, goes on whole."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stream_app import Pipeline
from stream_app.runners.local.backup import back_up
from stream_app.stages.messages import BOOKKEEPER
from stream_app.stages.storage import wire
from tests.runners.local.test_folder import Run
from tests.stages.simulation import Simulation
from tests.upgrade.people import CONFIG, DAY, START, people

FATES = ("read", "used", "repeat", "duplicate", "unmatched", "pending")
END = START + 40 * DAY
SERVE_SEEDS, CLUSTER_SEEDS = range(2), range(5)


@pytest.fixture(scope="module", params=["first", "second", "first second"])
def written(request, tmp_path_factory):
    """With the first half of the events, which one release took in, or one after the other."""
    folder, releases = tmp_path_factory.mktemp("written"), request.param.split()
    wanted = [*(f"serve-{seed}" for seed in SERVE_SEEDS), *(f"cluster-{seed}" for seed in CLUSTER_SEEDS)]
    for release, quarters in zip(releases, ["02"] if len(releases) == 1 else ["01", "12"], strict=True):
        command = [sys.executable, Path(__file__).with_name("write_state.py"), folder, *quarters, *wanted]
        tree = request.getfixturevalue(f"{release}_release")
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tree)}, check=True)
    return folder


def assert_as_if_never_upgraded(events, account, weights):
    expected = Pipeline(CONFIG)
    expected.feed(events)
    expected.advance(END)
    assert {fate: account(fate) for fate in FATES} == {fate: expected.account()[fate] for fate in FATES}
    for pool in CONFIG["pools"]:
        ours, right = weights(pool), expected.snapshot(pool)
        assert (ours["observations"], ours["settling"], ours["phase"]) == (right["observations"], 0, 1)
        assert ours["mean_reward"] == pytest.approx(right["mean_reward"], abs=1e-12)
        for key in ("shown", "weight"):
            assert [line[key] for line in ours["lines"]] == pytest.approx([line[key] for line in right["lines"]])


@pytest.mark.parametrize("seed", SERVE_SEEDS)
@pytest.mark.parametrize("copy", [shutil.copytree, back_up])
def test_a_serve_folder_or_its_backup(written, tmp_path, seed, copy):
    copy(written / f"serve-{seed}", folder := tmp_path / "data")
    events = people(seed)
    later = events[len(events) // 2 :]
    now = later[0]["time"]
    # It is killed before its first checkpoint, twice, and later at random.
    for start in range(0, len(later), 100):
        with Run(folder, now) as run:
            run.time = now = later[start : start + 100][-1]["time"]
            run.post(later[start : start + 100])
            if start:
                run.tick()
            if start > 100 and (seed + start // 100) % 2:
                run.checkpoint()
    with Run(folder, now) as run:
        run.tick(END - now)
        stages = run.state.stages
    assert_as_if_never_upgraded(events, stages.account().get, lambda pool: stages.snapshot(pool, "weights"))


@pytest.mark.parametrize("seed", CLUSTER_SEEDS)
def test_a_cluster_whose_workers_crash_all_through_the_upgrade(written, seed):
    cluster, events = Simulation(random.Random(seed), CONFIG, 2, 2), people(seed)
    vars(cluster).update(pickle.loads((written / f"cluster-{seed}").read_bytes()))
    assert all(log[0][0] < wire.FORMAT for (stage, _), log in cluster.logs.items() if stage != "observations")
    cluster.run(300, fault_rate=0.1)
    for event in events[len(events) // 2 :]:
        cluster.produce(event["time"], json.dumps(event).encode())
        cluster.run(10, fault_rate=0.005)
    cluster.now = END
    cluster.finish()

    def weights(pool):
        return next(filter(None, (learn.snapshot(pool, "weights") for learn in cluster.stages("learn"))))

    account = cluster.stages(BOOKKEEPER)[0].record()
    assert_as_if_never_upgraded(events, lambda fate: getattr(account, fate), weights)
    assert len(list(cluster.observations())) == sum(weights(pool)["observations"] for pool in CONFIG["pools"])
