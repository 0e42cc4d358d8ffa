import re
from itertools import islice

import pytest

from stream_app.simulation.loop import Simulation
from stream_app.simulation.site import BAIT, CONTROL, best_page, chance_of_use
from tests.commands import run
from tests.model.traffic import START


def test_the_demo_finds_the_best_page_and_the_bait_and_shows_the_truth_beside_them():
    result = run("demo", "--no-serve", "--days", "24")
    assert result.exit_code == 0
    assert f"Best page found: {', '.join(best_page())}, which is truly the best." in result.stdout
    assert re.search(r"It was found out on day 1\d\.", result.stdout)
    figures = r" +(\S+) +(\S+) +(\d+)% +(\d+)%.* (\d+)%$"
    learned, true, first, _, last = map(float, re.search("^friday" + figures, result.stdout, re.M).groups())
    assert abs(learned - true) < 0.015
    assert first < 30 < 70 < last
    first, second, last = map(int, re.search(f"^{BAIT}" + figures, result.stdout, re.M).groups()[2:])
    assert last < 5 < first < 30 < 50 < second


def test_a_demo_shorter_than_the_window_says_so_and_shows_the_early_signs():
    shown = run("demo", "--no-serve", "--days", "2").stdout
    assert "No window has run its length yet" in shown
    assert re.search(rf"^ {BAIT} +\+\d+% +\S+% to \+\d+% +\d+%", shown, re.M)


def test_people_come_back_and_change_device_and_each_counts_once():
    simulation = Simulation(START, 500, seed=5)
    last = list(islice(simulation.days(), 40))[-1].weights
    assert last["observations"] + last["settling"] + last["early"]["open"] == 40 * 500
    assert simulation.pipeline.account()["repeat"] > 500
    assert abs(last["lift"]["baseline_reward"] - chance_of_use(CONTROL)) < 0.02
    assert 0 < last["lift"]["interval"][0] < chance_of_use(best_page()) - chance_of_use(CONTROL)


# With 18, the estimate of a proved lead shrinks to nearly nothing for a day.
@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n == 18 else pytest.mark.soak) for n in range(1, 21)])
def test_the_demo_names_only_true_winners_and_withdraws_none(seed):
    named, found_out = set(), False
    for today in islice(Simulation(START, 2_000, seed).days(), 56):
        best, better = (
            {line for each in today.weights["verdicts"] if each["status"] == status for line in each["lines"]}
            for status in ("best", "better")
        )
        # On a day when the figures doubt it, a winner is only `better`, and is still the line to ship.
        named |= best
        assert named <= best | better and named <= set(best_page()), today.day
        found_out |= any(line["id"] == BAIT and line["early"]["bait"] for line in today.weights["lines"])
    assert named
    assert found_out
