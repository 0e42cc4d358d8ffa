"""Whether exported trials add up to the snapshots."""

from collections import Counter

import pytest

from stream_app.audit.trial_files import observations_in


def assert_adds_up(path, snapshots):
    """`snapshots` are weights and history records. Returns the trials."""
    trials = list(observations_in(path))
    weights, histories = ([each for each in snapshots if each["kind"] == kind] for kind in ("weights", "history"))
    assert Counter(trial["pool"] for trial in trials) == +Counter(
        {each["pool"]: each["observations"] for each in weights}
    )
    shown, earned = Counter(), Counter()
    for trial in trials:
        for line in trial["lines"]:
            shown[trial["pool"], line] += 1
            earned[trial["pool"], line] += trial["reward"]
    assert shown == +Counter({(each["pool"], line["id"]): line["shown"] for each in weights for line in each["lines"]})
    rewards = {(each["pool"], line["id"]): sum(line["reward"]) for each in histories for line in each["lines"]}
    assert earned == pytest.approx({line: rewards[line] for line in earned})
    return trials
