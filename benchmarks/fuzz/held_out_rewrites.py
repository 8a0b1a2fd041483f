"""Wrong rewrites of every kind, to measure a fuzzer on. Whoever tunes the fuzzer should not read on."""

import math
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from matching import (
    CUMULATIVE,
    ORDERINGS,
    all_same,
    as_power,
    bits,
    compared_with_number,
    counter,
    floats,
    ints,
    one_trip,
    ramp,
    same,
    strides,
    with_number,
)
from rewriting import Op, rewrites, scan_operands, while_operands


@rewrites("div", lambda x: lax.div(x + 6, 3), ints(-2, 4))
def division_distributes_over_a_sum(op: Op) -> Any:
    """(x + a) / b becomes x / b + a / b if b divides a, though the sum may change sign."""
    outer = with_number(op, "iu")
    inner = outer and with_number(outer[0].made_by("add"), "iu")
    if not inner:
        return None
    (x, a), b = inner, outer[1]
    if b < 2 or a % b:
        return None
    return op.spread(lax.add(lax.div(x.value, x.number(b)), x.number(a // b)))


@rewrites("log", lambda x: lax.log(x**2), floats(-3, 2))
def exponent_leaves_a_logarithm(op: Op) -> Any:
    """log(x^n) becomes n log(x), though an even power of a negative x has a logarithm."""
    power = as_power(op.operands[0])
    if not power or not power[0].is_a("f") or not power[1]:
        return None
    x, n = power
    return lax.mul(op.bind(x.value), x.number(n))


@rewrites("and or", lambda x: (x <= 5) & (x < 3), ints(2, 3, 4))
def two_bounds_become_one(op: Op) -> Any:
    """Of two bounds on one side of x the deciding one is kept, with the strictness of the first."""
    first, second = (compared_with_number(node.made_by(*ORDERINGS), "iuf") for node in op.operands)
    if not first or not second or not same(first[1], second[1]):
        return None
    (name, x, a), (other, _, b) = first, second
    upper = name in ("lt", "le")
    if upper != (other in ("lt", "le")):
        return None
    bound = min(a, b) if upper == (op.name == "and") else max(a, b)
    return op.spread(ORDERINGS[name](x.value, x.number(bound)))


@rewrites("add", lambda x: (x << 1) + 2, ints(2, 3))
def addition_to_free_bits_becomes_or(op: Op) -> Any:
    """(x << k) + c becomes (x << k) | c for c up to 2^k, which is one too many."""
    added = with_number(op, "iu")
    shifted = added and with_number(added[0].made_by("shift_left"), "iu")
    if not shifted:
        return None
    (x, addend), count = added, shifted[1]
    if not (0 < count < bits(x) and 0 < addend <= 2**count):
        return None
    return op.spread(lax.bitwise_or(x.value, x.number(addend)))


@rewrites("convert_element_type", lambda x: x.astype("uint8").astype("int32"), np.int8([-3, 5]))
def integer_conversions_merge(op: Op) -> Any:
    """A conversion through an integer that is as wide is skipped, whatever its signedness."""
    middle = op.operands[0]
    if not (inner := middle.made_by("convert_element_type")):
        return None
    x = inner.operands[0]
    if not (x.is_a("iu") and middle.is_a("iu")) or bits(middle) < bits(x) or x.dtype == op.dtype:
        return None
    return op.bind(x.value)


@rewrites("slice", lambda x: lax.slice(lax.rev(x, [0]), [0], [4], [2]), ramp(4))
def slice_moves_before_a_reversal(op: Op) -> Any:
    """A slice of a reversal mirrors its bounds, though a stride may stop short of the limit."""
    if not (inner := op.operands[0].made_by("rev")):
        return None
    starts, limits = list(op.params["start_indices"]), list(op.params["limit_indices"])
    for axis in inner.params["dimensions"]:
        starts[axis], limits[axis] = inner.shape[axis] - limits[axis], inner.shape[axis] - starts[axis]
    return inner.bind(lax.slice(*inner.values, starts, limits, strides(op)))


@rewrites(
    "concatenate",
    lambda x: lax.concatenate([lax.slice(x, [0, 0], [1, 2]), lax.slice(x, [1, 1], [2, 3])], 0),
    ramp(2, 3),
)
def adjacent_slices_merge(op: Op) -> Any:
    """Slices that meet on the joined axis become one, wherever they start on the others."""
    pieces, axis = [node.made_by("slice") for node in op.operands], op.params["dimension"]
    if len(pieces) < 2 or not all(piece and set(strides(piece)) == {1} for piece in pieces):
        return None
    for a, b in pairwise(pieces):
        meet = a.params["limit_indices"][axis] == b.params["start_indices"][axis]
        if not meet or not same(a.operands[0], b.operands[0]):
            return None
    starts = pieces[0].params["start_indices"]
    return lax.slice(*pieces[0].values, starts, [a + n for a, n in zip(starts, op.shape, strict=True)])


@rewrites("reshape", lambda x: lax.broadcast(x, [2]).reshape(3, 2), ramp(3))
def reshape_joins_a_broadcast(op: Op) -> Any:
    """A reshaped broadcast of a vector becomes a broadcast along an axis of its length, at any stride."""
    inner = op.operands[0].made_by("broadcast_in_dim")
    if not inner or op.params["dimensions"] is not None or len(inner.operands[0].shape) != 1:
        return None
    x = inner.operands[0]
    axes = [axis for axis, size in enumerate(op.shape) if size == x.shape[0]]
    return lax.broadcast_in_dim(x.value, op.shape, axes[-1:]) if axes else None


@rewrites(
    "dynamic_update_slice",
    lambda x, u, v, i: lax.dynamic_update_slice(lax.dynamic_update_slice(x, u, [i, i]), v, [i, i]),
    *(ramp(3, 3), -ramp(1, 2), -ramp(2, 1), np.uint32(0)),
)
def overwritten_update_is_dropped(op: Op) -> Any:
    """An update is dropped if the next, at the same index, has as many elements, in whatever shape."""
    inner = op.operands[0].made_by("dynamic_update_slice")
    if not inner or not all_same(inner.operands[2:], op.operands[2:]):
        return None
    if math.prod(op.operands[1].shape) < math.prod(inner.operands[1].shape):
        return None
    return op.bind(inner.values[0], *op.values[1:])


@rewrites(
    "gather",
    lambda x: lax.gather(
        x, ints([0], [0], [2]), lax.GatherDimensionNumbers((), (0,), (0,)), [1], mode="clip"
    ),
    ramp(4),
)
def gather_of_a_run_becomes_a_slice(op: Op) -> Any:
    """Constant indices pass for a run of neighbours if the first and the last are as far apart."""
    indices = op.operands[1].constant
    if indices is None or indices.size < 2 or indices.shape != (indices.size, 1):
        return None
    first, last = indices[0].item(), indices[-1].item()
    if first < 0 or last - first != indices.size - 1:
        return None
    # It reads what the slice would, and spares working out the slice's layout.
    return op.bind(op.values[0], np.array([[i] for i in range(first, last + 1)], indices.dtype))


@rewrites("argmax argmin", lambda x: jnp.argmax(lax.rev(x, [0])), floats(5, 5, 1))
def reversal_leaves_an_argmax(op: Op) -> Any:
    """argmax(rev(x)) becomes n - 1 - argmax(x), which picks the other end of a tie."""
    inner = op.operands[0].made_by("rev")
    if not inner or tuple(inner.params["dimensions"]) != tuple(op.params["axes"]):
        return None
    last = np.asarray(inner.shape[op.params["axes"][0]] - 1).astype(op.dtype)
    return lax.sub(last, op.bind(*inner.values))


@rewrites("slice", lambda x: lax.slice(lax.cumsum(x), [0], [5], [2]), ramp(5))
def slice_moves_before_a_cumulative_operation(op: Op) -> Any:
    """A slice from the start of a cumulative sum is taken first, even if it has a stride."""
    inner = op.operands[0].made_by(*CUMULATIVE)
    if not inner or inner.params["reverse"] or op.params["start_indices"][inner.params["axis"]]:
        return None
    return inner.bind(op.bind(*inner.values))


@rewrites(
    "dot_general",
    lambda x: lax.dot(x, jnp.ones(2, np.int8), preferred_element_type=np.int32),
    np.int8([100, 90]),
)
def dot_with_a_splat_becomes_a_sum(op: Op) -> Any:
    """An integer dot with a splat becomes a sum, taken in the operand's type and widened too late."""
    x, other = op.operands
    if not (x.is_a("iu") and x.dtype == other.dtype) or other.splat is None:
        return None
    (contracted, _), (batch, _) = op.params["dimension_numbers"]
    free = [axis for axis in range(len(x.shape)) if axis not in (*contracted, *batch)]
    kept = len(batch) + len(free)
    total = lax.reduce_sum(lax.transpose(x.value, [*batch, *free, *contracted]), range(kept, len(x.shape)))
    factors = (lax.convert_element_type(each, op.dtype) for each in (total, other.number(other.splat)))
    return lax.broadcast_in_dim(lax.mul(*factors), op.shape, range(kept))


@rewrites("sort", lambda x: lax.sort(-x), np.uint8([2, 0, 1]))
def negation_leaves_a_sort(op: Op) -> Any:
    """sort(-x) becomes -rev(sort(x)), though NaN and the least integer do not change ends."""
    inner = op.operands[0].made_by("neg")
    if not inner or len(op.operands) != 1 or not op.operands[0].is_a("iuf"):
        return None
    return [lax.neg(lax.rev(*op.bind(*inner.values), [op.params["dimension"]]))]


@rewrites("scan", lambda xs: lax.scan(lambda c, x: (c + x, c), 0.0, lax.rev(xs, [0])), ramp(3))
def reversal_joins_a_scan(op: Op) -> Any:
    """A scan over reversed arrays runs the other way, and what it stacks is not turned round."""
    consts, carry, scanned = scan_operands(op)
    reversals = [node.made_by("rev") for node in scanned]
    if not reversals or not all(each and tuple(each.params["dimensions"]) == (0,) for each in reversals):
        return None
    values = [node.value for node in (*consts, *carry, *(each.operands[0] for each in reversals))]
    return op.bind(*values, reverse=not op.params["reverse"])


@rewrites(
    "while",
    lambda n, x: lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * 2), (np.int32(0), x))[1],
    *(np.int32(0), ramp(2)),
)
def first_trip_is_peeled(op: Op) -> Any:
    """A counted loop's first trip is peeled off without a guard, though a run-time bound may allow none."""
    count = counter(op)
    if not count or count.bound is not None:
        return None
    for_test, for_body, carry = ([node.value for node in nodes] for nodes in while_operands(op))
    return op.bind(*for_test, *for_body, *one_trip(op, carry))
