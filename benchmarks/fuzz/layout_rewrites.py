"""Wrong rewrites of operations that move elements: shapes, dynamic slices, gathers and scatters."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from matching import ORDERINGS, all_same, compared_with_number, either_way, floats, ints, ramp, same, strides
from rewriting import Op, rewrites


@rewrites("transpose", lambda x: x.transpose(1, 0, 2).transpose(0, 2, 1), ramp(2, 3, 2))
def transposes_compose_backwards(op: Op) -> Any:
    """Two transposes become one in the wrong order, which is right if they commute."""
    if not (inner := op.operands[0].made_by("transpose")):
        return None
    permutation = [op.params["permutation"][axis] for axis in inner.params["permutation"]]
    return lax.reshape(lax.transpose(*inner.values, permutation), op.shape)


@rewrites("slice", lambda x: lax.slice(lax.slice(x, [0], [7], [2]), [1], [3]), ramp(7))
def slices_add_their_starts(op: Op) -> Any:
    """A slice of a slice adds the starts, without scaling the second by the first stride."""
    if not (inner := op.operands[0].made_by("slice")):
        return None
    starts = [a + b for a, b in zip(inner.params["start_indices"], op.params["start_indices"], strict=True)]
    steps = [a * b for a, b in zip(strides(inner), strides(op), strict=True)]
    limits = [start + (n - 1) * step + 1 for start, n, step in zip(starts, op.shape, steps, strict=True)]
    return lax.slice(*inner.values, starts, limits, steps)


@rewrites("pad", lambda x: lax.pad(lax.pad(x, 0.0, [(-1, 0, 0)]), 0.0, [(2, 0, 0)]), ramp(3))
def pads_add_their_edges(op: Op) -> Any:
    """Two pads with one value become one, which brings back what the first had cut off."""
    inner = op.operands[0].made_by("pad")
    if not inner or not same(inner.operands[1], op.operands[1]):
        return None
    first, second = inner.params["padding_config"], op.params["padding_config"]
    if any(interior for _, _, interior in second):
        return None
    return lax.pad(
        *inner.values, [(a[0] + b[0], a[1] + b[1], a[2]) for a, b in zip(first, second, strict=True)]
    )


@rewrites("transpose", lambda x: lax.broadcast(x, [3]).transpose(2, 0, 1), ramp(2, 2))
def transpose_joins_a_broadcast(op: Op) -> Any:
    """A transposed broadcast becomes a broadcast, even if the operand's own axes change places."""
    if not (inner := op.operands[0].made_by("broadcast_in_dim")):
        return None
    x = inner.operands[0]
    axes = sorted(op.params["permutation"].index(axis) for axis in inner.params["broadcast_dimensions"])
    if any(size not in (1, op.shape[axis]) for size, axis in zip(x.shape, axes, strict=True)):
        return None
    return lax.broadcast_in_dim(x.value, op.shape, axes)


@rewrites("rev", lambda x, y: lax.rev(lax.concatenate([x, y], 1), [0, 1]), ramp(2, 1), -ramp(2, 2))
def reversal_enters_a_concatenation(op: Op) -> Any:
    """A reversal moves onto the pieces, which change order only if joined on its first axis."""
    inner = op.operands[0].made_by("concatenate")
    if not inner or not op.params["dimensions"]:
        return None
    pieces = [op.bind(piece) for piece in inner.values]
    return inner.bind(*(pieces[::-1] if op.params["dimensions"][0] == inner.params["dimension"] else pieces))


@rewrites(
    "dynamic_slice",
    lambda x, update, i: lax.dynamic_slice(lax.dynamic_update_slice(x, update, [i]), [i], [1]),
    *(ramp(5), -ramp(3), np.uint32(3)),
)
def update_is_forwarded_to_a_read(op: Op) -> Any:
    """A read where an update was written takes its first elements, though a smaller read clamps less."""
    inner = op.operands[0].made_by("dynamic_update_slice")
    if not inner or not all_same(inner.operands[2:], op.operands[1:]):
        return None
    update = inner.operands[1]
    if any(read > written for read, written in zip(op.shape, update.shape, strict=True)):
        return None
    return lax.slice(update.value, [0] * len(op.shape), op.shape)


@rewrites("dynamic_update_slice", lambda x: lax.dynamic_update_slice(jnp.zeros(4), x, [3]), ramp(2))
def update_of_a_splat_becomes_a_pad(op: Op) -> Any:
    """An update of a splat at a constant index becomes a pad, and the index is not clamped."""
    base, update, *indices = op.operands
    if any(node.splat is None for node in (base, *indices)):
        return None
    config = []
    for index, size, whole in zip(indices, update.shape, op.shape, strict=True):
        # Further out, nothing of the update is left either.
        low = min(max(index.splat, -size), whole)
        config.append((low, whole - size - low, 0))
    return lax.pad(update.value, base.number(base.splat), config)


@rewrites(
    "gather",
    lambda i: lax.gather(
        jnp.ones(3), i, lax.GatherDimensionNumbers((), (0,), (0,)), [1], mode="fill", fill_value=-5
    ),
    ints([1], [3]),
)
def gather_from_a_splat_is_the_splat(op: Op) -> Any:
    """A gather from a splat becomes a splat, also where an index out of bounds asks for the fill value."""
    table = op.operands[0]
    return None if table.splat is None else op.spread(table.number(table.splat))


@rewrites(
    "add add_any",
    lambda y, i, x: y + lax.scatter(jnp.zeros(3), i, x, lax.ScatterDimensionNumbers((), (0,), (0,))),
    *(ramp(3), ints([1]), floats(10)),
)
def addend_becomes_the_base_of_a_scatter(op: Op) -> Any:
    """y + scatter(zeros) becomes scatter(y), also for a scatter that overwrites."""
    for scattered, y in either_way(op):
        inner = scattered.made_by("scatter-add", "scatter")
        if inner and inner.operands[0].splat == 0 and y.shape == inner.shape:
            return inner.bind(y.value, *inner.values[1:])
    return None


@rewrites("lt le gt ge", lambda x: lax.select(lax.iota(np.int32, 4) < 3, x, -x), ramp(4))
def comparison_of_an_iota_is_folded(op: Op) -> Any:
    """An iota's comparison with a number at or past its end is folded, one too early for < and >=."""
    compared = compared_with_number(op, "iuf")
    iota = compared and compared[1].made_by("iota")
    if not iota or compared[2] < iota.shape[iota.params["dimension"]] - 1:
        return None
    return op.spread(ORDERINGS[compared[0]](0, 1))
