"""Following the real `serve` over HTTP. tests/kafka/test_following.py follows a worker's topic."""

import asyncio
import gc
import shutil
import subprocess
import sys
import threading
from queue import SimpleQueue
from urllib.parse import urlsplit

import orjson
import pytest

from stream_app.client import Sampler, sources
from stream_app.errors import InputError, StreamAppError
from stream_app.remote import Answer, Remote
from tests.client.records import record_of
from tests.kafka.rig import until
from tests.web.serving import KEYS, READ_KEY, serving_folder

POOL = "café/home"
# Follows, forks as a web server would, and says what the child draws once the lines have changed.
FORKING = """
import os, sys, time
from stream_app.client import Sampler
sampler = Sampler.follow(sys.argv[1], sys.argv[2], every=0.05)
if os.fork():
    sys.exit(os.wait()[1])
print("forked", flush=True)
deadline = time.monotonic() + 30
while sampler.draw("v1").lines == ["a"] and time.monotonic() < deadline:
    time.sleep(0.05)
print(*sampler.draw("v1").lines)
"""


def with_line(line):
    return {"pools": {POOL: {"lines": {line: {}}}}}


def followers():
    return [thread for thread in threading.enumerate() if POOL in thread.name]


def test_it_draws_while_the_service_is_down_and_catches_up_after(tmp_path):
    with serving_folder(tmp_path, with_line("a"), **KEYS) as (url, _):
        sampler = Sampler.follow(POOL, url, read_key=READ_KEY, every=0.05)
    with sampler:
        until(lambda: "no answer" in (sampler.error or ""), "the outage to be noticed")
        assert sampler.draw("v1").lines == ["a"]
        with serving_folder(tmp_path, with_line("b"), bind=urlsplit(url).netloc, **KEYS):
            until(lambda: sampler.draw("v1").lines == ["b"] and not sampler.error, "the new snapshot")
    until(lambda: not followers(), "the thread to end")
    assert sampler.draw("v1").lines == ["b"]


def test_it_follows_a_restored_backup_but_not_a_worker_that_lags_for_one_answer(monkeypatch):
    versions, taken, record = iter([9, 8, 10, 3, 3, 4]), [], record_of()
    samplers = SimpleQueue()

    def request(*_, **__):
        if (version := next(versions, None)) != 9:
            samplers.put(sampler := samplers.get())
            taken.append(sampler.version)
        return Answer(200 if version else 304, {"ETag": str(version)}, orjson.dumps(record | {"version": version}))

    monkeypatch.setattr(Remote, "request", request)
    with Sampler.follow("landing", "http://127.0.0.1:6066", every=0.01) as sampler:
        samplers.put(sampler)
        until(lambda: len(taken) >= 6, "six answers")
    assert taken[:6] == [9, 9, 10, 10, 3, 4]


def test_it_follows_the_service_back_to_a_copy_of_its_folder(tmp_path):
    with serving_folder(tmp_path / "data", with_line("a")) as (url, _):
        pass
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    with serving_folder(tmp_path / "data", with_line("b"), bind=urlsplit(url).netloc):
        sampler = Sampler.follow(POOL, url, every=0.05)
        assert sampler.draw("v1").lines == ["b"]
    with sampler, serving_folder(tmp_path / "copy", with_line("a"), bind=urlsplit(url).netloc):
        until(lambda: sampler.draw("v1").lines == ["a"], "the older snapshot")


def test_async_code_can_follow_and_a_sampler_that_is_let_go_stops(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAM_APP_HTTP_READ_KEY", READ_KEY)
    with serving_folder(tmp_path, with_line("a"), **KEYS) as (url, _):
        assert asyncio.run(Sampler.follow_async(POOL, url + "/")).draw("v1").lines == ["a"]
        gc.collect()
        until(lambda: not followers(), "the thread to end")


def test_without_a_first_snapshot_it_says_why_or_starts_from_the_fallback(tmp_path):
    with serving_folder(tmp_path, with_line("a"), **KEYS) as (url, _):
        with Sampler.follow(POOL, url, read_key=READ_KEY) as sampler:
            saved = sampler.snapshot
        with pytest.raises(StreamAppError, match="refused the key") as refusal:
            Sampler.follow(POOL, url, read_key="not-the-key", timeout=1)
        assert "not-the-key" not in str(refusal.value)
        with pytest.raises(StreamAppError, match="did you mean"):
            Sampler.follow(POOL + "s", url, read_key=READ_KEY, timeout=1)
        with Sampler.follow(POOL, url, timeout=0, fallback=saved) as sampler:
            assert sampler.draw("v1").lines == ["a"]


def test_settings_that_name_no_cluster_lead_to_their_own_http_address(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_from_topic", None)
    with serving_folder(tmp_path, with_line("a"), **KEYS) as (url, _):
        settings = {"kafka": {"shards": 2}, "http": {"bind": urlsplit(url).netloc, "read_key": READ_KEY}}
        with Sampler.follow(POOL, settings) as sampler:
            assert sampler.draw("v1").lines == ["a"]
    with pytest.raises(InputError, match="pass the service's address"):
        Sampler.follow(POOL, {"http": {"bind": "127.0.0.1:0"}})


def test_a_forked_process_goes_on_following(tmp_path):
    with serving_folder(tmp_path, with_line("a")) as (url, _):
        child = subprocess.Popen([sys.executable, "-c", FORKING, POOL, url], stdout=subprocess.PIPE, text=True)
        assert child.stdout.readline() == "forked\n"
    with serving_folder(tmp_path, with_line("b"), bind=urlsplit(url).netloc):
        assert child.communicate()[0] == "b\n"


@pytest.mark.parametrize("source", ["ftp://127.0.0.1", "http://me:secret@127.0.0.1", "http://127.0.0.1?key=secret"])
def test_a_source_that_cannot_be_right_is_refused_at_once(source):
    with pytest.raises(InputError, match="http://") as refusal:
        Sampler.follow(POOL, source)
    assert "secret" not in str(refusal.value)
