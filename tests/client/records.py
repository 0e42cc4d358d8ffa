"""Weights records that are set by hand."""

from tests.model.traffic import learned, snapshot_of

SLOTS = {"headline": {"lines": ["h1", "h2", "h3"]}, "proof": {"lines": ["p1", "p2", "p3", "p4"], "pick": 2}}


def changed(record, **lines):
    """With other values for some keys of some lines, as in `h1={"retired": True}`."""
    return record | {"lines": [line | lines.get(line["id"], {}) for line in record["lines"]]}


def favouring(record, *winners):
    scores = {line["id"]: {"score": float(line["id"] in winners), "spread": 0.01} for line in record["lines"]}
    return changed(record, **{line: each | {"least_share": 0} for line, each in scores.items()}) | {"uniform_share": 0}


def record_of(**table):
    """Without a policy, so that a sampler works it out from whatever is changed."""
    record = snapshot_of(learned(**{"slots": SLOTS} | table)) | {"schema": 1, "window_ms": 14 * 86_400_000}
    return {key: value for key, value in record.items() if key != "policy"}
