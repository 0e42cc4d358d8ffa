import asyncio

import pytest

from stream_app.runners.local import gathering
from stream_app.runners.local.gathering import Gathering


def commits(posts_of_each_sender):
    """How many posts each commit had, when every sender waits for its answer before it posts again."""

    async def run():
        sizes = []

        def commit(posts):
            sizes.append(len(posts))
            return asyncio.ensure_future(asyncio.sleep(0.005, posts))

        gathering = Gathering(commit)

        async def send(number, posts):
            for post in range(posts):
                for _ in range(5 * number):
                    await asyncio.sleep(0)
                assert await gathering.answer_to((number, post)) == (number, post)

        await asyncio.wait_for(asyncio.gather(*(send(*each) for each in enumerate(posts_of_each_sender))), 30)
        return sizes

    return asyncio.run(run())


def test_a_lone_sender_never_waits(monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_SECONDS", 3_600)
    assert commits([5]) == [1] * 5


def test_senders_fall_into_step_and_one_that_leaves_is_not_waited_for_long():
    sizes = commits([12, 6, 6, 6])
    assert sum(sizes) == 30
    assert sizes.count(4) >= 4
    assert sizes[-1] == 1


def test_a_post_that_fails_or_is_given_up_harms_no_other():
    async def run():
        gathering = Gathering(lambda posts: asyncio.ensure_future(asyncio.sleep(0, posts)))
        first, abandoned, failing, last = map(gathering.answer_to, [1, 2, ValueError(), 4])
        abandoned.cancel()
        with pytest.raises(ValueError):
            await failing
        assert (await first, await last) == (1, 4)

    asyncio.run(asyncio.wait_for(run(), 30))
