import numpy as np
import pytest

from stream_app.stages.storage import wire
from stream_app.stages.storage.table import Table, concat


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


@pytest.mark.parametrize("odd", [0.0, -0.0, 0.5, -7.0, 2.0**31, -(2.0**31), 1e300, np.nan, np.inf])
def test_floats_come_back_to_the_bit(odd):
    column = np.append(np.arange(599.0) % 3, odd)
    table = Table({"reward": column, "same": np.full(600, odd)})
    for back in (wire.decode(wire.encode(table), Table), wire.decode_chunk(wire.encode_chunk(table))):
        assert [back[name].tobytes() for name in table.columns] == [each.tobytes() for each in table.columns.values()]


def test_a_chunk_stores_narrow_columns_and_gives_any_run_of_their_rows():
    rng = np.random.default_rng(0)
    columns = {
        "key": rng.integers(0, 2**64, 1000, np.uint64),
        "time": rng.integers(10**12, 10**12 + 10**9, 1000),
        "value": rng.integers(-3, 4, 1000).astype(float),
        "padding": np.full((1000, 2), -1, np.int8),
    }
    data = wire.encode_chunk(Table(columns))
    assert len(data) < (8 + 4 + 1) * 1000 + 200

    def read_at(size, offset):
        return data[offset : offset + size]

    for run in (slice(None), slice(0, 0), slice(999, 1000), slice(17, 600)):
        back = wire.ChunkIndex(read_at).rows(read_at, run)
        for name, column in columns.items():
            assert (back[name].dtype, back[name].tolist()) == (column.dtype, column[run].tolist())


@pytest.mark.parametrize("seed", range(20))
def test_a_compact_table_does_all_that_a_plain_one_does(seed):
    rng = np.random.default_rng(seed)

    def table():
        size, width, names = (
            rng.choice([1, 2, 700]),
            rng.integers(1, 3),
            tuple(sorted(rng.choice([*"abcd"], 2, False).tolist())),
        )
        codes = [rng.integers(-1, rng.choice([0, 2]), shape, np.int8) for shape in (size, (size, width))]
        columns = {"pool": codes[0], "lines": codes[1], "time": rng.integers(0, rng.choice([1, 9]), size)}
        return Table(columns | {"flag": np.full(size, rng.random() < 0.5)}, dict.fromkeys(("pool", "lines"), names))

    plain = [table() for _ in range(rng.integers(1, 4))]
    mask = rng.random(sum(map(len, plain))) < 0.9
    results = [concat(tables).take(mask).pruned() for tables in (plain, [each.compact() for each in plain])]
    assert wire.encode(results[0]) == wire.encode(results[1])
    assert wire.encode_chunk(results[0]) == wire.encode_chunk(results[1])
