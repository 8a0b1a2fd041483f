"""Turns a user's function and arguments into a graph, and refuses what cannot be judged here."""

import math
import traceback
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.sharding import Mesh, NamedSharding

from jax_conformance.harness.model.errors import UsageError, one_line
from jax_conformance.harness.model.settings import host_memory
from jax_conformance.harness.semantics.graph import NOT_THE_USERS, Graph, Value, ends_of, graph_of, on_host
from jax_conformance.harness.semantics.ill_typed import require_well_typed
from jax_conformance.harness.semantics.leaves import staged
from jax_conformance.harness.semantics.steadying import steadied

# Each costs about a millisecond, over all the runs.
MOST_STEPS = 1_000_000
# A rule and its comparator hold about this many wide copies of an equation's arrays.
WORKING_COPIES = 6
LONGEST_MESSAGE = 400


@dataclass(frozen=True)
class Traced:
    jaxpr: Any
    graph: Graph
    args: Sequence[np.ndarray]
    # For each output, its path in the function's result.
    output_names: Sequence[str]
    # If the program is sharded: its mesh, and the sharding of each argument that has one.
    mesh: Mesh | None
    shardings: Sequence[NamedSharding | None]
    # The graph's inputs that the user's own `jit` donates.
    donated: Set[Value]


def trace(fn: Callable[..., Any], args: Sequence[Any], *, is_opaque: bool = False) -> Traced:
    """An opaque program is only to be called, so its graph has no equations."""
    require_program(fn, args)
    try:
        program = staged(fn, args)
    except Exception as error:
        raise UsageError(f"the function cannot be traced on these arguments: {brief(error)}") from error
    jaxpr, leaves = steadied(program.jaxpr), program.args
    if not jaxpr.out_avals:
        raise UsageError("the function returns no array, so there is nothing to judge")
    require_well_typed(jaxpr)
    graph = ends_of(jaxpr) if is_opaque else graph_of(jaxpr)
    _refuse_if_too_large(graph)
    shardings = [_named(getattr(leaf, "sharding", None)) for leaf in leaves]
    calls = (zip(eqn.invars, eqn.params.get("donated_invars", ()), strict=False) for eqn in jaxpr.eqns)
    donated = {id(var) for pairs in calls for var, is_donated in pairs if is_donated}
    return Traced(
        jaxpr,
        graph,
        [
            on_host(leaf).astype(value.dtype, copy=False)
            for leaf, value in zip(leaves, graph.inputs, strict=True)
        ],
        program.output_names,
        next((mesh for mesh in _meshes(jaxpr, shardings) if isinstance(mesh, Mesh) and not mesh.empty), None),
        shardings,
        {value for value, var in zip(graph.inputs, jaxpr.jaxpr.invars, strict=True) if id(var) in donated},
    )


def require_program(fn: Any, args: Any) -> None:
    if not callable(fn) or not isinstance(args, tuple | list):
        given = f"{type(fn).__name__} and {type(args).__name__}"
        raise UsageError(f"expected a function and a tuple of its arguments, not {given}")
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(args)):
        raise UsageError("an argument is a ShapeDtypeStruct; check needs its values")


def brief(error: BaseException) -> str:
    """With the last line of the user's own that it passed through."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    places = (f" ({x.filename}:{x.lineno})" for x in frames if not x.filename.startswith(NOT_THE_USERS))
    return one_line(error)[:LONGEST_MESSAGE] + next(places, "")


def _named(sharding: Any) -> NamedSharding | None:
    return sharding if isinstance(sharding, NamedSharding) else None


def _meshes(jaxpr: Any, shardings: Sequence[NamedSharding | None]) -> Iterator[Any]:
    yield from (sharding.mesh for sharding in shardings if sharding)
    yield jax.sharding.get_mesh()
    yield from _meshes_in(jaxpr.jaxpr)


def _meshes_in(jaxpr: Any) -> Iterator[Any]:
    for param in (param for eqn in jaxpr.eqns for param in eqn.params.values()):
        yield from (getattr(each, "mesh", each) for each in (param if type(param) is tuple else [param]))
    for inner in core.subjaxprs(jaxpr):
        yield from _meshes_in(inner)


def steps_of(graph: Graph) -> int:
    """How many equations a run executes, if each `while` makes one trip and each `cond` its longest."""
    return sum(
        max(map(steps_of, each.bodies), default=1) * (each.params["length"] if each.name == "scan" else 1)
        for each in graph.equations
    )


def _wide_bytes(values: Sequence[Value]) -> int:
    return sum(math.prod(value.shape) * max(2 * value.dtype.itemsize, 8) for value in values)


def _peak_bytes(graph: Graph) -> int:
    inputs, held, peak = set(graph.inputs), 0, 0
    for equation in graph.equations:
        inner = max(map(_peak_bytes, equation.bodies), default=0)
        peak = max(peak, held + inner + WORKING_COPIES * _wide_bytes([*equation.inputs, *equation.outputs]))
        freed = [value for value in graph.last_uses[equation] if value not in inputs]
        held += _wide_bytes(equation.outputs) - _wide_bytes(freed)
    return max(peak, WORKING_COPIES * _wide_bytes(graph.outputs))


def _refuse_if_too_large(graph: Graph) -> None:
    needed = _wide_bytes(graph.inputs) + _peak_bytes(graph)
    memory = host_memory()
    if needed > memory:
        raise UsageError(
            f"the program needs about {needed / 1e9:,.0f} GB of memory on the host, which has "
            f"{memory / 1e9:,.0f} GB; check it on smaller arguments"
        )
    if (steps := steps_of(graph)) > MOST_STEPS:
        raise UsageError(
            f"the program executes {steps:,} equations, and the limit is {MOST_STEPS:,}; shorten its loops"
        )
