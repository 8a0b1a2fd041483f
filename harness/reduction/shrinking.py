"""Runs programs in another process, which may die at any step, and shrinks those that fail."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from jax_conformance.harness.device.description import describe
from jax_conformance.harness.device.probe import measure_products
from jax_conformance.harness.device.supervisor import Died, Supervisor, step_limits
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.cases.running import run_case
from jax_conformance.harness.judging.sources.attempts import Executor, Fault
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.accuracy import Accuracy, Widening
from jax_conformance.harness.model.catalogue import all_sources, suite_cases
from jax_conformance.harness.model.errors import HarnessError, UsageError
from jax_conformance.harness.model.observations import BACKEND_STAGES
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.model.traits import FAMILIES, FAMILY_OF, structure_of
from jax_conformance.harness.reduction.causes import Shrunk, symptom
from jax_conformance.harness.reduction.script import files_of
from jax_conformance.harness.reduction.session import PASSES, Session
from jax_conformance.harness.semantics.registry import built_in_rules
from jax_conformance.harness.semantics.rule import Unjudged
from jax_conformance.harness.tables.lookup import for_case

# Of one shrinking. Each time that a hang recurs, it costs a time-out.
MOST_ATTEMPTS = 600
MOST_HANGS = 40
# A hang where none was sought has cost a whole time-out, so it counts as this many.
COST_OF_UNSOUGHT_HANG = 20
# In seconds: a smaller program that is this long in a stage is taken to hang too. The last is tried in full.
HANG_GUESSES = {"compile": 10.0, "run": 1.0}
# So is one that takes this many times as long as most programs, since the whole campaign waits meanwhile.
HANG_FACTOR = 25
LEAST_HANG_SECONDS = 1.0
# A primitive is incidental to a fault that this many of its siblings have too.
SIBLINGS = 2
# For `check` and `repro`, whose user is waiting for another answer.
BORROWED_ATTEMPTS = {"wrong": 80, "error": 40, "crash": 12}
LONGEST_SCRIPT = 20_000


@cache
def _session(worker: Worker) -> Session:
    # Not within a step, where the device's float64 format would reach the rules' constants.
    built_in_rules()
    return Session(
        Executor(worker.backend, worker.entries, worker.crash_log.mark, worker.settings.compile_only)
    )


def _step(worker: Worker, method: Callable[..., Any], *args: Any) -> Any:
    session = _session(worker)
    if method is Session.attempt:
        worker.memory.after_case()
    # Programs are judged in the arithmetic that the device's table states. An exact product is so anywhere.
    accuracy = replace(worker.accuracy, product_bits=Accuracy.product_bits)
    with accuracy.formats(x64=True), Widening(accuracy).in_force(), quietly():
        try:
            return method(session, *args)
        except Unjudged as doubt:
            return doubt


def _stored_programs_fail(worker: Worker, name: str) -> bool | None:
    """Whether one of the entry's own cases in the `programs` suite fails as it says. None if it has none."""
    entries = [entry for entry in worker.entries if entry.name == name and not entry.intermittent]
    cases = [case for case in suite_cases(all_sources(())["programs"]) if for_case(entries, case)]
    results = (run_case(worker, case) for case in cases)
    return any(each["limitation"] == name for x in results for each in x.failures) if cases else None


class Remote:
    """A `Session` in a supervised process."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, timeout = supervisor, supervisor.settings.timeout
        self._limits = step_limits(timeout) | dict.fromkeys(("inputs", "judge"), opening_timeout(timeout))
        self._recent_seconds: deque[float] = deque(maxlen=100)
        self._confirmed: dict[str, bool | None] = {}

    def call(self, method: Callable[..., Any], *args: Any, limits: Mapping[str, float] | None = None) -> Any:
        """Raises Died, or HarnessError for a fault of this package's own."""
        return self.supervisor.call(_step, method, *args, limits={**self._limits, **(limits or {})})

    def attempt(self, program: Program, limits: Mapping[str, float] | None = None) -> Fault | Unjudged | None:
        started = time.monotonic()
        try:
            outcome: Fault | Unjudged | None = self.call(Session.attempt, program, limits=limits)
        except Died as death:
            if death.failure.stage not in BACKEND_STAGES:
                raise HarnessError(f"while computing on the host, {death}") from death
            # A death does not say which call it was in.
            return Fault(replace(program, calls=program.calls[-1:]), death.failure, before=program.calls[:-1])
        if not outcome:
            self._recent_seconds.append(time.monotonic() - started)
        return outcome

    def fault_in(self, program: Program, limits: Mapping[str, float] | None = None) -> Fault | None:
        return outcome if isinstance(outcome := self.attempt(program, limits), Fault) else None

    def hang_guesses(self) -> Mapping[str, float]:
        usual = statistics.median(self._recent_seconds or [math.inf])
        longest = min(max(HANG_FACTOR * usual, LEAST_HANG_SECONDS), self.supervisor.settings.timeout)
        return {stage: min(seconds, longest) for stage, seconds in HANG_GUESSES.items()}

    def confirms(self, name: str) -> bool | None:
        """A device that gets an entry's stored programs right has another fault than the entry's."""
        if name not in self._confirmed:
            self._confirmed[name] = False
            with suppress(Died):
                self._confirmed[name] = self.supervisor.call(_stored_programs_fail, name)
        return self._confirmed[name]


class Shrinker:
    """`fault` is the smallest so far, whenever it is stopped."""

    def __init__(
        self, remote: Remote, fault: Fault, most_attempts: int = MOST_ATTEMPTS, *, beyond: str = ""
    ) -> None:
        """`beyond` names an entry, outside whose bounds the failure must stay."""
        self.beyond = beyond
        self.remote, self.fault = remote, fault
        self.attempts_left, self.hangs_left = most_attempts, MOST_HANGS
        self.tried, self.trail = {fault.program.identity()}, [fault]

    def shrunk(self, index: int) -> Shrunk:
        shrunk = self._shrunk(index)
        if shrunk.fault.failure.kind != "wrong":
            return shrunk
        # Shrinking may have cut off just the elements that an entry does not allow. Those that need further
        # operations, though, are only what those made of the known ones.
        fullest = self.trail[self.remote.call(Session.first_as_short, [each.program for each in self.trail])]
        shrunk = replace(shrunk, fullest=fullest.failure)
        if not shrunk.known or self.remote.call(Session.is_within, shrunk.known, fullest.failure):
            return shrunk
        worse = Shrinker(self.remote, fullest, beyond=shrunk.known)._shrunk(index)
        is_new = not worse.known and structure_of(worse.traits) <= structure_of(shrunk.traits)
        return replace(worse, fullest=fullest.failure) if is_new else shrunk

    def _shrunk(self, index: int) -> Shrunk:
        original, calls = self.fault, [*self.fault.before, self.fault.program.args]
        alone = (replace(original.program, calls=[call]) for call in reversed(calls))
        if not (again := next(filter(None, map(self._recurrence, alone)), None)):
            needs_all_calls = original.before and self._recurrence(replace(original.program, calls=calls))
            return self._described(index, is_intermittent=not needs_all_calls)
        self.fault = again
        while self._round():
            pass
        if original.failure.kind == "timeout":
            last = self.remote.fault_in(self.fault.program)
            self.fault = last if last and last.failure.kind == "timeout" else original
        return self._described(index)

    def _round(self) -> bool:
        before = self.fault
        for number in range(len(PASSES)):
            place = 0
            while self.attempts_left > 0 and (
                found := self.remote.call(Session.smaller, self.fault.program, number, place)
            ):
                place, candidate = found
                # After a success, the candidates before these have mostly been tried.
                place = max(place - 1, 0) if self._accepts(candidate) else place + 1
        self._accepts(self.remote.call(Session.reprinted, self.fault.program))
        return self.fault is not before

    def _accepts(self, program: Program | None) -> bool:
        if not program or program.identity() in self.tried:
            return False
        self.tried.add(program.identity())
        if fault := self._recurrence(program):
            self.fault = fault
            self.trail.append(fault)
        return bool(fault)

    def _recurrence(self, program: Program) -> Fault | None:
        is_hang = self.fault.failure.kind == "timeout"
        fault = self.remote.fault_in(program, self.remote.hang_guesses() if is_hang else None)
        if fault and fault.failure.kind == "timeout":
            self.hangs_left -= 1 if is_hang else COST_OF_UNSOUGHT_HANG
        self.attempts_left = self.attempts_left - 1 if self.hangs_left > 0 else 0
        if not fault or symptom(fault.failure) != symptom(self.fault.failure):
            return None
        return (
            None if self.beyond and self.remote.call(Session.is_within, self.beyond, fault.failure) else fault
        )

    def _is_incidental(self, name: str) -> bool:
        siblings = (each for each in FAMILIES[FAMILY_OF[name]] if each != name)
        programs = (
            self.remote.call(Session.with_sibling, self.fault.program, name, each) for each in siblings
        )
        fit = filter(None, programs)
        return all((program := next(fit, None)) and self._recurrence(program) for _ in range(SIBLINGS))

    def _with_known_program(self, shrunk: Shrunk) -> Shrunk:
        for name, is_within in shrunk.programs_known.items():
            is_confirmed = self.remote.confirms(name) if self.fault.failure.kind == "wrong" else None
            if is_confirmed or (is_confirmed is None and is_within):
                return replace(shrunk, known=name)
        return shrunk

    def _described(self, index: int, *, is_intermittent: bool = False) -> Shrunk:
        call, program = self.remote.call, self.fault.program
        shrunk: Shrunk = call(Session.described, index, self.fault)
        may_try = not is_intermittent and not program.is_borrowed and self.attempts_left > 0
        with_siblings = [name for name in shrunk.primitives if name in FAMILY_OF]
        if may_try and (incidental := list(filter(self._is_incidental, with_siblings))):
            shrunk = call(Session.described, index, self.fault, incidental)
        # What a table knows of a program shows in its first call.
        if is_intermittent or not self.fault.before or self.fault.failure.check != "values":
            shrunk = self._with_known_program(shrunk)
        # Neither is worth losing the finding for.
        with suppress(Died, HarnessError):
            shrunk = replace(shrunk, stablehlo=call(Session.stablehlo, program))
        with suppress(Died, HarnessError, UsageError):
            if not shrunk.known and not program.is_borrowed and self.fault.failure.kind == "wrong":
                shrunk = replace(shrunk, known=next(iter(call(Session.known_to_check, program)), None))
        return replace(shrunk, is_intermittent=is_intermittent)


def short_scripts(
    settings: Settings, programs: Sequence[Program], deadline: float = math.inf
) -> Iterator[Mapping[str, str]]:
    """For each borrowed program, its script and StableHLO by suffix. Empty unless it fails and gets short.

    It ends early at `deadline`.
    """
    if not programs:
        return
    with Supervisor(settings) as supervisor, suppress(InterruptedError):
        supervisor.deadline = deadline
        measure_products(supervisor)
        for program in programs:
            yield _short_script(Remote(supervisor), program)


def _short_script(remote: Remote, program: Program) -> Mapping[str, str]:
    with suppress(HarnessError, Died):
        if (fault := remote.fault_in(program)) and fault.failure.kind in BORROWED_ATTEMPTS:
            shrunk = Shrinker(remote, fault, BORROWED_ATTEMPTS[fault.failure.kind]).shrunk(0)
            files = files_of(
                shrunk, remote.supervisor.settings, is_platform=remote.supervisor.call(describe).is_platform
            )
            return files if len(files[".py"]) <= LONGEST_SCRIPT else {}
    return {}
