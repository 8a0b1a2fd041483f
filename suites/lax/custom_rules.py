"""Derivative rules of a program's own, with control flow in them. The function is always sin(x) · y."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jax_conformance import Derivative, Harness, Residual, families, harnesses, inputs
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.suites.lax._grids import BATCHED_GRADS, full, smoke, standard

Function = Callable[..., Any]


def _by_halves(x: Any, factor: Any, t: Any) -> Any:
    return lax.scan(lambda total, half: (total + half * t, None), 0 * t, jnp.stack([factor / 2] * 2))[0]


def _looped(x: Any, factor: Any, t: Any) -> Any:
    """Each member of a batch makes its own number of trips. Only the factor can pass through a `while`."""
    trips = 1 + (x > 0).sum()
    return lax.fori_loop(0, trips, lambda _, total: total + factor, 0 * factor) / trips * t


# Each gives factor · t, by a way that depends on x.
FLOWS: dict[str, Function] = {
    "none": lambda x, factor, t: factor * t,
    "cond": lambda x, factor, t: lax.cond(x[0] > 0, lambda: factor * t, lambda: -(-t * factor)),
    "switch": lambda x, factor, t: lax.switch(
        x.argmax() % 3, [lambda t, k=k: k * factor * (t / k) for k in (1, 2, 4)], t
    ),
    "scan": _by_halves,
    "while": _looped,
    "checkpoint": lambda x, factor, t: jax.checkpoint(lambda t: FLOWS["cond"](x, factor, t))(t),
}


def _opaque(times: Function, x: Any, y: Any) -> Any:
    """So that a rule that is ignored shows."""
    return lax.stop_gradient(times(x, jnp.sin(x), y))


def _terms(times: Function, x: Any, y: Any, dx: Any, dy: Any) -> Any:
    """Each is None if its tangent is."""
    pairs = (jnp.cos(x) * y, dx), (jnp.sin(x), dy)
    return tuple(None if t is None else times(x, factor, t) for factor, t in pairs)


def _with_rule(primitive: str, times: Function) -> Any:
    f = getattr(jax, primitive)(lambda x, y: _opaque(times, x, y))
    terms = partial(_terms, times)
    if primitive == "custom_jvp":
        f.defjvp(lambda args, tangents: (f(*args), sum(terms(*args, *tangents))))
    else:
        f.defvjp(lambda *args: (f(*args), args), lambda args, c: terms(args[0], args[1], c, c))
    return f


def _with_nondiff_argnums(primitive: str, times: Function) -> Function:
    """Two functions are passed between and after the arrays. A rule receives them first, in their order."""
    f = getattr(jax, primitive)(lambda x, times, y, terms: _opaque(times, x, y), nondiff_argnums=(1, 3))

    def jvp(times: Function, terms: Function, args: Any, tangents: Any) -> Any:
        return f(args[0], times, args[1], terms), sum(terms(times, *args, *tangents))

    if primitive == "custom_jvp":
        f.defjvp(jvp)
    else:
        f.defvjp(lambda *args: (f(*args), args[::2]), lambda times, terms, args, c: terms(times, *args, c, c))
    return lambda x, y: f(x, times, y, _terms)


def _with_symbolic_zeros(primitive: str, times: Function) -> Any:
    """The rule leaves out the term of an argument that JAX says is constant."""
    f = getattr(jax, primitive)(lambda x, y: _opaque(times, x, y))

    def jvp(args: Any, tangents: Any) -> Any:
        terms = _terms(times, *args, *(None if isinstance(t, SymbolicZero) else t for t in tangents))
        return f(*args), sum(term for term in terms if term is not None)

    def forward(*args: Any) -> Any:
        values = [arg.value for arg in args]
        # A residual holds no Python flag, but keeps its structure.
        return f(*values), (values, [() if arg.perturbed else None for arg in args])

    def backward(residuals: Any, c: Any) -> Any:
        (x, y), marks = residuals
        return _terms(times, x, y, *(None if mark is None else c for mark in marks))

    if primitive == "custom_jvp":
        f.defjvp(jvp, symbolic_zeros=True)
    else:
        f.defvjp(forward, backward, symbolic_zeros=True)
    return f


OPTIONS = {
    "none": _with_rule,
    "nondiff_argnums": _with_nondiff_argnums,
    "symbolic_zeros": _with_symbolic_zeros,
}
# What the function is called from.
CALLERS: dict[str, Callable[[Function], Function]] = {
    "none": lambda f: f,
    "cond": lambda f: lambda x, y: lax.cond(y[0] > 0, f, lambda x, y: -f(x, -y), x, y),
    "scan": lambda f: lambda x, y: lax.map(lambda y: f(x, y), jnp.stack([y, y])).mean(0),
    "checkpoint": jax.checkpoint,
}


@harnesses(
    ["custom_jvp", "custom_vjp"],
    smoke(),
    standard(variant=["grad"]),
    standard(inside=["cond"], variant=["grad_vmap"]),
    full(inside=list(FLOWS), variant=["grad", "vmap_each", *BATCHED_GRADS]),
    full(inside=list(FLOWS), variant=["grad_vmap"], vmap_only=[0, 1]),
    full(caller=list(CALLERS), variant=["grad", *BATCHED_GRADS]),
    full(option=list(OPTIONS), caller=list(CALLERS), variant=["grad", "grad_vmap"]),
    full(option=["nondiff_argnums", "symbolic_zeros"], variant=["vmap_each", "vmap_grad"]),
    full(option=list(OPTIONS), wrt=[(0,), (1,)], variant=["grad", "grad_vmap"]),
    full(option=["symbolic_zeros"], wrt=[(0,), (1,)], caller=list(CALLERS), variant=["grad"]),
)
def custom_rule(
    primitive: str,
    dtype: str,
    inside: str = "none",
    caller: str = "none",
    option: str = "none",
    wrt: tuple[int, ...] | None = None,
) -> Harness:
    return Harness(
        fn=CALLERS[caller](OPTIONS[option](primitive, FLOWS[inside])),
        inputs=families((5,), dtype, [inputs.normal], others=[(5,)], draws=3),
        reference=lambda x, y: np.sin(x) * y,
        tolerance=Residual(16 + 4 * excess("sin", dtype)),
        derivative=Derivative(wrt=wrt, is_reverse_only=primitive == "custom_vjp"),
    )
