"""Each kernel as a program of its own. What follows it in the whole program may hide that it is wrong."""

from collections.abc import Hashable, Iterator

from jax_conformance.harness.judging.programs.parts import Part
from jax_conformance.harness.semantics.graph import Equation, Graph
from jax_conformance.harness.semantics.grids import unwritten
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.elements import same
from jax_conformance.harness.semantics.shards import COLLECTIVES


class Kernels:
    def __init__(self) -> None:
        self._first_calls: dict[Hashable, tuple[Equation, Arrays]] = {}

    def add(self, kernel: Equation, operands: Arrays) -> None:
        self._first_calls.setdefault(kernel.signature, (kernel, operands))

    def parts(self, step: Step) -> Iterator[Part]:
        return (part for part in self._alone(step) if not _leaves_memory(part))

    def with_unwritten_memory(self, graph: Graph, step: Step) -> Iterator[Equation]:
        """Those of the graph's kernels. Such memory may hold anything."""
        used = {equation.signature for equation in graph.walk()}
        kernels = (part.graph.equations[0] for part in self._alone(step) if _leaves_memory(part))
        return (kernel for kernel in kernels if kernel.signature in used)

    def _alone(self, step: Step) -> Iterator[Part]:
        for kernel, operands in self._first_calls.values():
            # Such a kernel cannot run without its `shard_map`.
            if not any(each.name in COLLECTIVES for each in kernel.bodies[0].walk()):
                given = {v: x for v, x in zip(kernel.inputs, operands, strict=True) if v.constant is None}
                yield Part.of(Graph(list(given), [kernel], kernel.outputs), list(given.values()), step)


def _leaves_memory(part: Part) -> bool:
    results = part.values(part.graph.outputs)
    return any(x.dtype != bool and same(x, unwritten((), x.dtype)).any() for x in results)
