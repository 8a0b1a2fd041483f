"""Keeps a reference that is written in JAX off the device, where it would be its own judge."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.semantics.equations import exact_step, is_narrowing
from jax_conformance.harness.semantics.graph import Equation, graph_of
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.semantics.rules.elements import double


def on_the_host(reference: Callable[..., Any]) -> Callable[..., Any]:
    """What it asks of JAX is traced and interpreted, in wider precision. What it asks of NumPy just runs."""

    def hosted(*args: Any) -> Any:
        # This comes first, since JAX 0.10 remembers the type that it has given to a NumPy array.
        with jax.enable_x64(True):
            result, traced = _traced(reference, args)
            if not traced.jaxpr.out_avals:
                return result
            try:
                wide = iter(Interpreter(_step).run(graph_of(traced.lojax.jaxpr), []))
            except Unjudged as doubt:
                raise HarnessError(f"the reference uses JAX, and cannot be interpreted: {doubt}") from doubt
        leaves, tree = jax.tree.flatten(_traced(reference, jax.tree.map(np.copy, args))[0])
        # An index is as wide as the case's own setting makes it.
        return jax.tree.unflatten(
            tree, [_like(next(wide), x) if isinstance(x, jax.Array) else x for x in leaves]
        )

    return hosted


def _traced(reference: Callable[..., Any], args: Any) -> tuple[Any, Any]:
    """Its result, and the trace of the JAX arrays in that."""
    results = []

    def of_nothing() -> list[Any]:
        results.append(reference(*args))
        return [each for each in jax.tree.leaves(results) if isinstance(each, jax.Array)]

    try:
        traced = jax.jit(of_nothing).trace()
    except jax.errors.JAXTypeError as error:
        raise HarnessError(
            "the reference gives a JAX array to NumPy or to an `if`, so it cannot be interpreted; "
            "write it all in NumPy, or all in JAX"
        ) from error
    return results[0], traced


def _step(equation: Equation, operands: Arrays) -> Arrays:
    """A conversion to single precision only says what the reference works in."""
    if is_narrowing(equation) and equation.outputs[0].dtype.itemsize >= 4:
        return operands
    return exact_step(equation, operands)


def _like(wide: np.ndarray, traced: Any) -> np.ndarray:
    if not dtypes.is_inexact(wide.dtype):
        return wide.astype(traced.dtype)
    return wide if traced.dtype.name in dtypes.NEEDS_X64 else double(wide)
