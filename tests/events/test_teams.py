import csv
import io
import json
from collections import Counter

import pytest

from tests.commands import run_expecting
from tests.events.teams import AS_OF, SETTINGS, STAYS, delivered, posthog, segment, world
from tests.files.commands import write


def arguments(folder, shape, seed, buyers, settings=SETTINGS):
    happened, truth = world(seed, buyers)
    events = write(folder / "events.jsonl", delivered(happened, shape, seed))
    return [events, "--format", shape.__name__, "--config", write(folder / "settings.toml", settings)], truth


def lines_of(given):
    printed = run_expecting("replay", *given, "--as-of", AS_OF, "--json").stdout
    return {line["id"]: line for line in json.loads(printed.splitlines()[0])["lines"]}


@pytest.mark.parametrize("shape", [segment, posthog])
def test_the_headline_that_brings_teams_wins_and_revenue_is_exact(tmp_path, shape):
    given, truth = arguments(tmp_path, shape, 0, 4_000)
    assert lines_of(given)["team"]["p_best"] > 0.99
    totals = {line: Counter() for line in truth}
    for row in csv.DictReader(io.StringIO(run_expecting("export", *given, "--as-of", AS_OF).stdout)):
        totals[row["line"]].update(
            windows=int(row["windows"]), stayed=float(row["reward"]), revenue=float(row["watch_revenue"])
        )
    assert totals == truth


@pytest.mark.parametrize("shape", [segment, posthog])
def test_counting_people_is_pointed_out(tmp_path, shape):
    given, _ = arguments(tmp_path, shape, 0, 3_000, SETTINGS.replace('unit = "account"', ""))
    assert 'set unit = "account"' in run_expecting("check", *given).stdout


@pytest.mark.soak
@pytest.mark.parametrize("shape", [segment, posthog])
def test_intervals_cover_the_truth(tmp_path, shape):
    seeds, covered, won = range(200), 0, 0
    for seed in seeds:
        team = lines_of(arguments(tmp_path, shape, seed, 4_000)[0])["team"]
        covered += team["interval"][0] <= (STAYS["team"] - STAYS["solo"]) / 2 <= team["interval"][1]
        won += team["weight"] > 0
    print(f"{shape.__name__}: covered {covered} and won {won} of {len(seeds)}")
    assert covered >= 0.88 * len(seeds) and won >= 0.99 * len(seeds)
