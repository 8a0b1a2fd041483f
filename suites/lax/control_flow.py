"""Branches and loops. The arithmetic is on whole numbers, so that only the flow is judged."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Exact, Harness, Ulp, families, harnesses, inputs
from jax_conformance.suites.lax._families import special
from jax_conformance.suites.lax._grids import (
    BATCHED_GRADS,
    MATRIX,
    crossed_gradients,
    every_variant,
    full,
    smoke,
    standard,
)

WHOLE = Exact(signed_zero=False)
TYPES = ("int32", "bfloat16", "float64", "complex64")


def _square(x: Any) -> Any:
    return x * x


def _reversed_minus_itself(x: Any) -> Any:
    return x[::-1] - x


# They work on NumPy's arrays and on JAX's.
BRANCHES = (lambda x: x + 1, _square, _reversed_minus_itself, lambda x: -3 * x)


def _control_inputs(dtype: str, controls: dict[str, Any]) -> dict[str, Any]:
    """One input for each value of the scalar that controls the flow."""

    def operands(control: Any, rng: Generator) -> tuple[Any, ...]:
        return control, inputs.with_ties(rng, MATRIX, dtype)

    return {name: lambda rng, control=control: operands(control, rng) for name, control in controls.items()}


@harnesses(
    "cond",
    smoke(),
    standard(dtype=TYPES),
    *every_variant(["xy"]),
    standard(variant=["vmap"], vmap_only=[0, 1]),
    *crossed_gradients(["xy"], alone=[1]),
)
def cond(dtype: str) -> Harness:
    return Harness(
        fn=lambda chosen, x: lax.cond(chosen, _square, _reversed_minus_itself, x),
        inputs=_control_inputs(dtype, {"true": np.True_, "false": np.False_}),
        reference=lambda chosen, x: _square(x) if chosen else _reversed_minus_itself(x),
        tolerance=WHOLE,
    )


@harnesses(
    "cond",
    standard(variant=BATCHED_GRADS),
    full(variant=BATCHED_GRADS, vmap_only=[0, 1]),
    aspect="guarded",
)
def guarded_cond(dtype: str) -> Harness:
    """Under `vmap` both branches run. The NaN of the one that is not taken must stay out of the gradient."""

    def operands(sign: int, rng: Generator) -> tuple[np.ndarray, ...]:
        level = (sign or rng.choice([-1, 1])) * rng.uniform(1, 2)
        return np.asarray(level, dtype), inputs.positive(rng, (5,), dtype) + 1

    def fn(level: Any, x: Any) -> Any:
        return lax.cond(level > 0, lambda: jnp.sqrt(level * x), lambda: level * jnp.sqrt(-level * x))

    # Members that share an argument are draws of one input, so only `either` separates them.
    signs = {"positive": 1, "negative": -1, "either": 0, "either#2": 0, "either#3": 0}
    return Harness(
        fn=fn,
        inputs={name: partial(operands, sign) for name, sign in signs.items()},
        reference=lambda level, x: (1 if level > 0 else level) * np.sqrt(abs(level) * x),
        tolerance=Ulp(8),
    )


@harnesses(
    "switch",
    smoke(),
    standard(index=["int8", "uint8", "int64"]),
    *every_variant(["xy"]),
    *crossed_gradients([]),
)
def switch(dtype: str, index: str = "int32") -> Harness:
    """An index out of range is clamped."""
    info = np.iinfo(index)
    choices = {f"branch_{i}": i for i in range(len(BRANCHES))}
    choices |= {"below": max(info.min, -1), "above": len(BRANCHES), "lowest": info.min, "highest": info.max}
    return Harness(
        fn=lambda i, x: lax.switch(i, BRANCHES, x),
        inputs=_control_inputs(dtype, {name: np.asarray(i, index) for name, i in choices.items()}),
        reference=lambda i, x: BRANCHES[min(max(int(i), 0), len(BRANCHES) - 1)](x),
        tolerance=WHOLE,
    )


# Each gives the operand of that number.
CHOICES: dict[str, Callable[..., Any]] = {
    "select": lambda i, *cases: lax.select(i == 0, *cases),
    "where": lambda i, *cases: jnp.where(i == 0, *cases),
    "cond": lambda i, *cases: lax.cond(i == 0, lambda: cases[0], lambda: cases[1]),
    "select_n": lambda i, *cases: lax.select_n(i, *cases),
    "switch": lambda i, *cases: lax.switch(i, [lambda x=x: x for x in cases]),
}
each_way = partial(full, rows=["vmap", "map"], constant=[False, True], variant=["own_grad"])


@harnesses(
    ["select", "select_n", "cond", "switch"],
    each_way(),
    each_way(primitive=["select"], through=["where"]),
    aspect="unselected",
)
def unselected(primitive: str, dtype: str, rows: str, constant: bool, through: str = "") -> Harness:
    """A derivative that is chosen by multiplying with a mask lets a NaN or an infinity through.

    Each row makes its own choice. With `constant`, the first operand has no tangent at all.
    """
    choose, count = CHOICES[through or primitive], 3 if primitive in ("select_n", "switch") else 2
    shapes = {"primal": (count, *MATRIX), "tangent": (count, *MATRIX), "cotangent": MATRIX}

    def fn(which: Any, cases: Any, tangents: Any, cotangent: Any) -> Any:
        def chosen(cases: Any) -> Any:
            args = which, lax.stop_gradient(cases[0]) if constant else cases[0], *cases[1:]
            return jax.vmap(choose)(*args) if rows == "vmap" else lax.map(lambda row: choose(*row), args)

        (gradients,) = jax.vjp(chosen, list(cases))[1](cotangent)
        return *jax.jvp(chosen, (list(cases),), (list(tangents),)), jnp.stack(gradients)

    def reference(which: np.ndarray, cases: np.ndarray, tangents: np.ndarray, cotangent: np.ndarray) -> Any:
        is_chosen = np.arange(count)[:, None, None] == which[:, None]
        has_slope = is_chosen.copy()
        has_slope[0] &= not constant
        value, slope = np.where(is_chosen, cases, 0).sum(0), np.where(has_slope, tangents, 0).sum(0)
        return value, slope, np.where(has_slope, cotangent, 0)

    def operands(spoilt: str, rng: Generator) -> tuple[np.ndarray, ...]:
        which = rng.permutation(np.arange(MATRIX[0], dtype=np.int32) % count)
        drawn = dict.fromkeys(shapes, inputs.normal) | {spoilt: special}
        return which, *(drawn[part](rng, shape, dtype) for part, shape in shapes.items())

    return Harness(fn, {f"special_{part}": partial(operands, part) for part in shapes}, reference, WHOLE)


@harnesses(
    ["while_loop", "fori_loop"],
    smoke(),
    standard(dtype=["int32", "float64", "complex64"]),
    *every_variant(["xy"], grad=False),
    standard(variant=["vmap"], vmap_only=[0, 1]),
)
def counted_loop(primitive: str, dtype: str) -> Harness:
    """The two halves of the state change places at each step, which a buffer reused too soon corrupts."""

    def step(i: Any, pair: Any) -> Any:
        return pair[1][::-1], pair[0] + (i % 3).astype(pair[0].dtype)

    def fn(count: Any, x: Any) -> Any:
        if primitive == "fori_loop":
            return lax.fori_loop(np.int32(0), count, step, (x, -x))
        start = (np.int32(0), (x, -x))
        return lax.while_loop(
            lambda state: state[0] < count, lambda state: (state[0] + 1, step(*state)), start
        )[1]

    def reference(count: np.ndarray, x: np.ndarray) -> Any:
        pair = x, -x
        for i in np.arange(int(count)):
            pair = step(i, pair)
        return pair

    counts = {"negative": -2, "never": 0, "once": 1, "few": 7, "many": 1031}
    return Harness(
        fn, _control_inputs(dtype, {name: np.int32(n) for name, n in counts.items()}), reference, WHOLE
    )


@harnesses(
    "while_loop",
    standard(variant=["own_grad"], outer=["jvp", "vmap"]),
    aspect="forward",
)
def differentiated_loop(dtype: str, outer: str) -> Harness:
    """A while loop has only a forward derivative. Each member of the batch makes its own number of trips."""

    def loop(count: Any, x: Any) -> Any:
        def step(state: Any) -> Any:
            return state[0] + 1, state[1][::-1] * x + 1

        return lax.while_loop(lambda state: state[0] < count, step, (np.int32(0), x))[1]

    def pushed(loop: Any, count: Any, x: Any, tangent: Any) -> Any:
        return jax.jvp(partial(loop, count), (x,), (tangent,))

    def reference(counts: np.ndarray, x: np.ndarray, tangent: np.ndarray) -> Any:
        value, slope = x, tangent
        for trip in range(counts.max()):
            stepped = value[:, ::-1] * x + 1, slope[:, ::-1] * x + value[:, ::-1] * tangent
            value, slope = np.where(trip < counts[:, None], stepped, (value, slope))
        return value, slope

    def operands(rng: Generator) -> tuple[np.ndarray, ...]:
        return rng.permutation(8).astype(np.int32), *inputs.with_ties(rng, (2, *MATRIX), dtype)

    fn = jax.vmap(partial(pushed, loop)) if outer == "vmap" else partial(pushed, jax.vmap(loop))
    return Harness(fn, {"unlike_counts": operands}, reference, WHOLE)


@harnesses("while_loop", standard(dtype=["int32"], variant=["jit", "eager", "vmap"]), aspect="nested")
def collatz(dtype: str) -> Harness:
    """Loops of unforeseeable length, with a branch inside, inside a scan."""

    def steps_from(n: Any) -> Any:
        def step(state: Any) -> Any:
            return lax.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

        return lax.while_loop(lambda state: state[0] > 1, step, (n, jnp.zeros_like(n)))[1]

    def count(n: int) -> int:
        return 0 if n == 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    return Harness(
        fn=lambda starts: lax.map(steps_from, starts),
        inputs=families((9,), dtype, [inputs.positive], draws=3),
        reference=lambda starts: np.array([count(n) for n in starts.tolist()], dtype),
    )


@harnesses(
    "scan",
    smoke(length=[131], reverse=[False, True], unroll=[4]),
    standard(dtype=TYPES),
    standard(length=[0, 1, 7, 1031], reverse=[False, True], unroll=[1, 3]),
    standard(unroll=[True]),
    *every_variant(["y", "_y"]),
    standard(variant=["grad"], reverse=[True], unroll=[3]),
    *crossed_gradients(["y"], alone=[1, 0]),
    standard(variant=["vmap"], vmap_only=[0, 1]),
)
def scan(dtype: str, length: int = 8, reverse: bool = False, unroll: int = 1) -> Harness:
    def step(carry: Any, x: Any) -> Any:
        return x - carry[::-1], carry * x

    def reference(carry: np.ndarray, xs: np.ndarray) -> Any:
        ys = np.empty_like(xs)
        for i in reversed(range(length)) if reverse else range(length):
            carry, ys[i] = step(carry, xs[i])
        return carry, ys

    return Harness(
        fn=lambda carry, xs: lax.scan(step, carry, xs, reverse=reverse, unroll=unroll),
        inputs=families((12,), dtype, [inputs.with_ties], others=[(length, 12)], draws=3),
        reference=reference,
        tolerance=WHOLE,
    )


@harnesses("map", smoke(batch_size=[4]), standard(batch_size=[None, 4, 11, 16]))
def map_(dtype: str, batch_size: int | None) -> Harness:
    return Harness(
        fn=lambda xs: lax.map(_reversed_minus_itself, xs, batch_size=batch_size),
        inputs=families((11, 5), dtype, [inputs.with_ties], draws=2),
        reference=lambda xs: np.stack([_reversed_minus_itself(x) for x in xs]),
        tolerance=WHOLE,
    )


@harnesses("custom_linear_solve", smoke(), standard(variant=["eager", "vmap", "grad"]))
def custom_linear_solve(dtype: str) -> Harness:
    """Solves x[i] - x[i - 1] = b[i], which is not symmetric, so the gradient needs the transposed solve."""

    def fn(b: Any) -> Any:
        return lax.custom_linear_solve(
            lambda x: jnp.diff(x, prepend=np.zeros(1, dtype)),
            b,
            solve=lambda _, b: lax.cumsum(b),
            transpose_solve=lambda _, b: lax.cumsum(b, reverse=True),
        )

    return Harness(fn, families((9,), dtype, [inputs.with_ties], draws=3), np.cumsum, WHOLE)
