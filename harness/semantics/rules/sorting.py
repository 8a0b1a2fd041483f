"""sort, top_k and the approximate top k.

A backend may compare subnormals as zeros, so their order is open, like that of ties in an unstable sort.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elements import same


def _columns(arrays: Arrays) -> list[np.ndarray]:
    """Real arrays that NumPy can order, the most significant first."""

    def parts(x: np.ndarray) -> Arrays:
        if keys.impl_of(x.dtype):
            return list(np.moveaxis(keys.unwrap(x), -1, 0))
        if x.dtype.kind == "c":
            return x.real, x.imag
        return [x.astype(np.int8) if x.dtype.kind == "V" else x]

    return [part for x in arrays for part in parts(x)]


def _flushed(x: np.ndarray, dtype: str) -> np.ndarray:
    """With zeros for its subnormals; the same object if it has none."""
    if x.dtype.kind == "f":
        subnormal = (np.abs(x) < dtypes.tiny(dtype)) & (x != 0)
        return np.where(subnormal, 0.0, x) if subnormal.any() else x
    if x.dtype.kind == "c":
        parts = np.ascontiguousarray(x).view(x.real.dtype)
        return x if (flushed := _flushed(parts, dtype)) is parts else flushed.view(x.dtype)
    return x


def _masked(x: np.ndarray, where: Any) -> np.ndarray:
    return np.ma.array(x, mask=where) if np.any(where) else x


def _tied(ordered: Arrays, axis: int) -> np.ndarray:
    """Where an element equals a neighbour in each of these arrays."""
    columns = [np.moveaxis(column, axis, 0) for column in _columns(ordered)]
    repeats = np.logical_and.reduce([same(column[1:], column[:-1]) for column in columns])
    tied = np.zeros(columns[0].shape, bool)
    tied[1:] = repeats
    tied[:-1] |= repeats
    return np.moveaxis(tied, 0, axis)


def sort_order(by: Arrays, axis: int) -> np.ndarray:
    """The stable order: by the first array first, real part before imaginary, zeros equal and NaN last."""
    return np.lexsort(_columns(by)[::-1], axis=axis)


def _in_order(arrays: Arrays, order: np.ndarray, axis: int) -> list[np.ndarray]:
    return [np.take_along_axis(x, order, axis) for x in arrays]


def _sort(
    *operands: np.ndarray, dimension: int, is_stable: bool, num_keys: int, operand_dtypes: Sequence[str]
) -> Arrays:
    by = operands[:num_keys]
    order, flushed = sort_order(by, dimension), list(map(_flushed, by, operand_dtypes))
    other = (
        sort_order(flushed, dimension) if any(a is not b for a, b in zip(flushed, by, strict=True)) else order
    )
    results, open_keys, ties = _in_order(operands, order, dimension), order != other, np.zeros((), bool)
    if not is_stable:
        ties = _tied(_in_order(flushed, other, dimension), dimension)
        for given, zeroed in zip(by, flushed, strict=True):
            # Keys that tie only as zeros may change places too.
            open_keys |= ties & ~same(given, zeroed).all(dimension, keepdims=True)
    return [_masked(x, open_keys if i < num_keys else open_keys | ties) for i, x in enumerate(results)]


def _permutes(
    operands: Arrays, results: Any, *, dimension: int, is_stable: bool, operand_dtypes: Sequence[str]
) -> Iterator[Measure]:
    """Each payload is still beside its keys, whichever way the open places fell."""
    before = list(map(_flushed, operands, operand_dtypes))
    if is_stable and all(a is b for a, b in zip(before, operands, strict=True)):
        return
    after = list(map(_flushed, [results] if isinstance(results, np.ndarray) else results, operand_dtypes))
    given, got = (_in_order(_columns(x), sort_order(x, dimension), dimension) for x in (before, after))
    is_kept = np.logical_and.reduce(list(map(same, given, got)))
    yield holds("permutation", is_kept, "the results are no permutation of the operands")


def top_order(x: np.ndarray, k: int, axis: int) -> np.ndarray:
    """The places of the k greatest, NaN above all, and of equal values the first first."""
    by = [-np.where(np.isnan(x), 0, x), ~np.isnan(x)] if x.dtype.kind == "f" else [~_columns([x])[0]]
    return np.lexsort(by, axis=axis).take(np.arange(k), axis).astype(np.int32)


def _open_in_top(x: np.ndarray, values: np.ndarray, axis: int, dtype: str) -> Any:
    """Some backends order floats by their bits, which tells the zeros apart, and one NaN from another."""
    if x.dtype.kind != "f":
        return np.False_
    anywhere = partial(np.any, axis=axis, keepdims=True)
    odd_nan, small = np.isnan(x), np.abs(x) < dtypes.tiny(dtype)
    odd_nan[odd_nan] = x[odd_nan].astype(np.float64).view(np.uint64) != np.float64(np.nan).view(np.uint64)
    mixed = anywhere(small & (x != 0)) | anywhere(small & np.signbit(x)) & anywhere(small & ~np.signbit(x))
    return anywhere(odd_nan) | mixed & (np.abs(values) < dtypes.tiny(dtype))


def _top_k(
    x: np.ndarray, *, k: int, axis: int, operand_dtypes: Sequence[str], is_stable: bool = True
) -> Arrays:
    # One more than k, since the last may tie with the first that is left out.
    order = top_order(x, min(k + 1, x.shape[axis]), axis)
    values = np.take_along_axis(x, order, axis)
    ties = np.zeros(order.shape, bool) if is_stable else _tied([values], axis)
    values, order, ties = (each.take(np.arange(k), axis) for each in (values, order, ties))
    is_open = _open_in_top(x, values, axis, operand_dtypes[0])
    return _masked(values, is_open), _masked(order, is_open | ties)


def takes_from(
    x: np.ndarray, values: np.ndarray, places: np.ndarray, axis: int, free: Any = np.False_
) -> Iterator[Measure]:
    """Where ties may fall either way: each place is in range, is named once, and holds its value."""
    yield holds("places-in-range", (places >= 0) & (places < x.shape[axis]) | free, "no such place")
    named = np.sort(np.where(free, np.nan, places), axis)
    yield holds("places-differ", np.diff(named, axis=axis) != 0, "a place is named twice")
    held = np.take_along_axis(x, places.clip(0, x.shape[axis] - 1), axis)
    yield holds("places-hold-values", same(held, values) | free, "another value is there")


def _top_k_takes_from(
    operands: Arrays, results: Arrays, *, axis: int, operand_dtypes: Sequence[str]
) -> Iterator[Measure]:
    x, values = (_flushed(each, operand_dtypes[0]) for each in (operands[0], results[0]))
    return takes_from(x, values, results[1], axis)


def _approx_top_k(
    x: np.ndarray, *, is_max_k: bool, reduction_dimension: int, operand_dtypes: Sequence[str], **params: Any
) -> Arrays:
    """The best answer. Without `aggregate_to_topk`, only JAX knows how long it is."""
    traced = partial(jax.lax.approx_max_k, reduction_dimension=reduction_dimension, **params)
    count = jax.eval_shape(traced, jax.ShapeDtypeStruct(x.shape, np.float32))[0].shape[reduction_dimension]
    if count > x.shape[reduction_dimension]:
        raise Unjudged("approx_top_k gives more values than it is given")
    order = top_order(x if is_max_k else -x, count, reduction_dimension)
    return np.take_along_axis(x, order, reduction_dimension), order


def _same_picks(exact: Arrays, observed: Arrays) -> Arrays:
    return np.where(exact[1] == observed[1], exact[0], dtypes.widen(observed[0])), observed[1]


def _approximates(
    operands: Arrays,
    results: Arrays,
    *,
    k: int,
    reduction_dimension: int,
    recall_target: float,
    is_max_k: bool,
    aggregate_to_topk: bool,
    operand_dtypes: Sequence[str],
) -> Iterator[Measure]:
    """The algorithm keeps the best of each bin (Chern et al., "TPU-KNN", 2022).

    All of the top k may share a bin, so below a recall of 1 only the very best is certain to be found.
    """
    axis, sign = reduction_dimension, 1 if is_max_k else -1
    x, values = (sign * _flushed(each, operand_dtypes[0]) for each in (operands[0], results[0]))
    # The comparison is a plain greater-than, and a bin in which nothing beats -inf has no place.
    unordered = np.isnan(x).any(axis, keepdims=True)
    yield from takes_from(x, values, results[1], axis, free=unordered | (values == -np.inf))
    if aggregate_to_topk:
        rises = np.diff(values, axis=axis) > 0
        yield holds("order", ~rises | unordered, "the values are not sorted")
    certain = np.arange(-min(k if recall_target >= 1 else 1, values.shape[axis]), 0)
    best, found = (np.partition(each, certain, axis).take(certain, axis) for each in (x, values))
    yield holds("missed", (best == found) | unordered, "a value that cannot be missed is missing")


RULES: Rules = {
    "sort": Rule(_sort, lambda is_stable: Exact(signed_zero=is_stable), contract=_permutes),
    "top_k": Rule(_top_k, contract=_top_k_takes_from),
    "approx_top_k": Rule(_approx_top_k, bound=None, contract=_approximates, align=_same_picks),
}
