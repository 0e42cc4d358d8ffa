import numpy as np
import pytest

from stream_app.errors import InputError, SettingsError
from stream_app.events.native import Event
from stream_app.runners.embedded import Embedded
from stream_app.settings.load import load_settings
from stream_app.stages.generations import next_generation, reset_generation
from stream_app.stages.intake import Batch, Intake
from stream_app.stages.messages import Delivery, Envelope, Tick
from stream_app.times import DAY

T0 = 1_772_618_400_000


def rules(**pool):
    return load_settings({"pools": {"landing": pool}}).rules


class Live:
    def __init__(self, **pool):
        self.stages, self.generation, self.now, self.offset = Embedded(2), None, T0, 0
        self.restart(**pool)

    def weights(self):
        return {pool: self.stages.snapshot(pool, "weights") for pool in self.stages.pools()}

    def restart(self, **pool):
        self.adopt(next_generation(self.generation, rules(**pool), self.weights(), self.now, self.stages.surveys()))

    def reset(self, name="landing", **pool):
        self.adopt(reset_generation(self.generation, name, rules(**pool), self.weights(), self.now))

    def adopt(self, generation):
        self.generation = generation
        self.stages.configure(generation)

    def show(self, line="a"):
        intake, self.offset = Intake(self.generation, 2), self.offset + 1
        event = Event("impression", time=self.now, pool="landing", visitor=self.offset, lines=[line])
        rejections = intake.accept([event], Batch("s", np.array([self.offset]), self.now))
        self.stages.deliver(intake.flush())
        return [verdict.reason for _, verdict in rejections]

    def wait(self, days=15):
        self.now += days * DAY
        self.stages.tick(Tick(self.now, self.generation.number))
        return self.weights()["landing"]["observations"]


@pytest.fixture
def live():
    live = Live()
    live.show()
    assert live.wait() == 1
    return live


@pytest.mark.parametrize(
    "change",
    [{"window": "7d"}, {"reward": "any"}, {"after": "1d"}, {"cap": 1}, {"outcomes": ["x"]}, {"audience": "new"}],
)
def test_a_new_measure_is_refused_until_the_pool_is_reset(live, change):
    with pytest.raises(SettingsError, match=f"`{next(iter(change))}`.*stream-app reset landing"):
        live.restart(**change)
    version = live.weights()["landing"]["version"]
    live.reset(**change)
    live.show()
    assert live.wait() == 1
    live.restart(**change)
    assert live.wait() == 0
    assert live.weights()["landing"]["version"] > version
    live.show()
    assert live.wait() == 1
    with pytest.raises(SettingsError):
        live.restart()


@pytest.mark.parametrize("change", [{"grace": "2h"}, {"model": "plain"}, {"context": {"device": ["mobile"]}}])
def test_other_changes_keep_what_was_learned(live, change):
    live.show()
    live.restart(**change)
    assert live.wait() == 2


def test_a_line_may_get_new_text_only_until_a_visitor_has_seen_it():
    live = Live(lines={"a": {"text": "Shpi it"}})
    live.restart(lines={"a": {"text": "Ship it"}})
    live.show()
    assert live.wait(days=1) == 0
    with pytest.raises(SettingsError, match="'a' has new `text`"):
        live.restart(lines={"a": {"text": "Ship on Friday"}})


def test_the_same_rules_make_no_generation(live):
    assert next_generation(live.generation, rules(), live.weights(), live.now, []) is live.generation


def test_a_pool_still_accepts_the_lines_that_it_once_had(live):
    live.restart(lines={"b": {}})
    live.restart(lines={"c": {}})
    assert [live.show(line) for line in "abcd"] == [[], [], [], ["a line that its pool does not declare"]]
    assert live.wait() == 4


def test_a_window_closed_under_old_settings_never_enters_the_new_table():
    live = Live()
    live.show()
    newer = next_generation(live.generation, rules(reward="any"), live.weights(), live.now, [])
    live.stages.deliver(Delivery("learn", shard, Envelope(newer)) for shard in range(2))
    assert live.wait() == 0
    assert (live.stages.account()["excluded"], live.stages.account()["used"]) == (1, 0)


def test_an_older_generation_and_its_ticks_are_ignored(live):
    older = live.generation
    live.show()
    live.restart(grace="2h")
    live.adopt(older)
    assert live.wait() == 1


def test_a_misspelt_pool_is_not_reset(live):
    with pytest.raises(InputError, match="did you mean 'landing'"):
        live.reset("landign")
