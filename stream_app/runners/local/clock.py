"""The time, with a guard: a closed window is final, so a leap of the machine's clock must not close any at once."""

from collections.abc import Callable

from stream_app.times import DAY, MINUTE, format_duration, format_time, now_ms, steady_ms

_DRIFT = MINUTE
DOUBT = 15 * MINUTE
"""How long a leap forward must last to be believed, at the least."""
_DOUBT_PER_LEAP, _LONGEST_DOUBT = 1 / 50, 7 * DAY


class Clock:
    """A long stop looks like a leap, and is treated as one: senders then have a while to retry what they could
    not deliver, before the windows that fell due meanwhile are closed."""

    def __init__(
        self, watermark: int, grace: int, wall: Callable[[], int] = now_ms, steady: Callable[[], int] = steady_ms
    ) -> None:
        self.watermark = watermark
        """The last one that was logged. No later time is before it."""
        self.holding = ""
        """Why the trusted time is not the machine's, if it is not."""
        self._wall, self._steady = wall, steady
        started = steady()
        self._lead = (watermark or wall()) - started
        """The most by which the machine's clock is trusted to be ahead of the steady one."""
        self._retry_time, self._paused_until = min(grace, DOUBT), started
        stop = wall() - started - self._lead
        self._doubted_until = started + min(grace, _doubt(stop)) if stop > _DRIFT else None
        self._doubted_leap = stop

    @property
    def is_resuming(self) -> bool:
        """As after any restart, or a night's sleep of a laptop."""
        is_paused = self._steady() < self._paused_until
        return self._doubted_until is not None and _doubt(self._doubted_leap) == DOUBT and not is_paused

    def pause(self) -> None:
        """Events were refused. Their windows would close as zeros before the senders could try again."""
        self._paused_until = self._steady() + self._retry_time

    @property
    def is_doubted(self) -> bool:
        """Whether the machine's clock has leapt, or is behind a time that was already used."""
        wall = self._wall()
        return wall - self._steady() - self._lead > _DRIFT or wall < self.watermark - _DRIFT

    def now(self) -> int:
        """For events. In doubt it is the latest that the time may be, since that at worst delays their windows."""
        return max(self._wall(), self.watermark, self._steady() + self._lead if self.is_doubted else 0)

    def trusted(self) -> int:
        """For watermarks."""
        wall, steady = self._wall(), self._steady()
        if steady < self._paused_until and self.watermark:
            self.holding = "events that the disk refused: their senders get up to 15 minutes to send them again"
            return self.watermark
        if (leap := wall - steady - self._lead) > _DRIFT:
            if self._doubted_until is None or leap > self._doubted_leap + _DRIFT:
                self._doubted_until, self._doubted_leap = steady + _doubt(leap), leap
            if steady < self._doubted_until:
                wait = format_duration(_doubt(self._doubted_leap) // MINUTE * MINUTE)
                self.holding = (
                    f"a stop, or a leap of the machine's clock: what fell due in it waits up to {wait}. "
                    "If the time is right and nothing is still to be sent, restart serve with --trust-clock"
                )
                return max(steady + self._lead, self.watermark)
        self._lead, self._doubted_until = max(self._lead, wall - steady), None
        self.holding = ""
        if wall < self.watermark - _DRIFT:
            self.holding = (
                f"the machine's clock, which was set back: no window closes before {format_time(self.watermark)}"
            )
        return max(wall, self.watermark)


def _doubt(leap: int) -> int:
    """The further a leap, the more windows it would close as zeros, and the likelier it is to be a mistake."""
    return min(max(DOUBT, int(leap * _DOUBT_PER_LEAP)), _LONGEST_DOUBT)
