"""`demo --url`: the demo's visitors come to a running service, in real time."""

import time
from typing import Any

import orjson

from stream_app.cli.messages import say
from stream_app.client import Sampler
from stream_app.errors import InputError, StreamAppError
from stream_app.remote import Remote
from stream_app.simulation.crowd import Crowd, Event
from stream_app.simulation.site import POOL, settings
from stream_app.times import SECOND, now_ms

VISITORS_A_SECOND = 200
_PATIENCE_SECONDS = 120
# A worker that has only just started lists no pool.
_STARTING_SECONDS = 30


def visit(remote: Remote) -> None:
    """Runs until it is interrupted."""
    sampler, answered = Sampler(_weights(remote)), time.monotonic()
    # Never seeded: after a restart, the same visitors would all be repeats.
    crowd, unsent = Crowd(sampler.snapshot["window_ms"]), list[Event]()
    say(f"Sending {VISITORS_A_SECOND} visitors a second to {remote.url}. Ctrl-C stops them.")
    while True:
        now, is_well = now_ms(), time.monotonic() < answered + 3
        crowd.invite(VISITORS_A_SECOND if is_well else 0, now - SECOND, now)
        unsent += crowd.events(sampler, now)
        try:
            if unsent:
                remote.call("/events", b"\n".join(map(orjson.dumps, unsent)))
                unsent = []
            sampler.update(_weights(remote))
            answered = time.monotonic()
        except InputError:
            raise
        except StreamAppError:
            # A worker that restarts is soon back, and what it missed is sent then.
            if time.monotonic() > answered + _PATIENCE_SECONDS:
                raise
        time.sleep(max(0, now + SECOND - now_ms()) / SECOND)


def _weights(remote: Remote) -> dict[str, Any]:
    """Made-up events must never reach a real pool, whatever its name."""
    ours = {line: each["text"] for line, each in settings()["pools"][POOL]["lines"].items()}
    deadline = time.monotonic() + _STARTING_SECONDS
    while not (pools := orjson.loads(remote.call("/pools"))["pools"]) and time.monotonic() < deadline:
        time.sleep(0.5)
    if POOL in pools:
        weights: dict[str, Any] = orjson.loads(remote.call(f"/pools/{POOL}"))
        if {line["id"]: line["text"] for line in weights["lines"]} == ours:
            return weights
    raise InputError(
        f"{remote.url} does not have the demo's own pool, and made-up visitors would spoil any other; "
        "start a service with deploy/compose/stream-app.toml"
    )
