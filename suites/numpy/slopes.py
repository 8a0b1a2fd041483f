"""Sweeps of the derivatives of elementwise functions that JAX builds from several primitives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mpmath as mp
import numpy as np

from jax_conformance import Harness, harnesses
from jax_conformance.suites.lax.elementwise._regions import binades, each, signed, uniform
from jax_conformance.suites.scipy._domains import MAGNITUDES, POSITIVE, SYMMETRIC, Regions, of_one
from jax_conformance.suites.scipy._rows import Row, grids_of, harness_of, key_of, only_if

MODERATE, TINY, ANY = uniform(-8, 8), signed(MAGNITUDES["tiny"]), signed(binades(-20, 20))
# Before an exponential overflows, or a wave's phase is lost.
NEAR: Regions = {name: SYMMETRIC[name] for name in ("tiny", "small", "moderate", "round_numbers")}
PAIRS: Regions = {
    "moderate": each(MODERATE, MODERATE),
    "any": each(ANY, ANY),
    "tiny": each(TINY, TINY),
    "round_numbers": ((0, 1, -1, 2, -8),) * 2,
}
POWERS: Regions = {
    "moderate": each(MAGNITUDES["moderate"], MODERATE),
    "tiny": each(MAGNITUDES["moderate"], TINY),
    "round_numbers": ((0.5, 1, 2), (0, 1, -1, 2, 3)),
}


def _logarithm(base: int) -> Callable[[Any], Any]:
    def definition(x: Any) -> Any:
        only_if(x > 0)
        return mp.log(x, base)

    return definition


def _log_of_sum(base: Any) -> Callable[[Any, Any], Any]:
    return lambda x, y: max(x, y) + mp.log1p(mp.power(base, -abs(x - y))) / mp.log(base)


def _times_square(row: Row) -> Row:
    """A rule that is right alone may add a large term to a cotangent, and then take it away again."""
    definition = row.definition
    assert definition
    return replace(row, definition=lambda x: definition(x) * x * x, call=lambda f, x: f(x) * x * x)


WIDE: Regions = NEAR | of_one(large=signed(binades(3, 28)))
FACTORS = {
    "tanh": Row(mp.tanh, WIDE),
    "arctan": Row(mp.atan, WIDE),
    "arcsinh": Row(mp.asinh, WIDE),
    "expm1": Row(mp.expm1, WIDE),
    "sin": Row(mp.sin, NEAR),
}
ROWS = {
    "i0": Row(lambda x: mp.besseli(0, x), NEAR),
    "sinc": Row(mp.sincpi, NEAR),
    "log2": Row(_logarithm(2), POSITIVE),
    "log10": Row(_logarithm(10), POSITIVE),
    "hypot": Row(mp.hypot, PAIRS, wrt=(0, 1)),
    "logaddexp": Row(_log_of_sum(mp.e), PAIRS, wrt=(0, 1)),
    "logaddexp2": Row(_log_of_sum(2), PAIRS, wrt=(0, 1)),
    "float_power": Row(mp.power, POWERS, wrt=(0, 1)),
    **{f"{name}/times_square": _times_square(row) for name, row in FACTORS.items()},
}


@harnesses(
    [key.partition("/")[0] for key in ROWS],
    *grids_of(list(ROWS), variant=["grad"], dtype=["float32", "float64"], tier="full"),
    aspect="derivatives",
)
def swept(primitive: str, dtype: str, form: str = "") -> Harness:
    return harness_of(primitive, ROWS[key_of(primitive, form)], dtype, order=2, library=np)
