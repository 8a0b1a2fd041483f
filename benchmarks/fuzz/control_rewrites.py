"""Wrong rewrites of branches and loops."""

from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from matching import counter, either_way, one_trip, ramp
from rewriting import Node, Op, Outline, outline, rewrites, scan_operands, while_operands

# A compiler gives up counting somewhere, and the count must fit the new loop's own counter.
_MOST_TRIPS = 2**20


def _fingerprint(body: Outline) -> list[Any]:
    def place(node: Node) -> Any:
        if node.producer:
            return body.ops.index(node.producer), node.index
        return (node.shape, node.dtype) if node.embedded else body.inputs.index(node)

    steps = [(op.name, str(op.params), [place(node) for node in op.operands]) for op in body.ops]
    return [*steps, *(str(node.value) if node.embedded else place(node) for node in body.outputs)]


@rewrites("cond", lambda p, x: lax.cond(p, lambda: x * 2, lambda: x * 3), np.True_, ramp(2))
def branches_that_look_alike_merge(op: Op) -> Any:
    """Branches with the same operations count as equal, whatever literals those take."""
    branches = op.params["branches"]
    first, *others = (outline(op, i, op.operands[1:]) for i in range(len(branches)))
    # A branch for another platform may not compile on this one.
    if op.params.get("branches_platforms") or any(len(each.ops) != len(first.ops) for each in others):
        return None
    if not first.ops or any(_fingerprint(each) != _fingerprint(first) for each in others):
        return None
    return jaxpr_as_fun(branches[0])(*op.values[1:])


@rewrites(
    "while",
    lambda x: lax.while_loop(lambda c: c[0] < 7, lambda c: (c[0] + 3, c[1] * 2), (0, x))[1],
    ramp(2),
)
def trip_count_rounds_down(op: Op) -> Any:
    """A loop with constant bounds runs (bound - start) / step times, rounded down and not up."""
    count = counter(op)
    if not count or count.bound is None:
        return None
    trips = max(0, (count.bound - count.start) // count.step)
    if trips > _MOST_TRIPS:
        return None
    carry = [node.value for node in while_operands(op)[2]]
    return lax.scan(lambda values, _: (one_trip(op, values), None), carry, length=trips)[0]


@rewrites(
    "scan",
    lambda a, b: lax.scan(lambda c, _: ((c[0] + c[1], c[1] * 2), None), (a, b), length=3)[0],
    *(np.int32(0), np.int32(1)),
)
def running_sum_gets_a_closed_form(op: Op) -> Any:
    """A carried integer that gains a step ends at start + trips * step, even if the step is carried too."""
    consts, carry, _ = scan_operands(op)
    body = outline(op, "jaxpr", consts)
    entering = dict(zip(body.inputs, [*consts, *carry], strict=False))
    ends = {}
    for i, start in enumerate(carry):
        addition = body.outputs[i].made_by("add")
        if not addition or not start.is_a("iu"):
            continue
        for total, step in either_way(addition):
            known = step if step.embedded else entering.get(step)
            if known and total is body.inputs[len(consts) + i] and step is not total:
                ends[i] = lax.add(start.value, lax.mul(known.value, start.number(op.params["length"])))
    return [ends.get(i, value) for i, value in enumerate(op.bind(*op.values))] if ends else None
