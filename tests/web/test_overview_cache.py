import asyncio
import threading
import time

from stream_app.stages.messages import Report
from stream_app.web.overview_cache import OverviewCache
from tests.web.scenes import Scene, impressions


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_the_work_is_done_off_the_loop_on_a_board_that_holds_still():
    scene, started, posted = Scene(), threading.Event(), threading.Event()

    def work(overview):
        started.set()
        assert posted.wait(10)
        return overview.board.pools()

    async def scenario():
        answer = asyncio.ensure_future(OverviewCache(scene).answer("pools", work))
        await asyncio.to_thread(started.wait)
        scene.board.post(Report("snapshots", "landing/weights", None))
        posted.set()
        return await answer

    assert asyncio.run(scenario()) == ["landing"]


def test_many_viewers_share_one_costly_answer():
    calls = []

    def work(_):
        spin(0.1)
        calls.append(1)

    async def scenario():
        cache = OverviewCache(Scene())
        await asyncio.gather(*(cache.answer("page", work) for _ in range(20)))
        await cache.answer("another page", work)

    asyncio.run(scenario())
    assert len(calls) == 2


def test_a_cheap_answer_is_soon_worked_out_again():
    scene = Scene()

    async def scenario():
        cache = OverviewCache(scene)
        while not await cache.answer("read", lambda overview: overview.account.read):
            scene.feed(impressions(1))
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(scenario(), 10))
