"""A year of testing on a real `serve`, with the default `grace`, whose clocks the test moves on."""

import json

import pytest

from stream_app.times import DAY, HOUR, now_ms
from tests.commands import run_expecting
from tests.kafka.rig import toml
from tests.phases.programme import POOLS, Team, reported, settings
from tests.runners.local.process import Server
from tests.waiting import eventually

# Both clocks move together, so to the service the days really pass.
AHEAD = """
import mmap, time

with open({path!r}, "rb") as file:
    ahead = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
for name in ("time_ns", "monotonic_ns"):
    setattr(time, name, lambda real=getattr(time, name): real() + 1_000_000 * int.from_bytes(ahead[:8], "little"))
"""


def write_settings(path, document):
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in document.items()))


class Service:
    def __init__(self, home, document):
        self._home, self._ahead, self._file = home, 0, home / "ahead"
        self._file.write_bytes(bytes(8))
        (home / "sitecustomize.py").write_text(AHEAD.format(path=str(self._file)))
        write_settings(home / "settings.toml", document)
        self.archive = []
        self.server = Server(home, PYTHONPATH=str(home))

    @property
    def now(self):
        return now_ms() + self._ahead

    def wait(self, ms):
        self._ahead += ms
        with self._file.open("r+b") as file:
            file.write(self._ahead.to_bytes(8, "little"))

    def kill_and_start(self):
        self.server.kill()
        self.server = Server(self._home, PYTHONPATH=str(self._home))

    def post(self, events):
        self.archive += events
        self.server.post(events)

    def replayed(self):
        """By the manual's steps."""
        events, config, phases = (self._home / name for name in ("events.jsonl", "now.toml", "results.json"))
        events.write_text("\n".join(map(json.dumps, self.archive)))
        write_settings(config, self.server.get("/settings"))
        phases.write_text(json.dumps(self.server.get("/results")))
        options = "--config", config, "--phases", phases, "--as-of", self.now, "--json"
        return json.loads(run_expecting("replay", events, *options).stdout)

    def change(self, action):
        return self.server.get("/settings/changes", body={"action": action, "confirmed": True})["version"]

    def weights(self, pool):
        return self.server.get(f"/pools/{pool}")


def conclusions(results):
    return [
        (
            [(verdict["status"], verdict["lines"]) for verdict in each["verdicts"]],
            [each["lift"][key] for key in ("verdict", "holdout_observations")],
            round(each["lift"].get("difference", 0), 9),
        )
        for each in results["phases"]
    ]


@pytest.mark.parametrize("step_days", [15, pytest.param(1, marks=pytest.mark.soak)])
def test_each_phase_counts_what_an_independent_join_does(tmp_path, step_days):
    service, waiting = Service(tmp_path, settings(14 * DAY)), []
    team = Team(step_days, 14 * DAY, service.change, service.weights)

    def traffic(count):
        impressions, outcomes = team.visits(count, service.now)
        waiting.extend(outcomes)
        service.post(impressions)

    def days_pass(days):
        """Two at a time, so that every outcome comes within the grace."""
        for left in range(days, 0, -2):
            due = service.now + min(left, 2) * DAY
            service.wait(min(left, 2) * DAY)
            if arrived := [each for each in waiting if each["time"] <= due]:
                service.post(arrived)
            waiting[:] = [each for each in waiting if each["time"] > due]

    def slip(started, days=0, dies=False):
        traffic(20)
        days_pass(days)
        if dies:
            service.kill_and_start()
        team.undo(started)

    calendar = {
        45: lambda: slip(team.new_goal("landing", window_ms=14 * HOUR), days=5, dies=True),
        75: lambda: [team.ship(pool) for pool in POOLS],
        105: lambda: [team.next(pool) for pool in POOLS],
        120: service.kill_and_start,
        150: lambda: slip(team.reset("pricing")),
        195: lambda: (team.ship("landing"), team.new_goal("pricing", window_ms=7 * DAY, reward="count")),
        225: lambda: slip(team.next("landing"), days=2),
        240: lambda: (team.next("landing"), team.reset("signup"), service.kill_and_start()),
        300: lambda: slip(team.new_goal("signup", reward="count"), days=20, dies=True),
    }
    try:
        for day in range(0, 365, step_days):
            traffic(100)
            calendar.get(day, list)()
            days_pass(step_days)
        days_pass(30)
        books = team.books()
        eventually(lambda: service.wait(HOUR) or reported(service.server.get("/results")) == books, seconds=30)
    except AssertionError:
        assert reported(service.server.get("/results")) == team.books()
        raise
    else:
        live, again = service.server.get("/results"), service.replayed()
        assert reported(again) == books and conclusions(again) == conclusions(live)
        standing = [each for each in live["phases"] if not each["undone"]]
        assert [each["pool"] for each in standing] == sorted(3 * POOLS) and len(books) == 14
        watched = service.weights("landing")["watch"]["later"]["windows"]
        assert watched == books["landing", team.phase["landing"]][0]
    finally:
        service.server.kill()
