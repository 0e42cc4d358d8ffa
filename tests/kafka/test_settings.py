"""Settings that change between restarts."""

from tests.kafka import judge


def test_a_new_measure_is_refused_until_the_pool_is_reset(rig):
    rig.create_sources()
    rig.feed(400)
    old = rig.start()
    rig.is_exact()
    for change in ({"window": "7d"}, {"reward": "count"}):
        rig.pools = {"landing": change}
        rig.start().fails(f"pools.landing: changing `{next(iter(change))}` .* `stream-app reset landing`")

    mistyped = rig.command("reset", "landng")
    assert (mistyped.returncode, mistyped.stderr) == (1, "Error: there is no pool 'landng'; did you mean 'landing'?\n")
    assert rig.command("reset", "landing").returncode == 0
    rig.until(lambda: rig.weights("landing")["observations"] == 0, "the pool to start afresh")

    # The old worker goes on closing windows as sums, beside the new one, until it adopts the new settings.
    with rig.under_load():
        rig.until(lambda: rig.weights("landing")["observations"], "observations under the old measure")
    rig.clock_passes(2)
    rig.start().ready()
    old.logs("generation 3 of the settings, which another worker published")
    rig.clock_passes()
    before = len(rig.traffic.events)
    rig.feed(600)
    counted = judge.observations_of(rig.traffic.events[before:], reward=len)["landing"]
    rig.learns(judge.observations_of(rig.traffic.events) | {"landing": counted})

    rig.pools = {}
    rig.start().fails("pools.landing: changing `reward`")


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
