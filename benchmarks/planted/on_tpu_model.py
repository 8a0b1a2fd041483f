"""Counts the planted faults of linear algebra and random numbers that are caught under a TPU's arithmetic.

Usage: python benchmarks/planted/on_tpu_model.py [NAME ...]. The model is of a v5e, whose figures are widest.
"""

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from catalogue import LINALG_AND_RANDOM
from selection import cases_for

from jax_conformance.harness.device.supervisor import Died, Supervisor
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.running import run_case
from jax_conformance.harness.model.catalogue import cases_by_id, every_case
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import TPU_MODEL, Settings

SETTINGS = Settings(TPU_MODEL, compilation_cache=os.environ.get("JAX_COMPILATION_CACHE_DIR"))


def _run_until_wrong(worker: Worker, planted: str, ids: Sequence[str]) -> list[Result]:
    if planted:
        LINALG_AND_RANDOM[planted].plant("tpu")
    results = []
    for case in cases_by_id((), ids):
        results.append(run_case(worker, case))
        if results[-1].status in FAILING and results[-1].observed == "wrong":
            break
    return results


def run_until_wrong(planted: str, ids: Sequence[str]) -> list[Result]:
    with Supervisor(SETTINGS, start_method="fork") as process:
        return list(process.call(_run_until_wrong, planted, ids))


def outcome(name: str) -> tuple[str, str]:
    chosen = cases_for(LINALG_AND_RANDOM[name])
    try:
        results = run_until_wrong(name, [case.id for case in chosen])
        last = results[-1]
        if last.status in FAILING and last.observed == "wrong":
            # Only in a case that is right without the change.
            return "invalid" if run_until_wrong("", [last.id])[-1].status in FAILING else "caught", last.id
    except Died as death:
        return "invalid", str(death)
    ran = [each for each in results if each.inputs and "raises" not in each.checks]
    return "missed" if ran else "cannot run", f"{len(ran)} of {len(results)} cases gave values"


if __name__ == "__main__":
    names, counts = sys.argv[1:] or list(LINALG_AND_RANDOM), Counter[str]()
    every_case()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for name, (word, detail) in zip(names, pool.map(outcome, names), strict=True):
            counts[word] += 1
            print(f"{name}: {word} ({detail})", flush=True)
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
