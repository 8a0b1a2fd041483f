"""Wrong rewrites of reductions, cumulative operations, windows, products and sorts."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from matching import CUMULATIVE, floats, ramp, with_number
from rewriting import Op, rewrites

_IDENTITIES = {"reduce_window_sum": 0, "reduce_window_max": -np.inf, "reduce_window_min": np.inf}


@rewrites("reduce_max reduce_min", lambda x: jnp.max(x * -2), ramp(3))
def factor_leaves_an_extremum(op: Op) -> Any:
    """max(x * c) becomes max(x) * c, whatever the sign of c."""
    scaled = with_number(op.operands[0].made_by("mul"), "if")
    if not scaled or scaled[0].shape != op.operands[0].shape:
        return None
    x, factor = scaled
    return lax.mul(op.bind(x.value), x.number(factor))


@rewrites("reduce_sum", lambda x: lax.broadcast_in_dim(x, (2, 3), (0, 1)).sum(1), ramp(2, 1))
def sum_of_a_broadcast_is_a_product(op: Op) -> Any:
    """A sum of a broadcast multiplies by the sizes of the new axes, and not of the stretched ones."""
    inner = op.operands[0].made_by("broadcast_in_dim")
    if not inner or not inner.operands[0].is_a("iufc"):
        return None
    x, summed, old = inner.operands[0], op.params["axes"], inner.params["broadcast_dimensions"]
    kept = [axis for axis in range(len(inner.shape)) if axis not in summed]
    total = lax.reduce_sum(x.value, [i for i, axis in enumerate(old) if axis in summed])
    copies = x.number(math.prod(inner.shape[axis] for axis in summed if axis not in old))
    axes = [kept.index(axis) for axis in old if axis in kept]
    return lax.broadcast_in_dim(lax.mul(total, copies), op.shape, axes)


@rewrites(" ".join(CUMULATIVE), lambda x: lax.cumsum(lax.rev(x, [0]), reverse=True), ramp(3))
def reversal_leaves_a_cumulative_operation(op: Op) -> Any:
    """cumsum(rev(x)) becomes rev(cumsum(x)) with `reverse` set, where it should be toggled."""
    inner = op.operands[0].made_by("rev")
    if not inner or op.params["axis"] not in inner.params["dimensions"]:
        return None
    return inner.bind(op.bind(*inner.values, reverse=True))


@rewrites(
    " ".join(_IDENTITIES),
    lambda x: lax.reduce_window(lax.pad(x, 0.0, [(1, 1, 0)]), -np.inf, lax.max, [2], [1], "VALID"),
    -ramp(3),
)
def pad_joins_a_window(op: Op) -> Any:
    """A pad becomes the window's own padding, and zero passes for the identity of max and min."""
    inner = op.operands[0].made_by("pad")
    if not inner or inner.operands[1].splat not in (0, _IDENTITIES[op.name]):
        return None
    config = inner.params["padding_config"]
    if any(min(low, high) < 0 or interior for low, high, interior in config):
        return None
    if any(dilation != 1 for dilation in op.params["base_dilation"]):
        return None
    padding = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(config, op.params["padding"], strict=True))
    return op.bind(inner.values[0], padding=padding)


@rewrites(
    "dot_general",
    lambda x, y: lax.dot_general(x.transpose(1, 0, 2), y, (([2], [0]), ([], []))),
    *(ramp(2, 2, 3), ramp(3)),
)
def transpose_joins_a_dot(op: Op) -> Any:
    """A transposed operand goes into the dimension numbers, which cannot reorder its free axes."""
    contracted, batch = map(list, op.params["dimension_numbers"])
    for side, operand in enumerate(op.operands):
        if not (inner := operand.made_by("transpose")):
            continue
        x, permutation = inner.operands[0], inner.params["permutation"]
        taken = (*contracted[side], *batch[side])
        free = [axis for i, axis in enumerate(permutation) if i not in taken]
        if [x.shape[axis] for axis in free] != [x.shape[axis] for axis in sorted(free)]:
            continue
        for axes in (contracted, batch):
            axes[side] = tuple(permutation[axis] for axis in axes[side])
        values = op.values
        values[side] = x.value
        return op.bind(*values, dimension_numbers=(tuple(contracted), tuple(batch)))
    return None


@rewrites(
    "conv_general_dilated",
    lambda x, kernel: lax.conv(lax.pad(x, 0.0, [(0, 0, 0), (0, 0, 0), (1, 0, 0)]), kernel, [1], "VALID"),
    *(ramp(1, 1, 3), ramp(1, 1, 2)),
)
def pad_joins_a_convolution(op: Op) -> Any:
    """A pad with zeros becomes the convolution's own padding, with its two ends exchanged."""
    inner = op.operands[0].made_by("pad")
    if not inner or inner.operands[1].splat != 0 or any(n != 1 for n in op.params["lhs_dilation"]):
        return None
    config = inner.params["padding_config"]
    batch, feature, *spatial = op.params["dimension_numbers"].lhs_spec
    if any((*config[batch], *config[feature])) or any(min(each) < 0 or each[2] for each in config):
        return None
    padding = tuple(
        (low + config[axis][1], high + config[axis][0])
        for axis, (low, high) in zip(spatial, op.params["padding"], strict=True)
    )
    return op.bind(inner.values[0], op.values[1], padding=padding)


@rewrites("sort", lambda x: lax.sort(lax.sort(x, 1), 0), floats([4, 3], [2, 1]))
def second_sort_is_dropped(op: Op) -> Any:
    """A sort of what is already sorted is dropped, along whichever axis that was."""
    inner = op.operands[0].made_by("sort")
    return op.values if inner and len(op.operands) == len(inner.operands) == 1 else None
