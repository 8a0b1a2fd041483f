"""`x[index]` and `x.at[index]`, and the methods of a ufunc."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.suites._calls.arguments import ANY, COARSE, ORDINARY, TIED, index, named
from jax_conformance.suites._calls.rows import each, exact, rounded

Function = Callable[..., Any]
s_ = np.s_
EVEN = np.arange(4) % 2 == 0
# Of an array of shape 3x4x5, given two vectors of places that fit any of its axes.
INDICES = named(
    rows=lambda i, j: s_[i],
    scalar=lambda i, j: s_[:, i[0]],
    constants=lambda i, j: s_[-1, 2, -5],
    strided=lambda i, j: s_[::-2, 1::2, -2:0:-1],
    past_the_ends=lambda i, j: s_[-9:9, 9:-9:-3, 7:],
    new_axes=lambda i, j: s_[None, ..., None, 1:3],
    adjacent=lambda i, j: s_[:, i, j],
    apart=lambda i, j: s_[i, ::-1, j],
    apart_by_none=lambda i, j: s_[:, i, None, j],
    apart_by_nothing=lambda i, j: s_[:, i, ..., j],
    apart_from_a_constant=lambda i, j: s_[0, :, j],
    outer=lambda i, j: s_[i[:, None], j, 1:],
    mask=lambda i, j: s_[:, EVEN],
    mask_and_places=lambda i, j: s_[i[:2], EVEN],
    true=lambda i, j: s_[:, True, j],
    false=lambda i, j: s_[False],
    nothing=lambda i, j: s_[()],
)

PLACES = index("k", "k", is_distinct=True)
UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}


def _item(function: None, x: Any, i: Any, j: Any, index: Function) -> Any:
    return x[index(i, j)]


def _update(method: str, function: None, x: Any, i: Any, j: Any, y: Any, index: Function) -> Any:
    place = index(i, j)
    # Unlike in each place, so that a wrong order shows.
    y = x.__array_namespace__().resize(y, x[place].shape)
    if not isinstance(x, np.ndarray):
        # Only then does JAX differentiate a product.
        return getattr(x.at[place], method)(y, unique_indices=method in ("multiply", "divide"))
    if method == "set":
        x[place] = y
    else:
        UFUNCS[method].at(x, place, y)
    return x


def _repeated(function: None, x: Any, places: Any, y: Any, method: str) -> Any:
    if not isinstance(x, np.ndarray):
        return getattr(x.at[places], method)(y)
    UFUNCS[method].at(x, places, y)
    return x


def _outside(function: None, x: Any, i: Any, y: Any, mode: Any = None) -> Any:
    """By default a read is clamped and a write is dropped."""
    if not isinstance(x, np.ndarray):
        return x.at[i].get(mode=mode, **({"fill_value": 1} if mode == "fill" else {})), x.at[i].add(
            y, mode=mode
        )
    is_inside, clamped = (-len(x) <= i) & (i < len(x)), np.clip(i, -len(x), len(x) - 1)
    read, kept = np.where(is_inside | (mode != "fill"), x[clamped], 1), is_inside | (mode == "clip")
    np.add.at(x, clamped[kept], y[kept])
    return read.astype(x.dtype), x


def _by_method(method: str, function: Any, *args: Any, **options: Any) -> Any:
    return getattr(function, method)(*args, **options)


def _at(function: Any, x: Any, places: Any, y: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return function.at(x, places, y, inplace=False)
    function.at(x, places, y)
    return x


indexed = partial(rounded, base={"index": INDICES[7]}, options=each(index=INDICES), empty=None)
ufunc = partial(
    rounded, "add subtract multiply maximum minimum", kinds="if", values=(*ORDINARY, *TIED), empty=""
)
logical = partial(
    exact, "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", kinds="bi", values=COARSE
)

ROWS = [
    indexed("ndarray.__getitem__", "kmn", PLACES, PLACES, call=_item),
    exact(
        "ndarray.__getitem__",
        "kmn",
        PLACES,
        aspect="true_apart",
        dtypes=["float32"],
        empty=None,
        no_slope="it has only another shape",
        call=lambda f, x, j: (x[:, True, ..., j[:2]], x[:, True, j[:2]]),
    ),
    *(
        indexed(
            "ndarray.at",
            "kmn",
            PLACES,
            PLACES,
            "p",
            aspect=method * (method != "set"),
            call=partial(_update, method),
            kinds=kinds,
            domain=(0.5, 4.5) if method == "divide" else (-2, 2),
            values=values,
        )
        for method, kinds, values in [
            ("set", "biufc", ANY),
            ("add", "iufc", ANY),
            ("subtract", "if", ORDINARY),
            ("multiply", "ifc", ORDINARY),
            ("divide", "f", ORDINARY),
            ("min", "iuf", ANY),
            ("max", "iuf", ANY),
        ]
    ),
    rounded(
        "ndarray.at",
        "n",
        index("p", "n"),
        "p",
        aspect="repeated",
        kinds="f",
        base={"method": "add"},
        options=each(method=["subtract", "multiply", "divide", "min", "max"]),
        call=_repeated,
        values=ORDINARY,
        no_slope="JAX has none for a product at repeated places",
        empty=None,
    ),
    rounded(
        "ndarray.at",
        "n",
        index("p", "n", beyond=3),
        "p",
        aspect="outside",
        kinds="if",
        options=each(mode=["clip", "fill"]),
        call=_outside,
        no_slope="JAX documents that its gradient drops what it clamps",
        empty="",
    ),
    *(
        row
        for family in (ufunc, logical)
        for row in [
            family(
                "mn",
                aspect="reduce",
                call=partial(_by_method, "reduce"),
                options=[{"axis": [-1], "keepdims": [False, True]}, *each(initial=[0, 1])],
            ),
            family(
                "mn",
                aspect="accumulate",
                call=partial(_by_method, "accumulate"),
                options=each(axis=[-1]),
                integers="own",
            ),
            family("m", "2n", aspect="outer", call=partial(_by_method, "outer")),
            family(
                "p",
                aspect="reduceat",
                call=partial(_by_method, "reduceat"),
                base={"indices": named(uneven=np.array([0, 4, 1, 1, 9]))[0]},
                empty=None,
                integers="own",
            ),
        ]
    ),
    ufunc("n", index("p", "n"), "p", aspect="at", call=_at),
]
