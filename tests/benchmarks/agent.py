"""The agent's speed and memory: python -m tests.benchmarks.agent [DIRECTORY]

DIRECTORY holds metadata.csv, train.csv and test.csv of the income example of ADA511 (UCI Adult). Without it, rows of
the same shape are generated.
"""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

from stream_app.agent import Agent, build_agent, decide_many, files

ADVERTS = {"A": [-1, 3], "B": [2, 2], "C": [3, -1]}
SIZES = (7, 16, 7, 14, 6, 5, 2, 42, 2)


def cpu_seconds(work, repeats=5):
    """The least of several runs, which is the one that other programs disturbed least."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def generate(rows, sizes, seed=0):
    rng = np.random.default_rng(seed)
    variates = {f"v{i}": [f"value{j}" for j in range(size)] for i, size in enumerate(sizes)}
    columns = {
        name: np.array(values, object)[(rng.zipf(1.8, rows) - 1) % len(values)].tolist()
        for name, values in variates.items()
    }
    return variates, columns


def write_example(directory):
    for seed, (name, rows) in enumerate({"train": 11_306, "test": 33_914}.items()):
        variates, columns = generate(rows, SIZES, seed)
        with (directory / f"{name}.csv").open("w", newline="") as file:
            files.write_csv(file, [list(columns), *zip(*columns.values(), strict=True)])
    with (directory / "metadata.csv").open("w", newline="") as file:
        files.write_csv(file, files.metadata_rows(variates))


def build_and_decide(metadata, train, test):
    agent = build_agent(metadata, train)
    return agent, decide_many(agent.infer_many(list(agent.variates)[-1], test), ADVERTS, seed=0)


def example(directory):
    paths = [directory / f"{name}.csv" for name in ("metadata", "train", "test")]
    first = cpu_seconds(lambda: build_and_decide(*paths), repeats=1)
    later = cpu_seconds(lambda: build_and_decide(*paths))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"build and decide, from files: {first:.3f} s at first, then {later:.3f} s; peak {peak:.0f} MiB")

    agent, choices = build_and_decide(*paths)
    target, values = list(agent.variates.items())[-1]
    train, test = (list(csv.DictReader(path.read_text().splitlines())) for path in paths[1:])
    earned = sum(ADVERTS[best][values.index(row[target])] for best, row in zip(choices.best, test, strict=True))
    print(f"k peaks at {agent.k_posterior.argmax()}; {len(test):,} decisions earn {earned:,}")
    print(f"build and decide, from dicts: {cpu_seconds(lambda: build_and_decide(agent.variates, train, test)):.3f} s")
    cases = [{name: value for name, value in row.items() if name != target} for row in test[:5_000]]
    each = cpu_seconds(lambda: [agent.infer([target], case) for case in cases]) / len(cases)
    print(f"one infer with all predictors: {each * 1e6:.1f} microseconds")

    arguments = ["agent", "decide", paths[1], "--metadata", paths[0], "--predict", target, "--cases", paths[2]]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([Path(sys.executable).with_name("stream-app"), *arguments], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"the command, start-up included: {sum(after[:2]) - sum(before[:2]):.2f} s")


def scaling(directory):
    for sizes in (SIZES, (10,) * 30 + (2,)):
        times = {}
        for rows in (10_000, 100_000, 1_000_000):
            variates, columns = generate(rows, sizes)
            path = directory / "rows.csv"
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
            times[rows] = cpu_seconds(lambda v=variates, path=path: build_and_decide(v, path, path), repeats=3)
        steps = ", ".join(
            f"{rows:,} rows {seconds:.3f} s" + (f" (x{seconds / times[rows // 10]:.1f})" if rows // 10 in times else "")
            for rows, seconds in times.items()
        )
        print(f"{len(sizes)} variates: {steps}")


def publishing():
    rng = np.random.default_rng(0)
    variates = {"line": [f"{i:0128}" for i in range(1_000)], "context": range(30), "outcome": ["none", "some"]}
    cells, counts = np.indices((1_000, 30, 2)).reshape(3, -1).T, rng.integers(1, 10**6, 60_000)
    seconds = cpu_seconds(lambda: Agent.from_counts(variates, cells, counts).to_snapshot())
    agent = Agent.from_counts(variates, cells, counts)
    print(f"the largest pool's record: {seconds * 1e3:.1f} ms, {len(orjson.dumps(agent.to_snapshot())):,} bytes")
    seconds = cpu_seconds(lambda: agent.compare("line", "outcome").interval(), repeats=2)
    print(f"intervals for its 1,000 lines: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if len(sys.argv) < 2:
            write_example(Path(scratch))
        example(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
        scaling(Path(scratch))
        publishing()
