import json
import random

import pytest

from stream_app.errors import InputError
from stream_app.files import opening
from stream_app.files.documents import document_records
from stream_app.files.text import line_records
from tests.files.commands import write


def read(path, reader=document_records):
    batches = [batch for file in opening.open_file(path) for batch in reader(file)]
    records = [pair for batch in batches for pair in zip(batch.lines, batch.records, strict=True)]
    return records, [fault for batch in batches for fault in batch.faults]


@pytest.mark.parametrize("layout", ["array", "objects", "lines"])
@pytest.mark.parametrize("seed", range(10))
def test_records_and_their_lines_do_not_depend_on_where_pieces_end(tmp_path, monkeypatch, seed, layout):
    rng, text, expected = random.Random(seed), "[" if layout == "array" else "", []
    for at in range(40):
        tricky = "".join(rng.choices('\\"[]{},\né', k=rng.randrange(8)))
        value = {"text": tricky, tricky: [{"in": [at, {}]}, []]}
        text += "," * (at > 0 and layout == "array") + rng.choice(["\n", "\n \n"] if layout == "lines" else ["", " \n"])
        expected.append((text.count("\n") + 1 if layout == "lines" else at + 1, value))
        text += json.dumps(value, indent=None if layout == "lines" else rng.choice([None, 1]), ensure_ascii=False)
    text = (text + "]" * (layout == "array")).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    monkeypatch.setattr(opening, "PIECE_BYTES", rng.randrange(4, 300))
    records, faults = read(write(tmp_path / "file", text), line_records if layout == "lines" else document_records)
    assert ([(line, json.loads(record)) for line, record in records], faults) == (expected, [])


def test_numbers_and_half_characters_cost_no_record(tmp_path):
    records, _ = read(write(tmp_path / "file", '[{"id":18446744073709551617,"n":0.10},\n7,"cut \\ud83d"]\n[{"a":2}]'))
    assert [record for _, record in records[:2]] == [b'{"id":18446744073709551617,"n":0.10}', b"7"]
    assert records[3] == (4, b'{"a":2}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(('[{"a":1},\n' + end, "record 2 is not JSON, or is cut short") for end in ('{"a":', "", '{"a":"te')),
        ('[{"a":1},\n{"a":oops},\n{"a":2}]', "record 2 .*oops"),
        ('[{"a":1}]\n]', "not JSON"),
        ("[\n" + '["' + "x" * 3_000_000, "record 1 is over"),
        ("[" * 200_000 + "]" * 200_000, "nested too deeply"),
        ('[{"a":' + "9" * 5_000 + "}]", "thousands of digits"),
        ('[{"a":1e' + "9" * 30 + "}]", "not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_document_stops_the_file_and_says_where(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "file", text))


@pytest.mark.parametrize("size", [1_048_577, 3_000_000])
def test_a_line_over_the_limit_is_passed_over(tmp_path, size):
    records, faults = read(write(tmp_path / "file", "a\n" + "x" * size + "\nb\n" + "x" * size), line_records)
    assert (records, [fault.line for fault in faults]) == ([(1, b"a\n"), (3, b"b\n")], [2, 4])
