"""`export --trials`, from files and from `serve`."""

import csv
import json
import sqlite3
import zlib
from contextlib import closing

import pandas as pd
import pytest

from stream_app import Pipeline, hash_id, limits
from stream_app.audit.trial_files import observations_in
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.trials import KeptTrials
from stream_app.stages.observations import observation_rows, read_observations, record_of
from stream_app.times import DAY, now_ms
from tests.audit.totals import assert_adds_up
from tests.commands import run_expecting
from tests.erasing import ANN, BOB, events_of, hashed_in
from tests.runners.local.process import Server
from tests.runners.local.stories import CLOSED_BY, history, json_lines, settings
from tests.waiting import eventually
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, WRITE_KEY, call, serving_folder

SETTINGS = """
[events]
keep_ids = true
[pools."=landing"]
unit = "account"
outcomes = ["paid"]
context = { device = ["=1+1", "café"] }
slots.headline = { lines = ["@h1", "h|2"] }
slots.proof = { lines = ["p1", "p2"] }
watch = { tickets = { outcomes = ["ticket"] }, 'a "b"' = { outcomes = ["paid"], reward = "any" } }
"""
PAGE = {"type": "impression", "pool": "=landing", "time": "2026-03-04T10:00:00.250Z"}
EVENTS = [
    PAGE | {"visitor": 1, "lines": ["@h1", "p1"], "propensities": [0.1, 0.000005], "context": {"device": "=1+1"}},
    {"type": "link", "time": "2026-03-05", "visitor": 1, "user": "ann", "account": "acme"},
    {"type": "outcome", "time": "2026-03-06", "user": "ann", "name": "paid", "value": -2.5},
    PAGE | {"time": "2026-03-05", "user": "bob", "lines": ["h|2"], "eligible": ["h|2", "p1"], "holdout": True},
    PAGE | {"time": "2026-03-06", "pool": "found", "visitor": "v3", "lines": ["007"]},
]
PLAIN = {"phase": 1, "propensities": None, "holdout": False, "eligible": None, "reward": 0}
PLAIN |= {"visitor": None, "user": None, "account": None}
TRIALS = [
    PLAIN
    | {"pool": "=landing", "time": PAGE["time"], "lines": ["@h1", "p1"], "slots": ["headline", "proof"]}
    | {"propensities": [0.1, 0.000005], "context": {"device": "=1+1"}, "reward": -2.5}
    | {"watch": {"tickets": 0, 'a "b"': 1}}
    | {"visitor": hash_id("1"), "user": hash_id("ann"), "account": hash_id("acme")},
    PLAIN
    | {"pool": "=landing", "time": "2026-03-05T00:00:00.000Z", "lines": ["h|2"], "slots": ["headline"]}
    | {"holdout": True, "context": {"device": "other"}, "eligible": ["h|2", "p1"], "user": hash_id("bob")}
    | {"watch": {"tickets": 0, 'a "b"': 0}},
    PLAIN
    | {"pool": "found", "time": "2026-03-06T00:00:00.000Z", "lines": ["007"], "context": {}, "watch": {}}
    | {"visitor": hash_id("v3")},
]


def by_time(trials):
    """A file has the column `slots` for every pool."""
    rows = [{name: cell for name, cell in trial.items() if cell or name != "slots"} for trial in trials]
    return sorted(rows, key=lambda trial: trial["time"])


def exported(tmp_path, name, *more, config=SETTINGS):
    (tmp_path / "events.jsonl").write_bytes(json_lines(EVENTS))
    (tmp_path / "s.toml").write_text(config)
    options = "--config", tmp_path / "s.toml", "--as-of", "2026-06-01", "-o", tmp_path / name
    run_expecting("export", "--trials", tmp_path / "events.jsonl", *options, *more)
    return tmp_path / name


@pytest.mark.parametrize(("name", "read"), [("t.parquet", pd.read_parquet), ("t.csv", pd.read_csv)])
def test_a_file_and_its_data_frame_have_each_field_as_it_was(tmp_path, name, read):
    path = exported(tmp_path, name)
    assert by_time(observations_in(path)) == TRIALS
    frame = read(path)
    for given in (frame, frame.to_dict("records")):
        assert by_time(observations_in(given)) == TRIALS
    assert set(frame.user.dropna()) == set(pd.Series(["ann", "bob", None]).map(hash_id).dropna())


def test_the_pipeline_and_the_topics_records_give_the_same(tmp_path):
    (tmp_path / "s.toml").write_text(SETTINGS)
    seen, tables = [], []
    pipeline = Pipeline(tmp_path / "s.toml", on_observation=seen.append, shards=3)
    keep = pipeline.stages._on_observations
    pipeline.stages._on_observations = lambda table: (tables.append(table), keep(table))
    pipeline.feed(EVENTS)
    pipeline.advance("2026-06-01")
    assert by_time(seen) == TRIALS
    assert (
        by_time(row for each in tables for row in observation_rows(read_observations(record_of(each, "b"))[1]))
        == TRIALS
    )


def test_a_record_of_the_last_release_is_still_read():
    names = {"pool": ["landing"], "lines": ["h1", "h2"], "context": [{}]}
    columns = {"pool": [0], "time": [0], "lines": [[1, -1]], "context": [0], "holdout": [False], "reward": [2]}
    _, trials = read_observations(
        json.dumps({"kind": "observations", "batch": "b", "names": names, **columns}).encode()
    )
    (trial,) = observation_rows(trials)
    assert (trial["lines"], trial["reward"], trial["propensities"], trial["watch"]) == (["h2"], 2, None, {})


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    path = exported(tmp_path, "t.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [cell for row in rows for cell in row.values() if cell[:1] in tuple("=+-@")] == ["-2.5"]
    assert all(row["visitor"][:5] in ("hash:", "") for row in rows)


def test_there_are_no_ids_unless_they_are_kept_and_a_pool_can_be_chosen(tmp_path):
    config = SETTINGS.replace("true", "false")
    (trial,) = observations_in(exported(tmp_path, "t.parquet", "--pool", "found", config=config))
    assert trial["lines"] == ["007"] and not {"visitor", "user", "account"} & trial.keys()


def served_snapshots(server):
    return server.snapshots() + [server.get(f"/pools/{pool}/history") for pool in server.get("/pools")["pools"]]


def test_the_trials_of_a_run_with_kills_add_up_to_its_snapshots_and_a_backup_has_them(tmp_path):
    config, events = settings("0.3s", '[kafka]\ncheckpoint_every = "0.4s"'), []
    for seed in range(5):
        with Server(tmp_path, config) as server:
            server.post(more := history(seed, 300))
            events += more
            # Killed before these close, as they close, and after a checkpoint that has them.
            if seed % 3:
                eventually(lambda: server.observations() > 300 * seed)  # noqa: B023
            if seed % 3 == 2:
                assert call(f"{server.url}/trials").status == 200
    with Server(tmp_path, config) as server:
        eventually(lambda: server.observations() == 1_500)
        for name in ("live.csv", "live.parquet"):
            run_expecting("export", "--trials", "--url", server.url, "-o", tmp_path / name)
            assert_adds_up(tmp_path / name, snapshots := served_snapshots(server))
        run_expecting("backup", "--data", server.data, tmp_path / "copy")
    run_expecting("export", "--trials", "--data", tmp_path / "copy", "-o", tmp_path / "copy.parquet")
    (tmp_path / "events.jsonl").write_bytes(json_lines(events))
    options = "--config", server.config, "--as-of", CLOSED_BY, "-o", tmp_path / "replayed.parquet"
    run_expecting("export", "--trials", tmp_path / "events.jsonl", *options)
    kept, replayed = (assert_adds_up(tmp_path / f"{name}.parquet", snapshots) for name in ("copy", "replayed"))
    assert by_time(kept) == by_time(replayed)


def kept_bytes(folder):
    with closing(sqlite3.connect(folder / "stream-app.sqlite")) as database:
        chunks = database.execute("SELECT value FROM checkpoints WHERE shard = 'trials'").fetchall()
    return b"".join(zlib.decompress(chunk) for (chunk,) in chunks), [chunk for (chunk,) in chunks]


def test_only_an_admin_gets_the_ids_and_forget_takes_them_out_of_the_folder(tmp_path):
    config = {"events": {"keep_ids": True}, "defaults": {"grace": "0s"}}

    def users(key):
        (tmp_path / "t.csv").write_bytes(call(f"{url}/trials", key=key).body)
        return sorted(str(trial.get("user", "withheld")) for trial in observations_in(tmp_path / "t.csv"))

    with serving_folder(data := tmp_path / "data", config, **KEYS, admin_key=ADMIN_KEY) as (url, _):
        call(f"{url}/events", events_of(*ANN) + events_of(*BOB), key=WRITE_KEY)
        eventually(lambda: users(ADMIN_KEY) == sorted(map(hash_id, (ANN[0], BOB[0]))))
        assert users(READ_KEY) == ["withheld"] * 2 and call(f"{url}/trials", key=WRITE_KEY).status == 401
        assert call(f"{url}/trials?pool=odl", key=READ_KEY).status == 404
        kept, before = kept_bytes(data)
        assert hashed_in(kept, ANN) == ANN[:2]
        assert call(f"{url}/forget", {"visitors": [ANN[2]]}, key=ADMIN_KEY).status == 202
        eventually(lambda: users(ADMIN_KEY) == ["None", hash_id(BOB[0])])
        acts = [act["what"] for act in call(f"{url}/trail", key=READ_KEY).json["trail"]]
        assert acts[0] == "Exported the trials, with their ids, of every pool"
    kept, _ = kept_bytes(data)
    assert (hashed_in(kept, ANN), hashed_in(kept, BOB)) == ([], BOB[:2])
    files = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
    assert not any(chunk in files for chunk in before if hashed_in(zlib.decompress(chunk), ANN))


def test_trials_outlast_a_rewrite_of_the_folder_and_leave_after_their_time(tmp_path):
    with serving_folder(tmp_path, {"defaults": {"grace": "0s"}}) as (url, _):
        for seed in (1, 2):
            call(f"{url}/events", history(seed, 50))
            eventually(lambda: call(f"{url}/trials").body.count(b"\n") == 1 + 50 * seed)  # noqa: B023
    with Folder(tmp_path) as folder:
        kept = KeptTrials(folder)
        with folder.rewriting():
            pass
        kept.tidy(now_ms() + 399 * DAY, 400 * DAY)
        # Two if midnight fell between the checkpoints.
        assert len(kept.keys()) in (1, len({key[:6] for key in kept.keys()}))  # noqa: SIM118
        assert kept.keys()
        kept.tidy(now_ms() + 401 * DAY, 400 * DAY)
        assert not kept.keys()


def test_an_export_that_meets_damage_fails_and_leaves_no_file(tmp_path):
    with serving_folder(data := tmp_path / "data", {"defaults": {"grace": "0s"}}) as (url, front):
        call(f"{url}/events", history(1, 50))
        eventually(lambda: call(f"{url}/trials").body.count(b"\n") == 51)
        keys = front.engine._trials.keys
        front.engine._trials.keys = lambda: [*keys(), "gone"]
        result = run_expecting("export", "--trials", "--url", url, "-o", tmp_path / "t.csv", status=1)
    assert "cut short" in result.stderr and list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("keep_ids", [False, True])
def test_no_record_of_trials_is_too_large_for_kafka(keep_ids, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 20_000)
    slots = {f"s{at}": {"lines": [f"a{at}", f"b{at}"]} for at in range(10)}
    config = {"events": {"keep_ids": keep_ids}, "pools": {"p": {"slots": slots, "watch": {"all": {"reward": "sum"}}}}}
    pipeline, sizes = Pipeline(config), []
    pipeline.stages._on_observations = lambda table: sizes.append(len(record_of(table, "join-0/1/0")))
    for at in range(600):
        ids = {"time": "2026-03-04", "visitor": at, "user": at}
        page = {"pool": "p", "lines": [f"a{slot}" for slot in range(10)], "propensities": [1.2345678e-5] * 10}
        pipeline.feed([{"type": "impression", **ids, **page}, {"type": "outcome", **ids, "value": -at / 7e9}])
    pipeline.advance("2026-06-01")
    assert 10_000 < max(sizes) <= 20_000
