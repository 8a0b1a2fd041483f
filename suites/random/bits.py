"""The bits of the counter-based generators, from the block function up, against NumPy."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import lax, random
from jax.extend.random import threefry2x32_p, threefry_2x32

from jax_conformance import Harness, Measure, Requires, Spec, dtypes, families, grid, harnesses, holds, inputs
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.harness.semantics.rules.generators import KEY_WORDS
from jax_conformance.suites.random._keys import (
    BITS,
    BLOCK,
    COUNTER_BASED,
    DEFAULT,
    FOLD_IN,
    SEEDING,
    SPLIT,
    flags,
    identical,
    key_inputs,
    random_words,
    same_uniform,
)

UNALIGNED, LARGE = (37, 131), (2053, 1031)
# Scalar, empty, one element, a whole block, an odd count, and a rank with strides to get wrong.
SMALL_SHAPES = [(), (3, 0), (1,), (2,), (7,), (2, 3, 1, 2)]
KERNEL_FLAG = "jax_threefry_gpu_kernel_lowering"


@harnesses(
    "threefry2x32",
    grid(dtype=["uint32"], key_shape=[(4099,)], shape=[(4099,)], tier="smoke"),
    grid(dtype=["uint32"], key_shape=[()], shape=[(), (0,), (7,)]),
    grid(dtype=["uint32"], key_shape=[(37, 1)], shape=[(1, 131)]),
    grid(dtype=["uint32"], key_shape=[()], shape=[(2,)], variant=["eager", "vmap"]),
)
def block_function(key_shape: tuple[int, ...], shape: tuple[int, ...]) -> Harness:
    """The one block function that JAX exposes, and so the one whose counters can be chosen in full."""

    def check(args: Any, words: Any) -> Iterator[Measure]:
        expected = host.block(DEFAULT, np.stack(args[:2], -1), np.stack(args[2:], -1))
        yield identical(BLOCK, np.stack(words, -1), expected)

    chosen = [inputs.large, inputs.integer_extremes, inputs.boolean]
    return Harness(
        fn=threefry2x32_p.bind,
        inputs=families(key_shape, "uint32", chosen, others=[key_shape, shape, shape]),
        check=check,
        returns=[Spec("uint32", np.broadcast_shapes(key_shape, shape))] * 2,
    )


@harnesses(
    "threefry_2x32",
    grid(dtype=["uint32"], shape=[(3, 5)], tier="smoke"),
    grid(dtype=["uint32"], shape=[(), (2,)]),
)
def hash_of_counts(shape: tuple[int, ...]) -> Harness:
    return Harness(
        fn=threefry_2x32,
        inputs=key_inputs(2, then=lambda rng: (random_words(rng, *shape),)),
        check=lambda args, words: [identical(BLOCK, words, host.hash_counts(*args))],
        returns=Spec("uint32", shape),
    )


def judge_bits(impl: str, key_data: np.ndarray, bits: np.ndarray, partitionable: bool) -> Iterator[Measure]:
    """An earlier release's stream is told apart from wrong bits, and is still checked in every element."""
    width = dtypes.bits(bits.dtype)
    measure = identical(
        BITS, bits, host.random_bits(impl, key_data, width, bits.shape, partitionable=partitionable)
    )
    if not measure.ok and width == 64 and host.GENERATORS[impl].block_words == 4:
        earlier = host.earlier_wide_bits(impl, key_data, bits.shape)
        if np.any(bits == earlier):
            yield holds(
                "stream", False, "stream changed: these are the 64-bit values of an earlier JAX release"
            )
            measure = identical(BITS, bits, earlier)
    yield measure


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[LARGE], tier="smoke"),
    grid(dtype=dtypes.UNSIGNED, impl=[DEFAULT], shape=[(9,)], partitionable=[True, False], tier="smoke"),
    grid(dtype=dtypes.UNSIGNED, impl=COUNTER_BASED, shape=[UNALIGNED]),
    grid(dtype=["uint32"], impl=COUNTER_BASED, shape=[*SMALL_SHAPES, LARGE]),
    # The original layout packs narrow elements into words and pairs the words, so width and size interact.
    grid(dtype=dtypes.UNSIGNED, impl=[DEFAULT], shape=[(), (3, 0), (2, 3)], partitionable=[False]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[LARGE], partitionable=[False]),
    grid(dtype=["uint8", "uint64"], impl=[DEFAULT], shape=[UNALIGNED], partitionable=[False]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(9,)], x64=[True]),
    # The flag is threefry2x32's alone.
    grid(dtype=["uint32"], impl=COUNTER_BASED, shape=[(7,)], partitionable=[False]),
    grid(dtype=["uint32"], impl=COUNTER_BASED, shape=[(7,)], variant=["eager", "vmap"]),
    grid(dtype=["uint16"], impl=[DEFAULT], shape=[(3,)], partitionable=[False], variant=["vmap"]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(263, 509)], partitionable=[True, False], variant=["vmap"]),
    grid(dtype=["uint32"], impl=[DEFAULT], shape=[(2,)], variant=["export"]),
    # Past 2²⁴, where a counter that went through float32 stops counting.
    grid(dtype=["uint32"], impl=COUNTER_BASED, shape=[(4099, 4111)], tier="full"),
    grid(dtype=dtypes.UNSIGNED, impl=COUNTER_BASED, shape=[(), LARGE], tier="full"),
)
def bits(dtype: str, impl: str, shape: tuple[int, ...], partitionable: bool = True) -> Harness:
    return _draw_of_bits(dtype, impl, shape, partitionable)


def _draw_of_bits(dtype: str, impl: str, shape: tuple[int, ...], partitionable: bool) -> Harness:
    return Harness(
        fn=lambda data: random.bits(random.wrap_key_data(data, impl=impl), shape, dtype),
        inputs=key_inputs(KEY_WORDS[impl], few=math.prod(shape) > 100_000),
        check=lambda args, drawn: judge_bits(impl, args[0], drawn, partitionable),
        returns=Spec(dtype, shape),
        context=flags(partitionable),
    )


@harnesses(
    "bits",
    grid(dtype=["uint32"], shape=[(), (3, 0), UNALIGNED, LARGE], partitionable=[True, False]),
    aspect="kernel_lowering",
)
def bits_from_the_kernel(dtype: str, shape: tuple[int, ...], partitionable: bool) -> Harness:
    """The flag swaps the compiled rounds for a prebuilt kernel, and does nothing on other platforms."""
    context = flags(partitionable, DEFAULT, **{KERNEL_FLAG: True})
    needs = Requires(feature="gpu", api=f"jax.config.{KERNEL_FLAG}")
    return replace(_draw_of_bits(dtype, DEFAULT, shape, partitionable), context=context, requires=needs)


def first_difference(layers: list[Measure]) -> Iterator[Measure]:
    """The layers up to the first that differs. If all its callers differ, the block function is the cause."""
    callers = [measure for measure in layers if measure.check in (SPLIT, FOLD_IN, BITS)]
    if not any(measure.ok for measure in callers):
        detail = f"split, fold_in and bits all differ, and all call it; bits {callers[-1].detail}"
        yield replace(callers[-1], check=BLOCK, detail=detail)
        return
    for measure in layers:
        yield measure
        if not measure.ok:
            return


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=COUNTER_BASED, keys=["typed"], tier="smoke"),
    grid(dtype=["uint32"], impl=COUNTER_BASED, keys=["raw"]),
    grid(dtype=["uint32"], impl=[DEFAULT], keys=["raw"], partitionable=[False]),
    aspect="layers",
)
def layers(impl: str, keys: str, partitionable: bool = True) -> Harness:
    """Every layer in one program, reporting only the first that differs."""
    words, shape = KEY_WORDS[impl], (263, 257) if keys == "typed" else (3,)

    def fn(data: jax.Array, seed: jax.Array, number: jax.Array) -> tuple[jax.Array, ...]:
        if keys == "raw":
            key, seeded = data, random.PRNGKey(seed)
        else:
            key, seeded = random.wrap_key_data(data, impl=impl), random.key(seed, impl=impl)
        made = [seeded, random.split(key, 5), random.fold_in(key, number)]
        as_data = made if keys == "raw" else map(random.key_data, made)
        return *as_data, random.bits(key, shape, "uint32"), random.uniform(key, shape, "float32")

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        data, seed, number = args
        drawn = host.random_bits(impl, data, 32, shape, partitionable=partitionable)
        expected = {
            SEEDING: host.seed(impl, seed),
            SPLIT: host.split(impl, data, (5,), partitionable=partitionable),
            FOLD_IN: host.fold_in(impl, data, number),
            BITS: drawn,
        }
        below = map(identical, expected, outputs, expected.values())
        return first_difference([*below, same_uniform(outputs[-1], drawn)])

    return Harness(
        fn=fn,
        inputs=key_inputs(words, then=lambda rng: (inputs.large(rng, (), "int32"), random_words(rng))),
        check=check,
        returns=[
            *(Spec("uint32", s) for s in [(words,), (5, words), (words,), shape]),
            Spec("float32", shape),
        ],
        context=flags(partitionable, raw=impl if keys == "raw" else DEFAULT),
    )


@harnesses(
    "split",
    grid(dtype=["uint32"], impl=[DEFAULT, "philox4x32"]),
    grid(dtype=["uint32"], impl=[DEFAULT], partitionable=[False], tier="full"),
    grid(dtype=["uint32"], impl=COUNTER_BASED, variant=["jit", "vmap"], tier="full"),
    aspect="scan",
)
def carried_through_scan(impl: str, partitionable: bool = True) -> Harness:
    """A training loop's use of keys: one in the carry, split at each step, and others stacked as outputs."""
    steps, shape, words = 9, (5,), KEY_WORDS[impl]

    def step(key: jax.Array, number: jax.Array) -> tuple[jax.Array, Any]:
        key, spare = random.split(key)
        folded = random.fold_in(spare, number)
        return key, (spare, folded, random.bits(folded, shape, "uint32"))

    def fn(data: jax.Array, numbers: jax.Array) -> tuple[jax.Array, ...]:
        last, (spares, folded, drawn) = lax.scan(step, random.wrap_key_data(data, impl=impl), numbers)
        return *map(random.key_data, (last, spares, folded)), drawn

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        (key, numbers), (last, spares, folded, drawn), chain = args, outputs, []
        for _ in numbers:
            key, spare = host.split(impl, key, (2,), partitionable=partitionable)
            chain.append(spare)
        yield identical(SPLIT, np.vstack([spares, last]), [*chain, key])
        # From the keys that the device made, so that a fault stays in its own layer.
        yield identical(FOLD_IN, folded, host.fold_in(impl, spares, numbers))
        yield identical(
            BITS, drawn, [host.random_bits(impl, k, 32, shape, partitionable=partitionable) for k in folded]
        )

    return Harness(
        fn=fn,
        inputs=key_inputs(words, then=lambda rng: (random_words(rng, steps),)),
        check=check,
        returns=[Spec("uint32", s) for s in [(words,), (steps, words), (steps, words), (steps, *shape)]],
        context=flags(partitionable),
    )


@harnesses("bits", grid(dtype=["uint32"], impl=COUNTER_BASED), aspect="chained")
def from_seed_to_bits(impl: str) -> Harness:
    """Each layer feeds the next, as in a user's program, so that the compiler can fuse across them."""
    count, shape, words = 8, (3,), KEY_WORDS[impl]

    def fn(seed: jax.Array, number: jax.Array) -> tuple[jax.Array, ...]:
        seeded = random.key(seed, impl=impl)
        folded = random.fold_in(seeded, number)
        keys = random.split(folded, count)
        return *map(random.key_data, (seeded, folded, keys)), random.bits(keys[-1], shape, "uint32")

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        (seed, number), (seeded, folded, keys, drawn) = args, outputs
        yield identical(SEEDING, seeded, host.seed(impl, seed))
        yield identical(FOLD_IN, folded, host.fold_in(impl, seeded, number))
        yield identical(SPLIT, keys, host.split(impl, folded, (count,)))
        yield identical(BITS, drawn, host.random_bits(impl, keys[-1], 32, shape))

    return Harness(
        fn=fn,
        inputs=families((), "int32", [inputs.large, inputs.integer_extremes], others=[()]),
        check=check,
        returns=[Spec("uint32", s) for s in [(words,), (words,), (count, words), shape]],
        context=flags(),
    )
