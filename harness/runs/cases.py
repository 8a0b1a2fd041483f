"""Runs one case in a worker, on the inputs that its entries allow."""

import time
from collections.abc import Sequence
from dataclasses import replace

from jax_conformance.harness.device.crash_log import CrashLog
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.execute import execute, suite_fault, uses_of
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.verdict import decide, excusing, failure_fields
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.model.records import Harness
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.uses import Uses
from jax_conformance.harness.tables.lookup import for_case, for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation


def run_case(worker: Worker, case: Case) -> Result:
    started = time.perf_counter()
    worker.crash_log.mark("inputs")
    with worker.crash_log.recording(worker.settings.timeout), worker.accuracy.formats(case.x64):
        try:
            result = _run(worker, case)
        except (Exception, SystemExit) as error:
            result = decide(case, Observation([suite_fault(error)]))
    worker.memory.after_case()
    result = replace(result, seconds=round(time.perf_counter() - started, 3))
    return result.with_rerun(worker.settings.rerun_command)


def _run(worker: Worker, case: Case) -> Result:
    harness = case.harness()
    entries = for_case(worker.candidates(case.suite, case.primitive), case)
    entries = [entry for entry in entries if entry.covers_input(list(harness.inputs))]
    uses: Uses = {}
    if any(entry.needs_trace and entry.expect in ("skip", *FATAL) for entry in entries):
        worker.crash_log.mark("trace")
        uses = uses_of(Subject(case, harness, list(harness.inputs), worker.settings.seed), worker.backend)
        worker.crash_log.mark("inputs")
        entries = for_uses(entries, uses)
    # The inputs that are known to be safe go first, so that a known death cannot hide a new failure.
    result = _run_without(worker, ("skip", *FATAL), case, harness, entries, uses)
    has_fatal = any(entry.expect in FATAL for entry in entries)
    if has_fatal and worker.settings.tier == "full" and result.status not in FAILING:
        return _run_without(worker, ("skip",), case, harness, entries, uses)
    return result


def _run_without(
    worker: Worker,
    avoided: tuple[str, ...],
    case: Case,
    harness: Harness,
    entries: list[Limitation],
    uses: Uses,
) -> Result:
    withheld = [entry for entry in entries if entry.expect in avoided]
    inputs = [name for name in harness.inputs if not any(e.covers_input([name]) for e in withheld)]
    if not inputs:
        return decide(case, Observation(skipped=withheld[0].reason, uses=uses), withheld=withheld)
    subject = Subject(case, harness, inputs, worker.settings.seed, accuracy=worker.accuracy)
    expecting = [e for e in entries if e.expect not in avoided and e.covers_input(inputs)]
    recorder = _Recorder(worker.crash_log, inputs, expecting)
    observation = execute(
        subject, worker.backend, compile_only=worker.settings.compile_only, on_stage=recorder
    )
    observation.stderr = worker.crash_log.stderr()
    return decide(case, observation, expecting, withheld)


class _Recorder:
    """Before each step of a case, writes to the crash log what its result needs if the process dies."""

    def __init__(self, crash_log: CrashLog, inputs: Sequence[str], entries: Sequence[Limitation]) -> None:
        self.crash_log, self.inputs, self.entries = crash_log, inputs, entries
        self.survived: set[str] = set()
        self.failures_kept = 0
        self.uses_kept = False

    def __call__(self, stage: str, current_inputs: Sequence[str], seen: Observation) -> None:
        if seen.uses and not self.uses_kept:
            self.crash_log.keep_uses(seen.uses)
            self.entries, self.uses_kept = for_uses(self.entries, seen.uses), True
        for failure in seen.failures[self.failures_kept :]:
            self.crash_log.keep(failure_fields(failure, excusing(failure, self.entries)))
        self.failures_kept = len(seen.failures)
        if stage == "judge":
            self.survived.update(current_inputs)
        untried = self._untried(current_inputs) if stage == "run" else ()
        self.crash_log.mark(stage, current_inputs, seen.judged, untried)

    def _untried(self, current_inputs: Sequence[str]) -> list[str]:
        # A death on an input that has been through once is not that input's doing, so none is safe.
        safe = set() if self.survived.issuperset(current_inputs) else self.survived
        return [name for name in self.inputs if name not in safe and name not in current_inputs]


def run_by_id(worker: Worker, case_id: str) -> Result:
    return run_case(worker, *cases_by_id(worker.settings.suite, [case_id]))
