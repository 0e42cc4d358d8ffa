"""Is the true cause named in each broken set-up, and how often does a healthy quarter raise a warning?"""

import argparse
import re
from itertools import product

from tests.web.setups import FAULTS, broken, healthy_quarter

RATES = (0.003, 0.02, 0.1, 0.5)
# By visitors a day, the quarters for each rate.
QUARTERS = {20: 20, 200: 20, 2_000: 5, 20_000: 1}


def name_faults():
    named = 0
    for (name, fault), beside_healthy in product(FAULTS.items(), (False, True)):
        found = [each for each in broken(fault, beside_healthy) if re.search(fault.cause, str(each))]
        named += bool(found)
        print(f"{name:45} {('alone', 'beside')[beside_healthy]:7} {found[0].level if found else 'MISSED'}")
    print(f"Named: {named} of {2 * len(FAULTS)}")


def count_false_warnings(visitors):
    for at, rate in enumerate(RATES):
        seeds = range(first := 100 * (visitors + at), first + QUARTERS[visitors])
        # Every fifth is looked at four times a day.
        warned = {seed: healthy_quarter(seed, visitors, rate, 4 if seed % 5 == 4 else 1) for seed in seeds}
        false = {seed: each for seed, each in warned.items() if each}
        print(f"{visitors:6,} a day at {rate:5.1%}: {len(false)} of {len(seeds)} quarters", false or "", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["broken", *map(str, QUARTERS)], help="broken, or visitors a day")
    for part in parser.parse_args().parts:
        name_faults() if part == "broken" else count_false_warnings(int(part))
