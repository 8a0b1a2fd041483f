"""Pallas TPU kernels that compute their bits, against NumPy. Without a TPU they are interpreted."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import random

from jax_conformance import Harness, Measure, Raises, Requires, Spec, grid, harnesses, holds
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.harness.semantics.rules.generators import KEY_WORDS
from jax_conformance.suites.random._kernels import (
    PALLAS_TPU,
    Pair,
    in_blocks,
    interpreted,
    natively_or_interpreted,
    pallas,
)
from jax_conformance.suites.random._keys import (
    BITS,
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
from jax_conformance.suites.random._mesh import folded_shards, shard_by_shard
from jax_conformance.suites.random._quality import no_reuse

THREEFRY, PHILOX = "pallas_threefry2x32", "pallas_philox4x32"
# The engine imports a required module, and importing one of these registers its generator.
REQUIRED = {
    THREEFRY: Requires(api="jax.experimental.pallas.ops.tpu.random.threefry"),
    PHILOX: Requires(api="jax.experimental.pallas.ops.tpu.random.philox"),
}
# The kernels work in blocks of 256 by 256. At rank 3, unequal axes show a stride taken from the wrong one.
SHAPES = [(), (300,), (137, 275), (2, 9, 9), (2, 5, 300)]
MORE_SHAPES = [(512, 256), (3, 512, 512), (2, 300, 5)]


def philox_pairs(key_data: np.ndarray, positions: Any) -> np.ndarray:
    """pallas_philox4x32 uses half of a philox4x32 block: as a key, or xored as an element."""
    return host.blocks_at("philox4x32", key_data, positions)[..., :2]


def kernel_bits(impl: str, key_data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if impl == THREEFRY:
        return host.random_bits(DEFAULT, key_data, 32, shape)
    return host.condense(philox_pairs(key_data, host.positions_in(shape)), 32)


def judge_draw(drawn: np.ndarray, bits: np.ndarray) -> Iterator[Measure]:
    if drawn.dtype.kind == "u":
        yield identical(BITS, drawn, bits)
    else:
        yield holds("support", (drawn >= 0) & (drawn < 1), "a value is outside [0, 1)")
        yield same_uniform(drawn, bits)


@harnesses(
    ["bits", "uniform"],
    grid(primitive=["bits"], dtype=["uint32"], impl=[THREEFRY], shape=SHAPES),
    grid(primitive=["bits"], dtype=["uint32"], impl=[PHILOX], shape=[(), (137, 275), (2, 5, 300)]),
    grid(primitive=["uniform"], dtype=["float32"], impl=[PHILOX], shape=[(137, 275)]),
    grid(
        primitive=["bits"], dtype=["uint32"], impl=[THREEFRY, PHILOX], shape=SHAPES + MORE_SHAPES, tier="full"
    ),
    grid(
        primitive=["uniform"],
        dtype=["float32"],
        impl=[THREEFRY, PHILOX],
        shape=[(), (300,), (2, 9, 9)],
        tier="full",
    ),
    aspect="pallas",
)
def draws(primitive: str, dtype: str, impl: str, shape: tuple[int, ...]) -> Harness:
    return Harness(
        fn=lambda data: getattr(random, primitive)(random.wrap_key_data(data, impl=impl), shape, dtype),
        inputs=key_inputs(2, few=True),
        check=lambda args, drawn: judge_draw(drawn, kernel_bits(impl, args[0], shape)),
        returns=Spec(dtype, shape),
        requires=REQUIRED[impl],
        context=natively_or_interpreted,
    )


@harnesses("split", grid(dtype=["uint32"], impl=[THREEFRY, PHILOX]), aspect="pallas")
def derivation(impl: str) -> Harness:
    """Both are seeded as threefry2x32 is, and pallas_threefry2x32 derives its keys so too."""

    def fn(data: jax.Array, number: jax.Array) -> list[jax.Array]:
        key = random.wrap_key_data(data, impl=impl)
        made = [random.key(number, impl=impl), random.split(key, 5), random.fold_in(key, number)]
        return list(map(random.key_data, made))

    def check(args: Any, keys: Any) -> Iterator[Measure]:
        (data, number), (seeded, split, folded) = args, keys
        derive = philox_pairs if impl == PHILOX else partial(host.fold_in, DEFAULT)
        yield identical(SEEDING, seeded, host.seed(DEFAULT, number))
        yield identical(SPLIT, split, derive(data, np.arange(5)))
        yield identical(FOLD_IN, folded, derive(data, number))

    return Harness(
        fn=fn,
        inputs=key_inputs(2, then=lambda rng: (random_words(rng),)),
        check=check,
        returns=[Spec("uint32", shape) for shape in [(2,), (5, 2), (2,)]],
        requires=REQUIRED[impl],
        context=natively_or_interpreted,
    )


@harnesses(
    "bits",
    grid(dtype=["uint32"], impl=[THREEFRY], shape=[(70, 452)], layout=["xy"], variant=["sharded"]),
    grid(
        dtype=["uint32"],
        impl=[THREEFRY],
        shape=[(512, 1024)],
        layout=["xy"],
        variant=["sharded"],
        tier="full",
    ),
    aspect="pallas_shard_map",
)
def draws_under_shard_map(impl: str, shape: Pair) -> Harness:
    # The kernel does not declare over which mesh axes its output varies.
    harness = folded_shards(DEFAULT, shape, partial(shard_by_shard, impl, check_vma=False))
    return replace(harness, requires=REQUIRED[impl], context=natively_or_interpreted)


@harnesses(
    ["bits", "uniform", "key_data"],
    grid(primitive=["bits"], dtype=["uint32"], shape=[(8, 128), (3, 16, 128)]),
    grid(primitive=["bits"], dtype=["uint32"], shape=[(13, 200)], tier="full"),
    grid(primitive=["uniform"], dtype=["float32"], shape=[(32, 256)]),
    grid(primitive=["key_data"], dtype=["uint32"], shape=[(2,)]),
    aspect="in_kernel",
)
def threefry_in_a_kernel(primitive: str, dtype: str, shape: tuple[int, ...]) -> Harness:
    def kernel(key_ref: Any, out_ref: Any) -> None:
        options = () if primitive == "key_data" else (shape, dtype)
        out_ref[...] = getattr(random, primitive)(key_ref[...], *options)

    def fn(data: jax.Array) -> jax.Array:
        pl, pltpu = pallas()
        in_specs = [pl.BlockSpec(memory_space=pltpu.VMEM)]
        call = pl.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(shape, dtype), in_specs=in_specs)
        return call(random.wrap_key_data(data, impl=DEFAULT))

    def check(args: Any, outputs: np.ndarray) -> Iterator[Measure]:
        if primitive == "key_data":
            yield identical("key_data", outputs, args[0])
        else:
            yield from judge_draw(outputs, host.random_bits(DEFAULT, args[0], 32, shape))

    return Harness(
        fn=fn,
        inputs=key_inputs(2),
        check=check,
        returns=Spec(dtype, shape),
        requires=Requires(api=PALLAS_TPU),
        context=natively_or_interpreted,
    )


@harnesses(
    "sample_block",
    grid(dtype=["uint32"], block=[(2, 3)], by_columns=[True], tier="smoke"),
    grid(dtype=["uint32"], block=[(4, 3)], by_columns=[False]),
    grid(dtype=["uint32"], block=[(2, 3), (4, 6), (8, 3)], by_columns=[False, True], tier="full"),
    aspect="interpreted",
)
def sample_block(dtype: str, block: Pair, by_columns: bool) -> Harness:
    """With a threefry2x32 key: whatever the blocks, a tile is drawn from the key folded with its number."""
    tile, tiles = (2, 3), (4, 6)
    result = jax.ShapeDtypeStruct((8, 18), dtype)

    def check(args: Any, drawn: np.ndarray) -> Iterator[Measure]:
        keys = host.fold_in(DEFAULT, args[0], host.positions_in(tiles))
        expected = np.block([[host.random_bits(DEFAULT, key, 32, tile) for key in row] for row in keys])
        yield identical(BITS, drawn, expected)

    return Harness(
        fn=lambda data: in_blocks(
            random.bits, random.wrap_key_data(data), result, tile, block, by_columns=by_columns
        ),
        inputs=key_inputs(2, few=True),
        check=check,
        returns=Spec(dtype, result.shape),
        requires=Requires(api=PALLAS_TPU),
        context=interpreted,
    )


@harnesses(
    "to_pallas_key",
    grid(dtype=["uint32"], impl=[DEFAULT], keys=["typed"], tier="smoke"),
    grid(dtype=["uint32"], impl=[DEFAULT, "rbg"], keys=["typed", "raw"]),
)
def to_pallas_key(impl: str, keys: str) -> Harness:
    """An array of keys converts as it does under vmap, each key into two words drawn from it."""
    members = 5

    def fn(data: jax.Array) -> list[jax.Array]:
        convert = pallas().pltpu.to_pallas_key
        batch = data if keys == "raw" else random.wrap_key_data(data, impl=impl)
        return list(map(random.key_data, (convert(batch), jax.vmap(convert)(batch), convert(batch[0]))))

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        whole, mapped, first = outputs
        yield identical("vmap", mapped, whole)
        yield from no_reuse(whole)
        if impl == DEFAULT:
            expected = [host.random_bits(impl, key, 32, (1, 2)) for key in args[0]]
            yield identical(BITS, [*whole, first], [*expected, expected[0]])

    return Harness(
        fn=fn,
        inputs={"random": lambda rng: (random_words(rng, members, KEY_WORDS[impl]),)},
        check=check,
        returns=[Spec("uint32", shape) for shape in [(members, 1, 2), (members, 1, 2), (1, 2)]],
        requires=Requires(api=PALLAS_TPU),
        context=flags(raw=impl),
    )


@harnesses("to_pallas_key", grid(dtype=["uint32"], variant=["jit", "eager"]), aspect="invalid_outside_kernel")
def pallas_key_outside_a_kernel() -> Harness:
    return Harness(
        fn=lambda data: random.uniform(pallas().pltpu.to_pallas_key(random.wrap_key_data(data)), (8, 128)),
        inputs=key_inputs(2, few=True),
        raises=Raises(NotImplementedError, "prng_seed"),
        requires=Requires(api=PALLAS_TPU),
        context=flags(),
    )
