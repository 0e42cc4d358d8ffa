import numpy as np
import pytest

from stream_app.stages import wire
from stream_app.stages.table import Table


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.uint16, np.uint32, np.uint64])
def test_whole_numbers_of_any_range_come_back_as_they_were(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    for span in {min(2**bits + off, limits.max - limits.min) for bits in (0, 7, 8, 16, 32, 64) for off in (-1, 0)}:
        for least in (limits.min, limits.max - span):
            column = rng.integers(least, least + span, (600, 2), dtype, endpoint=True)
            column[0] = least, least + span
            back = wire.decode(wire.encode(Table({"numbers": column})), Table)["numbers"]
            assert (back.dtype, back.tolist()) == (dtype, column.tolist())


@pytest.mark.parametrize("column", [np.ones(600, bool), np.arange(600) < 5, np.arange(600) / 7, np.zeros((600, 0))])
def test_other_columns_come_back_as_they_were(column):
    back = wire.decode(wire.encode(Table({"column": column})), Table)["column"]
    assert (back.dtype, back.tolist()) == (column.dtype, column.tolist())


def test_offsets_take_two_bytes_each_and_a_constant_none():
    table = Table({"offset": np.arange(10**12, 10**12 + 50_000), "source": np.zeros(50_000, np.int8)})
    assert len(wire.encode(table)) < 100_200
