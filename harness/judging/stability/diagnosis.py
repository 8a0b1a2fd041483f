"""Names the lines at which a program loses its answer, and measures how much each is to blame."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jax_conformance.harness.judging.programs.findings import Unstable
from jax_conformance.harness.judging.programs.remembering import may_round, remembering
from jax_conformance.harness.judging.programs.rounding import Rounding
from jax_conformance.harness.judging.programs.sharpening import is_sum
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.judging.stability.births import Births, non_finite
from jax_conformance.harness.judging.stability.digits import coarsest_eps, error_of, lost_outputs
from jax_conformance.harness.judging.stability.symptoms import Examination, Symptom, out_of_range
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.equations import exact_step
from jax_conformance.harness.semantics.graph import Equation, Line
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.semantics.rules.elements import double

# Each costs a run.
MOST_MEASURED = 12
# A line is named if widening it removes this share of the error, and then others down to the second.
CLEARLY, SOMEWHAT = 0.25, 0.1
# If none does, an output with no right digit is put down to a line that loses half of its own.
HOPELESS = 0.5
# Long double has the range that a product of probabilities needs, and no BLAS.
MOST_EXTENDED = 65_536
# A nudge far below rounding, the trips that chaos needs, and how much less it amplifies in half of them.
NUDGE, FEWEST_TRIPS, IN_HALF = 1e-12, 20, 10
# After such a shove a chaotic state keeps its size within this factor, and an unstable recurrence does not.
SHOVE, BOUNDED = 0.01, 8
# For the verdict, the device's own factors stand where its pivots or its failures differ. They are no truth.
_SOLVES = ("lu", "cholesky", "triangular_solve", "tridiagonal_solve")


@dataclass
class Diagnosis:
    rounding: Rounding
    # The outputs of the stepwise run, and one equation as the device rounds it.
    got: Arrays
    working_step: Step

    def __post_init__(self) -> None:
        traced = self.rounding.device.traced
        self.graph, self.args, self.names = traced.graph, self.rounding.device.args, traced.output_names
        self.true, self.true_step = self.rounding.truth, remembering(self._unrounded_step)
        self.working_step = remembering(self.working_step)

    def findings(self) -> list[Unstable]:
        """Worst first."""
        is_spoilt = [non_finite(x) for x in self.got if x.size]
        if any(non_finite(x).any() or not x.any() for x in self.true if dtypes.is_inexact(x.dtype)):
            self.true_step = remembering(self._extended_step)
            self.true = self._run(self.true_step)
        elif any(each.name in _SOLVES or self._rounds_integers(each) for each in self.graph.walk()):
            self.true = self._run(self.true_step)
        births = Births(self._run, self.working_step, any(map(np.all, is_spoilt)))
        born = list(births.found()) if any(map(np.any, is_spoilt)) else []
        if not self.lost:
            return _distinct([self._unstable(each, 0.0) for each in born])
        if not born and (chaos := self._chaos()):
            return [chaos]
        examination = Examination(self.true_step, self.working_step, self.rounding.samples.executions)
        self._run(examination.step)
        symptoms = sorted(examination.worst.values(), key=lambda each: -each.bits)
        if not self._lost_places(only_overall=True):
            # The small elements of a product or a spectrum never have their own digits.
            has_spectrum = any(each.name == "fft" for each in self.graph.walk())
            symptoms = [each for each in symptoms if not has_spectrum and not is_sum(each.equation)]
        suspects = {each.equation.line: each for each in symptoms[::-1]}
        lines = list(dict.fromkeys(each.equation.line for each in symptoms))[:MOST_MEASURED]
        cures = self._cures({*lines, *(each.equation.line for each in born)})
        named = [suspects[line] for line in lines if cures[line] >= SOMEWHAT]
        if max(cures.values(), default=0) < CLEARLY:
            named = [] if born else [each for each in symptoms[:1] if self._is_the_only_lead(each)]
        # The `exp` that overflows usually underflows in other elements too.
        overflows = {each.equation.line for each in born if each.kind == "overflow"}
        named = [each for each in named if each.equation.line not in overflows]
        ranked = sorted([*named, *born], key=lambda each: -cures[each.equation.line])
        return _distinct(
            [self._unstable(examination.absorbed_before(x) or x, cures[x.equation.line]) for x in ranked]
        )

    @cached_property
    def lost(self) -> Mapping[int, float]:
        """The error of each output that is lost, by its place."""
        places = self._lost_places()
        return {place: self._error(place, self.got, self.true) for place in places}

    def _lost_places(self, *, only_overall: bool = False) -> list[int]:
        steps = self.rounding.samples.executions.total()
        return lost_outputs(
            self.graph, self.args, self.names, self.got, self.true, steps, only_overall=only_overall
        )

    def _error(self, place: int, got: Arrays, true: Arrays) -> float:
        return error_of(got[place], dtypes.widen(true[place]), dtypes.tiny(self.graph.outputs[place].dtype))

    def _run(self, step: Step) -> Arrays:
        return self.rounding.run(step, self.graph, self.args)

    def _rounds_integers(self, equation: Equation) -> bool:
        """As a position in bfloat16 is, or a timestamp in float32."""
        if equation.name != "convert_element_type" or (sample := self.rounding.samples.get(equation)) is None:
            return False
        old, new = equation.inputs[0].dtype, equation.outputs[0].dtype
        is_to_float = (dtypes.kind(old), dtypes.kind(new)) in (("i", "f"), ("u", "f"))
        return is_to_float and bool(np.abs(dtypes.widen(sample)).max(initial=0) >= 2 / dtypes.eps(new))

    def _unrounded_step(self, equation: Equation, operands: Arrays) -> Arrays:
        if self._rounds_integers(equation):
            return [
                operands[0].astype(np.longdouble if equation.outputs[0].dtype.itemsize > 4 else np.float64)
            ]
        return (exact_step if equation.name in _SOLVES else self.rounding.unrounded_step)(equation, operands)

    def _extended_step(self, equation: Equation, operands: Arrays) -> Arrays:
        is_small = sum(x.size for x in operands) <= MOST_EXTENDED
        wide: Callable[[np.ndarray], np.ndarray] = dtypes.extend if is_small else double
        return self._unrounded_step(
            equation, [wide(x) if dtypes.is_inexact(x.dtype) else x for x in operands]
        )

    def _unstable(self, symptom: Symptom, cure: float) -> Unstable:
        equation = symptom.equation
        where = [f"in {equation.library}"] * bool(equation.library)
        where += ["in the backward pass"] * equation.is_backward
        message = ", ".join([symptom.detail, *where])
        number = self.rounding.device.numbers.get(equation, 0)
        return Unstable(symptom.kind, equation.source, equation.name, number, message, cure)

    def _is_the_only_lead(self, symptom: Symptom) -> bool:
        """Where two lines each lose all, widening either alone changes nothing."""
        digits = -np.log2(dtypes.eps(symptom.equation.outputs[0].dtype))
        return max(self.lost.values()) > HOPELESS and bool(symptom.bits > digits / 2)

    def _cures(self, lines: Collection[Line]) -> dict[Line, float]:
        """For each line, the share of the lost outputs' error that goes away if it alone is wide."""
        true_operands = defaultdict[Equation, list[Arrays]](list)

        def recording(equation: Equation, operands: Arrays) -> Arrays:
            if equation.line in lines:
                true_operands[equation].append(operands)
            return self.true_step(equation, operands)

        self._run(recording)
        cures = dict.fromkeys(lines, 0.0)
        for line in lines:
            # Other values may trip the program's own assertion.
            with suppress(Unjudged):
                got = self._run(self._widening(line, {key: iter(x) for key, x in true_operands.items()}))
                left = [min(self._error(i, got, self.true) / error, 1) for i, error in self.lost.items()]
                cures[line] = round(1 - float(np.mean(left)), 2)
        return cures

    def _widening(self, line: Line, true_operands: Mapping[Equation, Iterator[Arrays]]) -> Step:
        """The line gets back the last digits of its operands, but nothing that an earlier line has lost."""
        intact = max(coarsest_eps(self.graph)) ** 0.5 / 4

        def restored(x: np.ndarray, true: np.ndarray) -> np.ndarray:
            if not dtypes.is_inexact(x.dtype):
                return x
            x, true = dtypes.widen(x), dtypes.widen(true)
            return np.where(np.abs(x - true) <= intact * np.abs(true), true, x)

        def step(equation: Equation, operands: Arrays) -> Arrays:
            if equation.line == line:
                true = next(true_operands.get(equation, iter(())), operands)
                return self.true_step(equation, list(map(restored, operands, true)))
            wide = [
                (x, value)
                for x, value in zip(operands, equation.inputs, strict=True)
                if x.dtype != value.dtype
            ]
            if not any(dtypes.is_inexact(x.dtype) and out_of_range(x, value).any() for x, value in wide):
                return self.working_step(equation, operands)
            # What its dtype cannot hold stays wide until it fits again.
            return [
                np.where(out_of_range(x, value), x, dtypes.widen(dtypes.cast(x, value.dtype)))
                if dtypes.is_inexact(value.dtype)
                else x
                for x, value in zip(self.true_step(equation, operands), equation.outputs, strict=True)
            ]

        return step

    def _chaos(self) -> Unstable | None:
        """In exact arithmetic a nudge grows all along the way, faster than errors add up, yet is bounded."""
        if (trips := max(self.rounding.samples.executions.values(), default=0)) < FEWEST_TRIPS:
            return None
        if (early := self._distance_of_nudges(1)) < trips * NUDGE:
            return None
        is_saturated, shoved = early > SHOVE, self._run(self._nudging(1, SHOVE, seed=0))
        sizes = np.array([[rms(dtypes.widen(run[i])) for run in (shoved, self.true)] for i in self.lost])
        if (sizes.max(1) > BOUNDED * sizes.min(1)).any() or not all(
            np.isfinite(shoved[i]).all() for i in self.lost
        ):
            return None
        if not is_saturated and early < IN_HALF * self._distance_of_nudges(trips // 2):
            return None
        loops = (each for each in self.graph.walk() if each.name in ("scan", "while"))
        counts = Counter(each.source for each in self.graph.walk())
        repeated = next(each for each in self.graph.walk() if each.source == counts.most_common(1)[0][0])
        growth = f"a change of {NUDGE:g} at its start grows to {early:.2g}, even in exact arithmetic"
        return self._unstable(Symptom(next(loops, repeated), "chaotic", 0, growth), 0.0)

    def _distance_of_nudges(self, trip: int) -> float:
        """Between two runs, since a recurrence that any nudge sends to one wrong limit is not chaotic."""
        runs = [self._run(self._nudging(trip, NUDGE, seed)) for seed in range(2)]
        return max(self._error(place, *runs) for place in self.lost)

    def _nudging(self, trip: int, size: float, seed: int) -> Step:
        executions, rng = Counter[object](), np.random.default_rng(seed)

        def step(equation: Equation, operands: Arrays) -> Arrays:
            results = self.true_step(equation, operands)
            executions[site := (equation.line, equation.name)] += 1
            if executions[site] != trip or not may_round(equation):
                return results
            return [
                x * (1 + size * rng.uniform(-1, 1, x.shape)) if dtypes.is_inexact(x.dtype) else x
                for x in results
            ]

        return step


def _distinct(found: Sequence[Unstable]) -> list[Unstable]:
    first: dict[tuple[str, str], Unstable] = {}
    for each in found:
        first.setdefault((each.source, each.kind), each)
    return list(first.values())
