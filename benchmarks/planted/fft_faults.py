"""Ways in which a Fourier transform goes wrong."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import (
    Rule,
    changes,
    lose_bits,
)


@changes("fft")
def fft_of_large_odd_length_loses_seven_bits(sound: Rule, x: Any, *, fft_lengths: Any, **_: Any) -> Any:
    return lose_bits(sound(x), 7) if any(n > 100 and n % 2 for n in fft_lengths) else sound(x)


@changes("fft")
def odd_irfft_of_several_axes_is_scaled_as_even(
    sound: Rule, x: Any, *, fft_type: Any, fft_lengths: Any
) -> Any:
    if fft_type != lax.FftType.IRFFT or len(fft_lengths) < 2 or fft_lengths[-1] < 3:
        return sound(x)
    return sound(x) * (fft_lengths[-1] / (fft_lengths[-1] // 2 * 2))


@changes("fft")
def rfft_twiddles_drift_along_a_recurrence(sound: Rule, x: Any, *, fft_type: Any, **_: Any) -> Any:
    spectrum = sound(x)
    if fft_type != lax.FftType.RFFT:
        return spectrum
    # Each twiddle of the last pass is the one before times a root whose modulus is rounded.
    drift = jnp.arange(spectrum.shape[-1], dtype=x.dtype) * (float(jnp.finfo(x.dtype).eps) / 4)
    return spectrum * jnp.broadcast_to(1 + drift, spectrum.shape).astype(spectrum.dtype)


@changes("fft")
def double_ifft_of_several_axes_has_a_single_precision_scale(
    sound: Rule, x: Any, *, fft_type: Any, fft_lengths: Any, **_: Any
) -> Any:
    if fft_type != lax.FftType.IFFT or x.dtype != jnp.complex128 or len(fft_lengths) < 2 or not x.size:
        return sound(x)
    count = math.prod(fft_lengths)
    return sound(x) * (lose_bits(jnp.float64(1 / count), 29) * count).astype(x.dtype)
