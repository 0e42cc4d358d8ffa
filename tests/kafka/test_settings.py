"""Settings that change between restarts, and under running workers."""

import json
import random
import time
import tomllib

import pytest

from stream_app.times import DAY
from tests.kafka import judge


def open_windows(rig, pool):
    surveys = (record for key, record in rig.latest("status").items() if key.startswith("survey/"))
    return sum(survey["pools"].get(pool, {}).get("open", 0) for survey in surveys)


def test_no_slip_at_a_start_loses_anything(rig):
    rig.create_sources()
    lines = {line: {"text": line.upper()} for line in judge.LINES}
    rig.pools = right = {"landing": {"lines": lines}, "slow": {"window": "30d"}}
    rig.feed(400)
    production = rig.start()
    rig.is_exact()
    page = {"type": "impression", "time": int(time.time() * 1000) - 20 * DAY, "pool": "slow", "lines": ["a"]}
    rig.send(rig.impressions, [json.dumps(page | {"visitor": f"slow-{number}"}) for number in range(5)])
    rig.until(lambda: open_windows(rig, "slow") == 5, "the open windows")

    sources, rig.sources = rig.sources, [{"topic": f"{rig.prefix}-staging"}]
    rig.start().fails("sources: .*-impressions, .*-outcomes would no longer be read .* its own `kafka.prefix`")
    rig.sources, rig.pools = sources, right | {"landing": {"lines": lines, "reward": "count"}}
    rig.start().fails("pools.landing.reward: changing `reward` .* `stream-app reset landing --config FILE`")
    rig.pools = {"landing": {"lines": lines, "context": {"devcie": ["mobile"]}}, "slw": right["slow"]}
    typos = rig.start()
    typos.logs("The pool slow is no longer in the file")
    production.logs("under generation 2")
    typos.kill()
    production.kill()

    rig.pools = right
    assert rig.command("apply", rig.config()).returncode == 0
    restored = time.time() * 1000
    rig.start(rules=False)
    rig.until(lambda: rig.learned_up_to() > restored, "a round under the right settings")
    rig.clock_passes(2)
    assert rig.weights("landing")["lines"][0]["text"] == judge.LINES[0].upper()
    assert (open_windows(rig, "slow"), rig.weights("slow")["observations"]) == (5, 0)
    rig.learns(judge.observations_of(rig.traffic.events))
    assert tomllib.loads(rig.command("settings").stdout)["pools"] == right


def test_a_reset_takes_the_measure_of_its_file_at_once_and_without_one_permits_nothing_later(rig):
    rig.create_sources()
    rig.feed(400)
    rig.start()
    rig.is_exact()
    mistyped = rig.command("reset", "landng")
    assert (mistyped.returncode, mistyped.stderr) == (1, "Error: there is no pool 'landng'; did you mean 'landing'?\n")
    rig.pools = {"landing": {"reward": "count"}}
    assert rig.command("reset", "landing").returncode == 0
    rig.until(lambda: rig.weights("landing")["observations"] == 0, "the pool to start afresh")

    assert rig.command("reset", "landing", rules=False).returncode == 0
    before = len(rig.traffic.events)
    rig.feed(300)
    rig.until(lambda: rig.weights("landing")["observations"], "something for a start to lose")

    # The file of the last start is no change, although a later one has been applied. Nor is having no file.
    rig.pools = {}
    for worker in [rig.start(), rig.start(rules=False)]:
        worker.ready()
    rig.feed(300)
    counted = judge.observations_of(rig.traffic.events[before:], reward=len)["landing"]
    rig.learns(judge.observations_of(rig.traffic.events) | {"landing": counted})


def test_a_reset_a_removal_and_a_new_default_window_are_undone_whole_after_a_kill(rig):
    rig.create_sources()
    rig.feed(400)
    worker = rig.start()
    rig.is_exact()
    for command, pool in (("reset", "landing"), ("remove", "pricing")):
        assert rig.command(command, pool).returncode == 0
    rig.until(lambda: worker.request("/pools/pricing")[0] == 404, "the pool to go")
    rig.until(lambda: rig.weights("landing")["observations"] == 0, "the pool to start afresh")

    # Nobody declared these pools. A start may not wipe them, and one command deals with them all.
    junk = ("blog", "docs", "signup")
    rig.defaults["window"] = "7d"
    rig.start().fails("pools.blog.window: changing `window` starts it afresh.* `stream-app apply FILE`")
    assert rig.command("apply", rig.config(), "-y").returncode == 0
    rig.until(
        lambda: {(each["window_ms"], each["observations"]) for each in map(rig.weights, junk)} == {(7 * DAY, 0)},
        "the junk pools to start afresh",
    )
    rig.clock_passes(2)
    worker.kill()
    assert [rig.command("undo").returncode for _ in range(3)] == [0, 0, 0]
    rig.start(rules=False).ready()
    rig.feed(400)
    rig.is_exact()


def test_a_worker_that_is_slow_to_hear_of_a_new_line_rejects_none_of_its_impressions(rig):
    rig.create_sources()
    rig.pools = {"launch": {"lines": {"x": {}}}}
    rig.start(before="from stream_app.runners.kafka import worker\nworker._FOLLOW_SECONDS = 8").ready()
    rig.pools = {"launch": {"lines": {"x": {}, "y": {}}}}
    assert rig.command("apply", rig.config()).returncode == 0
    page = {"time": judge.LONG_AGO, "pool": "launch", "visitor": "v1", "lines": ["y"]}
    rig.send(rig.impressions, [json.dumps(page)])
    rig.until(lambda: rig.status("account").get("read"), "the impression")
    assert rig.status("account")["rejected"] == 0


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_random_edits_stale_restarts_kills_and_undos_leave_the_evidence_intact(rig):
    rng = random.Random(17)
    rig.create_sources()
    rig.pools = {"landing": {}}
    workers, files = [rig.start().ready(), rig.start().ready()], [rig.pools]

    def change(**action):
        body = json.dumps({"action": action}).encode()
        return rng.choice(workers).request("/settings/changes", body)

    def restart():
        workers.pop(0).kill()
        rig.pools = rng.choice([*files, {"landng": {}}, {"landing": {"half_life": f"{rng.randint(2, 99)}d"}}])
        files.append(rig.pools)
        workers.append(rig.start(rules=rng.random() < 0.7).ready())

    def reset_and_undo():
        version = json.loads(change(type="reset", pool="landing")[1])["version"]
        rig.clock_passes(2)
        assert change(type="undo", version=version)[0] == 200

    def edit():
        assert change(type="patch", patch={"pools": {"landing": {"holdout": rng.random()}}})[0] == 200
        if rng.random() < 0.5:
            assert change(type="undo")[0] == 200

    with rig.under_load():
        rig.until(lambda: rig.weights("landing")["observations"], "observations")
        for step in rng.sample([restart, reset_and_undo, edit] * 3, 9):
            step()
    # Those who came between a reset and its undoing are in the phase that was undone.
    expected = judge.observations_of(rig.traffic.events)
    rewards = [reward for *_, reward in expected.pop("landing")]
    rig.learns(expected)

    def phases():
        return [each for each in json.loads(workers[0].request("/results")[1])["phases"] if each["pool"] == "landing"]

    rig.until(lambda: sum(each["windows"] for each in phases()) >= len(rewards), "all of landing")
    totals = [sum(each[key] for each in phases()) for key in ("windows", "reward")]
    assert totals == pytest.approx([len(rewards), sum(rewards)])


def test_a_rolling_change_of_measure_under_load_never_mixes_rewards(rig):
    rig.create_sources()
    old = rig.start().ready()
    rig.pools = {"landing": {"reward": "any"}}
    with rig.under_load():
        rig.until(lambda: rig.weights("landing")["observations"], "observations under the old measure")
        assert rig.command("reset", "landing").returncode == 0
        rig.start().ready()
        rig.clock_passes(2)
        old.kill()
        rig.clock_passes(2)
    rig.learns({pool: each for pool, each in judge.observations_of(rig.traffic.events).items() if pool != "landing"})
    # Only rewards that are all 0 or 1 have this variance.
    weights = rig.weights("landing")
    assert 0 < weights["mean_reward"] < 1
    assert abs(weights["sd_reward"] ** 2 - weights["mean_reward"] * (1 - weights["mean_reward"])) < 1e-9


def test_what_can_apply_does_so_and_keeps_what_was_learned(rig):
    rig.create_sources()
    rig.feed(400)
    rig.start()
    rig.is_exact()
    later = f"{rig.prefix}-later"
    rig.broker.create_topic(later, 3)
    rig.sources.append({"topic": later})
    rig.pools = {
        "landing": {"lines": {line: {"text": line.upper()} for line in judge.LINES}},
        "pricing": {"context": {"device": [*judge.DEVICES, "tablet"]}},
        "docs": {"model": "adaptive"},
        "launch": {"lines": {"x": {}, "y": {}}},
    }
    rig.start().ready()
    impressions, others = rig.traffic.more(400)
    rig.send(later, others)
    rig.send(rig.impressions, impressions)
    expected = judge.observations_of(rig.traffic.events)
    docs = expected.pop("docs")
    rig.learns(expected)
    assert (rig.weights("docs")["model"], rig.weights("docs")["observations"]) == ("adaptive", len(docs))
    assert [line["id"] for line in rig.weights("launch")["lines"]] == ["x", "y"]


def test_a_source_cannot_be_one_of_our_own_topics(rig):
    rig.sources.append({"topic": rig.topic("rejected")})
    rig.start().fails(r"sources\[2\].topic: the workers write .* themselves")


def test_reset_needs_a_service_that_has_run(rig):
    done = rig.command("reset", "landing")
    assert done.returncode == 1
    assert "no worker has run under the prefix" in done.stderr
