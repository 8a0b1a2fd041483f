"""fft: the four kinds, over the last one to three axes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Residual
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics.rule import Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elements import left_open
from jax_conformance.harness.semantics.rules.sums import magnitude

TRANSFORMS: dict[str, Callable[..., np.ndarray]] = {
    "FFT": np.fft.fftn,
    "IFFT": np.fft.ifftn,
    "RFFT": np.fft.rfftn,
    "IRFFT": np.fft.irfftn,
}


def _axes(lengths: Shape) -> Shape:
    return tuple(range(-len(lengths), 0))


def _stages(lengths: Shape) -> float:
    return math.log2(max(math.prod(lengths), 1))


def _transform(x: np.ndarray, fft_type: Any, lengths: Shape) -> np.ndarray:
    if not (lengths and all(lengths)):
        raise Unjudged("it transforms no elements")
    return TRANSFORMS[fft_type.name](x, s=lengths, axes=_axes(lengths))


def _stays_in_range(x: np.ndarray, dtype: str, lengths: Shape) -> np.ndarray:
    """For each transform: it is finite, and no stage can overflow or be flushed by enough to matter."""
    peak, count = np.abs(x).max(axis=_axes(lengths), keepdims=True, initial=0.0), math.prod(lengths)
    is_large_enough = (peak == 0) | (peak > count * dtypes.tiny(dtype) / dtypes.eps(dtype))
    return np.asarray(is_large_enough & (peak < dtypes.huge(dtype) / (4 * max(count, 1) ** 2)))


def fft(x: np.ndarray, *, operand_dtypes: Sequence[str], fft_type: Any, fft_lengths: Shape) -> np.ndarray:
    precise = dtypes.extend(x) if dtypes.real_of(operand_dtypes[0]) == "float64" else x
    return left_open(
        _transform(precise, fft_type, fft_lengths), ~_stays_in_range(x, operand_dtypes[0], fft_lengths)
    )


def keeps_nan(
    args: Any, result: np.ndarray, *, operand_dtypes: Sequence[str], fft_lengths: Shape
) -> Iterator[Measure]:
    """Which bins a NaN reaches depends on the algorithm, but it cannot vanish.

    It may from an imaginary part, since `irfft` ignores some of those.
    """
    axes, (x,) = _axes(fft_lengths), args
    has_nan = np.isnan(result).any(axis=axes)
    is_lost = np.isnan(x.real if result.dtype.kind == "f" else x).any(axis=axes) & ~has_nan
    is_made = _stays_in_range(x, operand_dtypes[0], fft_lengths).squeeze(axes) & has_nan
    yield holds("nan", ~(is_lost | is_made), "NaN lost or made")


def _bound(*, fft_lengths: Shape) -> Comparator:
    """Each of the log2(n) stages rounds once. A prime length takes three transforms of twice the size."""
    return Residual(4 + 2 * _stages(fft_lengths), axes=_axes(fft_lengths))


def _noise(x: np.ndarray, *, operand_dtypes: Sequence[str], fft_type: Any, fft_lengths: Shape) -> Any:
    """The roundings of the stages are independent, and each is spread over the whole transform."""
    size = magnitude(_transform(x, fft_type, fft_lengths))
    rms = np.sqrt(np.square(dtypes.extend(size)).mean(axis=_axes(fft_lengths), keepdims=True))
    typical = size + math.sqrt(_stages(fft_lengths)) * rms.astype(np.float64)
    return magnitude(dtypes.eps(operand_dtypes[0]) / 2 * typical)


RULES: Rules = {"fft": Rule(fft, _bound, contract=keeps_nan, noise=_noise)}
