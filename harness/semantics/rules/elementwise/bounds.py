"""Makes a rule of an elementwise function and its accuracy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Ulp, Within
from jax_conformance.harness.semantics.rule import Rule, Rules

Function = Callable[..., Any]

# In types of 16 bits or fewer: two ULP from the correctly rounded value.
HALF_ULPS = 2.5


def for_kinds(kinds: str, table: Mapping[str, Rule]) -> Rules:
    return {name: {kinds: rule} for name, rule in table.items()}


def free(values: Any, where: Any) -> Any:
    """Leaves some elements open, besides any that are open already."""
    if not np.any(where):
        return values
    return np.ma.array(values, mask=np.broadcast_to(where, np.shape(values)).copy())


def in_range(values: Any, dtype: str) -> Any:
    """The "fn" types have no infinity, and both NaN and saturation are in use."""
    return free(values, ~(np.abs(np.ma.getdata(values)) <= dtypes.huge(dtype))) if "fn" in dtype else values


def doubles(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """SciPy takes no long doubles."""
    return [np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64) for x in operands]


def extended(x: np.ndarray, dtype: str) -> np.ndarray:
    """In more precision than `dtype` has."""
    return dtypes.extend(x) if dtype in dtypes.NEEDS_X64 else x


def correctly_rounded(function: Function) -> Rule:
    """A sum or product rounded to double and then to a type of under half its digits is correctly rounded."""
    return Rule(lambda *operands, operand_dtypes: in_range(function(*operands), operand_dtypes[0]))


def ulp_bound(
    dtype: str,
    ulps: float,
    *,
    half_ulps: float | None = None,
    scale: Function | None = None,
    signed_zero: bool = True,
) -> Ulp:
    """`scale(*operands)` is the size whose ULP is the unit, where that is larger than the result.

    `half_ulps` replaces HALF_ULPS for a documented sequence of operations, each rounded to 16 bits or fewer.
    """
    weight = 1.0
    if dtypes.bits(dtype) < 32 and half_ulps is None:
        # Cancellation may cost what it costs in float32, and no more.
        ulps, weight = HALF_ULPS, ulps * dtypes.eps("float32") / dtypes.eps(dtype)
    elif dtypes.bits(dtype) < 32:
        ulps = half_ulps or 0
    # An intermediate value may be flushed too, so no unit is below twice the smallest normal value.
    floor = 0.0 if dtype == "float16" else 2 * dtypes.tiny(dtype) / dtypes.eps(dtype)

    def size(*operands: np.ndarray) -> Any:
        return np.fmax(weight * np.abs(scale(*doubles(operands))), floor) if scale else floor

    # The "fnu" types have one zero, or none.
    return Ulp(ulps, signed_zero and "fnu" not in dtype, size)


def approximate(function: Function, ulps: float, *, open_at: Function | None = None, **rest: Any) -> Rule:
    """`open_at(dtype, *operands)` says where JAX promises nothing. The rest is as in `ulp_bound`."""

    def reference(*operands: np.ndarray, operand_dtypes: Sequence[str]) -> Any:
        dtype = operand_dtypes[0]
        wide = [extended(x, dtype) for x in operands]
        values = in_range(function(*wide), dtype)
        return free(values, open_at(dtype, *wide)) if open_at else values

    def bound(operand_dtypes: Sequence[str], accuracy: Any = None) -> Comparator:
        dtype = operand_dtypes[0]
        usual = ulp_bound(dtype, ulps, **rest)
        # An AccuracyMode asks for the usual accuracy or more, and a Tolerance may ask for less.
        if not hasattr(accuracy, "atol"):
            return usual

        def allowed(*operands: np.ndarray) -> Any:
            values = np.nan_to_num(np.ma.getdata(function(*operands)))
            unit = usual.unit(values, np.dtype(dtype), usual.scales(function, operands))
            return max(usual.ulps, accuracy.ulps + 0.5) * unit + accuracy.atol + accuracy.rtol * abs(values)

        return Within(allowed)

    return Rule(reference, bound)
