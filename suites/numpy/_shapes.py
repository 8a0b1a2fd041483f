"""Functions that move elements without changing them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jax_conformance.suites._calls.arguments import FINITE, ORDINARY, named, whole
from jax_conformance.suites._calls.rows import (
    discrete,
    each,
    exact,
    normwise,
    on_a_list,
    positionally,
    rounded,
)

Function = Callable[..., Any]
DIAGONALS = each(k=[1, -2, 9, -9])
PLANES = [{"offset": [0, 1, -2, 9], "axis1": [0, -1], "axis2": [1]}]
WIDTHS = [0, 1, (0, 3), ((1, 0), (0, 2)), (9, 14)]
SECTIONS = [1, (1, 3), (0, 0, 4), ()]


def _repeated(
    function: Function, x: np.ndarray, repeats: np.ndarray, total_repeat_length: int, axis: int
) -> Any:
    places = function(np.arange(x.shape[axis]), repeats)[:total_repeat_length]
    return x.take(np.pad(places, (0, total_repeat_length - places.size), constant_values=-1), axis)


def _converted(function: Function, x: Any, to: str, **options: Any) -> Any:
    return function(x, to, **options)


ROWS = [
    exact(
        "reshape",
        "kmn",
        base={"shape": (-1, 5), "order": "C"},
        options=[{"shape": [-1, (5, 2, 6)], "order": ["C", "F"]}],
        call=positionally,
        empty=None,
    ),
    exact("ravel", "kmn", options=each(order=["F"])),
    exact("resize", "mn", base={"new_shape": (3, 9)}, options=each(new_shape=[7, (0, 2), ()]), empty=""),
    exact("transpose", "kmn", options=each(axes=[(1, -1, 0)])),
    exact("permute_dims", "kmn", base={"axes": (1, 2, 0)}, options=each(axes=[(1, -1, 0)])),
    exact("matrix_transpose copy array asarray atleast_1d", "kmn"),
    exact("array", "n", aspect="ndmin", base={"ndmin": 3}),
    exact("array asarray", "n", "n", aspect="list", call=on_a_list),
    exact("atleast_2d atleast_3d", "n"),
    exact("atleast_1d atleast_2d atleast_3d", "", "mn", aspect="several"),
    exact("swapaxes", "kmn", base={"axis1": 0, "axis2": -1}, options=each(axis2=[0, 1])),
    exact(
        "moveaxis",
        "kmn",
        base={"source": 0, "destination": -1},
        options=[{"source": [(0, 1), (-1, 0)], "destination": [(2, 0), (-2, -1)]}],
    ),
    exact("rollaxis", "kmn", base={"axis": 2}, options=[{"axis": [0, -1, 1], "start": [1, 3, -1]}]),
    exact("expand_dims", "mn", base={"axis": -2}, options=each(axis=[0, (3, 0), (-1, -3), ()])),
    exact("squeeze", "1m1n", options=each(axis=[0, (-2, 0), ()])),
    exact("flip", "kmn", options=each(axis=[0, (-1, 0), ()])),
    exact("fliplr flipud", "kmn"),
    exact("rot90", "kmn", options=[{"k": [0, 2, 3, -1, 5], "axes": [(0, 1), (-1, 0)]}]),
    exact(
        "roll",
        "mn",
        base={"shift": 2},
        options=[{"shift": [0, -7, (1, -2)], "axis": [None, -1, (0, 1), (1, 1)]}],
    ),
    exact(
        "roll",
        "mn",
        whole("", -128, 127, "int8"),
        aspect="traced",
        base={"axis": -1},
        options=each(axis=[None]),
    ),
    exact("broadcast_to", "m1", base={"shape": (2, 4, 3)}, options=each(shape=[(4, 0)]), empty=None),
    exact("broadcast_arrays", "m1", "n", ""),
    exact("tile", "mn", base={"reps": 2}, options=each(reps=[0, (2, 1), (2, 0, 3), ()])),
    exact(
        "repeat",
        "mn",
        base={"repeats": 2},
        options=[
            {"repeats": [0, 1, 3], "axis": [0, -1]},
            {"repeats": named(uneven=np.array([0, 3, 1, 0, 2])), "axis": [1]},
        ],
    ),
    exact(
        "repeat",
        "mn",
        whole("n", 1, 3),
        aspect="traced",
        base={"axis": -1, "total_repeat_length": 10},
        options=each(total_repeat_length=[0, 3, 20]),
        oracle=_repeated,
        empty="m",
    ),
    exact(
        "concatenate (concat)", "mn", "kn", "1n", call=on_a_list, options=each(axis=[None, -2]), is_mixed=True
    ),
    exact("concatenate stack hstack vstack", "kmn", aspect="of_an_array", empty="mn"),
    exact("stack", "mn", "mn", call=on_a_list, options=each(axis=[1, -1, -3]), is_mixed=True),
    exact("hstack vstack dstack column_stack", "mn", "mn", call=on_a_list),
    exact("hstack vstack dstack column_stack", "n", "n", aspect="vectors", call=on_a_list),
    exact("block", "mn", "mk", "1n", "k", call=lambda f, a, b, c, d: f([[a, b], [c, d]])),
    exact("append", "mn", "kn", options=each(axis=[0, -2]), is_mixed=True),
    exact("unstack", "kmn", options=each(axis=[-1, 1]), empty="mn"),
    exact(
        "split hsplit vsplit dsplit",
        "444",
        base={"indices_or_sections": 2},
        options=each(indices_or_sections=SECTIONS),
    ),
    exact(
        "array_split",
        "mn",
        base={"indices_or_sections": 3},
        options=[{"indices_or_sections": [7, *SECTIONS], "axis": [0, -1]}],
    ),
    exact("meshgrid", "m", "n", "k", options=[{"indexing": ["xy", "ij"], "sparse": [False, True]}]),
    exact("diag", "mn", options=DIAGONALS),
    exact("diag", "n", aspect="of_a_vector", options=DIAGONALS),
    exact("diagflat", "2k", options=DIAGONALS),
    exact("tril triu", "kmn", options=DIAGONALS),
    exact("diagonal", "kmn", options=PLANES),
    rounded("trace", "kmn", options=PLANES),
    exact(
        "pad",
        "mn",
        base={"pad_width": 2},
        options=[
            {"pad_width": WIDTHS, "mode": ["constant", "edge", "wrap", "reflect", "symmetric"]},
            *each(constant_values=[3, (1, 0), ((1, 2), (3, 4))]),
        ],
        apart=["mode constant_values"],
    ),
    exact(
        "pad",
        "1n",
        aspect="thin",
        base={"pad_width": (3, 6), "mode": "reflect"},
        options=each(mode=["symmetric", "wrap", "edge"]),
        empty="",
    ),
    normwise(
        "pad",
        "mn",
        kinds="f",
        aspect="computed",
        base={"pad_width": (1, 3), "mode": "maximum"},
        options=[
            {"mode": ["maximum", "minimum", "mean", "median"], "stat_length": [None, 2, (1, 9)]},
            {"mode": ["reflect", "symmetric"], "reflect_type": ["odd"], "pad_width": [2, (9, 14)]},
            {"mode": ["linear_ramp"], "end_values": [0, (2, -4)]},
        ],
        values=ORDINARY,
        empty="",
    ),
    exact(
        "astype", "mn", kinds="biu", base={"to": "int16"}, options=each(to=["bool", "uint8"]), call=_converted
    ),
    exact(
        "astype",
        "mn",
        kinds="fc",
        aspect="to_bool",
        base={"to": "bool"},
        call=_converted,
        no_slope="its result is not a float",
    ),
    exact(
        "apply_along_axis",
        "kmn",
        base={"axis": 1},
        options=each(axis=[0, -1]),
        call=lambda f, x, axis: f(lambda row: row[::-1, None][:2], axis, x),
        empty="",
    ),
    rounded(
        "apply_over_axes",
        "kmn",
        kinds="f",
        base={"axes": (0, 2)},
        options=each(axes=[(-1,), ()]),
        call=lambda f, x, axes: f(lambda x, axis: x.sum(axis), x, axes),
    ),
    rounded(
        "vectorize",
        "kmn",
        "m1",
        kinds="f",
        call=lambda f, x, y: f(lambda row, scale: (row * scale, row.sum()), signature="(n),(j)->(n),()")(
            x, y
        ),
        values=FINITE,
        empty="",
    ),
    discrete("packbits", "mp", kinds="biu", options=[{"axis": [None, 0, -1], "bitorder": ["big", "little"]}]),
    discrete(
        "unpackbits",
        whole("mk", 0, 255, "uint8"),
        dtypes=["uint8"],
        options=[{"axis": [None, -1], "count": [0, 5, -3, 99], "bitorder": ["big", "little"]}],
        values=ORDINARY,
    ),
    exact("trim_zeros", "p", options=each(trim=["f", "b"]), is_eager=True, kinds="if"),
]
