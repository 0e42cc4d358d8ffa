"""`replay` of a history that is far larger than memory: `python -m tests.benchmarks.history [--events N]`.

The race's load is piped in many times over, each time with other visitors. It needs Linux.
"""

import argparse
import json
import math
import resource
import subprocess
from collections import Counter

import orjson

from tests.benchmarks.load import DAY, START, Load, iso
from tests.benchmarks.race import OURS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000)
    wanted = parser.parse_args().events
    # Started first, since a child's peak of memory begins at its parent's size.
    command = [*OURS, "replay", "-", "--json", "--as-of", iso(START + 120 * DAY)]
    replay = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pipesize=1 << 20)
    load = Load(min(wanted, 200_000))
    text = b"".join(orjson.dumps(event) + b"\n" for _, event in load.events())
    copies = math.ceil(wanted / text.count(b"\n"))
    for copy in range(copies):
        replay.stdin.write(text.replace(b'"visitor":"', b'"visitor":"%d' % copy))
    records = map(json.loads, replay.communicate()[0].splitlines())
    learned = Counter({each["pool"]: each["observations"] for each in records if each["kind"] == "weights"})
    assert learned == Counter({pool: count * copies for pool, count in load.observations.items()})
    usage, events = resource.getrusage(resource.RUSAGE_CHILDREN), copies * text.count(b"\n")
    print(f"{events:,} events: {usage.ru_utime + usage.ru_stime:.0f} CPU seconds, {usage.ru_maxrss >> 10} MiB")
