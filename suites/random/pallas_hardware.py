"""The TPU's hardware generator, in Pallas kernels. Interpreters do not compute it, so these need a TPU."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import random

from jax_conformance import Harness, Measure, Requires, Spec, grid, harnesses, holds
from jax_conformance.suites.random._kernels import PALLAS_TPU, in_blocks, pallas
from jax_conformance.suites.random._keys import (
    Build,
    flags,
    identical,
    key_inputs,
    random_words,
    same_uniform,
)
from jax_conformance.suites.random._quality import looks_random, moves_past

REGISTER, MANY_REGISTERS = (8, 128), (64, 512)
DISTINCT = 16


def on_tpu(
    fn: Callable[..., Any], inputs: dict[str, Build], check: Callable[..., Iterable[Measure]], returns: Any
) -> Harness:
    needs = Requires(feature="tpu", api=PALLAS_TPU)
    return Harness(fn=fn, inputs=inputs, check=check, returns=returns, requires=needs, context=flags())


def pallas_key(data: jax.Array) -> jax.Array:
    return pallas().pltpu.to_pallas_key(random.wrap_key_data(data))


def run(kernel: Callable[..., None], outputs: list[Spec], *scalars: jax.Array) -> Any:
    """One step of a kernel, with its arguments in scalar memory."""
    pl, pltpu = pallas()
    return pl.pallas_call(
        kernel,
        out_shape=[jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in outputs],
        in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM) for _ in scalars],
    )(*scalars)


def numbers_then_the_first_again(dtype: str) -> dict[str, Build]:
    def closed(numbers: np.ndarray) -> tuple[np.ndarray]:
        return (np.append(numbers, numbers[0]).astype(dtype),)

    return {
        "consecutive": lambda rng: closed(np.arange(DISTINCT)),
        "high_bits": lambda rng: closed(np.arange(DISTINCT) << 28),
        "random": lambda rng: closed(rng.choice(2**32, DISTINCT, replace=False)),
    }


@harnesses(
    "prng_seed",
    grid(dtype=["int32"], shape=[REGISTER], tier="smoke"),
    # Part of a register, several, ragged in both axes, and of higher rank.
    grid(dtype=["int32"], shape=[(8, 16), (32, 256), (13, 200), (3, 8, 128)]),
    aspect="hardware",
)
def seeds(dtype: str, shape: tuple[int, ...]) -> Harness:
    """The same seed gives the same bits, and another seed unrelated ones."""
    returns = [Spec(dtype, (DISTINCT + 1, *shape))]

    def kernel(seeds_ref: Any, out_ref: Any) -> None:
        _, pltpu = pallas()
        for i in range(DISTINCT + 1):
            pltpu.prng_seed(seeds_ref[i])
            out_ref[i] = pltpu.prng_random_bits(shape)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        drawn = outputs[0].astype(np.uint32)
        yield identical("same-seed", drawn[-1], drawn[0])
        yield from looks_random(drawn[:-1].reshape(DISTINCT, -1))

    return on_tpu(partial(run, kernel, returns), numbers_then_the_first_again(dtype), check, returns)


@harnesses(
    "prng_random_bits",
    grid(dtype=["int32"], shape=[(13, 200)], tier="smoke"),
    grid(dtype=["int32"], shape=[REGISTER, (8, 16), MANY_REGISTERS]),
    aspect="hardware",
)
def successive_draws(dtype: str, shape: tuple[int, ...]) -> Harness:
    """After one seeding, each draw goes on from where the last one ended."""
    steps = 5
    returns = [Spec(dtype, (steps, *shape))]

    def kernel(seeds_ref: Any, out_ref: Any) -> None:
        _, pltpu = pallas()
        pltpu.prng_seed(seeds_ref[0], seeds_ref[1])
        for i in range(steps):
            out_ref[i] = pltpu.prng_random_bits(shape)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        draws = outputs[0].astype(np.uint32)
        yield moves_past(draws)
        yield from looks_random(draws)

    return on_tpu(lambda words: run(kernel, returns, words.astype(dtype)), key_inputs(2), check, returns)


@harnesses(
    ["uniform", "stateful_uniform"],
    grid(dtype=["float32"], shape=[MANY_REGISTERS], tier="smoke"),
    grid(dtype=["float32"], shape=[(8, 16)]),
    aspect="hardware",
)
def uniform(primitive: str, dtype: str, shape: tuple[int, ...]) -> Harness:
    """The floats are those that the bits of the same key, or of the same state, stand for."""
    returns = [Spec("uint32", shape), Spec(dtype, shape)]

    def stateless(key_ref: Any, bits_ref: Any, floats_ref: Any) -> None:
        bits_ref[...] = random.bits(key_ref[...], shape, "uint32")
        floats_ref[...] = random.uniform(key_ref[...], shape, dtype)

    def stateful(key_ref: Any, bits_ref: Any, floats_ref: Any) -> None:
        _, pltpu = pallas()
        pltpu.prng_seed(key_ref[...])
        bits_ref[...] = pltpu.stateful_bits(shape, "uint32")
        pltpu.prng_seed(key_ref[...])
        floats_ref[...] = pltpu.stateful_uniform(shape, dtype)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        bits, floats = outputs
        yield from looks_random(bits)
        yield holds("support", (floats >= 0) & (floats < 1), "a value is outside [0, 1)")
        yield same_uniform(floats, bits)

    kernel = stateless if primitive == "uniform" else stateful
    return on_tpu(lambda data: run(kernel, returns, pallas_key(data)), key_inputs(2), check, returns)


@harnesses("key_data", grid(dtype=["uint32"]), aspect="hardware")
def key_data() -> Harness:
    """A kernel cannot unwrap a Pallas key, so its words are read off what they seed. Both must matter."""
    returns = [Spec("int32", (4, *REGISTER))]

    def kernel(key_ref: Any, words_ref: Any, out_ref: Any) -> None:
        _, pltpu = pallas()
        first, second = words_ref[0, 0], words_ref[0, 1]
        for i, seed in enumerate(
            [(key_ref[...],), (first, second), (first + 1, second), (first, second + 1)]
        ):
            pltpu.prng_seed(*seed)
            out_ref[i] = pltpu.prng_random_bits(REGISTER)

    def fn(data: jax.Array) -> Any:
        key = pallas_key(data)
        return run(kernel, returns, key, random.key_data(key).astype("int32"))

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        drawn = outputs[0].astype(np.uint32)
        yield identical("key_data", drawn[0], drawn[1])
        yield from looks_random(drawn[1:].reshape(3, -1))

    return on_tpu(fn, key_inputs(2), check, returns)


@harnesses("fold_in", grid(dtype=["uint32"]), aspect="hardware")
def fold_in(dtype: str) -> Harness:
    """The key itself and its folds give unrelated bits, and one number folded twice gives the same."""
    returns = [Spec(dtype, (DISTINCT + 2, *REGISTER))]

    def kernel(key_ref: Any, numbers_ref: Any, out_ref: Any) -> None:
        key = key_ref[...]
        for i, each in enumerate([key, *(random.fold_in(key, numbers_ref[n]) for n in range(DISTINCT + 1))]):
            out_ref[i] = random.bits(each, REGISTER, dtype)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        (drawn,) = outputs
        yield identical("same-key", drawn[-1], drawn[1])
        yield from looks_random(drawn[:-1].reshape(DISTINCT + 1, -1))

    def with_key(numbers: Build) -> Build:
        return lambda rng: (random_words(rng, 2), *numbers(rng))

    inputs = {name: with_key(numbers) for name, numbers in numbers_then_the_first_again(dtype).items()}
    return on_tpu(
        lambda data, numbers: run(kernel, returns, pallas_key(data), numbers), inputs, check, returns
    )


@harnesses("sample_block", grid(dtype=["uint32", "float32"]), aspect="hardware")
def sample_block(dtype: str) -> Harness:
    """One result, whatever the shape of the blocks and the order in which the grid visits them."""
    tile, result = (16, 128), jax.ShapeDtypeStruct(MANY_REGISTERS, dtype)
    schedules: list[dict[str, Any]] = [
        {"block": tile, "by_columns": False},
        {"block": tile, "by_columns": True},
        {"block": (32, 256), "by_columns": True},
        {"block": (64, 128), "by_columns": False},
        {"block": (16, 512), "by_columns": False},
    ]

    def fn(data: jax.Array) -> list[jax.Array]:
        sampler: Any = random.bits if dtype == "uint32" else random.uniform
        fill = partial(in_blocks, sampler, pallas_key(data), result, tile)
        return [fill(**schedule) for schedule in schedules]

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        first = outputs[0]
        yield identical("block-invariance", np.stack(outputs), first)
        yield from looks_random(first if dtype == "uint32" else (first * 2**16).astype(np.uint16))

    return on_tpu(fn, key_inputs(2), check, [Spec(dtype, result.shape)] * len(schedules))
