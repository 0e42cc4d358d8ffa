"""Batches as a broker returns them, decoded by the pinned aiokafka."""

import struct

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.reading import Fetched

TRANSACTIONAL, CONTROL = 0x10, 0x20
ABORT, COMMIT = struct.pack(">hh", 0, 0), struct.pack(">hh", 0, 1)


def batch(base, deltas, span, attributes=0, producer=7, key=None):
    """Takes up `span` offsets from `base`, of which compaction has left `deltas`."""
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer, 0, 0, 1 << 20)
    for delta in deltas:
        builder.append(delta, 1_000, key, b"%d" % (base + delta), [])
    data = builder.build()
    struct.pack_into(">q", data, 0, base)
    struct.pack_into(">hi", data, 21, attributes, span - 1)
    struct.pack_into(">I", data, 17, calc_crc32c(bytes(data[21:])))
    return bytes(data)


def read(position, data, aborted=()):
    fetched = Fetched(Partition("events", 0), position, 99, False, list(aborted), data)
    return [int(record.value) for record in fetched.records()], fetched.position


def test_gaps_a_start_inside_a_batch_and_a_cut_off_tail():
    data = batch(0, [0, 1, 3], 6) + batch(6, [2], 4) + batch(10, [0], 1)[:-3]
    assert read(1, data) == ([1, 3, 8], 10)


def test_only_the_aborted_transaction_of_a_producer_is_left_out():
    data = batch(0, [0, 1], 2, TRANSACTIONAL) + batch(2, [0], 1, TRANSACTIONAL, producer=8)
    data += batch(3, [0], 1, TRANSACTIONAL | CONTROL, key=ABORT) + batch(4, [0], 1, TRANSACTIONAL)
    data += batch(5, [0], 1, TRANSACTIONAL | CONTROL, key=COMMIT)
    assert read(0, data, aborted=[(7, 0)]) == ([2, 4], 6)


def test_a_control_batch_that_compaction_has_emptied_is_passed():
    assert read(0, batch(0, [], 1, TRANSACTIONAL | CONTROL) + batch(1, [0], 1)) == ([1], 2)


def test_a_wrong_checksum_is_an_error():
    with pytest.raises(BrokerError, match=r"events\[0\] is corrupt at offset 0"):
        read(0, batch(0, [0], 1)[:-2] + b"xx")
    with pytest.raises(BrokerError, match=r"events\[0\] is corrupt at offset 2"):
        read(0, batch(0, [0, 1], 2) + batch(2, range(500), 500)[:-2] + b"xx")
    assert read(0, batch(0, [0, 1], 2) + batch(2, range(500), 500)) == (list(range(502)), 502)


@pytest.mark.parametrize("format", [0, 1])
def test_records_in_an_older_format_are_read_and_checked_beside_new_ones(format):
    builder = LegacyRecordBatchBuilder(format, 0, 1 << 20)
    builder.append(0, 1_000, None, b"0")
    old = bytes(builder.build())
    assert read(0, old + batch(1, [0], 1)) == ([0, 1], 2)
    with pytest.raises(BrokerError, match="corrupt"):
        read(0, old[:-1] + b"1")
