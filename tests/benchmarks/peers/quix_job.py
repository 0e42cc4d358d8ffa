"""The job in Quix Streams. Arguments: bootstrap, name, prefix.

This does less than the job: windows never close, and only each pool's count and mean are learned.
"""

import os
import sys
from datetime import datetime

from quixstreams import Application

WINDOW = 14 * 86_400
bootstrap, name, prefix = sys.argv[1:]
app = Application(bootstrap, consumer_group=prefix, auto_offset_reset="earliest", commit_interval=1,
                  state_dir=os.environ["TMPDIR"], loglevel="WARNING")  # fmt: skip


def join(event, state):
    time, window = datetime.fromisoformat(event["time"]).timestamp(), state.get("window")
    if event["type"] == "impression" and window is None:
        state.set("window", {"time": time, "pool": event["pool"], "lines": event["lines"], "ids": []})
        return {"pool": event["pool"], "lines": event["lines"], "count": 1, "reward": 0}
    if event["type"] == "outcome" and window and time < window["time"] + WINDOW and event["id"] not in window["ids"]:
        state.set("window", {**window, "ids": [*window["ids"], event["id"]]})
        return {"pool": window["pool"], "lines": window["lines"], "count": 0, "reward": event["value"]}
    return None


def learn(change, state):
    count, reward = state.get("sums", (0, 0))
    count, reward = count + change["count"], reward + change["reward"]
    state.set("sums", (count, reward))
    return {"kind": "weights", "pool": change["pool"], "observations": count, "mean_reward": reward / max(count, 1)}


events = app.dataframe(app.topic(f"{name}.impressions")).concat(app.dataframe(app.topic(f"{name}.outcomes")))
changes = events.apply(join, stateful=True).filter(bool).group_by("pool")
changes.apply(learn, stateful=True).to_topic(app.topic(f"{prefix}.snapshots"))
app.run()
