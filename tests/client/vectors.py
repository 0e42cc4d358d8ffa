"""Pools with any settings, and visitors of them. `python -m tests.client.vectors` writes the manual's test vectors."""

import json

import numpy as np

from stream_app.client import Sampler
from tests.client.records import changed, record_of
from tests.manual import DOCS
from tests.model.traffic import DEVICES

VECTORS = DOCS / "reference/policy-vectors.json"
NOW = 1_800_000_000_000


def any_record(rng, most_lines=9):
    """With picks, pins, retired lines, floors, contexts, a control or a shipped page, and near or far leaders."""
    slots = {}
    for name in "abc"[: rng.integers(1, 4)]:
        count = int(rng.integers(2, most_lines))
        slots[name] = {"lines": [f"{name}{at}" for at in range(count)], "pick": int(rng.integers(1, min(count, 4)))}
    record = record_of(slots=slots, context=DEVICES)
    count, gaps = len(record["lines"]), rng.choice([0, 1, 1, 30])
    lines = {
        line["id"]: {
            "score": gaps * rng.normal(),
            "spread": rng.choice([0, 0.3, 1, 1]).item(),
            "least_share": rng.choice([0, 0, 0.02, 0.5]).item(),
            "pinned": bool(rng.random() < 0.08),
            "retired": bool(rng.random() < 0.08),
        }
        for line in record["lines"]
    }
    page = [line for slot in slots.values() for line in rng.choice(slot["lines"], slot["pick"], False).tolist()]
    groups = [{"values": ["mobile"], "score": rng.normal(size=count).tolist(), "spread": [1] * count}]
    first = [{"id": line, "slot": line[0], "text": "As it was"} for line in ["a-gone", *page[1:]]]
    return json.loads(json.dumps(changed(record, **lines))) | {
        "overall": {"share": 0.2, "page": first if rng.random() < 0.7 else None} if rng.random() < 0.3 else None,
        "salt": int(rng.integers(100)),
        "ship": page if rng.random() < 0.1 else None,
        "holdout": record["holdout"] | {"share": 0.3, "control": page if rng.random() < 0.5 else None},
        "segments": {"chance": 1, "variates": ["device"], "lines": list(range(count)), "groups": groups},
    }


def any_question(rng, record):
    """A context, and the eligible lines."""
    eligible = [line["id"] for line in record["lines"] if rng.random() < 0.7] if rng.random() < 0.6 else None
    return {"device": rng.choice(["mobile", " Mobile", "desktop", "tv"]).item()}, eligible


def any_case(rng, visitors, most_lines=9):
    """A policy, and some visitors with their pages."""
    sampler, draws = Sampler(record := any_record(rng, most_lines)), []
    for number in range(visitors):
        visitor = rng.choice([str(number), f"Zoë-{number}🙂", rng.bytes(16).hex()]).item()
        page = sampler.draw(visitor, *(question := any_question(rng, record)), time=NOW)
        drawn = {"holdout": page.holdout, "lines": page.lines, "propensities": page.propensities or []}
        drawn |= {"overall": True} if page.overall else {}
        draws.append({"visitor": visitor, "context": question[0], "eligible": question[1], "page": drawn})
    return {"policy": sampler.policy, "draws": draws}


if __name__ == "__main__":
    cases = [json.dumps(any_case(np.random.default_rng(seed), 12, 7), ensure_ascii=False) for seed in range(12)]
    VECTORS.write_text("[\n" + ",\n".join(cases) + "\n]\n", encoding="utf-8")
