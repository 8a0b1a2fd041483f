"""Each kernel as a program of its own. What follows it in the whole program may hide that it is wrong."""

from collections.abc import Hashable, Iterator

import numpy as np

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
        for kernel, operands in self._first_calls.values():
            # Such a kernel cannot run without its `shard_map`.
            if any(each.name in COLLECTIVES for each in kernel.bodies[0].walk()):
                continue
            given = {v: x for v, x in zip(kernel.inputs, operands, strict=True) if v.constant is None}
            part = Part.of(Graph(list(given), [kernel], kernel.outputs), list(given.values()), step)
            if not any(map(_may_be_unwritten, part.values(kernel.outputs))):
                yield part


def _may_be_unwritten(result: np.ndarray) -> bool:
    return result.dtype != bool and bool(same(result, unwritten((), result.dtype)).any())
