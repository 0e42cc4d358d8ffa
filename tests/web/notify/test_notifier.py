import asyncio
import json
import random
import socket

import pytest

from stream_app.errors import SettingsError, StreamAppError
from stream_app.settings.load import load_settings
from stream_app.stages.messages import Report
from stream_app.times import DAY, MINUTE, SECOND
from stream_app.web.notify import Notifier, slack
from stream_app.web.service import Health
from tests.web.notify.webhook import SECRET, MockWebhook
from tests.web.scenes import Scene

COPY = "<!channel> *Tom* & <https://example.com|Jerry>"
POOL = {"slots": {"headline": {"lines": ["h1", "h2"]}}, "lines": {"h2": {"text": COPY}}}


class World:
    """What the workers share: a pool whose verdict the test sets, the stored bulletin, and the time."""

    def __init__(self):
        self.scene, self.stored, self.can_store, self.steady = Scene({"pools": {"landing": POOL}}), {}, True, 0
        self.trouble = {}

    def verdict(self, status, line="h2", lift=None, pool="landing", phase=1, **more):
        record = json.loads(self.scene.board.snapshot("landing")) | {"phase": phase}
        record["verdicts"] = [{"slot": "headline", "status": status, "lines": [line], **more}]
        record["lift"] |= {"verdict": lift, "difference": 0.1, "interval": [0.05, 0.15]}
        self.scene.board.post(Report("snapshots", f"{pool}/weights", json.dumps(record).encode()))

    def passes(self, *workers, seconds=5, looks=2):
        async def look():
            for _ in range(looks):
                self.steady += seconds * SECOND
                for worker in workers:
                    await worker.notifier.look(self.steady)

        asyncio.run(look())


class Worker:
    def __init__(self, world, *urls, is_leader=True):
        self.world, self.is_leader, self.rules, self.board = world, is_leader, world.scene.rules, world.scene.board
        self.history = world.scene.history
        self.notifier = Notifier(self, load_settings({"notify": [{"url": url} for url in urls]}).notify)

    def health(self):
        now = self.world.scene.now + self.world.steady
        return Health(**{"now": now, "clock": now, **self.world.trouble})

    async def recall(self, key):
        return self.world.stored.get(key)

    async def remember(self, key, value):
        if not self.world.can_store:
            raise StreamAppError("the disk is full")
        self.world.stored[key] = value


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(slack, "steady_ms", lambda: world.steady)
    monkeypatch.setattr("stream_app.web.overview_cache._REST", 0)
    return world


@pytest.fixture
def webhook():
    with MockWebhook() as running:
        yield running


def test_a_verdict_is_told_as_it_comes_and_goes_and_its_copy_stays_text(world, webhook):
    worker = Worker(world, webhook.url)
    for status in ("too_early", "leaning", "best", "best", "leaning", "too_early"):
        world.verdict(status)
        world.passes(worker)
    came, went = webhook.messages
    assert "“&lt;!channel&gt; Tom &amp; &lt;https://example.com|Jerry&gt;” is the best headline" in came["text"]
    assert came["mrkdwn"] is False and "landing" in came["text"] and "no longer holds" in went["text"]


def test_a_new_phase_takes_back_no_verdict_and_has_its_own(world, webhook):
    worker = Worker(world, webhook.url)
    for status, phase in (("best", 1), ("too_early", 2), ("best", 2)):
        world.verdict(status, phase=phase)
        world.passes(worker)
    assert webhook.text.count("is the best headline") == 2 and "no longer holds" not in webhook.text


def test_a_new_winner_and_a_lift_are_news(world, webhook):
    worker = Worker(world, webhook.url)
    for verdict in (("best", "h2"), ("best", "h1"), ("best", "h1", "loss")):
        world.verdict(*verdict)
        world.passes(worker)
    assert len(webhook.messages) == 3 and "a proved loss" in webhook.messages[2]["text"]


def test_a_harm_is_news_before_any_verdict_and_so_is_a_guardrail_that_settles(world, webhook):
    worker = Worker(world, webhook.url)
    for status, more in (("leaning", {"harms": ["tickets"]}), ("better", {"unsettled": ["tickets"]}), ("better", {})):
        world.verdict(status, **more)
        world.passes(worker)
    steps = [message["text"].partition("What to do: ")[2].split()[:2] for message in webhook.messages]
    assert steps == [["Retire", "the"], ["Ship", "only"], ["Ship", "it."]]


def test_a_warning_is_told_even_when_nothing_can_be_stored(world, webhook):
    world.passes(worker := Worker(world, webhook.url))
    world.trouble, world.can_store = {"ready": False, "reason": "the disk is full"}, False
    world.passes(worker, looks=5)
    world.trouble, world.can_store = {}, True
    world.passes(worker)
    world.passes(Worker(world, webhook.url), seconds=60)
    assert [message["text"].split(":")[0] for message in webhook.messages] == ["Warning", "Resolved"]


def test_a_restart_neither_repeats_a_warning_nor_ends_it_for_want_of_reports(world, webhook):
    world.trouble = behind = {"clock": world.scene.now - DAY}
    world.passes(Worker(world, webhook.url))
    world.trouble = {}
    world.passes(restarted := Worker(world, webhook.url), looks=4)
    world.trouble = behind
    world.passes(restarted, seconds=60)
    assert len(webhook.messages) == 1


def test_a_hovering_figure_floods_no_channel_and_its_last_state_is_told(world, webhook):
    worker = Worker(world, webhook.url)
    for status in ["best", "leaning"] * 10 + ["best"]:
        world.verdict(status)
        world.passes(worker)
    assert len(webhook.messages) == 4
    world.passes(worker, seconds=15 * MINUTE // SECOND)
    assert len(webhook.messages) == 5 and "is the best" in webhook.messages[-1]["text"]


@pytest.mark.parametrize("seed", range(3))
def test_each_verdict_is_told_once_through_restarts_frozen_leaders_and_outages(world, seed):
    draw = random.Random(seed)
    with MockWebhook(*[(draw.choice([200, 200, 429, 500]), {}) for _ in range(20)]) as shaky, MockWebhook() as sound:
        workers = [Worker(world, shaky.url, sound.url) for _ in range(3)]
        for number in range(12):
            world.verdict("best", pool=f"pool-{number}")
            # Those that get no turn are frozen, and still believe that they lead.
            at = draw.randrange(3)
            if draw.random() < 0.3:
                workers[at] = Worker(world, shaky.url, sound.url)
            world.passes(workers[at], Worker(world, shaky.url, is_leader=False), looks=draw.randint(1, 4))
        world.passes(workers[0], seconds=300, looks=12)
        for webhook in (shaky, sound):
            assert [webhook.text.count(f"pool-{number}:") for number in range(12)] == [1] * 12


def test_it_waits_as_long_as_it_is_asked_to(world):
    with MockWebhook((429, {"Retry-After": "30"})) as webhook:
        world.verdict("best")
        world.passes(worker := Worker(world, webhook.url), looks=7)
        assert (webhook.attempts, webhook.messages) == (1, [])
        world.passes(worker)
        assert len(webhook.messages) == 1


def test_much_news_goes_in_few_posts(world, webhook):
    for number in range(100):
        world.verdict("best", pool=f"pool-{number}")
    world.passes(Worker(world, webhook.url), looks=8)
    assert webhook.text.count("is the best") == 100 and len(webhook.messages) <= 4


def test_a_refusal_or_a_redirect_is_final_and_the_address_is_never_logged_or_stored(world, webhook, caplog):
    with (
        MockWebhook((404, {})) as gone,
        MockWebhook((307, {"Location": webhook.url})) as moved,
        socket.socket() as shut,
    ):
        shut.bind(("127.0.0.1", 0))
        world.verdict("best")
        worker = Worker(world, gone.url, moved.url, f"http://127.0.0.1:{shut.getsockname()[1]}{SECRET}")
        world.passes(worker, seconds=DAY // 2 // SECOND, looks=5)
    assert (gone.attempts, moved.attempts, webhook.attempts) == (1, 1, 0)
    assert all(words in caplog.text for words in ("status 404", "notify[2] gave no answer", "Gave up 1"))
    assert "s3cr3t" not in caplog.text + str(world.stored)


@pytest.mark.parametrize("notify", [{"url": "https://x/s3cr3t"}, [{"url": "x/s3cr3t"}], [{"uri": "s3cr3t"}], [{}]])
def test_bad_settings_are_named_and_the_address_is_not(notify):
    with pytest.raises(SettingsError, match="notify") as refusal:
        load_settings({"notify": notify})
    assert "s3cr3t" not in str(refusal.value)


def test_the_environment_wins_and_the_rules_never_hold_the_address(monkeypatch):
    monkeypatch.setenv("STREAM_APP_NOTIFY_URL", "https://a.test/s3cr3t, https://b.test/s3cr3t")
    settings = load_settings({"notify": [{"url": "https://c.test/s3cr3t"}]})
    assert [each.url.reveal()[:14] for each in settings.notify] == ["https://a.test", "https://b.test"]
    assert "s3cr3t" not in f"{settings} {settings.rules.document}"
