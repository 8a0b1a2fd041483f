"""How much of an array is right, and how much its program's dtypes and length let one expect."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jax_conformance.harness.judging.programs.findings import result_of
from jax_conformance.harness.judging.programs.rounding import operand_eps
from jax_conformance.harness.judging.programs.spread import rms, sampled
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.rule import Arrays

# An array is as wrong as all but this share of its elements are, over what a few near zero do to any sum.
FEW, NEAR_ZERO = 0.15, 8
# In eps: what is far too much for one equation, and the equations in which an integration may drift by one.
FAR, DRIFT = 256, 8
# No length explains this error, or in a narrow type the loss of half the digits.
GROSS = 0.01
# What is this many times smaller than its error is taken to be mathematically zero.
NEGLIGIBLE = 1000
# In a result of more than so many arrays, those that are lost must hold this share of its elements.
MANY_ARRAYS, SHARE_OF_TREE = 4, 0.1


def relative_errors(got: np.ndarray, true: np.ndarray) -> np.ndarray:
    """At most 1, and 0 where the true value is zero or has none."""
    errors = np.abs(dtypes.widen(got) - true) / np.abs(true)
    return np.where(np.isfinite(true) & (true != 0), np.fmin(errors, 1), 0).astype(np.float64)


def error_of(got: np.ndarray, true: np.ndarray, floor: float = 0.0) -> float:
    """Relative, overall or in many elements above `floor`. From 1 to 2 if some should have been finite."""
    exists = np.isfinite(true)
    got, true = dtypes.widen(got)[exists], true[exists]
    if (is_lost := ~np.isfinite(got)).any():
        return 1 + float(is_lost.mean())
    if not (distance := np.abs(got - true)).any():
        return 0.0
    size, unit = np.abs(true), max(distance.max(), np.abs(true).max())
    counts = (size > floor) & (NEGLIGIBLE * size > distance)
    shares = sampled(distance[counts] / size[counts])
    in_many = np.quantile(shares, 1 - FEW) / NEAR_ZERO if shares.size else 0
    return float(max(rms(distance / unit) / max(rms(size / unit), 1e-300), in_many))


def right_digits(got: np.ndarray, true: np.ndarray) -> float | None:
    """Decimal ones, overall. None for what is exact in any precision, or has no true value."""
    if not dtypes.is_inexact(got.dtype) or got.shape != true.shape:
        return None
    wide = dtypes.widen(got)
    if not np.isfinite(wide[np.isfinite(true)]).all() or np.isnan(wide).any():
        return 0.0
    if not (size := rms(true)):
        return None
    return round(max(0.0, -math.log10(max(rms(wide - true) / size, dtypes.eps(got.dtype) / 4))), 1)


def coarsest_eps(graph: Graph) -> list[float]:
    """For each output, of all that it is computed from."""
    eps: dict[Value, float] = {}
    for equation in graph.equations:
        own = (each for inner in Graph((), [equation], ()).walk() for each in _eps_in(inner))
        eps |= dict.fromkeys(equation.outputs, max([0.0, *own, *(eps.get(x, 0) for x in equation.inputs)]))
    return [eps.get(value, 0.0) for value in graph.outputs]


def _eps_in(equation: Equation) -> Iterator[float]:
    yield from (dtypes.eps(value.dtype) for value in equation.outputs if dtypes.is_inexact(value.dtype))
    yield operand_eps(equation)


def lost_outputs(
    graph: Graph,
    args: Arrays,
    names: Sequence[str],
    got: Arrays,
    true: Arrays,
    steps: int,
    *,
    only_overall: bool = False,
) -> list[int]:
    """The places of those with far fewer right digits than their dtypes and the program's length explain."""
    growth = FAR * steps**0.25 + steps / DRIFT
    largest = max((rms(dtypes.widen(x)) for x in args if dtypes.is_inexact(x.dtype)), default=1.0)
    lost, trees = list[int](), dict[str, list[int]]()
    for place, (value, eps) in enumerate(zip(graph.outputs, coarsest_eps(graph), strict=True)):
        if not dtypes.is_inexact(value.dtype):
            continue
        trees.setdefault(result_of(names[place]), []).append(place)
        wide, right = dtypes.widen(got[place]), dtypes.widen(true[place])
        # Such as a residual, which is all rounding and no worse for it.
        is_zero = np.isfinite(wide).all() and NEGLIGIBLE * rms(right) < rms(wide) < eps**0.5 * largest
        floor = math.inf if only_overall else dtypes.tiny(value.dtype)
        if not is_zero and error_of(wide, right, floor) > min(growth * eps, max(eps**0.5, GROSS)):
            lost.append(place)

    def matters(place: int) -> bool:
        tree = trees[result_of(names[place])]
        share = sum(got[i].size for i in tree if i in lost) / sum(got[i].size for i in tree)
        return len(tree) <= MANY_ARRAYS or share >= SHARE_OF_TREE or not np.isfinite(got[place]).all()

    return list(filter(matters, lost))
