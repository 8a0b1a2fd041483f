"""Exact derivatives of a function that is defined in mpmath, by differences in as many bits as they need."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import mpmath
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.records import Partial
from jax_conformance.harness.semantics.rules.elementwise.special import to_long_double

Definition = Callable[..., Any]

# How far a step is below an argument's ULP, which may be all that separates the argument from a pole.
STEP_BITS = 20
# For rounding within the definition.
GUARD_BITS = 32
# Enough to see the smallest float64 beside 1, in a second difference. Past this a derivative stays open.
MOST_BITS = 3000


class _Stencil:
    """The function's values around one point, in mpmath's current precision."""

    def __init__(
        self, definition: Definition, point: Sequence[Any], steps: Mapping[int, Any], is_complex: bool
    ):
        self.definition, self.point, self.steps, self.is_complex = definition, point, steps, is_complex
        self.values: dict[tuple[tuple[int, int], ...], Any] = {}

    def at(self, *moves: tuple[int, int]) -> Any:
        """A move is a position and a number of steps. NaN outside the domain."""
        if moves not in self.values:
            args = list(self.point)
            for position, count in moves:
                args[position] += count * self.steps[position]
            try:
                value = mpmath.mpmathify(self.definition(*args))
            except (ValueError, ZeroDivisionError):
                value = mpmath.nan
            if not self.is_complex:
                value = mpmath.nan if value.imag else value.real
            self.values[moves] = value
        return self.values[moves]

    def second_difference(self, i: int, count: int = 1) -> Any:
        return self.at((i, count)) - 2 * self.at() + self.at((i, -count))

    def difference(self, partial: Partial) -> Any:
        if len(partial) < 2:
            return (self.at((partial[0], 1)) - self.at((partial[0], -1))) / 2 if partial else self.at()
        i, j = partial
        if i == j:
            return self.second_difference(i)
        diagonal = self.at((i, 1), (j, 1)) - 2 * self.at() + self.at((i, -1), (j, -1))
        return (diagonal - self.second_difference(i) - self.second_difference(j)) / 2

    def noise(self) -> Any:
        return mpmath.ldexp(max(map(abs, self.values.values())), GUARD_BITS - mpmath.mp.prec)

    def is_smooth(self, i: int) -> bool:
        """Over twice the step, the second difference is four times as large, and at a kink only twice."""
        curvature = abs(self.second_difference(i))
        if not mpmath.isfinite(curvature):
            return False
        is_plain = curvature <= self.noise() + mpmath.ldexp(abs(self.difference((i,))), -8)
        return bool(is_plain or abs(self.second_difference(i, 2)) > 3 * curvature)


def _partials_at(
    definition: Definition, point: Sequence[Any], partials: Sequence[Partial], dtype: str
) -> list[Any]:
    digits, tiny, order = dtypes.finfo(dtype).nmant + 1, dtypes.tiny(dtype), len(partials[-1])
    varied = [partial[0] for partial in partials if len(partial) == 1]
    # At zero the step is so short that the difference's error underflows. Far out, a function may oscillate.
    steps = {i: mpmath.ldexp(min(abs(point[i]), 1) or math.sqrt(tiny), -digits - STEP_BITS) for i in varied}
    # A definition may add its arguments to each other, and to 1.
    spread = max((abs(mpmath.mag(arg)) for arg in point if arg), default=0)
    shortest = min([0, *map(mpmath.mag, steps.values())])
    bits = digits + GUARD_BITS + 16 + spread + order * max(digits + STEP_BITS, -shortest)
    while True:
        # mpmath keeps tables for each precision.
        with mpmath.workprec(math.ceil(bits / 64) * 64):
            stencil = _Stencil(definition, point, steps, dtypes.kind(dtype) == "c")
            if not mpmath.isfinite(stencil.at()) or not all(map(stencil.is_smooth, varied)):
                return [stencil.at()] + [mpmath.nan] * (len(partials) - 1)
            results = []
            for partial in partials:
                difference, volume = stencil.difference(partial), mpmath.fprod(steps[i] for i in partial)
                is_noise = stencil.noise() > max(mpmath.ldexp(abs(difference), -digits - 4), tiny * volume)
                results.append(None if partial and is_noise else difference / volume)
        if None not in results or bits >= MOST_BITS:
            return [mpmath.nan if result is None else result for result in results]
        bits = min(2 * bits, MOST_BITS)


def _to_numpy(value: Any) -> Any:
    def part(x: Any) -> Any:
        return to_long_double(x) if mpmath.isfinite(x) else float(x)

    imaginary = part(value.imag) if value.imag else 0
    return part(value.real) + 1j * imaginary if imaginary else part(value.real)


def by_differences(
    definition: Definition, dtype: str, wrt: Sequence[int], twice: Sequence[int]
) -> Callable[[Sequence[np.ndarray], int], dict[Partial, np.ndarray]]:
    """A `Pointwise.exact`, in which all is NaN where an argument is not finite, or the definition raises.

    Derivatives are NaN unless the function is defined, and has no kink, on both sides in every argument.
    """
    by_order: list[list[Partial]] = [
        [()],
        [(i,) for i in wrt],
        list(itertools.combinations_with_replacement(twice, 2)),
    ]

    @cache
    def at(point: tuple[Any, ...], partials: tuple[Partial, ...]) -> list[Any]:
        if not np.isfinite(point).all():
            return [np.nan] * len(partials)
        return list(
            map(_to_numpy, _partials_at(definition, list(map(mpmath.mpmathify, point)), partials, dtype))
        )

    def exact(args: Sequence[np.ndarray], order: int) -> dict[Partial, np.ndarray]:
        partials = tuple(itertools.chain(*by_order[: order + 1]))
        points = zip(
            *(arg.astype(complex if arg.dtype.kind == "c" else float).tolist() for arg in args), strict=True
        )
        rows = [at(point, partials) for point in points]
        table = np.array(rows, np.clongdouble if dtypes.kind(dtype) == "c" else np.longdouble)
        return dict(zip(partials, table.T, strict=True))

    return exact
