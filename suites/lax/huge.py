"""Huge batches of short rows, and one huge axis. Whole numbers keep all but the FFTs exact."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_conformance import Exact, Harness, Residual, dtypes, grid, harnesses, inputs
from jax_conformance.suites._huge import (
    BEYOND,
    BYTES_31,
    ELEMENTS_24,
    ELEMENTS_31,
    ELEMENTS_32,
    MEMBERS_16,
    PERIOD,
    index_dtype,
    laps_past,
    memberwise,
    needing,
    places_in,
    repeated,
)

ROW, SAMPLES, BLOCKS = 16, 512, 257
FFT_EPS = 64


def reversed_columns(x: Any) -> np.ndarray:
    """Indices that are the same for each row."""
    return np.arange(x.shape[1], dtype="int32")[::-1]


# For each primitive: its function of a batch of rows, the reference, and the memory that it takes.
BY_ROWS: dict[str, tuple[Callable[..., Any], Callable[..., Any], float]] = {
    "dot_general": (
        lambda x: [jnp.matmul(x.reshape(-1, 4, 4), x.reshape(-1, 4, 4)), x @ x[:ROW]],
        lambda x: [x.reshape(-1, 4, 4) @ x.reshape(-1, 4, 4), x @ x[:ROW]],
        5,
    ),
    "reduce_sum": (lambda x: [lax.reduce_sum(x, (1,))], lambda x: [x.sum(1, x.dtype)], 3),
    "reduce_max": (lambda x: [x.max(1)], lambda x: [x.max(1)], 3),
    "argmax": (lambda x: [lax.argmax(x, 1, "int32")], lambda x: [np.int32(x.argmax(1))], 3),
    "cumsum": (lambda x: [lax.cumsum(x, 1)], lambda x: [x.cumsum(1, x.dtype)], 4),
    "sort": (lambda x: [lax.sort(x, 1)], lambda x: [np.sort(x, 1)], 4),
    "top_k": (lambda x: lax.top_k(x, 2)[:1], lambda x: [np.sort(x, 1)[:, :-3:-1]], 5),
    "gather": (lambda x: [x[:, reversed_columns(x)]], lambda x: [x[:, ::-1]], 4),
    "scatter_add": (lambda x: [x.at[:, reversed_columns(x)].add(x)], lambda x: [x + x[:, ::-1]], 5),
    "fft": (lambda x: [jnp.fft.fft(x)], lambda x: [np.fft.fft(x)], 4),
}
REAL = [name for name in BY_ROWS if name != "fft"]


@harnesses(
    list(BY_ROWS),
    grid(primitive=REAL, dtype=["float32"], past=[MEMBERS_16]),
    grid(primitive=REAL, dtype=["float32"], past=[ELEMENTS_24], tier="full"),
    grid(primitive=["dot_general", "reduce_sum", "sort"], dtype=["float32"], past=[BYTES_31], tier="full"),
    grid(primitive=["reduce_max", "argmax"], dtype=["uint8"], past=[ELEMENTS_31], tier="full"),
    grid(primitive=["dot_general"], dtype=["float32"], past=[ELEMENTS_31], tier="full"),
    grid(primitive=["fft"], dtype=["complex64"], past=[MEMBERS_16]),
    grid(primitive=["fft"], dtype=["complex64"], past=[BYTES_31], tier="full"),
    aspect="huge-batch",
)
def huge_batch(primitive: str, dtype: str, past: str, lengths: int = ROW) -> Harness:
    fn, reference, copies = BY_ROWS[primitive]
    tolerance = Residual(FFT_EPS) if primitive == "fft" else Exact(signed_zero=False)
    return memberwise(
        fn, reference, lambda rng: (inputs.with_ties(rng, (PERIOD, lengths), dtype),), past, copies, tolerance
    )


def table_of(rng: np.random.Generator, dtype: str) -> np.ndarray:
    """Distinct, and below the peak. Sums of unsigned integers wrap, and so are exact in any order."""
    return dtypes.cast(rng.permutation(np.arange(1, 200))[:PERIOD], dtype)


def sum_up_to(table: np.ndarray, ends: Any) -> np.ndarray:
    """Of so many elements, modulo 2^64."""
    running, (laps, rest) = (
        np.cumsum([0, *table], dtype=np.uint64),
        np.divmod(np.uint64(ends), np.uint64(PERIOD)),
    )
    return np.asarray(laps * running[-1] + running[rest])


ALONG_THE_AXIS = (
    grid(dtype=["uint32"], past=[ELEMENTS_24]),
    grid(dtype=["uint32"], past=[BYTES_31], tier="full"),
    grid(dtype=["uint8"], past=[ELEMENTS_31, ELEMENTS_32], x64=[True], tier="full"),
)


@harnesses(["reduce_sum", "cumsum", "gather"], *ALONG_THE_AXIS, aspect="huge")
def sampled(primitive: str, dtype: str, past: str) -> Harness:
    laps = laps_past(past, dtype)
    length = laps * PERIOD
    fn, reference, copies = {
        "reduce_sum": (lambda x, _: lax.reduce_sum(x, (0,)), lambda table, _: sum_up_to(table, length), 1.5),
        "cumsum": (
            lambda x, at: lax.optimization_barrier(lax.cumsum(x))[at],
            lambda table, at: sum_up_to(table, at + 1),
            4,
        ),
        "gather": (lambda x, at: x[at], lambda table, at: table[at % PERIOD], 1.5),
    }[primitive]
    return Harness(
        lambda table, at: fn(repeated(table, laps), at),
        {"periodic": lambda rng: (table_of(rng, dtype), places_in(rng, length, SAMPLES))},
        lambda table, at: reference(table, at).astype(dtype),
        requires=needing(copies, length, dtype),
    )


@harnesses(["reduce_max", "argmax"], *ALONG_THE_AXIS, aspect="huge")
def one_peak(primitive: str, dtype: str, past: str) -> Harness:
    laps = laps_past(past, dtype)
    length, peak = laps * PERIOD, dtypes.cast(255, dtype)
    index = index_dtype(length)

    def fn(table: jax.Array, at: jax.Array) -> jax.Array:
        x = lax.optimization_barrier(jnp.where(lax.iota(index, length) == at, peak, jnp.tile(table, laps)))
        return lax.argmax(x, 0, index) if primitive == "argmax" else x.max()

    def at(place: Callable[[np.random.Generator], Any]) -> Callable[..., tuple[np.ndarray, ...]]:
        return lambda rng: (table_of(rng, dtype), dtypes.cast(place(rng), index))

    # No float32 holds an odd place past 2^24.
    late = at(lambda rng: rng.integers(int(length / (1 + BEYOND / 2)), length - 1) | 1)
    return Harness(
        fn,
        {"peak_past_the_threshold": late, "peak_at_the_end": at(lambda rng: length - 1)},
        lambda table, place: place if primitive == "argmax" else peak,
        requires=needing(2.5, length, dtype),
    )


@harnesses(["scatter_add"], *ALONG_THE_AXIS, aspect="huge")
def scattered(dtype: str, past: str) -> Harness:
    """It is read by sums, since a gather whose index wraps alike would find each update again."""
    block = -(-laps_past(past, dtype) // BLOCKS) | 1
    length = BLOCKS * block * PERIOD

    def fn(updates: jax.Array, at: jax.Array) -> list[jax.Array]:
        x = lax.optimization_barrier(repeated(jnp.zeros(PERIOD, dtype), BLOCKS * block).at[at].add(updates))
        return [lax.reduce_sum(x.reshape(BLOCKS, -1), (1,)), lax.reduce_sum(x.reshape(-1, PERIOD), (0,))]

    def reference(updates: np.ndarray, at: np.ndarray) -> list[np.ndarray]:
        groups = ((at // (block * PERIOD), BLOCKS), (at % PERIOD, PERIOD))
        return [np.bincount(group, updates, count).astype(np.uint64).astype(dtype) for group, count in groups]

    def build(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return dtypes.cast(rng.integers(1, 200, SAMPLES), dtype), places_in(rng, length, SAMPLES)

    return Harness(fn, {"sparse": build}, reference, requires=needing(2.5, length, dtype))


@harnesses(
    "dot_general",
    grid(dtype=["uint32"], past=[ELEMENTS_24]),
    grid(dtype=["uint32"], past=[BYTES_31], tier="full"),
    aspect="huge",
)
def long_product(dtype: str, past: str) -> Harness:
    laps = laps_past(past, dtype)
    return Harness(
        lambda x, y: lax.dot(repeated(x, laps), repeated(y, laps)),
        {"periodic": lambda rng: (table_of(rng, dtype), table_of(rng, dtype))},
        lambda x, y: sum_up_to(x * y, laps * PERIOD).astype(dtype),
        requires=needing(3.5, laps * PERIOD, dtype),
    )


@harnesses("sort", grid(dtype=["float32"], past=[ELEMENTS_24], tier="full"), aspect="huge")
def long_sort(dtype: str, past: str) -> Harness:
    """It is stable, so each value's places come out in order."""
    laps = laps_past(past, dtype)

    def fn(table: jax.Array, at: jax.Array) -> list[jax.Array]:
        keys, places = lax.sort_key_val(repeated(table, laps), lax.iota("int32", laps * PERIOD))
        return [
            keys[at],
            places[at],
            jnp.count_nonzero((keys[1:] == keys[:-1]) & (places[1:] - places[:-1] == PERIOD)),
        ]

    def reference(table: np.ndarray, at: np.ndarray) -> list[Any]:
        first = np.argsort(table)[at // laps]
        return [table[first], np.int32(first + at % laps * PERIOD), np.int32((laps - 1) * PERIOD)]

    build = {"periodic": lambda rng: (table_of(rng, dtype), places_in(rng, laps * PERIOD, SAMPLES))}
    return Harness(fn, build, reference, requires=needing(6, laps * PERIOD, dtype))


@harnesses("fft", grid(dtype=["complex64"], length=[2**25], tier="full"), aspect="huge")
def long_transform(dtype: str, length: int) -> Harness:
    """Of an impulse, which gives a wave whose phase is a product of two places."""

    def fn(place: jax.Array, at: jax.Array) -> jax.Array:
        impulse = lax.optimization_barrier((lax.iota("int32", length) == place).astype(dtype))
        return lax.optimization_barrier(jnp.fft.fft(impulse))[at]

    return Harness(
        fn,
        {
            "impulse": lambda rng: (
                np.int32(rng.integers(length // 2, length) | 1),
                places_in(rng, length, SAMPLES),
            )
        },
        lambda place, at: np.exp(-2j * np.pi * (np.int64(at) * place % length) / length),
        Residual(FFT_EPS),
        requires=needing(5, length, dtype),
    )
