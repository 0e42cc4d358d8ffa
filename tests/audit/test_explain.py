import json
import random

import pytest

from stream_app import Pipeline, hash_id
from stream_app.audit.explaining import explain
from stream_app.stages.ids import one_person
from stream_app.times import DAY, HOUR, now_ms, parse_time
from tests.commands import run_expecting
from tests.erasing import ANN, BOB, events_of
from tests.runners.local.stories import START, json_lines
from tests.waiting import eventually
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, WRITE_KEY, call, serving_folder

SETTINGS = """
[events]
ignore_users = ["sam"]
[pools.landing]
outcomes = ["paid"]
after = "1h"
watch.tickets = { outcomes = ["ticket"] }
slots.headline = { lines = ["h1", "h2"] }
slots.button = { lines = ["b1", "b2"] }
"""
BOT = "Googlebot/2.1 (+http://www.google.com/bot.html)"


def page(time, visitor, *lines, **more):
    return {"type": "impression", "time": f"2026-{time}", "pool": "landing", "visitor": visitor, "lines": lines, **more}


def outcome(time, name="paid", **more):
    return {"type": "outcome", "time": f"2026-{time}", "name": name, "user": "ann", **more}


# In the order of time, each with whether it counts and a part of the reason.
STORY = [
    (outcome("03-03"), False, "before their trial"),
    (page("03-04T10:00", "phone", "h2"), True, "it is the trial"),
    (outcome("03-04T10:30", user=None, visitor="phone"), False, "within the first 1h"),
    (page("03-04T11:00", "phone", "b1", user="ann"), True, "it adds b1"),
    (page("03-05", "laptop", "h1", "b2", user="ann"), False, "repeats the trial of 2026-03-04T10:00"),
    (outcome("03-06", id="o1", value=30), True, "it counts"),
    (outcome("03-07", id="o1", value=30), False, "same id"),
    (outcome("03-08", "ticket"), False, "only for a watched metric"),
    (outcome("03-09", "clicked"), False, "the goal counts only paid"),
    (outcome("03-10", pool="pricing"), False, "for the pool pricing alone"),
    (outcome("03-11", user=None, visitor="laptop", value=12), True, "it counts"),
    (outcome("03-12", user=None, visitor="tablet"), False, "not linked"),
    (outcome("03-19"), False, "had ended at 2026-03-18T10:00"),
    (page("04-20", "tablet", "h1", user="ann"), False, "`revisit`"),
]
OTHERS = [
    page("03-02", "phone", "h1", user_agent=BOT),
    page("03-02", "laptop", "h9"),
    outcome("03-02", value="a lot"),
    page("03-04", "other", "h1"),
    page("03-04", "desk", "h1", user="sam"),
    {"type": "impression", "time": "2026-05-30", "pool": "landing", "user": "cy", "lines": ["h1"]},
]


@pytest.fixture
def told(tmp_path):
    (tmp_path / "events.jsonl").write_bytes(json_lines([event for event, *_ in reversed(STORY)] + OTHERS))
    (tmp_path / "s.toml").write_text(SETTINGS)
    command = "explain", tmp_path / "events.jsonl", "--config", tmp_path / "s.toml", "--as-of", "2026-06-01"
    return lambda *whom: run_expecting(*command, *whom).stdout


@pytest.mark.parametrize("whom", [("--user", "ann"), ("--visitor", "laptop"), ("--visitor", hash_id("phone"))])
def test_files_tell_what_became_of_each_event_and_why(told, whom):
    explanation = json.loads(told(*whom, "--json"))
    (story,) = explanation["pools"]
    for event, (_, counts, why) in zip(story["events"], STORY, strict=True):
        assert event["counts"] == counts and why in event["why"], event
    (window,) = story["windows"]
    assert (window["state"], window["trial"]["lines"], window["trial"]["reward"]) == ("closed", ["h2", "b1"], 42)
    assert set(explanation["ids"]["visitors"]) == set(map(hash_id, ["phone", "laptop", "tablet"]))
    assert [event["why"].partition(":")[0] for event in explanation["left_out"]] == ["excluded", "rejected", "rejected"]


def test_the_text_has_the_files_own_ids(told):
    text = told("--user", "ann")
    assert "+ 2026-03-04T10:00:00.000Z impression h2 (phone): it is the trial" in text and "hash:" not in text
    assert "closed: h2 b1 earned 42, tickets 1" in text and "events.jsonl:15" in text
    assert "excluded: staff" in told("--visitor", "desk")
    assert "open: h1" in (text := told("--user", "cy")) and "(cy): it is the trial" in text and "Links" not in text
    assert "No event has this id" in told("--user", "nobody")


@pytest.mark.parametrize("unit", ["person", "account"])
def test_it_finds_the_trials_that_the_whole_join_does_and_its_counted_outcomes_add_up_to_them(unit):
    rng, events = random.Random(7), []
    for _ in range(900):
        ids = {"visitor": f"v{rng.randrange(150)}"}
        if rng.random() < 0.15:
            user = rng.randrange(60)
            ids = rng.choice([ids, {}]) | {"user": f"u{user}", "account": f"a{user // 2}"}
        shown = {"type": "impression", "pool": rng.choice("ab"), "lines": [rng.choice("xy")]}
        earned = {"type": "outcome", "value": rng.randrange(1, 9), "id": rng.choice([None, None, "again"])}
        events.append(rng.choice([shown, earned]) | ids | {"time": START + rng.randrange(60 * DAY)})
    config = {
        "events": {"keep_ids": True},
        "defaults": {"revisit": "10d", **({"unit": unit} if unit == "account" else {})},
    }
    trials = []
    pipeline = Pipeline(config, on_observation=trials.append, shards=3)
    pipeline.feed(events)
    pipeline.account()
    generation = pipeline.stages.shards["join", 0].stage.generation
    held = [pipeline.stages.held(*one_person(f"v{at}", None), unit == "account") for at in range(0, 150, 5)]
    pipeline.advance(end := START + 100 * DAY)
    rewarded = 0
    for explanation in (explain(each, generation, end) for each in held):
        ids = {*explanation.ids["visitors"], *explanation.ids["users"]}
        found = [window.trial for story in explanation.pools for window in story.windows]
        theirs = [trial for trial in trials if (trial["visitor"] or trial["user"]) in ids]
        assert found == sorted(theirs, key=lambda trial: (trial["pool"], trial["time"]))
        for story in explanation.pools:
            counted = [event for event in story.events if event.counts]
            assert sum(event.type == "impression" for event in counted) == len(story.windows)
            if len(explanation.ids["users"]) < 2:
                earned = sum(float(event.what.split()[1]) for event in counted if event.type == "outcome")
                assert earned == sum(window.trial["reward"] for window in story.windows)
                rewarded += bool(earned)
    assert rewarded > 5


@pytest.mark.parametrize("keep_ids", [False, True])
def test_a_service_tells_an_admin_what_it_still_holds_running_or_stopped(tmp_path, keep_ids):
    config = {"events": {"keep_ids": keep_ids}, "defaults": {"grace": "0s"}}
    earlier = {"type": "outcome", "time": now_ms() - 40 * DAY + HOUR, "user": ANN[0], "value": 5}

    def check(explanation):
        landing, old = explanation["pools"]
        ((open,), (closed,)) = landing["windows"], old["windows"]
        assert (open["state"], open["trial"]["reward"], closed["state"]) == ("open", 1, "closed")
        assert closed.get("trial", {}).get("reward") == (5 if keep_ids else None)
        assert parse_time(closed["time"]) < earlier["time"] and hash_id(BOB[1]) not in str(explanation)

    with serving_folder(tmp_path, config, **KEYS, admin_key=ADMIN_KEY) as (url, _):
        call(f"{url}/events", [*events_of(*ANN), *events_of(*BOB), earlier], key=WRITE_KEY)
        eventually(lambda: call(f"{url}/pools/old", key=READ_KEY).json.get("observations") == 2)
        statuses = [call(f"{url}/explain", {"user": ANN[0]}, key=key).status for key in (None, WRITE_KEY, READ_KEY)]
        assert statuses == [401, 403, 403]
        for body in ({}, {"user": "null"}, {"user": "a", "visitor": "b"}, {"users": ["a"]}):
            assert call(f"{url}/explain", body, key=ADMIN_KEY).status == 400
        asked = run_expecting("explain", "--url", url, "--user", ANN[0], "--json", STREAM_APP_HTTP_ADMIN_KEY=ADMIN_KEY)
        check(json.loads(asked.stdout))
        trail = call(f"{url}/trail", key=READ_KEY)
        assert trail.json["trail"][0]["action"] == "look-up" and b"hash:" not in trail.body
    check(json.loads(run_expecting("explain", "--data", tmp_path, "--visitor", ANN[1], "--json").stdout))
    run_expecting("forget", "--data", tmp_path, "--user", ANN[0])
    assert "They asked to be erased" in run_expecting("explain", "--data", tmp_path, "--user", ANN[0]).stdout


def test_windows_of_two_phases_that_overlap_each_have_their_own_story_and_trial():
    def config(goal):
        watch = {"revenue": {"outcomes": ["order"], "window": "60d"}}
        return {"events": {"keep_ids": True}, "pools": {"landing": {"outcomes": [goal], "watch": watch}}}

    def stories(time):
        pipeline.advance(time)
        generation = pipeline.stages.shards["join", 0].stage.generation
        return explain(pipeline.stages.held(*one_person("v", None)), generation, parse_time(time), trials).pools

    pipeline = Pipeline(config("saved"), on_observation=(trials := []).append)
    pipeline.feed(page("03-01", "v", "h1"))
    pipeline.advance("2026-03-02")
    pipeline.apply(config("shared"))
    pipeline.advance("2026-03-07")
    names = {"03-05": "saved", "03-06": "shared", "03-07": "order"}
    pipeline.feed([page("03-04", "v", "h2"), *(outcome(*each, user=None, visitor="v") for each in names.items())])
    running = stories("2026-03-08")
    counted = {story.phase: [event.what for event in story.events if event.counts] for story in running}
    assert counted == {1: ["h1", "saved 1"], 2: ["h2", "shared 1"]}
    assert "watched metric revenue" in running[0].events[-1].why
    assert [story.windows[0].trial for story in stories("2026-04-01")] == [each.windows[0].trial for each in running]


def test_a_colleague_or_someone_who_borrowed_a_device_is_not_told_anothers_story():
    pipeline = Pipeline({"pools": {"landing": {"exclude": ["2026-03-04"]}, "team": {"unit": "account"}}})
    pipeline.feed(page("03-04", "phone", "h1", user="ann", account="acme", pool=pool) for pool in ("landing", "team"))
    pipeline.feed([outcome("03-05", user="bob", account="acme"), outcome("03-06", user="cy", visitor="phone")])
    pipeline.advance("2026-03-07")
    generation = pipeline.stages.shards["join", 0].stage.generation
    ann, bob, cy = (
        explain(pipeline.stages.held(*one_person(None, user), True), generation, parse_time("2026-03-07"))
        for user in ("ann", "bob", "cy")
    )
    assert [[story.pool for story in each.pools] for each in (ann, bob, cy)] == [["landing", "team"], ["team"], []]
    assert [len(story.events) for story in ann.pools] == [2, 3] and "`exclude`" in ann.pools[0].events[0].why
    assert [(link.counts, link.why) for link in cy.links] == [(False, "this visitor was already another user's")]


@pytest.mark.parametrize(
    ("grace", "delay", "reward", "why"),
    [("1h", 0, 1, "no longer known"), ("1d", 0, 1, "in time"), ("1h", DAY, 0, "after the window had closed")],
)
def test_an_outcome_that_was_sent_with_old_history_is_not_called_late(grace, delay, reward, why):
    config = {"events": {"keep_ids": True}, "pools": {"landing": {"grace": grace}, "slow": {}}}
    pipeline, now = Pipeline(config, on_observation=(trials := []).append), parse_time("2026-06-01")
    pipeline.advance(now)
    pipeline.feed([page("03-04", "v", "h1")])
    pipeline.advance(now + min(delay, 2 * HOUR))
    pipeline.advance(now + delay)
    pipeline.feed([outcome("03-05", user=None, visitor="v")])
    pipeline.advance(now + delay + 2 * HOUR)
    pipeline.advance(end := now + 2 * DAY)
    generation = pipeline.stages.shards["join", 0].stage.generation
    (story,) = explain(pipeline.stages.held(*one_person("v", None)), generation, end, trials).pools
    assert story.windows[0].trial["reward"] == reward and why in story.events[0].why
