"""Gives a program its verdict, from each equation alone and from the whole as compiled."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import jax

from jax_conformance.harness.judging.programs.cutting import Cutter
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure
from jax_conformance.harness.judging.programs.findings import Culprit, Findings, Output, Row
from jax_conformance.harness.judging.programs.kernels import Kernels
from jax_conformance.harness.judging.programs.known import about_constant, fitting, main_value
from jax_conformance.harness.judging.programs.parts import Part
from jax_conformance.harness.judging.programs.remembering import remembering
from jax_conformance.harness.judging.programs.rounding import TYPICAL_RUNS, Rounding
from jax_conformance.harness.judging.programs.spread import rms, spreads
from jax_conformance.harness.judging.programs.stepwise import Record, Stepwise
from jax_conformance.harness.judging.programs.tracing import steps_of
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import Widening
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.results import finite_or_none
from jax_conformance.harness.semantics.equations import oracle_of
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.tables.lookup import accuracy_of
from jax_conformance.harness.tables.schema import FATAL, Limitation

# Once an equation is wrong, `while` loops may add about this many steps.
EXTRA_LOOP_STEPS = 5000
# Told the number of a culprit, and the part that is at fault with its arguments. Not of a hang.
OnPart = Callable[[int, Graph, Arrays], None]


def judge(
    device: Device,
    entries: Sequence[Limitation] = (),
    *,
    on_progress: Callable[[str], None] = lambda text: None,
    may_die: bool = True,
    on_part: OnPart = lambda number, graph, args: None,
) -> Findings:
    """With `may_die` false it stops at the deaths that `device` knows of, and risks no other."""
    with quietly():
        accuracy = accuracy_of(entries)
        with accuracy.formats(x64=jax.config.values["jax_enable_x64"]), Widening(accuracy).in_force():
            return _Judgement(device, entries, on_progress, may_die, on_part).findings()


@dataclass
class _Judgement:
    device: Device
    entries: Sequence[Limitation]
    on_progress: Callable[[str], None]
    may_die: bool
    on_part: OnPart
    culprits: list[Culprit] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    # Of a failure of the whole that no equation has alone.
    headline: str = ""

    def __post_init__(self) -> None:
        self.graph, self.args = self.device.traced.graph, list(map(formats.held, self.device.traced.args))
        self.stepwise = Stepwise(self.device, self.entries)
        self.kernels = Kernels(self.graph)
        self.judged_step = remembering(self.stepwise.step)
        self.interpreter = Interpreter(self._counted_step, on_graph=self.kernels.on_graph)
        self.rounding = Rounding(self.device, self.interpreter.trips, self.stepwise.is_at_fault)
        self.steps, self.total_steps = 0, steps_of(self.graph)
        self.cutter = Cutter(
            self.device, self.rounding, self.stepwise.unjudged_step, self.on_progress, self.may_die
        )

    def findings(self) -> Findings:
        whole_fails = False
        try:
            stepwise = self.interpreter.run(self.graph, self.args)
            self.on_progress("compiling the whole program")
            try:
                answers = self.device.whole()
            except DeviceFailure as error:
                whole_fails = True
                # An equation that fails alone in the same way is the culprit.
                alone = [each.failure for each in self.stepwise.records.values() if each.failure]
                if not self._failed_alone() and error.failure.message not in [each.message for each in alone]:
                    self._judge_failure(error.failure)
            else:
                for observed in answers:
                    if not self.headline:
                        self._judge_whole(observed, stepwise)
                self._judge_kernels()
        except Unjudged as doubt:
            self.doubts.append(str(doubt))
            whole_fails = self._whole_fails()
        self._collect(whole_fails)
        verdict = "wrong" if self.culprits or self.headline else "undecided" if self.doubts else "right"
        backend = self.device.backend
        return Findings(
            verdict,
            self.headline or self._headline(verdict),
            self.culprits,
            list(dict.fromkeys(self.doubts)),
            self.outputs,
            [self._row(equation, record) for equation, record in self.stepwise.records.items()],
            {"name": backend.name, "kind": backend.kind, "jax": jax.__version__},
        )

    def _counted_step(self, equation: Equation, operands: Arrays) -> Arrays:
        self.steps += 1
        self.on_progress(f"each equation alone: {self.steps:,} of {max(self.steps, self.total_steps):,}")
        results = self.judged_step(equation, operands)
        overrun = self.steps - self.total_steps
        if overrun > 0 and overrun % EXTRA_LOOP_STEPS == 0 and self._failed_alone(["wrong"]):
            raise Unjudged("the rest of the program, since a loop may never end on wrong values")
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

    def _collect(self, whole_fails: bool) -> None:
        for equation, record in self.stepwise.records.items():
            where = f" at {equation.source}" if equation.source else ""
            if record.failure and record.failure.kind == "error" and not whole_fails:
                self.doubts.append(
                    f"{equation.name}{where} runs only within the program: {record.failure.message}"
                )
            elif record.failure:
                self.culprits.append(
                    self._culprit(equation, record.failure, record.limitations, record.excess)
                )
                if record.operands and record.failure.kind != "timeout":
                    inputs = [Value(each.shape, each.dtype) for each in equation.inputs]
                    alone = Graph(inputs, [replace(equation, inputs=inputs)], equation.outputs)
                    self.on_part(self.device.numbers[equation], alone, record.operands)
            elif record.doubt:
                self.doubts.append(f"{record.doubt}{where}")

    def _headline(self, verdict: str) -> str:
        if verdict == "wrong":
            counts = Counter(culprit.primitive for culprit in self.culprits)
            names = ", ".join(
                name if count == 1 else f"{name} ({count} equations)" for name, count in counts.items()
            )
            return f"the device is at fault in {names}"
        if verdict == "undecided":
            return "no fault was found, but not all of the program could be judged"
        return "each equation is within its bound, and the whole within rounding"

    def _announced(self, runs: Iterable[Arrays]) -> Iterator[Arrays]:
        self.on_progress(f"rounding on the host: run 1 of {TYPICAL_RUNS}")
        for number, run in enumerate(runs, 2):
            yield run
            self.on_progress(f"rounding on the host: run {min(number, TYPICAL_RUNS)} of {TYPICAL_RUNS}")

    def _judge_whole(self, observed: Arrays, stepwise: Arrays) -> None:
        graph, args, names = self.graph, self.args, self.device.traced.output_names
        has_culprit = self._failed_alone(["wrong", *FATAL])
        self.on_progress("the exact outputs")
        legal = None if has_culprit else stepwise
        against = partial(spreads, graph.outputs, observed, self.rounding.exact(graph, args), legal)
        collected = against(self._announced(self.rounding.typical(graph, args)))
        taken = self._resting_on_the_device()
        self.outputs = [
            replace(spread.summary(name), is_relative=value in taken)
            for spread, name, value in zip(collected, names, graph.outputs, strict=True)
        ]
        if has_culprit:
            return
        suspects = [position for position, spread in enumerate(collected) if spread.is_suspect()]
        if suspects:
            self.on_progress("an output is further off than usual: trying the worst that rounding can do")
            worst = against(self.rounding.worst(graph, args))
            off = [
                replace(measure, detail=f"{name} {measure.detail}")
                for name, each in zip(names, worst, strict=True)
                if (measure := each.wrong_elements())
            ]
            part, measure = self.cutter.wrong_part(next(iter(off), None))
            if measure:
                self._blame(part, Failure("wrong", "judge", measure.detail, measure=measure))
                return
            for position in suspects:
                collected[position] = worst[position]
        floats = [dtypes.widen(x) for x in observed if dtypes.is_inexact(x.dtype)]
        size = max([*map(rms, floats), *(rms(x) for x in args if x.dtype.kind in "fc")], default=0.0)
        self.doubts += [
            f"{name}, since rounding alone can decide it, as in a chaotic program"
            for name, spread in zip(names, collected, strict=True)
            if spread.is_lost(size)
        ]

    def _judge_kernels(self) -> None:
        if self.headline or self._failed_alone(["wrong", *FATAL]):
            return
        for part in self.kernels.parts(self.stepwise.unjudged_step):
            if measure := self.cutter.fault_in(part):
                self._blame(part, Failure("wrong", "judge", measure.detail, measure=measure))

    def _resting_on_the_device(self) -> set[Value]:
        """The values that depend on some for which the device's own had to stand."""
        taken = set[Value]()
        for equation in self.graph.equations:
            within = Graph((), [equation], ()).walk()
            if taken.intersection(equation.inputs) or any(map(self._is_taken, within)):
                taken.update(equation.outputs)
        return taken

    def _is_taken(self, equation: Equation) -> bool:
        if not (record := self.stepwise.records.get(equation)):
            return False
        return bool(record.is_open or record.doubt) or oracle_of(equation).reference is None

    def _judge_failure(self, failure: Failure) -> None:
        if part := self.cutter.failing_part(failure):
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

    def _row(self, equation: Equation, record: Record) -> Row:
        number = self.device.numbers[equation]
        if any(culprit.number == number for culprit in self.culprits):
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
