"""The speed of each format, from records to closed windows: `python -m tests.benchmarks.formats [VISITORS]`."""

import gc
import random
import sys
import time

from stream_app.runners.replay import Replay
from stream_app.settings.rules import Rules
from stream_app.stages.intake.stage import SLICE_EVENTS
from tests.benchmarks.load import Load, iso
from tests.events.shapes import SHAPES, as_record

ROUNDS = 3
RULES = Rules({"events": {"outcomes": ["report_*"], "value": "rows"}, "defaults": {"model": "plain"}})


def among_others(timed, signed_in):
    """One event in twenty is ours. Of the rest, the share `signed_in` has both ids, and so links them."""
    rng = random.Random(1)
    for _, event in timed[: len(timed) // 20]:
        yield event
        user = {"user": f"u-{event['visitor']}"} if rng.random() < signed_in else {}
        for number in range(19):
            ids = {"id": f"{event['id']}-{number}", "visitor": event["visitor"], **user}
            yield {"type": "other", "name": f"clicked_{number}", "time": event["time"], **ids}


def by_user(timed):
    """Each converting visitor signs up once, and outcomes carry only the user."""
    linked = set()
    for ms, event in timed:
        if event["type"] != "outcome":
            yield event
            continue
        visitor = event["visitor"]
        if visitor not in linked:
            linked.add(visitor)
            yield {"type": "link", "id": f"l-{visitor}", "time": iso(ms - 1), "visitor": visitor, "user": visitor[::-1]}
        yield {key: value for key, value in event.items() if key != "visitor"} | {"user": visitor[::-1]}


def seconds(records, format):
    started = time.process_time()
    replay = Replay(RULES)
    for start in range(0, len(records), SLICE_EVENTS):
        if replay.add(replay.intake.decode(records[start : start + SLICE_EVENTS], format)):
            raise AssertionError(f"{format} rejected some of the load")
    replay.finish()
    return time.process_time() - started


def main(visitors):
    timed = list(Load(visitors, seed=7).events())
    events = [event for _, event in timed]
    streams = {shape: (shape, events) for shape in SHAPES if shape != "native"}
    streams["native, outcomes by user"] = "native", list(by_user(timed))
    for shape in ("native", "segment", "posthog capture", "snowplow tsv", "amplitude", "mixpanel", "ga4"):
        streams[f"{shape}, 95% others"] = shape, list(among_others(timed, 0))
    streams["segment, 95% others, half signed in"] = "segment", list(among_others(timed, 0.5))
    native = list(map(as_record, events))
    gc.freeze()
    gc.set_threshold(100_000)
    print(f"{'':38}{'bytes':>6}{'events/s':>11}{'MB/s':>7}   against native: per event, per byte")
    for name, (shape, stream) in {"native": ("native", events), **streams}.items():
        format, written = SHAPES[shape]
        records = [as_record(written(event)) for event in stream]
        pairs = [(seconds(records, format), seconds(native, "native")) for _ in range(ROUNDS)]
        own, base = map(min, zip(*pairs, strict=True))
        size, base_size = sum(map(len, records)), sum(map(len, native))
        per_event, per_byte = len(records) / own / (len(native) / base), size / own / (base_size / base)
        rates = f"{size / len(records):6.0f}{len(records) / own:11,.0f}{size / own / 1e6:7.0f}"
        print(f"{name:38}{rates}{per_event:28.2f}{per_byte:10.2f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
