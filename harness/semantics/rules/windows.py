"""Primitives that slide a window: reductions over windows, and the derivatives of a max or min."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics.rule import Combiner, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.combiners import OPERATORS, recognise, reduction_rule
from jax_conformance.harness.semantics.rules.elements import left_open, native, same
from jax_conformance.harness.semantics.rules.folds import UFUNCS, Fold, fold_rule, identity, reduce_axes
from jax_conformance.harness.semantics.rules.shapes import pad

Pairs = tuple[tuple[int, int], ...]
# The extreme that each comparison selects.
_SELECTED = {"ge": "max", "le": "min"}


@dataclass(frozen=True)
class Window:
    """How a window slides over the trailing axes of an array."""

    shape: Shape
    strides: Shape
    padding: Pairs
    base_dilation: Shape
    dilation: Shape

    @classmethod
    def of(
        cls,
        window_dimensions: Shape,
        window_strides: Shape | None,
        padding: Pairs,
        base_dilation: Shape | None = None,
        window_dilation: Shape | None = None,
        **_: Any,
    ) -> "Window":
        """From a jaxpr's params. An option that is None is 1 along every axis."""
        ones = (1,) * len(window_dimensions)
        options = (window_strides or ones, padding, base_dilation or ones, window_dilation or ones)
        return cls(tuple(window_dimensions), *options)

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * step + 1 for size, step in zip(self.shape, self.dilation, strict=True))

    def over(self, x: np.ndarray, fill: Any) -> np.ndarray:
        """A view of what the window sees. The axes are x's leading ones, its position, the place in it."""
        leading = x.ndim - len(self.shape)
        config = [(*ends, gap - 1) for ends, gap in zip(self.padding, self.base_dilation, strict=True)]
        x = pad(x, fill, padding_config=[(0, 0, 0)] * leading + config)
        per_axis = zip(x.shape[leading:], self.spans, self.strides, strict=True)
        positions = [max((length - span) // stride + 1, 0) for length, span, stride in per_axis]
        shape = (*x.shape[:leading], *positions, *self.shape)
        if not math.prod(shape):
            return np.empty(shape, x.dtype)
        # NumPy can take a strided view only of its own dtypes.
        cells = x.view(f"V{x.itemsize}") if x.dtype.kind == "V" else x
        seen = np.lib.stride_tricks.sliding_window_view(cells, self.spans, tuple(range(leading, x.ndim)))
        index: tuple[Any, ...] = (..., *(slice(None, None, step) for step in (*self.strides, *self.dilation)))
        return seen.view(x.dtype)[index]

    def listed(self, x: np.ndarray, fill: Any) -> np.ndarray:
        """As `over`, with the places in a window along one axis, in row-major order."""
        seen = self.over(x, fill)
        return seen.reshape(*seen.shape[: x.ndim], math.prod(self.shape))


def _windows(x: np.ndarray, fill: Any, **params: Any) -> tuple[np.ndarray, Shape]:
    return Window.of(**params).over(x, fill), tuple(range(x.ndim, 2 * x.ndim))


def reduce_window(op: str, x: np.ndarray, **params: Any) -> np.ndarray:
    seen, axes = _windows(x, identity(op, x.dtype), **params)
    return reduce_axes(op, seen, axes=axes)


def _extremes(window: Window, comparison: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each window sees, and the extreme of that, which is NaN if it sees one."""
    if comparison not in _SELECTED:
        raise Unjudged("it selects by neither >= nor <=")
    op = _SELECTED[comparison]
    seen = window.listed(x, identity(op, x.dtype))
    return seen, reduce_axes(op, seen, axes=[-1])[..., None]


def _taken(listed: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    return np.take_along_axis(listed, is_chosen.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]


def select_and_gather_add(tangents: np.ndarray, x: np.ndarray, *, select_prim: Any, **params: Any) -> Any:
    """The tangent at each window's extreme element; at any one of them, if several tie."""
    window = Window.of(**params)
    is_extreme = np.equal(*_extremes(window, select_prim.name, x))
    return left_open(_taken(window.listed(tangents, 0), is_extreme), is_extreme.sum(axis=-1) != 1)


def takes_a_tied_tangent(
    args: Any, result: np.ndarray, *, select_prim: Any, operand_dtypes: Sequence[str], **params: Any
) -> Iterator[Measure]:
    window, dtype = Window.of(**params), operand_dtypes[1]
    seen, extreme = _extremes(window, select_prim.name, args[1])
    may_win = (seen == extreme) | (extreme != extreme)
    if dtypes.is_inexact(dtype):
        # A comparison may flush subnormals.
        may_win |= np.maximum(np.abs(seen), np.abs(extreme)) < dtypes.tiny(dtype)
    found = (may_win & same(window.listed(args[0], 0), result[..., None])).any(axis=-1)
    yield holds("ties", found | (extreme != extreme)[..., 0], "not the tangent of any extreme element")


def _select_and_scatter(
    window: Window, comparison: str, op: str, x: np.ndarray, source: np.ndarray, start: Any = None
) -> np.ndarray:
    """Combines each source value into the first extreme element of its window."""
    places = window.listed(np.arange(x.size).reshape(x.shape), -1)
    chosen = _taken(places, np.equal(*_extremes(window, comparison, x)) & (places >= 0))
    if chosen.shape != source.shape:
        # JAX traces such a program, and only some backends refuse it.
        raise Unjudged("it has not one source value for each window")
    totals = native(np.full(x.size, identity(op, source.dtype) if start is None else start, source.dtype))
    UFUNCS[op].at(totals, chosen[chosen >= 0], native(source)[chosen >= 0])
    return totals.astype(source.dtype, copy=False).reshape(x.shape)


def _choice_is_open(window: Window, comparison: str, x: np.ndarray) -> Any:
    """In a window with a NaN, which `>=` does not order, or in one whose extreme ties with the padding."""
    weakest = identity(_SELECTED[comparison], x.dtype)
    if not np.any((x != x) | (x == weakest)):
        return False
    places = window.listed(np.arange(x.size).reshape(x.shape), -1)
    extreme = _extremes(window, comparison, x)[1][..., 0]
    in_doubt = (extreme != extreme) | ((extreme == weakest) & (places < 0).any(axis=-1))
    return np.isin(np.arange(x.size), places[in_doubt]).reshape(x.shape)


def _scattered_sum(op: str, source: np.ndarray, x: np.ndarray, *, select_prim: Any, **params: Any) -> Any:
    return _select_and_scatter(Window.of(**params), select_prim.name, op, x, source)


def select_and_scatter_add(source: np.ndarray, x: np.ndarray, **params: Any) -> np.ndarray:
    result = _scattered_sum("sum", source, x, **params)
    return left_open(result, _choice_is_open(Window.of(**params), params["select_prim"].name, x))


def _general_selection(
    select_jaxpr: Combiner, scatter_jaxpr: Combiner, operand_dtypes: Sequence[str], **params: Any
) -> tuple[str, Fold]:
    selects = recognise(select_jaxpr, operand_dtypes[:1], {"ge": np.greater_equal, "le": np.less_equal})
    combines = recognise(scatter_jaxpr, operand_dtypes[1:2])
    if not (selects and combines):
        raise Unjudged("it selects or combines by an operator of its own")
    apply = partial(_select_and_scatter, Window.of(**params), selects[0])
    return selects[0], Fold(OPERATORS[combines[0]], apply, operand_dtypes[1], operands=(1, 2))


def select_and_scatter(x: np.ndarray, source: np.ndarray, start: np.ndarray, **params: Any) -> np.ndarray:
    comparison, fold = _general_selection(**params)
    return left_open(
        fold.apply(fold.op, x, source, start), _choice_is_open(Window.of(**params), comparison, x)
    )


RULES: Rules = {
    **{f"reduce_window_{op}": fold_rule(op, reduce_window) for op in ("sum", "max", "min")},
    "reduce_window": reduction_rule(_windows),
    "select_and_gather_add": Rule(
        select_and_gather_add, Exact(signed_zero=False), contract=takes_a_tied_tangent
    ),
    "select_and_scatter_add": replace(fold_rule("sum", _scattered_sum), reference=select_and_scatter_add),
    "select_and_scatter": Rule(
        select_and_scatter,
        lambda **params: _general_selection(**params)[1].bound(),
        noise=lambda *args, **params: _general_selection(**params)[1].noise(*args),
    ),
}
