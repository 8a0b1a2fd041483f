"""Collectives. Operands and results have one more leading axis, over the shards that meet: see shards.py."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.semantics.registry import oracle_for
from jax_conformance.harness.semantics.rule import Oracle, Rule, Rules, Unjudged

Groups = Sequence[Sequence[int]] | None
# `exchange(*blocks)` is given the stacked blocks of one group, and gives each member's result.
Exchange = Callable[..., Any]


def _in_groups(exchange: Exchange, groups: Groups, *operands: np.ndarray) -> np.ndarray:
    results: dict[int, np.ndarray] = {}
    for group in groups or [range(len(operands[0]))]:
        results.update(zip(group, exchange(*(x[list(group)] for x in operands)), strict=True))
    return np.stack([results[member] for member in range(len(results))])


def _all_reduce(
    fold: Callable[..., Any],
    x: np.ndarray,
    *,
    group_size: int | None = None,
    axis_index_groups: Groups = None,
    scatter_dimension: int | None = None,
    tiled: bool = False,
    **_: Any,
) -> np.ndarray:
    """`fold` removes the leading axis. Each member gets all of its result, or its own share."""

    def exchange(blocks: np.ndarray) -> Any:
        total = np.asarray(fold(blocks))
        if scatter_dimension is None:
            return [total] * len(blocks)
        shares = np.split(total, len(blocks), scatter_dimension)
        return shares if tiled else [share.squeeze(scatter_dimension) for share in shares]

    # `vmap` leaves a reduction over axes of the array itself, which needs no `shard_map`.
    return np.asarray(fold(x[None])) if group_size is None else _in_groups(exchange, axis_index_groups, x)


def _reduction(primitive: str) -> Rule:
    """The rule of an ordinary reduction, with its bound and its noise, applied across shards."""

    def across(operand_dtypes: Sequence[str], axes: Sequence[Any] = (), **_: Any) -> Oracle:
        own = (axis + 1 for axis in axes if isinstance(axis, int))
        return oracle_for(primitive, *operand_dtypes, axes=(0, *own))

    def part(name: str, x: np.ndarray, **params: Any) -> np.ndarray:
        return _all_reduce(getattr(across(**params), name), x, **params)

    def bound(**params: Any) -> Any:
        comparator: Any = across(**params).tolerance
        scale = getattr(comparator, "scale", None)
        return replace(comparator, scale=partial(_all_reduce, scale, **params)) if scale else comparator

    noise = partial(part, "noise") if primitive == "reduce_sum" else None
    return Rule(partial(part, "reference"), bound, noise=noise)


def _all_gather(
    x: np.ndarray, *, all_gather_dimension: int, tiled: bool, axis_index_groups: Groups = None
) -> np.ndarray:
    gather = np.concatenate if tiled else np.stack
    return _in_groups(lambda xs: [gather(list(xs), all_gather_dimension)] * len(xs), axis_index_groups, x)


def _all_to_all(
    x: np.ndarray, *, split_axis: int, concat_axis: int, axis_index_groups: Groups = None
) -> np.ndarray:
    """The primitive is always tiled: JAX adds and removes the axes of the other form around it."""

    def exchange(blocks: np.ndarray) -> list[np.ndarray]:
        return [np.concatenate(list(xs), concat_axis) for xs in np.split(blocks, len(blocks), split_axis + 1)]

    return _in_groups(exchange, axis_index_groups, x)


def _ppermute(x: np.ndarray, *, perm: Sequence[tuple[int, int]]) -> np.ndarray:
    result = np.zeros_like(x)
    for source, target in perm:
        result[target] = x[source]
    return result


def _ragged_exchange(x: np.ndarray, output: np.ndarray, *slices: np.ndarray) -> np.ndarray:
    starts, sizes, targets, received = (each.astype(np.int64).reshape(len(x), len(x), -1) for each in slices)
    if (sizes != received.swapaxes(0, 1)).any():
        raise Unjudged("ragged_all_to_all expects other sizes than are sent")
    result, written = output.copy(), np.zeros(output.shape[:2], bool)
    for index in zip(*np.nonzero(sizes), strict=True):
        (sender, receiver, _), start, size, target = index, starts[index], sizes[index], targets[index]
        rows = receiver, slice(target, target + size)
        fits = min(start, size, target) >= 0 and size <= min(x.shape[1] - start, output.shape[1] - target)
        if not fits or written[rows].any():
            raise Unjudged("the slices of ragged_all_to_all overlap, or are out of range")
        result[rows], written[rows] = x[sender, start : start + size], True
    return result


def _ragged_all_to_all(*operands: np.ndarray, axis_index_groups: Groups = None) -> np.ndarray:
    return _in_groups(_ragged_exchange, axis_index_groups, *operands)


RULES: Rules = {
    **dict.fromkeys(
        ("psum", "psum_invariant", "unreduced_psum", "reduce_scatter", "unreduced_reduce_scatter"),
        _reduction("reduce_sum"),
    ),
    "pmax": _reduction("reduce_max"),
    "pmin": _reduction("reduce_min"),
    **dict.fromkeys(("all_gather", "all_gather_invariant", "all_gather_reduced"), Rule(_all_gather)),
    "all_to_all": Rule(_all_to_all),
    "ragged_all_to_all": Rule(_ragged_all_to_all),
    "ppermute": Rule(_ppermute),
    "pbroadcast": Rule(lambda x, source: x[[source] * len(x)]),
    "axis_index": Rule(lambda group_size: np.arange(group_size, dtype=np.int32)),
}
