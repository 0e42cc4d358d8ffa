import csv
import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_app.errors import InputError
from stream_app.files import opening
from stream_app.files.rows import read_rows
from stream_app.files.tables import read_grid, read_table
from tests.files.commands import write

CLEAN = "code,region,rate\n007,NA,1.0\n42,café,\n"
COLUMNS = {"code": ["007", "42"], "region": ["NA", "café"], "rate": ["1.0", None]}
SAVED = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "a separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": '"code", "region", "rate"\n"007", "NA", "1.0"\n"42", "café", ""\n',
    "a title": "Rates, by region\n\n" + CLEAN,
    "a padded title": "Rates,,\n,,\n" + CLEAN,
    "export details": "# Exported: today\n# Rows: 2, columns: 3, format: CSV\n" + CLEAN,
    "group names": "Place,,Figures\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "separators after the rows only": CLEAN.replace("\n", ",\n").replace("rate,", "rate"),
    "an index": ",code,region,rate\n0,007,NA,1.0\n1,42,café,\n",
    "separate accents": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("expect", [(), ("code", "rate")])
@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, content, expect):
    assert read_table(write(tmp_path / "table", content), expect).to_pydict() == COLUMNS


def test_expected_names_fix_the_case_and_find_the_header(tmp_path):
    path = write(tmp_path / "table.csv", "Source,survey,2026\n" + CLEAN.replace("code,region", "CODE,Region "))
    assert read_table(path, ["code", "region"]).to_pydict() == COLUMNS


def test_one_column(tmp_path):
    assert read_table(write(tmp_path / "one.csv", "lines\na|b\nc|d\n")).to_pydict() == {"lines": ["a|b", "c|d"]}


def test_parquet_becomes_text(tmp_path):
    table = pa.table({"CODE": pa.array(["007", " "]).dictionary_encode(), "count": [1, None], "new": [True, False]})
    pyarrow.parquet.write_table(table, tmp_path / "table.parquet")
    write(tmp_path / "table.gz", gzip.compress((tmp_path / "table.parquet").read_bytes()))
    for name in ("table.parquet", "table.gz"):
        found = read_table(tmp_path / name, ["code"]).to_pydict()
        assert found == {"code": ["007", None], "count": ["1", None], "new": ["true", "false"]}


def test_a_loose_grid_keeps_every_cell(tmp_path):
    path = write(tmp_path / "grid.csv", ',none,some,\nA,1\nB,"2,\n5",3,,extra\n')
    expected = {"column_1": ["A", "B"], "none": ["1", "2,\n5"], "some": [None, "3"], "column_5": [None, "extra"]}
    assert read_grid(path, ["none", "some"]) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN + "1,2\n", ":4: wrong number of cells: 2 where the header has 3"),
        (CLEAN + "1,2,3,4\n", "put quotes around"),
        (CLEAN + '1,2,"3\n4,5,6\n', ":4: a quote is opened and never closed"),
        (CLEAN.encode("cp1252"), ":3: invalid UTF-8: save the file as UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "Total,,1.0\n", "looks like totals"),
        (CLEAN.replace("rate\n", "rate\n,,(%)\n"), "looks like units"),
        ("a,b,a\n1,2,3\n", "2 columns are named 'a'"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (b"PAR1\x15" + bytes(40), "cut short"),
        (CLEAN + "x" * 1_100_000 + "\n", ":4: over 1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(write(tmp_path / "table.csv", content))


@pytest.mark.parametrize("seed", range(20))
def test_rows_and_their_lines_do_not_depend_on_where_pieces_end(tmp_path, monkeypatch, seed):
    rng, text, expected = random.Random(seed), io.StringIO(), []
    writer = csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow(["first", "second"])
    for _ in range(60):
        row = ["x" + "".join(rng.choices('ab,"\n é', k=rng.randrange(6))) + "y" for _ in range(2)]
        expected.append((text.getvalue().count("\n") + 1, *row))
        writer.writerow(row)
        text.write("\n" * rng.randrange(2))
    monkeypatch.setattr(opening, "PIECE_BYTES", rng.randrange(20, 200))
    found = []
    for file in opening.open_file(write(tmp_path / "table.csv", text.getvalue())):
        for rows in read_rows(file, ["first", "second"]):
            assert not rows.faults
            found += zip(rows.lines, *rows.table.to_pydict().values(), strict=True)
    assert found == expected
