"""An ill-typed equation has no meaning, so whatever a device makes of it is no fault of the device's."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from jax_conformance.harness.model.errors import one_line, text_of
from jax_conformance.harness.semantics.rule import Unjudged

LONGEST_REASON = 400


def require_well_typed(closed: Any) -> None:
    """Tracing does not see to it: a transformation may build an equation without asking its primitive."""
    try:
        core.check_jaxpr(closed.jaxpr)
    except Exception as error:
        # The rest is a listing of the program.
        reason = one_line(error).partition(" while checking jaxpr:")[0]
        raise Unjudged(f"JAX itself finds the program ill-typed: {reason[:LONGEST_REASON]}") from error


def require_declared_types(eqn: Any, lowered: Sequence[Any], source: str) -> None:
    declared, given = (_types(avals) for avals in ([var.aval for var in eqn.outvars], lowered))
    if declared != given:
        where = f" at {source}" if source else ""
        raise Unjudged(
            f"{eqn.primitive.name}{where} is ill-typed: it declares {declared}, "
            f"and its lowering gives {given}"
        )


def require_valid_lowering(name: str, fn: Callable[..., Any], args: Sequence[Any]) -> None:
    """Lowers for the host, since a platform's own lowering is part of what is tested."""
    try:
        jax.jit(fn).trace(*args).lower(lowering_platforms=("cpu",))
    except Exception as error:
        if "verifier errors" in text_of(error):
            raise Unjudged(f"{name} is ill-typed: {one_line(error)[:LONGEST_REASON]}") from error


def _types(avals: Sequence[Any]) -> str:
    return ", ".join(
        f"{each.dtype}{list(each.shape)}" if hasattr(each, "dtype") else "token" for each in avals
    )
