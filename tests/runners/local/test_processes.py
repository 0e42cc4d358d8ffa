"""`serve` is two processes: the engine, and a front that answers HTTP."""

import asyncio
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from stream_app.changes.proposal import Problem, Refused
from stream_app.model.pool import PoolModel
from stream_app.runners.local import front as front_module
from stream_app.runners.local.link import Closed, open_link
from stream_app.web.draw import samplers
from tests.runners.local import process
from tests.runners.local.process import Server
from tests.runners.local.stories import settings
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")

DRAW = "/pools/landing/draw?visitor=v1"
POOL = {"slots": {"all": {"lines": ["h1", "h2"]}}}
EVENT = {"type": "impression", "time": "2026-03-04", "pool": "landing", "visitor": "v1", "lines": ["h1"]}


def is_free(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


def test_pages_are_drawn_while_the_engine_is_frozen_and_the_front_ends_with_it(tmp_path):
    with ThreadPoolExecutor(1) as thread, Server(tmp_path, settings("0s")) as server:
        server.process.send_signal(signal.SIGSTOP)
        posting = thread.submit(server.post, EVENT)
        assert server.get(DRAW)["lines"] and not posting.done()
        server.process.send_signal(signal.SIGCONT)
        assert posting.result()["accepted"] == 1
    eventually(lambda: is_free(server.url))


def test_a_killed_front_is_a_failure_that_loses_nothing_and_a_signal_to_both_is_a_clean_stop(tmp_path, monkeypatch):
    with Server(tmp_path, settings("0s")) as server:
        server.post(EVENT)
        server.processes()[1].kill()
        assert server.process.wait(60) == 1
        assert "answers HTTP has ended" in server.log and "Traceback" not in server.log

    # As on systems other than Linux.
    spawning = "from stream_app.cli import main, serve; serve._FORKS = False; main.main()"
    monkeypatch.setattr(process, "COMMAND", [sys.executable, "-c", spawning])
    with Server(tmp_path) as server:
        assert server.get("/account")["read"] == 1
        engine, *children = server.processes()
        for each in children:
            each.send_signal(signal.SIGTERM)
        assert server.post(EVENT)["accepted"] == 1
        engine.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0 and "Traceback" not in server.log
        eventually(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in children))


def retiring(url, pool, line):
    patch = {"pools": {pool: {"lines": {line: {"retired": True}}}}}
    return call(f"{url}/settings", patch, {"If-Match": "*"}, "PATCH").status


def test_draws_go_on_while_a_new_snapshot_is_prepared_and_follow_a_change_once_it_is_answered(tmp_path, monkeypatch):
    began, go_on, prepare = threading.Event(), threading.Event(), samplers._prepare
    with serving_folder(tmp_path, {"pools": {"landing": POOL}}) as (url, _), ThreadPoolExecutor(1) as thread:
        [line] = call(url + DRAW).json["lines"]
        monkeypatch.setattr(samplers, "_prepare", lambda record: (began.set(), go_on.wait(), prepare(record))[2])
        changing = thread.submit(retiring, url, "landing", line)
        try:
            assert began.wait(60) and call(url + DRAW).json["lines"] == [line] and not changing.done()
        finally:
            go_on.set()
        assert changing.result() == 200 and call(url + DRAW).json["lines"] != [line]


def test_solving_gives_way_to_a_change_and_then_goes_on(tmp_path, monkeypatch):
    pools, began, go_on, solved = [f"pool-{number}" for number in range(6)], threading.Event(), threading.Event(), []
    records = PoolModel.records

    def solve(*asked):
        began.set()
        go_on.wait()
        solved.append(front.engine.history.version)
        return records(*asked)

    config = {"defaults": {"grace": "0s", "publish_every": "0.01s"}, "pools": dict.fromkeys(pools, POOL)}
    with serving_folder(tmp_path, config) as (url, front), ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(PoolModel, "records", solve)
        try:
            call(f"{url}/events", [EVENT | {"pool": pool} for pool in pools])
            assert began.wait(60)
            changing = thread.submit(retiring, url, pools[0], "h2")
            eventually(lambda: front.engine._proposals)
        finally:
            go_on.set()
        assert changing.result() == 200 and solved.count(1) == 1
        eventually(lambda: all(call(f"{url}/pools/{pool}").json["observations"] for pool in pools))


def test_an_engine_that_falls_silent_is_not_live(tmp_path, monkeypatch):
    with serving_folder(tmp_path) as (url, _):
        assert call(f"{url}/health/live").status == 200
        monkeypatch.setattr(front_module, "STUCK_AFTER", -1)
        assert "no progress" in call(f"{url}/health/live").json["reason"]


def test_a_link_carries_answers_and_errors_and_fails_the_calls_that_it_cannot_finish(caplog):
    class Callee:
        async def divide(self, number):
            return 6 // number

        async def refuse(self):
            raise Refused("stale", [Problem(("a",), "look again")])

        async def hang(self):
            await asyncio.Event().wait()

    async def run():
        near, far = [await open_link(end) for end in socket.socketpair()]
        serving = asyncio.gather(near.serve(None), far.serve(Callee()))
        hanging = near.call("hang")
        assert await asyncio.gather(near.call("divide", 2), near.call("divide", 3)) == [3, 2]
        with pytest.raises(Refused, match="look again") as refusal:
            await near.call("refuse")
        assert (refusal.value.kind, refusal.value.problems) == ("stale", [Problem(("a",), "look again")])
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            await near.call("divide", 0)
        far.close()
        await serving
        for each in (hanging, near.call("divide", 1)):
            with pytest.raises(Closed):
                await each

    asyncio.run(run())
    assert "6 // number" in caplog.text
