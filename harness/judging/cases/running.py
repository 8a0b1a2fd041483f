"""Takes one case to its result, on the inputs that its entries allow."""

import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from jax_conformance.harness.device.crash_log import SPOOL, CrashLog
from jax_conformance.harness.device.supervisor import Died
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.execute import Execution
from jax_conformance.harness.judging.cases.judge import suite_fault
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.verdict import decide, excusing, failure_fields
from jax_conformance.harness.model.archives import Spool, archive_of, keep
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.observations import BACKEND_STAGES, Failure, Observation
from jax_conformance.harness.model.records import Harness
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.model.uses import Uses
from jax_conformance.harness.tables.lookup import for_case, for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation


class Witness(Protocol):
    """Says what a case does: a device, or what a run kept of one."""

    def uses(self, subject: Subject) -> Uses: ...

    def observe(self, subject: Subject, entries: Sequence[Limitation]) -> Observation: ...


def result_of(worker: Worker, case: Case, harness: Harness, witness: Witness, tier: str) -> Result:
    seed, uses = worker.settings.seed, dict[str, Sequence[str]]()
    entries = for_case(worker.candidates(case.suite, case.primitive), case)
    entries = [entry for entry in entries if entry.covers_input(list(harness.inputs))]
    if any(entry.needs_trace and entry.expect in ("skip", *FATAL) for entry in entries):
        uses |= witness.uses(Subject(case, harness, list(harness.inputs), seed))
        entries = for_uses(entries, uses)

    def allowed(avoided: Sequence[str]) -> list[str]:
        withheld = [entry for entry in entries if entry.expect in avoided]
        return [name for name in harness.inputs if not any(each.covers_input([name]) for each in withheld)]

    def without(*avoided: str) -> Result:
        withheld = [entry for entry in entries if entry.expect in avoided]
        if not (inputs := allowed(avoided)):
            return decide(case, Observation(skipped=withheld[0].reason, uses=uses), withheld=withheld)
        expecting = [entry for entry in entries if entry.expect not in avoided and entry.covers_input(inputs)]
        subject = Subject(case, harness, inputs, seed, accuracy=worker.accuracy)
        seen = witness.observe(subject, expecting)
        # No entry withholds anything from a case that the device cannot run.
        return decide(case, seen, expecting, [] if seen.skipped else withheld)

    # The inputs that are known to be safe go first, so that a known death cannot hide a new failure.
    result = without("skip", *FATAL)
    if tier == "full" and result.status not in FAILING and allowed(["skip"]) != allowed(["skip", *FATAL]):
        return without("skip")
    return result


@dataclass
class Live:
    worker: Worker
    spool: Spool | None

    def uses(self, subject: Subject) -> Uses:
        return self._execution(subject, ()).observe(only_trace=True).uses

    def observe(self, subject: Subject, entries: Sequence[Limitation]) -> Observation:
        observation = self._execution(subject, entries).observe()
        observation.stderr = self.worker.crash_log.stderr()
        return observation

    def _execution(self, subject: Subject, entries: Sequence[Limitation]) -> Execution:
        worker, on_stage = self.worker, _LastWords(self.worker.crash_log, subject.inputs, entries)
        return Execution(subject, worker.backend, worker.settings.compile_only, on_stage, self.spool)


def run_case(worker: Worker, case: Case) -> Result:
    started, settings, folder = time.perf_counter(), worker.settings, worker.crash_log.folder
    worker.crash_log.mark("inputs")
    with (
        closing(Spool(folder / SPOOL)) if settings.out_folder else nullcontext() as spool,
        worker.accuracy.formats(case.x64),
    ):
        try:
            with worker.crash_log.watching(settings.timeout):
                harness = case.harness()
            with worker.watching_case(harness.requires.memory):
                result = result_of(worker, case, harness, Live(worker, spool), settings.tier)
        except (Exception, SystemExit) as error:
            result = decide(case, Observation([suite_fault(error)]))
    worker.crash_log.mark("judge")
    # The result itself says all that judging needs of a case that was right, only compiled, or not run.
    is_plain = result.status in ("pass", "compiled") and not result.limitations
    if result.observed != "none" and (not is_plain or settings.record == "all"):
        result = _recorded(result, folder, settings)
    worker.memory.after_case()
    result = replace(result, seconds=round(time.perf_counter() - started, 3))
    return result.with_rerun(settings.rerun_command)


def run_by_id(worker: Worker, case_id: str) -> Result:
    return run_case(worker, *cases_by_id(worker.settings.suite, [case_id]))


def result_of_death(case: Case, death: Died, entries: Sequence[Limitation], settings: Settings) -> Result:
    result = decide(case, death.observation, for_case(entries, case)).with_rerun(settings.rerun_command)
    is_the_devices = death.failure.stage in BACKEND_STAGES
    return _recorded(result, death.folder, settings, death.failure) if is_the_devices else result


def _recorded(result: Result, folder: Path, settings: Settings, death: Failure | None = None) -> Result:
    if not settings.out_folder:
        return result
    archive = archive_of(settings.out_folder, result.id)
    may_thin = result.status == "limited" and settings.record != "all"
    return replace(result, recording=keep(folder / SPOOL, archive, result.id, death, may_thin=may_thin))


class _LastWords:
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
