"""`replay`, `serve`, `run`, and a move from `serve` to `run` halfway, with the default model."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from stream_app.runners.local.database import DiskError
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.move import move_to_kafka
from stream_app.settings.load import load_settings
from tests.commands import run_process
from tests.kafka.broker import unique
from tests.runners.local.process import Server
from tests.runners.local.stories import CLOSED_BY, assert_alike, history, json_lines, settings
from tests.waiting import eventually
from tests.web.serving import call

FIRST, SECOND = history(1, 1_500), history(2, 1_500)
COUNTS = {
    "read": len(FIRST + SECOND),
    "used": 3_000 + 2 * sum(event["type"] == "link" for event in FIRST + SECOND),
}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    home = tmp_path_factory.mktemp("replay")
    (home / "events.jsonl").write_bytes(json_lines(FIRST + SECOND))
    (home / "settings.toml").write_text(settings("1h"))
    result = run_process(
        "replay", "events.jsonl", "--config", "settings.toml", "--as-of", CLOSED_BY, "--json", cwd=home
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def on_kafka(broker):
    """The tables that lead to a new prefix and its one source topic."""
    broker.create_topic(topic := unique("events"), 2)
    kafka = f'bootstrap = "{broker.bootstrap}"\nprefix = "{unique("moved")}"\nshards = 3'
    return f'[kafka]\n{kafka}\n[[sources]]\ntopic = "{topic}"'


def assert_ends_like(server, replayed):
    eventually(lambda: server.observations() == 3_000)
    assert_alike(server.snapshots(), replayed)
    eventually(lambda: COUNTS.items() <= server.get("/account").items())


def post_in_two_rounds(server):
    """The second's impressions are dated among the first's, which are learned by then."""
    assert server.post(FIRST)["accepted"] == len(FIRST)
    eventually(lambda: server.observations() == 1_500)
    assert server.post(json_lines(SECOND))["accepted"] == len(SECOND)


def test_serve_learns_what_replay_does(tmp_path, replayed):
    with Server(tmp_path, settings("0s")) as server:
        post_in_two_rounds(server)
        assert_ends_like(server, replayed)
        before = server.snapshots()
        server.stop()
    with Server(tmp_path) as server:
        assert [each["version"] for each in server.snapshots()] == [each["version"] for each in before]
        assert_alike(server.snapshots(), before)


def test_run_learns_the_same_from_posted_events(tmp_path, broker, replayed):
    with Server(tmp_path, settings("2s", on_kafka(broker)), "run") as server:
        eventually(lambda: call(f"{server.url}/health/ready").status == 200)
        post_in_two_rounds(server)
        assert_ends_like(server, replayed)
        assert server.post([FIRST[0], {"type": "link"}])["rejections"][0]["index"] == 1
        assert server.get("/pools/landing/draw?visitor=v1")["lines"]


def test_a_move_keeps_open_windows_links_and_what_was_learned(tmp_path, broker, replayed, monkeypatch):
    shards = "[kafka]\nshards = 3"
    with Server(tmp_path, settings("0s", shards)) as server:
        server.post(FIRST)
        eventually(lambda: server.observations() == 1_500)
    with Server(tmp_path, settings("1h", shards)) as server:
        server.post([event for event in SECOND if event["type"] != "outcome"])
    tables, config = on_kafka(broker), ["--config", server.config]

    def refusal(*arguments):
        result = run_process(*arguments, *config, cwd=tmp_path, STREAM_APP_HTTP_BIND="127.0.0.1:0")
        assert result.returncode == 1
        return result.stderr

    server.config.write_text(settings("0s", tables.replace("shards = 3", "shards = 4")))
    assert "set kafka.shards = 3" in refusal("move")
    server.config.write_text(settings("0s", tables))
    with monkeypatch.context() as patch, pytest.raises(DiskError):
        patch.setattr(Folder, "note", Mock(side_effect=DiskError))
        asyncio.run(move_to_kafka(server.data, load_settings(server.config)))
    assert "`stream-app move` did not finish" in refusal("run")
    assert (moved := run_process("move", *config, cwd=tmp_path)).returncode == 0, moved.stderr
    assert "already holds state" in refusal("move")
    assert "was moved to Kafka" in refusal("serve")

    (tmp_path / "later.jsonl").write_bytes(json_lines(event for event in SECOND if event["type"] == "outcome"))
    assert (sent := run_process("send", "later.jsonl", *config, cwd=tmp_path)).returncode == 0, sent.stderr
    with Server(tmp_path, command="run") as worker:
        assert_ends_like(worker, replayed)
