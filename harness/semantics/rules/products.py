"""Products of matrices: plain, in ragged groups, and with scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator
from jax_conformance.harness.model.formats import product_bits
from jax_conformance.harness.semantics.rule import Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elements import left_open, native
from jax_conformance.harness.semantics.rules.precisions import product_model, result_type
from jax_conformance.harness.semantics.rules.sums import BFLOAT16_BITS, Sum, SumWithin, precision_of


def in_result_type(total: Callable[..., Any], result: str, lhs: Any, rhs: Any, *rest: Any) -> Any:
    """Integers are multiplied in the result's type, where they wrap."""
    if not dtypes.is_inexact(result):
        return total(native(lhs.astype(result)), native(rhs.astype(result)), *rest).astype(result)
    wide = dtypes.widen(np.zeros((), result)).dtype
    lhs, rhs = (x if dtypes.kind(x.dtype) == wide.kind else x.astype(wide) for x in (lhs, rhs))
    return total(lhs, rhs, *rest)


def product_rule(total: Callable[..., Any], open_elements: Callable[..., Any] | None = None) -> Rule:
    """`total(*operands, **params)` must take every param, as must `open_elements(result, *operands, ...)`."""

    def model(operand_dtypes: Sequence[str], precision: Any, preferred_element_type: Any, **_: Any) -> Sum:
        return product_model(operand_dtypes, precision, preferred_element_type, product_bits())

    def reference(*args: np.ndarray, **params: Any) -> np.ndarray:
        dtype = result_type(params["operand_dtypes"][:2], params["preferred_element_type"])
        result = in_result_type(partial(total, **params), dtype, *args)
        return left_open(result, open_elements is not None and open_elements(result, *args, **params))

    return Rule(
        reference,
        lambda **params: model(**params).bound(partial(total, **params)),
        noise=lambda *args, **params: model(**params).noise(partial(total, **params), *args),
    )


def _free(rank: int, *taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in axes for axes in taken)]


def _matrices(x: np.ndarray, *groups: Sequence[int]) -> np.ndarray:
    """With each group of axes as one axis, laid out so that BLAS can take it."""
    lengths = [math.prod(x.shape[axis] for axis in group) for group in groups]
    x = x.transpose([axis for group in groups for axis in group]).reshape(lengths)
    return x if x.swapaxes(1, 2).flags.c_contiguous else np.ascontiguousarray(x)


def contract(lhs: np.ndarray, rhs: np.ndarray, *, dimension_numbers: Any, **_: Any) -> np.ndarray:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    rows, columns = _free(lhs.ndim, left_summed, left_batch), _free(rhs.ndim, right_summed, right_batch)
    product = _matrices(lhs, left_batch, rows, left_summed) @ _matrices(
        rhs, right_batch, right_summed, columns
    )
    shape = [*(lhs.shape[axis] for axis in (*left_batch, *rows)), *(rhs.shape[axis] for axis in columns)]
    return np.asarray(product.reshape(shape))


def _ragged_axis(rank: int, numbers: Any) -> tuple[str, int]:
    """Its kind, and its place after the batch axes, among the other axes of that kind."""
    (summed, _), (batch, _) = numbers.dot_dimension_numbers
    (axis,) = numbers.lhs_ragged_dimensions
    if axis in batch:
        return "batch", list(batch).index(axis)
    kind, axes = ("summed", list(summed)) if axis in summed else ("rows", _free(rank, summed, batch))
    return kind, len(batch) + axes.index(axis)


def ragged_product(
    lhs: np.ndarray, rhs: np.ndarray, sizes: np.ndarray, *, ragged_dot_dimension_numbers: Any, **params: Any
) -> np.ndarray:
    """The groups are runs of rows, each with a matrix of its own, or runs of a contracted axis."""
    if params.get("group_offset") is not None:
        raise Unjudged("JAX does not implement `group_offset`")
    numbers = ragged_dot_dimension_numbers
    kind, place = _ragged_axis(lhs.ndim, numbers)
    if kind == "batch":
        return contract(lhs, rhs, dimension_numbers=numbers.dot_dimension_numbers)
    (left_summed, right_summed), (left_batch, right_batch) = numbers.dot_dimension_numbers
    group = list(numbers.rhs_group_dimensions)
    rows, columns = (
        _free(lhs.ndim, left_summed, left_batch),
        _free(rhs.ndim, right_summed, right_batch, group),
    )
    lhs = lhs.transpose([*left_batch, *rows, *left_summed] if group else [*left_batch, *left_summed, *rows])
    rhs = rhs.transpose([*group, *right_batch, *right_summed, *columns])
    batch, depth, dtype = len(left_batch), len(left_summed), np.result_type(lhs, rhs)
    outer = lhs.shape[:place]
    ends = np.broadcast_to(np.cumsum(sizes.astype(np.int64), -1), (*outer, sizes.shape[-1]))
    height = lhs.shape[batch : lhs.ndim - depth] if group else lhs.shape[batch + depth :]
    shape = (*lhs.shape[:batch], *height, *rhs.shape[rhs.ndim - len(columns) :])
    result = np.zeros(shape if group else (sizes.shape[-1], *shape), dtype)
    for at in np.ndindex(outer):
        for g, run in enumerate(map(slice, [0, *ends[at]], ends[at])):
            if group:
                result[*at, run] = np.tensordot(lhs[*at, run], rhs[g, *at[:batch]], depth)
            else:
                inner = list(range(batch + depth - place))
                result[g, *at[:batch]] += np.tensordot(lhs[*at, run], rhs[*at, run], (inner, inner))
    return result


def _outside_groups(
    result: np.ndarray, lhs: np.ndarray, rhs: Any, sizes: Any, *, ragged_dot_dimension_numbers: Any, **_: Any
) -> Any:
    """Rows that are in no group are open, and so is everything if the groups do not fit."""
    kind, place = _ragged_axis(lhs.ndim, ragged_dot_dimension_numbers)
    length = lhs.shape[ragged_dot_dimension_numbers.lhs_ragged_dimensions[0]]
    covered = sizes.astype(np.int64).sum(-1, keepdims=True)
    if (sizes < 0).any() or (covered > length).any():
        return True
    if kind == "summed":
        return False
    past = np.arange(length) >= covered
    return past.reshape(*past.shape, *[1] * (result.ndim - place - 1))


def _scaled(lhs: Any, rhs: Any, lhs_scale: Any, rhs_scale: Any) -> list[np.ndarray]:
    """One scale serves a block of elements along each contracted axis."""
    scaled = []
    for x, scale in ((lhs, lhs_scale), (rhs, rhs_scale)):
        for axis, length in enumerate(x.shape):
            scale = scale.repeat(length // max(scale.shape[axis], 1), axis)
        scaled.append(native(x) * scale)
    return scaled


def _scaled_model(operand_dtypes: Sequence[str], preferred: Any) -> Sum:
    """An operand, its scale and their product may each be rounded to bfloat16."""
    values, scales = operand_dtypes[:2], operand_dtypes[2:]
    are_exact = all(
        dtypes.is_inexact(value) and precision_of(value) <= BFLOAT16_BITS and scale == "float8_e8m0fnu"
        for value, scale in zip(values, scales, strict=True)
    )
    model = Sum(np.dtype(preferred or "bfloat16").name, factors=2)
    return model if are_exact else replace(model, operand_bits=BFLOAT16_BITS - 1, converted_to="bfloat16")


def _scaled_bound(*, operand_dtypes: Sequence[str], preferred_element_type: Any, **params: Any) -> Comparator:
    model = _scaled_model(operand_dtypes, preferred_element_type)
    return SumWithin(lambda *args: model.allowance(partial(contract, **params), *_scaled(*args)))


def _scaled_noise(
    *args: Any, operand_dtypes: Sequence[str], preferred_element_type: Any, **params: Any
) -> Any:
    model = _scaled_model(operand_dtypes, preferred_element_type)
    return model.noise(partial(contract, **params), *_scaled(*args))


RULES: Rules = {
    "dot_general": product_rule(contract),
    "ragged_dot_general": product_rule(ragged_product, _outside_groups),
    "scaled_dot": Rule(
        lambda *args, **params: contract(*_scaled(*args), **params), _scaled_bound, noise=_scaled_noise
    ),
}
