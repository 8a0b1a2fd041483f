"""What the generators' declarations share: keys as inputs, JAX's flags, and the check of one layer."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jax_conformance import Measure, at_most
from jax_conformance.harness.semantics.rules.generators import GENERATORS, KEY_WORDS

Build = Callable[[np.random.Generator], tuple[Any, ...]]

DEFAULT = "threefry2x32"
COUNTER_BASED = list(GENERATORS)
EVERY_GENERATOR = list(KEY_WORDS)

# Numbered, so that the failing check that sorts first is the first layer that differs.
BLOCK = "layer1-block"
SEEDING = "layer2-seeding"
SPLIT = "layer3-split"
FOLD_IN = "layer4-fold_in"
BITS = "layer5-bits"
SAMPLER = "layer6-sampler"


def random_words(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.integers(0, 1 << 32, shape, np.uint32)


def key_inputs(words: int, *, then: Build = lambda rng: (), few: bool = False) -> dict[str, Build]:
    """Key data, followed by the arguments that `then` builds. `few` is for draws that are slow to judge."""
    keys: dict[str, Callable[[np.random.Generator], Any]] = {
        "random": lambda rng: random_words(rng, words),
        # Every addition carries.
        "ones": lambda rng: np.full(words, 0xFFFFFFFF),
    }
    if not few:
        keys |= {
            "random#2": keys["random"],
            "zeros": lambda rng: np.zeros(words),
            # Where signed and unsigned arithmetic part.
            "top_bit": lambda rng: np.full(words, 0x80000000),
            "small": lambda rng: rng.integers(1, 100, words),
        }

    def with_rest(key: Callable[[np.random.Generator], Any]) -> Build:
        return lambda rng: (key(rng).astype(np.uint32), *then(rng))

    return {name: with_rest(key) for name, key in keys.items()}


def flags(
    partitionable: bool = True, raw: str = DEFAULT, **others: Any
) -> Callable[[Any], AbstractContextManager[None]]:
    """Pins what the user's environment could otherwise change. `raw` is the generator of raw keys."""

    @contextmanager
    def context(backend: Any) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(jax.threefry_partitionable(partitionable))
            stack.enter_context(jax.default_prng_impl(raw))
            stack.enter_context(jax.legacy_prng_key("allow"))
            for name, value in others.items():
                stack.callback(jax.config.update, name, getattr(jax.config, name))
                jax.config.update(name, value)
            yield

    return context


def identical(check: str, observed: Any, expected: Any) -> Measure:
    """Equal in every element. A failure gives the first index that differs, in row-major order."""
    got, right = np.broadcast_arrays(observed, expected)

    def show(value: Any) -> str:
        return f"{value:#0{2 + 2 * value.itemsize}x}" if value.dtype.kind == "u" else str(value)

    return at_most(
        check,
        got != right,
        0,
        lambda i: f"(the first to differ): observed {show(got[i])}, expected {show(right[i])}",
    )


def same_uniform(floats: np.ndarray, bits: np.ndarray) -> Measure:
    """float32 `uniform` is the top 23 bits as a fraction. No step of that rounds."""
    measure = identical(SAMPLER, floats, (bits >> 9) * 2.0**-23)
    return measure if measure.ok else replace(measure, detail=f"stream changed: {measure.detail}")
