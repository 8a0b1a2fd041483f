"""Reductions, running totals, statistics and histograms."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jax_conformance import dtypes, inputs
from jax_conformance.suites._calls.arguments import (
    ANY,
    COARSE,
    CONSTANT,
    EXTREME,
    FINITE,
    INFINITIES,
    INTEGER_ENDS,
    NANS,
    ORDINARY,
    QUARTERS,
    TIED,
    WITH_NAN,
    Array,
    Drawing,
    ascending,
    descending,
    eighths,
    mask,
    named,
    weights,
    whole,
)
from jax_conformance.suites._calls.rows import discrete, each, exact, normwise, rounded

Function = Callable[..., Any]
REAL = "biuf"
LAST = {"axis": -1}
ONE_AXIS = [{"axis": [0, None, -2], "keepdims": [False, True]}]
SOME_AXES = [{"axis": [0, None, (0, -1)], "keepdims": [False, True]}]
AXES = [*SOME_AXES, *each(axis=[(), (2, 1, 0)], keepdims=[True])]


def _kept(d: Drawing) -> np.ndarray:
    """Where derivatives are taken, every slice keeps several elements, since a mean of none has no slope."""
    if d.family.name != "spaced":
        return mask("").draw(d)
    return (np.arange(math.prod(d.shape)).reshape(d.shape) % 4 != 1) | (d.shape[-1] == 1)


MASKS = named(mask=Array("kmn", _kept, is_data=False), broadcast=Array("m1", _kept, is_data=False))
WHERE = [{"where": MASKS, "axis": [-1, (0, 1)]}]
INITIAL = [*each(initial=[0, 3]), {"where": MASKS, "initial": [0, 3]}]
METHODS = ["lower", "higher", "midpoint"]
PRODUCTS = (*ORDINARY, *TIED, *COARSE, *NANS, INFINITIES, INTEGER_ENDS)
TWO_ZEROS = [(0,), (0,), *[(None,)] * 5, (0,)]


@inputs.family("f")
def near_overflow(rng: np.random.Generator, shape: inputs.Shape, dtype: str) -> np.ndarray:
    return rng.uniform(0.6, 0.9, shape) * dtypes.huge(dtype)


def _extremes(function: Function, x: np.ndarray, **options: Any) -> Any:
    return np.min(x, **options), np.max(x, **options)


def _place_or_minus_one(function: Function, x: np.ndarray, **options: Any) -> Any:
    """JAX cannot raise for a slice of NaNs. NumPy documents that it may point at a NaN beside infinities."""
    is_nan = np.isnan(x)
    places = function(np.where(is_nan.all(options["axis"], keepdims=True), 0, x), **options)
    return np.ma.array(
        np.where(is_nan.all(**options), -1, places),
        mask=is_nan.any(**options) & (is_nan | np.isinf(x)).all(**options) & ~is_nan.all(**options),
    )


def _spread(function: Function, x: np.ndarray, **options: Any) -> Any:
    """With no degree of freedom it is NaN, as the array API standard says. NumPy may give an infinity."""
    over = {name: options[name] for name in options.keys() & {"axis", "keepdims", "where"}}
    has_freedom = np.sum(np.ones(x.shape), **over) > options.get("ddof", options.get("correction", 0))
    return np.where(has_freedom, function(x, **options), np.nan)


def _about_a_mean(function: Function, x: Any, mean: Any) -> Any:
    return function(x, axis=-1, mean=mean)


def _counts(function: Function, x: np.ndarray, length: int, weights: Any = None, minlength: int = 0) -> Any:
    return function(np.maximum(x, 0).astype(int), weights, max(length, minlength))[:length]


def _with_float_counts(function: Function, *args: Any, **options: Any) -> Any:
    """JAX does not say which dtype they have."""
    counts, *edges = function(*args, **options)
    return counts * 1.0, edges


def _of_spacing(function: Function, y: Any, spacing: Any = (), **options: Any) -> Any:
    return function(y, *(spacing if isinstance(spacing, tuple) else [spacing]), **options)


# A longer one would leave the range on its way.
product = partial(rounded, values=PRODUCTS, seams=TWO_ZEROS, long=17)
extreme = partial(exact, kinds=REAL, base=LAST, options=[*AXES, *INITIAL], values=EXTREME, empty="km")

ROWS = [
    rounded("sum nansum", "kmn", base=LAST, options=[*AXES, *WHERE, *INITIAL]),
    product(
        "prod nanprod",
        "kmn",
        base=LAST,
        options=[*AXES, *WHERE, *INITIAL],
    ),
    rounded("mean nanmean", "kmn", base=LAST, options=[*AXES, *WHERE]),
    rounded(
        "sum mean prod cumsum nansum",
        "mp",
        kinds="if",
        aspect="widened",
        base={"axis": -1, "result": "float32"},
        values=(*TIED, *COARSE),
        no_slope="its dtype changes",
    ),
    rounded(
        "var std nanvar nanstd",
        "kmn",
        base=LAST,
        options=[*SOME_AXES, *WHERE, *each(ddof=[1, 4, 0.5], correction=[0, 1])],
        apart=["ddof correction"],
        oracle=_spread,
        newer=["correction"],
        values=(*ANY, lambda position: inputs.large_mean),
    ),
    rounded("var std", "mn", "m1", kinds="fc", aspect="given_mean", call=_about_a_mean, values=ORDINARY),
    extreme("max (amax) min (amin) nanmax nanmin", "kmn"),
    exact(
        "max min nanmax nanmin",
        "mn",
        kinds="if",
        aspect="initial",
        base={"axis": -1, "initial": 1},
        values=EXTREME,
    ),
    extreme("minmax", "kmn", oracle=_extremes),
    rounded("ptp", "kmn", kinds="iuf", base=LAST, options=AXES, empty="km"),
    discrete("all any", "kmn", base=LAST, options=[*AXES, *WHERE], values=(*ANY, *COARSE)),
    discrete("count_nonzero", "kmn", base=LAST, options=AXES),
    discrete("argmax argmin", "kmn", kinds=REAL, base=LAST, options=ONE_AXIS, values=EXTREME, empty="km"),
    discrete(
        "nanargmax nanargmin",
        "kmn",
        kinds=REAL,
        base=LAST,
        options=ONE_AXIS,
        oracle=_place_or_minus_one,
        values=EXTREME,
        empty="km",
    ),
    rounded("cumsum nancumsum", "mn", kinds="iufc", base=LAST, options=each(axis=[0, None]), integers="own"),
    product(
        "cumprod nancumprod",
        "mn",
        kinds="iufc",
        base=LAST,
        options=each(axis=[0]),
        integers="own",
    ),
    rounded("cumulative_sum", "mn", base=LAST, options=[{"axis": [0, -1], "include_initial": [True]}]),
    product(
        "cumulative_prod",
        "mn",
        kinds="iufc",
        base=LAST,
        options=[{"axis": [0, -1], "include_initial": [True]}],
        integers="own",
    ),
    rounded(
        "average",
        "kmn",
        base=LAST,
        options=[
            *SOME_AXES,
            {
                "weights": named(vector=weights("n"), full=weights("kmn")),
                "returned": [False, True],
                "keepdims": [False, True],
            },
            {"axis": [(0, 2)], "weights": named(planar=weights("kn"))},
            {"axis": [(2, 0)], "weights": named(transposed=weights("nk"))},
            *each(returned=[True]),
        ],
        kinds="iufc",
        values=WITH_NAN,
        empty="",
    ),
    # JAX refuses the median of nothing.
    rounded("median", "kmn", kinds="iuf", base=LAST, options=SOME_AXES, values=WITH_NAN, empty="km"),
    exact(
        "median nanmedian",
        "mn",
        kinds="f",
        aspect="near_overflow",
        base=LAST,
        values=[lambda position: near_overflow],
        oracle=lambda f, x, axis: np.sort(x)[:, x.shape[axis] // 2],
        empty=None,
        no_slope="its differences overflow",
    ),
    rounded("nanmedian", "kmn", kinds="iuf", base=LAST, options=SOME_AXES, values=WITH_NAN),
    *(
        rounded(
            names,
            "kmn",
            q,
            kinds="iuf",
            base=LAST,
            options=[
                *SOME_AXES,
                {"method": METHODS, "axis": [1, 2]},
                {"method": ["inverted_cdf"], "weights": [None, whole("kmn", 1, 4, "float32")]},
            ],
            values=WITH_NAN,
            # NumPy's nanquantile of an empty array has no axis for the quantiles, and its quantile raises.
            empty="n" if names.startswith("nan") else "km",
            newer=["weights"],
            to_float=True,
        )
        # A percentage is rounded on its way to a place, so it keeps clear of the places.
        for names, q in (
            *((name, eighths("k", 0, 1)) for name in ("quantile", "nanquantile")),
            *(
                (name, replace(eighths("k", 1, 96), is_rounded=True))
                for name in ("percentile", "nanpercentile")
            ),
        )
    ),
    exact(
        "quantile nanquantile",
        "km",
        dtypes=["float32"],
        aspect="nearest",
        base={"q": 0.3, "axis": -1, "method": "nearest"},
        options=each(q=[0.5, 0.9]),
        values=ORDINARY,
        empty=None,
    ),
    rounded(
        "percentile nanpercentile",
        "mn",
        kinds="f",
        aspect="constant",
        base={"q": 50},
        options=each(q=[0, 100]),
        values=WITH_NAN,
        empty=None,
    ),
    exact(
        "quantile nanquantile",
        "mn",
        kinds="f",
        aspect="infinite",
        base={"q": 0.5, "axis": -1, "method": "lower"},
        options=each(method=["higher"]),
        values=EXTREME,
        empty=None,
    ),
    normwise(
        "cov",
        "kp",
        options=[
            *each(
                bias=[True],
                ddof=[0, 3],
                y=[Array("p")],
                fweights=[whole("p", 1, 3)],
                aweights=[eighths("p", 1, 3)],
            ),
            {"rowvar": [False], "y": [None, *named(columns=Array("k2"))]},
            {"fweights": [whole("p", 1, 3)], "aweights": [eighths("p", 1, 3)], "ddof": [0, 2]},
        ],
        apart=["rowvar fweights", "rowvar aweights"],
        values=FINITE,
        empty=None,
    ),
    normwise(
        "corrcoef",
        "kp",
        options=each(rowvar=[False], y=[Array("p")]),
        apart=["rowvar y"],
        kinds="ifc",
        values=ORDINARY,
        empty=None,
    ),
    rounded(
        "diff",
        "mn",
        options=[{"n": [0, 2, 7], "axis": [0, -1]}, *each(prepend=[0, Array("m2")], append=[1, Array("")])],
        apart=["axis prepend"],
        kinds="iufc",
    ),
    rounded("ediff1d", "mn", kinds="iufc", options=each(to_begin=[0, Array("k")], to_end=[0, Array("k2")])),
    rounded(
        "gradient",
        "mn",
        kinds="ifc",
        options=[
            *each(axis=[0, -1, (1, 0)], spacing=[0.5, (2.0, 0.25)]),
            {"axis": [1], "spacing": [ascending("n")]},
            {"axis": [(1, 0)], "spacing": [0.5, (2.0, 0.25)]},
        ],
        apart=["axis spacing"],
        call=_of_spacing,
        values=FINITE,
        empty="",
    ),
    rounded(
        "trapezoid",
        "mn",
        kinds="ifc",
        options=each(
            axis=[0],
            dx=[0.25, 0],
            x=named(vector=ascending("n"), descending=descending("n"), full=Array("mn")),
        ),
        apart=["axis x"],
        values=FINITE,
        to_float=True,
    ),
    normwise(
        "unwrap",
        "mp",
        kinds="if",
        options=each(axis=[0], discont=[0, 5.0], period=[2.0, 3.0]),
        values=COARSE,
        domain=(-16, 16),
        to_float=True,
    ),
    normwise(
        "interp",
        "p",
        ascending("n"),
        "n",
        kinds="f",
        options=[{"left": [None, 0.0], "right": [0.0, 7.0]}, *each(period=[16.0, -16.0])],
        values=(*FINITE, *COARSE),
        domain=(-3.03, 4.97),
        # Zero may be a knot.
        seams=(),
        empty="p",
    ),
    discrete(
        "bincount",
        whole("p", -1, 6),
        dtypes=["int32"],
        base={"length": 5},
        options=each(length=[0, 1, 9]),
        oracle=_counts,
        values=ORDINARY,
    ),
    # A count passes what its values' dtype can hold.
    discrete(
        "bincount",
        whole("n", 0, 1, "uint8"),
        dtypes=["int32"],
        aspect="narrow",
        base={"length": 3},
        oracle=_counts,
        values=ORDINARY,
        long=1031,
        empty="",
    ),
    rounded(
        "bincount",
        whole("p", -1, 6),
        kinds="f",
        aspect="weights",
        base={"length": 5, "weights": Array("p")},
        oracle=_counts,
        empty=None,
    ),
    rounded(
        "histogram",
        "t",
        kinds="if",
        base={"bins": 4, "range": (-2, 2)},
        options=[
            *each(bins=[1, ascending("n")], range=[(0, 1), (1, 1)]),
            {"weights": [None, weights("t")], "density": [True]},
            *each(weights=[Array("t")]),
        ],
        values=COARSE,
        no_slope="its counts are steps",
        call=_with_float_counts,
        to_float=True,
    ),
    rounded(
        "histogram",
        "t",
        kinds="f",
        aspect="own_range",
        base={"bins": 4},
        values=(*COARSE, CONSTANT),
        no_slope="its counts are steps",
        call=_with_float_counts,
    ),
    normwise(
        "histogram_bin_edges",
        "t",
        kinds="if",
        base={"bins": 4},
        options=each(bins=[1, 7], range=[(0, 1), (1, 1)]),
        values=FINITE,
    ),
    rounded(
        "histogram2d",
        "t",
        "t",
        call=_with_float_counts,
        dtypes=["float32", "int32", "float64"],
        base={"bins": (4, 2), "range": ((-2, 2), (-1, 3))},
        options=each(bins=[2], range=[None], density=[True], weights=[Array("t")]),
        values=QUARTERS,
        no_slope="its counts are steps",
        to_float=True,
    ),
    rounded(
        "histogramdd",
        "tk",
        call=_with_float_counts,
        dtypes=["float32", "int32", "float64"],
        base={"bins": (4, 2, 1), "range": ((-2, 2), (-1, 3), (-3, 1))},
        options=each(bins=[2], range=[None], density=[True], weights=[Array("t")]),
        values=QUARTERS,
        no_slope="its counts are steps",
        empty=None,
        to_float=True,
    ),
]
