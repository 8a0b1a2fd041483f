"""gather and the scatters."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Exact
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.rule import Combiner, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.combiners import bound_of_unknown
from jax_conformance.harness.semantics.rules.elements import left_open, native, same
from jax_conformance.harness.semantics.rules.folds import UFUNCS, fold_rule


@dataclass(frozen=True)
class Pattern:
    """The windows of an operand that are read or written. A scatter's updates are like a gather's result."""

    operand: Shape
    # The shape of the indices, without the last axis, which holds one start for each of `indexed`.
    starts: Shape
    window: Shape
    indexed: Shape
    # The operand's axes that the result drops, and the result's axes that the others become.
    collapsed: Shape
    offset_axes: Shape
    # Axes of the operand and of the indices that run in step.
    operand_batch: Shape = ()
    index_batch: Shape = ()

    @classmethod
    def of(cls, x: np.ndarray, indices: np.ndarray, window: Shape, numbers: Any) -> "Pattern":
        """The dimension numbers of a gather and of a scatter have the same fields in the same order."""
        offset_axes, collapsed, indexed, *batches = map(tuple, numbers)
        return cls(x.shape, indices.shape[:-1], tuple(window), indexed, collapsed, offset_axes, *batches)

    @property
    def last_starts(self) -> np.ndarray:
        return np.array([self.operand[axis] - self.window[axis] for axis in self.indexed], np.int64)

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.operand)) if axis not in self.collapsed + self.operand_batch]

    @property
    def result(self) -> Shape:
        sizes, starts = (self.window[axis] for axis in self.kept), iter(self.starts)
        rank = len(self.starts) + len(self.offset_axes)
        return tuple(next(sizes if axis in self.offset_axes else starts) for axis in range(rank))

    def addresses(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each element of the result: its flat place in the operand once its window is clamped, and
        whether the window was inside to begin with."""
        # Rounding a huge index to a float leaves it huge, whereas a cast to int64 could wrap it.
        wanted = indices.astype(np.float64)
        clamped = np.clip(wanted, 0, self.last_starts).astype(np.int64)
        place = np.indices(self.result, sparse=True)
        start = tuple(place[axis] for axis in range(len(place)) if axis not in self.offset_axes)
        steps = np.array([math.prod(self.operand[axis + 1 :]) for axis in range(len(self.operand))], np.int64)
        flat = np.zeros(self.result, np.int64)
        flat += (clamped @ steps[list(self.indexed)])[start]
        for axis, offset_axis in zip(self.kept, self.offset_axes, strict=True):
            flat += steps[axis] * place[offset_axis]
        for axis, index_axis in zip(self.operand_batch, self.index_batch, strict=True):
            flat += steps[axis] * start[index_axis]
        return flat, np.broadcast_to((wanted == clamped).all(axis=-1)[start], self.result)

    def are_sorted(self, indices: np.ndarray) -> bool:
        """Lexicographically, within each batch."""
        members = math.prod(self.starts[axis] for axis in self.index_batch)
        if not indices.size:
            return True
        listed = np.moveaxis(indices, self.index_batch, range(len(self.index_batch))).astype(np.float64)
        rises = np.diff(listed.reshape(members, -1, len(self.indexed)), axis=1)
        return bool((np.take_along_axis(rises, (rises != 0).argmax(-1, keepdims=True), -1) >= 0).all())


def gather(
    x: np.ndarray,
    indices: np.ndarray,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    indices_are_sorted: bool = False,
) -> np.ndarray:
    at = Pattern.of(x, indices, slice_sizes, dimension_numbers)
    flat, inside = at.addresses(indices)
    if flat.size and not x.size:
        raise Unjudged("it reads from an empty array")
    result = x.ravel()[flat.ravel()].reshape(flat.shape)
    if mode.name == "FILL_OR_DROP" and not inside.all():
        result[~inside] = np.asarray(fill_value).astype(x.dtype)
    if indices_are_sorted and not at.are_sorted(indices):
        return left_open(result, True)
    return left_open(result, mode.name not in ("CLIP", "FILL_OR_DROP") and ~inside)


@dataclass(frozen=True)
class Writes:
    """What a scatter does to the flattened operand."""

    places: np.ndarray
    values: np.ndarray
    # Whether the indices break a promise to be in bounds or sorted, after which any result is legal.
    breaks_promise: bool

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        indices: np.ndarray,
        updates: np.ndarray,
        *,
        dimension_numbers: Any,
        mode: Any,
        indices_are_sorted: bool = False,
        **_: Any,
    ) -> "Writes":
        at = Pattern.of(x, indices, (), dimension_numbers)
        lengths = {axis: updates.shape[i] for axis, i in zip(at.kept, at.offset_axes, strict=True)}
        at = replace(at, window=tuple(lengths.get(axis, 1) for axis in range(x.ndim)))
        flat, inside = at.addresses(indices)
        breaks_promise = mode.name not in ("CLIP", "FILL_OR_DROP") and not inside.all()
        written = (inside | (mode.name == "CLIP")) & (x.size > 0)
        breaks_promise |= indices_are_sorted and not at.are_sorted(indices)
        return cls(flat[written], updates[written], breaks_promise)

    def marked(self, which: Any, shape: Shape) -> np.ndarray:
        """True at the places of the writes that `which` selects."""
        marks = np.zeros(shape, bool)
        marks.reshape(-1)[self.places[which]] = True
        return marks

    def turns(self) -> np.ndarray:
        """For each write, how many to the same place come before it."""
        order = np.argsort(self.places, kind="stable")
        turns, ordered = np.empty_like(order), self.places[order]
        turns[order] = np.arange(order.size) - np.searchsorted(ordered, ordered)
        return turns

    def undefined(self, shape: Shape, unique_indices: bool = False, **_: Any) -> Any:
        """Where a broken promise leaves the result open."""
        return self.breaks_promise or (unique_indices and self.marked(self.turns() > 0, shape))


def _combined(op: str, x: np.ndarray, indices: np.ndarray, updates: np.ndarray, **params: Any) -> np.ndarray:
    writes, result = Writes.of(x, indices, updates, **params), native(x.flatten())
    UFUNCS[op].at(result, writes.places, native(writes.values))
    return result.astype(x.dtype, copy=False).reshape(x.shape)


def _combining_rule(op: str, subtracts: bool = False) -> Rule:
    def signed(x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> tuple[np.ndarray, ...]:
        return x, indices, np.asarray(-updates) if subtracts else updates

    def reference(*args: np.ndarray, **params: Any) -> np.ndarray:
        is_open = Writes.of(*args, **params).undefined(args[0].shape, **params)
        return left_open(_combined(op, *signed(*args), **params), is_open)

    rule = replace(fold_rule(op, _combined, operands=(0, 2)), reference=reference)
    if noise := rule.noise:
        return replace(rule, noise=lambda *args, **params: noise(*signed(*args), **params))
    return rule


def _differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "c":
        return _differ(a.real, b.real) | _differ(a.imag, b.imag)
    return ~same(a, b) | (a.dtype.kind == "f" and np.signbit(a) != np.signbit(b))


def scatter(*args: np.ndarray, update_jaxpr: Combiner | None = None, **params: Any) -> np.ndarray:
    """An element that gets unlike updates is open, since they may come in any order."""
    x, writes = args[0], Writes.of(*args, **params)
    result = x.flatten()
    result[writes.places] = writes.values
    contested = writes.marked(_differ(result[writes.places], writes.values), x.shape)
    if update_jaxpr is not None:
        result, turns = x.flatten(), writes.turns()
        for batch in np.split(np.argsort(turns), np.cumsum(np.bincount(turns))[:-1]):
            places = writes.places[batch]
            (result[places],) = update_jaxpr.apply(result[places], writes.values[batch])
    return left_open(result.reshape(x.shape), contested | writes.undefined(x.shape, **params))


def one_update_wins(
    args: Sequence[np.ndarray],
    result: np.ndarray,
    *,
    operand_dtypes: Sequence[str],
    update_jaxpr: Combiner | None = None,
    **params: Any,
) -> Iterator[Measure]:
    # With keys, the reference has made sure that no element is contested.
    if update_jaxpr is not None or keys.impl_of(args[0].dtype):
        return
    writes = Writes.of(*args, **params)
    landed = result.ravel()[writes.places]
    matches = same(landed, writes.values)
    if dtypes.is_inexact(operand_dtypes[0]):
        matches |= (landed == 0) & (np.abs(writes.values) < dtypes.tiny(operand_dtypes[0]))
    contested = writes.marked(writes.turns() > 0, result.shape)
    is_legal = ~contested | writes.marked(matches, result.shape) | writes.undefined(result.shape, **params)
    yield holds("duplicates", is_legal, "none of the updates is here")


def _scatter_bound(*, operand_dtypes: Sequence[str], update_jaxpr: Combiner | None = None) -> Comparator:
    return Exact() if update_jaxpr is None else bound_of_unknown(update_jaxpr, operand_dtypes[:1])


RULES: Rules = {
    "gather": Rule(gather),
    "scatter": Rule(scatter, _scatter_bound, contract=one_update_wins),
    "scatter-add": _combining_rule("sum"),
    "scatter-sub": _combining_rule("sum", subtracts=True),
    "scatter-mul": _combining_rule("prod"),
    "scatter-max": _combining_rule("max"),
    "scatter-min": _combining_rule("min"),
}
