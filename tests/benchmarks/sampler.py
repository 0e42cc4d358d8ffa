"""CPU microseconds of a draw and of taking a new snapshot, and the time that the import takes.

python -m tests.benchmarks.sampler
"""

import subprocess
import sys

import numpy as np

from stream_app.client import Sampler
from tests.benchmarks.model import row, seconds, traffic
from tests.model.traffic import DEVICES, ids, learned, snapshot_of

IMPORT = "import time; began = time.perf_counter(); import stream_app.client; print(time.perf_counter() - began)"
VISITORS = [f"{visitor:032x}" for visitor in range(1_000)]


def time_sampler(rng, lines, slots):
    names = np.reshape(ids(lines), (slots, -1)).tolist()
    table = {"context": DEVICES, "slots": {f"s{at}": {"lines": each} for at, each in enumerate(names)}}
    snapshot = snapshot_of(learned(traffic(rng, lines, 2, 200_000, 20), **table))
    sampler, context, eligible = Sampler(snapshot), {"device": "mobile"}, ids(lines)[::2]
    draws = [
        lambda: [sampler.draw(visitor, context) for visitor in VISITORS],
        lambda: [sampler.draw(visitor, context, eligible) for visitor in VISITORS],
        lambda: [sampler.draw(visitor, context).impression() for visitor in VISITORS],
    ]
    return [*(seconds(each) / len(VISITORS) * 1e6 for each in draws), seconds(Sampler, snapshot) * 1e6]


if __name__ == "__main__":
    row("", ["draw", "eligible", "impression", "snapshot"])
    for lines, slots in ((3, 1), (30, 3), (300, 5), (1_000, 5)):
        row(f"{lines} lines in {slots} slots", time_sampler(np.random.default_rng(), lines, slots))
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    print(f"import stream_app.client: {np.median(imports):.3f} s")
