"""Special functions of several arguments, judged relative to their conditioning."""

from functools import partial

import mpmath
import numpy as np
from numpy.random import Generator
from scipy import special

from jax_conformance import Derivative, Harness, dtypes, grid, harnesses
from jax_conformance.harness.semantics.registry import with_figures
from jax_conformance.harness.semantics.rule import Oracle
from jax_conformance.harness.semantics.rules.elementwise.special import (
    exact_slope_in_a,
    gamma_derivative,
    slope_in_a,
)
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax.elementwise._operations import BASE_SHAPE, Operation, harness_of, oracle_of
from jax_conformance.suites.lax.elementwise._regions import (
    Draw,
    Region,
    among,
    binades,
    each,
    every,
    near,
    signed,
    uniform,
)

Operands = tuple[np.ndarray, ...]

# It is no primitive. Along a fixed quantile, dx/da = -(∂P/∂a) / density.
RANDOM_GAMMA_GRAD = gamma_derivative(
    lambda a, x: -slope_in_a(a, x) * np.exp(special.gammaln(a) + x - (a - 1) * np.log(x)),
    lambda a, x: -exact_slope_in_a(a, x) * mpmath.gamma(a) * mpmath.exp(x) * x ** (1 - a),
)

SIZE = 515
PARAMETERS = {
    "tiny": binades(-60, -10),
    "small": binades(-10, 0),
    "moderate": binades(0, 5),
    "large": binades(5, 10),
    "huge": binades(10, 23.5),
}
BULK = uniform(0.001, 0.999)


def _gamma_bulk(shapes: Draw, rng: Generator, size: int, dtype: str) -> Operands:
    a = shapes(rng, size, dtype)
    return a, special.gammaincinv(a, BULK(rng, size, dtype))


def _gamma_tails(shapes: Draw, octaves: Draw, rng: Generator, size: int, dtype: str) -> Operands:
    a = shapes(rng, size, dtype)
    return a, a * np.exp2(signed(octaves)(rng, size, dtype))


def _beta_bulk(first: Draw, second: Draw, rng: Generator, size: int, dtype: str) -> Operands:
    a, b = first(rng, size, dtype), second(rng, size, dtype)
    return a, b, rng.beta(a, b)


def _beta_symmetric(rng: Generator, size: int, dtype: str) -> Operands:
    a = PARAMETERS["huge"](rng, size, dtype)
    return a, a, np.full(size, 0.5)


def _unit_interval(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Dense towards both ends."""
    return np.asarray(special.expit(signed(binades(-2, 4))(rng, size, dtype)))


GAMMA_BULK: dict[str, Region] = {
    "small": each(PARAMETERS["small"], binades(-12, 3)),
    **{name: partial(_gamma_bulk, PARAMETERS[name]) for name in ("moderate", "large")},
}
GAMMA: dict[str, Region] = {
    **GAMMA_BULK,
    "tiny": each(PARAMETERS["tiny"], binades(-60, 5)),
    "huge": partial(_gamma_bulk, PARAMETERS["huge"]),
    "tails": partial(_gamma_tails, binades(0, 7), uniform(0, 6)),
    "vast": partial(_gamma_tails, binades(24, np.inf), uniform(1, 4)),
    "special": every([0.5, 1, 3, np.nan], [0, 1, np.inf, np.nan]),
    "degenerate": every([0, np.inf], [0, 1, np.inf]),
    "outside": every([-1.5, -1, 2], [-1, 2]),
}
BETA: dict[str, Region] = {
    **{name: each(PARAMETERS[name], PARAMETERS[name], _unit_interval) for name in ("tiny", "small")},
    **{
        name: partial(_beta_bulk, PARAMETERS[name], PARAMETERS[name])
        for name in ("moderate", "large", "huge")
    },
    "symmetric": _beta_symmetric,
    "lopsided": partial(_beta_bulk, binades(-1, 2), binades(8, 20)),
    "tails": each(PARAMETERS["moderate"], PARAMETERS["moderate"], _unit_interval),
    "special": every([0.5, 3, np.nan], [0.5, 3, np.nan], [0, 1, np.nan]),
    "outside": every([-1.5, 2], [-1, 2], [-0.5, 0.5, 1.5]),
}
ZETA: dict[str, Region] = {
    **{name: each(uniform(1.1, 6), draw) for name, draw in PARAMETERS.items()},
    "near_pole": each(lambda rng, size, dtype: 1 + binades(-20, -3)(rng, size, dtype), binades(-3, 5)),
    "high_order": each(binades(2.5, 8), binades(-1, 4)),
    "special": every([1, 2, 3.5, np.nan], [1, 2.5, np.nan]),
    "infinite": every([2, 3.5], [np.inf]),
}
LOW_ORDER = among(1.0, 2, 3, 4)
POLYGAMMA: dict[str, Region] = {
    **{name: each(LOW_ORDER, draw) for name, draw in PARAMETERS.items()},
    "order_zero": each(among(0.0), binades(-10, 20)),
    "high_order": each(among(*np.arange(5.0, 31)), binades(-1, 6)),
    "negative_moderate": each(LOW_ORDER, uniform(-4, 0)),
    "negative_large": each(LOW_ORDER, uniform(-100, -4)),
    "near_poles": each(LOW_ORDER, near([-1.0, -2, -3])),
    "special": every([0, 1, 2, 3], [0, -1, 1, np.nan]),
    "infinite": every([0, 1, 2], [np.inf]),
}


def row(
    typical: Region,
    regions: dict[str, Region],
    *,
    wrt: tuple[int, ...] | None = None,
    size_64: int = SIZE,
) -> Operation:
    return Operation(typical, regions, Derivative(wrt=wrt) if wrt else None, size=SIZE, size_64=size_64)


FEW = uniform(1.5, 3)
BELOW_MEAN = each(FEW, uniform(0.25, 1.25))
FUNCTIONS = {
    **dict.fromkeys(("igamma", "igammac"), row(each(FEW, FEW), GAMMA, wrt=(0, 1))),
    # Their oracle is mpmath in float64.
    **dict.fromkeys(("igamma_grad_a", "random_gamma_grad"), row(BELOW_MEAN, GAMMA_BULK, size_64=35)),
    "betainc": row(each(FEW, FEW, uniform(0.1, 0.9)), BETA, wrt=(2,)),
    "zeta": row(each(FEW, FEW), ZETA),
    "polygamma": row(each(LOW_ORDER, FEW), POLYGAMMA, wrt=(1,)),
}
on_base = partial(grid, dtype=["float32"], shape=[BASE_SHAPE])


@harnesses(
    list(FUNCTIONS),
    grid(dtype=["float32"], tier="smoke"),
    grid(dtype=["float64"]),
    grid(primitive=["igamma", "betainc", "zeta", "polygamma"], dtype=["bfloat16"]),
    grid(primitive=["igammac", "betainc", "zeta", "polygamma"], dtype=["float32"], shape=[(65, 129)]),
    grid(
        primitive=["igamma", "igammac", "betainc", "polygamma"],
        dtype=["float32"],
        shape=[(33,)],
        variant=["grad"],
        tier="full",
    ),
    on_base(primitive=["igamma", "zeta", "polygamma"], broadcast=["outer"], variant=["eager"]),
    # A loop that runs until every element has converged is where batches and shards could interfere.
    on_base(primitive=["betainc"], variant=["vmap", "sharded"]),
    on_base(variant=["eager", "vmap", "sharded", "export"], tier="full"),
    on_base(broadcast=["outer"], variant=["eager"], tier="full"),
    grid(dtype=dtypes.HALF, tier="full"),
    grid(dtype=["float32"], shape=[(), (0, 3), (129,), (65, 129)], tier="full"),
)
def special_function(
    primitive: str, dtype: str, shape: Shape | None = None, broadcast: str | None = None
) -> Harness:
    if primitive == "random_gamma_grad":
        oracle = with_figures(Oracle.of(RANDOM_GAMMA_GRAD, {"operand_dtypes": [dtype]}), primitive, dtype, {})
    else:
        oracle = oracle_of(primitive, dtype)
    return harness_of(primitive, FUNCTIONS[primitive], dtype, shape, broadcast, oracle=oracle)
