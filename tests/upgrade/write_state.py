"""Run by release 0.1.0, in a copy of its tree: takes in the first half of some people's events, and stops."""

import json
import pickle
import random
import sys
from pathlib import Path

from people import CONFIG, DAY, people

from stream_app.runners.local.clock import Clock
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.journal import Journal, Posted
from stream_app.runners.local.state import State
from stream_app.settings.load import load_settings
from stream_app.stages.shard import Shard, decode_envelope
from tests.stages.simulation import Simulation


def serve(path, events, rng):
    """It is killed, so the log goes on past the checkpoint."""
    now = events[0]["time"]
    with Folder(path, create=True) as folder:
        state, clock = State(folder, 3), Clock(0, 0, lambda: now, lambda: now)
        journal = Journal(folder, state, load_settings(CONFIG).rules)
        for start in range(0, len(events), 20):
            now = events[start : start + 20][-1]["time"]
            journal.accept(
                [Posted([json.dumps(each).encode() for each in events[start : start + 20]], "native")], clock
            )
            if rng.random() < 0.5:
                journal.tick(clock)
            state.apply(journal.take())
            if now < events[-1]["time"] - DAY:
                folder.checkpoint(*state.checkpoint())
                state.saved()


def cluster(path, events, rng):
    """Every shard stops cleanly, each at its own place, so the logs hold records of every kind that nobody has read."""
    cluster = Simulation(rng, CONFIG, 2, 2)
    shards = {job[1:]: Shard(*job[1:], 2) for job in cluster.jobs if job[0] == cluster._shard}
    cluster.jobs = [job for job in cluster.jobs if job[1:] not in shards]
    for event in events:
        cluster.produce(event["time"], json.dumps(event).encode())
        cluster.run(6, fault_rate=0)
        for name, shard in shards.items():
            for record in cluster.logs[name][shard.offset :] if rng.random() < 0.03 else ():
                for delivery in shard.apply(shard.offset, decode_envelope(record)):
                    cluster._send(delivery)
    for name, shard in shards.items():
        cluster.changelogs[name] = {key: value for step in shard.checkpoint(clean=True) for key, value in step}
    kept = {name: getattr(cluster, name) for name in ("sources", "committed", "logs", "changelogs", "now")}
    path.write_bytes(pickle.dumps(kept))


if __name__ == "__main__":
    for kind, seed in (each.split("-") for each in sys.argv[2:]):
        events = people(int(seed))
        write = {"serve": serve, "cluster": cluster}[kind]
        write(Path(sys.argv[1], f"{kind}-{seed}"), events[: len(events) // 2], random.Random(seed))
