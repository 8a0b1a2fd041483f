"""Counts the planted faults that the suites catch, and the legal differences that they mistake for faults.

Usage: python benchmarks/planted/measure.py [NAME ...], where a name is that of a change or of a group:
first, second, third, derivatives, functions, legal or quick. It exits 1 on a miss or a false alarm.
"""

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor

# Read when NumPy loads. The processes already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from catalogue import FAULTS, LEGAL, QUICK, SETS
from planting import Change
from selection import cases_for

from jax_conformance.harness.device.supervisor import Died, Supervisor
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.running import run_by_id
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import suggestion
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import Settings

GROUPS: dict[str, Iterable[str]] = {**SETS, "legal": LEGAL, "quick": QUICK}


def _run(worker: Worker, ids: Sequence[str]) -> Result | None:
    results = (run_by_id(worker, case_id) for case_id in ids)
    return next((result for result in results if result.status in FAILING), None)


def first_failure(planted: str, cases: Sequence[Case]) -> Result | None:
    # JAX finds `jax_plugins` beside this script, when the forked process opens the CPU.
    os.environ["PLANTED"] = planted
    with Supervisor(Settings(), start_method="fork") as process:
        return process.call(_run, [case.id for case in cases])


def first_tier_to_fail(change: Change) -> tuple[str, str]:
    chosen = cases_for(change)
    if not chosen:
        return "invalid", "no case is selected"
    if not (failure := first_failure(change.name, chosen)):
        return "none", f"{len(chosen)} cases"
    case = next(case for case in chosen if case.id == failure.id)
    # Only a wrong answer counts, and only in a case that is right without the change.
    if failure.observed != "wrong" or failure.status != "fail" or first_failure("", [case]):
        return "invalid", failure.describe(1)
    return case.tier, failure.describe(1) if change.name in LEGAL else failure.id


def outcome(name: str) -> tuple[str, str]:
    try:
        return first_tier_to_fail((FAULTS | LEGAL)[name])
    except Died as death:
        return "invalid", str(death)


def main(words: Sequence[str]) -> int:
    names = [name for word in words or [*SETS, "legal"] for name in GROUPS.get(word, [word])]
    if unknown := [name for name in names if name not in FAULTS | LEGAL]:
        print(
            f"error: no change is named {unknown[0]}{suggestion(unknown[0], FAULTS | LEGAL)}", file=sys.stderr
        )
        return 2
    # Loaded before the forks, so only once.
    every_case()
    faults: Counter[str] = Counter()
    legal: Counter[str] = Counter()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for name, (tier, detail) in zip(names, pool.map(outcome, names), strict=True):
            (faults if name in FAULTS else legal)[tier] += 1
            print(f"{'fault' if name in FAULTS else 'legal'} {name}: {tier} ({detail})", flush=True)
    caught = faults["smoke"] + faults["standard"]
    print(f"faults: {caught} of {faults.total()} caught, {faults['smoke']} of them by the smoke tier")
    print(f"legal differences: {legal['none']} of {legal.total()} accepted")
    return int(caught < faults.total() or legal["none"] < legal.total())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
