"""Indexing, searching, sorting and sets. JAX pads or clamps where NumPy would raise or change a shape."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jax_conformance import dtypes
from jax_conformance.suites._calls.arguments import (
    ANY,
    COARSE,
    EXTREME,
    FINITE,
    INFINITIES,
    INTEGER_ENDS,
    ORDINARY,
    TIED,
    Array,
    ascending,
    index,
    mask,
    named,
    ordered,
    whole,
)
from jax_conformance.suites._calls.rows import discrete, each, exact, on_a_list, rounded

Function = Callable[..., Any]
REAL = "biuf"
REPEATING = (*ANY, *COARSE)
SIZED = each(size=[0, 2, 40], fill_value=[0, 1])
UNDEFINED_TIES = "which of its equal values it takes is open"


def _to_size(values: np.ndarray, size: int, fill: Any, axis: int = 0) -> np.ndarray:
    values = np.moveaxis(values, axis, 0)[:size]
    padding = np.broadcast_to(fill, (size - len(values), *values.shape[1:])).astype(values.dtype)
    return np.moveaxis(np.concatenate([values, padding]), 0, axis)


def _padded(function: Function, *args: np.ndarray, size: int, fill_value: Any = 0, **options: Any) -> Any:
    found, axis = function(*args, **options), options.get("axis") or 0
    return [_to_size(x, size, fill_value, axis) for x in (found if isinstance(found, tuple) else [found])]


def _padded_set(
    function: Function, *args: np.ndarray, size: int, fill_value: Any = None, **options: Any
) -> Any:
    """By default with its least value. Nothing says what an empty set has in its place."""
    found = function(*args, **options)
    if fill_value is None and not found.size:
        return np.ma.masked_all(size, found.dtype)
    return _to_size(found, size, found[0] if fill_value is None else fill_value)


def _padded_unique(function: Function, x: np.ndarray, size: int) -> Any:
    """Nothing says what pads the indices."""
    found = function(x)._asdict()
    fills = {"values": found["values"][0], "counts": 0, "indices": 0}
    parts = {name: _to_size(x, size, fills[name]) if name in fills else x for name, x in found.items()}
    if "indices" in parts:
        parts["indices"] = np.ma.array(parts["indices"], mask=np.arange(size) >= len(found["values"]))
    return list(parts.values())


def _in_order(function: Function, x: np.ndarray, **options: Any) -> Any:
    """From NumPy 2.3 on, these need not sort."""
    flags = {"unique_all": "index inverse counts", "unique_counts": "counts", "unique_inverse": "inverse"}
    wanted: dict[str, Any] = {f"return_{name}": True for name in flags.get(function.__name__, "").split()}
    found = np.unique(x, equal_nan=False, **wanted)
    return type(function(x))(*found) if wanted else found


def _taken(
    function: Function, x: np.ndarray, places: np.ndarray, axis: Any, mode: Any = None, fill_value: Any = None
) -> Any:
    size = x.size if axis is None else x.shape[axis]
    if mode in ("wrap", "clip") and function is np.take:
        return function(x, places, axis, mode=mode)
    found = function(x, np.clip(places, -size, size - 1), axis)
    if mode == "clip":
        return found
    if fill_value is None:
        kind = dtypes.kind(x.dtype)
        fill_value = (
            np.nan
            if kind in "fc"
            else True
            if kind == "b"
            else getattr(np.iinfo(x.dtype), "min" if kind == "i" else "max")
        )
    is_outside = (places < -size) | (places >= size)
    if function is np.take and axis is not None:
        is_outside = is_outside.reshape(is_outside.shape + (1,) * (x.ndim - 1 - axis % x.ndim))
    return np.where(is_outside, np.array(fill_value, x.dtype), found)


def _changed(function: Function, x: np.ndarray, *args: Any, inplace: bool, **options: Any) -> Any:
    function(x, *args, **options)
    return x


def _sorted(function: Function, x: np.ndarray, axis: Any = -1, descending: bool = False) -> Any:
    """In descending order too, equal values keep their order."""
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    order = np.argsort(x, axis, stable=True)
    if descending:
        order = np.flip(x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, stable=True), axis)
    return order if function is np.argsort else np.take_along_axis(x, order, axis)


def _partitioned(function: Function, x: Any, kth: int, axis: int = -1) -> Any:
    """Each side is sorted afterwards, since its order is open."""
    xp, found = x.__array_namespace__(), function(x, kth, axis)
    found = xp.take_along_axis(x, found, axis) if function.__name__ == "argpartition" else found
    place = kth % x.shape[axis]
    return [xp.sort(side, axis) for side in xp.split(found, [place, place + 1], axis)]


def _greatest(function: Function, x: np.ndarray, k: int, axis: int = -1, mode: str = "largest") -> Any:
    order = _sorted(np.argsort, x, axis, mode == "largest").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order.astype("int32")


def _with_32_bit_places(function: Function, x: Any, k: int, **options: Any) -> Any:
    values, places = function(x, k, **options)
    return values, places.astype("int32")


def _without_method(function: Function, *args: Any, method: str = "", **options: Any) -> Any:
    return function(*args, **options)


def _by_sorter(function: Function, x: Any, v: Any) -> Any:
    return function(x, v, sorter=x.argsort(stable=True))


def _in_pieces(function: Function, x: Any) -> Any:
    return function(x, [x < -1, x > 0.5, x > 1], [lambda x: -x, 3, lambda x: x * x, lambda x: 2 * x])


changed = partial(exact, oracle=_changed, base={"inplace": False}, empty="")
COPY = {"inplace": False}
SEARCHES = ["scan_unrolled", "sort", "compare_all"]

ROWS = [
    exact(
        "take",
        "kmn",
        index("2k", "m"),
        base={"axis": 1},
        options=each(axis=[None, -1]),
        oracle=_taken,
        empty="kn",
    ),
    exact(
        "take",
        "mn",
        index("p", "n", beyond=3),
        aspect="outside",
        base={"axis": -1},
        options=each(mode=["clip", "wrap"], fill_value=[0, 1], axis=[0]),
        oracle=_taken,
        no_slope="it is NaN outside",
        empty=None,
    ),
    exact("take_along_axis", "mn", index("mk", "m"), base={"axis": -1}, oracle=_taken, empty="k"),
    exact(
        "take_along_axis",
        "mn",
        index("1p", "n", beyond=3),
        aspect="outside",
        base={"axis": 1},
        options=each(mode=["clip"], fill_value=[0, 1]),
        oracle=_taken,
        no_slope="it is NaN outside",
        empty=None,
    ),
    changed("put", "mn", index("n", "mn", is_distinct=True), "2", options=each(mode=["wrap"])),
    changed("put_along_axis", "mn", index("mk", "n", is_distinct=True), "k", base={**COPY, "axis": -1}),
    changed("place", "mn", mask("mn"), "k"),
    changed("fill_diagonal", "mn", "k"),
    exact(
        "choose", whole("mn", -4, 5), "kmn", base={"mode": "wrap"}, options=each(mode=["clip"]), empty="mn"
    ),
    exact(
        "select",
        mask("mn"),
        mask("n"),
        "mn",
        "m1",
        options=each(default=[1, Array("n")]),
        call=lambda f, a, b, x, y, **options: f([a, b], [x, y], **options),
    ),
    rounded("piecewise", "p", kinds="f", call=_in_pieces),
    exact(
        "compress",
        mask("m"),
        "mn",
        base={"size": 3, "axis": 0},
        options=each(size=[0, 4], fill_value=[1], axis=[None, -1]),
        oracle=_padded,
        empty=None,
    ),
    exact(
        "extract",
        mask("mn"),
        "mn",
        base={"size": 12},
        options=each(size=[0, 20], fill_value=[1]),
        oracle=_padded,
        empty=None,
    ),
    exact(
        "delete",
        "mn",
        base={"obj": 1, "axis": -1},
        options=[
            {
                "obj": [
                    -1,
                    *named(
                        slice=slice(1, None, 2),
                        backwards=slice(None, 0, -2),
                        repeated=np.array([2, -1, 2]),
                        none=np.array([], int),
                    ),
                ],
                "axis": [None, 0],
            },
            *each(obj=named(mask=np.arange(5) % 2 == 0)),
        ],
        empty="",
    ),
    exact(
        "insert",
        "mn",
        "",
        base={"obj": 1, "axis": -1},
        options=[
            {
                "obj": [-1, 4, *named(slice=slice(1, None, 2), repeated=np.array([2, -1, 2, 0]))],
                "axis": [None, 0],
            }
        ],
        call=lambda f, x, value, obj, axis: f(x, obj, value, axis),
        empty="m",
    ),
    exact(
        "insert",
        "mn",
        "km",
        aspect="columns",
        base={"obj": 2},
        options=each(obj=[0, -2]),
        call=lambda f, x, values, obj: f(x, obj, values, 1),
        empty="",
    ),
    discrete(
        "nonzero flatnonzero argwhere",
        "mn",
        base={"size": 12},
        options=SIZED,
        oracle=_padded,
        values=REPEATING,
    ),
    discrete(
        "nonzero flatnonzero argwhere where",
        "mn",
        aspect="unsized",
        is_eager=True,
        kinds="bf",
        values=TIED + COARSE,
    ),
    discrete(
        "unravel_index",
        whole("p", 0, 59),
        dtypes=["int32"],
        base={"shape": (3, 4, 5)},
        options=each(shape=[60, (1, 60, 1)]),
        values=ORDINARY,
    ),
    discrete(
        "ravel_multi_index",
        whole("p", -4, 6),
        whole("p", -4, 6),
        dtypes=["int32"],
        base={"dims": (3, 5), "mode": "clip"},
        options=[{"mode": ["clip", "wrap"], "order": ["F"]}],
        call=on_a_list,
        values=ORDINARY,
    ),
    discrete("ix_", whole("m", 0, 9), whole("n", 0, 9), dtypes=["int32"], values=ORDINARY, empty=""),
    exact(
        "sort",
        "mp",
        options=[{"axis": [0, None, -1], "descending": [False, True]}],
        oracle=_sorted,
        values=EXTREME,
    ),
    discrete(
        "argsort",
        "mp",
        options=[{"axis": [0, None, -1], "descending": [False, True]}],
        oracle=_sorted,
        values=EXTREME,
    ),
    exact("sort_complex", "mp", kinds="fc", values=(*FINITE, *TIED)),
    discrete("lexsort", "kmp", options=each(axis=[0]), values=(*REPEATING, *TIED), empty="mp"),
    exact(
        "partition argpartition",
        "mp",
        kinds="iuf",
        base={"kth": 2},
        options=[{"kth": [0, -1, 3], "axis": [0, -1]}],
        call=_partitioned,
        values=EXTREME,
        empty="",
    ),
    exact(
        "top_k",
        "mp",
        kinds="iuf",
        base={"k": 3},
        options=[{"k": [0, 4], "axis": [0, -1], "mode": ["largest", "smallest"]}],
        call=_with_32_bit_places,
        oracle=_greatest,
        values=(*COARSE, *ORDINARY, INTEGER_ENDS),
        empty="",
    ),
    discrete(
        "searchsorted",
        ordered("p"),
        "mn",
        options=[{"side": ["left", "right"], "method": ["scan", *SEARCHES]}],
        oracle=_without_method,
        values=(*EXTREME, *COARSE),
        integers="int32",
        is_mixed=True,
    ),
    discrete("searchsorted", "p", "n", aspect="sorter", call=_by_sorter, values=REPEATING, integers="int32"),
    discrete(
        "digitize",
        "p",
        ascending("n"),
        kinds="iuf",
        options=each(right=[True], method=SEARCHES),
        oracle=_without_method,
        values=REPEATING,
        integers="int32",
    ),
    discrete(
        "digitize",
        "p",
        ascending("n"),
        kinds="if",
        aspect="descending",
        options=each(right=[True]),
        call=lambda f, x, bins, **options: f(x, bins[::-1], **options),
        values=REPEATING,
        integers="int32",
    ),
    discrete(
        "isin",
        "mn",
        "p",
        options=[{"invert": [False, True], "method": ["compare_all", "binary_search", "sort"]}],
        oracle=_without_method,
        values=(*EXTREME, *COARSE),
        is_mixed=True,
    ),
    discrete("array_equal", "2", "2", options=each(equal_nan=[True]), values=(*REPEATING, *TIED)),
    discrete("array_equiv allclose", "21", "2", values=(*REPEATING, *TIED)),
    exact(
        "unique",
        "mn",
        base={"size": 12},
        options=[*SIZED, *each(equal_nan=[False])],
        oracle=_padded_set,
        values=REPEATING,
        empty="",
    ),
    exact(
        "unique",
        "p2",
        aspect="unsized",
        base={"return_index": True, "return_inverse": True, "return_counts": True},
        options=each(axis=[0, -1]),
        is_eager=True,
        kinds="if",
        values=(*TIED, *COARSE),
    ),
    exact("unique", "nn", aspect="rows", base={"axis": 0}, is_eager=True, kinds="i", values=COARSE),
    exact(
        "unique_values",
        "mn",
        base={"size": 12},
        options=SIZED,
        oracle=lambda f, x, **options: _padded_set(partial(_in_order, f), x, **options),
        values=REPEATING,
        empty="",
    ),
    exact(
        "unique_all unique_counts unique_inverse",
        "mn",
        base={"size": 24},
        oracle=lambda f, x, size: _padded_unique(partial(_in_order, f), x, size),
        values=(*FINITE, *COARSE, INFINITIES, INTEGER_ENDS),
        empty=None,
    ),
    exact(
        "union1d intersect1d setdiff1d setxor1d",
        "p",
        "n",
        kinds="iufc",
        base={"size": 8, "fill_value": 1},
        options=each(size=[0, 2, 40], fill_value=[0, None]),
        oracle=_padded_set,
        values=(*FINITE, *COARSE, INTEGER_ENDS),
        no_slope=UNDEFINED_TIES,
    ),
    exact(
        "union1d intersect1d setdiff1d setxor1d",
        "p",
        "n",
        aspect="unsized",
        is_eager=True,
        kinds="i",
        values=COARSE,
        empty=None,
    ),
    exact(
        "intersect1d",
        "p",
        "n",
        aspect="indices",
        base={"return_indices": True},
        is_eager=True,
        kinds="i",
        values=COARSE,
        empty=None,
    ),
]
