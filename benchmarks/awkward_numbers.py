"""Count the faults in 100,000 seeded cases with awkward numbers, against enumeration."""

import sys
from collections import Counter
from itertools import count

from common import REPOSITORY, options, publish, table

sys.path.insert(0, str(REPOSITORY))
from tests import awkward


def main():
    wanted = 500 if options(__doc__).parse_args().quick else 100_000
    totals = Counter()
    for seed in count():
        totals += (counts := awkward.judge(seed))
        if counts.keys() & set(awkward.FAULTS):
            print(f"seed {seed}: {dict(counts)}", file=sys.stderr, flush=True)
        if totals["cases"] >= wanted:
            break
    names = "cases", "searched", "nothing allowed", *awkward.FAULTS
    publish(
        "solvers", "awkward", table([{name.capitalize(): f"{totals[name]:,}" for name in names}])
    )
    sys.exit(any(totals[fault] for fault in awkward.FAULTS))


if __name__ == "__main__":
    main()
