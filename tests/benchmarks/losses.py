"""How soon lost impressions are noticed, and how often they are seen where there are none.

    python -m tests.benchmarks.losses [--seeds 20] [CASE...]

Each case is the whole loop: sampler, join and model. Their seeds start at 20,000, and none was used for tuning.
"""

import argparse
from statistics import median
from unittest.mock import patch

import numpy as np
from stream_app.model.losses import Twins, withhold_verdicts

from stream_app.model import records
from tests.lossy import Site, losses, messy

DAYS, FIRST_SEED = 40, 20_000
CASES = {
    "fifth": Site(lost=0.2),
    "tenth": Site(lost=0.1),
    "fifth_of_half": Site(lost=0.2, rate=0.5),
    "winner": Site(lead=0.03),
    "winner_at_half": Site(lead=0.055, rate=0.5),
    "healthy": Site(),
    "messy": messy(daily=300),
}


def play(site, seed):
    """The day of the first alarm, and whether h2 was ever called best: without the check, and with it."""
    unchecked = []

    def noting(record, *rest):
        unchecked.append((record.verdicts[0].status, record.verdicts[0].lines))
        withhold_verdicts(record, *rest)

    with patch.object(records, "withhold_verdicts", noting):
        days = list(site.run(seed, DAYS))
    alarm = next((day for day, record in enumerate(days, 1) if losses(record)), None)
    checked = [(record["verdicts"][0]["status"], record["verdicts"][0]["lines"]) for record in days]
    return alarm, ("best", ["h2"]) in unchecked, ("best", ["h2"]) in checked


def false_alarms_in_a_year(daily, years=2_000):
    """Of the test alone, with two lines whose pages and twins differ so many times a day."""
    rng, alarms = np.random.default_rng(10_000), 0
    for _ in range(years):
        first = rng.binomial(daily, 0.5, 365).tolist()
        days = {day: {"a": (each, daily - each), "b": (daily - each, each)} for day, each in enumerate(first)}
        alarms += bool(Twins(days).losses(["a", "b"], np.zeros(0, int)))
    return f"{alarms} of {years:,} years"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("cases", nargs="*", default=[*CASES, "years"])
    options = parser.parse_args()
    for name in options.cases:
        if name == "years":
            print(*(f"{daily:,} a day: {false_alarms_in_a_year(daily)}" for daily in (10, 250, 50_000)), sep="\n")
            continue
        alarms, unchecked, checked = zip(
            *(play(CASES[name], FIRST_SEED + at) for at in range(options.seeds)), strict=True
        )
        days = [day for day in alarms if day]
        when = f", on day {median(days):g} (at most {max(days)})" if days else ""
        print(
            f"{name}: an alarm in {len(days)} of {options.seeds}{when}; "
            f"h2 called best in {sum(unchecked)} without the check, and {sum(checked)} with it",
            flush=True,
        )
