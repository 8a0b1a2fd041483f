"""The activations, one row each: values and two derivatives, over every band and around their seams."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import special

from jax_conformance import Exact, Harness, Requires, Spec, Ulp, dtypes, families, grid, harnesses, inputs
from jax_conformance.harness.model.records import Pointwise
from jax_conformance.harness.semantics.composites.pointwise import value_check
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.suites.lax.elementwise import unary
from jax_conformance.suites.lax.elementwise._operations import SWEEP_SIZE, harness_of
from jax_conformance.suites.lax.elementwise._points import Points, fixed_inputs
from jax_conformance.suites.lax.elementwise._regions import (
    BANDS,
    ORDINARY,
    SPECIAL,
    Draw,
    among,
    binades,
    each,
    near,
    signed,
    uniform,
)
from jax_conformance.suites.nn import _formulas as formulas
from jax_conformance.suites.nn._formulas import Triple

SIZE = 515
# A few roundings and one or two functions. A 16-bit type may be computed in.
ULPS, HALF_ULPS = 8, 4
PARAMETER = binades(-3, 3)


@dataclass(frozen=True)
class Activation:
    formula: Callable[..., Triple]
    # Where there is no derivative. JAX documents one for `relu` and `relu6`, which have none here.
    kinks: Sequence[float] = ()
    # Where there is no second derivative, or a formula changes.
    seams: Sequence[float] = ()
    # It only selects, so it does not round.
    is_exact: bool = False
    # The primitive of `jax.lax` that it is, whose rule then judges its values.
    primitive: str | None = None
    # The derivative in the parameter, of x and the parameter.
    in_parameter: Callable[..., Any] | None = None


ACTIVATIONS = {
    "identity": Activation(formulas.identity, is_exact=True),
    "relu": Activation(partial(formulas.clipped, low=0, high=np.inf), seams=[0], is_exact=True),
    "relu6": Activation(partial(formulas.clipped, low=0, high=6), seams=[0, 6], is_exact=True),
    "hard_tanh": Activation(partial(formulas.clipped, low=-1, high=1), kinks=[-1, 1], is_exact=True),
    "leaky_relu": Activation(formulas.leaky_relu, kinks=[0], in_parameter=lambda x, _: np.minimum(x, 0)),
    "hard_sigmoid": Activation(formulas.hard_sigmoid, kinks=[-3, 3]),
    "hard_silu": Activation(formulas.hard_silu, kinks=[-3, 3]),
    "sparse_sigmoid": Activation(formulas.sparse_sigmoid, kinks=[-1, 1]),
    "sparse_plus": Activation(formulas.sparse_plus, seams=[-1, 1]),
    "tanh": Activation(formulas.tanh, primitive="tanh"),
    "sigmoid": Activation(formulas.sigmoid, primitive="logistic"),
    "silu": Activation(formulas.silu),
    "softplus": Activation(formulas.softplus),
    "log_sigmoid": Activation(formulas.log_sigmoid),
    "mish": Activation(formulas.mish),
    "soft_sign": Activation(formulas.soft_sign, seams=[0]),
    "squareplus": Activation(formulas.squareplus, in_parameter=lambda x, b: 0.25 / np.sqrt(x * x + b)),
    "elu": Activation(formulas.elu, seams=[0], in_parameter=lambda x, _: np.expm1(np.minimum(x, 0))),
    "celu": Activation(formulas.celu, seams=[0]),
    "selu": Activation(formulas.selu, kinks=[0]),
    "gelu": Activation(formulas.gelu),
    "log1mexp": Activation(formulas.log1mexp),
}
EXACT_GELU = Activation(formulas.exact_gelu)
ALIASES = {"swish": "silu", "hard_swish": "hard_silu"}
WITH_PARAMETER = ["leaky_relu", "elu", "celu", "squareplus"]

DRAWS: dict[str, Draw] = {
    "typical": uniform(-8, 8),
    **BANDS,
    **{name: unary.LANDMARKS[name] for name in ("near_range_ends", "near_exp_limits", "near_sqrt_limits")},
    # Every function's seams, and the places at which a kernel may switch to an asymptote.
    "near_seams": signed(near([np.log(2), 1, 3, 6, 10, 15, 20])),
    "tails": signed(uniform(8, 110)),
    "round_numbers": lambda rng, size, dtype: np.resize(np.arange(-256, 257) / 8, size),
    "special": among(*SPECIAL),
}


def _regions(other: Draw | None, variant: str) -> Mapping[str, Points]:
    """No derivative exists at a NaN, and a backend may read a subnormal as zero."""
    names = list(DRAWS)
    if "grad" in variant:
        names = [name for name in names if not name.endswith(("nan", "subnormal"))]
    return {name: each(DRAWS[name], other) if other else each(DRAWS[name]) for name in names}


def _is_at(x: np.ndarray, points: Sequence[float], dtype: str) -> Any:
    """Or so close that adding a constant to x may round it there."""
    return (np.abs(x[..., None] - points) <= 2 * dtypes.eps(dtype) * np.abs(points)).any(-1)


def exact_of(name: str, row: Activation, dtype: str) -> Callable[..., Any]:
    """A `Pointwise.exact`."""

    def exact(args: Sequence[np.ndarray], order: int) -> dict[tuple[int, ...], Any]:
        x, *parameter = args
        value, first, second = row.formula(*args)
        # With any alpha but 1, the two slopes of `elu` differ.
        kinks = [0] if name == "elu" and parameter else row.kinks
        partials = {
            (): value,
            (0,): np.where(_is_at(x, kinks, dtype), np.nan, first),
            (0, 0): np.where(_is_at(x, [*kinks, *row.seams], dtype), np.nan, second),
        }
        return partials | {(1,): row.in_parameter(*args)} if parameter and row.in_parameter else partials

    return exact


def _swept(fn: Callable[..., Any], drawn: Any, pointwise: Pointwise, dtype: str, size: int) -> Harness:
    check = value_check(replace(pointwise, ulps=HALF_ULPS if dtype in dtypes.HALF else ULPS), dtype)
    return Harness(fn, drawn, check=check, returns=Spec(dtype, (size,)), pointwise=pointwise)


def _value_and_grad_grids(**axes: Any) -> list[Any]:
    """Values in every type, and derivatives in single and double precision."""
    return [
        grid(dtype=["float32"], variant=["jit", "grad"], **axes),
        grid(dtype=dtypes.FLOAT, tier="full", **axes),
        grid(dtype=["float64"], variant=["grad"], tier="full", **axes),
    ]


@harnesses(
    list(ACTIVATIONS),
    grid(primitive=["relu", "silu"], dtype=["float32"], tier="smoke"),
    *_value_and_grad_grids(),
    *_value_and_grad_grids(primitive=["gelu"], approximate=[False]),
    *_value_and_grad_grids(primitive=WITH_PARAMETER, parameter=[True]),
    grid(dtype=["bfloat16"]),
    grid(primitive=["gelu", "silu", "softplus", "selu"], dtype=["float16", "float64"]),
    grid(primitive=["gelu"], dtype=["bfloat16"], approximate=[False]),
    # Every value of the type.
    grid(dtype=dtypes.HALF, size=[SWEEP_SIZE], tier="full"),
    grid(primitive=list(ALIASES), dtype=["float32"], tier="full"),
    grid(
        primitive=["relu", "gelu", "softplus"],
        dtype=["float32"],
        variant=["eager", "vmap", "export"],
        tier="full",
    ),
)
def activation(
    primitive: str,
    dtype: str,
    variant: str,
    parameter: bool = False,
    approximate: bool = True,
    size: int = SIZE,
) -> Harness:
    """A parameter is an array, with a value for each element."""
    row = ACTIVATIONS[ALIASES.get(primitive, primitive)] if approximate else EXACT_GELU
    options = {} if approximate else {"approximate": False}

    def fn(*args: Any) -> Any:
        return getattr(jax.nn, primitive)(*args, **options)

    if row.primitive and "grad" not in variant:
        return harness_of(
            row.primitive, replace(unary.FUNCTIONS[row.primitive], size=size, size_64=size), dtype, fn=fn
        )
    drawn = fixed_inputs(_regions(PARAMETER if parameter else None, variant), dtype, size, size)
    if row.is_exact and "grad" not in variant:
        return Harness(fn, drawn, lambda x: row.formula(x)[0], Exact(signed_zero=False))
    wrt = (0, 1) if parameter and row.in_parameter else (0,)
    harness = _swept(fn, drawn, Pointwise(exact_of(primitive, row, dtype), wrt=wrt, twice=(0,)), dtype, size)
    return replace(harness, requires=Requires(api=f"jax.nn.{primitive}"))


def exact_glu(args: Sequence[np.ndarray], order: int) -> dict[tuple[int, ...], Any]:
    gate, x = args
    value, first, second = formulas.sigmoid(gate)
    return {(): x * value, (0,): x * first, (0, 0): x * second, (1,): value, (0, 1): first}


@harnesses("glu", *_value_and_grad_grids(), grid(dtype=["bfloat16"]))
def gate(dtype: str, variant: str) -> Harness:
    def fn(gate: Any, x: Any) -> Any:
        return jax.nn.glu(jax.numpy.concatenate([x, gate]))

    drawn = fixed_inputs(_regions(ORDINARY, variant), dtype, SIZE, SIZE)
    return _swept(fn, drawn, Pointwise(exact_glu, wrt=(0, 1)), dtype, SIZE)


@harnesses(
    "glu",
    grid(dtype=["float32"], axis=[0, -2]),
    grid(dtype=["float32"], axis=[1], variant=["sharded"], layout=["xy"]),
    grid(dtype=["float32"], axis=[0, 1, -1], variant=["jit", "vmap", "grad"], tier="full"),
    aspect="halves",
)
def halves(dtype: str, axis: int) -> Harness:
    def reference(x: np.ndarray) -> Any:
        first, second = np.split(x, 2, axis)
        return first * special.expit(second)

    return Harness(
        fn=lambda x: jax.nn.glu(x, axis),
        inputs=families((4, 24, 6), dtype, [inputs.normal]),
        reference=reference,
        # One ULP of the sigmoid can be two of the product.
        tolerance=Ulp(2 * (ULPS + excess("logistic", dtype))),
    )
