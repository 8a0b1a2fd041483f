"""Patterns that several rewrites look for, and arguments for their witnesses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from rewriting import Node, Op, outline, while_operands

ORDERINGS = {"lt": lax.lt, "le": lax.le, "gt": lax.gt, "ge": lax.ge}
COMPARISONS = ORDERINGS | {"eq": lax.eq, "ne": lax.ne}
CUMULATIVE = ("cumsum", "cumprod", "cummax", "cummin")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def ints(*values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def floats(*values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def ramp(*shape: int) -> np.ndarray:
    return np.arange(1, 1 + math.prod(shape), dtype=np.float32).reshape(shape)


def bits(x: Node) -> int:
    return 8 * x.dtype.itemsize


def fits(value: Any, x: Node) -> bool:
    return np.iinfo(x.dtype).min <= value <= np.iinfo(x.dtype).max


def same(a: Node, b: Node, depth: int = 4) -> bool:
    """Whether a compiler would hold them as one value, once it has merged common subexpressions."""
    if a is b:
        return True
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.splat is not None:
        return a.splat == b.splat
    first, second = a.producer, b.producer
    if not (depth and first and second and b.made_by(first.name)) or len(first.equation.outvars) > 1:
        return False
    return all_same(first.operands, second.operands, depth - 1) and str(first.params) == str(second.params)


def all_same(first: Sequence[Node], second: Sequence[Node], depth: int = 4) -> bool:
    return len(first) == len(second) and all(same(a, b, depth) for a, b in zip(first, second, strict=True))


def either_way(op: Op) -> list[tuple[Node, Node]]:
    a, b = op.operands
    return [(a, b), (b, a)]


def with_number(op: Op | None, kinds: str) -> tuple[Node, Any] | None:
    """The operands of `x op number`, or of `number op x` if the order is of no account."""
    if not op:
        return None
    pairs = either_way(op) if op.name in ("add", "mul") else either_way(op)[:1]
    for x, other in pairs:
        if x.is_a(kinds) and x.dtype == other.dtype == op.dtype and other.splat is not None:
            return x, other.splat
    return None


def compared_with_number(op: Op | None, kinds: str) -> tuple[str, Node, Any] | None:
    """A comparison, turned so that the number is on the right."""
    if not op:
        return None
    for name, (x, other) in zip((op.name, _MIRRORED.get(op.name, op.name)), either_way(op), strict=True):
        if x.is_a(kinds) and other.splat is not None:
            return name, x, other.splat
    return None


def as_power(node: Node) -> tuple[Node, int] | None:
    if op := node.made_by("integer_pow"):
        return op.operands[0], op.params["y"]
    op = node.made_by("square", "mul")
    if op and same(op.operands[0], op.operands[-1]) and op.operands[0].dtype == node.dtype:
        return op.operands[0], 2
    return None


def strides(op: Op) -> tuple[int, ...]:
    return op.params["strides"] or (1,) * len(op.shape)


@dataclass(frozen=True)
class Counter:
    """Of a loop `for (i = start; i < bound; i += step)`."""

    start: int
    # None if it is known only at run time.
    bound: int | None
    step: int


def counter(loop: Op) -> Counter | None:
    for_test, for_body, carry = while_operands(loop)
    test, body = outline(loop, "cond_jaxpr", for_test), outline(loop, "body_jaxpr", for_body)
    less, tested = test.outputs[0].made_by("lt"), test.inputs[len(for_test) :]
    # Under vmap, a test can have an answer for each example.
    if not less or less.shape or less.operands[0] not in tested:
        return None
    i = tested.index(less.operands[0])
    stepped = with_number(body.outputs[i].made_by("add"), "iu")
    if not stepped or stepped[0] is not body.inputs[len(for_body) + i] or carry[i].splat is None:
        return None
    start, step = carry[i].splat, stepped[1]
    return Counter(start, less.operands[1].splat, step) if step > 0 and fits(start + step, carry[i]) else None


def one_trip(loop: Op, carry: Sequence[Any]) -> list[Any]:
    consts = [node.value for node in while_operands(loop)[1]]
    return list(jaxpr_as_fun(loop.params["body_jaxpr"])(*consts, *carry))
