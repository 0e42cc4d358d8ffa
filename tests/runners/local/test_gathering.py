import asyncio

import pytest

from stream_app.runners.local import gathering
from stream_app.runners.local.gathering import Gathering


def commits(posts_of_each_sender):
    """How many posts each commit had, when every sender waits for its answer before it posts again."""

    async def run():
        gate, sizes, answers = Gathering(), [], []

        def commit():
            sizes.append(len(answers))
            while answers:
                answers.pop().set_result(None)

        async def send(number, posts):
            for _ in range(posts):
                for _ in range(5 * number):
                    await asyncio.sleep(0)
                async with gate:
                    if not answers:
                        asyncio.get_running_loop().call_later(0.005, commit)
                    answers.append(answer := asyncio.Future())
                    await answer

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


def test_a_post_that_is_given_up_holds_up_no_other(monkeypatch):
    async def run():
        gate = Gathering()
        async with gate:
            abandoned = asyncio.create_task(gate.__aenter__())
            await asyncio.sleep(0)
            abandoned.cancel()
            with pytest.raises(asyncio.CancelledError):
                await abandoned
        for _ in range(3):
            async with asyncio.timeout(30), gate:
                pass

    monkeypatch.setattr(gathering, "_LONGEST_SECONDS", 3_600)
    asyncio.run(run())
