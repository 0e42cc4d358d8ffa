"""The other commands against a running `serve`."""

import json
import signal
import socket
import tomllib
from urllib.parse import urlsplit

import pytest

from stream_app.errors import SettingsError
from stream_app.settings.load import load_settings
from tests.commands import run_expecting
from tests.runners.local.process import Server
from tests.runners.local.stories import history, json_lines, settings
from tests.waiting import eventually
from tests.web.serving import KEYS, READ_KEY, call, serving_folder

PAGE = {"type": "impression", "time": "2025-01-01", "pool": "landing", "visitor": "v1", "lines": ["h1", "p1"]}


def observations(url):
    return call(f"{url}/pools/landing", key=READ_KEY).json["observations"]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Yields the URL and the service. settings.toml is what it was started with."""
    monkeypatch.chdir(tmp_path)
    rules = settings("0s", '[events]\noutcomes = ["Saved"]')
    with serving_folder(tmp_path / "stream-app-data", tomllib.loads(rules), **KEYS) as (url, service):
        http = "".join(f'{key} = "{value}"\n' for key, value in {"bind": urlsplit(url).netloc, **KEYS}.items())
        (tmp_path / "settings.toml").write_text(f"[http]\n{http}{rules}")
        yield url, service


def test_send_show_and_agent_need_only_the_settings(served, tmp_path):
    url, config = served[0], ["--config", "settings.toml"]
    events = history(0, 200)
    (tmp_path / "events.jsonl").write_bytes(json_lines(events))
    assert f"{len(events)} sent to {url}/events" in run_expecting("send", "events.jsonl", *config).stderr
    eventually(lambda: observations(url))
    records = [json.loads(line) for line in run_expecting("show", "landing", "--json", *config).stdout.splitlines()]
    assert records == [call(f"{url}/pools/landing{kind}", key=READ_KEY).json for kind in ("", "/agent")]
    assert "found" in run_expecting("show", *config).stdout
    assert "did you mean 'landing'" in run_expecting("show", "landin", *config, status=1).stderr
    assert "mobile" in run_expecting("agent", "infer", "--pool", "landing", "--predict", "device", *config).stdout


def test_a_url_needs_the_key_and_says_so(served):
    url = served[0]
    assert "STREAM_APP_HTTP_READ_KEY" in run_expecting("show", "--url", url, status=1).stderr
    assert (
        "landing"
        in run_expecting("show", "--url", f"{urlsplit(url).netloc}/", STREAM_APP_HTTP_READ_KEY=READ_KEY).stdout
    )
    assert "not as stream-app does" in run_expecting("show", "--url", f"{url}/elsewhere", status=1).stderr
    assert "hunter2" not in run_expecting("show", "--url", url.replace("//", "//me:hunter2@"), status=1).stderr


def test_send_takes_files_as_replay_does_and_names_what_the_service_rejects(served, tmp_path):
    (url, service), keys = served, {"STREAM_APP_HTTP_WRITE_KEY": KEYS["write_key"]}
    (tmp_path / "outcomes.csv").write_text("time,visitor\n2025-01-02,v1\n")
    (tmp_path / "indented.json").write_text(json.dumps([PAGE, PAGE | {"lines": ["h9"]}], indent=2))
    sent = run_expecting("send", "outcomes.csv", "indented.json", "--url", url, **keys)
    assert "1 more were rejected by the service: a line that its pool does not declare" in sent.stderr
    track = {"type": "track", "event": "Saved", "anonymousId": "v2", "timestamp": "2025-01-02T00:00:00Z"}
    (tmp_path / "segment.jsonl").write_bytes(json_lines([track]))
    run_expecting("send", "segment.jsonl", "--format", "segment", "--url", url, **keys)
    eventually(lambda: service.board.account()["read"] == 4)
    read = {each["kind"]: each["count"] for each in service.board.account()["entries"] if each["fate"] == "read"}
    assert read == {"impression": 1, "outcome": 2}
    (rejected,) = map(json.loads, run_expecting("rejected", "--json").stdout.splitlines())
    assert json.loads(rejected["record"])["lines"] == ["h9"] and "'h9'" in rejected["detail"]


def test_reset_works_while_it_runs_and_a_backup_keeps_what_was_learned(served, tmp_path):
    url, data = served[0], ["--data", "stream-app-data"]
    call(f"{url}/events", PAGE, key=KEYS["write_key"])
    eventually(lambda: observations(url))
    run_expecting("backup", "copy")
    assert "did you mean 'landing'" in run_expecting("reset", "landin", *data, status=1).stderr
    run_expecting("reset", "landing", "--config", "settings.toml")
    eventually(lambda: observations(url) == 0)
    with serving_folder(tmp_path / "copy", tomllib.loads(settings("0s"))) as (restored, _):
        assert observations(restored) == 1


def test_next_needs_a_shipped_page_and_results_keeps_the_last_phase(served, tmp_path):
    url, config = served[0], ["--config", "settings.toml"]
    call(f"{url}/events", PAGE, key=KEYS["write_key"])
    eventually(lambda: observations(url))
    assert "ship one first" in run_expecting("next", "landing", *config, status=1).stderr
    (file := tmp_path / "settings.toml").write_text(file.read_text() + 'ship = ["h2", "p1"]')
    run_expecting("apply", file)
    assert "in phase 2" in run_expecting("next", "landing", *config).stdout
    phases = json.loads(run_expecting("results", "--json", *config).stdout)["phases"]
    assert [(each["windows"], each["shipped"]) for each in phases] == [(1, ["h2", "p1"]), (0, None)]
    assert phases[1]["control"] == ["h2", "p1"] and call(f"{url}/results").status == 401


def test_a_new_measure_is_refused_until_the_pool_is_reset(tmp_path):
    data, changed = tmp_path / "data", settings("0s") + 'reward = "any"'
    with serving_folder(data, tomllib.loads(settings("0s"))) as (url, _):
        call(f"{url}/events", PAGE)
        eventually(lambda: observations(url))
    with pytest.raises(SettingsError, match="stream-app reset landing"), serving_folder(data, tomllib.loads(changed)):
        pass
    (tmp_path / "changed.toml").write_text(changed)
    run_expecting("reset", "landing", "--config", tmp_path / "changed.toml", "--data", data)
    with serving_folder(data, tomllib.loads(changed)) as (url, service):
        assert observations(url) == 0 and service.rules.pool("landing").reward == "any"


@pytest.mark.parametrize("command", [["backup", "copy"], ["rejected"], ["reset", "landing"]])
def test_a_mistyped_folder_is_not_created(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert "not a data folder" in run_expecting(*command, "--data", "typo", status=1).stderr
    assert not list(tmp_path.iterdir())


def test_only_keys_that_serve_does_not_read_name_a_cluster():
    assert not load_settings({"kafka": {"shards": 2, "checkpoint_every": "5s"}}).names_a_cluster
    assert load_settings({"kafka": {"prefix": "ours"}}).names_a_cluster
    assert load_settings({"kafka": {"bootstrap": "localhost:9092"}}).names_a_cluster


@pytest.mark.parametrize("command", [["send", "-"], ["show"], ["agent", "describe", "--pool", "landing"]])
def test_a_command_stops_when_no_serve_answers(command):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        bind = f"127.0.0.1:{unanswered.getsockname()[1]}"
        said = run_expecting(*command, status=1, stdin=json_lines([PAGE]), STREAM_APP_HTTP_BIND=bind).stderr
    assert f"no `stream-app serve` answers at http://{bind}" in said


def test_apply_settings_and_undo_work_on_a_running_service_with_no_admin_key(served, tmp_path):
    (url, service), file = served, tmp_path / "settings.toml"
    file.write_text(file.read_text().replace('"h3"]', '"h3", "h4"]') + 'lines.h4.text = "New \\u001b[2J"')
    said = "landing: adds the line “New \\x1b[2J” to headline\n"
    assert run_expecting("apply", file, "--dry-run").stdout == said and service.history.version == 1
    assert run_expecting("apply", file, "-m", "A fourth idea").stdout == said
    assert "h4" in [line["id"] for line in call(f"{url}/pools/landing", key=READ_KEY).json["lines"]]
    assert "Nothing to change" in run_expecting("apply", file).stderr
    assert "admin_key" in run_expecting("undo", "--url", url, "--config", file, status=1).stderr

    printed = run_expecting("settings", "--url", url, "--config", file).stdout
    assert tomllib.loads(printed) == load_settings(file).rules.document
    assert run_expecting("undo").stdout.startswith("landing: drops the line")
    assert ": A fourth idea (undone)\n" in run_expecting("settings", "--history").stdout


def test_an_apply_that_would_lose_evidence_needs_a_yes(served, tmp_path):
    url, file = served[0], tmp_path / "settings.toml"
    call(f"{url}/events", PAGE, key=KEYS["write_key"])
    eventually(lambda: observations(url))
    file.write_text(file.read_text() + 'window = "7d"')
    refused = run_expecting("apply", file, status=1)
    assert "Its 1 visitor so far" in refused.stdout and "pass -y" in refused.stderr
    assert observations(url) == 1
    run_expecting("apply", file, "-y")
    assert observations(url) == 0


def test_a_stopped_folder_is_not_taken_for_the_service_that_answers(served, tmp_path, monkeypatch):
    run_expecting("backup", "elsewhere/stream-app-data")
    monkeypatch.chdir(tmp_path / "elsewhere")
    refused = run_expecting("reset", "landing", "--config", "../settings.toml", status=1)
    assert "has another folder; pass --data or --url" in refused.stderr


def test_sighup_applies_the_file_and_a_bad_one_changes_nothing(tmp_path):
    with Server(tmp_path, settings("1h")) as server:
        for more, said in [("holdout = 7", "The settings stay as they were"), ("holdout = 0.5", "Change 2")]:
            server.config.write_text(settings("1h") + more)
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: said in server.log)  # noqa: B023
        assert server.get("/pools/landing")["holdout"]["share"] == 0.5
