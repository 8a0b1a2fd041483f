"""Runs a graph: control flow here, on the host, and every other equation by a function of the caller's."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jax_conformance.harness.semantics import grids, shards
from jax_conformance.harness.semantics.graph import Equation, Graph
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

Step = Callable[[Equation, Arrays], Arrays]
# It yields each equation that it needs computed, and is sent the results. So the shards of a
# `shard_map` can run side by side, and meet at each collective.
Execution = Generator[tuple[Equation, Arrays], Any, Arrays]

MOST_TRIPS = 100_000


@dataclass
class Interpreter:
    step: Step
    # Where to cut each `while` short. A loop that ends on the device may never end in other arithmetic.
    trip_limits: Mapping[Equation, int] = field(default_factory=dict)
    # Told the arguments of each graph as it starts, and each value as it is made.
    on_graph: Callable[[Graph, Arrays], None] = lambda graph, args: None
    on_results: Callable[[Equation, Arrays], None] = lambda equation, results: None
    on_kernel: Callable[[Equation, Arrays], None] = lambda equation, operands: None
    # Whether kernels find memory otherwise than usual, where that is left open.
    other_memory: bool = False
    # The most trips that each `while` has made.
    trips: dict[Equation, int] = field(default_factory=dict)

    def run(self, graph: Graph, args: Arrays) -> Arrays:
        execution, results = self._graph(graph, args), None
        while True:
            try:
                equation, operands = execution.send(results)
            except StopIteration as end:
                return list(end.value)
            results = self.step(equation, operands)

    def _graph(self, graph: Graph, args: Arrays) -> Execution:
        self.on_graph(graph, args)
        held = dict(zip(graph.inputs, args, strict=True))
        for equation in graph.equations:
            operands = [held[each] if each.constant is None else each.constant for each in equation.inputs]
            if equation.bodies:
                results = yield from self._with_bodies(equation, operands)
            else:
                results = yield equation, operands
            self.on_results(equation, results)
            held.update(zip(equation.outputs, results, strict=True))
            for value in graph.last_uses[equation]:
                del held[value]
        return [held[each] if each.constant is None else each.constant for each in graph.outputs]

    def _with_bodies(self, equation: Equation, operands: Arrays) -> Execution:
        match equation.name:
            case "cond":
                return (yield from self._graph(_branch(equation, operands[0]), operands[1:]))
            case "while":
                return (yield from self._while(equation, operands))
            case "scan":
                return (yield from self._scan(equation, operands))
            case grids.KERNEL:
                self.on_kernel(equation, operands)
                return (yield from grids.executed(equation, operands, self._graph, self.other_memory))
            case "shard_map":
                executions = [
                    self._graph(equation.bodies[0], each) for each in shards.split(equation, operands)
                ]
                return shards.join(equation, shards.side_by_side(equation, executions, self.step))
        return (yield from self._graph(equation.bodies[0], operands))

    def _while(self, equation: Equation, operands: Arrays) -> Execution:
        condition, body = equation.bodies
        first, second = equation.params["cond_nconsts"], equation.params["body_nconsts"]
        for_condition, for_body = operands[:first], operands[first : first + second]
        carry, trips = operands[first + second :], 0
        while trips != self.trip_limits.get(equation):
            # Under vmap each member has its own condition, and keeps its values once that fails.
            (is_running,) = yield from self._graph(condition, [*for_condition, *carry])
            if not is_running.any():
                break
            if (trips := trips + 1) > MOST_TRIPS:
                where = f" at {equation.source}" if equation.source else ""
                raise Unjudged(f"the rest, since a loop makes more than {MOST_TRIPS:,} trips{where}")
            stepped = yield from self._graph(body, [*for_body, *carry])
            if not is_running.all():
                stepped = [_where(is_running, *pair) for pair in zip(stepped, carry, strict=True)]
            carry = stepped
        self.trips[equation] = max(trips, self.trips.get(equation, 0))
        return carry

    def _scan(self, equation: Equation, operands: Arrays) -> Execution:
        fixed, carried = scan_counts(equation)
        consts, carry, xs = operands[:fixed], operands[fixed : fixed + carried], operands[fixed + carried :]
        order = range(equation.params["length"])
        rows = {}
        for i in reversed(order) if equation.params["reverse"] else order:
            results = yield from self._graph(equation.bodies[0], [*consts, *carry, *(x[i, ...] for x in xs)])
            carry, rows[i] = results[:carried], results[carried:]
        if not rows:
            return [*carry, *(np.empty(value.shape, value.dtype) for value in equation.outputs[carried:])]
        return [*carry, *map(np.stack, zip(*(rows[i] for i in order), strict=True))]


def scan_counts(equation: Equation) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in equation.params:
        return equation.params["num_consts"], equation.params["num_carry"]
    # Since JAX 0.11.
    consts, carry, _ = equation.params["ft_in"].unpack()
    return len(consts), len(carry)


def _branch(equation: Equation, index: np.ndarray) -> Graph:
    return equation.bodies[int(np.clip(index, 0, len(equation.bodies) - 1))]


def _where(is_running: np.ndarray, stepped: np.ndarray, kept: np.ndarray) -> np.ndarray:
    trailing = (1,) * (stepped.ndim - is_running.ndim)
    return np.where(is_running.reshape(is_running.shape + trailing), stepped, kept)
