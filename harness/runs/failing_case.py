"""Finds a case that fails as a limitation says. Each case runs in a process of its own."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.execute import execute
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.verdict import MAX_MESSAGE, excusing
from jax_conformance.harness.model.catalogue import cases_by_id, every_case
from jax_conformance.harness.model.declarations import TIERS, Case
from jax_conformance.harness.model.measures import ACCURACY
from jax_conformance.harness.model.observations import Failure, Observation
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.model.uses import any_glob
from jax_conformance.harness.reduction.public_call import has_right_answer
from jax_conformance.harness.tables.lookup import for_case, for_untraced_case, for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation

MOST_CASES = 4
LARGEST_PLAIN_SIZE = 9


@dataclass(frozen=True)
class FailingCase:
    case: Case
    input: str
    failure: Failure


def find_failing_case(
    settings: Settings, entry: Limitation, in_force: Sequence[Limitation]
) -> tuple[FailingCase | None, list[str]]:
    """The first case that shows the entry's fault, if any does, and the ids of those that were tried."""
    tried = []
    for case, inputs in islice(_candidates(settings, entry, in_force), MOST_CASES):
        tried.append(case.id)
        if failure := _known_failure(settings, entry, case, inputs):
            return FailingCase(case, failure.inputs[0] if failure.inputs else inputs[0], failure), tried
    return None, tried


def _candidates(
    settings: Settings, entry: Limitation, in_force: Sequence[Limitation]
) -> Iterator[tuple[Case, list[str]]]:
    """Cases and their inputs, less those that a table says not to run, or that another fault makes fatal."""
    cases = [case for case in every_case(settings.suite) if case.tier in TIERS]
    if entry.examples:
        cases = [case for case in cases if any_glob(entry.examples, case.id) and for_case([entry], case)]
    else:
        cases = [case for case in cases if for_untraced_case([entry], case)]
    cases.sort(key=_plainness)
    avoided = [e for e in in_force if e.expect == "skip" or (e.expect in FATAL and e.name != entry.name)]
    for case in cases:
        withheld = for_untraced_case(avoided, case)
        inputs = [name for name in case.harness().inputs if not any(e.covers_input([name]) for e in withheld)]
        (narrowed,) = for_case([entry], case)
        if covered := [name for name in inputs if narrowed.covers_input([name])]:
            # The first input is run twice, and one that shows a fault may be slow.
            yield case, list(dict.fromkeys([inputs[0], *covered]))


def _plainness(case: Case) -> tuple[object, ...]:
    """Those come first that make the shortest script: few numbers, a usual dtype, and a plain call."""
    largest_size = max(map(int, re.findall(r"\d+", str(list(case.params.values())))), default=0)
    return (
        case.primitive != "shrunk",
        largest_size > LARGEST_PLAIN_SIZE,
        case.variant != "jit",
        case.dtype != "float32",
        TIERS.index(case.tier),
        len(case.id),
        case.id,
    )


def _known_failure(settings: Settings, entry: Limitation, case: Case, inputs: list[str]) -> Failure | None:
    with closing(IsolatedWorker(settings)) as process:
        try:
            failure: Failure | None = process.call(_execute, entry.name, case.id, inputs)
        except Died as death:
            failure = _first_excused(death.observation.failures, for_case([entry], case))
    return failure


def _execute(worker: Worker, entry_name: str, case_id: str, inputs: list[str]) -> Failure | None:
    """The entry is applied here: its `assert` needs a part of the measure that cannot be pickled."""
    settings = worker.settings
    (case,) = cases_by_id(settings.suite, [case_id])

    def on_stage(stage: str, names: Sequence[str], seen: Observation) -> None:
        worker.crash_log.mark(stage, names, seen.judged)

    with worker.crash_log.recording(settings.timeout), worker.accuracy.formats(case.x64):
        subject = Subject(case, case.harness(), inputs, settings.seed, accuracy=worker.accuracy)
        seen = execute(subject, worker.backend, compile_only=settings.compile_only, on_stage=on_stage)
        entries = for_case([entry for entry in worker.entries if entry.name == entry_name], case)
        return _first_excused(seen.failures, for_uses(entries, seen.uses))


def _first_excused(failures: Sequence[Failure], entries: Sequence[Limitation]) -> Failure | None:
    for failure in sorted(failures, key=_clearness):
        # What the device's stated accuracy allows is no fault.
        if not failure.within and excusing(failure, entries):
            measure = failure.measure and replace(failure.measure, rejudge=None)
            return replace(failure, measure=measure, message=failure.message[:MAX_MESSAGE])
    return None


def _clearness(failure: Failure) -> tuple[bool, bool, float]:
    """One that a short script can show comes first, and of those the worst."""
    error = failure.measure.error if failure.measure else 0.0
    return not has_right_answer(failure), failure.check.startswith(ACCURACY), -error
