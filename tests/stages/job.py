"""Short ways to write events, and a pipeline to read the answers from."""

from stream_app import Pipeline
from stream_app.times import DAY

T0 = 1_772_618_400_000


def impression(at=0, visitor="v1", lines=("a",), pool="landing", **more):
    return {"type": "impression", "time": T0 + at, "pool": pool, "visitor": visitor, "lines": lines, **more}


def outcome(at, **more):
    return {
        "type": "outcome",
        "time": T0 + at,
        **({} if more.keys() & {"user", "account"} else {"visitor": "v1"}),
        **more,
    }


def link(at, visitor="v1", user="u1"):
    return {"type": "link", "time": T0 + at, "visitor": visitor, "user": user}


def member(at, user="u1", account="t1"):
    return {"type": "link", "time": T0 + at, "user": user, "account": account}


class Job:
    def __init__(self, history=(), shards=3, **config):
        self.observed = []
        self.pipeline = Pipeline(config, on_observation=self.observed.append, shards=shards)
        self.pipeline.feed(history)

    def feed(self, *events):
        self.pipeline.feed(events)
        return self

    def until(self, at):
        self.pipeline.advance(T0 + at)
        return self

    def rewards(self, at=400 * DAY):
        self.until(at)
        return [row["reward"] for row in sorted(self.observed, key=lambda row: (row["time"], row["pool"]))]

    def entries(self):
        entries = self.pipeline.account()["entries"]
        return {(each["kind"], each["fate"], each["reason"]): each["count"] for each in entries}

    def pending(self, kind):
        return sum(each["pending"][kind] for each in self.pipeline.stages.surveys())
