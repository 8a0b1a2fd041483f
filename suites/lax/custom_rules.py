"""Derivative rules of a program's own, with control flow in them. The function is always sin(x) · y."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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


def _with_rule(primitive: str, times: Function) -> Function:
    def opaque(x: Any, y: Any) -> Any:
        """So that a rule that is ignored shows."""
        return lax.stop_gradient(times(x, jnp.sin(x), y))

    def terms(x: Any, y: Any, dx: Any, dy: Any) -> Any:
        return times(x, jnp.cos(x) * y, dx), times(x, jnp.sin(x), dy)

    if primitive == "custom_jvp":
        forward = jax.custom_jvp(opaque)
        forward.defjvp(lambda args, tangents: (forward(*args), sum(terms(*args, *tangents))))
        return forward
    reverse = jax.custom_vjp(opaque)
    reverse.defvjp(lambda *args: (reverse(*args), args), lambda args, c: terms(args[0], args[1], c, c))
    return reverse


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
)
def custom_rule(primitive: str, dtype: str, inside: str = "none", caller: str = "none") -> Harness:
    return Harness(
        fn=CALLERS[caller](_with_rule(primitive, FLOWS[inside])),
        inputs=families((5,), dtype, [inputs.normal], others=[(5,)], draws=3),
        reference=lambda x, y: np.sin(x) * y,
        tolerance=Residual(16 + 4 * excess("sin", dtype)),
        derivative=Derivative(is_reverse_only=primitive == "custom_vjp"),
    )
