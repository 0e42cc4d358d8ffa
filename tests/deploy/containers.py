"""Runs what a container would, as a process: its own arguments, variables and files, with addresses on loopback."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.files import image_stages, variables_of, without_settings

PATIENCE_SECONDS = 120


def replaced(text, changes):
    for old, new in changes.items():
        text = text.replace(old, str(new))
    return text


@contextmanager
def process(command, log, **options):
    with log.open("wb") as file:
        running = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)
    try:
        yield running
    except Exception as error:
        error.add_note(f"{log.name}:\n{log.read_text()[-2_000:]}")
        raise
    finally:
        running.kill()
        running.wait()


def container(arguments, variables, changes, log):
    """Of our image. `changes` map its paths and addresses to this machine's."""
    own = {name: value for name, value in variables_of(image_stages()[-1]).items() if name.startswith("STREAM_APP_")}
    variables = {name: replaced(value, changes) for name, value in (own | variables).items()}
    assert variables["STREAM_APP_HTTP_BIND"].startswith("127.0.0.1:")
    command = [Path(sys.executable).with_name("stream-app"), *(replaced(each, changes) for each in arguments)]
    return process(command, log, env=without_settings() | variables, cwd=log.parent)


def until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            if result := condition():
                return result
        except ConnectionError:
            pass
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.25)
