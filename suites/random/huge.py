"""One huge draw: known answers far into it, and no stretch that repeats another or leaves its law."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from scipy import stats

from jax_conformance import Exact, Harness, Measure, Spec, at_most, dtypes, grid, harnesses, holds
from jax_conformance.harness.semantics.rules.generators import (
    BACKEND_DEFINED,
    KEY_WORDS,
    blocks_at,
    condense,
    fold_in,
    random_bits,
    split,
)
from jax_conformance.suites._huge import (
    BYTES_31,
    ELEMENTS_24,
    ELEMENTS_26,
    ELEMENTS_31,
    ELEMENTS_32,
    MEMBERS_16,
    PERIOD,
    laps_past,
    memberwise,
    needing,
    places_in,
)
from jax_conformance.suites.random._keys import COUNTER_BASED, DEFAULT, SAMPLER, flags, random_words
from jax_conformance.suites.random._quality import repeats
from jax_conformance.suites.random._significance import ALPHA

SAMPLES, WINDOW = 4096, 128
# So many draws never recur by chance, even where each has only 1,000 values.
STRETCH = 8
# At most. A float has 23 random bits, of which a sampler's function may merge a few.
CHANCE_OF_A_TIE = {"bits": 2**-32, "randint": 1 / 999}
# For each draw, while a generator works on its counters.
WORDS_HELD = 7
# Its rounds are no loop, so a compiler holds only the result.
FUSED = "philox2x32"
CDFS = {"uniform": stats.uniform.cdf, "normal": stats.norm.cdf, "exponential": stats.expon.cdf}
# Other cases judge the last digits.
IN_PROBABILITY = 1e-3
OTHERS = [impl for impl in COUNTER_BASED if impl != DEFAULT]


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=[DEFAULT], past=[ELEMENTS_26]),
    grid(dtype=["uint32"], impl=OTHERS, past=[ELEMENTS_26], tier="full"),
    grid(dtype=["uint32"], impl=[DEFAULT], past=[BYTES_31], tier="full"),
    grid(dtype=["uint8"], impl=[DEFAULT, FUSED], past=[ELEMENTS_31, ELEMENTS_32], x64=[True], tier="full"),
    aspect="huge",
)
def known_bits(dtype: str, impl: str, past: str) -> Harness:
    length = laps_past(past, dtype) * PERIOD

    def fn(data: jax.Array, at: jax.Array) -> jax.Array:
        return lax.optimization_barrier(random.bits(random.wrap_key_data(data, impl=impl), (length,), dtype))[
            at
        ]

    return Harness(
        fn,
        {"random": lambda rng: (random_words(rng, KEY_WORDS[impl]), places_in(rng, length, SAMPLES))},
        lambda data, at: condense(blocks_at(impl, data, at), dtypes.bits(dtype)),
        requires=needing(2.5, length, dtype) if impl == FUSED else needing(WORDS_HELD, length, "uint32"),
        context=flags(),
    )


@harnesses(
    list(CDFS),
    grid(primitive=["normal"], dtype=["float32"], past=[ELEMENTS_24]),
    grid(dtype=["float32"], past=[ELEMENTS_26], tier="full"),
    grid(primitive=["normal"], dtype=["float32"], past=[BYTES_31], tier="full"),
    aspect="huge",
)
def known_draws(primitive: str, dtype: str, past: str) -> Harness:
    """Each of these inverts its distribution function at the uniform number of the same place."""
    length = laps_past(past, dtype) * PERIOD

    def fn(data: jax.Array, at: jax.Array) -> jax.Array:
        return lax.optimization_barrier(
            getattr(random, primitive)(random.wrap_key_data(data), (length,), dtype)
        )[at]

    def judge(args: Any, draws: np.ndarray) -> Iterator[Measure]:
        uniform = condense(blocks_at(DEFAULT, *args), 32) / 2**32
        yield at_most(
            SAMPLER,
            np.abs(CDFS[primitive](draws) - uniform),
            IN_PROBABILITY,
            lambda i: f"draw {args[1][i]:,} is {draws[i]}",
        )

    return Harness(
        fn,
        {"random": lambda rng: (random_words(rng, KEY_WORDS[DEFAULT]), places_in(rng, length, SAMPLES))},
        check=judge,
        returns=Spec(dtype, (SAMPLES,)),
        requires=needing(WORDS_HELD, length, dtype),
        context=flags(),
    )


@harnesses(
    ["bits", "split", "fold_in"],
    grid(dtype=["uint32"], impl=[DEFAULT], past=[MEMBERS_16]),
    grid(dtype=["uint32"], impl=COUNTER_BASED, past=[ELEMENTS_24], tier="full"),
    aspect="huge-batch",
)
def batch_of_keys(primitive: str, impl: str, past: str) -> Harness:
    fn, reference = {
        "bits": (lambda key: random.bits(key, (2,)), lambda data: random_bits(impl, data, 32, (2,))),
        "split": (lambda key: random.key_data(random.split(key)), lambda data: split(impl, data, (2,))),
        "fold_in": (lambda key: random.key_data(random.fold_in(key, 7)), lambda data: fold_in(impl, data, 7)),
    }[primitive]
    harness = memberwise(
        lambda data: [jax.vmap(fn)(random.wrap_key_data(data, impl=impl))],
        lambda data: [reference(data)],
        lambda rng: (random_words(rng, PERIOD, KEY_WORDS[impl]),),
        past,
        2 * WORDS_HELD,
        Exact(),
    )
    return replace(harness, context=flags())


# For each sampler: its draw, and the shares of it that are at most some values.
LAWS: dict[str, tuple[Callable[..., jax.Array], dict[float, float]]] = {
    "bits": (random.bits, {2**30 - 1: 1 / 4, 2**31 - 1: 1 / 2}),
    "uniform": (random.uniform, {1 / 4: 1 / 4, 3 / 4: 3 / 4}),
    "normal": (random.normal, {x: stats.norm.cdf(x) for x in (-1, 1 / 2)}),
    "exponential": (random.exponential, {x: stats.expon.cdf(x) for x in (1 / 2, 2)}),
    "randint": (lambda key, shape: random.randint(key, shape, 0, 1000), {249: 1 / 4, 699: 7 / 10}),
}


@harnesses(
    list(LAWS),
    grid(primitive=["bits"], dtype=["uint32"], impl=[BACKEND_DEFINED[0]], past=[ELEMENTS_26]),
    grid(
        primitive=["bits"],
        dtype=["uint32"],
        impl=[*BACKEND_DEFINED, DEFAULT],
        past=[ELEMENTS_26],
        tier="full",
    ),
    grid(primitive=["bits"], dtype=["uint32"], impl=[BACKEND_DEFINED[0]], past=[BYTES_31], tier="full"),
    grid(primitive=list(CDFS), dtype=["float32"], past=[ELEMENTS_26], tier="full"),
    grid(primitive=["randint"], dtype=["int32"], past=[ELEMENTS_26], tier="full"),
    aspect="huge-law",
)
def draws(primitive: str, dtype: str, past: str, impl: str = DEFAULT) -> Harness:
    (draw, shares), laps = LAWS[primitive], laps_past(past, dtype)
    length = laps * PERIOD
    # A stream that starts again at a power of two repeats the first window in another.
    starts = [0, *(2**power for power in range(16, length.bit_length())), length - WINDOW]

    def fn(data: jax.Array) -> list[jax.Array]:
        x = lax.optimization_barrier(draw(random.wrap_key_data(data, impl=impl), (length,)))
        counts = [(x.reshape(PERIOD, laps) <= dtypes.cast(cut, dtype)).sum(1) for cut in shares]
        stretches = [x[place : length - STRETCH + place + 1] for place in range(STRETCH)]
        found = [
            jnp.count_nonzero(reduce(operator.and_, (each == each[end] for each in stretches)))
            for end in (0, -1)
        ]
        return [
            jnp.stack([x[start : start + WINDOW] for start in starts]),
            jnp.stack(counts),
            jnp.stack([*found, jnp.count_nonzero(x[1:] == x[:-1])]),
        ]

    def judge(args: Any, outputs: Sequence[np.ndarray]) -> Iterator[Measure]:
        windows, counts, (*found, alike) = outputs
        words = f"the first and the last {STRETCH} draws occur {found[0]} and {found[1]} times"
        yield holds("period", found == [1, 1], words)
        most = stats.binom(length, CHANCE_OF_A_TIE.get(primitive, 2**-18)).isf(ALPHA)
        yield holds("neighbours", alike <= most, f"{alike:,} draws equal the one before")
        yield repeats("windows", windows.reshape(-1, WINDOW // 8))
        in_windows = [(windows <= cut).sum(1) for cut in shares]
        for check, below, size in (("blocks", counts, laps), ("ends", np.array(in_windows), WINDOW)):
            law = stats.binom(size, np.array([*shares.values()])[:, None])
            outside = np.maximum(
                law.ppf(ALPHA / 2 / below.size) - below, below - law.isf(ALPHA / 2 / below.size)
            )
            yield at_most(
                check, np.maximum(outside, 0), 0, lambda _: "too many or too few draws are below a value"
            )

    return Harness(
        fn,
        {"random": lambda rng: (random_words(rng, KEY_WORDS[impl]),)},
        check=judge,
        returns=[
            Spec(dtype, (len(starts), WINDOW)),
            Spec("int32", (len(shares), PERIOD)),
            Spec("int32", (3,)),
        ],
        requires=needing(WORDS_HELD * (2 if primitive == "randint" else 1), length, "uint32"),
        context=flags(),
    )
