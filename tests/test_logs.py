import json
import subprocess
import sys

SCRIPT = """
import logging, sys
from stream_app.logs import start_logging
start_logging(*sys.argv[1:])
logging.getLogger("stream_app.test").info("pool %s", "a\\nERROR forged\\x1b[2J", extra={"fields": {"count": 3}})
logging.getLogger("aiokafka.conn").error("a retry")
logging.getLogger("aiokafka.conn").debug("a request with a password")
"""


def logged(*options):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *options], capture_output=True, text=True, check=True)
    assert not done.stdout
    return done.stderr.splitlines()


def test_an_event_is_one_line_whatever_its_text():
    (line,) = logged("text", "info")
    assert line.endswith(r"INFO    pool a\nERROR forged\x1b[2J")


def test_json_has_the_fields_and_debug_adds_the_libraries_but_not_their_requests():
    ours, theirs = map(json.loads, logged("json", "debug"))
    assert (ours["level"], ours["count"], theirs["message"]) == ("info", 3, "a retry")
