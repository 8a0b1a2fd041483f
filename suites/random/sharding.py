"""Random numbers on a mesh are those of one device. The engine checks that replicas agree.

JAX documents that `--xla_tpu_spmd_rng_bit_generator_unsafe=1` gives up that equality.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.sharding import PartitionSpec

from jax_conformance import Harness, Measure, Requires, Spec, dtypes, grid, harnesses
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.harness.semantics.rules.generators import BACKEND_DEFINED, KEY_WORDS
from jax_conformance.suites.random._keys import (
    BITS,
    COUNTER_BASED,
    DEFAULT,
    EVERY_GENERATOR,
    FOLD_IN,
    SPLIT,
    flags,
    identical,
    key_inputs,
    random_words,
    same_uniform,
)
from jax_conformance.suites.random._mesh import alone, folded_shards, mesh_shape, shard_by_shard, shard_of
from jax_conformance.suites.random._quality import no_reuse

# Replicated; either mesh axis along either array axis; both at once, either way round.
LAYOUTS = ["__", "x_", "_x", "y_", "_y", "xy", "yx"]
# Most layouts give shards an odd side, which cuts through a block of two or four words.
SHAPE = (4, 12)
WIDE = (36, 524)
sharded = partial(grid, variant=["sharded"])


def against_one_device(fn: Callable[..., Any], returns: list[Spec], partitionable: bool = True) -> Harness:
    """For `fn` of four words with no reference. Nothing repeats in its last output, so shards differ."""

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        on_mesh, on_one = outputs
        yield from map(partial(identical, "single-device"), on_mesh, on_one)
        yield from no_reuse(on_mesh[-1])

    return Harness(
        fn=lambda data: (fn(data), alone(fn)(data)),
        inputs=key_inputs(4),
        check=check,
        returns=[returns, returns],
        context=flags(partitionable),
    )


def drawing(
    impl: str,
    dtype: str,
    shape: tuple[int, ...],
    draw: Callable[[jax.Array], jax.Array],
    partitionable: bool = True,
) -> Harness:
    """`draw(key)` gives bits of an unsigned `dtype`, or uniform floats."""

    def fn(data: jax.Array) -> list[jax.Array]:
        return [draw(random.wrap_key_data(data, impl=impl))]

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        bits = host.random_bits(impl, args[0], dtypes.bits(dtype), shape, partitionable=partitionable)
        yield same_uniform(outputs[0], bits) if dtype == "float32" else identical(BITS, outputs[0], bits)

    if impl in BACKEND_DEFINED:
        return against_one_device(fn, [Spec(dtype, shape)])
    return Harness(
        fn=fn,
        inputs=key_inputs(KEY_WORDS[impl]),
        check=check,
        returns=[Spec(dtype, shape)],
        context=flags(partitionable),
    )


@harnesses(
    "bits",
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["xy"], shape=[WIDE], tier="smoke"),
    sharded(dtype=["uint32"], impl=["rbg"], layout=["xy"], shape=[SHAPE], tier="smoke"),
    sharded(dtype=["uint32"], impl=[DEFAULT, "philox4x32", "rbg"], layout=LAYOUTS, shape=[SHAPE]),
    sharded(dtype=["uint32"], impl=EVERY_GENERATOR, layout=["__", "yx"], shape=[SHAPE]),
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["y_", "xy"], shape=[SHAPE], partitionable=[False]),
    sharded(dtype=["uint8", "uint64"], impl=[DEFAULT, "rbg"], layout=["yx"], shape=[SHAPE]),
    sharded(dtype=["uint32"], impl=EVERY_GENERATOR, layout=LAYOUTS, shape=[WIDE], tier="full"),
    sharded(
        dtype=["uint32"], impl=[DEFAULT], layout=LAYOUTS, shape=[WIDE], partitionable=[False], tier="full"
    ),
    aspect="mesh",
)
def bits(dtype: str, impl: str, shape: tuple[int, ...], partitionable: bool = True) -> Harness:
    return drawing(impl, dtype, shape, partial(random.bits, shape=shape, dtype=dtype), partitionable)


@harnesses(
    "uniform",
    sharded(dtype=["float32"], impl=COUNTER_BASED, layout=["xy"]),
    aspect="mesh",
)
def uniform(dtype: str, impl: str) -> Harness:
    return drawing(impl, dtype, SHAPE, partial(random.uniform, shape=SHAPE, dtype=dtype))


@harnesses(
    "bits",
    sharded(dtype=["uint32"], impl=[DEFAULT, "philox4x32", "rbg"], layout=["__"]),
    aspect="uneven_shards",
)
def bits_in_uneven_shards(dtype: str, impl: str) -> Harness:
    """Inside a program an axis need not divide, and the padding must not be counted."""
    shape = (3, 7)

    def draw(key: jax.Array) -> jax.Array:
        drawn = random.bits(key, shape, dtype)
        on_one_device = bool(jax.sharding.get_abstract_mesh().manual_axes)
        return drawn if on_one_device else lax.with_sharding_constraint(drawn, PartitionSpec("x", "y"))

    return drawing(impl, dtype, shape, draw)


@harnesses(
    "bits",
    sharded(dtype=["uint32"], impl=COUNTER_BASED, layout=["xy"]),
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["_y", "yx"]),
    aspect="out_sharding",
)
def bits_with_explicit_sharding(dtype: str, impl: str, layout: str) -> Harness:
    """On explicit mesh axes JAX itself, and not the partitioner, lays out the counters."""
    spec = PartitionSpec(*(None if axis == "_" else axis for axis in layout))

    def draw(key: jax.Array) -> jax.Array:
        explicit = partial(random.bits, shape=SHAPE, dtype=dtype, out_sharding=spec)
        return jax.sharding.explicit_axes(explicit, in_sharding=(PartitionSpec(),))(key)

    return replace(drawing(impl, dtype, SHAPE, draw), requires=Requires(api="jax.sharding.explicit_axes"))


@harnesses(
    "bits",
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["xy"], tier="smoke"),
    sharded(dtype=["uint32"], impl=EVERY_GENERATOR, layout=["xy"]),
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["xy"], partitionable=[False]),
    aspect="shard_map",
)
def bits_under_shard_map(impl: str, partitionable: bool = True) -> Harness:
    """A key folded with a shard's coordinates gives it what one device computes from that key."""
    if impl not in BACKEND_DEFINED:
        return folded_shards(impl, SHAPE, partial(shard_by_shard, impl), partitionable)

    def in_turn(data: jax.Array) -> jax.Array:
        rows, columns = mesh_shape()
        shards = lax.map(
            lambda n: shard_of(impl, SHAPE, data, *divmod(n, columns)), jnp.arange(rows * columns)
        )
        return jnp.block([[shards[x * columns + y] for y in range(columns)] for x in range(rows)])

    return Harness(
        fn=lambda data: (shard_by_shard(impl, SHAPE, data), alone(in_turn)(data)),
        inputs=key_inputs(4),
        check=lambda args, outputs: [identical("single-device", *outputs), *no_reuse(outputs[0])],
        returns=[Spec("uint32", SHAPE)] * 2,
        context=flags(),
    )


@harnesses(
    "split",
    sharded(dtype=["uint32"], impl=[DEFAULT, "philox4x32", "unsafe_rbg"], layout=["__", "xy"]),
    sharded(dtype=["uint32"], impl=EVERY_GENERATOR, layout=["__", "xy"], tier="full"),
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["xy"], partitionable=[False]),
    aspect="mesh",
)
def derivation(impl: str, partitionable: bool = True) -> Harness:
    """A replicated key is folded, and split into keys that are replicated or spread over the mesh."""
    shape, number = (2, 4), 0x9E3779B9
    returns = [Spec("uint32", (KEY_WORDS[impl],)), Spec("uint32", (*shape, KEY_WORDS[impl]))]

    def fn(data: jax.Array) -> list[jax.Array]:
        folded = random.fold_in(random.wrap_key_data(data, impl=impl), np.uint32(number))
        return [random.key_data(folded), random.key_data(random.split(folded, shape))]

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        folded, keys = outputs
        yield identical(FOLD_IN, folded, host.fold_in(impl, args[0], number))
        yield identical(SPLIT, keys, host.split(impl, folded, shape, partitionable=partitionable))

    if impl == "unsafe_rbg":
        return against_one_device(fn, returns)
    return Harness(
        fn=fn, inputs=key_inputs(KEY_WORDS[impl]), check=check, returns=returns, context=flags(partitionable)
    )


@harnesses(
    "bits",
    sharded(dtype=["uint32"], impl=COUNTER_BASED, layout=["y_"]),
    sharded(dtype=["uint32"], impl=[DEFAULT], layout=["xy"]),
    aspect="sharded_keys",
)
def bits_of_sharded_keys(impl: str) -> Harness:
    """One key for each row, the keys themselves being spread over the mesh."""
    rows, size = 4, 4

    def check(args: Any, drawn: np.ndarray) -> Iterator[Measure]:
        yield identical(BITS, drawn, [host.random_bits(impl, key, 32, (size,)) for key in args[0]])

    return Harness(
        fn=jax.vmap(lambda data: random.bits(random.wrap_key_data(data, impl=impl), (size,), "uint32")),
        inputs={"random": lambda rng: (random_words(rng, rows, KEY_WORDS[impl]),)},
        check=check,
        returns=Spec("uint32", (rows, size)),
        context=flags(),
    )


@harnesses(
    "rng_bit_generator",
    sharded(dtype=["uint32"], algorithm=["default", "three_fry", "philox"], layout=["__", "xy"]),
    aspect="mesh",
)
def state_advance(dtype: str, algorithm: str) -> Harness:
    """The state moves as far on a mesh as on one device, however little of a draw each shard holds."""
    which = lax.RandomAlgorithm[f"RNG_{algorithm.upper()}"]

    def fn(state: jax.Array) -> list[jax.Array]:
        state, first = lax.rng_bit_generator(state, SHAPE, dtype, which)
        state, second = lax.rng_bit_generator(state, SHAPE, dtype, which)
        return [state, jnp.stack([first, second], -1)]

    return against_one_device(fn, [Spec("uint32", (4,)), Spec(dtype, (*SHAPE, 2))])
