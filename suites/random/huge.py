"""One huge draw: known answers far into it, and no stretch that repeats another or leaves its law."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from scipy import stats

from jax_conformance import Harness, Measure, Spec, at_most, dtypes, grid, harnesses
from jax_conformance.harness.semantics.rules.generators import BACKEND_DEFINED, KEY_WORDS, blocks_at, condense
from jax_conformance.suites._huge import (
    BYTES_31,
    ELEMENTS_24,
    ELEMENTS_26,
    ELEMENTS_31,
    ELEMENTS_32,
    PERIOD,
    laps_past,
    needing,
    places_in,
)
from jax_conformance.suites.random._keys import COUNTER_BASED, DEFAULT, flags, random_words
from jax_conformance.suites.random._quality import repeats
from jax_conformance.suites.random._significance import ALPHA

SAMPLES, WINDOW = 4096, 128
# For each draw, while a generator works on its counters.
WORDS_HELD = 7
OTHERS = [impl for impl in COUNTER_BASED if impl != DEFAULT]


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=[DEFAULT], past=[ELEMENTS_26]),
    grid(dtype=["uint32"], impl=OTHERS, past=[ELEMENTS_26], tier="full"),
    grid(dtype=["uint32"], impl=[DEFAULT], past=[BYTES_31], tier="full"),
    grid(dtype=["uint8"], impl=[DEFAULT], past=[ELEMENTS_31, ELEMENTS_32], x64=[True], tier="full"),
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
        requires=needing(WORDS_HELD, length, "uint32"),
        context=flags(),
    )


# For each sampler: its draw, and the shares of it that are at most some values.
LAWS: dict[str, tuple[Callable[..., jax.Array], dict[float, float]]] = {
    "bits": (random.bits, {2**30 - 1: 1 / 4, 2**31 - 1: 1 / 2}),
    "uniform": (random.uniform, {1 / 4: 1 / 4, 3 / 4: 3 / 4}),
    "normal": (random.normal, {x: stats.norm.cdf(x) for x in (-1, 1 / 2)}),
    "exponential": (random.exponential, {x: stats.expon.cdf(x) for x in (1 / 2, 2)}),
    "randint": (lambda key, shape: random.randint(key, shape, 0, 1000), {249: 1 / 4, 699: 7 / 10}),
}


def draws(primitive: str, dtype: str, past: str, impl: str = DEFAULT) -> Harness:
    (draw, shares), laps = LAWS[primitive], laps_past(past, dtype)
    length = laps * PERIOD
    # A stream that starts again at a power of two repeats the first window in another.
    starts = [0, *(2**power for power in range(16, length.bit_length())), length - WINDOW]

    def fn(data: jax.Array) -> list[jax.Array]:
        x = lax.optimization_barrier(draw(random.wrap_key_data(data, impl=impl), (length,)))
        counts = [(x.reshape(PERIOD, laps) <= dtypes.cast(cut, dtype)).sum(1) for cut in shares]
        return [jnp.stack([x[start : start + WINDOW] for start in starts]), jnp.stack(counts)]

    def judge(args: Any, outputs: Sequence[np.ndarray]) -> Iterator[Measure]:
        windows, counts = outputs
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
        returns=[Spec(dtype, (len(starts), WINDOW)), Spec("int32", (len(shares), PERIOD))],
        requires=needing(WORDS_HELD * (2 if primitive == "randint" else 1), length, "uint32"),
        context=flags(),
    )


FLOATS = ["uniform", "normal", "exponential"]
huge_draws = harnesses(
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
    grid(primitive=["normal"], dtype=["float32"], past=[ELEMENTS_24]),
    grid(primitive=FLOATS, dtype=["float32"], past=[ELEMENTS_26], tier="full"),
    grid(primitive=["normal"], dtype=["float32"], past=[BYTES_31], tier="full"),
    grid(primitive=["randint"], dtype=["int32"], past=[ELEMENTS_26], tier="full"),
    aspect="huge-law",
)(draws)
