"""A program as a graph that can be changed and printed again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jax_conformance.harness.judging.sources.program import Program, Spec, dividing
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.reduction.literals import is_short, pattern_of
from jax_conformance.harness.reduction.noise import Noise, spreads_of
from jax_conformance.harness.reduction.printing import source_of
from jax_conformance.harness.reduction.traits import has_index_out_of_range
from jax_conformance.harness.semantics.equations import exact_step
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.rule import Arrays


def constant(array: np.ndarray) -> Value:
    return Value(array.shape, array.dtype, array)


def _by_a_rule(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Other values of its type, which a script can have. They are those of `like`, if that has a rule."""
    if pattern := pattern_of(like):
        return pattern.array(array.shape, array.dtype.name)
    is_square = array.ndim > 1 and array.shape[-1] == array.shape[-2]
    diagonal = (
        int(np.nan_to_num(abs(array.flat[0]), posinf=0)) if is_square and array.dtype.kind in "fc" else 0
    )
    return Noise(0, spreads_of(array.dtype.name)[0], diagonal).array(array.shape, array.dtype.name)


class Draft:
    def __init__(self, program: Program) -> None:
        self.program, self.graph = program, program.graph()
        self.equations = list(self.graph.walk())
        self.arguments = dict(zip(self.graph.inputs, program.args, strict=True))
        self.specs = dict(zip(self.graph.inputs, program.specs, strict=False))
        self.donated = {self.graph.inputs[position] for position in program.donated}
        self._recorded: dict[Value, np.ndarray] = {}

    @cached_property
    def has_index_out_of_range(self) -> bool:
        return has_index_out_of_range(self.program, self.graph)

    def recorded(self, value: Value) -> np.ndarray:
        """What it holds when it is first made. In a body that never runs, ones."""
        if value.constant is not None:
            return value.constant
        if not self._recorded:
            with np.errstate(all="ignore"):
                Interpreter(
                    exact_step,
                    on_graph=lambda graph, args: self._record(graph.inputs, args),
                    on_results=lambda equation, results: self._record(equation.outputs, results),
                ).run(self.graph, self.program.args)
        return dtypes.cast(self._recorded.get(value, np.ones(value.shape)), value.dtype)

    def _record(self, values: Sequence[Value], arrays: Arrays) -> None:
        for value, array in zip(values, arrays, strict=True):
            self._recorded.setdefault(value, array)

    def argument(self, array: np.ndarray, spec: Spec = (), *, like: Value | None = None) -> Value:
        """A further one, which only a program that uses it takes. It is placed and donated as `like` is."""
        value = Value(array.shape, array.dtype)
        if not self.program.is_borrowed and not is_short(array):
            array = _by_a_rule(array, self.arguments.get(like or value, array))
        self.arguments[value], self.specs[value] = array, spec or (self.specs.get(like, ()) if like else ())
        if like in self.donated:
            self.donated.add(value)
        return value

    def printed(
        self, graph: Graph | None = None, replaced: Mapping[Value, Value] | None = None, **changes: Any
    ) -> Program:
        graph = graph or self.graph
        source, inputs = source_of(Graph(list(self.arguments), graph.equations, graph.outputs), replaced)
        mesh = self.program.mesh
        own: dict[str, Any] = {
            "source": source,
            "calls": [[self.arguments[value] for value in inputs]],
            "specs": [dividing(self.specs.get(value, ()), value.shape, mesh) for value in inputs]
            if mesh
            else (),
            "donated": tuple(position for position, value in enumerate(inputs) if value in self.donated),
        }
        return replace(self.program, **(own | changes))

    def with_equation(self, old: Equation, **changes: Any) -> Graph:
        return mapped(
            self.graph, lambda value: value, lambda was, new: replace(new, **changes) if was is old else new
        )


def mapped(
    graph: Graph, on_value: Callable[[Value], Value], on_equation: Callable[[Equation, Equation], Equation]
) -> Graph:
    """In the order of execution, at every depth.

    `on_equation` is given the old equation, and one with the new operands. It may give that new outputs.
    """
    made: dict[Value, Value] = {}

    def new(value: Value) -> Value:
        return made[value] if value in made else made.setdefault(value, on_value(value))

    def walk(graph: Graph) -> Graph:
        equations = []
        for old in graph.equations:
            inputs = list(map(new, old.inputs))
            changed = on_equation(old, replace(old, inputs=inputs, bodies=list(map(walk, old.bodies))))
            if changed.outputs is not old.outputs:
                made.update(zip(old.outputs, changed.outputs, strict=True))
            equations.append(replace(changed, outputs=list(map(new, old.outputs))))
        return Graph(list(map(new, graph.inputs)), equations, list(map(new, graph.outputs)))

    return walk(graph)
