import json

import pytest

from stream_app.simulation import planning
from stream_app.times import DAY
from tests.commands import run


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(planning, "_MOST_RUNS", 16)


def plan(options):
    return run("plan", *options.split())


def forecast(visitors, rate, window_days=14, horizon_days=0):
    return planning.forecast(planning.Scenario(visitors, rate, 2, 0.5, window_days * DAY, 0.05), "earn", horizon_days)


def test_it_says_when_a_verdict_comes_and_what_is_gained_meanwhile():
    said = plan("--visitors 300 --rate 10% --effect 0.2").stdout
    assert "one converts 12% and the rest 10%" in said
    assert 40 < int(said.split("Expect a verdict after about ")[1].split()[0]) < 110
    assert "More than with an even split" in said


def test_deciding_is_sooner_and_earns_less_before_the_verdict():
    earn = json.loads(plan("--visitors 300 --rate 10% --horizon month --json").stdout)
    assert earn["horizon_days"] == 30 and earn["decide"]["days"]["median"] < earn["days"]["median"]
    assert 0.45 < earn["decide"]["best_share"] < 0.55 < earn["best_share"]


def test_a_longer_horizon_has_a_better_chance_of_a_verdict():
    found = forecast(60, 0.1, horizon_days=365)
    assert found.chance_by(20) < 0.2 and found.chance_by(365) > 0.9 and found.best_share_until(365) > 0.9


def test_a_rarer_outcome_takes_as_many_more_visitors():
    assert forecast(10_000, 0.001).day_by_which(0.5) == pytest.approx(forecast(90, 0.1).day_by_which(0.5), rel=0.25)


@pytest.mark.parametrize("visitors", [20_000, 10**9])
def test_a_flood_waits_a_week_and_one_window(monkeypatch, visitors):
    monkeypatch.setattr(planning, "_MOST_RUNS", 3)
    assert 66 <= forecast(visitors, 0.1, window_days=60).day_by_which(0.5) <= 67


def test_it_says_when_there_is_too_little_traffic(monkeypatch):
    monkeypatch.setattr(planning, "_MOST_RUNS", 3)
    assert "Expect no verdict within two years" in plan("--visitors 1 --rate 1%").stdout
    assert "Expect no verdict within 9 days" in plan("--visitors 300 --rate 9% --effect 99% --horizon 9d").stdout


@pytest.mark.parametrize(
    "options, complaint",
    [
        ("--rate 3", "3 is unclear; write 3% or 300%"),
        ("--rate 3,5%", "write it like 3% or 0.03"),
        ("--rate nan", "it must be from"),
        ("--rate 3% --effect -5%", "from 0% to 1000%"),
        ("--rate 90%", "the best line would convert 108%"),
        ("--rate 3% --window 14", "is not a duration"),
        ("--rate 3% --horizon soon", "or write month, quarter, year"),
        ("--rate 3% --horizon 0d", "from 1d to 730d"),
        ("--rate 3% --window 0s", "longer than 0s"),
    ],
)
def test_a_slip_is_named(options, complaint):
    result = plan("--visitors 100 " + options)
    assert result.exit_code == 2
    assert complaint in result.stderr
