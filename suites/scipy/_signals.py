"""The rows of `signal`, `fft`, `ndimage`, `integrate`, `interpolate`, `cluster` and `stats` itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jax_conformance import inputs
from jax_conformance.suites._calls.arguments import (
    COARSE,
    FINITE,
    ORDINARY,
    QUARTERS,
    SOME_NANS,
    TIED,
    VARIED,
    WITH_NAN,
    Array,
    ascending,
    descending,
    eighths,
    named,
)
from jax_conformance.suites._calls.rows import each, exact, normwise, rounded

Function = Callable[..., Any]
MODES = ["full", "same", "valid"]
TRANSFORMED = ["float32", "complex64", "float64"]
WINDOWS = ["boxcar", "hamming", *named(tukey=("tukey", 0.25), given=np.arange(1.0, 9.0))]
SEGMENTS = [
    *each(fs=[2.5], window=WINDOWS, nperseg=[7, 43], noverlap=[0, 1, 7], nfft=[11, 16]),
    *each(detrend=[False, "constant", "linear"], return_onesided=[False]),
]
OF_ONE_LENGTH = ["nperseg window", "nperseg noverlap", "nperseg nfft"]
# JAX documents that these are SciPy's modes of another name.
GRID_MODES = {"wrap": "grid-wrap", "constant": "grid-constant"}

signal = partial(normwise, module="scipy.signal", dtypes=TRANSFORMED, values=VARIED, empty=None)
convolution = partial(signal, dtypes=[*TRANSFORMED, "int32"], to_float=True)
cosine = partial(normwise, module="scipy.fft", dtypes=[*TRANSFORMED, "int32"], values=FINITE, empty="")


def _of_a_signal(function: Function, x: Any, **options: Any) -> Any:
    """A spectrum whose first and last rows are real, as a real signal's are."""
    return function(
        x.__array_namespace__().fft.rfft(x, options.get("nfft") or options["nperseg"], axis=-2), **options
    )


def _in_scipys_modes(
    function: Function, x: np.ndarray, points: np.ndarray, mode: str = "constant", **options: Any
) -> Any:
    return function(x, points, mode=GRID_MODES.get(mode, mode), **options)


def _interpolated(build: Function, x: Any, y: Any, values: Any, points: Any, **options: Any) -> Any:
    return build((x, y), values, bounds_error=False, **options)(points)


def _least(function: Function, centre: Any) -> Any:
    """The method stops at a tolerance, so its minimum is rounded to the quarter at which it lies."""
    result = function(
        lambda x: ((x - centre) ** 2 * np.arange(1, 4, dtype=x.dtype)).sum(), 0 * centre + 0.1, method="BFGS"
    )
    return (4 * result.x).round() / 4


def _with_32_bit_codes(function: Function, *args: Any) -> Any:
    codes, distances = function(*args)
    return codes.astype("int32"), distances


def _with_32_bit_counts(function: Function, x: Any, **options: Any) -> Any:
    found = function(x, **options)
    return found.mode, found.count.astype("int32")


ROWS = [
    convolution("convolve correlate", "pn", "mk", options=[{"mode": MODES, "method": ["direct", "fft"]}]),
    convolution(
        "convolve correlate fftconvolve convolve2d correlate2d",
        "k2",
        "np",
        aspect="larger_kernel",
        options=each(mode=MODES[1:]),
    ),
    convolution("convolve2d correlate2d", "pn", "m2", options=each(mode=MODES[1:])),
    convolution("fftconvolve", "pn", "mn", options=[{"mode": MODES, "axes": [None, 0, (-1, 0)]}]),
    convolution(
        "detrend", "kt", options=each(axis=[0], type=["constant"], bp=[10, (5, 30)]), apart=["axis bp"]
    ),
    signal(
        "welch",
        "2t",
        base={"nperseg": 8},
        options=[*SEGMENTS, *each(axis=[1], scaling=["spectrum"], average=["median"])],
        apart=OF_ONE_LENGTH,
    ),
    signal(
        "csd",
        "2t",
        "1t",
        base={"nperseg": 8},
        options=[*SEGMENTS, *each(scaling=["spectrum"], average=["median"])],
        apart=OF_ONE_LENGTH,
    ),
    # Long enough for several segments of the default length.
    signal("welch", "2n", aspect="defaults", long=700, empty=""),
    signal("csd", "2n", "1n", aspect="defaults", long=700, empty=""),
    signal("csd", "t", "p", aspect="unlike_lengths", base={"nperseg": 8}),
    signal(
        "stft",
        "2t",
        base={"nperseg": 8},
        options=[*SEGMENTS, *each(axis=[1], boundary=[None, "even", "odd", "constant"], padded=[False])],
        apart=OF_ONE_LENGTH,
    ),
    signal(
        "istft",
        "28n",
        dtypes=["float32", "float64"],
        base={"nperseg": 8},
        options=[
            *each(fs=[2.5], window=WINDOWS, nperseg=[7], noverlap=[2, 6], nfft=[11, 16], boundary=[False]),
            {"window": ["boxcar"], "noverlap": [0]},
        ],
        apart=["nperseg window"],
        call=_of_a_signal,
    ),
    signal(
        "istft",
        "n28",
        dtypes=["complex64"],
        aspect="two_sided",
        base={"input_onesided": False, "time_axis": 0, "freq_axis": -1},
    ),
    cosine(
        "dct idct",
        "mn",
        options=[{"n": [None, 1, 3, 8], "axis": [0, -1], "norm": [None, "ortho"]}, *each(norm=["backward"])],
    ),
    cosine(
        "dctn idctn",
        "kmn",
        options=[
            {"axes": [None, (0,), (-1, 0)], "norm": [None, "ortho"]},
            {"s": [(2, 7)], "axes": [None, (2, 1)]},
        ],
    ),
    normwise(
        "map_coordinates",
        "mn",
        "2p",
        module="scipy.ndimage",
        kinds="f",
        dtypes=["float32", "float64"],
        base={"order": 1},
        options=[
            *each(cval=[2.0]),
            {"order": [0, 1], "mode": ["constant", "nearest", "mirror", "wrap", "reflect"]},
        ],
        oracle=_in_scipys_modes,
        values=ORDINARY,
        domain=(-16, 16),
        seams=(),
        empty="p",
    ),
    exact(
        "map_coordinates",
        "mn",
        eighths("2t", -7, 11),
        module="scipy.ndimage",
        aspect="on_a_grid",
        dtypes=["float32", "int32", "uint8"],
        base={"order": 1},
        options=each(mode=["nearest", "mirror", "wrap", "reflect"]),
        oracle=_in_scipys_modes,
        values=COARSE,
        empty=None,
        no_slope="it is at its kinks",
    ),
    rounded(
        "trapezoid",
        "mn",
        module="scipy.integrate",
        kinds="ifc",
        options=each(axis=[0], dx=[0.25], x=[ascending("n"), descending("n"), *named(unordered=Array("mn"))]),
        apart=["axis x"],
        values=FINITE,
        to_float=True,
    ),
    normwise(
        "RegularGridInterpolator",
        ascending("m"),
        ascending("n"),
        "mn2",
        "p2",
        module="scipy.interpolate",
        dtypes=["float32", "float64"],
        base={"fill_value": 0.0},
        options=[{"method": ["linear", "nearest"], "fill_value": [None, np.nan]}],
        rough={"fill_value": [np.nan]},
        call=_interpolated,
        values=(*ORDINARY, *QUARTERS),
        domain=(-2.03, 1.97),
        seams=(),
        empty=None,
    ),
    rounded(
        "vq",
        "pk",
        "nk",
        module="scipy.cluster.vq",
        dtypes=["float32", "float64"],
        values=(*ORDINARY, *TIED, lambda position: inputs.large_mean),
        call=_with_32_bit_codes,
        empty=None,
    ),
    exact(
        "mode",
        "mp",
        module="scipy.stats",
        kinds="if",
        options=[{"axis": [1, None], "keepdims": [False, True]}],
        call=_with_32_bit_counts,
        values=(*FINITE, *COARSE),
        empty="",
    ),
    exact(
        "rankdata",
        "mp",
        module="scipy.stats",
        dtypes=["float32", "int32"],
        options=[{"method": ["average", "min", "max", "dense", "ordinal"], "axis": [None, -1]}],
        values=(*WITH_NAN, *COARSE),
        no_slope="its ranks are steps",
        call=lambda f, x, **options: f(x, **options) * 1.0,
        empty="",
    ),
    normwise(
        "minimize",
        "k",
        module="scipy.optimize",
        dtypes=["float64"],
        call=_least,
        values=QUARTERS,
        empty=None,
        no_slope="JAX documents that it has none",
    ),
    rounded(
        "sem",
        "mp",
        module="scipy.stats",
        kinds="if",
        options=each(axis=[1, None], ddof=[0, 2], keepdims=[True], nan_policy=["omit"]),
        # With no degree of freedom SciPy divides by zero, and JAX gives NaN as its `std` does.
        oracle=lambda f, x, **options: np.nan_to_num(f(x, **options), nan=np.nan, posinf=np.nan),
        values=(*FINITE, SOME_NANS),
        empty=None,
    ),
]
