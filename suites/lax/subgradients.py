"""Derivatives of operations that choose among their operands, where several are equally good.

JAX documents no choice. But every subgradient of a chosen value is an average of the operands that equal it.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Exact, Harness, Measure, Spec, at_most, dtypes, harnesses, inputs, oracle_for
from jax_conformance.suites.lax._families import distinct
from jax_conformance.suites.lax._grids import Shape, full, standard
from jax_conformance.suites.lax._indexing import PATTERNS, IndexDraw, index_draws
from jax_conformance.suites.lax._judging import reference_of
from jax_conformance.suites.lax._windows import window_geometry, window_params
from jax_conformance.suites.lax.gather_scatter import scatter_options

SHAPE = (4, 6)
# A share is a quotient or two, and a sum of a few.
SHARE_EPS = 16
own_grad, own_grad_full = (partial(tier, variant=["own_grad"]) for tier in (standard, full))


def _jacobians(fn: Callable[..., Any], x: Any, *rest: Any) -> dict[str, Any]:
    """Each with the values of its own pass, which may have made another choice."""

    def twice(x: Any) -> Any:
        return (jnp.ravel(fn(x, *rest)),) * 2

    return {"forward": jax.jacfwd(twice, has_aux=True)(x), "reverse": jax.jacrev(twice, has_aux=True)(x)}


def check_shares(
    mode: str, jacobian: np.ndarray, chosen: np.ndarray, x: np.ndarray, reach: np.ndarray, dtype: str
) -> Iterator[Measure]:
    """`reach[i, j]` says whether output i chooses among operands that include j."""
    may_share = reach & (x == chosen[:, None])
    misplaced = np.abs(jacobian - np.where(may_share, np.maximum(jacobian, 0), 0))
    eps = dtypes.eps(dtype)
    yield at_most(f"shares-{mode}", misplaced / eps, SHARE_EPS, lambda i: f"the share is {jacobian[i]}")
    totals = jacobian.sum(1)
    yield at_most(f"total-{mode}", np.abs(totals - 1) / eps, SHARE_EPS, lambda i: f"they sum to {totals[i]}")


def _choosing(
    fn: Callable[..., Any],
    reference: Callable[..., Any] | None,
    reach: Callable[..., np.ndarray],
    named: dict[str, Any],
    dtype: str,
) -> Harness:
    """The first argument is a vector of all the operands. With no reference, any in reach may be chosen."""

    def check(args: Any, outputs: dict[str, Any]) -> Iterator[Measure]:
        for mode, (jacobian, chosen) in outputs.items():
            if reference:
                yield Exact(signed_zero=False).measure("values", chosen, np.ravel(reference(*args)), dtype)
            yield from check_shares(mode, jacobian, chosen, args[0], reach(*args), dtype)

    rows, columns = reach(*map(dtypes.widen, next(iter(named.values()))(np.random.default_rng(0)))).shape
    return Harness(
        fn=partial(_jacobians, fn),
        inputs=named,
        check=check,
        returns=[Spec(dtype, (rows, columns)), Spec(dtype, (rows,))] * 2,
        deterministic=False,
    )


def _probed(reference: Callable[..., Any], sign: int, x: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    """The reach of a max, or with a negative sign of a min: the outputs that a lone extreme value gets to."""
    return np.stack([np.ravel(reference(sign * lone, *rest)) != 0 for lone in np.eye(x.size)], 1)


@inputs.family("f")
def all_equal(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.full(shape, rng.standard_normal())


TIED = (inputs.with_ties, inputs.boolean, all_equal)
POOL = window_geometry(SHAPE, window=(2, 3), strides=(1, 2), padding="SAME")


def _extreme(primitive: str, op: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function, and the params of its rule."""
    if primitive == "reduce_window":
        start = -np.inf if op == "max" else np.inf
        pool = partial(lax.reduce_window, window_dimensions=POOL.shape, window_strides=POOL.strides)
        return lambda x: pool(x, start, getattr(lax, op), padding="SAME"), window_params(POOL)
    params: dict[str, Any] = {"axis": 1, "reverse": False} if "cum" in primitive else {"axes": (1,)}
    return partial(getattr(lax, primitive), **params), params


@harnesses(
    ["reduce_max", "reduce_min", "cummax", "cummin", "reduce_window"],
    own_grad(primitive=["reduce_max", "reduce_min"]),
    own_grad(primitive=["reduce_window"], op=["max"]),
    own_grad_full(primitive=["cummax", "cummin"]),
    own_grad_full(primitive=["reduce_window"], op=["min"]),
    own_grad_full(primitive=["reduce_max", "cummax"], dtype=["bfloat16", "float64"]),
    aspect="ties",
)
def tied_extremes(primitive: str, dtype: str, op: str = "") -> Harness:
    fn, params = _extreme(primitive, op)
    name = f"{primitive}_{op}" if op else primitive
    rule = reference_of(oracle_for(name, dtype, **params))

    def reference(x: np.ndarray) -> Any:
        return rule(x.reshape(SHAPE))

    reach = partial(_probed, reference, 1 if name.endswith("max") else -1)
    named = inputs.families((math.prod(SHAPE),), dtype, TIED)
    return _choosing(lambda x: fn(x.reshape(SHAPE)), reference, reach, named, dtype)


@harnesses(["sort", "top_k"], own_grad(), aspect="ties")
def tied_ranks(primitive: str, dtype: str) -> Harness:
    size, k = 24, 24 if primitive == "sort" else 9
    return _choosing(
        fn=lax.sort if primitive == "sort" else lambda x: lax.top_k(x, k)[0],
        reference=np.sort if primitive == "sort" else lambda x: -np.sort(-x)[:k],
        reach=lambda x: np.ones((k, size), bool),
        named=inputs.families((size,), dtype, TIED),
        dtype=dtype,
    )


@harnesses(
    ["scatter", "scatter_max", "scatter_min"],
    own_grad(primitive=["scatter", "scatter_max"], pattern=["segments"], mode=["fill"]),
    own_grad_full(pattern=["segments", "elements", "batched"], mode=["clip", "fill"]),
    aspect="ties",
)
def colliding_updates(primitive: str, dtype: str, pattern: str, mode: str) -> Harness:
    """Under `scatter` any of an element's updates may win, and the derivative must be the winner's."""
    at = PATTERNS[pattern](7, 5)
    options, count = scatter_options(at, mode, ""), math.prod(at.operand)
    size, sign = count + math.prod(at.result), -1 if primitive == "scatter_min" else 1

    def joined(scatter: Callable[..., Any], values: Any, indices: Any) -> Any:
        return scatter(values[:count].reshape(at.operand), indices, values[count:].reshape(at.result))

    rule = oracle_for("scatter-max" if sign > 0 else "scatter-min", dtype, "int32", dtype, **options)
    reference = partial(joined, reference_of(rule))

    def reach(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        reached = _probed(reference, sign, values, indices)
        if primitive == "scatter":
            reached[reached[:, count:].any(1), :count] = False
        return reached

    def operands(draw: IndexDraw, rng: Generator) -> tuple[np.ndarray, ...]:
        family = distinct if primitive == "scatter" else inputs.with_ties
        return family(rng, (size,), dtype), draw(rng, at, "int32")

    return _choosing(
        fn=partial(joined, partial(getattr(lax, primitive), **options)),
        reference=None if primitive == "scatter" else reference,
        reach=reach,
        named={name: partial(operands, draw) for name, draw in index_draws(mode, "").items()},
        dtype=dtype,
    )
