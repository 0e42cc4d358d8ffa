"""What `check` found, as plain values."""

from collections import Counter
from typing import Any

from stream_app.checking.findings import Findings
from stream_app.checking.sample import Sample
from stream_app.events.native import OTHER
from stream_app.names import printable

SCHEMA = 1
_TOLD_APART = ("returning", "part of a page")
_EXAMPLE_BYTES = 300


def report_of(sample: Sample, findings: Findings) -> dict[str, Any]:
    dry_run = sample.dry_run
    read: Counter[tuple[str, str]] = Counter()
    for piece in sample.slices:
        read[printable(piece.origin), piece.format] += len(piece.records)
    repeats = dry_run.repeats()
    reached = dry_run.count("outcome", "used", "duplicate")
    return {
        "kind": "check",
        "schema": SCHEMA,
        "complete": sample.complete,
        "read": [{"origin": origin, "format": format, "records": count} for (origin, format), count in read.items()],
        "names": [
            {"name": name, "taken_as": "ignored" if kind == OTHER else kind, "count": count}
            for (name, kind), count in sample.names.most_common()
        ],
        "pools": [
            {"pool": name, "windows": pool.windows, "rewarded": pool.rewarded, "lines": dict(pool.lines.most_common())}
            for name, pool in sorted(dry_run.pools.items(), key=lambda each: (-each[1].windows, each[0]))
        ],
        "impressions": {
            "trials": dry_run.count("impression", "used"),
            "returning": repeats.get("returning", 0),
            "parts_of_a_page": repeats.get("part of a page", 0),
            "other_repeats": sum(count for reason, count in repeats.items() if reason not in _TOLD_APART),
        },
        "outcomes": {"usable": reached + dry_run.count("outcome", "unmatched"), "reached": reached},
        "rejections": [
            {
                "reason": reason,
                "count": each.count,
                "place": printable(each.place),
                "detail": each.verdict.detail[:_EXAMPLE_BYTES],
                "record": each.record[:_EXAMPLE_BYTES].decode(errors="backslashreplace").strip(),
            }
            for reason, each in sorted(sample.rejections.items(), key=lambda each: -each[1].count)
        ],
        "account": {key: value for key, value in dry_run.account.items() if type(value) is int or key == "entries"},
        "problems": list(map(printable, findings.problems)),
        "warnings": list(map(printable, findings.warnings)),
    }
