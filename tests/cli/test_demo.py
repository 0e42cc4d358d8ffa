import re
from itertools import islice

from stream_app.simulation.loop import Simulation
from stream_app.simulation.visitors import CONTROL, best_page, chance_of_use
from tests.commands import run
from tests.model.traffic import START


def test_the_demo_finds_the_best_page_and_shows_the_truth_beside_it():
    result = run("demo", "--no-serve")
    assert result.exit_code == 0
    assert f"Best page found: {', '.join(best_page())}, which is truly the best." in result.stdout
    assert "Lift over the control page: +" in result.stdout
    learned, true, first, last = re.search(r"^friday +(\S+) +(\S+) +(\d+)%.* (\d+)%$", result.stdout, re.M).groups()
    assert abs(float(learned) - float(true)) < 0.015
    assert int(first) < 30 < 80 < int(last)


def test_a_demo_shorter_than_the_window_says_so():
    assert "No window has closed yet" in run("demo", "--no-serve", "--days", "3").stdout


def test_the_loop_gains_over_its_holdout_what_the_lift_says():
    last = list(islice(Simulation(START, 1_000, seed=5).rounds(), 40))[-1]
    lift = last.weights["lift"]
    assert all(last.shares[line] > 0.5 for line in best_page())
    assert abs(lift["baseline_reward"] - chance_of_use(CONTROL)) < 0.02
    assert 0 < lift["interval"][0] < chance_of_use(best_page()) - chance_of_use(CONTROL)
