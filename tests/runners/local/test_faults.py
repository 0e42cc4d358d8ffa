"""Real processes, killed and starved."""

import asyncio
import os
import random
import shutil
import sqlite3
import sys
import threading
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException
from itertools import count
from unittest.mock import AsyncMock

import psutil
import pytest

from stream_app import Pipeline
from stream_app.errors import StateError
from stream_app.runners.local import engine as engine_module
from stream_app.runners.local.backup import back_up
from stream_app.runners.local.database import DATABASE
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.state import State
from stream_app.settings.load import load_settings
from stream_app.stages.intake.stage import Intake
from stream_app.stages.storage import store
from stream_app.times import DAY, now_ms
from tests.commands import run_process
from tests.runners.local.process import Server
from tests.runners.local.stories import assert_alike, history, overwrite, settings
from tests.runners.local.test_folder import Run
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

ALWAYS_SAVING = '[kafka]\ncheckpoint_every = "0.1s"\nshards = 3\n'
DRAW = "/pools/landing/draw?visitor=v1"


def pages(line, size):
    """Each opens a window of its own, and would open another if it came again after that had closed."""
    page = {"type": "impression", "time": "2025-01-01", "pool": f"pool-{line // 90}", "lines": [str(line)]}
    return [page | {"visitor": f"{line}-{number}"} for number in range(size)]


def shown(server):
    eventually(lambda: (account := server.get("/account"))["read"] == account["used"] == server.observations())
    weights = (each for each in server.snapshots() if each["kind"] == "weights")
    return {int(line["id"]): line["shown"] for each in weights for line in each["lines"] if line["shown"]}


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=[pytest.mark.soak, pytest.mark.timeout(1_800)])])
def test_kill_9_loses_no_acknowledged_event_and_counts_none_twice(tmp_path, kills):
    rng, numbers, sent, acknowledged = random.Random(kills), count(), {}, set()
    config = f'{ALWAYS_SAVING}[defaults]\ngrace = "0s"\npublish_every = "0.1s"\nmodel = "plain"'

    def keep_posting(url, size):
        for number in numbers:
            sent[number] = size
            try:
                assert call(f"{url}/events", pages(number, size)).json["accepted"] == size
            except (OSError, HTTPException):
                return
            acknowledged.add(number)
            time.sleep(0.01)

    for _ in range(kills):
        with ThreadPoolExecutor(4) as threads, Server(tmp_path, config) as server:
            posting = [threads.submit(keep_posting, server.url, size) for size in (1, 2, 50, 2_000)]
            time.sleep(rng.uniform(0.05, 1.3))
        for each in posting:
            each.result()
    with Server(tmp_path) as server:
        counted = shown(server)
    assert acknowledged and acknowledged <= counted.keys()
    assert counted == {number: sent[number] for number in counted}


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_disk_that_takes_no_more_gives_503_and_no_damage(tmp_path):
    statuses = {}
    with Server(tmp_path, settings("0s", ALWAYS_SAVING)) as server:
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (400_000, psutil.RLIM_INFINITY))
        while Counter(statuses.values())[503] < 3:
            statuses[number] = (answer := call(f"{server.url}/events", pages(number := len(statuses), 3_000))).status
        assert answer.headers["Retry-After"] and set(statuses.values()) == {200, 503}
        assert "cannot use the folder" in server.log
        assert server.get("/health/live") and server.get(DRAW)["lines"]

        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        eventually(lambda: call(f"{server.url}/health/ready").status == 200)
        statuses[400] = call(f"{server.url}/events", pages(400, 3_000)).status
        assert statuses[400] == 200
    with Server(tmp_path) as server:
        assert shown(server) == {number: 3_000 for number, status in statuses.items() if status == 200}


def test_a_second_process_and_an_open_address_are_refused(tmp_path):
    with serving_folder(tmp_path / "data") as (url, _):
        second = run_process("serve", "--data", tmp_path / "data", STREAM_APP_HTTP_BIND="127.0.0.1:0")
        assert second.returncode == 1 and "in use by another" in second.stderr and "Traceback" not in second.stderr
        exposed = run_process("serve", "--data", tmp_path / "data", STREAM_APP_HTTP_BIND="0.0.0.0:0")
        assert exposed.returncode == 1 and "http.write_key" in exposed.stderr
        assert call(f"{url}/health/ready").status == 200


def test_slow_stages_hold_up_no_draw_and_no_post_until_too_much_waits(tmp_path, monkeypatch):
    config = {"pools": {"landing": {"slots": {"all": {"lines": ["h1"]}}}}}
    go_on, apply, events = threading.Event(), State.apply, history(0, 500)
    with serving_folder(tmp_path, config) as (url, service):
        monkeypatch.setattr(engine_module, "_UNAPPLIED_BYTES", 10_000)
        monkeypatch.setattr(State, "apply", lambda *arguments: (go_on.wait(), apply(*arguments)))
        try:
            assert call(f"{url}/events", events).status == 200
            assert call(f"{url}/events", events).status == 503
            assert call(url + DRAW).json["lines"] == ["h1"]
            assert "faster than" in call(f"{url}/health/ready").json["reason"]
            assert service.health().backlog == {"join": len(events)}
        finally:
            go_on.set()
        eventually(lambda: service.board.account()["read"] == len(events))
        assert call(f"{url}/events", events).status == 200


def test_a_post_that_breaks_intake_fails_alone(tmp_path, monkeypatch):
    accept = Intake.accept

    def faulty(intake, events, batch):
        rejections = accept(intake, events, batch)
        if any(event.lines == ["7"] for event in events):
            raise ZeroDivisionError
        return rejections

    monkeypatch.setattr(Intake, "accept", faulty)
    with serving_folder(tmp_path) as (url, service), ThreadPoolExecutor(16) as threads:
        statuses = list(threads.map(lambda line: call(f"{url}/events", pages(line, 10)).status, range(32)))
        assert statuses == [500 if line == 7 else 200 for line in range(32)]
        call(f"{url}/events", b"1")
        eventually(lambda: service.board.account()["rejected"])
        assert service.board.account()["read"] == 311


@pytest.mark.parametrize("harm", ["zeroed", "emptied", "deleted", "removed whole"])
def test_a_running_service_mends_a_damaged_folder(harm, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(engine_module, "_CHECK_EVERY", 50)
    monkeypatch.setattr(engine_module, "_CHECK_PAUSE_RATIO", 0)
    caplog.set_level("INFO")
    with serving_folder(tmp_path) as (url, _):
        call(f"{url}/events", pages(1, 100))
    with serving_folder(tmp_path) as (url, _):
        if harm == "zeroed":
            with closing(sqlite3.connect(tmp_path / DATABASE, isolation_level=None)) as database:
                database.execute("UPDATE checkpoints SET value = zeroblob(length(value))")
        elif harm == "removed whole":
            shutil.rmtree(tmp_path.rename(f"{tmp_path}-removed"))
        else:
            os.truncate(tmp_path / DATABASE, 0) if harm == "emptied" else (tmp_path / DATABASE).unlink()
        eventually(lambda: "sound again" in caplog.text)
        call(f"{url}/events", pages(2, 50))
    with serving_folder(tmp_path) as (url, _):
        assert call(f"{url}/account").json["read"] == 150


@pytest.mark.skipif(sys.platform == "win32", reason="removes files that are in use")
@pytest.mark.parametrize("harm", ["damaged chunk", "cache", "folder", "write-ahead log"])
def test_a_large_state_outlives_its_files_and_every_acknowledged_post_is_safe(harm, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(store, "CACHED_ROWS", 8)
    data, config = tmp_path / "data", tomllib.loads(settings("1h", ALWAYS_SAVING))
    first, second = history(0, 400), history(1, 400)
    with serving_folder(data, config) as (url, service):
        call(f"{url}/events", first)
        eventually(lambda: service.board.snapshot("found") and not service.engine._state.log_bytes)
        if harm == "damaged chunk":
            for path in data.glob("cache/join-*/*.chunk"):
                with suppress(FileNotFoundError):
                    overwrite(path, path.stat().st_size // 2, 64)
        elif harm == "write-ahead log":
            (data / f"{DATABASE}-wal").unlink()
        else:
            shutil.rmtree((data / "cache" if harm == "cache" else data).rename(tmp_path / "removed"))
        eventually(lambda: call(f"{url}/events", second).status == 200)
        # What a kill at this moment would leave.
        back_up(data, tmp_path / "copy")
    assert ("Restoring the state" in caplog.text) == (harm == "damaged chunk")
    expected = Pipeline(config)
    expected.feed(first + second)
    expected.advance(now_ms() + DAY)
    for path in (data, tmp_path / "copy"):
        with Run(path, now_ms() + DAY) as run:
            run.tick()
            assert_alike(run.state.stages.snapshots(), expected.stages.snapshots())


@pytest.mark.skipif(sys.platform == "win32", reason="removes a folder that is in use")
def test_a_stop_that_could_not_save_is_a_failure(tmp_path):
    with Folder(tmp_path / "disk" / "data", create=True) as folder:
        service = engine_module.Engine(folder, load_settings({}))
        shutil.rmtree(tmp_path / "disk")
        service.stop()
        with pytest.raises(StateError, match="could not be written anew"):
            asyncio.run(service.run(AsyncMock()))


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_it_starts_on_a_full_disk_to_draw_pages_and_takes_events_once_there_is_room(tmp_path):
    with Server(tmp_path, settings("0s", ALWAYS_SAVING)) as server:
        server.stop()
    with Server(tmp_path, before=["prlimit", "--fsize=4000:unlimited"]) as server:
        assert server.get(DRAW)["lines"]
        assert call(f"{server.url}/events", pages(1, 10)).status == 503
        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        eventually(lambda: call(f"{server.url}/health/ready").status == 200)
        assert server.post(pages(1, 10))["accepted"] == 10
        back_up(server.data, tmp_path / "copy")
