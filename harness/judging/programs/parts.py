"""Cuts a program down to the smallest part that still fails, with recorded values fed in at the cuts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

import numpy as np

from jax_conformance.harness.judging.programs.sharpening import is_sum
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.minimising import minimised
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.semantics.interpreter import Interpreter, Step
from jax_conformance.harness.semantics.rule import Arrays

# Of a loop's body, this many of the first executions are tried.
TRIPS_TRIED = 3
# The surroundings of a sum reach this many equations along each path.
NEAR = 3
# In a part of at most this many equations, every beginning is tried too.
SHORT = 12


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

    @cached_property
    def _places(self) -> Mapping[Equation, int]:
        return {equation: place for place, equation in enumerate(self.graph.equations)}

    def could_have_run(self, equations: Sequence[Equation]) -> bool:
        """False if a value would be computed again, and then meet what was recorded as made from it.

        The two need not fit: a denominator that is all rounding may become zero, under its old numerator.
        """
        bits = {equation: 1 << place for place, equation in enumerate(equations)}
        # For each value, the kept equations that it depends on through kept ones alone, and through a cut.
        live, frozen = defaultdict[Value, int](int), defaultdict[Value, int](int)
        places = [self._places[equation] for equation in equations]
        for equation in self.graph.equations[min(places) : max(places) + 1]:
            anew, recorded = (reduce(or_, (each[x] for x in equation.inputs), 0) for each in (live, frozen))
            if equation in bits and anew & recorded:
                return False
            for value in equation.outputs:
                if equation not in bits:
                    frozen[value] = anew | recorded
                else:
                    own = bits[equation] if dtypes.is_inexact(value.dtype) else 0
                    live[value], frozen[value] = anew | own, recorded
        return True

    def surroundings(self) -> Iterator["Part"]:
        """Each sum with the few equations after it, and with those before it, as a compiler fuses them."""
        equations = self.graph.equations
        for place, centre in enumerate(equations):
            if not is_sum(centre):
                continue
            after, before = equations[place + 1 :], equations[:place][::-1]
            for others, ends in ((after, ("inputs", "outputs")), (before, ("outputs", "inputs"))):
                if near := self._near(centre, others, *ends):
                    yield self.keeping([each for each in equations if each is centre or each in near])

    def _near(self, centre: Equation, others: Sequence[Equation], entry: str, way_on: str) -> list[Equation]:
        steps, near = dict.fromkeys(getattr(centre, way_on), 0), list[Equation]()
        for other in others:
            distance = min((steps[x] for x in getattr(other, entry) if x in steps), default=NEAR)
            may_fuse = distance < NEAR and not other.bodies and not is_sum(other)
            if may_fuse and self.could_have_run([centre, *near, other]):
                near.append(other)
                steps |= dict.fromkeys(getattr(other, way_on), distance + 1)
        return near


def smallest(part: Part, fails: Callable[[Part], bool], step: Step) -> Part:
    """No one equation can be taken out of the result. It may lie inside a loop or a branch of `part`."""

    def suffices(equations: Sequence[Equation]) -> bool:
        nonlocal part
        if still_fails := start.could_have_run(equations) and fails(candidate := part.keeping(equations)):
            part = candidate
        return still_fails

    start = part

    kept = minimised(part.graph.equations, suffices)
    # An equation that hides the fault, as a maximum does, can only go together with those after it.
    if len(kept) <= SHORT:
        any(suffices(kept[:length]) for length in range(2, len(kept) - 1))
    loops = [equation for equation in part.graph.equations if equation.has_free_bodies]
    for body in (body for equation in loops for body in equation.bodies if body.equations):
        for args in part.calls.get(body, ()):
            if fails(inner := Part.of(body, args, step)):
                return smallest(inner, fails, step)
    return part
