"""conv_general_dilated, as a product of matrices whose rows are the windows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator
from jax_conformance.harness.model.formats import product_bits
from jax_conformance.harness.semantics.rule import Rules
from jax_conformance.harness.semantics.rules.precisions import product_model
from jax_conformance.harness.semantics.rules.products import product_rule
from jax_conformance.harness.semantics.rules.sums import SumWithin
from jax_conformance.harness.semantics.rules.windows import Window

# A dense convolution may be done by FFT or by Winograd's method, whose errors are normwise.
TRANSFORM_SPILL = 32
# The windows of a batch are copied out about this many elements at a time.
_CHUNK = 2**23


def convolve(
    window: Window, lhs: np.ndarray, rhs: np.ndarray, feature_groups: int = 1, batch_groups: int = 1
) -> np.ndarray:
    """Cross-correlates lhs[batch, feature, ...] with rhs[output, feature, ...]."""
    groups, batch, rank = feature_groups * batch_groups, len(lhs) // batch_groups, len(window.shape)
    split = lhs.reshape(batch_groups, batch, feature_groups, rhs.shape[1], *lhs.shape[2:]).swapaxes(1, 2)
    # The axes are the group, the member of the batch, the position, the feature, the place in the window.
    seen = np.moveaxis(window.over(split.reshape(groups, *split.shape[2:]), 0), 2, 2 + rank)
    positions, depth = seen.shape[2 : 2 + rank], math.prod(rhs.shape[1:])
    kernels = np.ascontiguousarray(rhs).reshape(groups, len(rhs) // groups, depth).swapaxes(1, 2)
    result = np.empty((batch, *positions, len(rhs)), np.result_type(lhs, rhs))
    step = max(_CHUNK * batch // max(seen.size, 1), 1)
    for first in range(0, batch, step):
        part = result[first : first + step]
        rows = seen[:, first : first + step].reshape(groups, math.prod(part.shape[:-1]), depth)
        part[...] = (np.ascontiguousarray(rows) @ kernels).swapaxes(0, 1).reshape(part.shape)
    return np.moveaxis(result, -1, 1)


def _total(lhs: np.ndarray, rhs: np.ndarray, *, dimension_numbers: Any, **params: Any) -> np.ndarray:
    lhs_spec, rhs_spec, out_spec = dimension_numbers
    lhs, rhs = lhs.transpose(lhs_spec), rhs.transpose(rhs_spec)
    options = (params[name] for name in ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
    groups = params["feature_group_count"], params["batch_group_count"]
    return convolve(Window.of(rhs.shape[2:], *options), lhs, rhs, *groups).transpose(np.argsort(out_spec))


def _open_by_padding(result: np.ndarray, lhs: np.ndarray, rhs: np.ndarray, **params: Any) -> Any:
    """Padding and the holes of a dilation may be multiplied or skipped, which shows in what is not finite."""
    is_open: Any = False
    if not dtypes.is_inexact(result.dtype):
        return is_open
    is_filled = np.max(params["padding"], initial=0) > 0 or _any_above_one(params["lhs_dilation"])
    if is_filled and not np.isfinite(rhs).all():
        is_open = ~np.isfinite(result)
    if _any_above_one(params["rhs_dilation"]) and not np.isfinite(lhs).all():
        shape = list(rhs.shape)
        for axis, step in zip(params["dimension_numbers"].rhs_spec[2:], params["rhs_dilation"], strict=True):
            shape[axis] = (shape[axis] - 1) * step + 1
        non_finite = np.where(np.isfinite(lhs), 0.0, 1.0)
        is_open |= _total(non_finite, np.ones(shape), **{**params, "rhs_dilation": None}) > 0
    return is_open


def _any_above_one(steps: Sequence[int] | None) -> bool:
    return any(step > 1 for step in steps or ())


def _bound(
    *, operand_dtypes: Sequence[str], precision: Any, preferred_element_type: Any, **params: Any
) -> Comparator:
    model = product_model(operand_dtypes, precision, preferred_element_type, product_bits())
    is_dense = not any(
        _any_above_one(params[name]) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    may_transform = is_dense and operand_dtypes[0] not in dtypes.HALF

    def allowance(lhs: np.ndarray, rhs: np.ndarray) -> Any:
        is_wide = any(rhs.shape[axis] > 1 for axis in params["dimension_numbers"].rhs_spec[2:])
        spill = TRANSFORM_SPILL if may_transform and is_wide else 0
        return replace(model, spill=spill).allowance(partial(_total, **params), lhs, rhs)

    return (
        SumWithin(allowance)
        if dtypes.is_inexact(model.accumulator)
        else model.bound(partial(_total, **params))
    )


RULES: Rules = {"conv_general_dilated": replace(product_rule(_total, _open_by_padding), bound=_bound)}
