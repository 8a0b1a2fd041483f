"""Runs a device's failed cases on the host's CPU, to tell the backend's faults from JAX's and XLA's."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from jax_conformance.harness.device.supervisor import Died, Supervisor, share_out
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
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.tables.schema import family_of

# A backend that lacks a feature raises in thousands of cases. So many with one message settle it.
TRIES_OF_A_MESSAGE = 3
CASES_PER_WORKER = 50
# Other rounding moves some elements across the tolerance.
MORE_ELEMENTS, SPARE_ELEMENTS = 1.1, 2

Failure = Mapping[str, Any]


def compare_with_cpu(
    results: dict[str, Result],
    settings: Settings,
    crash_report: Callable[[Settings, str, Died], Result],
    on_status: Callable[[str], None],
) -> None:
    """Amends `results`. The full tier tries even the cases in which the CPU is known to crash."""
    host = Settings(suite=settings.suite, seed=settings.seed, timeout=settings.timeout, tier="full")
    failures = [each for each in results.values() if _is_steady_failure(each) and not each.on_cpu]
    if not failures:
        return
    differing = Counter[str]()

    def compare(supervisor: Supervisor, failed: Result) -> None:
        if failed.only_raised and differing[failed.cause] >= TRIES_OF_A_MESSAGE:
            return
        try:
            there: Result = supervisor.call(run_by_id, failed.id)
        except Died as death:
            there = crash_report(host, failed.id, death)
        has_all = all(any(_is_alike(each, other) for other in there.failures) for each in failed.new_failures)
        results[failed.id] = replace(failed, on_cpu=ALIKE if has_all else DIFFERS)
        differing[failed.cause] += not has_all

    # A host whose CPU cannot be opened leaves the question open.
    with suppress(UsageError):
        share_out(
            failures,
            compare,
            partial(Supervisor, host),
            per_process=CASES_PER_WORKER,
            on_progress=lambda begun: on_status(
                f"trying failure {begun} of {len(failures)} on the host's CPU"
            ),
        )


def _is_steady_failure(result: Result) -> bool:
    is_the_devices = result.status in FAILING and result.status != "error"
    return is_the_devices and bool(result.new_failures) and not result.passed_alone


def _is_alike(own: Failure, cpus: Failure) -> bool:
    """A backend must not hide a gross fault behind a slight one of the CPU's."""
    if (own["kind"], own.get("check")) != (cpus["kind"], cpus.get("check")):
        return False
    if own["kind"] != "wrong":
        return own["kind"] != "error" or gist(own["message"]) == gist(cpus["message"])
    if set(map(family_of, own["inputs"])) != set(map(family_of, cpus["inputs"])):
        return False
    # The backend has the entry that knows the CPU's failure, and went past it.
    if f"[{cpus['limitation']}]" in own["message"]:
        return False
    if own.get("elements", 0) > MORE_ELEMENTS * cpus.get("elements", 0) + SPARE_ELEMENTS:
        return False
    if math.isinf(error_size(cpus)):
        # An error of no size, such as a NaN, is the same only if its worst element and its count are.
        return bool(own["message"].partition(";")[0] == cpus["message"].partition(";")[0])
    return error_size(own) <= WORSE_FACTOR * error_size(cpus)
