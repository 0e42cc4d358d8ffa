"""How soon lost impressions are noticed, and how often they are seen where there are none.

    python -m tests.benchmarks.losses [--seeds 20] [CASE...]

Each case is the whole loop: sampler, join and model. Their seeds start at 20,000, and none was used for tuning.
"""

import argparse
from statistics import median

from stream_app.times import DAY, HOUR
from tests.lossy import Site, messy

DAYS, FIRST_SEED = 40, 20_000
FAULTS = "lost_impressions", "cached"
CASES = {
    "fifth": Site(lost=0.2),
    "tenth": Site(lost=0.1),
    "fifth_of_half": Site(lost=0.2, rate=0.5),
    "winner": Site(lead=0.03),
    "winner_at_half": Site(lead=0.055, rate=0.5),
    "cached_for_an_hour": Site(cached_ms=HOUR),
    "cached_for_a_day": Site(cached_ms=DAY),
    "healthy": Site(),
    "messy": messy(daily=300),
}


def play(site, seed):
    """The day of the first alarm, the last reason that one gave, and whether h2 was ever named a winner."""
    days = [record["verdicts"] for record in site.run(seed, DAYS)]
    reasons = [next((x["reason"] for x in verdicts if x.get("reason") in FAULTS), None) for verdicts in days]
    alarms = [(day, reason) for day, reason in enumerate(reasons, 1) if reason]
    named = any(verdicts[0]["status"] in ("best", "better") and verdicts[0]["lines"] == ["h2"] for verdicts in days)
    return alarms[0][0] if alarms else None, alarms[-1][1] if alarms else None, named


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    for name in options.cases:
        runs = [play(CASES[name], options.first_seed + at) for at in range(options.seeds)]
        days, reasons, named = zip(*runs, strict=True)
        when = f", on day {median(filter(None, days)):g}" if any(days) else ""
        print(f"{name}:", *(f"{each} in {reasons.count(each)}" for each in FAULTS), end="")
        print(f"{when}; h2 named in {sum(named)} of {options.seeds}", flush=True)
