import orjson
import pytest

from stream_app import limits
from stream_app.stages.messages import Report
from stream_app.web.overview import Surveyed
from tests.web.scenes import Scene, impressions
from tests.web.serving import call, serving


def page(shard, number, pages, **open_windows):
    pools = {name: {"open": count, "lines": {"a": count}} for name, count in open_windows.items()}
    place = {"version": 1, "clock": 1, "shard": shard, "page": number, "pages": pages}
    return orjson.dumps(place | {"pending": {}, "first_outcome_delays": [1] * 10, "pools": pools})


def test_open_windows_add_up_the_same_over_any_shards_and_pages(monkeypatch):
    def surveyed(shards):
        scene = Scene({}, shards).days(2, visitors=200)
        scene.feed(event for at in range(30) for event in impressions(at, pool=f"pool {at}"))
        return scene.overview.surveyed, len(scene.board.survey_pages())

    monkeypatch.setattr(limits, "POOLS_WITHOUT_PROBATION", 50)
    whole, _ = surveyed(1)
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 4_000)
    split, pages = surveyed(3)
    assert pages > 3
    assert whole.total.open == 400 + sum(range(30))
    assert (split.pools, split.total, split.lines("landing")) == (whole.pools, whole.total, whole.lines("landing"))
    assert split.first_outcome_delays == whole.first_outcome_delays


def test_a_survey_that_is_half_replaced_counts_no_pool_twice():
    surveyed = Surveyed([page(0, 0, 2, p=5), page(0, 1, 3, p=5, q=1), page(0, 2, 3, gone=9), page(1, 1, 2, early=9)])
    assert {name: each.open for name, each in surveyed.pools.items()} == {"p": 5, "q": 1}
    assert surveyed.lines("p")["a"].open == 5
    assert surveyed.first_outcome_delays == [1] * 10


def test_the_lines_of_the_first_release_s_survey_are_read():
    assert Surveyed([page(0, 0, 1, p=5).replace(b'"a":5', b'"a":[5,2]')]).lines("p")["a"].open == 5


@pytest.mark.parametrize("key", ["account", "survey/0/0", "landing/weights"])
def test_a_record_of_a_newer_release_is_refused(key):
    scene, topic = Scene().days(1, visitors=10), "snapshots" if key.endswith("weights") else "status"
    records = {"account": orjson.dumps(scene.board.account()), "survey/0/0": scene.board.survey_pages()[0]}
    record = orjson.loads(records.get(key) or scene.board.snapshot("landing"))
    record["schema"] += 1
    scene.board.post(Report(topic, key, orjson.dumps(record)))
    with serving(scene) as url:
        answer = call(url + "/")
    assert answer.status == 503
    error = "a newer release published the {kind}, in schema {schema}; upgrade this worker".format(**record)
    assert answer.json["error"] == error
