"""rbg, unsafe_rbg and rng_bit_generator, whose bits are the backend's own and have only properties."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from jax_conformance import Harness, Measure, Spec, dtypes, grid, harnesses, oracle_for
from jax_conformance.harness.semantics.rules.generators import BACKEND_DEFINED
from jax_conformance.suites.random._keys import (
    Build,
    flags,
    identical,
    key_inputs,
    random_words,
)
from jax_conformance.suites.random._quality import balance, looks_random, moves_past, no_reuse

ALGORITHMS = ["default", "three_fry", "philox"]
UNALIGNED, LARGE = (263, 509), (2053, 1031)
SOURCES = ["seed", "split", "fold_in", "one_word"]
RELATIVES = 512


def generate(algorithm: str, dtype: str, shape: tuple[int, ...], state: jax.Array) -> Any:
    return lax.rng_bit_generator(state, shape, dtype, lax.RandomAlgorithm[f"RNG_{algorithm.upper()}"])


def states(dtype: str = "uint32", few: bool = False) -> dict[str, Build]:
    """Whichever words are the counter, in `near_carry` it overflows from one into the next during a draw."""

    def viewed(build: Build) -> Build:
        return lambda rng: (build(rng)[0].view(dtype),)

    builders = key_inputs(4, few=few) | {"near_carry": lambda rng: (~rng.integers(2, 9, 4, np.uint32),)}
    return {name: viewed(build) for name, build in builders.items()}


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=["rbg"], shape=[UNALIGNED], tier="smoke"),
    grid(dtype=dtypes.UNSIGNED, impl=["rbg"], shape=[UNALIGNED]),
    grid(dtype=["uint32"], impl=["unsafe_rbg"], shape=[LARGE]),
    grid(dtype=["uint32"], impl=BACKEND_DEFINED, shape=[(37, 131)], variant=["eager"]),
    grid(dtype=dtypes.UNSIGNED, impl=BACKEND_DEFINED, shape=[LARGE], tier="full"),
    aspect="quality",
)
def bits(dtype: str, impl: str, shape: tuple[int, ...]) -> Harness:
    return Harness(
        fn=lambda data: random.bits(random.wrap_key_data(data, impl=impl), shape, dtype),
        inputs=key_inputs(4, few=True) | {"zeros": key_inputs(4)["zeros"]},
        check=lambda args, drawn: looks_random(drawn),
        returns=Spec(dtype, shape),
    )


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=["rbg"], source=["one_word"], shape=[(7,)], tier="smoke"),
    grid(dtype=["uint32"], impl=["unsafe_rbg"], source=["split", "fold_in"], shape=[(7,)]),
    grid(dtype=["uint8", "uint32"], impl=["rbg"], source=["seed"], shape=[()]),
    grid(dtype=["uint32"], impl=BACKEND_DEFINED, source=SOURCES, shape=[(7,)], tier="full"),
    grid(dtype=dtypes.UNSIGNED, impl=["rbg"], source=["seed"], shape=[(), (3, 1, 3)], tier="full"),
    aspect="related_keys",
)
def bits_of_related_keys(dtype: str, impl: str, source: str, shape: tuple[int, ...]) -> Harness:
    """Closely related keys give unrelated bits. Over so many keys, even a scalar draw can be judged."""

    def relatives(data: jax.Array) -> jax.Array:
        key, numbers = random.wrap_key_data(data, impl=impl), jnp.arange(RELATIVES, dtype="uint32")
        if source == "seed":
            return jax.vmap(partial(random.key, impl=impl))(data[0] + numbers)
        if source == "split":
            return random.split(key, RELATIVES)
        if source == "fold_in":
            return lax.map(partial(random.fold_in, key), numbers)
        # Only high bits change: a word may be a counter, and near counters rightly share their streams.
        changes = jax.nn.one_hot(numbers % 4, 4, dtype="uint32") * ((numbers[:, None] // 4 + 1) << 24)
        return random.wrap_key_data(data ^ changes, impl=impl)

    def fn(data: jax.Array) -> jax.Array:
        keys = relatives(data)
        # A loop, because under vmap only the first key is used.
        return lax.map(lambda key: random.bits(key, shape, dtype), jnp.concatenate([keys, keys[:1]]))

    def check(args: Any, drawn: np.ndarray) -> Iterator[Measure]:
        yield identical("same-key", drawn[-1], drawn[0])
        yield balance(drawn[:-1])
        yield from looks_random(drawn[:-1].reshape(RELATIVES, -1))

    return Harness(
        fn=fn,
        inputs=key_inputs(4),
        check=check,
        returns=Spec(dtype, (RELATIVES + 1, *shape)),
        context=flags(),
    )


@harnesses("bits", grid(dtype=["uint32"], impl=BACKEND_DEFINED), aspect="first_key")
def bits_under_vmap(impl: str) -> Harness:
    """JAX documents that the batch is one draw from the first key, and the true map is right as well."""
    members, size = 5, 131

    def fn(data: jax.Array) -> tuple[jax.Array, ...]:
        keys, draw = random.wrap_key_data(data, impl=impl), partial(random.bits, dtype="uint32")
        member = partial(draw, shape=(size,))
        return jax.vmap(member)(keys), draw(keys[0], (members, size)), lax.map(member, keys)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        batched, from_first, looped = outputs
        yield identical("vmap", batched, looped if np.array_equal(batched, looped) else from_first)
        yield from no_reuse(batched)

    return Harness(
        fn=fn,
        inputs={"random": lambda rng: (random_words(rng, members, 4),)},
        check=check,
        returns=[Spec("uint32", (members, size))] * 3,
    )


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=BACKEND_DEFINED, keys=["raw"]),
    grid(dtype=["uint32"], impl=BACKEND_DEFINED, keys=["typed"], tier="full"),
    aspect="scan",
)
def carried_through_scan(impl: str, keys: str) -> Harness:
    """A scan from a typed or a raw key gives what the same steps give when written out on a typed one."""
    steps, size = 2, 7

    def step(key: jax.Array, number: Any) -> tuple[jax.Array, jax.Array]:
        key, spare = random.split(key)
        return key, random.bits(random.fold_in(spare, number), (size,), "uint32")

    def fn(data: jax.Array) -> tuple[jax.Array, jax.Array]:
        key, written_out = random.wrap_key_data(data, impl=impl), []
        _, scanned = lax.scan(step, data if keys == "raw" else key, jnp.arange(steps))
        for number in range(steps):
            key, drawn = step(key, number)
            written_out.append(drawn)
        return scanned, jnp.stack(written_out)

    return Harness(
        fn=fn,
        inputs=key_inputs(4),
        check=lambda args, outputs: [identical("scan", *outputs), *no_reuse(outputs[0])],
        returns=[Spec("uint32", (steps, size))] * 2,
        context=flags(raw=impl),
    )


@harnesses(
    "rng_bit_generator",
    grid(dtype=["uint32"], algorithm=["default"], shape=[UNALIGNED], tier="smoke"),
    grid(dtype=["uint32"], algorithm=["three_fry", "philox"], shape=[(37, 131)], tier="smoke"),
    grid(dtype=dtypes.UNSIGNED, algorithm=ALGORITHMS, shape=[(7,)]),
    grid(dtype=["uint32"], algorithm=ALGORITHMS, shape=[(), (8, 16)]),
    grid(dtype=["uint32"], algorithm=["default"], shape=[(7,)], state=["uint64"]),
    grid(dtype=["uint8", "uint32", "uint64"], algorithm=["default"], shape=[(3, 9, 131)]),
    grid(dtype=["uint32"], algorithm=ALGORITHMS, shape=[(7,)], state=["uint64"], tier="full"),
    grid(
        dtype=dtypes.UNSIGNED, algorithm=ALGORITHMS, shape=[(), (3, 1, 3), (37, 131), UNALIGNED], tier="full"
    ),
    grid(dtype=["uint32"], algorithm=ALGORITHMS, shape=[(1031, 1033)], tier="full"),
)
def successive_draws(dtype: str, algorithm: str, shape: tuple[int, ...], state: str = "uint32") -> Harness:
    """Each draw starts from the state that the one before returned."""
    size = math.prod(shape)
    # Enough for histories of 128 bits, and for small shapes enough to judge each element's balance.
    steps = max(1 + 128 // min(dtypes.bits(dtype), 32), min(512, 4096 // size))

    advances: Any = oracle_for("rng_bit_generator", state).check

    def step(before: jax.Array, _: None) -> tuple[jax.Array, Any]:
        after, drawn = generate(algorithm, dtype, shape, before)
        return after, (after, drawn)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        after, draws = outputs
        yield from advances([np.vstack([args[0], after[:-1]])], outputs)
        yield moves_past(draws)
        if size < 16:
            yield balance(draws)
        yield from looks_random(draws)

    return Harness(
        fn=lambda first: lax.scan(step, first, length=steps)[1],
        inputs=states(state, few=size > 4096),
        check=check,
        returns=[Spec(state, (steps, 128 // dtypes.bits(state))), Spec(dtype, (steps, *shape))],
    )


@harnesses(
    "rng_bit_generator",
    grid(dtype=["uint32"], algorithm=ALGORITHMS, shape=[(3, 0)]),
    grid(dtype=["uint32"], algorithm=["default"], shape=[(131,)], variant=["jit", "eager"]),
    aspect="pure",
)
def twice_from_one_state(dtype: str, algorithm: str, shape: tuple[int, ...]) -> Harness:
    """The state is passed twice, so that the compiler cannot merge the two calls."""
    draw = partial(generate, algorithm, dtype, shape)
    return Harness(
        fn=lambda state, copy: (draw(state), draw(copy)),
        inputs={"random": lambda rng: (random_words(rng, 4),) * 2},
        check=lambda args, outputs: map(identical, ["same-state", "same-bits"], *outputs),
        returns=[Spec("uint32", (4,)), Spec(dtype, shape)] * 2,
    )
