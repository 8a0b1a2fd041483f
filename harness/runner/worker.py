"""What one worker process does: open the device once, then turn cases into results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import jax

from jax_conformance.harness.backends.backend import Backend
from jax_conformance.harness.backends.choice import open_backend
from jax_conformance.harness.backends.opening import once_free
from jax_conformance.harness.execution.execute import execute, suite_fault, uses_of
from jax_conformance.harness.execution.program import Subject
from jax_conformance.harness.execution.verdict import decide, excusing, failure_fields
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.model.records import Harness
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import DEFAULT_TIMEOUT, Settings
from jax_conformance.harness.model.uses import Uses
from jax_conformance.harness.runner.chips import claim_chip
from jax_conformance.harness.runner.crash_log import CrashLog
from jax_conformance.harness.runner.memory import MemoryKeeper
from jax_conformance.harness.tables.lookup import (
    accuracy_of,
    by_function,
    for_case,
    for_uses,
    in_force,
    load_tables,
    unknown_kind_notice,
)
from jax_conformance.harness.tables.schema import FATAL, Limitation


def opening_timeout(timeout: float) -> float:
    """Opening a TPU or a large GPU takes far longer than a small --timeout."""
    return max(timeout, DEFAULT_TIMEOUT)


def _configure_cache(folder: str | None) -> None:
    """Whatever the environment says: a cache would hide a compiler that changed and kept its version."""
    jax.config.update("jax_enable_compilation_cache", bool(folder))
    if folder:
        jax.config.update("jax_compilation_cache_dir", folder)
        # By default JAX keeps only what took a second to compile, which few cases do.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class Worker:
    def __init__(self, settings: Settings, folder: Path, opener: Callable[[], Backend] | None = None) -> None:
        """`opener` gives another backend than the one that the settings name."""
        self.settings, self.crash_log = settings, CrashLog(folder)
        _configure_cache(settings.compilation_cache)
        if settings.one_chip_each:
            claim_chip(folder.parent)

        def attempt() -> Backend:
            with self.crash_log.recording(opening_timeout(settings.timeout)):
                return opener() if opener else open_backend(settings.target)

        self.backend = once_free(attempt)
        entries, kind = load_tables(self.backend.name, settings.limitations), self.backend.kind
        self.entries = in_force(entries, kind, jax.__version__)
        self.candidates = by_function(self.entries)
        self.accuracy = accuracy_of(self.entries)
        self.notice = unknown_kind_notice(entries, kind, jax.__version__)
        self.memory = MemoryKeeper()

    def run(self, case: Case) -> Result:
        started = time.perf_counter()
        self.crash_log.mark("inputs")
        with self.crash_log.recording(self.settings.timeout), self.accuracy.formats(case.x64):
            try:
                result = self._run(case)
            except (Exception, SystemExit) as error:
                result = decide(case, Observation([suite_fault(error)]))
        self.memory.after_case()
        result = replace(result, seconds=round(time.perf_counter() - started, 3))
        return result.with_rerun(self.settings.rerun_command)

    def _run(self, case: Case) -> Result:
        harness = case.harness()
        entries = for_case(self.candidates(case.suite, case.primitive), case)
        entries = [entry for entry in entries if entry.covers_input(list(harness.inputs))]
        uses: Uses = {}
        if any(entry.needs_trace and entry.expect in ("skip", *FATAL) for entry in entries):
            self.crash_log.mark("trace")
            uses = uses_of(Subject(case, harness, list(harness.inputs), self.settings.seed), self.backend)
            self.crash_log.mark("inputs")
            entries = for_uses(entries, uses)
        # The inputs that are known to be safe go first, so that a known death cannot hide a new failure.
        result = self._run_without(("skip", *FATAL), case, harness, entries, uses)
        has_fatal = any(entry.expect in FATAL for entry in entries)
        if has_fatal and self.settings.tier == "full" and result.status not in FAILING:
            return self._run_without(("skip",), case, harness, entries, uses)
        return result

    def _run_without(
        self, avoided: tuple[str, ...], case: Case, harness: Harness, entries: list[Limitation], uses: Uses
    ) -> Result:
        withheld = [entry for entry in entries if entry.expect in avoided]
        inputs = [name for name in harness.inputs if not any(e.covers_input([name]) for e in withheld)]
        if not inputs:
            return decide(case, Observation(skipped=withheld[0].reason, uses=uses), withheld=withheld)
        subject = Subject(case, harness, inputs, self.settings.seed, accuracy=self.accuracy)
        expecting = [e for e in entries if e.expect not in avoided and e.covers_input(inputs)]
        recorder = _Recorder(self.crash_log, inputs, expecting)
        observation = execute(
            subject, self.backend, compile_only=self.settings.compile_only, on_stage=recorder
        )
        observation.stderr = self.crash_log.stderr()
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
