import math
import random

import pandas as pd
import pytest

from stream_app import StreamAppError, evaluate
from stream_app.times import DAY
from tests.audit.loops import POLICIES, START, closed_loop, truth


def covers(estimate, value):
    return estimate.interval[0] <= value <= estimate.interval[1]


def log(count, draw, seed=0):
    """Over 20 days. `draw` gives a trial from the generator and the day."""
    rng = random.Random(seed)
    return [{"time": START + at * 20 * DAY // count, **draw(rng, at * 20 // count)} for at in range(count)]


def drawn(rng, **shares):
    (line,) = rng.choices(list(shares), list(shares.values()))
    return {"lines": [line], "propensities": [shares[line]]}


def test_the_interval_covers_the_truth_in_closed_loops_and_is_of_use():
    """The benchmark of the same name has more and larger worlds."""
    loops = [closed_loop(seed, 0.15, days=21, each_day=40) for seed in range(40)]
    for name, policy in POLICIES.items():
        pairs = [(evaluate(trials, policy), truth(trials, policy, 0.15)) for trials in loops]
        assert sum(covers(*pair) for pair in pairs) >= 34, name
        if name == "a headline":
            widths = sorted((estimate.interval[1] - estimate.interval[0]) / value for estimate, value in pairs)
            assert widths[20] < 1


@pytest.mark.parametrize("logged", [True, False])
def test_a_line_that_was_shown_most_on_good_days_gets_no_credit_for_them(logged):
    def draw(rng, day):
        share = 0.9 if day % 2 else 0.1
        page = drawn(rng, a=share, b=1 - share)
        return page | {"reward": rng.random() < (0.5 if day % 2 else 0.1)} | ({} if logged else {"propensities": None})

    assert evaluate(log(20_000, draw), ["a"]).mean == pytest.approx(0.3, abs=0.015)


def test_a_rule_may_use_a_column_that_nobody_declared_though_the_sampler_went_by_it():
    def draw(rng, day):
        region = rng.choice(["north", "south"])
        page = drawn(rng, a=0.9, b=0.1) if region == "north" else drawn(rng, a=0.1, b=0.9)
        rate = {"north": {"a": 0.5, "b": 0.6}, "south": {"a": 0.2, "b": 0.1}}[region][page["lines"][0]]
        return page | {"region": region, "reward": rng.random() < rate}

    frame = pd.DataFrame(log(30_000, draw))
    assert evaluate(frame, ["a"]).mean == pytest.approx(0.35, abs=0.015)
    assert evaluate(frame, lambda trial: ["b" if trial["region"] == "north" else "a"]).mean == pytest.approx(
        0.4, abs=0.02
    )


def test_a_visitor_who_never_reached_a_slot_counts_for_each_of_its_lines():
    def draw(rng, day):
        headline, button = drawn(rng, h1=0.7, h2=0.3), drawn(rng, b1=0.8, b2=0.2)
        if rng.random() > (0.5 if headline["lines"] == ["h2"] else 0.2):
            return headline | {"slots": ["headline"], "reward": 0}
        page = {name: headline[name] + button[name] for name in headline} | {"slots": ["headline", "button"]}
        return page | {"reward": rng.random() < (0.6 if button["lines"] == ["b2"] else 0.3)}

    assert evaluate(log(30_000, draw), ["h2", "b2"]).mean == pytest.approx(0.3, abs=0.02)


def test_the_holdout_speaks_for_the_control_page_even_after_another_has_shipped():
    def draw(rng, day):
        held = rng.random() < 0.1
        return {"lines": ["a" if held else "b"], "propensities": [1], "holdout": held, "reward": rng.gauss(2 - held, 1)}

    trials = log(10_000, draw)
    assert [evaluate(trials, [line]).mean for line in "ab"] == pytest.approx([1, 2], abs=0.08)


@pytest.mark.parametrize("together", [0, 0.15])
def test_differences_tell_whether_two_lines_do_better_together(together):
    def draw(rng, day):
        headline, button = drawn(rng, h1=0.6, h2=0.4), drawn(rng, b1=0.5, b2=0.5)
        page = {name: headline[name] + button[name] for name in headline}
        new = [line in page["lines"] for line in ("h2", "b2")]
        return page | {"reward": rng.random() < 0.1 + 0.1 * sum(new) + together * all(new)}

    covered = 0
    for seed in range(20):
        trials = log(2_500, draw, seed)
        both, headline, button, neither = (evaluate(trials, [h, b]) for b in ("b2", "b1") for h in ("h2", "h1"))
        interaction = (both - button) - (headline - neither)
        covered += covers(interaction, together)
        assert interaction.interval[1] - interaction.interval[0] < 0.15
    assert covered >= 16
    assert (both - both).mean == 0


def _mobile_never_gets_b(rng, day):
    device = rng.choice(["mobile", "desktop"])
    return (drawn(rng, a=1) if device == "mobile" else drawn(rng, a=0.5, b=0.5)) | {"context": {"device": device}}


@pytest.mark.parametrize(
    ("draw", "policy", "message"),
    [
        (lambda rng, day: drawn(rng, aa=0.5, bb=0.5), ["bbb"], "'bbb' was never drawn; did you mean 'bb'"),
        (lambda rng, day: drawn(rng, a=0.5, b=0.5), ["a", "b"], "a and b never came on one page"),
        (_mobile_never_gets_b, ["b"], "'b' was never drawn for about 1,9"),
        (lambda rng, day: _mobile_never_gets_b(rng, day) | {"context": {}}, ["b"], "'b' was never drawn for about"),
        (lambda rng, day: drawn(rng, a=0.5, b=0.5) if day > 9 else drawn(rng, a=1), ["b"], "2026-03-02 to 2026-03-11"),
        (lambda rng, day: drawn(rng, a=1) | {"phase": 1 + day // 10}, ["a"], r"pass phase= one of \[1, 2\]"),
        (lambda rng, day: drawn(rng, a=1) | {"pool": rng.choice("xy")}, ["a"], "several pools"),
        (lambda rng, day: drawn(rng, a=1), "a", "a list of lines"),
        (lambda rng, day: {}, ["a"], "a trial has no 'lines'"),
    ],
)
def test_it_says_when_the_trials_cannot_tell(draw, policy, message):
    with pytest.raises(StreamAppError, match=message):
        evaluate(log(4_000, lambda rng, day: draw(rng, day) | {"reward": rng.random()}), policy)


def test_it_answers_for_the_visitors_whom_a_line_could_reach_and_for_one_phase():
    trials = log(4_000, lambda rng, day: _mobile_never_gets_b(rng, day) | {"phase": 1 + day // 10, "reward": day // 10})
    estimate = evaluate(trials, lambda trial: [] if trial["context"]["device"] == "mobile" else ["b"], phase=1)
    # Rewards that have never varied say nothing of how much they may.
    assert (estimate.mean, estimate.trials, estimate.interval) == (0, 2_000, (-math.inf, math.inf))


def test_a_file_that_a_spreadsheet_saved_with_decimal_commas_reads_the_same(tmp_path):
    rows = ["time;lines;propensities;reward", "2026-03-04;b;0,25;1,5", "2026-03-04;b;0,5;3", "2026-03-04;a;0,75;9"]
    (tmp_path / "t.csv").write_text("\r\n".join(rows))
    assert evaluate(tmp_path / "t.csv", ["b"]).mean == pytest.approx((4 * 1.5 + 2 * 3) / 6)


@pytest.mark.parametrize("count", [5_000, 20_000])
def test_a_line_that_missed_a_good_launch_day_is_not_found_worse(count):
    def draw(rng, day):
        return (drawn(rng, a=0.5, b=0.5) if day else drawn(rng, a=1)) | {
            "reward": rng.random() < (0.01 if day else 0.5)
        }

    trials = log(count, draw)[count // 100 :]
    difference = evaluate(trials, ["b"]) - evaluate(trials, ["a"])
    assert covers(difference, 0) and abs(difference.mean) < 0.007


def test_trials_count_once_and_only_the_same_ones_are_compared():
    trials = log(400, lambda rng, day: drawn(rng, a=0.5, b=0.5) | {"reward": rng.random(), "visitor": rng.random()})
    with pytest.raises(StreamAppError, match="100 trials are there twice"):
        evaluate(trials + trials[:100], ["a"])
    with pytest.raises(StreamAppError, match="the same trials"):
        evaluate(trials[:200], ["a"]) - evaluate(trials[200:], ["b"])
