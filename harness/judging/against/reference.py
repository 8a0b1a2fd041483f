"""Runs a reference on the host: exactly, as written, and with the rounding that a right kernel may have.

A kernel may hold any intermediate array in its own narrow dtype, and feed it to a product so. It may not do
that to what accumulates: a sum, what is computed from sums alone, and what a loop carries.
"""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from random import Random

import numpy as np

from jax_conformance.harness.judging.programs.remembering import may_round
from jax_conformance.harness.judging.programs.rounding import GAIN, PRODUCTS, operand_eps
from jax_conformance.harness.judging.programs.sharpening import is_sum
from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Ulp
from jax_conformance.harness.semantics.equations import oracle_of, precise_step
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter, Step, scan_counts
from jax_conformance.harness.semantics.rule import Arrays

# In eps of at least single precision: how far an argument and each result move. Another formula for the same
# function, such as exp2 for exp, loses that much.
SINGLE = 2
# In its own eps: the most that a sum which the reference asks for in a narrow type is off, as a tree is.
NARROW_SUM = 1.5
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


@dataclass(frozen=True)
class _Moves:
    """By what share rounding moves an equation's operands and its results."""

    operands: Sequence[float] = ()
    results: float = 0.0
    # Whether it depends on no varied argument. Its whole numbers, such as positions, are then exact.
    is_fixed: bool = False


@dataclass
class Reference:
    graph: Graph
    # The inputs that are varied, and the eps of the kernel's dtype.
    varied: Set[Value]
    eps: float
    _moves: dict[Equation, _Moves] = field(default_factory=dict)
    _huge: set[Equation] = field(default_factory=set)
    _shifts: dict[Equation, Equation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.single = SINGLE * min(self.eps, dtypes.eps("float32"))
        # Ordinary values are subnormal in float16, and rounded by up to this much.
        self.grain = dtypes.tiny("float16") * self.eps / 2 * (self.eps == dtypes.eps("float16"))
        fixed = set(self.graph.inputs) - self.varied
        self._plan(self.graph, fixed, set(self.graph.inputs), _only_delivered(self.graph))

    def exact(self, args: Arrays, *, is_given: bool = False) -> Arrays:
        """The given arguments come first. What is huge on those, such as a mask, is meant to be."""

        def step(equation: Equation, operands: Arrays) -> Arrays:
            results = precise_step(equation, operands)
            is_watched = equation in self._moves and equation not in self._huge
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
        if (moves := self._moves.get(equation)) is None:
            return precise_step(equation, operands)
        if moves.operands:
            operands = [
                self._rounded(x, size, gain, rng) for x, size in zip(operands, moves.operands, strict=True)
            ]
        results = precise_step(equation, operands)
        moved = [self._rounded(x, moves.results, gain, rng) for x in results]
        if total := self._shifts.get(equation):
            shifts[total] = operands[1]
        elif (shift := shifts.get(equation)) is not None and shift.size == moved[0].size:
            # A kernel may keep the sum as shift + log(sum), which is rounded at the size of the shift.
            size = (
                gain * self.single * np.abs(np.nan_to_num(shift, posinf=0, neginf=0)).reshape(moved[0].shape)
            )
            moved = [moved[0] * np.exp(np.minimum(size, 1) * _uniform(size.shape, rng))]
        if moves.is_fixed:
            return [np.where(x == np.rint(x), x, y) for x, y in zip(results, moved, strict=True)]
        return list(map(_flushed, moved, equation.outputs)) if gain > 1 else moved

    def _plan(self, graph: Graph, fixed: set[Value], raw: set[Value], wide: Set[Equation]) -> None:
        """`raw` values are the arguments themselves, and `wide` equations are not narrowed."""
        statistics, scaled = set[Value](), _scaled_values(graph)
        self._shifts |= dict(reversed(list(_shifted_sums(graph))))
        for equation in graph.equations:
            inputs = [each for each in equation.inputs if each.constant is None and each not in fixed]
            is_total = (is_sum(equation) and equation.name not in PRODUCTS) or equation.name.startswith(
                "reduce_m"
            )
            if not inputs:
                fixed.update(equation.outputs)
            elif is_total or statistics.issuperset(inputs):
                statistics.update(equation.outputs)
            for body in equation.bodies:
                self._plan(body, set(), set(), _carrying(equation, body))
            if not _rounds(equation) and raw.issuperset(inputs):
                raw.update(equation.outputs)
            if not equation.bodies and _rounds(equation):
                stays_wide = equation in wide or equation.outputs[0] in statistics or not inputs
                exact_operands = set() if equation.outputs[0] in scaled else raw
                self._moves[equation] = self._moves_of(equation, stays_wide, exact_operands, not inputs)

    def _moves_of(self, equation: Equation, stays_wide: bool, exact: Set[Value], is_fixed: bool) -> _Moves:
        oracle, own = oracle_of(equation), dtypes.eps(_first_float(equation).dtype)
        is_narrow, half = own > self.single, max(own, 0 if stays_wide else self.eps) / 2
        if oracle.tolerance is None:
            return _Moves([max(self.single, own)] * len(equation.inputs), max(self.single, half))
        if not is_sum(equation):
            ulps = oracle.tolerance.ulps if isinstance(oracle.tolerance, Ulp) and not is_narrow else 1
            return _Moves((), max(self.single * ulps**0.5, half), is_fixed)
        # As in the rule of a sum, the error grows as a quarter of the root of the number of terms.
        growth = max(_terms(equation) ** 0.5 / 4, 1)
        size = growth * self.single / SINGLE
        if equation.name not in PRODUCTS:
            size = max(size, is_narrow * own * min(growth, NARROW_SUM))
            return _Moves([size] * len(equation.inputs), max(size, half), is_fixed)
        operands = [
            max(size, operand_eps(equation) / 2, 0 if each in exact else self.eps / 2)
            for each in equation.inputs
        ]
        return _Moves(operands, max(size, half), is_fixed)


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


def _first_float(equation: Equation) -> Value:
    return next(each for each in equation.outputs if dtypes.is_inexact(each.dtype))


def _rounds(equation: Equation) -> bool:
    if equation.name == "convert_element_type":
        old, new = equation.inputs[0].dtype, equation.outputs[0].dtype
        return dtypes.is_inexact(old) and dtypes.is_inexact(new) and 2 <= new.itemsize < old.itemsize
    return may_round(equation) and equation.name not in _EXACT


_EXACT = (
    *("neg", "abs", "sign", "max", "min", "clamp", "select_n", "floor", "ceil", "round", "iota", "gather"),
    *(
        "reduce_max",
        "reduce_min",
        "cummax",
        "cummin",
        "sort",
        "top_k",
        "dynamic_slice",
        "dynamic_update_slice",
    ),
    *("scatter", "real", "imag", "conj", "complex", "bitcast_convert_type", "reduce_window_max"),
)


def _terms(equation: Equation) -> float:
    """About how many each sum has."""
    sizes, count = [math.prod(each.shape) for each in equation.inputs], math.prod(equation.outputs[0].shape)
    if equation.name == "dot_general":
        return math.prod(
            equation.inputs[0].shape[axis] for axis in equation.params["dimension_numbers"][0][0]
        )
    if "axis" in equation.params:
        return float(equation.inputs[0].shape[equation.params["axis"]])
    return (
        (sizes[0] * sizes[1] / max(count, 1)) ** 0.5
        if equation.name in PRODUCTS
        else max(sizes) / max(count, 1)
    )


def _behind(
    equations: Sequence[Equation], ends: set[Value], passes: Set[str] | None = None
) -> Iterator[Equation]:
    """Those that make `ends`, and so on backwards; with `passes`, only through what does not round."""
    for equation in reversed(equations):
        if not ends.isdisjoint(equation.outputs):
            yield equation
            if passes is None or not _rounds(equation) or equation.name in passes:
                ends.update(equation.inputs)


def _only_delivered(graph: Graph) -> set[Equation]:
    """What makes an output is rounded to that output's dtype, and no further, unless it is used again."""
    last = set(_behind(graph.equations, set(graph.outputs), {"convert_element_type"}))
    reused = {value for each in graph.equations if each not in last for value in each.inputs}
    return {each for each in last if reused.isdisjoint(each.outputs)}


def _scaled_values(graph: Graph) -> set[Value]:
    """A kernel may move a factor into a product's operand, and round it there."""
    ends = {value for each in graph.equations if each.name in ("mul", "div") for value in each.inputs}
    return {
        each.outputs[0] for each in _behind(graph.equations, ends, {"convert_element_type"}) if each.outputs
    }


def _shifted_sums(graph: Graph) -> Iterator[tuple[Equation, Equation]]:
    """Each subtraction whose `exp` is summed, as in a softmax, with that sum."""
    before, after = dict[Value, Equation](), dict[Value, Equation]()
    for equation in graph.equations:
        if equation.name == "sub":
            before[equation.outputs[0]] = equation
        elif equation.name == "reduce_sum" and equation.inputs[0] in after:
            yield after[equation.inputs[0]], equation
        elif equation.name in ("exp", "exp2") and equation.inputs[0] in before:
            after[equation.outputs[0]] = before[equation.inputs[0]]
        elif equation.name in ("convert_element_type", "select_n", "mul"):
            for known, operand in product((before, after), equation.inputs):
                if operand in known:
                    known[equation.outputs[0]] = known[operand]


def _carrying(loop: Equation, body: Graph) -> set[Equation]:
    """Those that lie between a loop's carry and the next one."""
    if loop.name not in ("scan", "while"):
        return set()
    fixed, carried = (
        scan_counts(loop) if loop.name == "scan" else (loop.params["body_nconsts"], len(body.outputs))
    )
    reached, after = set(body.inputs[fixed : fixed + carried]), set[Equation]()
    for equation in body.equations:
        if not reached.isdisjoint(equation.inputs):
            reached.update(equation.outputs)
            after.add(equation)
    return after.intersection(_behind(body.equations, set(body.outputs[:carried])))
