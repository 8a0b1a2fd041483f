"""A `shard_map` on the host: its operands are cut into blocks, and its shards meet at each collective."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jax_conformance.harness.semantics.graph import Equation
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

# Where a shard is along each axis of the mesh.
Place = dict[str, int]

# The rules of these take and give arrays with one more leading axis, over the members of the group.
COLLECTIVES = (
    *("psum", "psum_invariant", "unreduced_psum", "reduce_scatter", "unreduced_reduce_scatter"),
    *("all_gather", "all_gather_invariant", "all_gather_reduced", "all_to_all", "ragged_all_to_all"),
    *("pmax", "pmin", "ppermute", "pbroadcast", "axis_index"),
)


def _places(shard_map: Equation) -> list[Place]:
    manual = shard_map.params.get("newly_manual_axes") or shard_map.params["manual_axes"]
    sizes = {name: size for name, size in shard_map.params["mesh"].shape.items() if name in manual}
    return [dict(zip(sizes, index, strict=True)) for index in np.ndindex(*sizes.values())]


def _names(axes: Any) -> tuple[str, ...]:
    """A number among them is an axis of the array, which `vmap` leaves in a reduction."""
    listed = axes if isinstance(axes, tuple) else (axes,)
    return tuple(name for name in listed if not isinstance(name, int | None))


def _rank(shard_map: Equation, place: Place, names: Sequence[str]) -> tuple[int, int]:
    """A shard's position among those that differ from it only along `names`, and their number."""
    sizes = [shard_map.params["mesh"].shape[name] for name in names]
    position = sum(place[name] * math.prod(sizes[i + 1 :]) for i, name in enumerate(names))
    return position, math.prod(sizes)


def _block(shard_map: Equation, place: Place, spec: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    if spec.unreduced:
        raise Unjudged(f"a value enters or leaves the shard_map at {shard_map.source} as partial sums")
    ranks = (_rank(shard_map, place, _names(axes)) for axes in spec.update(reduced=frozenset()))
    slices = [
        slice(n * i // count, n * (i + 1) // count) for (i, count), n in zip(ranks, shape, strict=False)
    ]
    return *slices, ...


def split(shard_map: Equation, operands: Arrays) -> list[Arrays]:
    pairs = list(zip(operands, shard_map.params["in_specs"], strict=True))
    return [[x[_block(shard_map, place, spec, x.shape)] for x, spec in pairs] for place in _places(shard_map)]


def join(shard_map: Equation, results: Sequence[Arrays]) -> Arrays:
    joined = []
    for value, spec, *blocks in zip(shard_map.outputs, shard_map.params["out_specs"], *results, strict=True):
        joined.append(whole := np.empty(value.shape, np.result_type(*blocks)))
        # Backwards, so that of several copies the first one stays.
        for place, block in reversed(list(zip(_places(shard_map), blocks, strict=True))):
            whole[_block(shard_map, place, spec, value.shape)] = block
    return joined


def side_by_side(
    shard_map: Equation, executions: Sequence[Generator[Any, Any, Arrays]], step: Callable[..., Arrays]
) -> list[Arrays]:
    """Runs each shard up to its next collective, does that for all of them, and so on to the end."""

    def advance(
        execution: Generator[Any, Any, Arrays], results: Arrays | None
    ) -> tuple[Equation | None, Arrays]:
        try:
            equation, operands = execution.send(results)
            while equation.name not in COLLECTIVES:
                equation, operands = execution.send(step(equation, operands))
        except StopIteration as end:
            return None, end.value
        return equation, operands

    answers: Sequence[Arrays | None] = [None] * len(executions)
    while True:
        waiting_at, arrays = zip(*map(advance, executions, answers), strict=True)
        if len(set(waiting_at)) > 1:
            raise Unjudged(f"the shards of the shard_map at {shard_map.source} reach different collectives")
        if waiting_at[0] is None:
            return list(arrays)
        answers = _collective(shard_map, waiting_at[0], arrays, step)


def _collective(
    shard_map: Equation, equation: Equation, operands: Sequence[Arrays], step: Callable[..., Arrays]
) -> list[Arrays]:
    names, places = _names(equation.params.get("axes", equation.params.get("axis_name"))), _places(shard_map)
    if not places[0].keys() >= set(names):
        raise Unjudged(f"{equation.name} at {equation.source} is over other axes than its own shard_map's")
    groups: dict[tuple[int, ...], list[int]] = {}
    for shard in sorted(range(len(places)), key=lambda shard: _rank(shard_map, places[shard], names)):
        along_other_axes = tuple(i for name, i in places[shard].items() if name not in names)
        groups.setdefault(along_other_axes, []).append(shard)
    answers: dict[int, Arrays] = {}
    for group in groups.values():
        stacked = list(map(np.stack, zip(*(operands[shard] for shard in group), strict=True)))
        results = step(_for_group(shard_map, equation, names, len(group)), stacked)
        answers |= {shard: [each[i, ...] for each in results] for i, shard in enumerate(group)}
    return [answers[shard] for shard in range(len(places))]


class Group(NamedTuple):
    """Where a collective that is stacked over its group came from."""

    member: Equation
    shard_map: Equation
    axes: tuple[str, ...]


@lru_cache(maxsize=256)
def _for_group(shard_map: Equation, equation: Equation, axes: tuple[str, ...], size: int) -> Equation:
    inputs, outputs = (
        [replace(value, shape=(size, *value.shape), constant=None) for value in values]
        for values in (equation.inputs, equation.outputs)
    )
    params = {**equation.params, "group_size": size, "group": Group(equation, shard_map, axes)}
    return replace(equation, params=params, inputs=inputs, outputs=outputs)


def own(equation: Equation) -> Equation:
    """As the program has it."""
    return group.member if (group := equation.params.get("group")) else equation
