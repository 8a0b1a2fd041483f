"""First and second derivatives of elementwise functions, over the regions of their values."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Requires, Spec, dtypes, grid, harnesses, oracle_for
from jax_conformance.harness.model.formats import limits
from jax_conformance.harness.model.records import Pointwise
from jax_conformance.harness.semantics.composites.pointwise import closed_forms
from jax_conformance.harness.semantics.rules.elementwise.bounds import doubles, free
from jax_conformance.harness.semantics.rules.elementwise.complex_plane import join
from jax_conformance.suites.lax.elementwise import arithmetic, complex_plane, unary
from jax_conformance.suites.lax.elementwise._operations import Operation, oracle_of
from jax_conformance.suites.lax.elementwise._points import Points, fixed_inputs
from jax_conformance.suites.lax.elementwise._regions import ANY_NORMAL, ORDINARY, Region, among, each, signed
from jax_conformance.suites.lax.elementwise._slopes import OF_PARTS, SEVERAL, UNARY, Slopes, power
from jax_conformance.suites.scipy import _gamma, _rows, _series

ASPECT = "derivatives"
SIZE = 515
DOUBLE_AND_SINGLE = ("float32", "float64")
# Their arguments are reduced exactly, and their conditioning would excuse any answer at a large one.
PERIODIC = ("sin", "cos", "tan", "sinpi", "cospi", "tanpi")


def _powers_of_two(rng: Generator, size: int, dtype: str) -> np.ndarray:
    return np.exp2(np.floor(rng.uniform(limits(dtype).minexp, limits(dtype).maxexp, size)))


def _equal(draw: Callable[..., np.ndarray]) -> Region:
    return lambda rng, size, dtype: (draw(rng, size, dtype),) * 2


# Formulas change branches at round numbers, and a `where` can spoil the derivative at the very point.
SWITCH_POINTS: dict[str, Points] = {
    "round_numbers": ([*np.arange(-256, 257) / 8, -0.0],),
    "powers_of_two": each(signed(_powers_of_two)),
}
SWITCH_POINTS_OF_TWO: dict[str, Points] = {
    "equal": _equal(ORDINARY),
    "first_zero": each(among(0.0, -0.0), ORDINARY),
    "second_zero": each(ORDINARY, among(0.0, -0.0)),
}
REAL = {
    **unary.FUNCTIONS,
    **arithmetic.FUNCTIONS,
    **dict.fromkeys(("max", "min"), arithmetic.FUNCTIONS["add"]),
    "clamp": Operation(arithmetic.THREE_ORDINARY, {"any": each(*[ANY_NORMAL] * 3)}),
}
SLOPES = UNARY | SEVERAL


def regions_of(operation: Operation) -> dict[str, Points]:
    """No derivative exists at a NaN, and a backend may read a subnormal as zero."""
    kept = {name: r for name, r in operation.regions.items() if not name.endswith(("nan", "subnormal"))}
    return {"typical": operation.typical, **kept}


def _off_the_cuts(value: Callable[..., Any]) -> Callable[..., Any]:
    """On a branch cut the value changes with the sign of a zero part, and there is no derivative."""

    def masked(z: np.ndarray, *rest: np.ndarray) -> Any:
        across = join(*(np.where(part == 0, -part, part) for part in (z.real, z.imag)))
        return free(value(z, *rest), np.ma.filled(value(z, *rest) != value(across, *rest), True))

    return masked


def _value(name: str, dtype: str) -> Callable[..., Any]:
    """It only says where a derivative is demanded, so it need not be sharp."""
    if dtypes.kind(dtype) == "c":
        return _off_the_cuts(oracle_of(name, dtype).reference or np.copy)
    rough: Callable[..., Any] = (
        oracle_of("fmuladd" if name == "fma" else name, "float32").reference or np.copy
    )
    return lambda *args: rough(*doubles(args))


def _harness(
    name: str,
    fn: Callable[..., Any],
    regions: Mapping[str, Points],
    dtype: str,
    result: str,
    pointwise: Pointwise,
) -> Harness:
    return Harness(
        fn=fn,
        inputs=fixed_inputs(regions, dtype, SIZE, SIZE),
        returns=Spec(result),
        requires=Requires(api=f"jax.lax.{name}"),
        pointwise=pointwise,
    )


def _swept(name: str, dtype: str, regions: Mapping[str, Points], slopes: Slopes, **options: Any) -> Harness:
    arity = len(fixed_inputs(regions, dtype, 1, 1)["typical"](None))
    exact = closed_forms(_value(name, dtype), slopes)
    pointwise = Pointwise(exact, wrt=tuple(range(arity)), rounded=() if name in PERIODIC else None)
    return _harness(
        name, lambda *args: getattr(lax, name)(*args, **options), regions, dtype, dtype, pointwise
    )


on_grad = partial(grid, variant=["grad"])


@harnesses(
    list(SLOPES),
    on_grad(dtype=DOUBLE_AND_SINGLE),
    on_grad(primitive=["asinh", "tanh", "pow"], dtype=["float32"], tier="smoke"),
    aspect=ASPECT,
)
def real_function(primitive: str, dtype: str) -> Harness:
    is_binary = primitive in SEVERAL and primitive not in ("clamp", "fma", "fmuladd")
    regions = regions_of(REAL[primitive])
    if primitive in UNARY:
        regions |= SWITCH_POINTS
    elif is_binary:
        regions |= SWITCH_POINTS_OF_TWO
    return _swept(primitive, dtype, regions, SLOPES[primitive])


@harnesses(
    ["tanh", "logistic", "expm1"], on_grad(dtype=DOUBLE_AND_SINGLE), aspect=f"{ASPECT}_at_highest_accuracy"
)
def at_highest_accuracy(primitive: str, dtype: str) -> Harness:
    """These have a second rule, which does not subtract saturated values."""
    regions = regions_of(REAL[primitive]) | SWITCH_POINTS
    return _swept(primitive, dtype, regions, UNARY[primitive], accuracy=lax.AccuracyMode.HIGHEST)


@harnesses(
    [name for name in complex_plane.FUNCTIONS if name in SLOPES and name not in OF_PARTS],
    on_grad(dtype=["complex64"]),
    on_grad(dtype=["complex128"], tier="full"),
    aspect=ASPECT,
)
def holomorphic_function(primitive: str, dtype: str) -> Harness:
    return _swept(primitive, dtype, regions_of(complex_plane.FUNCTIONS[primitive]), SLOPES[primitive])


def _in_parts(region: Any, dtype: str) -> Region:
    def parts(rng: Generator, size: int, _: str) -> tuple[np.ndarray, ...]:
        (z,) = region(rng, size, dtype)
        return z.real, z.imag

    return parts


@harnesses(list(OF_PARTS), on_grad(dtype=dtypes.COMPLEX), aspect=ASPECT)
def function_of_parts(primitive: str, dtype: str) -> Harness:
    regions = {
        name: _in_parts(r, dtype) for name, r in regions_of(complex_plane.FUNCTIONS[primitive]).items()
    }
    value, real = oracle_of(primitive, dtype).reference or np.copy, dtypes.real_of(dtype)
    exact = closed_forms(lambda x, y: value(join(x, y)), OF_PARTS[primitive])
    is_modulus = primitive == "abs"
    pointwise = Pointwise(exact, wrt=(0, 1), twice=None if is_modulus else ())

    def fn(x: Any, y: Any) -> Any:
        return getattr(lax, primitive)(lax.complex(x, y))

    return _harness(primitive, fn, regions, real, real if is_modulus else dtype, pointwise)


@harnesses(
    "integer_pow",
    on_grad(dtype=["float32"], y=[-3, -2, 0, 1, 2, 3, 7]),
    on_grad(dtype=["float64", *dtypes.COMPLEX], y=[-2, 3]),
    aspect=ASPECT,
)
def integer_pow(primitive: str, dtype: str, y: int) -> Harness:
    if dtypes.kind(dtype) == "c":
        regions = regions_of(complex_plane.FUNCTIONS["square"])
    else:
        regions = regions_of(arithmetic.OF_ONE_OPERAND) | SWITCH_POINTS
    exact = closed_forms(oracle_for(primitive, dtype, y=y).reference or np.copy, partial(power, y=y))
    return _harness(primitive, partial(lax.integer_pow, y=y), regions, dtype, dtype, Pointwise(exact))


@harnesses("pow", on_grad(dtype=DOUBLE_AND_SINGLE), aspect=f"{ASPECT}_with_integer_exponent")
def pow_integer_exponent(primitive: str, dtype: str) -> Harness:
    def exponents(rng: Generator, size: int, dtype: str) -> np.ndarray:
        return rng.integers(-6, 7, size)

    regions = {"typical": each(ORDINARY, exponents), "special": each(among(0.0, -0.0, 1, -1), exponents)}
    return _harness(primitive, lax.pow, regions, dtype, dtype, Pointwise(closed_forms(np.power, power)))


# The names that `jax.scipy.special` has for these, whose rows have their definitions and regions.
SPECIAL = {
    "lgamma": "gammaln",
    "digamma": "digamma",
    "polygamma": "polygamma",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "betainc": "betainc",
    "bessel_i0e": "i0e",
    "bessel_i1e": "i1e",
}


@harnesses(list(SPECIAL), on_grad(dtype=DOUBLE_AND_SINGLE), aspect=ASPECT)
def special_function(primitive: str, dtype: str) -> Harness:
    def fn(*args: Any) -> Any:
        return getattr(lax, primitive)(*(arg.astype(dtype) for arg in args))

    name = SPECIAL[primitive]
    return _rows.harness_of(f"special.{name}", (_gamma.ROWS | _series.ROWS)[name], dtype, order=2, fn=fn)
