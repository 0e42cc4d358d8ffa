import re
import signal
import sys
from pathlib import Path

import pytest

from tests.commands import environment, run
from tests.deploy.containers import process
from tests.waiting import eventually
from tests.web.scenes import Scene
from tests.web.serving import call, serving


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_demo_serves_while_it_learns_and_afterwards(tmp_path, stop):
    log, variables = tmp_path / "demo.log", environment(STREAM_APP_HTTP_BIND="127.0.0.1:0")
    days = 17 if stop == signal.SIGINT else 3_000
    command = [Path(sys.executable).with_name("stream-app"), "demo", "--days", str(days), "--visitors", "500"]
    # A shell's background jobs inherit an ignored Ctrl-C.
    with process(command, log, env=variables, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as demo:
        url = eventually(lambda: re.search(r"http://[\d.:]+", log.read_text()), "the address")[0]
        eventually(lambda: b"Finish Friday" in call(url + "/").body, "the pool")
        if stop == signal.SIGINT:
            eventually(lambda: "until you press Ctrl-C" in log.read_text(), "the result")
            page = eventually(lambda: b"The run is over" in (body := call(url + "/").body) and body, "the last day")
            assert b"These visitors are simulated" in page
            assert b"No warnings" in page
            assert "Best page found" in log.read_text()
            assert call(f"{url}/events", {"type": "outcome"}).status == 403
        demo.send_signal(stop)
        assert demo.wait(30) == 0
    assert "Traceback" not in log.read_text()


def test_made_up_visitors_are_not_sent_to_a_real_pool_of_the_same_name(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with serving(Scene()) as url:
        result = run("demo", "--url", url)
    assert result.exit_code == 1
    assert "does not have the demo's own pool" in result.stderr


def test_an_option_that_would_do_nothing_is_refused():
    with serving(Scene()) as url:
        result = run("demo", "--url", url, "--days", "3")
    assert result.exit_code == 2
    assert "--days does not go with --url" in result.stderr
