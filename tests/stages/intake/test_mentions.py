import numpy as np
import pytest

from stream_app.stages.ids import hash_ids
from stream_app.stages.intake.mentions import mentions

ERASED = np.sort(hash_ids(["ann@example.com", 4711, "Zoë Ray", "auth0|a/b"]))


@pytest.mark.parametrize(
    "record",
    [
        b'{"user": "ann@example.com", "ti',
        b'{"user": "ann@example.com',
        b'{"user":4711}',
        b'{"user": "Zo\\u00eb Ray"}',
        b'{"user": "auth0|a\\/b"}',
        b'{"properties": "{\\"user\\": \\"Zo\xc3\xab Ray\\"}"}',
        b"https://example.com/?email=ann%40example.com&x=1",
        b"\xff\xfeoutcome\t4711\t3",
        b"\0\0\0\0\x07\x1eann@example.comHa-uuid",
        b"\0\0\0\0\x07\0\x2a\x08Zo\xc3\xab Ray2\x04name",
    ],
)
def test_an_id_is_found_however_it_is_written(record):
    assert mentions(record, ERASED)


@pytest.mark.parametrize("record", [b"", b'{"user": "joann@example.com", "value": 47110}', b'"\\' * 1_000])
def test_a_longer_id_is_someone_else(record):
    assert not mentions(record, ERASED)
