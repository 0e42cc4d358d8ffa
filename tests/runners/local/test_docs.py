import json
import re
import shlex
import subprocess
import sysconfig
import tomllib
from os import environ, pathsep

from stream_app.settings.load import load_settings
from tests.commands import environment, run_expecting
from tests.manual import blocks, page_text
from tests.waiting import eventually
from tests.web.serving import call, serving_folder


def test_the_examples_work(tmp_path):
    (first,), (access,) = blocks("serve.md", "toml"), blocks("http.md", "toml")
    load_settings(tomllib.loads(access)).http.check_safe_to_listen()
    (tmp_path / "settings.toml").write_text(first)
    with serving_folder(tmp_path / "stream-app-data", tomllib.loads(first)) as (url, _):

        def run(start):
            (script,) = (block for block in blocks("serve.md", "sh") if block.startswith(start))
            path = sysconfig.get_path("scripts") + pathsep + environ["PATH"]
            variables = environment(PATH=path, STREAM_APP_URL=url, no_proxy="*")
            command = ["sh", "-ec", script.replace("http://127.0.0.1:6066", url)]
            return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, check=True).stdout

        drawn, posted = map(json.loads, run("curl").splitlines())
        shown_answer, shown_page = map(json.loads, blocks("http.md", "json"))
        assert posted["accepted"] == 3
        assert drawn.keys() == shown_page.keys() and drawn["impression"].keys() == shown_page["impression"].keys()
        eventually(lambda: call(f"{url}/pools/landing").json["mean_reward"] == 1)
        assert b"Ship on Friday" in run("stream-app show")
        run("stream-app backup")
        assert any((tmp_path / "backups" / "monday").iterdir())

        page = drawn["impression"]
        assert call(f"{url}/events", [page, page | {"time": None}, page]).json == shown_answer
        for route in re.findall(r"^\| `GET ([^`\[]+)", page_text("http.md"), re.MULTILINE):
            assert call(url + route.replace("<pool>", "landing")).status == 200, route


def test_the_page_on_changes_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, added = blocks("changing.md", "toml")
    with serving_folder(tmp_path / "stream-app-data", tomllib.loads(first)):
        (tmp_path / "settings.toml").write_text(first + added)
        for session in "".join(blocks("changing.md", "console")).split("$ stream-app ")[1:]:
            command, shown = session.split("\n", 1)
            assert run_expecting(*shlex.split(command)).stdout.startswith(shown.removesuffix("...\n"))
