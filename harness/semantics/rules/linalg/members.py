"""Computes, judges and aligns each member of a batch on its own. A stack has one leading axis of members."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.model.measures import holds
from jax_conformance.harness.semantics.rule import Arrays, listed
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import is_finite
from jax_conformance.harness.semantics.rules.linalg.gauge import Gauge, Measures

# Says something of each member, given stacks.
Predicate = Callable[..., np.ndarray]


def stacked(batch: Shape, arrays: Arrays) -> list[np.ndarray]:
    return [a.reshape(math.prod(batch), *a.shape[len(batch) :]) for a in arrays]


def finite(a: np.ndarray) -> np.ndarray:
    """Guards an iteration, which might never end on a NaN or an infinity."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("not finite")
    return a


def computed(
    function: Callable[..., Any],
    operands: Arrays,
    *returns: tuple[Shape, Any],
    takes_stacks: bool = False,
    rank: int = 2,
) -> list[np.ndarray]:
    """`function` of each member, or NaN where it fails. `returns` are one member's shapes and dtypes.

    `rank` is that of the first operand's members. The function is never given an empty array.
    """
    batch = operands[0].shape[:-rank]
    stacks = stacked(batch, [double(each) for each in operands])
    results = [np.zeros((len(stacks[0]), *shape), dtype) for shape, dtype in returns]

    def filled(members: int | slice) -> bool:
        with suppress(np.linalg.LinAlgError):
            for result, value in zip(results, listed(function(*(a[members] for a in stacks))), strict=True):
                result[members] = value
            return True
        return False

    if all(each.size for each in stacks) and not (takes_stacks and filled(slice(None))):
        failed = [member for member in range(len(stacks[0])) if not filled(member)]
        for result in results:
            result[failed] = np.nan if dtypes.is_inexact(result.dtype) else 0
    return [each.reshape(*batch, *each.shape[1:]) if batch else each[0] for each in results]


def judge_members(
    judge: Callable[..., Measures],
    operands: Arrays,
    results: Arrays,
    fails: Predicate | None = None,
    unspecified: np.ndarray | bool = False,
) -> Measures:
    """Calls `judge(*operands, *results)`, all of them stacks, for the members that have an answer.

    A member has none if an operand is not finite, or if `fails(*operands, *results)`. It must then show
    that in a NaN or an infinity, and leave the other members right. `unspecified` members may give anything.
    """
    posed, answered = (np.all([is_finite(a) for a in arrays], axis=0) for arrays in (operands, results))
    posed &= np.logical_not(unspecified)
    if fails and posed.any():
        posed &= ~fails(*_only(posed, [*operands, *results]))
    yield holds("failure", posed | ~answered | unspecified, "there is no answer, yet every output is finite")
    yield holds("finite", answered | ~posed, "an output is NaN or infinite")
    if (posed & answered).any():
        measures = judge(*_only(posed & answered, [*operands, *results]))
        # On zeros and ones, rounding errors repeat instead of averaging out: they are not noise.
        patterned = ((operands[0] == 0) | (operands[0] == 1)).all()
        yield from (each for each in measures if not (patterned and each.check.endswith("-noise")))


def _only(kept: np.ndarray, stacks: Arrays) -> Arrays:
    """Puts a copy of a kept member in the place of each other one, so that reports give true indices."""
    return stacks if kept.all() else [a[np.where(kept, np.arange(len(kept)), kept.argmax())] for a in stacks]


def judged(
    gauge: Gauge,
    judge: Callable[..., Measures],
    operands: Arrays,
    results: Any,
    *,
    fails: Predicate | None = None,
    unspecified: Predicate | None = None,
) -> Measures:
    """`judge_members` for one equation.

    Unless the gauge is strict, a member may give anything if `unspecified(*operands)`, or if an operand
    is not finite or is near an end of the dtype's range.
    """
    batch = operands[0].shape[:-2]
    operands, results = stacked(batch, [double(each) for each in operands]), stacked(batch, listed(results))
    if gauge.strict:
        return judge_members(judge, operands, results, fails)
    free = [_is_out_of_range(gauge, each) for each in operands]
    if unspecified:
        free.append(unspecified(*operands))
    return judge_members(judge, operands, results, fails, np.any(free, axis=0))


def largest_of(stack: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(stack).max(tuple(range(1, stack.ndim)), initial=0.0))


def _is_out_of_range(gauge: Gauge, stack: np.ndarray) -> np.ndarray:
    largest = largest_of(stack)
    norms_fit = largest <= dtypes.huge(gauge.dtype) / (4 * max(*stack.shape[1:], 1))
    return np.asarray(~norms_fit | (largest > 0) & (largest < gauge.floor))


def adopted(exact: Arrays, observed: Arrays, batch: Shape, dtype: str | None = None) -> list[np.ndarray]:
    """`exact`, but the observed results for each member that has no finite answer on either side.

    With a dtype, also where the two are over √eps apart. That takes a free choice, such as another pivot
    or another basis for equal eigenvalues, or else a fault, which is for the contract to find.
    """
    kept = np.ones(math.prod(batch), bool)
    for ours, theirs in zip(stacked(batch, exact), stacked(batch, observed), strict=True):
        kept &= is_finite(ours) & is_finite(theirs)
        if dtype:
            share = dtypes.eps(dtype) ** 0.5 if dtypes.is_inexact(ours.dtype) else 0
            kept &= largest_of(ours - theirs) <= share * largest_of(ours)
    return [
        np.where(kept.reshape(batch + (1,) * (ours.ndim - len(batch))), ours, theirs)
        for ours, theirs in zip(exact, observed, strict=True)
    ]


def align_failures(exact: Arrays, observed: Arrays) -> Arrays:
    """For one result, a matrix that is unique where it exists."""
    return adopted(exact, observed, exact[0].shape[:-2])


def align_choices(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    """For results that hang together, and of which the first is a matrix."""
    return adopted(exact, observed, exact[0].shape[:-2], operand_dtypes[0])


def phases(exact: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """A row of the unit factors that bring each exact column nearest to the observed one."""
    overlap = (exact.conj() * observed).sum(-2, keepdims=True)
    return np.where(np.abs(overlap) > 0, np.sign(overlap), 1)


def completed(exact: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Orthonormal columns, followed by the remaining observed ones made orthogonal to them."""
    rest = observed[..., exact.shape[-1] :]
    return np.concatenate([exact, rest - exact @ (exact.conj().mT @ rest)], -1)
