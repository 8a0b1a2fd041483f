"""Changes of type and of precision: convert_element_type, bitcast_convert_type and reduce_precision."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.semantics.rule import Rule, Rules
from jax_conformance.harness.semantics.rules.elementwise.bounds import free
from jax_conformance.harness.semantics.rules.elementwise.integers import in_whole_bytes
from jax_conformance.harness.semantics.unspecified import INEXACT_CONVERSION, AsXla

# The host rounds these in one step, and far faster than `rounded`.
_HOST_CASTS = {("float64", "float32"), ("float32", "bfloat16"), ("float32", "float16")}


def rounded(x: np.ndarray, mantissa_bits: int, min_exponent: int) -> np.ndarray:
    """To nearest, ties to even, in one step. No exponent is too large."""
    place = np.maximum(np.frexp(x)[1] - 1, min_exponent) - mantissa_bits
    return np.ldexp(np.rint(np.ldexp(x, -place)), place)


def _holds_every_value(new: str, old: str) -> bool:
    if not dtypes.is_inexact(old):
        return False
    wide, narrow = dtypes.finfo(new), dtypes.finfo(old)
    covers = wide.nmant >= narrow.nmant and wide.maxexp >= narrow.maxexp and wide.minexp <= narrow.minexp
    return new == old or (covers and "fn" not in new)


def _nearest(x: np.ndarray, dtype: str) -> tuple[np.ndarray, Any]:
    """The nearest values of `dtype`, and where a device may give others."""

    def to(values: np.ndarray, name: str) -> np.ndarray:
        return rounded(values, dtypes.finfo(name).nmant, dtypes.finfo(name).minexp)

    right, unsure = to(x, dtype), np.zeros((), bool)
    if dtypes.bits(dtype) < 32:
        # Hardware reaches the narrow types through float32, and the specification does not forbid it.
        unsure = (right != to(to(x, "float32"), dtype)) & np.isfinite(x)
    overflows = np.abs(right) > dtypes.huge(dtype)
    if "fn" in dtype:
        # These have no infinity: both NaN and saturation are in use. Those under 8 bits have no NaN either.
        unsure = unsure | overflows | (np.isnan(x) & (dtypes.finfo(dtype).bits < 8))
    if dtype == "float8_e8m0fnu":
        # It holds only powers of two, and conversions to it round in several ways.
        unsure = unsure | (right != x) | (x <= 0)
    return np.where(overflows, np.copysign(np.inf, right), right).astype(np.float64), unsure


def _to_float(x: np.ndarray, old: str, new: str) -> Any:
    if _holds_every_value(new, old):
        return x
    if (old, new) in _HOST_CASTS:
        right, unsure = dtypes.widen(dtypes.cast(dtypes.cast(x, "float32"), new)), False
    else:
        x = dtypes.extend(x) if old in dtypes.NEEDS_X64 else np.asarray(x, np.float64)
        right, unsure = _nearest(x, new)
    # The comparator must see that a value was subnormal before rounding, when a backend may flush it.
    if (smallest := np.abs(right) == dtypes.tiny(new)).any():
        right = np.where(smallest & (np.abs(x) < dtypes.tiny(new)), x, right).astype(np.float64)
    return free(right, unsure)


def _to_integer(x: np.ndarray, dtype: str) -> Any:
    """Integers wrap. Floats are truncated; NaN and whatever then does not fit are left open."""
    if x.dtype.kind != "f":
        return x.astype(dtype)
    whole, limits = np.trunc(x), ml_dtypes.iinfo(dtype)
    fits = (whole >= limits.min) & (whole < float(limits.max + 1))
    saturated = np.where(x > 0, np.array(limits.max, dtype), np.array(limits.min, dtype))
    values = np.where(fits | np.isnan(x), np.where(fits, whole, 0).astype(dtype), saturated)
    return free(values, ~fits)


def converted(x: np.ndarray, old: str, new: str) -> Any:
    x = in_whole_bytes(x)
    match dtypes.kind(new):
        case "b":
            # JAX drops an imaginary part first, and NumPy does not.
            return free(x.real != 0, (x.real == 0) & (x.imag != 0)) if x.dtype.kind == "c" else x != 0
        case "c":
            # The comparator rounds a float. An integer is rounded here, so that it is rounded once.
            return x.astype(np.result_type(x, np.complex128) if dtypes.is_inexact(old) else new)
        case "f":
            return _to_float(x.real, dtypes.real_of(old), new)
    return _to_integer(x.real, new)


def _convert(x: np.ndarray, *, new_dtype: Any, operand_dtypes: Sequence[str]) -> Any:
    return converted(x, operand_dtypes[0], np.dtype(new_dtype).name)


def _convert_bound(new_dtype: Any, operand_dtypes: Sequence[str]) -> Exact:
    """StableHLO says that a fraction is cut off, and nothing of other values that the new type lacks."""
    old, new = operand_dtypes[0], np.dtype(new_dtype).name
    if new == "bool" or (dtypes.is_inexact(old) and not dtypes.is_inexact(new)):
        return Exact()

    def is_changed(x: np.ndarray) -> Any:
        before = dtypes.extend(in_whole_bytes(x))
        after = dtypes.extend(in_whole_bytes(dtypes.cast(np.ma.getdata(converted(x, old, new)), new)))
        return (after != (before if dtypes.kind(new) == "c" else before.real)) & ~np.isnan(before)

    return AsXla(topic=INEXACT_CONVERSION, is_open=is_changed, reach=1 if dtypes.is_inexact(new) else np.inf)


def _skipped_rounding(x: np.ndarray, *, new_dtype: Any, operand_dtypes: Sequence[str]) -> Any:
    """A compiler may keep the excess precision, so a float that is rounded may be a ULP away."""
    old, new = operand_dtypes[0], np.dtype(new_dtype).name
    if not (dtypes.is_inexact(old) and dtypes.is_inexact(new)) or _holds_every_value(new, old):
        return 0.0
    x = x if dtypes.kind(new) == "c" else x.real
    rounds = np.isfinite(x) & (dtypes.widen(dtypes.cast(x, new)) != x)
    return np.where(rounds, dtypes.spacing(x, new), 0.0)


def _width(dtype: str) -> int:
    return int((ml_dtypes.finfo if dtypes.is_inexact(dtype) else ml_dtypes.iinfo)(dtype).bits)


def _bitcast(x: np.ndarray, *, new_dtype: Any, operand_dtypes: Sequence[str]) -> Any:
    """A narrower type gains a last axis and a wider one consumes it, least significant part first."""
    old, new = operand_dtypes[0], np.dtype(new_dtype).name
    if old == new:
        return x
    before, after, unsigned = _width(old), _width(new), f"uint{dtypes.bits(new)}"
    words = dtypes.cast(x, old).view(f"uint{dtypes.bits(old)}")
    # The host's widening may have changed a NaN's payload.
    unknown = np.isnan(x) if dtypes.is_inexact(old) else np.zeros(x.shape, bool)
    if before > after:
        words = words[..., None] >> np.arange(0, before, after, dtype=words.dtype) & 2**after - 1
        unknown = unknown[..., None]
    elif before < after:
        parts = (words & 2**before - 1).astype(unsigned) << np.arange(0, after, before, dtype=unsigned)
        words, unknown = np.bitwise_or.reduce(parts, axis=-1), unknown.any(axis=-1)
    return free(dtypes.widen(np.asarray(words, unsigned).view(new)), unknown)


def _reduce_precision(
    x: np.ndarray, *, exponent_bits: int, mantissa_bits: int, operand_dtypes: Sequence[str]
) -> Any:
    """StableHLO's steps: round the mantissa, then overflow or flush what the exponent cannot hold."""
    info = dtypes.finfo(operand_dtypes[0])
    value = rounded(x, min(mantissa_bits, info.nmant), info.minexp)
    if exponent_bits < info.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        value = np.where(np.abs(value) >= 2.0 ** (bias + 1), np.copysign(np.inf, value), value)
        value = np.where(np.abs(value) < 2.0 ** (1 - bias), np.copysign(0, value), value)
    # With no mantissa there is no NaN, and neither side of a tie is even.
    return value if mantissa_bits else free(value, np.isnan(x) | (np.abs(np.frexp(x)[0]) == 0.75))


RULES: Rules = {
    "convert_element_type": {"biufc": Rule(_convert, _convert_bound, noise=_skipped_rounding)},
    "bitcast_convert_type": {"biufc": Rule(_bitcast)},
    "reduce_precision": Rule(_reduce_precision),
}
