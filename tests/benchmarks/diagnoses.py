"""Is the true cause named in each broken set-up, and how often does a healthy quarter raise a warning?

python -m tests.benchmarks.diagnoses [QUARTERS_FOR_EACH_SMALL_SITE]
"""

import re
import sys
from itertools import product

from tests.web.setups import FAULTS, broken, healthy_quarter

RATES = (0.003, 0.02, 0.1, 0.5)
# By visitors a day, the share of the quarters that are run.
SIZES = {20: 1, 200: 1, 2_000: 0.2, 20_000: 0.05}


def main(quarters=20):
    named = 0
    for (name, fault), beside_healthy in product(FAULTS.items(), (False, True)):
        found = [each for each in broken(fault, beside_healthy) if re.search(fault.cause, str(each))]
        named += bool(found)
        print(f"{name:45} {('alone', 'beside')[beside_healthy]:7} {found[0].level if found else 'MISSED'}")
    print(f"Named: {named} of {2 * len(FAULTS)}")
    seed = false = 0
    for (visitors, share), rate in product(SIZES.items(), RATES):
        for _ in range(runs := round(share * quarters) or bool(quarters)):
            if warned := healthy_quarter(seed := seed + 1, visitors, rate):
                false += 1
                print(f"  seed {seed}: {warned}")
        print(f"{visitors:6,} a day at {rate:5.1%}: {runs} quarters", flush=True)
    print(f"False warnings: {false} of {seed} quarters")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
