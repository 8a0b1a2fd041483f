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
from jax_conformance.suites.lax._grids import FFT_EPS

ROW, SAMPLES, BLOCKS = 16, 512, 257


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
def huge_batch(primitive: str, dtype: str, past: str, form: str = "") -> Harness:
    fn, reference, copies = (*FORMS[primitive, form], 8) if form else BY_ROWS[primitive]
    tolerance = Residual(FFT_EPS) if primitive == "fft" else Exact(signed_zero=False)
    return memberwise(
        fn, reference, lambda rng: (inputs.with_ties(rng, (PERIOD, ROW), dtype),), past, copies, tolerance
    )


def identity_of(x: jax.Array) -> jax.Array:
    """An index for each row, which the compiler cannot see through."""
    return lax.optimization_barrier(lax.iota("int32", len(x)))


def by_columns(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The same of the transposed array, so that the batch is its last axis."""
    return lambda x: [jax.vmap(fn, 1)(lax.optimization_barrier(x.T))]


def filtered(x: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(x[:, None], x[:2, None, :3], (1,), "VALID")


def windows_of(x: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(x, 3, 1)


# Each reaches another kernel than its primitive's form above, or the same one along another axis of its grid.
FORMS: dict[tuple[str, str], tuple[Callable[..., Any], Callable[..., Any]]] = {
    ("reduce_sum", "columns"): (by_columns(jnp.sum), lambda x: [x.sum(1)]),
    ("reduce_max", "columns"): (by_columns(jnp.max), lambda x: [x.max(1)]),
    ("argmin", "columns"): (by_columns(jnp.argmin), lambda x: [np.int32(x.argmin(1))]),
    ("cumsum", "columns"): (by_columns(lax.cumsum), lambda x: [x.cumsum(1)]),
    ("sort", "columns"): (by_columns(lax.sort), lambda x: [np.sort(x, 1)]),
    ("dot_general", "columns"): (
        lambda x: [(x[:ROW] @ lax.optimization_barrier(x.T)).T],
        lambda x: [x @ x[:ROW].T],
    ),
    ("gather", "indices"): (lambda x: [x[identity_of(x)]], lambda x: [x]),
    ("scatter", "indices"): (lambda x: [jnp.zeros_like(x).at[identity_of(x)].set(x)], lambda x: [x]),
    ("scatter_add", "indices"): (lambda x: [x.at[identity_of(x)].add(x)], lambda x: [2 * x]),
    ("conv_general_dilated", "rows"): (lambda x: [filtered(x)], lambda x: [x[:2, :3] @ windows_of(x).mT]),
    ("reduce_window", "rows"): (
        lambda x: [lax.reduce_window(x, -np.inf, lax.max, (1, 3), (1, 1), "VALID")],
        lambda x: [windows_of(x).max(2)],
    ),
    **{
        ("fft", name): (lambda x, f=name: [getattr(jnp.fft, f)(x)], lambda x, f=name: [getattr(np.fft, f)(x)])
        for name in ("ifft", "rfft", "irfft")
    },
}


@harnesses(
    sorted({primitive for primitive, _ in FORMS}),
    *(
        grid(primitive=[name], form=[form], dtype=["float32"], past=[MEMBERS_16], tier="full")
        for name, form in FORMS
    ),
    aspect="huge-form",
)
def other_form(primitive: str, form: str, dtype: str, past: str) -> Harness:
    return huge_batch.build(primitive, dtype, past, form)


def table_of(rng: np.random.Generator, dtype: str) -> np.ndarray:
    """Distinct, and below the peak."""
    return dtypes.cast(rng.permutation(np.arange(1, 200))[:PERIOD], dtype)


def terms_of(rng: np.random.Generator, dtype: str) -> np.ndarray:
    """Their sums are exact in any order: unsigned integers wrap, and these floats stay below 2^24."""
    return (
        dtypes.cast(rng.permutation(PERIOD) % 2, dtype) if dtypes.is_inexact(dtype) else table_of(rng, dtype)
    )


def sum_up_to(table: np.ndarray, ends: Any) -> np.ndarray:
    """Of so many elements, modulo 2^64."""
    running, (laps, rest) = (
        np.cumsum(np.array([0, *table], np.uint64)),
        np.divmod(np.uint64(ends), np.uint64(PERIOD)),
    )
    return np.asarray(laps * running[-1] + running[rest])


def along_the_axis(**axes: Any) -> list[Any]:
    return [
        grid(dtype=["uint32"], past=[ELEMENTS_24], **axes),
        grid(dtype=["uint32"], past=[BYTES_31], tier="full", **axes),
        grid(dtype=["uint8"], past=[ELEMENTS_31, ELEMENTS_32], x64=[True], tier="full", **axes),
    ]


IN_FLOATS = grid(dtype=["float32"], past=[ELEMENTS_24], tier="full")


@harnesses(["reduce_sum", "cumsum", "gather"], *along_the_axis(), IN_FLOATS, aspect="huge")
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
        {"periodic": lambda rng: (terms_of(rng, dtype), places_in(rng, length, SAMPLES))},
        lambda table, at: reference(table, at).astype(dtype),
        requires=needing(copies, length, dtype),
    )


PEAK = 255
# Each takes the array and the type of its indices. Its reference takes the first place of a peak.
OF_PEAKS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "reduce_max": (lambda x, _: x.max(), lambda first, peak: peak),
    "reduce_min": (lambda x, _: lax.optimization_barrier(PEAK - x).min(), lambda first, peak: peak - peak),
    "argmax": (lambda x, index: lax.argmax(x, 0, index), lambda first, peak: first),
    "argmin": (
        lambda x, index: lax.argmin(lax.optimization_barrier(PEAK - x), 0, index),
        lambda first, peak: first,
    ),
    "top_k": (lambda x, _: lax.top_k(x, 1), lambda first, peak: [peak[None], first[None]]),
    "cummax": (
        lambda x, index: jnp.sum(lax.optimization_barrier(lax.cummax(x)) < PEAK, dtype=index),
        lambda first, peak: first,
    ),
}


@harnesses(
    list(OF_PEAKS),
    *along_the_axis(primitive=["reduce_max", "argmax"]),
    IN_FLOATS,
    aspect="huge",
)
def peaks(primitive: str, dtype: str, past: str) -> Harness:
    laps, (fn, reference) = laps_past(past, dtype), OF_PEAKS[primitive]
    length, peak = laps * PERIOD, dtypes.cast(PEAK, dtype)
    index = index_dtype(length)

    def on_device(table: jax.Array, first: jax.Array, last: jax.Array) -> Any:
        places = lax.iota(index, length)
        x = jnp.where((places == first) | (places == last), peak, jnp.tile(table, laps))
        return fn(lax.optimization_barrier(x), index)

    def at(places: Callable[[np.random.Generator], Any]) -> Callable[..., tuple[np.ndarray, ...]]:
        return lambda rng: (table_of(rng, dtype), *(dtypes.cast(x, index) for x in places(rng)))

    def late(rng: np.random.Generator) -> Any:
        """No float32 holds an odd place past 2^24."""
        return rng.integers(int(length / (1 + BEYOND / 2)), length - 1) | 1

    return Harness(
        on_device,
        {
            "peak_past_the_threshold": at(lambda rng: [late(rng)] * 2),
            "peak_at_the_end": at(lambda rng: [length - 1] * 2),
            "tie_across_the_threshold": at(lambda rng: [rng.integers(length // 2), late(rng)]),
        },
        lambda table, first, last: reference(first, peak),
        requires=needing(2.5 if primitive in ("reduce_max", "argmax") else 6, length, dtype),
    )


@harnesses(["scatter_add"], *along_the_axis(), aspect="huge")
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
    IN_FLOATS,
    aspect="huge",
)
def long_product(dtype: str, past: str) -> Harness:
    laps = laps_past(past, dtype)
    return Harness(
        lambda x, y: lax.dot(repeated(x, laps), repeated(y, laps)),
        {"periodic": lambda rng: (terms_of(rng, dtype), terms_of(rng, dtype))},
        lambda x, y: sum_up_to(x * y, laps * PERIOD).astype(dtype),
        requires=needing(3.5, laps * PERIOD, dtype),
    )


@harnesses("sort", IN_FLOATS, aspect="huge")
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


# The square of a place overflows 32 bits in the transform of a prime length past 2^16.
@harnesses("fft", grid(dtype=["complex64"], length=[2**25, 3**11, 100_003], tier="full"), aspect="huge")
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
