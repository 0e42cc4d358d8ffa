"""Run by an earlier release, in a copy of its tree: takes in a part of some people's events, and stops."""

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
from stream_app.stages import shard as shards_module
from stream_app.stages import wire
from stream_app.stages.shard import Shard
from tests.stages.simulation import Simulation

if wire.FORMAT == 1:
    decode_envelope = shards_module.decode_envelope
else:
    from stream_app.stages.migration import decode_envelope

    from stream_app.stages.generations import first_generation


def serve(path, events, rng):
    """It is killed, so the log goes on past the checkpoint."""
    now = events[0]["time"]
    with Folder(path, create=True) as folder:
        state, clock = State(folder, 3), Clock(0, 0, lambda: now, lambda: now)
        rules = load_settings(CONFIG).rules
        journal = Journal(folder, state, rules) if wire.FORMAT == 1 else Journal(folder, state)
        if not state.mark.generation and wire.FORMAT > 1:
            journal.announce(first_generation(rules, now))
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
    cluster, eagerness = Simulation(rng, CONFIG, 2, 2), 0.03 if wire.FORMAT == 1 else 0.2
    shards = {job[1:]: Shard(*job[1:], 2) for job in cluster.jobs if job[0] == cluster._shard}
    if path.exists():
        vars(cluster).update(pickle.loads(path.read_bytes()))
        cluster.owners = {job: cluster._start(job) for job in cluster.jobs}
        for name, shard in shards.items():
            shard.restore(cluster.changelogs[name])
    cluster.jobs = [job for job in cluster.jobs if job[1:] not in shards]
    for event in events:
        cluster.produce(event["time"], json.dumps(event).encode())
        cluster.run(6, fault_rate=0)
        for name, shard in shards.items():
            for record in cluster.logs[name][shard.offset :] if rng.random() < eagerness else ():
                for delivery in shard.apply(shard.offset, decode_envelope(record)):
                    cluster._send(delivery)
    for name, shard in shards.items():
        written = {key: value for step in shard.checkpoint(clean=True) for key, value in step}
        cluster.changelogs[name] = {key: value for key, value in (cluster.changelogs[name] | written).items() if value}
    kept = {name: getattr(cluster, name) for name in ("sources", "committed", "logs", "changelogs", "now")}
    path.write_bytes(pickle.dumps(kept))


if __name__ == "__main__":
    folder, first, last, *wanted = sys.argv[1:]
    for kind, seed in (each.split("-") for each in wanted):
        events = people(int(seed))
        start, stop = (len(events) * int(quarter) // 4 for quarter in (first, last))
        write = {"serve": serve, "cluster": cluster}[kind]
        write(Path(folder, f"{kind}-{seed}"), events[start:stop], random.Random(seed))
