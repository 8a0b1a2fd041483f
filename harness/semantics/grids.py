"""A Pallas kernel on the host: its body runs at each point of its grid in turn, on blocks of its arrays."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

KERNEL = "pallas_call"
# What a body may ask of the grid.
QUERIES = ("program_id", "num_programs")

Execution = Generator[Any, Any, Arrays]


def jaxprs_of(params: Mapping[str, Any]) -> list[Any]:
    """The body, and then the index map of each input and output."""
    return [params["jaxpr"], *(each.index_map_jaxpr for each in params["grid_mapping"].block_mappings)]


def unwritten(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """What Pallas's own interpreter leaves in memory. A device may leave anything."""
    if dtypes.is_inexact(dtype):
        return np.full(shape, np.nan, dtype)
    return np.full(shape, np.iinfo(dtype).min if dtype.kind in "iu" else 0, dtype)


def executed(
    kernel: Any, operands: Arrays, run: Callable[[Any, Arrays], Execution], other_memory: bool
) -> Execution:
    """`run(graph, args)` gives a graph's outputs, followed by the last values of its Refs.

    With `other_memory`, outputs start as zeros, and an aliased input sees what is written to its output.
    """
    fresh: Callable[..., np.ndarray] = np.zeros if other_memory else unwritten
    mapping, (body, *index_maps) = kernel.params["grid_mapping"], kernel.bodies
    bounds, operands = (
        iter(operands[: mapping.num_dynamic_grid_bounds]),
        operands[mapping.num_dynamic_grid_bounds :],
    )
    grid = [each if isinstance(each, int) else int(next(bounds)) for each in mapping.grid]
    aliased = {output: operands[place] for place, output in kernel.params["input_output_aliases"]}
    outputs = [aliased.get(i, fresh(x.shape, x.dtype)) for i, x in enumerate(kernel.outputs)]
    scalars, arrays = (
        operands[: mapping.num_index_operands],
        [*operands[mapping.num_index_operands :], *outputs],
    )
    arrays = list(map(np.array, arrays))
    scratch = [unwritten(each.shape, each.dtype) for each in body.inputs[len(scalars) + len(arrays) :]]
    # `vmap` adds axes that the body does not know of.
    own_axes = [axis for axis in range(len(grid)) if axis not in mapping.vmapped_dims]
    for point in np.ndindex(*grid):
        places = []
        for index_map, block in zip(index_maps, mapping.block_mappings, strict=True):
            indices = yield from run(index_map, [*(np.array(i, np.int32) for i in point), *scalars])
            places.append([_span(*pair) for pair in zip(block.block_shape, indices, strict=False)])
        values = body.inputs[len(scalars) :]
        blocks = [
            _read(x, place).reshape(value.shape)
            for x, place, value in zip(arrays, places, values, strict=False)
        ]
        answers = {
            name: [each[axis] for axis in own_axes] for name, each in zip(QUERIES, (point, grid), strict=True)
        }
        results = yield from _answering(run(body, [*scalars, *blocks, *scratch]), answers)
        scalars, blocks = results[: len(scalars)], list(results[len(scalars) :])
        scratch = blocks[len(arrays) :]
        arrays = list(map(_written, arrays, places, blocks))
        for place, output in kernel.params["input_output_aliases"] if other_memory else ():
            arrays[place - len(scalars)] = arrays[output - len(outputs)].copy()
    return arrays[len(arrays) - len(outputs) :]


def _answering(execution: Execution, answers: Mapping[str, Sequence[int]]) -> Execution:
    results = None
    while True:
        try:
            equation, operands = execution.send(results)
        except StopIteration as end:
            return list(end.value)
        if equation.name in answers:
            results = [np.array(answers[equation.name][equation.params["axis"]], equation.outputs[0].dtype)]
        else:
            results = yield equation, operands


def _span(dimension: Any, index: np.ndarray) -> range:
    kind, size = type(dimension).__name__, getattr(dimension, "block_size", 1)
    if kind not in ("Blocked", "Squeezed", "Element"):
        raise Unjudged(f"a kernel's {kind} block has no rule")
    start = int(index) - dimension.padding[0] if kind == "Element" else int(index) * size
    return range(start, start + size)


def _overlap(array: np.ndarray, place: Sequence[range]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A block may hang over an end. Where the rest lies in the array, and in the block."""
    ends = [np.clip([x.start, x.stop], 0, length) for x, length in zip(place, array.shape, strict=True)]
    within = (slice(*(each - x.start)) for each, x in zip(ends, place, strict=True))
    return (*(slice(*each) for each in ends), ...), (*within, ...)


def _read(array: np.ndarray, place: Sequence[range]) -> np.ndarray:
    block, (in_array, in_block) = unwritten(list(map(len, place)), array.dtype), _overlap(array, place)
    block[in_block] = array[in_array]
    return block


def _written(array: np.ndarray, place: Sequence[range], block: np.ndarray) -> np.ndarray:
    # The exact run gives wider values than the array has.
    array = array if array.itemsize >= block.itemsize else array.astype(block.dtype)
    in_array, in_block = _overlap(array, place)
    array[in_array] = block.reshape(list(map(len, place)))[in_block]
    return array
