import random

import pytest

from stream_app.events.json_lines import JsonLines
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import Intake

GOOD = b'{"type":"outcome","visitor":"v%d","time":1735689600}\n'
ODD = [
    b'{"type":"outcome"}{"type":"link"}\n',
    b'{"type":"outcome","context":{}\n',
    b'{"type":"outcome","unknown":"a}\n',
    b'{b"}\n',
    b'{"type":"outcome","unknown":[{}\n',
    b"{}]}\n",
    b'{"type":"outcome","value":"much"}\n',
    b'{"type":"outcome","name":"\\ud83d"}\n',
    b'{"type":"outcome","name":"\xff"}\n',
    b'{"type":"page","value":[]}\n',
    b"{}\n",
]


@pytest.mark.parametrize("seed", range(40))
def test_lines_give_the_same_events_together_as_apart(seed):
    rng, intake = random.Random(seed), Intake(first_generation(load_settings({}).rules, 0), 1)
    start = rng.randrange(len(ODD))
    # Two values on one line would make up for one value on two.
    records = [GOOD % 0, *ODD[: rng.randint(0, 1)], *ODD[start : start + rng.randint(0, 2)], GOOD % 1]
    assert intake.decode(JsonLines.of(b"".join(records)), "native") == intake.decode(records, "native")


@pytest.mark.parametrize("text", [b"", b"\n", b"{}", b"{}\n\n{}\n", b"{}\n {}\n", b"{} \n", b"{\n}\n", b"a\tb\n"])
def test_other_lines_are_not_taken(text):
    assert JsonLines.of(text) is None


def test_they_are_indexed_and_sliced_as_a_list_is():
    records = [GOOD % 10**power for power in range(5)]
    lines = JsonLines.of(b"".join(records))
    assert (lines[0], lines[-1], lines[1:][1], lines[:2].longest) == (
        records[0],
        records[4],
        records[2],
        len(records[1]),
    )
    for part in (slice(None), slice(1, 3), slice(4, 9), slice(3, 1), slice(7, 9), slice(None, None, -2)):
        assert (list(lines[part]), len(lines[part])) == (records[part], len(records[part]))
