"""The CPU time of `replay` on each kind of file, start-up included: `python -m tests.benchmarks.files [VISITORS]`."""

import csv
import gzip
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from tests.benchmarks.load import Load
from tests.events.shapes import as_lines

ROUNDS = 2
COLUMNS = ["type", "id", "time", "pool", "visitor", "lines", "propensities", "context.device", "name", "value"]


def write_csv(path, events, separator=","):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, delimiter=separator, extrasaction="ignore")
        writer.writeheader()
        for event in events:
            flat = {"lines": "|".join(event.get("lines", ())), "context.device": event.get("context", {}).get("device")}
            writer.writerow(event | flat | {"propensities": "|".join(map(str, event.get("propensities", ())))})


def write_files(folder, events):
    lines = as_lines(events)
    (folder / "events.jsonl").write_bytes(lines)
    (folder / "events.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    (folder / "array.json").write_text(json.dumps(events, separators=(",", ":")))
    write_csv(folder / "events.csv", events)
    write_csv(
        folder / "slashed-dates.csv", [event | {"time": event["time"].replace("-", "/")} for event in events], ";"
    )
    table = pyarrow.json.read_json(folder / "events.jsonl")
    times = table["time"].cast(pa.timestamp("ms", "UTC"))
    pyarrow.parquet.write_table(table.drop_columns("time").append_column("time", times), folder / "events.parquet")


def cpu_seconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-c", "from stream_app.cli.main import main; main()", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(visitors):
    events = [event for _, event in Load(visitors, seed=11).events()]
    with tempfile.TemporaryDirectory() as name:
        write_files(Path(name), events)
        runs = {path.name: ["replay", path, "--json"] for path in sorted(Path(name).iterdir())}
        runs["events.jsonl, --observations"] = [*runs["events.jsonl"], "--observations", Path(name) / "closed"]
        runs["events.jsonl, check"] = ["check", Path(name) / "events.jsonl"]
        rounds = [[cpu_seconds(*arguments) for arguments in runs.values()] for _ in range(ROUNDS)]
    print(f"{len(events):,} events")
    for name, seconds in zip(runs, map(min, *rounds), strict=True):
        print(f"{name:30}{seconds:7.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400_000)
