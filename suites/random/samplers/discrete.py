"""Samplers of whole numbers and truth values."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from scipy import stats

from jax_conformance import Exact, Harness, Measure, Spec, dtypes, grid, harnesses
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.suites.random.samplers._arguments import keyed, sampler_harness, wrap
from jax_conformance.suites.random.samplers._elementwise import (
    LONG,
    LONG_FOR_REJECTION,
    SCALAR_AND_EMPTY,
    SHAPE,
    SMALL_SHAPES,
    Sampler,
    Shape,
    elementwise,
    log_spaced,
)
from jax_conformance.suites.random.samplers._laws import Integers, Table
from jax_conformance.suites.random.samplers._statistics import judge
from jax_conformance.suites.random.samplers._streams import (
    Source,
    places_to_compare,
    rejection_logarithms,
    same_stream,
)


def _bernoulli(source: Source, p: Interval, mode: str | None) -> Interval:
    if mode == "high":
        return source.layer(1).unit() * dtypes.eps(source.dtype) < p - source.unit()
    return source.unit() < p


def _geometric(source: Source, p: Interval) -> Interval:
    u = source.unit()
    return (source.exactly(u.low > 0).choose(u, 1).log() / (-p).log1p()).floor() + 1


def bernoulli_sampler(mode: str | None = None) -> Sampler:
    return Sampler(
        law=stats.bernoulli,
        stream=partial(_bernoulli, mode=mode),
        names=("p",),
        ordinary=[(0.3,), (0.5,), (0.9,)],
        regions={"certain": [(1,)], "rare": [(2e-4,)], "nearly_certain": [(0.996,)], "tiny": [(1e-30,)]},
        ladder=log_spaced(1e-3, 0.1, count=4),
    )


SAMPLERS = {
    "bernoulli": bernoulli_sampler(),
    "rademacher": Sampler(lambda: Table([1, 0, 1], first=-1), Source.sign),
    "geometric": Sampler(
        law=stats.geom,
        stream=_geometric,
        names=("p",),
        ordinary=[(0.25,), (0.75,), (0.02,)],
        regions={"certain": [(1,)], "rare": [(1e-4,)], "tiny": [(2e-8,)]},
        ladder=log_spaced(2e-7, 2e-3, count=4),
    ),
    # These two reject, and which accepted candidate they keep has changed between releases. Each switches
    # algorithm where its mean is 10. With no stream to compare, every value needs an input of its own.
    "poisson": Sampler(
        law=stats.poisson,
        stream=None,
        names=("lam",),
        ordinary=[(3,), (40,), (0.5,), (100,)],
        regions={
            "switch": [(9.99,), (10,), (6.9,), (7,)],
            "rare": [(1e-4,), (1e-30,)],
            "between": [(3e-3,), (0.05,), (18,), (250,)],
            "large": [(1e3,), (1e4,), (5e4,)],
            "huge": [(5e5,), (1e7,), (1e8,), (1e9,)],
        },
        # k log(lam) against lgamma(k + 1).
        logarithms=lambda lam: 2 * lam * math.log(lam) if lam >= 10 else lam,
    ),
    "binomial": Sampler(
        law=stats.binom,
        stream=None,
        names=("n", "p"),
        ordinary=[(10, 0.3), (100, 0.25), (1, 0.5), (60, 0.875)],
        regions={
            "switch": [(20, 0.5), (21, 0.5)],
            "certain": [(10, 1)],
            "rare": [(1e4, 1e-4), (1e9, 3e-9)],
            "between": [(300, 0.1), (1e3, 0.015), (3e3, 0.05)],
            "large": [(1e4, 0.5), (1e3, 0.9), (1e5, 0.01), (1e6, 0.3)],
            "huge": [(1e7, 0.01), (1e8, 0.25), (1e9, 1e-6)],
        },
        logarithms=lambda n, p: rejection_logarithms(n * p * (1 - p)),
    ),
}


@harnesses(
    "bernoulli",
    grid(dtype=["float32"], tier="smoke"),
    grid(dtype=dtypes.FLOAT),
    grid(dtype=["bfloat16", "float32"], mode=["high"]),
    grid(dtype=dtypes.FLOAT, mode=["high"], tier="full"),
    grid(dtype=["float32"], shape=[*SMALL_SHAPES, LONG], tier="full"),
    grid(dtype=["float32"], variant=["vmap", "sharded"], tier="full"),
)
def bernoulli(dtype: str, variant: str, shape: Shape = SHAPE, mode: str | None = None) -> Harness:
    return elementwise("bernoulli", bernoulli_sampler(mode), dtype, variant, shape, out="bool", mode=mode)


@harnesses(
    ["rademacher", "binomial"],
    grid(dtype=["float32"], tier="smoke"),
    grid(primitive=["rademacher"], dtype=["int32", "int64"]),
    grid(primitive=["binomial"], dtype=["bfloat16", "float64"]),
    grid(primitive=["rademacher"], dtype=dtypes.SIGNED, tier="full"),
    grid(dtype=dtypes.FLOAT, tier="full"),
    grid(primitive=["rademacher"], dtype=["float32"], shape=[(), LONG], tier="full"),
    grid(primitive=["binomial"], dtype=["float32"], shape=[(), LONG_FOR_REJECTION], tier="full"),
    grid(dtype=["float32"], variant=["sharded"], tier="full"),
)
def in_own_dtype(primitive: str, dtype: str, variant: str, shape: Shape = SHAPE) -> Harness:
    return elementwise(primitive, SAMPLERS[primitive], dtype, variant, shape)


@harnesses(
    ["geometric", "poisson"],
    grid(dtype=["float32"], tier="smoke"),
    grid(primitive=["geometric"], dtype=dtypes.FLOAT),
    grid(primitive=["geometric"], dtype=["float32"], out=["uint8"]),
    grid(primitive=["poisson"], dtype=["float32"], method=["approximate"]),
    grid(primitive=["poisson"], dtype=["float64"], method=["approximate"], tier="full"),
    grid(dtype=["float32"], out=["int8", "uint32", "int64"], tier="full"),
    grid(primitive=["geometric"], dtype=["float32"], shape=[(), LONG], tier="full"),
    grid(primitive=["poisson"], dtype=["float32"], shape=[(), LONG_FOR_REJECTION], tier="full"),
    grid(dtype=["float32"], variant=["vmap", "sharded"], tier="full"),
)
def counts(
    primitive: str,
    dtype: str,
    variant: str,
    shape: Shape = SHAPE,
    out: str = "int32",
    method: str | None = None,
) -> Harness:
    return elementwise(primitive, SAMPLERS[primitive], dtype, variant, shape, out=out, method=method)


def _ranges(dtype: str) -> dict[str, tuple[int, int]]:
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    ranges = {
        "ordinary": (3, 10),
        "ordinary#2": (0, 100),
        "negative": (-100, -3),
        "power_of_two": (0, 64),
        "single": (5, 6),
        "bottom": (low, low + 3),
        "top": (high - 3, high),
        "thousands": (7, 30_000),
        "million": (0, 10**6),
        "billion": (0, 10**9),
        "most_of_range": (low, low + (high - low) // 3 * 2),
        "whole_range": (low, high),
    }
    return {name: ends for name, ends in ranges.items() if low <= ends[0] and ends[1] <= high}


def check_integers(dtype: str, args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
    key, minval, maxval = args
    low, span = int(minval), int(maxval) - int(minval)
    # Offsets from minval keep their last digits, which a float of a 64-bit draw would lose.
    width = dtypes.bits(dtype)
    offsets = (draws.ravel() - np.array(low, dtype)).view(f"uint{width}")
    yield from judge(offsets, Integers(span), offsets.dtype.name)
    # A bias of the last digits does not show in the distribution function of a wide range.
    if span > 1024:
        for modulus in (7, 64):
            cycles, rest = divmod(span, modulus)
            residues = Table([float(cycles + 1 if r < rest else cycles) for r in range(modulus)])
            yield from judge(offsets % modulus, residues, "uint8", of=f"modulo {modulus}")
    places = places_to_compare(offsets, 2**13)
    expected = Source(key, places, draws.size, dtype).offsets(span % 2 ** max(width, 32), max(width, 32))
    yield same_stream(draws.ravel()[places], expected.astype(dtype) + np.array(low, dtype), places)


@harnesses(
    "randint",
    grid(dtype=["int32"], tier="smoke"),
    grid(dtype=dtypes.INTEGER),
    # Bounds of a wider type can name the end past the dtype's greatest value.
    grid(dtype=["uint8"], bounds=["int32"]),
    grid(dtype=["int32", "uint32"], bounds=["int64"], tier="full"),
    grid(dtype=["int32"], shape=[*SCALAR_AND_EMPTY, LONG], tier="full"),
    grid(dtype=["int32"], variant=["vmap", "sharded"], tier="full"),
)
def randint(dtype: str, shape: Shape = SHAPE, bounds: str | None = None) -> Harness:
    ranges = _ranges(dtype)
    if bounds:
        for name in ("top", "whole_range"):
            low, high = ranges[name]
            ranges[name] = (low, high + 1)
    if shape == LONG:
        ranges = {"thousands": ranges["thousands"]}
    return sampler_harness(
        fn=lambda data, minval, maxval: jax.random.randint(wrap(data), shape, minval, maxval, dtype),
        inputs={name: keyed(*np.array(ends, bounds or dtype)) for name, ends in ranges.items()},
        check=partial(check_integers, dtype),
        returns=Spec(dtype, shape),
    )


@harnesses("poisson", grid(dtype=["float32"]), aspect="overflow")
def count_past_its_type(dtype: str) -> Harness:
    """JAX does not say what such a count becomes. But it must not look like one that was drawn."""
    shape, greatest = (259,), np.iinfo("int32").max

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        yield Exact().measure("count", np.where(draws < 0, greatest, draws), greatest, "int32")

    rates = {"past_the_type": 1e12, "huge": 1e30, "infinite": np.inf}
    return sampler_harness(
        fn=lambda data, lam: jax.random.poisson(wrap(data), lam, shape, "int32"),
        inputs={name: keyed(np.array(lam, dtype)) for name, lam in rates.items()},
        check=check,
        returns=Spec("int32", shape),
    )
