"""Runs a reference on the host: exactly, as written, and with the rounding that a right kernel may have."""

import math
from collections.abc import Set
from dataclasses import dataclass, field
from functools import cache, partial
from random import Random

import numpy as np

from jax_conformance.harness.judging.against.allowances import Allowances
from jax_conformance.harness.judging.programs.rounding import GAIN
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.equations import precise_step
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter, Step
from jax_conformance.harness.semantics.rule import Arrays

# The power of its dtype's limits within which a result must lie to count.
HEADROOM = 0.8
# How much larger than the arguments the terms of a zero may be.
RESIDUE = 64
# Drawing noise would cost more than the arithmetic, so each array takes a random stretch of one table.
_STRETCH, _OFFSETS = 2**16, 2**18


class OutOfRange(Exception):
    """The reference overflows in its own dtypes, or nearly."""


@cache
def _factors(size: float) -> np.ndarray:
    return 1 + size * np.random.default_rng(0).uniform(-1, 1, _STRETCH + _OFFSETS)


def _moved(x: np.ndarray, size: float, rng: Random) -> np.ndarray:
    """Each element by up to that share of itself."""
    if not size or not dtypes.is_inexact(x.dtype):
        return x
    factors, x = _factors(2 ** (round(2 * math.log2(size)) / 2)), dtypes.widen(x)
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
    _huge: set[Equation] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.allowances = Allowances(self.graph, self.varied, self.eps)
        self.single = self.allowances.single
        # Ordinary values are subnormal in float16, and rounded by up to this much.
        self.grain = dtypes.tiny("float16") * self.eps / 2 * (self.eps == dtypes.eps("float16"))

    def exact(self, args: Arrays, *, is_given: bool = False) -> Arrays:
        """The given arguments come first. What is huge on those, such as a mask, is meant to be."""

        def step(equation: Equation, operands: Arrays) -> Arrays:
            results = precise_step(equation, operands)
            is_watched = equation in self.allowances and equation not in self._huge
            if is_watched and any(map(_nears_overflow, results, equation.outputs)):
                if not is_given:
                    raise OutOfRange
                self._huge.add(equation)
            return results

        return Interpreter(step).run(self.graph, args)

    def as_written(self, args: Arrays) -> Arrays:
        """Each result is rounded to its dtype, and subnormals are flushed."""

        def step(equation: Equation, operands: Arrays) -> Arrays:
            results = zip(precise_step(equation, operands), equation.outputs, strict=True)
            return [dtypes.cast(_flushed(x, value), value.dtype) for x, value in results]

        return Interpreter(step).run(self.graph, args)

    def noisy(self, args: Arrays, seed: int, *, is_strong: bool = False) -> Arrays:
        rng, gain = Random(seed), GAIN if is_strong else 1
        step: Step = partial(self._noisy_step, rng, gain, {})
        moved = [
            self._nudged(x, gain, rng) if value in self.varied else x
            for x, value in zip(args, self.graph.inputs, strict=True)
        ]
        return [self._floored(x, args, gain, rng) for x in Interpreter(step).run(self.graph, moved)]

    def _nudged(self, x: np.ndarray, gain: float, rng: Random) -> np.ndarray:
        """A strong run takes a zero to either side too, since a kink may have any slope between the two."""
        moved = _moved(x, gain * self.single, rng)
        if gain > 1 and (is_zero := moved == 0).any():
            return np.where(is_zero, _uniform(x.shape, rng) * dtypes.tiny("float32"), moved)
        return moved

    def _floored(self, x: np.ndarray, args: Arrays, gain: float, rng: Random) -> np.ndarray:
        """One far smaller than the others, as in an activation's tail, need not have its own digits."""
        if not dtypes.is_inexact(x.dtype):
            return x
        # What is exactly zero in one formula is a residue in another.
        sizes = (rms(dtypes.widen(each)) for each in args if dtypes.is_inexact(each.dtype))
        size = rms(x) / 4 or RESIDUE * max(sizes, default=0)
        floor = self.single * size + max(self.grain, dtypes.tiny("float32") ** HEADROOM)
        return np.asarray(x + gain * floor * _uniform(x.shape, rng))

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
        if allowed.operands:
            operands = [
                self._rounded(x, size, gain, rng) for x, size in zip(operands, allowed.operands, strict=True)
            ]
        results = precise_step(equation, operands)
        moved = [self._rounded(x, allowed.results, gain, rng) for x in results]
        if total := self.allowances.shifted_sums.get(equation):
            shifts[total] = operands[1]
        elif (shift := shifts.get(equation)) is not None and shift.size == moved[0].size:
            # A kernel may keep the sum as shift + log(sum), which is rounded at the size of the shift.
            size = (
                gain * self.single * np.abs(np.nan_to_num(shift, posinf=0, neginf=0)).reshape(moved[0].shape)
            )
            moved = [moved[0] * np.exp(np.minimum(size, 1) * _uniform(size.shape, rng))]
        if allowed.is_fixed:
            return [np.where(x == np.rint(x), x, y) for x, y in zip(results, moved, strict=True)]
        return list(map(_flushed, moved, equation.outputs)) if gain > 1 else moved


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
