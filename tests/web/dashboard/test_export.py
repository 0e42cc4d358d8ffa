import csv
import io

import pyarrow.parquet

from tests.web.scenes import Scene
from tests.web.serving import KEYS, READ_KEY, call, serving


def test_the_export_has_every_counted_window_in_either_format_and_needs_the_read_key():
    with serving(Scene().days(9, visitors=100), **KEYS) as url:
        assert call(f"{url}/export").status == 401
        text, parquet, typo, unknown = (
            call(f"{url}/export?{query}", key=READ_KEY)
            for query in ("pool=landing", "format=parquet", "pool=landng", "format=xls")
        )
    rows = list(csv.DictReader(io.StringIO(text.body.decode("utf-8-sig"))))
    assert sum(int(row["windows"]) for row in rows if row["slot"] == "headline") == 200
    assert text.headers["Content-Disposition"].endswith("landing.csv")
    assert pyarrow.parquet.read_table(io.BytesIO(parquet.body)).num_rows == len(rows)
    assert (typo.status, unknown.status) == (404, 400)
    assert "did you mean 'landing'" in typo.json["error"]
