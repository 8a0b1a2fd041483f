"""Judges the outputs of the whole program as compiled, once each of its equations has been judged alone."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median_low

from jax_conformance.harness.judging.programs.comparison import Comparison
from jax_conformance.harness.judging.programs.cutting import Cutter
from jax_conformance.harness.judging.programs.findings import Output
from jax_conformance.harness.judging.programs.kernels import Kernels
from jax_conformance.harness.judging.programs.parts import Part
from jax_conformance.harness.judging.programs.sharpening import is_sum
from jax_conformance.harness.judging.programs.spread import Spread, rms
from jax_conformance.harness.judging.programs.stepwise import Record
from jax_conformance.harness.judging.programs.tracing import steps_of
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.semantics.equations import oracle_of
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.rule import Arrays

# The verdict is not `right` if most outputs could be off by the first share and pass, or any by the second.
MOSTLY_UNNOTICED, EVER_UNNOTICED = 0.05, 0.25
# Rounding of this size may hide a fault of a percent.
BLURRED = 0.001
# An output cancels if it is this many times smaller than what rounding makes of it.
CANCELLED, UTTERLY_CANCELLED = 100, 1e7
# A second search costs all the strong runs at each step, which for a long program takes too long.
MOST_STEPS_CUT_AGAIN = 300

Miscompiled = tuple[Part, Measure]


@dataclass
class Whole:
    cutter: Cutter
    args: Arrays
    kernels: Kernels
    # Filled as they become known, since the check may be cut short.
    outputs: list[Output] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.graph, self.names = self.cutter.device.traced.graph, self.cutter.device.traced.output_names
        self.records = self.cutter.rounding.stepwise.records

    def fault(self, observed: Arrays, stepwise: Arrays | None) -> Miscompiled | None:
        """`stepwise` is None if that run has a culprit. The outputs are then only measured."""
        compared = Comparison(
            self.cutter.rounding.runs(self.graph, self.args), self.graph.outputs, observed, stepwise
        )
        suspects = compared.suspects
        self._measure(compared.spreads)
        if stepwise is None:
            return None
        # Cutting a large program costs less than all the runs that would fail to explain it.
        is_far_off = any(each.is_gross() for each in suspects) or compared.unexplained
        if is_far_off and (found := self._decided(compared)):
            return found
        # What was itself cleared has evidently passed.
        self.outputs = [
            replace(output, noticed=max(output.noticed, spread.own_drift))
            if output.noticed and output.is_float and not output.is_zero
            else output
            for output, spread in zip(self.outputs, compared.spreads, strict=True)
        ]
        self.doubts += self._too_blunt(compared.spreads)
        is_blunt = any((each.rounding or 0) > BLURRED for each in self.outputs if each.is_float)
        near_sums = (each for body in self._bodies() for each in body.surroundings()) if is_blunt else ()
        return self._fault_among(chain(self.kernels.parts(self.cutter.step), near_sums))

    def _decided(self, compared: Comparison) -> Miscompiled | None:
        """The worst that rounding can do to a long program may hide a fault that a short part shows."""
        cutter, earlier = self.cutter, len(self.doubts)
        self.doubts += self._far_off(compared, compared.suspects)
        part, measure = cutter.wrong_part(cutter.whole, cutter.is_suspect)
        if not measure and compared.unexplained and steps_of(self.graph) <= MOST_STEPS_CUT_AGAIN:
            part, measure = cutter.wrong_part(cutter.whole, cutter.is_unexplained)
        if not measure and compared.unexplained and (of_whole := compared.fault(self.names)):
            part, measure = cutter.wrong_part(cutter.whole, lambda part: bool(cutter.fault_in(part)))
            measure = measure or of_whole
        self.doubts[earlier:] = [] if measure else self._far_off(compared, compared.unexplained, part)
        for kernel in self.kernels.with_unwritten_memory(part.graph, cutter.step) if measure else ():
            self.doubts.append(
                f"what the kernel at {kernel.source} may leave unwritten, which an output uses"
            )
            return None
        return (part, measure) if measure else None

    def _far_off(
        self, compared: Comparison, spreads: Sequence[Spread], part: Part | None = None
    ) -> list[str]:
        where = f", as in {_described(part.graph)}" if part and part is not self.cutter.whole else ""
        return [
            f"{name}, which is further off than this device's rounding explains{where}"
            for name, spread in zip(self.names, compared.spreads, strict=True)
            if spread in spreads
        ]

    def _measure(self, spreads: Sequence[Spread]) -> None:
        records = self.records.items()
        unjudged = self._resting_on({equation for equation, record in records if record.doubt})
        taken = self._resting_on({equation for equation, record in records if _is_taken(equation, record)})
        self.outputs = [
            Output(name, str(spread.value), None, None, None, spread.is_float, is_judged=False)
            if spread.value in unjudged
            else replace(spread.summary(name, cancels=cancels), is_relative=spread.value in taken)
            for spread, name, cancels in zip(spreads, self.names, self._cancelling(spreads), strict=True)
        ]

    def _cancelling(self, spreads: Sequence[Spread]) -> Iterator[bool]:
        """For each output, whether it is mathematically zero, like the gradient of a key's bias."""
        for position, spread in enumerate(spreads):
            if not spread.is_mostly_rounding():
                yield False
                continue
            # A large error beside a value that is merely small is a lost answer, and no zero.
            ratio = CANCELLED if rms(spread.typical) < self._small(spreads) else UTTERLY_CANCELLED
            yield ratio * rms(dtypes.widen(self.cutter.rounding.truth[position])) < rms(spread.typical)

    def _resting_on(self, sources: set[Equation]) -> set[Value]:
        resting = set[Value]()
        for equation in self.graph.equations if sources else ():
            if resting.intersection(equation.inputs) or sources.intersection(
                Graph((), [equation], ()).walk()
            ):
                resting.update(equation.outputs)
        return resting

    def _too_blunt(self, spreads: Sequence[Spread]) -> Iterator[str]:
        figures = {x.name: x.noticed for x in self.outputs if x.noticed and x.is_float and not x.is_zero}
        most = MOSTLY_UNNOTICED if median_low(figures.values() or [0]) > MOSTLY_UNNOTICED else EVER_UNNOTICED
        for output, spread in zip(self.outputs, spreads, strict=True):
            # One that is all rounding can still be seen to be small.
            is_lost = spread.is_mostly_rounding() and not (
                output.is_zero and rms(spread.typical) < self._small(spreads)
            )
            if output.is_judged and (is_lost or spread.is_decided_by_rounding()):
                yield f"{output.name}, since rounding alone can decide it"
            elif figures.get(output.name, 0) > most:
                yield f"{output.name}, since rounding could hide an error of {output.noticed:.0%} in it"

    def _small(self, spreads: Sequence[Spread]) -> float:
        """Beside the largest argument or output, for the narrowest type that the program computes in."""
        types = {value.dtype for equation in self.graph.walk() for value in equation.outputs}
        eps = min(max(map(dtypes.eps, filter(dtypes.is_inexact, types)), default=1), dtypes.eps("float16"))
        sizes = [rms(dtypes.widen(x)) for x in self.args if dtypes.is_inexact(x.dtype)]
        return float(eps**0.5 * max([*sizes, *(each.size for each in spreads)]))

    def _fault_among(self, parts: Iterable[Part]) -> Miscompiled | None:
        """Where rounding blurs the outputs, a kernel's fault is still plain in its own results."""
        cutter, tried = self.cutter, set[Hashable]()
        for part in parts:
            if (key := tuple(each.signature for each in part.graph.equations)) in tried:
                continue
            tried.add(key)
            if not cutter.is_suspect(part):
                continue
            smallest, measure = cutter.wrong_part(part, cutter.is_suspect)
            if measure:
                return smallest, measure
            if cutter.is_unexplained(part):
                self.doubts.append(f"{_described(smallest.graph)}, which are further off together than alone")
        return None

    def _bodies(self) -> Iterator[Part]:
        """The program, and one execution of each loop or branch."""
        holders = (each for each in self.graph.walk() if not each.has_free_bodies)
        bound = {body for each in holders for inner in Graph((), [each], ()).walk() for body in inner.bodies}
        yield self.cutter.whole
        for body, calls in self.cutter.whole.calls.items():
            if body is not self.graph and body not in bound and any(map(is_sum, body.equations)):
                yield Part.of(body, calls[-1], self.cutter.step)


def _is_taken(equation: Equation, record: Record) -> bool:
    """Whether the device's own values stand for it."""
    return record.is_open or not (record.doubt or record.failure or oracle_of(equation).reference)


def _described(graph: Graph) -> str:
    source = next((f" at {each.source}" for each in graph.equations if each.source), "")
    return ", ".join(list(dict.fromkeys(each.name for each in graph.equations))[:6]) + source
