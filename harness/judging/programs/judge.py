"""Gives a program its verdict, from each equation alone and from the whole as compiled."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import numpy as np

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.judging.programs.cutting import Cutter
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure, described
from jax_conformance.harness.judging.programs.findings import Culprit, Findings, Row
from jax_conformance.harness.judging.programs.kernels import Kernels
from jax_conformance.harness.judging.programs.known import (
    about_constant,
    fitting,
    inherited_faults,
    main_value,
)
from jax_conformance.harness.judging.programs.parts import Part
from jax_conformance.harness.judging.programs.remembering import remembering
from jax_conformance.harness.judging.programs.rounding import Rounding, Samples
from jax_conformance.harness.judging.programs.stepwise import Record, Stepwise
from jax_conformance.harness.judging.programs.tracing import steps_of
from jax_conformance.harness.judging.programs.whole import Whole
from jax_conformance.harness.judging.stability.diagnosis import Diagnosis
from jax_conformance.harness.judging.stability.digits import right_digits
from jax_conformance.harness.model.accuracy import Widening
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.results import finite_or_none
from jax_conformance.harness.model.settings import TPU_MODEL
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.semantics.shards import COLLECTIVES
from jax_conformance.harness.tables.lookup import accuracy_of
from jax_conformance.harness.tables.schema import FATAL, Limitation

# Once an equation is wrong, `while` loops may add about this many steps.
EXTRA_LOOP_STEPS = 5000
SECONDS_BETWEEN_FINDINGS = 2
# Told the number of a culprit, and the part that is at fault with its arguments. Not of a hang.
OnPart = Callable[[int, Graph, Arrays], None]


def judge(
    device: Device,
    entries: Sequence[Limitation] = (),
    *,
    on_progress: Callable[[str], None] = lambda text: None,
    may_die: bool = True,
    on_part: OnPart = lambda number, graph, args: None,
    on_findings: Callable[[Findings], None] | None = None,
    loop_seconds: float = math.inf,
    on_verdict: Callable[[Findings], None] | None = None,
) -> Findings:
    """With `may_die` false it stops at the deaths that `device` knows of, and risks no other.

    `on_findings` is told now and then what has been found so far. If `on_verdict` is given, it is told the
    verdict, and the search for the program's own unstable lines follows.
    """
    with on_its_terms(device.backend, entries):
        judgement = _Judgement(device, entries, on_progress, may_die, on_part, on_findings, loop_seconds)
        findings = judgement.findings()
        if on_verdict is None:
            return findings
        on_verdict(findings)
        return judgement.diagnosed(findings)


@contextmanager
def on_its_terms(backend: Backend, entries: Sequence[Limitation]) -> Iterator[None]:
    """The rules allow for the formats and the accuracy that are documented or recorded for the device."""
    accuracy = accuracy_of(entries, backend.product_bits)
    with quietly(), accuracy.formats(x64=jax.config.values["jax_enable_x64"]), Widening(accuracy).in_force():
        yield


@dataclass
class _Judgement:
    device: Device
    entries: Sequence[Limitation]
    on_progress: Callable[[str], None]
    may_die: bool
    on_part: OnPart
    on_findings: Callable[[Findings], None] | None
    # How long the `while` loops may take in the stepwise run.
    loop_seconds: float
    # Of the whole, where no equation is at fault alone.
    culprits: list[Culprit] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    # Of a failure of the whole that no equation has alone.
    headline: str = ""

    def __post_init__(self) -> None:
        self.graph, self.args = self.device.traced.graph, self.device.args
        self.stepwise = Stepwise(self.device, self.entries)
        self.kernels, self.judged_step = Kernels(), remembering(self.stepwise.step)
        self.samples, self.stepwise_outputs = Samples(), list[np.ndarray]()
        self.interpreter = Interpreter(
            self._counted_step, on_results=self.samples.add, on_kernel=self.kernels.add
        )
        self.steps, self.total_steps = 0, steps_of(self.graph)
        self.overrun_since, self.has_told_failure = math.inf, False
        self.next_telling = time.monotonic() + SECONDS_BETWEEN_FINDINGS
        on_run = partial(self._progress, "rounding on the host")
        rounding = Rounding(self.device, self.interpreter.trips, self.stepwise, on_run)
        self.cutter = Cutter(self.device, rounding, self.stepwise.unjudged_step, self._progress, self.may_die)
        self.followed = sorted({each.name for each in self.graph.walk() if each.is_followed})
        self.inherited = inherited_faults(self.entries, self.graph)
        self.whole = Whole(self.cutter, self.args, self.kernels)

    def findings(self) -> Findings:
        whole_fails = False
        try:
            stepwise = self.stepwise_outputs = list(self.interpreter.run(self.graph, self.args))
            self._progress("compiling the whole program")
            try:
                answers = self.device.whole()
            except DeviceFailure as error:
                whole_fails = True
                # An equation that fails alone in the same way is the culprit.
                alone = [each.failure for each in self.stepwise.records.values() if each.failure]
                if not self._failed_alone() and error.failure.message not in [each.message for each in alone]:
                    self._judge_failure(error.failure)
            else:
                legal = None if self._failed_alone(["wrong", *FATAL]) else stepwise
                if found := next(filter(None, (self.whole.fault(each, legal) for each in answers)), None):
                    self._blame(found[0], Failure("wrong", "judge", found[1].detail, measure=found[1]))
        except Unjudged as doubt:
            self.doubts.append(str(doubt))
            whole_fails = self._whole_fails()
        findings = self._so_far(whole_fails)
        self._tell_parts({each.number for each in findings.culprits})
        return findings

    def diagnosed(self, findings: Findings) -> Findings:
        """Not on a device that is at fault, whose errors would pass for the program's."""
        if findings.verdict == "wrong" or not self.stepwise_outputs:
            return findings
        rounding = self.cutter.rounding
        rounding.on_run = partial(self.on_progress, "looking for unstable lines")
        try:
            unstable = Diagnosis(rounding, self.stepwise_outputs, self.stepwise.unjudged_step).findings()
        except Unjudged as doubt:
            return replace(findings, doubts=[*findings.doubts, f"whether the program is stable: {doubt}"])
        digits = {
            self.device.numbers.get(equation): right_digits(self.samples[equation], true)
            for equation, true in rounding.samples.items()
            if equation in self.samples
        }
        rows = [replace(row, digits=digits.get(row.number)) for row in findings.equations]
        headline = findings.headline + ". The program itself loses its answer" * bool(unstable)
        return replace(findings, headline=headline, unstable=unstable, equations=rows)

    def _so_far(self, whole_fails: bool) -> Findings:
        culprits, doubts = list(self.culprits), [*self.doubts, *self.whole.doubts]
        for equation, record in self.stepwise.records.items():
            where = f" at {equation.source}" if equation.source else ""
            if record.failure and record.failure.kind == "error" and not whole_fails:
                doubts.append(
                    f"{equation.name}{where} runs only within the program: {record.failure.message}"
                )
            elif record.failure:
                culprits.append(self._culprit(equation, record.failure, record.limitations, record.excess))
            elif record.doubt:
                doubts.append(f"{record.doubt}{where}")
        verdict = "wrong" if culprits or self.headline else "undecided" if doubts else "right"
        at_fault = {each.number for each in culprits}
        return Findings(
            verdict,
            self.headline or _headline(verdict, culprits),
            culprits,
            list(dict.fromkeys(doubts)),
            self.whole.outputs,
            [self._row(equation, record, at_fault) for equation, record in self.stepwise.records.items()],
            described(self.device.backend),
            followed=self.followed,
            inherited=self.inherited,
        )

    def _progress(self, text: str) -> None:
        self.on_progress(text)
        if self.on_findings and (time.monotonic() > self.next_telling or self._has_first_failure):
            started, self.has_told_failure = time.monotonic(), self.stepwise.has_failure
            self.on_findings(self._so_far(whole_fails=False))
            # The rows of a long program take a while.
            self.next_telling = started + max(SECONDS_BETWEEN_FINDINGS, 50 * (time.monotonic() - started))

    @property
    def _has_first_failure(self) -> bool:
        return self.stepwise.has_failure and not self.has_told_failure

    def _counted_step(self, equation: Equation, operands: Arrays) -> Arrays:
        self.steps += 1
        # Most steps of a loop are repeats, and quicker than telling of them.
        if equation not in self.stepwise.records or self.steps % 100 == 0 or self._has_first_failure:
            self._progress(f"each equation alone: {self.steps:,} of {max(self.steps, self.total_steps):,}")
        results = self.judged_step(equation, operands)
        if (overrun := self.steps - self.total_steps) > 0:
            self.overrun_since = min(self.overrun_since, time.monotonic())
            if overrun % EXTRA_LOOP_STEPS == 0 and self._failed_alone(["wrong"]):
                raise Unjudged("the rest of the program, since a loop may never end on wrong values")
            if time.monotonic() > self.overrun_since + self.loop_seconds:
                raise Unjudged(
                    f"the rest of the program, since a loop has not ended in {self.loop_seconds:g} s"
                )
        if not self.may_die and self._failed_alone(FATAL):
            raise Unjudged("the rest of the program, since the device died too often")
        return results

    def _failed_alone(self, kinds: Sequence[str] = ("error", *FATAL)) -> bool:
        return any(each.failure and each.failure.kind in kinds for each in self.stepwise.records.values())

    def _whole_fails(self) -> bool:
        """After the stepwise run had to stop: whether an error there is the whole program's too."""
        if not self._failed_alone(["error"]) or not self.may_die:
            return False
        try:
            self.device.whole()
        except DeviceFailure:
            return True
        return False

    def _tell_parts(self, at_fault: set[int]) -> None:
        for equation, record in self.stepwise.records.items():
            number, is_hang = (
                self.device.numbers[equation],
                record.failure and record.failure.kind == "timeout",
            )
            if number in at_fault and record.operands and not is_hang and equation.name not in COLLECTIVES:
                inputs = [Value(each.shape, each.dtype) for each in equation.inputs]
                alone = Graph(inputs, [replace(equation, inputs=inputs)], equation.outputs)
                self.on_part(number, alone, record.operands)

    def _judge_failure(self, failure: Failure) -> None:
        if (self.device.backend.name, failure.kind, failure.stage) == (TPU_MODEL, "timeout", "compile"):
            # The model's arithmetic makes a program many times longer, and a TPU's compiler never sees it.
            self.doubts.append(
                f"the whole program, which the host did not compile for the model: {failure.message}"
            )
        elif part := self.cutter.failing_part(failure):
            self._blame(part, failure)
        else:
            self.doubts.append(
                f"the whole program, which fails only with its calls and effects: {failure.message}"
            )

    def _blame(self, part: Part, failure: Failure) -> None:
        equations = part.graph.equations
        which = {0: "the program is", 1: "this one is"}.get(len(equations), f"these {len(equations)} are")
        how = "wrong" if failure.kind == "wrong" else f"at fault ({failure.kind})"
        self.headline = f"each equation is right alone, but {which} {how} as compiled: {failure.message}"
        if equations and failure.kind != "timeout":
            self.on_part(self.device.numbers[equations[-1]], part.graph, part.values(part.graph.inputs))
        for equation in equations:
            # Other entries for wrong values are about one primitive alone, which is right here.
            find = about_constant if failure.check == "values" else fitting
            known = [entry.name for entry in find(self.entries, equation, failure)]
            self.culprits.append(self._culprit(equation, failure, known, None))

    def _culprit(
        self, equation: Equation, failure: Failure, known: list[str], excess: float | None
    ) -> Culprit:
        return Culprit(
            primitive=equation.name,
            source=equation.source,
            number=self.device.numbers[equation],
            dtype=main_value(equation).dtype_name,
            shapes=[list(value.shape) for value in equation.inputs],
            equation=str(equation),
            kind=failure.kind,
            miscompiled=excess is None,
            message=failure.message,
            excess=None if excess is None else finite_or_none(excess),
            limitations=known,
        )

    def _row(self, equation: Equation, record: Record, at_fault: set[int]) -> Row:
        number = self.device.numbers[equation]
        if number in at_fault:
            status = "wrong"
        elif record.doubt or record.failure:
            status = "unjudged"
        elif record.is_open:
            status = "open"
        else:
            status = "limited" if record.limitations else "right"
        return Row(
            number, str(equation), equation.source, status, finite_or_none(record.excess), record.limitations
        )


def _headline(verdict: str, culprits: Sequence[Culprit]) -> str:
    if verdict == "wrong":
        counts = Counter(culprit.primitive for culprit in culprits)
        names = (name if count == 1 else f"{name} ({count} equations)" for name, count in counts.items())
        return f"the device is at fault in {', '.join(names)}"
    if verdict == "undecided":
        return "no fault was found, but not all of the program could be judged"
    return "each equation is within its bound, and the whole within rounding"
