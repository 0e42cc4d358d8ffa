"""A data folder with its stages, a step at a time and on a clock that the test moves."""

import json

from stream_app.changes.proposal import Change, File, Patch
from stream_app.runners.local.clock import Clock
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.journal import Journal, Posted, propose_now
from stream_app.runners.local.state import State
from stream_app.settings.load import load_settings
from stream_app.times import DAY, now_ms


class Site:
    def __init__(self, path, file=None):
        self.path, self.now, self.visitors, self.folder = path, now_ms(), 0, None
        self.start(file)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.folder.__exit__()

    def start(self, file=None):
        """As after `kill -9`. If the file is refused, it is left running as it was."""
        if self.folder:
            self.folder.__exit__()
        self.folder = Folder(self.path, create=True)
        self.folder.database.execute("PRAGMA synchronous = OFF")
        self.state = State(self.folder, 2)
        self.journal = Journal(self.folder, self.state)
        self.history, self.clock = self.journal.history, Clock(0, 0, lambda: self.now, lambda: self.now)
        change = self.history.at_start(load_settings(file))
        return change and self.propose(change)

    def checkpoint(self):
        self.folder.checkpoint(*self.state.checkpoint())
        self.state.saved()

    def propose(self, change):
        return propose_now(self.journal, self.state, change, self.now)

    def do(self, action, **options):
        return self.propose(Change(action, **options))

    def apply(self, file, path="elsewhere.toml", overwrite=False, **options):
        return self.do(File(file, path, overwrite), **options)

    def edit(self, pool="landing", confirmed=False, **keys):
        return self.do(Patch({"pools": {pool: keys}}), confirmed=confirmed)

    def show(self, count=1, pool="landing", lines=("h1",), **more):
        """To new visitors. Returns the reasons for which any impression was rejected."""
        events = []
        for visitor in range(self.visitors, self.visitors + count):
            events.append({"type": "impression", "time": self.now, "pool": pool, "visitor": visitor, "lines": lines})
            events[-1] |= more
        self.visitors += count
        return self.post(events)

    def convert(self, visitors):
        self.post({"type": "outcome", "time": self.now, "visitor": visitor, "name": "saved"} for visitor in visitors)

    def post(self, events):
        [rejections] = self.journal.accept(
            [Posted([json.dumps(each).encode() for each in events], "native")], self.clock
        )
        self.state.apply(self.journal.take())
        return [verdict.reason for _, verdict in rejections]

    def wait(self, days=20):
        self.now += int(days * DAY) + 60_000
        self.journal.advance(self.clock)
        self.state.apply(self.journal.take())

    @property
    def settings(self):
        return self.history.latest.declared

    def weights(self, pool="landing"):
        return self.state.stages.snapshot(pool, "weights")

    def observations(self, pool="landing"):
        return self.weights(pool)["observations"]


def file(defaults=None, **landing):
    """A new document each time."""
    lines = {"h1": {"text": "Reports, done"}, "h2": {"text": "Ship on Friday"}, "h3": {"retired": True}}
    pool = {"slots": {"headline": {"lines": ["h1", "h2", "h3"]}}, "lines": lines, "context": {"device": ["mobile"]}}
    return {"defaults": {"grace": "1h", **(defaults or {})}, "pools": {"landing": pool | landing}}
