"""fft: the four kinds, over one to three axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, harnesses, inputs, oracle_for
from jax_conformance.suites.lax._families import planted
from jax_conformance.suites.lax._grids import FINE_LADDER, GRADS, Shape, every_variant, full, smoke, standard
from jax_conformance.suites.lax._judging import judged_by

FROM_COMPLEX = ("fft", "ifft", "irfft")
# The batch, and each of the two axes that are transformed.
LAYOUTS = ("y", "_y", "__y")
POWERS_OF_TWO = (1, 2, 4, 64, 1024, 8192, 65536)
COMPOSITES = (6, 15, 360, 1001, 2 * 509, 30000)
PRIMES = (3, 17, 127, 1031, 10007)
PLANES_AND_VOLUMES = (
    (8, 16),
    (7, 9),
    (6, 1),
    (1, 6),
    (67, 130),
    (4, 8, 16),
    (5, 6, 7),
    (7, 3, 10),
    (17, 32, 33),
)


def _of_each_kind(make: Callable[..., Any], double: bool = False, **axes: Any) -> list[Any]:
    """The grid for all four kinds, each with the dtype that it takes."""
    real = "float64" if double else "float32"
    return [
        make(kind=["rfft"], dtype=[real], **axes),
        make(kind=FROM_COMPLEX, dtype=[dtypes.complex_of(real)], **axes),
    ]


@inputs.family("fc")
def impulse(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Its transform is the twiddle factors themselves."""
    return planted(np.zeros(shape), int(rng.integers(2**31)), 1.0)


@inputs.family("fc")
def tone(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    wave = np.exp(2j * np.pi * rng.integers(shape[-1]) * np.arange(shape[-1]) / shape[-1])
    return np.broadcast_to(wave if dtypes.kind(dtype) == "c" else wave.real, shape)


@inputs.family("fc")
def constant(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.full(shape, inputs.nonzero(rng, (), dtype))


@harnesses(
    "fft",
    *_of_each_kind(smoke, lengths=[(1031,), (5, 6, 8)]),
    smoke(kind=["fft"], dtype=["complex64", "complex128"], lengths=[(8192,), (360,)]),
    *_of_each_kind(standard, lengths=[(n,) for n in POWERS_OF_TWO + COMPOSITES + PRIMES]),
    *_of_each_kind(standard, lengths=PLANES_AND_VOLUMES),
    *_of_each_kind(standard, double=True, lengths=[(1024,), (360,), (1031,), (7, 9), (5, 6, 8)]),
    *_of_each_kind(standard, lengths=[(12,)], batch=[(), (0,), (1031,), (2, 1, 3, 2, 2, 2)]),
    *_of_each_kind(standard, lengths=[(9,), (5, 6)], variant=["grad"]),
    *every_variant(LAYOUTS, kind=["rfft"], lengths=[(8, 24)], batch=[(4,)]),
    *every_variant(LAYOUTS, kind=FROM_COMPLEX, dtype=["complex64"], lengths=[(8, 24)], batch=[(4,)]),
    *_of_each_kind(full, lengths=[(n,) for n in FINE_LADDER]),
)
def fft(kind: str, dtype: str, lengths: Shape, variant: str, batch: Shape = (2,)) -> Harness:
    axes = tuple(range(-len(lengths), 0))
    signal = (*batch, *lengths)
    shape = (*signal[:-1], lengths[-1] // 2 + 1) if kind == "irfft" else signal

    def operand(family: inputs.Family, rng: Generator) -> np.ndarray:
        if kind != "irfft":
            return family(rng, shape, dtype)
        return dtypes.cast(np.fft.rfftn(family(rng, signal, "float32").astype(np.float64), axes=axes), dtype)

    def unlike_members(rng: Generator) -> tuple[np.ndarray]:
        scales = 2.0 ** rng.integers(-40, 40, (*batch, *(1 for _ in lengths)))
        return (dtypes.cast(operand(inputs.normal, rng) * scales, dtype),)

    chosen = [inputs.normal] if variant in GRADS else [inputs.normal, inputs.small, impulse, tone, constant]
    named: dict[str, Any] = {f.name: lambda rng, f=f: (operand(f, rng),) for f in chosen}
    if variant not in GRADS:
        named["unlike_members"] = unlike_members
        named["nan_first"] = lambda rng: (planted(operand(inputs.normal, rng), 0, np.nan),)
    if kind == "irfft":
        # As in NumPy, the parts of a spectrum that no real signal could have are ignored.
        named["not_hermitian"] = lambda rng: (inputs.normal(rng, shape, dtype),)
    params: dict[str, Any] = {"fft_type": getattr(lax.FftType, kind.upper()), "fft_lengths": lengths}
    return judged_by(oracle_for("fft", dtype, **params), partial(lax.fft, **params), named)
