"""A program is its source, in plain `jax.lax`. So what is run, stored and handed over is one text."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jax_conformance.harness.device.call import Job
from jax_conformance.harness.device.meshes import MESH_AXES, mesh_of
from jax_conformance.harness.semantics.graph import Graph, graph_of
from jax_conformance.harness.semantics.rule import Arrays

# For each axis of an array: None, or the mesh axes that split it.
Spec = tuple[Any, ...]


def namespace() -> dict[str, Any]:
    """The names that a program's source may use."""
    return {"jax": jax, "lax": lax, "np": np, "P": PartitionSpec}


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def definition(name: str, parameters: Sequence[str], lines: Sequence[str], result: str) -> list[str]:
    return [f"def {name}({', '.join(parameters)}):", *indented([*lines, f"return {result}"])]


def function_in(source: str) -> Callable[..., Any]:
    names = namespace()
    exec(compile(source, "<string>", "exec"), names)
    function: Callable[..., Any] = names["f"]
    vars(function)["source"] = source
    return function


def graph_in(source: str, args: Sequence[Any]) -> Graph:
    return graph_of(jax.make_jaxpr(function_in(source))(*args))


def has_idle_loop(source: str, graph: Graph) -> bool:
    """JAX passes an unchanged carry around its loop. The graph then lacks a loop that a backend is given."""
    loops = sum(equation.name in ("scan", "while") for equation in graph.walk())
    return source.count("lax.scan(") + source.count("lax.while_loop(") > loops


def shard_count(part: Any, ways: Mapping[str, int]) -> int:
    """Into how many one part of a spec splits its axis. 0 if the mesh lacks an axis that it names."""
    return math.prod(ways.get(name, 0) for name in (part if isinstance(part, tuple) else [part] * bool(part)))


def dividing(spec: Spec, shape: Sequence[int], mesh: Sequence[int]) -> Spec:
    """An argument can be split only evenly."""
    ways = dict(zip(MESH_AXES, mesh, strict=False))
    parts = tuple(
        part if (count := shard_count(part, ways)) and size % count == 0 else None
        for part, size in zip(spec, shape, strict=False)
    )
    return parts if any(parts) else ()


@dataclass(frozen=True)
class Program:
    # Defines `f`, which returns a list of arrays.
    source: str
    # The arguments of each call.
    calls: Sequence[Arrays]
    x64: bool = False
    # The sizes of the mesh's axes, and how each argument is split over them.
    mesh: tuple[int, ...] = ()
    specs: Sequence[Spec] = ()
    donated: tuple[int, ...] = ()
    # From a user or a suite, whose values need not have one right answer. So only `check` can fault it.
    is_borrowed: bool = False

    @property
    def args(self) -> Arrays:
        return self.calls[0]

    @property
    def is_placeable(self) -> bool:
        """Whether each argument's spec is for this mesh, and splits it evenly."""
        placed = zip(self.specs, self.args, strict=False)
        return all(not any(spec) or dividing(spec, x.shape, self.mesh) == tuple(spec) for spec, x in placed)

    def identity(self) -> tuple[Any, ...]:
        arrays = tuple((x.dtype, x.shape, hash(x.tobytes())) for call in self.calls for x in call)
        return self.source, arrays, self.x64, self.mesh, tuple(self.specs), self.donated

    def job(self, devices: Sequence[Any]) -> Job:
        if not self.mesh:
            return Job(function_in(self.source), donated=self.donated)
        return Job(
            function_in(self.source), mesh_of(devices, self.mesh), lambda args: self.specs, self.donated
        )

    def graph(self) -> Graph:
        with tracing(self.x64, self.mesh):
            return graph_in(self.source, self.args)


@contextmanager
def tracing(x64: bool, mesh: tuple[int, ...]) -> Iterator[None]:
    """All that a program needs to be traced. No device has a part in it."""
    with ExitStack() as stack:
        stack.enter_context(jax.enable_x64(x64))
        if mesh:
            abstract = AbstractMesh(mesh, MESH_AXES[: len(mesh)], (AxisType.Auto,) * len(mesh))
            stack.enter_context(jax.sharding.use_abstract_mesh(abstract))
        yield
