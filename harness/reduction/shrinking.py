"""Runs programs in another process, which may die at any step, and shrinks those that fail."""

import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.sources.attempts import Executor, Fault
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.accuracy import Widening
from jax_conformance.harness.model.errors import HarnessError, UsageError, one_line
from jax_conformance.harness.model.observations import BACKEND_STAGES
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.model.traits import FAMILIES, FAMILY_OF
from jax_conformance.harness.reduction.causes import Shrunk, symptom
from jax_conformance.harness.reduction.script import files_of
from jax_conformance.harness.reduction.session import PASSES, Session
from jax_conformance.harness.semantics.registry import built_in_rules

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
_TRIVIAL = Program("def f(a):\n    return [lax.add(a, a)]", [[np.ones(2, np.float32)]])


@cache
def _session(worker: Worker) -> Session:
    # Not within a step, where the device's float64 format would reach the rules' constants.
    built_in_rules()
    return Session(Executor(worker.backend, worker.entries))


def _step(worker: Worker, limits: Mapping[str, float], method: Callable[..., Any], *args: Any) -> Any:
    """`limits` has the seconds that a stage on the device may take, if not the time-out."""
    crash_log, timeout = worker.crash_log, worker.settings.timeout
    on_host = opening_timeout(timeout)

    def on_stage(stage: str) -> None:
        crash_log.mark(stage)
        crash_log.allow(min(limits.get(stage, timeout), timeout) if stage in BACKEND_STAGES else on_host)

    _session(worker).executor.on_stage = on_stage
    # Programs are judged in the arithmetic that the device's table states.
    with (
        crash_log.recording(on_host),
        worker.accuracy.formats(x64=True),
        Widening(worker.accuracy).in_force(),
    ):
        try:
            with warnings.catch_warnings(action="ignore"):
                return method(_session(worker), *args)
        except UsageError as error:
            return error
        except Exception as error:
            return HarnessError(one_line(error))


class Remote:
    """A `Session` in another process, which is started again after each death."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.is_closed = settings, False
        self._process: IsolatedWorker | None = None
        self._recent_seconds: deque[float] = deque(maxlen=100)

    def call(self, method: Callable[..., Any], *args: Any, limits: Mapping[str, float] | None = None) -> Any:
        """Raises Died, or HarnessError for a fault of this package's own."""
        if self.is_closed:
            raise InterruptedError
        self._process = process = self._process or IsolatedWorker(self.settings)
        try:
            answer = process.call(_step, limits or {}, method, *args)
        except (Died, BrokenPipeError) as death:
            self._process = None
            process.close()
            if self.is_closed:
                raise InterruptedError from death
            if isinstance(death, BrokenPipeError):
                raise HarnessError("the worker died between two steps") from death
            raise
        if isinstance(answer, HarnessError):
            raise answer
        return answer

    def attempt(self, program: Program, limits: Mapping[str, float] | None = None) -> Fault | None:
        started = time.monotonic()
        if not (fault := self._attempt(program, limits)):
            self._recent_seconds.append(time.monotonic() - started)
        # After some errors, such as a GPU's illegal address, every call in the process fails.
        is_suspect = fault and (fault.failure.kind, fault.failure.stage) == ("error", "run")
        if is_suspect and self._attempt(_TRIVIAL, None):
            self.close()
        return fault

    def hang_guesses(self) -> Mapping[str, float]:
        if not self._recent_seconds:
            return HANG_GUESSES
        longest = max(HANG_FACTOR * statistics.median(self._recent_seconds), LEAST_HANG_SECONDS)
        return {stage: min(seconds, longest) for stage, seconds in HANG_GUESSES.items()}

    def _attempt(self, program: Program, limits: Mapping[str, float] | None) -> Fault | None:
        try:
            fault: Fault | None = self.call(Session.attempt, program, limits=limits)
        except Died as death:
            if (failure := death.observation.failures[0]).stage not in BACKEND_STAGES:
                raise HarnessError(f"while computing on the host, {failure.message}") from death
            return Fault(program, failure)
        return fault

    def interrupt(self) -> None:
        """From any thread. The call that is waiting raises InterruptedError."""
        self.is_closed = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None


class Shrinker:
    """`fault` is the smallest so far, whenever it is stopped."""

    def __init__(self, remote: Remote, fault: Fault, most_attempts: int = MOST_ATTEMPTS) -> None:
        self.remote, self.fault = remote, fault
        self.attempts_left, self.hangs_left = most_attempts, MOST_HANGS
        self.tried = {fault.program.identity()}

    def shrunk(self, index: int) -> Shrunk:
        original = self.fault
        # A crash does not say which call it was in.
        alone = [replace(original.program, calls=[call]) for call in original.program.calls]
        if not (again := next(filter(None, map(self._recurrence, alone)), None)):
            needs_all_calls = len(alone) > 1 and self._recurrence(original.program)
            return self._described(index, is_intermittent=not needs_all_calls)
        self.fault = again
        while self._round():
            pass
        if original.failure.kind == "timeout":
            last = self.remote.attempt(self.fault.program)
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
        return bool(fault)

    def _recurrence(self, program: Program) -> Fault | None:
        is_hang = self.fault.failure.kind == "timeout"
        fault = self.remote.attempt(program, self.remote.hang_guesses() if is_hang else None)
        if fault and fault.failure.kind == "timeout":
            self.hangs_left -= 1 if is_hang else COST_OF_UNSOUGHT_HANG
        self.attempts_left = self.attempts_left - 1 if self.hangs_left > 0 else 0
        return fault if fault and symptom(fault.failure) == symptom(self.fault.failure) else None

    def _is_incidental(self, name: str) -> bool:
        siblings = (each for each in FAMILIES[FAMILY_OF[name]] if each != name)
        programs = (
            self.remote.call(Session.with_sibling, self.fault.program, name, each) for each in siblings
        )
        fit = filter(None, programs)
        return all((program := next(fit, None)) and self._recurrence(program) for _ in range(SIBLINGS))

    def _described(self, index: int, *, is_intermittent: bool = False) -> Shrunk:
        call, program = self.remote.call, self.fault.program
        shrunk: Shrunk = call(Session.described, index, self.fault)
        may_try = not is_intermittent and not program.is_borrowed and self.attempts_left > 0
        with_siblings = [name for name in shrunk.primitives if name in FAMILY_OF]
        if may_try and (incidental := list(filter(self._is_incidental, with_siblings))):
            shrunk = call(Session.described, index, self.fault, incidental)
        # Neither is worth losing the finding for.
        with suppress(Died, HarnessError):
            shrunk = replace(shrunk, stablehlo=call(Session.stablehlo, program))
        with suppress(Died, HarnessError, UsageError):
            if not shrunk.known and not program.is_borrowed and self.fault.failure.kind == "wrong":
                shrunk = replace(shrunk, known=next(iter(call(Session.known_to_check, program)), None))
        return replace(shrunk, is_intermittent=is_intermittent)


def short_scripts(settings: Settings, programs: Sequence[Program]) -> list[Mapping[str, str]]:
    """For each borrowed program, its script and StableHLO by suffix. Empty unless it fails and gets short."""
    if not programs:
        return []
    with closing(Remote(settings)) as remote:
        return [_short_script(remote, program) for program in programs]


def _short_script(remote: Remote, program: Program) -> Mapping[str, str]:
    with suppress(HarnessError, Died):
        if (fault := remote.attempt(program)) and fault.failure.kind in BORROWED_ATTEMPTS:
            shrunk = Shrinker(remote, fault, BORROWED_ATTEMPTS[fault.failure.kind]).shrunk(0)
            files = files_of(shrunk, remote.settings, is_platform=remote.call(Session.opened).is_platform)
            return files if len(files[".py"]) <= LONGEST_SCRIPT else {}
    return {}
