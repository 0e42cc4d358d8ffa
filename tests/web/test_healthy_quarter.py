"""Ninety days of healthy traffic through the real stages raise no warning."""

import numpy as np
import pytest

from stream_app.times import DAY, HOUR
from stream_app.web.warnings import warnings_of
from tests.web.scenes import START, Scene

HOLIDAYS = (22, 52)


@pytest.mark.soak
@pytest.mark.timeout(1_800)
@pytest.mark.parametrize(("visitors", "step_hours", "window"), [(100, 1, "14d"), (100_000, 2, "1d")])
def test_a_product_for_office_hours_with_weekends_and_holidays(visitors, step_hours, window):
    """One visitor in twenty signs up. Users, and old customers who never saw the page, work from 8 to 16."""
    pool = {"window": window, "reward": "any", "outcomes": ["report_saved"], "lines": {"a": {}, "b": {}}}
    scene, draw = Scene({"pools": {"landing": pool}}, shards=1), np.random.default_rng(0)
    seen, users, warned = 0, [f"old{at}" for at in range(visitors // 10)], {}
    while (elapsed := scene.now - START) < 90 * DAY:
        day, hour = elapsed // DAY, elapsed % DAY // HOUR
        # The first day is a Sunday.
        is_off, events = day % 7 in (0, 6) or day in HOLIDAYS, []
        rate = visitors * step_hours / 24 * (1 - 0.85 * np.cos((hour - 3) * np.pi / 12)) * (0.33 if is_off else 1)
        for held_out, signs_up, is_junk in (draw.random((draw.poisson(rate), 3)) < (0.05, 0.05, 0.002)).tolist():
            seen += 1
            page = {"pool": "landing", "lines": ["ab"[seen % 2]], "holdout": held_out}
            events.append({"type": "impression", "visitor": "undefined" if is_junk else seen, **page})
            if signs_up:
                users.append(f"u{seen}")
                events.append({"type": "link", "visitor": seen, "user": users[-1], "time": scene.now + 1})
        if 8 <= hour < 16 and not is_off:
            active = draw.integers(-visitors // 10, 0, draw.poisson(visitors * step_hours / 40)).tolist()
            events += ({"type": "outcome", "user": users[at], "name": "report_saved"} for at in active)
        for warning in warnings_of(scene.feed(events, then_wait=step_hours * HOUR).overview):
            warned.setdefault(warning.name, (elapsed / DAY, warning.detail))
    assert warned == {}
