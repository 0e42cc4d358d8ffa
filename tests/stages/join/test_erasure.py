import numpy as np
import pytest

from stream_app.errors import InputError
from stream_app.stages.ids import hash_ids, to_forget
from stream_app.times import DAY
from tests.stages.job import Job, impression, link, member, outcome

ANN = ["ann", "ann-phone", "ann-laptop"]
BOB = ["bob", "bob-phone"]


@pytest.fixture
def job():
    """Ann has closed and open windows and waiting outcomes. She once signed in on the phone of Bob, a colleague."""
    events = [impression(0, "ann-phone", pool="old"), link(1, "ann-phone", "ann"), member(2, "ann")]
    events += [impression(15 * DAY, "ann-laptop"), link(15 * DAY + 1, "ann-laptop", "ann")]
    events += [outcome(16 * DAY, user="ann", visitor="ann-laptop"), outcome(17 * DAY, visitor="ann-phone")]
    events += [impression(16 * DAY, "bob-phone"), link(16 * DAY + 1, "bob-phone", "bob"), member(3, "bob")]
    events += [link(17 * DAY, "bob-phone", "ann"), outcome(17 * DAY, user="bob", value=5)]
    return Job(events, pools={"old": {"unit": "account"}}).until(18 * DAY)


def stored(job, ids):
    """Those of these ids whose hash is in a checkpoint, other than in the list of the erased."""
    data = b""
    for shard in job.pipeline.stages.shards.values():
        parts = {}
        for saved in (shard.stage, *shard.stage.stores):
            saved.save(parts)
        data += b"".join(bytes(encode()) for name, encode in parts.items() if not name.startswith("erased-"))
    return [each for each, hashed in zip(ids, hash_ids(ids), strict=True) if np.uint64(hashed).tobytes() in data]


def forget(job, **ids):
    job.pipeline.stages.forget(to_forget(**ids))
    return job.until(18 * DAY).until(18 * DAY).until(18 * DAY)


@pytest.mark.parametrize("ids", [{"users": ["ann"]}, {"visitors": ["ann-laptop"]}])
def test_the_whole_person_is_erased_and_nobody_else(job, ids):
    assert stored(job, ANN + BOB) == ANN + BOB
    assert stored(forget(job, **ids), ANN + BOB) == BOB
    assert job.rewards() == [0, 5]
    assert (job.entries()["impression", "excluded", "erased"], job.entries()["outcome", "excluded", "erased"]) == (1, 2)
    assert job.pipeline.account()["pending"] == 0


def test_late_events_do_not_bring_them_back_even_on_a_new_device(job):
    forget(job, users=["ann"]).feed(impression(18 * DAY, "ann-phone"), outcome(18 * DAY, user="ann"))
    job.feed(impression(18 * DAY, "ann-tablet", user="ann")).until(19 * DAY).until(20 * DAY)
    assert stored(job, [*ANN, "ann-tablet"]) == []
    assert job.rewards() == [0, 5]


def test_a_stranger_who_signs_in_on_an_erased_device_is_not_erased(job):
    forget(job, visitors=["ann-phone"]).feed(
        link(18 * DAY, "ann-phone", "cy"), impression(18 * DAY, "cy-pc", user="cy")
    )
    assert job.feed(outcome(19 * DAY, user="cy", value=7)).until(19 * DAY).rewards() == [0, 5, 7]


def test_a_junk_id_is_refused():
    with pytest.raises(InputError, match="'undefined' is nobody's id"):
        to_forget(users=["ann", "undefined"])


def test_impressions_that_named_only_the_user_are_erased_too():
    job = Job([impression(15 * DAY, None, user=user) for user in ("ann", "bob")]).until(18 * DAY)
    forget(job, users=["ann"]).feed(impression(18 * DAY, None, user="ann", pool="other"))
    assert stored(job.until(19 * DAY).until(20 * DAY).until(21 * DAY), ["ann", "bob"]) == ["bob"]
    assert (job.rewards(), job.entries()["impression", "excluded", "erased"]) == ([0], 2)
