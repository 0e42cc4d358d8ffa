"""A deployment that an earlier release really ran."""

import pytest

from tests.kafka.test_crashes import DIES_AFTER_A_WRITE


@pytest.mark.parametrize("format", [1, 2])
def test_open_windows_links_and_waiting_outcomes_go_on_after_an_upgrade_that_is_killed(
    rig, first_release, second_release, format
):
    tree = [first_release, second_release][format - 1]
    rig.create_sources()
    rig.defaults["grace"] = "1h"
    released = rig.start(before=f"import sys; sys.path.insert(0, {str(tree)!r})").ready()
    rig.feed(300)
    impressions, outcomes = rig.traffic.more(300)
    rig.send(rig.outcomes, outcomes)
    rig.clock_passes()
    rig.until(lambda: rig.status("account").get("pending", 0) > 600, "the open windows")
    released.stop()
    assert "Saved and stopped" in released.log
    manifests = [value for _, key, value in rig.records_now("join-state") if value and key.endswith(b"/manifest")]
    assert {value[0] for value in manifests} == {format}

    with rig.under_load():
        for seed, topic in enumerate((".join-state", ".identity-state")):
            assert rig.start(before=DIES_AFTER_A_WRITE.format(seed=seed, topic=topic)).process.wait(150) == -9
    rig.send(rig.impressions, impressions)
    rig.defaults["grace"] = "1s"
    rig.start()
    rig.is_exact()
