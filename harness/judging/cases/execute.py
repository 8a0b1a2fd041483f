"""Executes one case on a backend and observes it: compile once, judge every input, call again."""

import hashlib
import itertools
import pkgutil
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.survey import survey, unsupported
from jax_conformance.harness.judging.cases.profile import error_profile
from jax_conformance.harness.judging.cases.subject import (
    Arguments,
    NamedMeasures,
    Program,
    Subject,
    Trial,
    fingerprint,
    redrawn,
)
from jax_conformance.harness.judging.cases.variants import build_program, requirements
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import Widening
from jax_conformance.harness.model.comparators import Ulp
from jax_conformance.harness.model.declarations import SMOKE
from jax_conformance.harness.model.errors import HarnessError, one_line, text_of, type_names
from jax_conformance.harness.model.measures import Measure, at_most, holds
from jax_conformance.harness.model.observations import BACKEND_STAGES, Failure, Observation
from jax_conformance.harness.model.records import REDRAWN, Requires
from jax_conformance.harness.model.uses import Uses

# A small input sees little of its family, and costs little beside the compilation. So it is drawn twice
# if its arguments and outputs have at most this many elements. In smoke cases it is not, to stay quick.
MOST_ELEMENTS_REDRAWN = 4096

# Told the stage, the current inputs and what has been seen so far, so that a death loses none of it.
StageListener = Callable[[str, Sequence[str], Observation], None]


def execute(
    subject: Subject, backend: Backend, *, compile_only: bool, on_stage: StageListener
) -> Observation:
    if reason := _unmet_by(subject, backend):
        return Observation(skipped=reason)
    return _Execution(subject, backend, compile_only, on_stage).observe()


def uses_of(subject: Subject, backend: Backend) -> Uses:
    """Traces the case, and gives the backend nothing to do."""
    if _unmet_by(subject, backend):
        return {}
    return _Execution(subject, backend, False, lambda *_: None).observe(only_trace=True).uses


def suite_fault(error: BaseException) -> Failure:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Failure("error", "judge", f"{one_line(error)} ({place.filename}:{place.lineno})")


def _unmet_by(subject: Subject, backend: Backend) -> str:
    return _unmet(subject.harness.requires, backend) or _unmet(requirements(subject.case), backend)


def _unmet(needs: Requires, backend: Backend) -> str:
    if len(backend.devices) < needs.devices:
        return f"needs {needs.devices} devices, and there are {len(backend.devices)}"
    if needs.feature and needs.feature not in backend.features:
        return f"needs the feature {needs.feature!r}"
    if needs.api:
        try:
            pkgutil.resolve_name(needs.api)
        except (AttributeError, ImportError):
            return f"needs {needs.api}, which JAX {jax.__version__} lacks"
    return ""


def _replicas_agree(output: Any) -> bool:
    seen: dict[str, bytes] = {}
    shards = [(str(shard.index), fingerprint(shard.data)) for shard in output.addressable_shards]
    return all(seen.setdefault(index, value) == value for index, value in shards)


class _Execution:
    def __init__(
        self, subject: Subject, backend: Backend, compile_only: bool, on_stage: StageListener
    ) -> None:
        self.subject, self.harness, self.backend = subject, subject.harness, backend
        self.compile_only, self.on_stage = compile_only, on_stage
        self.observation = Observation()
        self.widening = Widening(subject.accuracy)
        self.stage = "inputs"
        self.current_inputs: tuple[str, ...] = ()
        self.traces = 0
        self.only_empty_outputs = True
        # The first call's outputs as the device holds them, and their bits at the time.
        self.first_outputs: tuple[Any, bytes] | None = None
        self.distinct_arguments: set[bytes] = set()
        self.executables: dict[tuple[Any, ...], Callable[..., Any]] = {}
        # One plain function, since JAX finds a trace again by the function's identity.
        self.counted: Callable[..., Any] = lambda *args: self._trace(*args)

    def observe(self, *, only_trace: bool = False) -> Observation:
        try:
            self._enter("inputs")
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                self.program: Program = build_program(self.subject, self.backend)
                if self.compile_only and self.program.eager:
                    return Observation(skipped="an eager case has no one program to compile")
                with self._configured():
                    first = next(self.program.trials)
                    self._survey(first)
                    if not only_trace and not self.observation.unsupported:
                        self._run_trials(itertools.chain([first], self.program.trials))
        except (Exception, SystemExit) as error:
            self.observation.failures.append(self._failure(error))
        return self.observation

    def _enter(self, stage: str, inputs: tuple[str, ...] = ()) -> None:
        self.stage, self.current_inputs = stage, inputs
        self.on_stage(stage, inputs, self.observation)

    def _is_backend_fault(self, error: BaseException) -> bool:
        return self.stage in BACKEND_STAGES and not isinstance(error, HarnessError)

    def _failure(self, error: BaseException) -> Failure:
        if not self._is_backend_fault(error):
            return suite_fault(error)
        types = type_names(error)
        return Failure("error", self.stage, one_line(error), self.current_inputs, types=types)

    @contextmanager
    def _configured(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(jax.enable_x64(self.subject.case.x64))
            stack.enter_context(self.backend.scope(self.program.mesh))
            if self.harness.context:
                stack.enter_context(self.harness.context(self.backend))
            yield

    def _survey(self, trial: Trial) -> None:
        """`jit` keeps the trace, so a backend that is built on it does not pay for a second one."""
        self._enter("trace")
        shardings = self.program.shardings(trial.args) if self.program.shardings else [None] * len(trial.args)
        specs = [
            jax.ShapeDtypeStruct(arg.shape, arg.dtype, sharding=sharding)
            for arg, sharding in zip(trial.args, shardings, strict=True)
        ]
        uses = survey(self.program.fn if self.program.eager else self.counted, specs)
        if self.program.exported:
            uses = {**uses, **survey(self.program.exported, specs)}
        self.observation.uses = self.widening.uses = uses
        if any(name in dtypes.INEXACT and formats.is_paired(name) for each in uses.values() for name in each):
            self.observation.narrowed_by = self.subject.accuracy.pairs_entry
        self._enter("inputs")
        self.observation.unsupported = unsupported(uses, self.backend)

    def _trace(self, *args: Any) -> Any:
        self.traces += 1
        resume = self.stage, self.current_inputs
        self._enter("trace")
        outputs = self.program.fn(*args)
        self._enter(*resume)
        return outputs

    def _run_trials(self, trials: Iterator[Trial]) -> None:
        first: tuple[Trial, bytes] | None = None
        digest = hashlib.sha256()
        for trial in trials:
            if self.harness.raises:
                self._expect_refusal(trial)
            elif self.compile_only:
                self._executable(trial)
                self.observation.compiled_only = True
                return
            elif (outputs := self._try(trial)) is not None:
                digest.update(bits := fingerprint(outputs))
                first = first or (trial, bits)
                self._draw_again(trial, outputs)
            self._enter("inputs")
        if first:
            self.observation.digest = digest.hexdigest()[:16]
            if not (self.observation.could_fail or self.observation.failures or self.only_empty_outputs):
                raise HarnessError("no check compared any element, so this case could not have failed")
            self._call_again(*first)
            self._check_budget(first[0])

    def _draw_again(self, trial: Trial, outputs: Any) -> None:
        """Judges a second draw of a random input that passed."""
        name, trial_of = trial.inputs[0], self.program.trial_of
        if not trial_of or REDRAWN in name:
            return
        elements = sum(array.size for array in (*trial.args, *jax.tree.leaves(outputs)))
        is_small = elements <= MOST_ELEMENTS_REDRAWN and self.subject.case.tier != SMOKE
        # Only a second set of arguments can tell a right output from the previous call's.
        is_alone = len(self.subject.inputs) == 1
        failed = any(each.inputs == trial.inputs and not each.within for each in self.observation.failures)
        if failed or not (is_small or is_alone):
            return
        self._enter("inputs")
        second = trial_of(redrawn(name, 1))
        if second.fingerprint not in self.distinct_arguments:
            self._try(second)

    def _count(self, trial: Trial) -> None:
        """Two families may give the same arguments, as all do for an empty shape."""
        self.distinct_arguments.add(trial.fingerprint)
        self.observation.judged = len(self.distinct_arguments)

    def _placed(self, args: Arguments) -> list[Any]:
        shardings, device = self.program.shardings, self.backend.devices[0]
        return list(map(self.backend.put, args, shardings(args) if shardings else [device] * len(args)))

    def _executable(self, trial: Trial) -> Callable[..., Any]:
        if self.program.eager:
            return self.program.fn
        signature = tuple((arg.shape, arg.dtype) for arg in trial.args)
        if signature not in self.executables:
            if self.executables and not self.program.polymorphic:
                raise HarnessError(
                    f"input {trial.inputs[0]!r} differs in shape or dtype from the first input"
                )
            self._enter("compile")
            self.executables[signature] = self.backend.compile(self.counted, self._placed(trial.args))
        return self.executables[signature]

    def _call(self, trial: Trial) -> Any:
        """Runs one trial, checks how it was run, and returns the outputs on the host."""
        executable = self._executable(trial)
        self._enter("run", trial.inputs)
        # Taken first, since a backend may write to the very arrays that it is given.
        passed = trial.fingerprint
        placed = self._placed(trial.args)
        outputs = self.backend.run(executable, placed)
        leaves = jax.tree.leaves(outputs)
        measures = [
            self._placement(leaves),
            holds(
                "inputs-unchanged",
                fingerprint(placed) == passed,
                "an argument on the device differs from what was passed",
            ),
        ]
        if self.program.mesh and measures[0].ok:
            measures.append(
                holds("replicas", all(map(_replicas_agree, leaves)), "copies of one shard differ")
            )
        for measure in measures:
            if not measure.ok:
                self.observation.record(trial.inputs[0], measure)
        self.first_outputs = self.first_outputs or (outputs, fingerprint(outputs))
        return jax.tree.map(np.array, outputs)

    def _placement(self, outputs: Sequence[Any]) -> Measure:
        if not all(map(self.backend.holds, outputs)):
            return holds("placement", False, "an output is not on the device")
        mesh = self.program.mesh
        on_mesh = not mesh or all(output.devices() == set(mesh.devices.flat) for output in outputs)
        return holds("placement", on_mesh, "an output of a sharded program is not on the whole mesh")

    def _try(self, trial: Trial) -> Any:
        """Judges one trial and returns its outputs, or None after an error that spares the other trials."""
        try:
            outputs = self._call(trial)
        except Exception as error:
            if self.stage != "run" or not self._is_backend_fault(error):
                raise
            self.observation.failures.append(self._failure(error))
            return None
        self._judge(trial, outputs)
        return outputs

    def _judge(self, trial: Trial, outputs: Any) -> None:
        self._enter("judge", trial.inputs)
        sizes = [leaf.size for leaf in jax.tree.leaves(outputs)]
        self.only_empty_outputs &= bool(sizes) and not any(sizes)
        measures = list(trial.judge(outputs))
        if self.subject.accuracy.figures and not all(measure.ok for _, measure in measures):
            self._record_by_figures(measures, trial, outputs)
        else:
            for name, measure in measures:
                self.observation.record(name, measure)
        for _, measure in measures:
            if measure.check == "values" and measure.errors is not None:
                self._extend_profile(trial.args, measure.errors)
        self._count(trial)

    def _record_by_figures(self, usual: NamedMeasures, trial: Trial, outputs: Any) -> None:
        """Judges again, with the bounds that the device's figures widen."""
        with self.widening.in_force():
            still_wrong = [(name, measure) for name, measure in trial.judge(outputs) if not measure.ok]
        entries = tuple(sorted(self.widening.entries))
        checks = {(name, measure.check) for name, measure in still_wrong}
        for name, measure in usual:
            if (name, measure.check) not in checks:
                self.observation.record(name, measure, within=entries)
        for name, measure in still_wrong:
            self.observation.record(name, measure, beyond=entries)

    def _extend_profile(self, args: Arguments, errors: np.ndarray) -> None:
        unary = len(args) == 1 and dtypes.kind(args[0].dtype) == "f" and args[0].shape == errors.shape
        if unary and self.subject.case.variant == "jit" and isinstance(self.harness.tolerance, Ulp):
            profile = self.observation.profile
            for edge, error in error_profile(dtypes.widen(args[0]), errors).items():
                profile[edge] = max(error, profile.get(edge, 0.0))

    def _expect_refusal(self, trial: Trial) -> None:
        demanded = self.harness.raises
        assert demanded is not None
        try:
            if self.compile_only:
                self._executable(trial)
            else:
                self._call(trial)
        except Exception as error:
            if not (isinstance(error, demanded.type) and re.search(demanded.message, text_of(error))):
                raise
            refused = True
        else:
            refused = False
        if self.compile_only and not refused:
            self.observation.compiled_only = True
            return
        otherwise = f"accepted invalid arguments; expected an error matching {demanded.message!r}"
        self.observation.record(trial.inputs[0], holds("raises", refused, otherwise))
        self._count(trial)

    def _call_again(self, trial: Trial, before: bytes) -> None:
        """Repeats the first call after all the others, which shows state carried between calls."""
        assert self.first_outputs is not None
        self._enter("run", trial.inputs)
        if fingerprint(self.first_outputs[0]) != self.first_outputs[1]:
            overwritten = holds("outputs-unchanged", False, "a later call overwrote this call's output")
            self.observation.record(trial.inputs[0], overwritten)
        traces = self.traces
        outputs = self._call(trial)
        if self.traces != traces:
            self.observation.record(None, holds("retrace", False, "a second call traced the function again"))
        if fingerprint(outputs) == before:
            return
        if self.harness.deterministic:
            self.observation.record(
                trial.inputs[0], holds("determinism", False, "a second call gave other bits")
            )
        # Other bits may be legal or known, and must still be right.
        self._judge(trial, outputs)

    def _check_budget(self, trial: Trial) -> None:
        if not self.harness.budget:
            return
        self._enter("compile")
        counts = self.backend.cost(self.program.fn, self._placed(trial.args))
        for name, ceiling in vars(self.harness.budget).items():
            if ceiling is not None and name in counts:
                self.observation.record(None, at_most(name, counts[name], ceiling))
            elif ceiling is not None:
                self.observation.skipped = f"needs the compiler's count of {name}"
