"""Runs a reference on the host: exactly, as written, and with the rounding that a right kernel may have."""

import math
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from random import Random

import numpy as np

from jax_conformance.harness.judging.against.allowances import Allowances
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.equations import precise_step
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

# The power of its dtype's limits within which a result must lie to count.
HEADROOM = 0.8
# How much larger than the arguments the terms of a zero may be.
RESIDUE = 32
# In double precision, a sum that is at most this share of its terms is zero.
CANCELS = 1e-11
# Drawing noise would cost more than the arithmetic, so each array takes a random stretch of one table.
_STRETCH, _OFFSETS = 2**16, 2**18


class OutOfRange(Exception):
    """The reference overflows in its own dtypes, or nearly."""


@cache
def _factors(size: float) -> np.ndarray:
    """Sizes that are near each other share a table."""
    if (rounded := 2 ** (round(2 * math.log2(size)) / 2)) != size:
        return _factors(rounded)
    return 1 + size * np.random.default_rng(0).uniform(-1, 1, _STRETCH + _OFFSETS)


def _moved(x: np.ndarray, size: float, rng: Random) -> np.ndarray:
    """Each element by up to that share of itself."""
    if not size or not dtypes.is_inexact(x.dtype):
        return x
    factors, x = _factors(size), dtypes.widen(x)
    if x.size <= _STRETCH:
        return np.asarray(x * factors[(offset := rng.getrandbits(18)) : offset + x.size].reshape(x.shape))
    flat, moved = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _STRETCH):
        part, offset = flat[start : start + _STRETCH], rng.getrandbits(18)
        np.multiply(part, factors[offset : offset + part.size], moved[start : start + _STRETCH])
    return moved.reshape(x.shape)


def _uniform(shape: tuple[int, ...], rng: Random) -> np.ndarray:
    return _moved(np.ones(shape), 1, rng) - 1


@dataclass
class Reference:
    graph: Graph
    # The inputs that are varied, and the eps of the kernel's dtype.
    varied: Set[Value]
    eps: float
    # What the given arguments show: the equations that are meant to be huge, as a mask is, and the usual
    # sizes of the arguments and the outputs.
    _huge: set[Equation] = field(default_factory=set)
    _usual_args: Sequence[float] = ()
    _usual_outputs: Sequence[float] = ()
    # Sums that change nothing mathematically, as a derivative through a softmax's maximum. The reference may
    # take its own rounding back through one, and a kernel need not.
    _residues: set[Equation] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.allowances = Allowances(self.graph, self.varied, self.eps)
        self.single = self.allowances.single
        # Ordinary values are subnormal in float16, and rounded by up to this much.
        self.grain = dtypes.tiny("float16") * self.eps / 2 * (self.eps == dtypes.eps("float16"))

    def learn(self, given: Arrays, other: Arrays) -> Arrays:
        """Comes first, and returns the exact outputs for `given`. `other` tells a zero from an accident."""
        sums = dict[Equation, bool]()

        def watch(equation: Equation, operands: Arrays, results: Arrays) -> None:
            if any(map(_nears_overflow, results, equation.outputs)):
                self._huge.add(equation)
            note_zero(equation, operands, results)

        def note_zero(equation: Equation, operands: Arrays, results: Arrays) -> None:
            if equation.name == "reduce_sum" and (size := rms(dtypes.widen(operands[0]))):
                sums[equation] = sums.get(equation, True) and rms(results[0]) < CANCELS * size

        exact = self._watched(watch, given)
        # A loop may never end on other values.
        with suppress(Unjudged):
            if any(sums.values()):
                self._watched(note_zero, other)
            self._residues = {equation for equation, is_zero in sums.items() if is_zero}
            self._residues |= self._idle_selections(other)
        self._usual_args, self._usual_outputs = _sizes(given), _sizes(exact)
        return exact

    def _idle_selections(self, args: Arrays) -> set[Equation]:
        """The tangent of a maximum is a sum over where it lies. That of a softmax's changes no output."""
        selected, sums = set[Value](), set[Equation]()
        for equation in self.graph.walk():
            is_fed = not selected.isdisjoint(equation.inputs)
            if equation.name == "eq" or (
                is_fed and equation.name in ("convert_element_type", "mul", "select_n")
            ):
                selected.update(equation.outputs)
            elif is_fed and equation.name == "reduce_sum" and equation in self.allowances:
                sums.add(equation)

        def without(idle: Equation | None) -> list[np.ndarray]:
            def step(equation: Equation, operands: Arrays) -> Arrays:
                results = precise_step(equation, operands)
                return [np.zeros_like(results[0])] if equation is idle else results

            return [np.nan_to_num(dtypes.widen(x) * 1.0) for x in Interpreter(step).run(self.graph, args)]

        usual = without(None) if sums else []
        return {
            each
            for each in sums - self._residues
            if all(rms(x - y) <= CANCELS * rms(y) for x, y in zip(without(each), usual, strict=True))
        }

    def exact(self, args: Arrays) -> Arrays:
        def watch(equation: Equation, operands: Arrays, results: Arrays) -> None:
            if equation not in self._huge and any(map(_nears_overflow, results, equation.outputs)):
                raise OutOfRange

        return self._watched(watch, args)

    def _watched(self, watch: Callable[[Equation, Arrays, Arrays], None], args: Arrays) -> Arrays:
        def step(equation: Equation, operands: Arrays) -> Arrays:
            results = precise_step(equation, operands)
            if equation in self.allowances:
                watch(equation, operands, results)
            return results

        return Interpreter(step).run(self.graph, args)

    def as_written(self, args: Arrays) -> Arrays:
        """Each result is rounded to its dtype, and subnormals are flushed."""

        def step(equation: Equation, operands: Arrays) -> Arrays:
            results = zip(precise_step(equation, operands), equation.outputs, strict=True)
            return [dtypes.cast(_flushed(x, value), value.dtype) for x, value in results]

        return Interpreter(step).run(self.graph, args)

    def floors(self, args: Arrays, exact: Arrays) -> Sequence[float]:
        """For each output, an error that any element may have, as in the far tail of an activation."""
        sizes, least = _sizes(args), max(self.grain, dtypes.tiny("float32") ** HEADROOM)
        shrunk = math.prod(
            min(x / usual, 1) for x, usual in zip(sizes, self._usual_args, strict=True) if x and usual
        )
        # What is exactly zero in one formula is a residue in another.
        usual = (each * shrunk or RESIDUE * max(sizes) for each in self._usual_outputs)
        return [2 * self.single * max(x, y) + least for x, y in zip(_sizes(exact), usual, strict=True)]

    def noisy(
        self, args: Arrays, floors: Sequence[float], seed: int, *, gain: float = 1, nudges: bool = False
    ) -> Arrays:
        """`nudges` move ties and zeros to either side, since a kink may have any slope in between."""
        rng = Random(seed)
        if nudges:
            args = [
                self._nudged(x, rng) if value in self.varied else x
                for x, value in zip(args, self.graph.inputs, strict=True)
            ]
        outputs = Interpreter(partial(self._noisy_step, rng, gain, {})).run(self.graph, args)
        return [
            x + gain * floor * _uniform(x.shape, rng) if dtypes.is_inexact(x.dtype) else x
            for x, floor in zip(outputs, floors, strict=True)
        ]

    def _nudged(self, x: np.ndarray, rng: Random) -> np.ndarray:
        moved = _moved(x, self.single, rng)
        if (is_zero := moved == 0).any():
            return np.where(is_zero, _uniform(x.shape, rng) * dtypes.tiny("float32"), moved)
        return moved

    def _rounded(self, x: np.ndarray, size: float, gain: float, rng: Random) -> np.ndarray:
        moved = _moved(x, gain * size, rng)
        if self.grain and size >= self.eps / 2 and dtypes.is_inexact(x.dtype):
            return np.where(x == 0, moved, moved + gain * self.grain * _uniform(x.shape, rng))
        return moved

    def _noisy_step(
        self,
        rng: Random,
        gain: float,
        shifts: dict[Equation, np.ndarray],
        equation: Equation,
        operands: Arrays,
    ) -> Arrays:
        if (allowed := self.allowances.get(equation)) is None:
            return precise_step(equation, operands)
        if equation in self._residues:
            return [dtypes.widen(np.zeros(equation.outputs[0].shape, equation.outputs[0].dtype))]
        if allowed.operands:
            operands = [
                self._rounded(x, size, gain, rng) for x, size in zip(operands, allowed.operands, strict=True)
            ]
        results = precise_step(equation, operands)
        moved = [self._rounded(x, allowed.results, gain, rng) for x in results]
        if allowed.overall:
            moved = [x + gain * allowed.overall * rms(x) * _uniform(x.shape, rng) for x in moved]
        if total := self.allowances.shifted_sums.get(equation):
            shifts[total] = operands[1]
        elif (shift := shifts.get(equation)) is not None and shift.size == moved[0].size:
            # A kernel may keep the sum as shift + log(sum), which is rounded at the size of those.
            size = np.abs(shift).reshape(moved[0].shape) + np.abs(np.log(np.abs(moved[0])))
            size = np.minimum(gain * self.single * np.nan_to_num(size, posinf=0), 1)
            moved = [moved[0] * np.exp(size * _uniform(size.shape, rng))]
        if allowed.is_fixed:
            return [np.where(x == np.rint(x), x, y) for x, y in zip(results, moved, strict=True)]
        return list(map(_flushed, moved, equation.outputs)) if gain > 1 else moved


def _sizes(arrays: Arrays) -> list[float]:
    return [rms(dtypes.widen(x)) if dtypes.is_inexact(x.dtype) else 0.0 for x in arrays]


def _nears_overflow(x: np.ndarray, value: Value) -> bool:
    """A kernel's other formula may need somewhat more range than the reference's."""
    if dtypes.kind(x.dtype) != "f" or not x.size or value.dtype.itemsize < 2:
        return False
    limit = dtypes.huge(value.dtype) ** HEADROOM
    return not -limit <= x.min() <= x.max() <= limit and bool((np.isfinite(x) & (np.abs(x) > limit)).any())


def _flushed(x: np.ndarray, value: Value) -> np.ndarray:
    if not dtypes.is_inexact(x.dtype):
        return x
    return np.where(np.abs(x) < min(dtypes.tiny(value.dtype), dtypes.tiny("float32")), 0, x)
