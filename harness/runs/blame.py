"""Runs a device's failed cases on the host's CPU, to tell the backend's faults from JAX's and XLA's."""

import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jax_conformance.harness.device.supervisor import Died, Supervisor, in_threads
from jax_conformance.harness.judging.cases.running import run_by_id
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import (
    ALIKE,
    DIFFERS,
    FAILING,
    WORSE_FACTOR,
    Result,
    error_size,
    gist,
)
from jax_conformance.harness.model.settings import Settings, usable_cores
from jax_conformance.harness.tables.schema import family_of

# A backend that lacks a feature raises in thousands of cases. So many with one message settle it.
TRIES_OF_A_MESSAGE = 3
# A worker takes seconds to load the suites, so it needs this many cases to pay for itself.
CASES_PER_WORKER = 50

Failure = Mapping[str, Any]


def compare_with_cpu(
    results: dict[str, Result],
    settings: Settings,
    crash_report: Callable[[Settings, str, Died], Result],
    on_status: Callable[[str], None],
) -> None:
    """Amends `results`. The full tier tries even the cases in which the CPU is known to crash."""
    host = Settings(suite=settings.suite, seed=settings.seed, timeout=settings.timeout, tier="full")
    queue = deque(each for each in results.values() if _is_steady_failure(each) and not each.on_cpu)
    if not queue:
        return
    total, differing = len(queue), Counter[str]()

    def on_cpu(supervisor: Supervisor, failed: Result) -> str:
        try:
            there: Result = supervisor.call(run_by_id, failed.id)
        except Died as death:
            there = crash_report(host, failed.id, death)
        has_all = all(any(_is_alike(each, other) for other in there.failures) for each in failed.new_failures)
        return ALIKE if has_all else DIFFERS

    def work(supervisor: Supervisor) -> None:
        with suppress(IndexError, UsageError):
            while failed := queue.popleft():
                if not failed.only_raised or differing[failed.cause] < TRIES_OF_A_MESSAGE:
                    results[failed.id] = tried = replace(failed, on_cpu=on_cpu(supervisor, failed))
                    differing[failed.cause] += not tried.is_shared

    count = min(usable_cores(), math.ceil(total / CASES_PER_WORKER))
    with in_threads(work, [Supervisor(host) for _ in range(count)]) as finish:
        finish(lambda: on_status(f"trying failure {total - len(queue)} of {total} on the host's CPU"))


def _is_steady_failure(result: Result) -> bool:
    is_the_devices = result.status in FAILING and result.status != "error"
    return is_the_devices and bool(result.new_failures) and result.recheck in ("", "confirmed")


def _is_alike(own: Failure, cpus: Failure) -> bool:
    """A backend must not hide a gross fault behind a slight one of the CPU's."""
    if (own["kind"], own.get("check")) != (cpus["kind"], cpus.get("check")):
        return False
    if own["kind"] != "wrong":
        return own["kind"] != "error" or gist(own["message"]) == gist(cpus["message"])
    if set(map(family_of, own["inputs"])) != set(map(family_of, cpus["inputs"])):
        return False
    if math.isinf(error_size(cpus)):
        # An error of no size, such as a NaN, is the same only if its worst element and its count are.
        return bool(own["message"].partition(";")[0] == cpus["message"].partition(";")[0])
    return error_size(own) <= WORSE_FACTOR * error_size(cpus)
