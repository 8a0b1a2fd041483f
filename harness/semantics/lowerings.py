"""Says in terms of other primitives what one with no rule computes, and what a jaxpr with Refs does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any

import jax
from jax.extend import core

from jax_conformance.harness.model.errors import one_line
from jax_conformance.harness.semantics.rule import Unjudged, listed
from jax_conformance.harness.semantics.stablehlo import run_module

# A platform that JAX has no rules for gets the common ones. A platform's own are part of what is tested.
_PLATFORMS = ("generic", "cpu")


def expansion_of(eqn: Any) -> Any | None:
    """A jaxpr of other primitives that computes the same. None if there is none."""
    primitive, avals = eqn.primitive, [var.aval for var in eqn.invars]
    # An `impl` keeps what a lowering loses: the user's source lines, and whole factorisations.
    with suppress(Exception), eqn.ctx.manager:
        jaxpr = _traced(partial(primitive.impl, **eqn.params), avals)
        # That of most primitives only binds them again.
        if not _only_binds(jaxpr, primitive):
            return jaxpr
    alone = jax.jit(
        lambda *args: primitive.bind(*args, **primitive.get_bind_params(eqn.params)), keep_unused=True
    )
    for platform in _PLATFORMS:
        with suppress(Exception):
            types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in avals]
            module = alone.trace(*types).lower(lowering_platforms=(platform,)).compiler_ir("stablehlo")
            return jax.make_jaxpr(partial(run_module, module))(*types)
    return None


def discharged(closed: Any) -> Any:
    """The same jaxpr with values for Refs. The last values of those that it is given are further outputs."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), list(getattr(closed, "consts", ()))
    avals = [var.aval for var in jaxpr.invars]
    values = [
        jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, jax.ref.AbstractRef) else x for x in avals
    ]

    def of_values(*args: Any) -> Any:
        # `run_state` takes a jaxpr with no constants, and is all that JAX offers of its discharging.
        opened = _traced(partial(_evaluated, jaxpr, len(consts)), [*map(jax.typeof, consts), *avals]).jaxpr
        given = (True,) * len(opened.invars)
        return _run_state().impl(*consts, *args, jaxpr=opened, which_linear=None, is_initialized=given)

    try:
        with jaxpr.eqns[0].ctx.manager if jaxpr.eqns else nullcontext():
            return _traced(of_values, values)
    except Exception as error:
        raise Unjudged(f"the program's Refs cannot be followed: {one_line(error)}") from error


def _evaluated(jaxpr: Any, count: int, *args: Any) -> Any:
    return jax.core.eval_jaxpr(jaxpr, args[:count], *args[count:])


@cache
def _run_state() -> core.Primitive:
    from jax.experimental import pallas

    return jax.make_jaxpr(pallas.run_state(lambda ref: None))(0).eqns[-1].primitive


def _only_binds(closed: Any, primitive: core.Primitive) -> bool:
    eqns = closed.eqns
    if len(eqns) == 1 and eqns[0].primitive.name == "jit":
        return _only_binds(eqns[0].params["jaxpr"], primitive)
    return len(eqns) == 1 and eqns[0].primitive is primitive


def _traced(fn: Callable[..., Any], avals: Sequence[Any]) -> Any:
    # Inside a `shard_map`, its axes must be in scope.
    mesh = jax.sharding.get_abstract_mesh()
    axes = [(name, mesh.shape[name]) for name in mesh.manual_axes]
    trace = jax.make_jaxpr(lambda *args: listed(fn(*args)), axis_env=axes)
    if axes:
        # An equation does not say whether its `shard_map` tracks the axes that values vary along.
        with suppress(Exception), _checking_vma():
            return trace(*avals)
    return trace(*avals)


@contextmanager
def _checking_vma() -> Iterator[None]:
    usual = jax.config.values["check_vma"]
    jax.config.update("check_vma", True)
    try:
        yield
    finally:
        jax.config.update("check_vma", usual)
