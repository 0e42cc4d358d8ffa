from stream_app.runners.local.clock import DOUBT, Clock
from stream_app.times import DAY, HOUR, MINUTE, SECOND

START = 20_000 * DAY


class Machine:
    def __init__(self, ticked=0, grace=HOUR):
        self.wall, self.steady = START, 5 * SECOND
        self.clock = Clock(ticked, grace, lambda: self.wall, lambda: self.steady)

    def tick(self, after=0, leap=0):
        self.wall, self.steady = self.wall + after + leap, self.steady + after
        self.clock.watermark = self.clock.trusted()
        return self.clock.watermark


def test_it_follows_a_clock_that_only_drifts():
    machine = Machine()
    for _ in range(1_000):
        assert machine.tick(HOUR, leap=SECOND) == machine.wall and not machine.clock.holding


def test_a_leap_that_is_taken_back_leaves_no_trace():
    machine = Machine(grace=0)
    assert machine.tick(SECOND, leap=365 * DAY) == START + SECOND and machine.clock.holding
    assert machine.tick(DOUBT - SECOND) == START + DOUBT
    assert machine.tick(SECOND, leap=-365 * DAY) == machine.wall and not machine.clock.holding
    assert machine.tick(leap=DAY) == machine.wall - DAY


def test_a_leap_that_lasts_is_believed_and_rejects_no_event_meanwhile():
    machine = Machine()
    assert machine.tick(leap=30 * DAY) == START and machine.clock.now() == machine.wall
    assert machine.tick(14 * HOUR) == START + 14 * HOUR
    assert machine.tick(HOUR) == machine.wall
    assert machine.tick(leap=HOUR) == machine.wall - HOUR
    assert machine.tick(DOUBT) == machine.wall


def test_a_clock_that_is_a_year_ahead_for_days_closes_nothing_early_and_nothing_late():
    for machine in (Machine(START, 3 * DAY), Machine(START - 365 * DAY, 3 * DAY)):
        true_time, leap = machine.clock.watermark, 365 * DAY - (START - machine.clock.watermark)
        assert machine.tick(leap=leap) == true_time
        assert machine.tick(2 * DAY) == true_time + 2 * DAY and "--trust-clock" in machine.clock.holding
        assert machine.tick(SECOND, leap=-365 * DAY) == machine.wall and not machine.clock.holding


def test_it_never_goes_back_and_resumes_when_the_clock_is_put_right():
    machine = Machine()
    machine.tick()
    assert machine.tick(MINUTE, leap=-DAY) == START and "set back" in machine.clock.holding
    assert machine.clock.is_doubted and machine.clock.now() == START + MINUTE
    assert machine.tick(MINUTE, leap=DAY) == START + 2 * MINUTE


def test_after_a_long_stop_senders_get_time_to_retry():
    for grace, wait in [(HOUR, HOUR), (3 * DAY, 20 * DAY // 50), (2 * SECOND, 2 * SECOND)]:
        machine = Machine(START - 20 * DAY, grace)
        assert machine.tick(wait - 1) < START - 19 * DAY
        assert machine.tick(1) == machine.wall
    assert Machine(START - 30 * SECOND).tick() == START


def test_only_a_short_stop_is_routine():
    night, month = Machine(START - 8 * HOUR), Machine(START - 30 * DAY)
    assert night.clock.is_resuming and not month.clock.is_resuming
    night.tick(DOUBT)
    assert not night.clock.is_resuming


def test_no_window_closes_while_refused_events_may_be_retried():
    machine = Machine()
    machine.tick()
    machine.clock.pause()
    assert machine.tick(DOUBT - 1) == START and machine.clock.holding
    assert machine.tick(1) == machine.wall
