"""Finds what a primitive with no rule computes, by calling its lowering on tracers in place of MLIR values.

That works for a lowering made of `mlir.lower_fun`, or one that hands its operands on. One that builds an
operation itself, as a custom call does, raises. JAX has no public way to read a lowering, so this file alone
knows three names in the module of `mlir.lower_fun`. Without them only a primitive's `impl` is followed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from jax_conformance.harness.model.errors import one_line
from jax_conformance.harness.semantics.rule import Unjudged, listed

_MLIR = mlir.lower_fun.__globals__


@dataclass(frozen=True)
class _Context:
    """As much of a `LoweringRuleContext` as `lower_fun` reads."""

    avals_in: Sequence[Any]
    avals_out: Sequence[Any]
    module_context = platforms = name_stack = tokens_in = dim_var_values = const_lowering = None
    replace = replace

    def set_tokens_out(self, tokens: None) -> None:
        pass


def is_kernel(params: Mapping[str, Any]) -> bool:
    return "interpret" in params


def expansion_of(eqn: Any) -> Any | None:
    """A jaxpr of other primitives that computes the same. None if there is none."""
    context = _Context([var.aval for var in eqn.invars], [var.aval for var in eqn.outvars])
    # A kernel means what its interpreter makes of its body and its grid, however it is compiled.
    params = {**eqn.params, "interpret": True} if is_kernel(eqn.params) else eqn.params
    for rule in _rules(eqn.primitive):
        with suppress(Exception), eqn.ctx.manager:
            jaxpr = _traced(rule, context, params)
            # The `impl` of most primitives only binds them again.
            if not _only_binds(jaxpr, eqn.primitive):
                return jaxpr
    return None


def discharged(closed: Any) -> Any:
    """The same jaxpr with values in place of the Refs that it makes, as JAX gives it to a compiler."""
    rule = mlir.lower_fun(core.jaxpr_as_fun(closed))
    try:
        with closed.eqns[0].ctx.manager:
            return _traced(rule, _Context(closed.in_avals, closed.out_avals), {})
    except Exception as error:
        raise Unjudged(f"the program's Refs cannot be followed: {one_line(error)}") from error


def _rules(primitive: core.Primitive) -> Iterator[Callable[..., Any]]:
    """The common one is first, since a platform's own is part of what is tested."""
    for table in (_MLIR.get("_lowerings", {}), _MLIR.get("_platform_specific_lowerings", {}).get("cpu", {})):
        if primitive in table:
            yield table[primitive].rule
    yield lambda context, *operands, **params: primitive.impl(*operands, **params)


def _only_binds(closed: Any, primitive: core.Primitive) -> bool:
    eqns = closed.eqns
    if len(eqns) == 1 and eqns[0].primitive.name == "jit":
        return _only_binds(eqns[0].params["jaxpr"], primitive)
    return len(eqns) == 1 and eqns[0].primitive is primitive


def _traced(rule: Callable[..., Any], context: _Context, params: Mapping[str, Any]) -> Any:
    # Inside a `shard_map`, its axes must be in scope.
    mesh = jax.sharding.get_abstract_mesh()
    axes = [(name, mesh.shape[name]) for name in mesh.manual_axes]
    trace = jax.make_jaxpr(lambda *args: listed(rule(context, *args, **params)), axis_env=axes)
    with _evaluating():
        if axes:
            # An equation does not say whether its `shard_map` tracks the axes that values vary along.
            with suppress(Exception), _checking_vma():
                return trace(*context.avals_in)
        return trace(*context.avals_in)


@contextmanager
def _checking_vma() -> Iterator[None]:
    usual = jax.config.values["check_vma"]
    jax.config.update("check_vma", True)
    try:
        yield
    finally:
        jax.config.update("check_vma", usual)


def _evaluated(
    module: None, jaxpr: Any, name_stack: None, tokens: None, consts: Sequence[Any], *args: Any, **_: Any
) -> tuple[Sequence[Any], None]:
    return jax.core.eval_jaxpr(jaxpr, consts, *args), None


@contextmanager
def _evaluating() -> Iterator[None]:
    """Has `lower_fun` evaluate its jaxpr where it would emit it."""
    stand_ins: dict[str, Any] = {"jaxpr_subcomp": _evaluated, "ir_consts": lambda consts, *_, **__: consts}
    usual = {name: _MLIR[name] for name in stand_ins if name in _MLIR}

    def call(name: str, *args: Any, **keywords: Any) -> Any:
        # A library may compute eagerly while it is traced, and that is lowered in earnest.
        is_in_earnest = mlir.ir.Context.current is not None
        return (usual if is_in_earnest else stand_ins)[name](*args, **keywords)

    _MLIR.update({name: partial(call, name) for name in usual})
    try:
        yield
    finally:
        _MLIR.update(usual)
