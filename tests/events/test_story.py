import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.events.shapes import SHAPES, as_lines
from tests.events.story import OBSERVATIONS, STORY, STORY_SETTINGS
from tests.files.commands import replay, write

TABLES = [shape for shape in SHAPES if shape not in ("snowplow tsv", "snowplow json")]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_format_gives_the_same_observations_and_account(tmp_path, shape):
    result = replay(tmp_path, write(tmp_path / "events", as_lines(STORY, shape)), "--format", SHAPES[shape][0])
    assert result.observations == OBSERVATIONS
    account = " ".join(result.stderr.split())
    for fate in ("13 records read", "1 duplicate", "1 unmatched", "1 excluded bot", "2 rejected"):
        assert fate in account


@pytest.mark.parametrize("shape", TABLES)
def test_a_csv_export_with_json_cells_gives_them_too(tmp_path, shape):
    format, written = SHAPES[shape]
    rows = [written(event) for event in STORY]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writerow({name: name.upper() for name in writer.fieldnames})
    for row in rows:
        writer.writerow({key: json.dumps(cell) if isinstance(cell, dict | list) else cell for key, cell in row.items()})
    result = replay(tmp_path, write(tmp_path / "events.csv", text.getvalue()), "--format", format)
    assert result.observations == OBSERVATIONS


@pytest.mark.parametrize("shape", [*TABLES, "snowplow json"])
def test_a_parquet_export_gives_them_too(tmp_path, shape):
    format, written = SHAPES[shape]
    table = pa.Table.from_struct_array(pa.array([written(event) for event in STORY]))
    # Parquet cannot hold an object that never has a field.
    table = table.drop_columns([field.name for field in table.schema if field.type == pa.struct([])])
    pyarrow.parquet.write_table(table, tmp_path / "events.parquet")
    assert replay(tmp_path, tmp_path / "events.parquet", "--format", format).observations == OBSERVATIONS


def test_files_of_several_configured_formats_are_told_apart(tmp_path):
    sources = '[[sources]]\ntopic = "web"\nformat = "segment"\n[[sources]]\ntopic = "app"\nformat = "amplitude"\n'
    pages = write(tmp_path / "a", as_lines(STORY[:5], "segment"))
    use = write(tmp_path / "b", as_lines(STORY[5:], "amplitude"))
    assert replay(tmp_path, pages, use, settings=STORY_SETTINGS + sources).observations == OBSERVATIONS
