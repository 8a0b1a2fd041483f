"""Functions that make an array from a few numbers."""

from functools import partial
from typing import Any

import numpy as np

from jax_conformance.suites._calls.arguments import FINITE, ORDINARY, named, weights
from jax_conformance.suites._calls.rows import OWN, discrete, each, exact, normwise, rounded

TYPED = {"result": OWN}
DIAGONALS = each(k=[1, -2, 9, -9])
POINTS = [{"num": [0, 1, 2], "endpoint": [False, True]}, *each(endpoint=[False], axis=[-1], num=[300])]
once = partial(discrete, dtypes=["int32"], values=ORDINARY)
typed = partial(exact, values=ORDINARY)


def _from_ends(function: Any, ends: tuple[Any, ...], dtype: str) -> Any:
    return function(*ends, dtype=dtype)


def _filled(function: Any, value: Any, shape: Any) -> Any:
    return function(shape, value)


def _zeros(function: Any, *args: Any, **options: Any) -> Any:
    """Only the shape and the dtype are promised."""
    return function(*args, **options).__array_namespace__().zeros_like(function(*args, **options))


ROWS = [
    typed("zeros ones", base={"shape": (2, 3), **TYPED}, options=each(shape=[0, (), 4])),
    typed("empty", base={"shape": (2, 3), **TYPED}, call=_zeros),
    exact("zeros_like ones_like", "mn", options=each(shape=[(), (2, 0)]), values=ORDINARY),
    exact("empty_like", "mn", call=_zeros, values=ORDINARY),
    exact("full", "n", base={"shape": (2, 5)}, call=_filled, empty=None),
    exact("full_like", "mn", "n"),
    typed(
        "eye tri",
        base={"N": 4, **TYPED},
        options=[{"M": [0, 2, 6], "k": [0, 1, -2]}, *DIAGONALS, *each(N=[0, 300])],
    ),
    typed("identity", base={"n": 4, **TYPED}, options=each(n=[0, 1])),
    typed(
        "arange",
        kinds="iuf",
        base={"ends": (7,), **TYPED},
        options=each(ends=[(0,), (3, 100, 7), (5, 2), (100, 3, -9)]),
        call=_from_ends,
    ),
    normwise(
        "arange",
        kinds="f",
        aspect="fractional",
        base={"ends": (-1, 2.05, 0.1), **TYPED},
        options=each(ends=[(0.5, -3, -0.75), (2.5,)]),
        call=_from_ends,
        values=ORDINARY,
    ),
    normwise(
        "linspace",
        "k",
        "",
        kinds="ifc",
        base={"num": 7},
        options=[*POINTS, {"retstep": [True], "endpoint": [False, True]}],
        values=FINITE,
    ),
    normwise(
        "logspace",
        "k",
        "",
        kinds="fc",
        base={"num": 7},
        options=[*POINTS, *each(base=[2.0, 0.5])],
        values=ORDINARY,
    ),
    rounded(
        "geomspace", weights("k"), weights(""), kinds="f", base={"num": 7}, options=POINTS, values=ORDINARY
    ),
    rounded(
        "geomspace",
        weights("k"),
        weights(""),
        kinds="f",
        aspect="negative",
        call=lambda f, start, stop: f(-start, -stop, 7),
        values=ORDINARY,
    ),
    normwise(
        "bartlett blackman hamming hanning",
        kinds="f",
        base={"M": 12},
        options=each(M=[0, 1, 3, 8]),
        values=ORDINARY,
        dtypes=["float32", "float64"],
    ),
    normwise(
        "kaiser",
        kinds="f",
        base={"M": 12, "beta": 5.0},
        options=each(M=[0, 1, 7], beta=[0.0, 30.0]),
        values=ORDINARY,
        dtypes=["float32", "float64"],
    ),
    once(
        "indices",
        base={"dimensions": (2, 3)},
        options=[
            *each(dimensions=[(), (0, 2), (4,)], sparse=[True]),
            {"dimensions": [(0, 2), (4,)], "sparse": [True]},
        ],
        apart=["dimensions sparse"],
    ),
    once("diag_indices", base={"n": 4}, options=each(n=[0], ndim=[1, 3])),
    once(
        "tril_indices triu_indices",
        base={"n": 4},
        options=[{"m": [0, 2, 6], "k": [0, 1, -2]}, *DIAGONALS, *each(n=[0])],
    ),
    once("diag_indices_from", "nn"),
    once("tril_indices_from triu_indices_from", "mn", options=DIAGONALS),
    discrete(
        "mask_indices",
        dtypes=["int32"],
        base={"n": 4, "mask_func": named(upper=np.triu)[0]},
        options=DIAGONALS,
        is_eager=True,
        values=ORDINARY,
    ),
    typed(
        "fromfunction",
        kinds="if",
        base={"function": named(sum=lambda i, j: 3 * i + j)[0], "shape": (2, 3), **TYPED},
    ),
    once(
        "mgrid ogrid",
        base={"at": named(strided=np.s_[1:8:3, 4:-1:-2])[0]},
        options=each(at=named(one=np.s_[:5], none=np.s_[3:3, :2])),
        call=lambda grid, at: grid[at],
    ),
    exact("r_ c_", "n", "n", kinds="if", call=lambda joined, x, y: joined[x, y]),
]
