import numpy as np

from stream_app.stages.fates import by_outcome
from stream_app.stages.storage import wire
from stream_app.stages.storage.table import Table


def test_shares_that_are_all_alike_add_up_for_each_outcome_alone():
    alike = {"fate": np.zeros(600, np.int8), "share": np.full(600, 3, np.int32), "day": np.zeros(600, np.int32)}
    news = Table({"key": np.arange(600, dtype=np.uint64) % 400, **alike})
    assert by_outcome(wire.decode(wire.encode(news), Table))["share"].tolist() == [6] * 200 + [3] * 200
