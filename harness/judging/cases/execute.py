"""Executes one case on a backend: compile once, call with every input, and call again."""

import itertools
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import jax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import Caller, fingerprint, promises_same_bits
from jax_conformance.harness.device.survey import survey, unsupported
from jax_conformance.harness.judging.cases.judge import CaseJudge, as_declared, suite_fault
from jax_conformance.harness.judging.cases.subject import Subject, redrawn
from jax_conformance.harness.judging.cases.variants import Variant, requirements
from jax_conformance.harness.model.archives import Spool
from jax_conformance.harness.model.declarations import SMOKE
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.recordings import Arguments, Call, Recording, Take
from jax_conformance.harness.model.records import REDRAWN, Requires
from jax_conformance.harness.model.results import OF_MEMORY
from jax_conformance.harness.model.uses import Uses

# A small input sees little of its family, and costs little beside the compilation. So it is drawn twice
# if its arguments and outputs have at most this many elements. In smoke cases it is not, to stay quick.
MOST_ELEMENTS_REDRAWN = 4096
# How the reason starts, where a case is skipped on one chip of several.
TOO_FEW_DEVICES = re.compile(r"needs \d+ devices")

# Told the stage, the current inputs and what has been seen so far, so that a death loses none of it.
StageListener = Callable[[str, Sequence[str], Observation], None]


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


@dataclass
class Execution:
    subject: Subject
    backend: Backend
    compile_only: bool = False
    on_stage: StageListener = lambda *_: None
    spool: Spool | None = None
    # Recorded calls, to make in the place of the case's own.
    given: Sequence[Call] = ()
    seen: Observation = field(default_factory=Observation)

    def observe(self, *, only_trace: bool = False) -> Observation:
        subject, take = self.subject, Take(self.subject.inputs)
        skipped = _unmet(subject.harness.requires, self.backend) or _unmet(
            requirements(subject.case), self.backend
        )
        if not skipped and self.compile_only and subject.case.variant.startswith("eager"):
            skipped = "an eager case has no one program to compile"
        if not skipped and not self.compile_only and (needed := subject.harness.requires.memory) > 0:
            # With no figure for the device, so that the reason is the same on any that is too small.
            skipped = f"needs {needed / 1e9:.1f} {OF_MEMORY}" * (needed > self.backend.memory)
        if skipped:
            return Observation(skipped=skipped)
        self._note(take)
        try:
            self.on_stage("inputs", (), self.seen)
            with quietly():
                self._observe(Variant.of(subject), take, only_trace)
        except (Exception, SystemExit) as error:
            self.seen.failures.append(fault := suite_fault(error))
            self._note(replace(take, ending=fault))
        return self.seen

    def _note(self, take: Take) -> None:
        if self.spool:
            self.spool.note(take)

    def _observe(self, variant: Variant, take: Take, only_trace: bool) -> None:
        judge, calls = CaseJudge(variant, self.seen), iter(self.given or variant.calls())
        caller = Caller(
            self.backend,
            variant.job(self.backend),
            lambda stage, inputs: self.on_stage(stage, inputs, self.seen),
        )
        with caller.scope(self.subject.case.x64), as_declared(self.subject, self.backend):
            first = next(calls)
            take.uses = self._survey(variant, caller, first.args)
            take.unsupported = unsupported(take.uses, self.backend)
            judge.begin(take)
            self._note(take)
            if only_trace or take.unsupported:
                return
            for recording in self._recordings(variant, caller, itertools.chain([first], calls), take):
                if judge.add(recording) and self.spool:
                    self.spool.was_right()
                if judge.has_ended:
                    return
            if self.subject.harness.budget and self.seen.digest:
                self._cost(caller, first.args, take)
            judge.end(take)

    def _survey(self, variant: Variant, caller: Caller, args: Arguments) -> Uses:
        """`jit` keeps the trace, so a backend that is built on it does not pay for a second one."""
        caller.enter("trace")
        placed = zip(args, caller.shardings(args), strict=True)
        specs = [jax.ShapeDtypeStruct(arg.shape, arg.dtype, sharding=sharding) for arg, sharding in placed]
        uses = survey(caller.fn, specs)
        if self.subject.case.variant == "export":
            # A trace does not show the primitives of an exported function.
            uses = {**uses, **survey(variant.form.fn, specs)}
        caller.enter("inputs")
        return uses

    def _recordings(
        self, variant: Variant, caller: Caller, calls: Iterator[Call], take: Take
    ) -> Iterator[Recording]:
        """No verdict decides which calls are made, so the recordings serve any table."""
        harness, made, signatures = self.subject.harness, set[bytes](), set()
        make = partial(caller.call, only_compile=self.compile_only)
        for call in calls:
            signatures.add(tuple((arg.shape, arg.dtype) for arg in call.args))
            may_differ = caller.job.is_eager or self.subject.case.variant == "export" or harness.raises
            if len(signatures) > 1 and not may_differ:
                raise HarnessError(f"input {call.inputs[0]!r} differs in shape or dtype from the first input")
            yield (recording := self._spooled(call, make))
            caller.enter("inputs")
            if harness.raises:
                continue
            if self.compile_only:
                return
            if variant.is_plain and not self.given and self._is_worth_a_redraw(recording):
                made.add(fingerprint(call.args))
                name = redrawn(call.inputs[0], 1)
                if (bits := fingerprint(args := self.subject.arguments(name))) not in made:
                    made.add(bits)
                    yield self._spooled(Call(args, (name,)), make)
                    caller.enter("inputs")
        if caller.repeat and not harness.raises:
            same_bits = harness.deterministic and promises_same_bits(self.backend, take.uses)
            yield self._spooled(caller.repeat, lambda _: caller.again(demands_same_bits=same_bits))

    def _spooled(self, call: Call, make: Callable[[Call], Recording]) -> Recording:
        if not self.spool:
            return make(call)
        self.spool.begin(call)
        self.spool.end(recording := make(call))
        return recording

    def _is_worth_a_redraw(self, recording: Recording) -> bool:
        if recording.error or REDRAWN in recording.call.inputs[0]:
            return False
        elements = sum(array.size for array in (*recording.call.args, *jax.tree.leaves(recording.outputs)))
        is_small = elements <= MOST_ELEMENTS_REDRAWN and self.subject.case.tier != SMOKE
        is_small &= not self.subject.harness.requires.memory
        # Only a second set of arguments can tell a right output from the previous call's.
        return is_small or len(self.subject.inputs) == 1

    def _cost(self, caller: Caller, args: Arguments, take: Take) -> None:
        caller.enter("compile")
        try:
            take.cost = {
                name: float(x) for name, x in self.backend.cost(caller.job.fn, caller.placed(args)).items()
            }
        except Exception as error:
            take.ending = caller.failure_from(error)
        self._note(take)
