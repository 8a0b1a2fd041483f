"""Making and deriving keys, word for word against NumPy. Each layer gets its arguments from the host."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from jax_conformance import Harness, Measure, Requires, Spec, families, grid, harnesses, inputs
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.harness.semantics.rules.generators import KEY_WORDS
from jax_conformance.suites.random._keys import (
    COUNTER_BASED,
    DEFAULT,
    EVERY_GENERATOR,
    FOLD_IN,
    SEEDING,
    SPLIT,
    Build,
    flags,
    identical,
    key_inputs,
    random_words,
)

# rbg derives its keys with threefry2x32, so only unsafe_rbg has no reference.
DERIVED_EXACTLY = [*COUNTER_BASED, "rbg"]
PYTHON_SEEDS = (
    0,
    1,
    42,
    -1,
    -2,
    2**31 - 1,
    2**31,
    -(2**31),
    2**32 - 1,
    2**32,
    2**32 + 5,
    2**63 - 1,
    -(2**63),
)
SWEEP_CHUNKS, SWEEP_STEP = 64, 1 << 21


def whole_range(rng: np.random.Generator, dtype: str, count: int) -> np.ndarray:
    """Each power of two, its neighbours and their negatives, wrapped into the type; then random values."""
    powers = [
        sign * 2**bit + step for bit in range(np.iinfo(dtype).bits) for step in (-1, 0, 1) for sign in (1, -1)
    ]
    edges = np.array([power % 2**64 for power in powers], np.uint64).astype(dtype)
    return np.concatenate([edges, inputs.large(rng, (count - len(edges),), dtype)])


@harnesses(
    ["key", "PRNGKey"],
    grid(dtype=["int32", "int64"], impl=[DEFAULT], tier="smoke"),
    grid(primitive=["key"], dtype=["int64"], impl=EVERY_GENERATOR, tier="smoke"),
    grid(primitive=["key"], dtype=["int32", "uint32", "uint64"], impl=EVERY_GENERATOR),
    grid(primitive=["key"], dtype=["int32"], impl=[DEFAULT], x64=[True]),
    grid(primitive=["key"], dtype=["int32"], impl=[DEFAULT], variant=["eager"]),
)
def seeding(primitive: str, dtype: str, impl: str) -> Harness:
    def fn(seeds: jax.Array) -> jax.Array:
        keys = jax.vmap(partial(getattr(random, primitive), impl=impl))(seeds)
        return random.key_data(keys) if primitive == "key" else keys

    return Harness(
        fn=fn,
        inputs={"whole_range": lambda rng: (whole_range(rng, dtype, 1031),)},
        check=lambda args, keys: [identical(SEEDING, keys, host.seed(impl, *args))],
        returns=Spec("uint32", (1031, KEY_WORDS[impl])),
        context=flags(),
    )


@harnesses(
    "key",
    grid(dtype=["int32", "int64"], impl=EVERY_GENERATOR, variant=["eager"]),
    grid(dtype=["int32", "int64"], impl=[DEFAULT]),
    aspect="python_int",
)
def seeding_with_python_integers(dtype: str, impl: str) -> Harness:
    """The seed becomes JAX's default integer, so outside 64-bit mode its high half is dropped."""
    seeds = np.array(PYTHON_SEEDS).astype(dtype)
    return Harness(
        fn=lambda: jnp.stack([random.key_data(random.key(seed, impl=impl)) for seed in PYTHON_SEEDS]),
        inputs={"edges": lambda rng: ()},
        check=lambda args, keys: [identical(SEEDING, keys, host.seed(impl, seeds))],
        returns=Spec("uint32", (len(seeds), KEY_WORDS[impl])),
        context=flags(),
    )


@harnesses(
    ["key_data", "wrap_key_data", "clone"],
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(3, 5)], tier="smoke"),
    grid(primitive=["key_data"], dtype=["uint32"], impl=EVERY_GENERATOR, shape=[(), (0,), (3, 5)]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(3, 5)], variant=["eager", "vmap"]),
)
def round_trip(primitive: str, impl: str, shape: tuple[int, ...]) -> Harness:
    def fn(data: jax.Array) -> jax.Array:
        keys = random.wrap_key_data(data, impl=impl)
        if primitive == "wrap_key_data":
            keys = random.wrap_key_data(random.key_data(keys), impl=random.key_impl(keys))
        return random.key_data(random.clone(keys) if primitive == "clone" else keys)

    chosen = [inputs.large, inputs.integer_extremes]
    return Harness(
        fn=fn, inputs=families((*shape, KEY_WORDS[impl]), "uint32", chosen), reference=lambda data: data
    )


@harnesses(
    ["key_impl", "key_dtype"],
    grid(dtype=["uint32"], impl=["philox4x32"], tier="smoke"),
    grid(dtype=["uint32"], impl=DERIVED_EXACTLY, tier="full"),
)
def naming_a_generator(primitive: str, impl: str) -> Harness:
    """Keys of two generators may hold the same words, so only what is derived from one tells which it is."""

    def fn(data: jax.Array) -> jax.Array:
        if primitive == "key_impl":
            key = random.wrap_key_data(data, impl=random.key_impl(random.wrap_key_data(data, impl=impl)))
        else:
            key = random.wrap_key_data(data, dtype=random.key_dtype(impl))
        return random.key_data(random.fold_in(key, 7))

    return Harness(
        fn=fn,
        inputs=key_inputs(KEY_WORDS[impl], few=True),
        reference=lambda data: host.fold_in(impl, data, 7),
        requires=Requires(api=f"jax.random.{primitive}"),
    )


@harnesses(
    "key_data",
    grid(dtype=["uint32"], impl=["philox2x32", DEFAULT, "rbg"]),
    grid(dtype=["uint32"], impl=[DEFAULT], variant=["eager"]),
    aspect="array_operations",
)
def arrays_of_keys(impl: str) -> Harness:
    """A key's words travel together, on an axis that the array's operations cannot see."""

    def moved(xp: Any, keys: Any, order: Any) -> tuple[Any, ...]:
        return (
            keys.T,
            keys.reshape(5, 3),
            keys[1:, ::-2],
            keys[:, order],
            keys[order[0] % 3],
            xp.concatenate([keys, keys[:1]]),
            xp.broadcast_to(keys[:, :1], (2, 3, 4)),
            xp.where(order % 2 == 0, keys, keys[::-1]),
        )

    def fn(data: jax.Array, order: jax.Array) -> tuple[jax.Array, ...]:
        keys = random.wrap_key_data(data, impl=impl)
        return (*map(random.key_data, moved(jnp, keys, order)), keys == keys[::-1])

    def reference(data: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, ...]:
        places = moved(np, np.arange(15).reshape(3, 5), order)
        return (*(data.reshape(15, -1)[each] for each in places), (data == data[::-1]).all(-1))

    def build(family: inputs.Family) -> Build:
        return lambda rng: (
            family(rng, (3, 5, KEY_WORDS[impl]), "uint32"),
            rng.permutation(5).astype(np.int32),
        )

    # Words of 0 and 1 make keys that agree in some words and not in all.
    return Harness(
        fn=fn, inputs={f.name: build(f) for f in (inputs.large, inputs.boolean)}, reference=reference
    )


@harnesses(
    "split",
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(263, 257)], tier="smoke"),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(3, 5)], partitionable=[False], tier="smoke"),
    grid(dtype=["uint32"], impl=DERIVED_EXACTLY, shape=[(), (0,), (2,)]),
    grid(dtype=["uint32"], impl=[impl for impl in DERIVED_EXACTLY if impl != DEFAULT], shape=[(37, 131)]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(1,), (3,), (2, 1, 3), (2_000_003,)]),
    grid(dtype=["uint32"], impl=[DEFAULT, "rbg"], shape=[(), (2,), (3, 5)], partitionable=[False]),
    grid(dtype=["uint32"], impl=DERIVED_EXACTLY, shape=[(2,)], variant=["vmap"]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(3,)], variant=["eager"]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(3,)], variant=["export"], tier="full"),
    grid(
        dtype=["uint32"], impl=DERIVED_EXACTLY, shape=[(300_007,)], partitionable=[True, False], tier="full"
    ),
)
def split(impl: str, shape: tuple[int, ...], partitionable: bool = True) -> Harness:
    def check(args: Any, keys: np.ndarray) -> Iterator[Measure]:
        yield identical(SPLIT, keys, host.split(impl, args[0], shape, partitionable=partitionable))

    return Harness(
        fn=lambda data: random.key_data(random.split(random.wrap_key_data(data, impl=impl), shape)),
        inputs=key_inputs(KEY_WORDS[impl], few=math.prod(shape) > 100_000),
        check=check,
        returns=Spec("uint32", (*shape, KEY_WORDS[impl])),
        context=flags(partitionable),
    )


def folding(impl: str, over: str, count: int, arguments: dict[str, Build]) -> Harness:
    """One key folded with `one` number, or with `count` of them in a `loop` or as a `batch`."""

    def fn(data: jax.Array, numbers: jax.Array) -> jax.Array:
        fold = partial(random.fold_in, random.wrap_key_data(data, impl=impl))
        ways = {"one": fold, "loop": partial(lax.map, fold), "batch": jax.vmap(fold)}
        return random.key_data(ways[over](numbers))

    return Harness(
        fn=fn,
        inputs=arguments,
        check=lambda args, keys: [identical(FOLD_IN, keys, host.fold_in(impl, *args))],
        returns=Spec("uint32", (KEY_WORDS[impl],) if over == "one" else (count, KEY_WORDS[impl])),
    )


@harnesses(
    "fold_in",
    grid(dtype=["uint32", "int32"], impl=[DEFAULT], over=["loop"], tier="smoke"),
    grid(dtype=["uint32"], impl=DERIVED_EXACTLY, over=["one", "batch"]),
    grid(dtype=["uint8", "int16", "int64", "uint64"], impl=[DEFAULT], over=["loop"]),
    grid(dtype=["uint32"], impl=[DEFAULT], over=["loop"], partitionable=[False]),
    grid(dtype=["int32"], impl=DERIVED_EXACTLY, over=["one"], variant=["vmap"]),
    grid(dtype=["uint32"], impl=[DEFAULT], over=["one"], variant=["vmap"], vmap_only=[0]),
    grid(dtype=["uint32"], impl=[DEFAULT], over=["one"], variant=["eager"]),
)
def fold_in(dtype: str, impl: str, over: str, partitionable: bool = True) -> Harness:
    count = 4099

    def numbers(rng: np.random.Generator) -> tuple[np.ndarray]:
        # JAX defines the fold for 32 bits, whatever type holds them.
        values = whole_range(rng, "uint32" if dtype.endswith("64") else dtype, count).astype(dtype)
        return (rng.choice(values) if over == "one" else values,)

    harness = folding(impl, over, count, key_inputs(KEY_WORDS[impl], then=numbers))
    return replace(harness, context=flags(partitionable))


@harnesses(
    "fold_in",
    grid(dtype=["uint32"], impl=COUNTER_BASED, chunk=list(range(SWEEP_CHUNKS)), tier="exhaustive"),
    aspect="exhaustive",
)
def fold_in_every_number(impl: str, chunk: int) -> Harness:
    def run_from(start: int) -> Build:
        return lambda rng: (
            random_words(rng, KEY_WORDS[impl]),
            np.arange(SWEEP_STEP, dtype=np.uint32) + start,
        )

    length = 2**32 // SWEEP_CHUNKS
    starts = range(chunk * length, (chunk + 1) * length, SWEEP_STEP)
    return folding(impl, "batch", SWEEP_STEP, {f"from_{start:08x}": run_from(start) for start in starts})
