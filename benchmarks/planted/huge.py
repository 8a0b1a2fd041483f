"""Counts the faults of huge arrays that the full tier catches. They run one at a time, for their memory.

Usage: python benchmarks/planted/huge.py [NAME ...]. It exits 1 on a miss.
"""

import sys
from collections.abc import Sequence

from catalogue import HUGE
from measure import first_failure

from jax_conformance.harness.model.catalogue import every_case


def main(names: Sequence[str]) -> int:
    huge = [case for case in every_case() if case.aspect.startswith("huge")]
    huge.sort(key=lambda case: case.harness().requires.memory)
    caught = 0
    for name in names:
        failure = first_failure(name, [case for case in huge if case.primitive in HUGE[name].only])
        caught += bool(failure and failure.observed == "wrong")
        print(f"{name}: {failure.describe(1) if failure else 'missed'}", flush=True)
    print(f"huge: {caught} of {len(names)} caught")
    return int(caught < len(names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(HUGE)))
