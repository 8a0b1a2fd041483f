"""Cuts a program down to the smallest part that still fails, with recorded values fed in at the cuts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jax_conformance.harness.model.minimising import minimised
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter, Step
from jax_conformance.harness.semantics.rule import Arrays

# Of a loop's body, this many of the first executions are tried.
TRIPS_TRIED = 3


@dataclass(frozen=True)
class Part:
    graph: Graph
    # What each value was when the equations ran one at a time.
    recorded: Mapping[Value, np.ndarray]
    # For the bodies of its control flow, the arguments of their first executions.
    calls: Mapping[Graph, Sequence[Arrays]]

    @classmethod
    def of(cls, graph: Graph, args: Arrays, step: Step) -> "Part":
        recorded = dict(zip(graph.inputs, args, strict=True))
        own, calls = set(graph.equations), dict[Graph, list[Arrays]]()

        def keep_results(equation: Equation, results: Arrays) -> None:
            if equation in own:
                recorded.update(zip(equation.outputs, results, strict=True))

        def keep_call(body: Graph, args: Arrays) -> None:
            if len(calls.setdefault(body, [])) < TRIPS_TRIED:
                calls[body].append(args)

        Interpreter(step, on_graph=keep_call, on_results=keep_results).run(graph, args)
        return cls(graph, recorded, calls)

    def values(self, wanted: Sequence[Value]) -> Arrays:
        return [self.recorded[each] if each.constant is None else each.constant for each in wanted]

    def keeping(self, equations: Sequence[Equation]) -> "Part":
        """No value in between is made an output, since that would change what the compiler fuses."""
        made = dict.fromkeys(value for equation in equations for value in equation.outputs)
        used = dict.fromkeys(value for equation in equations for value in equation.inputs)
        needed = {*self.graph.outputs, *(value for each in self.graph.equations for value in each.inputs)}
        inputs = [value for value in used if value not in made and value.constant is None]
        outputs = [v for v in made if v in self.graph.outputs or (v in needed and v not in used)]
        return Part(Graph(inputs, equations, outputs), self.recorded, self.calls)


def smallest(part: Part, fails: Callable[[Part], bool], step: Step) -> Part:
    """No one equation can be taken out of the result. It may lie inside a loop or a branch of `part`."""

    def suffices(equations: Sequence[Equation]) -> bool:
        nonlocal part
        if still_fails := fails(candidate := part.keeping(equations)):
            part = candidate
        return still_fails

    minimised(part.graph.equations, suffices)
    # A shard_map's body cannot run without it.
    loops = [equation for equation in part.graph.equations if equation.name != "shard_map"]
    for body in (body for equation in loops for body in equation.bodies if body.equations):
        for args in part.calls.get(body, ()):
            if fails(inner := Part.of(body, args, step)):
                return smallest(inner, fails, step)
    return part
