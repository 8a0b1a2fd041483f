"""Runs a program on the host: once exactly, and again with each result moved as rounding might move it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from jax_conformance.harness.judging.programs.comparison import Runs
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure
from jax_conformance.harness.judging.programs.remembering import remembering
from jax_conformance.harness.judging.programs.stepwise import Stepwise, rules_noise
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Exact
from jax_conformance.harness.model.formats import product_bits
from jax_conformance.harness.semantics.equations import applying_rule, is_narrowing, oracle_of
from jax_conformance.harness.semantics.graph import Equation, Graph, Line, Value
from jax_conformance.harness.semantics.interpreter import Interpreter, Step
from jax_conformance.harness.semantics.rule import Arrays, Oracle, Unjudged, listed

TYPICAL_RUNS = 4
# In pairs with opposite noise, so that a near tie falls both ways.
STRONG_RUNS = 16
FUSED_RUNS = 4
# Strong runs move a result by this many typical errors.
GAIN = 4
# In eps: what a backward stable factorisation may in effect do to its operand.
BACKWARD_ERROR = 2
SAMPLE = 256
PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot_general")


def operand_eps(equation: Equation) -> float:
    """Of the float32 operands of a product, if the device may keep fewer bits of them. Otherwise 0."""
    is_loose = equation.name in PRODUCTS and "HIGHEST" not in str(equation.params.get("precision"))
    has_single = any(value.dtype_name in ("float32", "complex64") for value in equation.inputs)
    return 2.0 ** (1 - product_bits()) if is_loose and has_single else 0.0


class Samples(dict[Equation, np.ndarray]):
    """Some elements of each equation's first result."""

    def __init__(self) -> None:
        # By line and primitive, so that a loop in Python counts as one.
        self.executions = Counter[tuple[Line, str]]()

    def add(self, equation: Equation, results: Arrays) -> None:
        self.executions[equation.line, equation.name] += 1
        for x in results[:1]:
            self[equation] = x if x.size <= SAMPLE else x.flat[:: x.size // SAMPLE | 1]


@dataclass(frozen=True)
class Noise:
    rng: np.random.Generator
    sign: int
    # Whether results move by several typical errors, and whether sums too move by their whole bound.
    is_strong: bool = False
    is_worst: bool = False
    # In a fused run: the values so far that depend on some rounding.
    inexact: set[Value] | None = None

    @property
    def takes_other_choices(self) -> bool:
        """Half of the strong runs also overflow, flush subnormals and change what JAX leaves open."""
        return self.is_strong and self.sign < 0

    def draw(self, like: np.ndarray) -> np.ndarray:
        """Uniform between -1 and 1. In a typical run equal values get equal draws, so ties stay ties."""
        if like.dtype.kind == "c":
            return self.draw(like.real) + 1j * self.draw(-like.imag)
        if self.is_strong:
            return self.sign * self.rng.uniform(-1, 1, like.shape)
        bits = np.array(like, np.float64).view(np.uint64)
        for factor in self._factors:
            bits ^= bits >> np.uint64(32)
            bits *= factor
        return np.asarray(bits.view(np.int64) * 2.0**-63)

    @cached_property
    def _factors(self) -> np.ndarray:
        return self.rng.integers(2**64, size=2, dtype=np.uint64) | np.uint64(1)


@dataclass
class Rounding:
    """Where the rules leave a choice the device makes it, since the stepwise run has judged its choices."""

    device: Device
    # The most trips that each `while` made on the device.
    trips: Mapping[Equation, int]
    # How the device did on each equation alone.
    stepwise: Stepwise
    on_run: Callable[[], None]
    # Of each equation of the whole program, as its last execution in `truth` left it.
    samples: Samples = field(default_factory=Samples)

    def runs(self, graph: Graph, args: Arrays) -> Runs:
        kinds = (partial(each, graph, args) for each in (self.typical, self.strong, self.worst))
        return Runs(self.exact(graph, args), *kinds)

    def exact(self, graph: Graph, args: Arrays) -> Arrays:
        if self._is_whole(graph, args) and not any(map(is_narrowing, graph.walk())):
            return self.truth
        return self._run(self._exact_step, graph, args)

    def unrounded(self, graph: Graph, args: Arrays) -> Arrays:
        """As `exact`, but without even the rounding that the program's conversions ask for."""
        return self.truth if self._is_whole(graph, args) else self._run(self.unrounded_step, graph, args)

    def unrounded_step(self, equation: Equation, operands: Arrays) -> Arrays:
        return [dtypes.widen(operands[0])] if is_narrowing(equation) else self._exact_step(equation, operands)

    @cached_property
    def truth(self) -> Arrays:
        """The unrounded outputs of the whole program."""
        step = remembering(self.unrounded_step)
        return self.run(step, self.device.traced.graph, self.device.args, on_results=self.samples.add)

    def _is_whole(self, graph: Graph, args: Arrays) -> bool:
        return graph is self.device.traced.graph and args is self.device.args

    def typical(self, graph: Graph, args: Arrays) -> Iterator[Arrays]:
        """Sums are as inaccurate as they were on this device. It must be the run that `stepwise` saw."""
        noises = (Noise(np.random.default_rng(seed), sign=1) for seed in range(3 * TYPICAL_RUNS))
        return islice(self._noisy_runs(noises, graph, args), TYPICAL_RUNS)

    def strong(self, graph: Graph, args: Arrays, *, is_worst: bool = False) -> Iterator[Arrays]:
        """The same, several times as strong. Any other equation moves by at least its whole bound."""
        kinds = [(seed, False) for seed in range(STRONG_RUNS // 2)]
        # Early, since few outputs need all the runs.
        kinds[1:1] = [(seed, True) for seed in range(FUSED_RUNS // 2)]
        noises = (
            Noise(np.random.default_rng(seed), sign, True, is_worst, inexact=set() if is_fused else None)
            for seed, is_fused in kinds
            for sign in (1, -1)
        )
        # A compiler may also skip the rounding of every conversion.
        yield self.unrounded(graph, args)
        yield from self._noisy_runs(noises, graph, args)

    def worst(self, graph: Graph, args: Arrays) -> Iterator[Arrays]:
        """What any legal device may do, on any arguments."""
        return self.strong(graph, args, is_worst=True)

    def _noisy_runs(self, noises: Iterable[Noise], graph: Graph, args: Arrays) -> Iterator[Arrays]:
        last, doubt = None, None
        for noise in noises:
            try:
                run = self._run(partial(self._noisy_step, noise), graph, args, noise)
            except Unjudged as error:
                # Noise may trip the program's own assertion, as when a time passes the end of its interval.
                doubt = error
                continue
            # A fusion may round a value for one use and not for another, so that x - max(x) is not zero at
            # the maximum. That explains a small error. It does not explain an overflow or a NaN.
            if noise.inexact is None:
                yield (last := run)
            elif last:
                yield list(map(_unless_overflowed, run, last))
        if doubt and not last:
            raise doubt

    def _run(self, step: Step, graph: Graph, args: Arrays, noise: Noise | None = None) -> Arrays:
        step = remembering(step, rounds_each_anew=bool(noise and noise.is_strong))
        return self.run(step, graph, args, other_memory=bool(noise and noise.takes_other_choices))

    def run(self, step: Step, graph: Graph, args: Arrays, **options: Any) -> Arrays:
        self.on_run()
        limits = {loop: 2 * self.trips.get(loop, 50) + 10 for loop in graph.walk() if loop.name == "while"}
        return Interpreter(step, limits, **options).run(graph, args)

    def _on_device(self, equation: Equation, operands: Arrays) -> Arrays:
        try:
            return self.device.step(equation, operands)
        except DeviceFailure as error:
            raise Unjudged(f"{equation.name} fails on the device: {error}") from error

    def _exact_step(self, equation: Equation, operands: Arrays) -> Arrays:
        try:
            oracle, results = oracle_of(equation), self.stepwise.right_results(equation, operands)
        except Unjudged:
            return self._on_device(equation, operands)
        if oracle.align:
            observed = list(map(dtypes.widen, self._on_device(equation, operands)))
            with applying_rule(equation):
                return listed(oracle.align(results, observed))
        return self._filled(equation, operands, results)

    def _filled(self, equation: Equation, operands: Arrays, results: Arrays) -> Arrays:
        if not any(map(_has_open_elements, results)):
            return list(map(np.ma.getdata, results))
        filled = []
        for right, chosen in zip(results, self._on_device(equation, operands), strict=True):
            is_key = bool(right.dtype.names)
            filled.append(chosen if is_key else np.where(np.ma.getmask(right), dtypes.widen(chosen), right))
        return filled

    def _noisy_step(self, noise: Noise, equation: Equation, operands: Arrays) -> Arrays:
        """Results are rounded to their dtype, so ties, overflow and exact sums are as on a device."""
        try:
            oracle = oracle_of(equation)
            if oracle.tolerance is None:
                compute = self._exact_step if self.stepwise.is_at_fault(equation) else self._on_device
                results = compute(equation, [_disturbed(each, noise) for each in operands])
                return [
                    dtypes.cast(x, value.dtype) for x, value in zip(results, equation.outputs, strict=True)
                ]
            results = self.stepwise.right_results(equation, operands)
            filled = self._filled(equation, operands, results)
            may_overflow = noise.takes_other_choices and oracle.noise and len(filled) == 1
            has_floats = any(dtypes.is_inexact(value.dtype) for value in equation.outputs)
            with applying_rule(equation):
                rule_noise = 0
                if oracle.noise and (has_floats or may_overflow):
                    on_device = partial(self.stepwise.noise, is_strong=noise.is_strong)
                    rule_noise = (rules_noise if noise.is_worst else on_device)(equation, operands)
                sizes = list(_error_sizes(equation, oracle, operands, filled, rule_noise, noise))
                if may_overflow:
                    filled = [_overflowed(filled[0], rule_noise)]
        except Unjudged:
            return self._on_device(equation, operands)
        if noise.inexact is not None:
            sizes = _with_fusion(equation, operands, sizes, noise.inexact)
        moved = []
        for right, result, size, value in zip(results, filled, sizes, equation.outputs, strict=True):
            if np.any(size):
                result = np.where(np.isfinite(size) & (size > 0), result + size * noise.draw(result), result)
            if noise.takes_other_choices:
                # A device that keeps float16's subnormals alone does not usually lose them when it fuses.
                flushes = noise.is_worst or value.dtype.itemsize > 2
                result = _other_choice(result, np.ma.getmask(right), value.dtype, flushes=flushes)
            moved.append(dtypes.cast(result, value.dtype))
        return moved


def _with_fusion(equation: Equation, operands: Arrays, sizes: list[Any], inexact: set[Value]) -> list[Any]:
    rounded = [x for x, value in zip(operands, equation.inputs, strict=True) if value in inexact]
    if rounded or any(map(np.any, sizes)):
        inexact.update(equation.outputs)
    if equation.name not in ("add", "sub", "add_any") or not dtypes.is_inexact(equation.outputs[0].dtype):
        return sizes
    ulps = (np.where(x != 0, dtypes.spacing(dtypes.widen(x), x.dtype), 0) for x in rounded)
    return [sizes[0] + sum(GAIN * ulp for ulp in ulps)]


def _overflowed(result: np.ndarray, noise: Any) -> np.ndarray:
    """An infinite noise says that some order of evaluation overflows on the way to a finite result."""
    if not dtypes.is_inexact(result.dtype):
        return result
    return np.where(
        np.isposinf(noise) & np.isfinite(result), np.where(result, result * np.inf, np.nan), result
    )


def _unless_overflowed(result: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    if not dtypes.is_inexact(result.dtype):
        return result
    return np.where(np.isfinite(result) & np.isfinite(otherwise), result, otherwise)


def _has_open_elements(result: np.ndarray) -> bool:
    mask = np.ma.getmask(result)
    return mask is not np.ma.nomask and any(mask.tobytes())


def _disturbed(operand: np.ndarray, noise: Noise) -> np.ndarray:
    if not dtypes.is_inexact(operand.dtype):
        return operand
    size = BACKWARD_ERROR * dtypes.eps(operand.dtype) * (GAIN if noise.is_strong else 1)
    return dtypes.widen(operand) * (1 + size * noise.draw(operand.real))


def _error_sizes(
    equation: Equation, oracle: Oracle, operands: Arrays, results: Arrays, rule_noise: Any, noise: Noise
) -> Iterator[Any]:
    assert oracle.reference and oracle.tolerance is not None
    bounds = oracle.tolerance
    comparators = [bounds] * len(results) if isinstance(bounds, Comparator) else bounds
    for position, (comparator, result) in enumerate(zip(comparators, results, strict=True)):
        dtype, gain = equation.outputs[position].dtype, GAIN if noise.is_strong else 1
        if not dtypes.is_inexact(dtype):
            yield 0
            continue
        if isinstance(comparator, Exact):
            rounds = dtypes.cast(result, dtype) != result
            half_ulp = np.where(rounds, dtypes.spacing(result, dtype) / 2, 0) if rounds.any() else 0
            # A compiler may skip a conversion's rounding, but seldom does so for float8.
            yield gain * half_ulp + (gain / 2 if dtype.itemsize > 1 else 2 * noise.is_worst) * rule_noise
        elif oracle.noise and not noise.is_worst:
            yield gain * rule_noise
        else:
            scales = listed(comparator.scales(oracle.reference, list(map(dtypes.widen, operands))))
            unit = comparator.unit(result, dtype, scales[position if len(scales) > 1 else 0])
            typical = rule_noise if oracle.noise else unit * comparator.tolerance**0.5 / 2
            size = np.maximum(gain * typical, unit * comparator.tolerance) if noise.is_strong else typical
            # A bound's floor is for flushed values, and must not give an exact zero a sign.
            yield np.where((result == 0) & (size < dtypes.tiny(dtype) / dtypes.eps(dtype)), 0, size)


def _other_choice(result: np.ndarray, is_open: Any, dtype: np.dtype, *, flushes: bool) -> np.ndarray:
    """Flushes subnormals, and changes what JAX leaves open."""
    if dtypes.is_inexact(dtype):
        return np.where(is_open, np.nan, np.where(np.abs(result) < flushes * dtypes.tiny(dtype), 0, result))
    return result if dtype.names or not np.any(is_open) else np.where(is_open, result == 0, result)
