"""docs/schemas follows from the structs. `python -m tests.test_schemas` writes it anew."""

import json
from pathlib import Path

import jsonschema
import msgspec
import pytest

from stream_app import Pipeline
from stream_app.agent.record import AgentRecord
from stream_app.errors import InputError
from stream_app.policy.record import PolicyRecord
from stream_app.runners.kafka.intake.rejected import RejectedRecord
from stream_app.snapshots import History, Weights, read_weights
from stream_app.stages.observations import ObservationsRecord

FOLDER = Path(__file__).parents[1] / "docs/schemas"
RECORDS = {
    "weights": Weights,
    "policy": PolicyRecord,
    "history": History,
    "agent": AgentRecord,
    "observations": ObservationsRecord,
    "rejected": RejectedRecord,
}


def schema_of(struct):
    definitions = msgspec.json.schema(struct)["$defs"]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | definitions.pop(struct.__name__) | {"$defs": definitions}


@pytest.mark.parametrize("kind", RECORDS)
def test_the_published_schema_is_that_of_the_struct(kind):
    published = json.loads((FOLDER / f"{kind}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(published)
    assert published == schema_of(RECORDS[kind])


@pytest.mark.parametrize("written", [dict, msgspec.json.encode])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"kind": "agent"}, "not a pool's weights"), ({"schema": 3}, "upgrade"), ({"lines": 3}, r"damaged.*\$\.lines")],
)
def test_a_record_that_cannot_be_read_says_why(written, change, message):
    record = Pipeline({"pools": {"p": {"lines": {"a": {}}}}}).snapshot("p")
    assert read_weights(written(record | {"unknown": 1})).lines[0].id == "a"
    with pytest.raises(InputError, match=message):
        read_weights(written(record | change))


if __name__ == "__main__":
    for kind, struct in RECORDS.items():
        (FOLDER / f"{kind}.schema.json").write_text(json.dumps(schema_of(struct), indent=2) + "\n")
