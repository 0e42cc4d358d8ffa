import json
import time

from tests.phases.programme import POOLS, Team, reported, settings

WINDOW_MS = 2_000


def test_each_phase_counts_what_an_independent_join_does_while_workers_die(rig):
    rig.create_sources()
    document = settings(WINDOW_MS, publish_every="0.5s")
    # The broker's clock cannot be moved on, so under the default grace windows only settle. One pool's also close.
    document["pools"]["signup"] = document["pools"]["signup"] | {"grace": "2s"}
    rig.defaults, rig.pools = document["defaults"], document["pools"]
    rig.overall = document["overall"]
    workers = [rig.start(), rig.start()]
    for worker in workers:
        worker.ready()
    rig.until(lambda: all(rig.weights(pool).get("lines") for pool in POOLS), "the pools")

    def change(action):
        body = json.dumps({"action": action, "confirmed": True}).encode()
        status, answer = workers[0].request("/settings/changes", body)
        assert status == 200, answer
        return json.loads(answer)["version"]

    def traffic():
        """Times are whole milliseconds, and a record in the very one of a change may fall on either side."""
        time.sleep(0.05)
        impressions, outcomes = team.visits(60, int(time.time() * 1000))
        rig.send(rig.outcomes, [json.dumps(each).encode() for each in outcomes])
        rig.send(rig.impressions, [json.dumps(each).encode() for each in impressions])
        time.sleep(0.05)

    def replace_a_worker():
        workers.pop().kill()
        workers.append(rig.start())

    def slip(started):
        traffic()
        team.undo(started)

    team = Team(0, WINDOW_MS, change, rig.weights)
    for step in (
        lambda: rig.clock_passes(4),
        lambda: slip(team.new_goal("landing", window_ms=500)),
        lambda: [team.ship(pool) for pool in POOLS],
        # Its shards stand still meanwhile, so they read these impressions only after the changes that follow them.
        replace_a_worker,
        lambda: [team.next(pool) for pool in POOLS],
        lambda: slip(team.reset("pricing")),
        lambda: rig.clock_passes(4),
        lambda: (team.ship("landing"), team.new_goal("pricing", reward="count")),
        replace_a_worker,
        lambda: (team.next("landing"), team.reset("signup")),
    ):
        traffic()
        step()
    traffic()

    rig.clock_passes(6)
    books = team.books()
    books |= {key: (each[0], {}, each[2]) for key, each in books.items() if key[0] in ("landing", "pricing")}

    def served():
        return reported(json.loads(workers[0].request("/results")[1]))

    rig.until(lambda: served() == books, "the same counts")
    rig.clock_passes(2)
    assert served() == books and len(books) == 12
    assert reported(json.loads(rig.command("results", "--json").stdout)) == books
