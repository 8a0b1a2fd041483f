"""Products, polynomials and Fourier transforms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jax_conformance import inputs
from jax_conformance.suites._calls.arguments import (
    FINITE,
    ORDINARY,
    QUARTERS,
    Array,
    ascending,
    of_family,
    weights,
)
from jax_conformance.suites._calls.rows import each, exact, normwise, rounded

Function = Callable[..., Any]
MODES = each(mode=["full", "same", "valid"])
NORMS = each(norm=["ortho", "forward", "backward"])
LEADING = of_family("k", inputs.nonzero)
# Subscripts, with the axes of their operands.
EINSUMS = {
    "": ("ij,jk->ik", "mn nk"),
    "implicit": ("kj,ja", "mn nk"),
    "diagonal": ("iij,jj->ji", "mmn nn"),
    "ellipsis": ("...ij,j...->i...", "2kmn nk"),
    "stretched": ("ij,ij->j", "1n m1"),
    "chain": ("ab,bc,cd,d->a", "mn nk kp p"),
    "unshared": ("ijk,l->lj", "kmn p"),
    "scalar": (",ii", " nn"),
}

product = partial(rounded, values=FINITE)
polynomial = partial(rounded, kinds="ifc", values=(*ORDINARY, *QUARTERS), to_float=True, long=17)
fourier = partial(
    normwise,
    module="numpy.fft",
    kinds="ifc",
    values=FINITE,
    empty="",
    dtypes=["float32", "int32", "complex64", "float64"],
)
real_fourier = partial(fourier, dtypes=["float32", "int32", "float64"])


def _summed(subscripts: str, function: Function, *args: Any, **options: Any) -> Any:
    return function(subscripts, *args, **options)


def _untrimmed(function: Function, x: np.ndarray, y: np.ndarray) -> Any:
    """JAX keeps the leading zeros of a product."""
    return np.convolve(x, y)


def _divided(function: Function, x: np.ndarray, y: np.ndarray) -> Any:
    """And those of a remainder."""
    quotient = function(x, y)[0]
    return quotient, np.polysub(x, np.convolve(quotient, y))[-len(x) :]


def _rebuilt(function: Function, p: Any) -> Any:
    """The polynomial of its roots, whose order is open."""
    if isinstance(p, np.ndarray):
        return (p / p[0]).astype(complex)
    return p.__array_namespace__().poly(function(p, strip_zeros=False))


def _of_a_real_signal(function: Function, x: Any, **options: Any) -> Any:
    """An inverse transform may read either half of a spectrum, so it is given one of a real signal."""
    fft = x.__array_namespace__().fft
    forward = {"irfft": fft.rfft, "irfft2": fft.rfft2, "irfftn": fft.rfftn, "hfft": fft.ihfft}[
        function.__name__
    ]
    return function(forward(x, **options), **options)


ROWS = [
    product("dot inner", "kmn", "2nn", is_mixed=True),
    product("dot inner matmul vdot outer kron", "n", "n", aspect="vectors"),
    product("dot inner kron", "", "mn", aspect="scalar"),
    product("matmul", "21mn", "knp", is_mixed=True),
    product("matmul dot", "kmn", "n", aspect="by_a_vector"),
    product("matvec", "kmn", "21n"),
    product("vecmat", "21m", "kmn"),
    product("vdot", "mn", "nm"),
    product("vecdot", "kmn", "mn", options=each(axis=[-2])),
    product("outer kron", "mk", "21n"),
    product("tensordot", "kmn", "mnk", options=each(axes=[0, ((0, 2), (2, 1)), ((-1,), (-2,)), (0, 2)])),
    product("cross", "m33", "33", kinds="ifc", options=each(axis=[-2], axisa=[1], axisb=[0], axisc=[0])),
    *(
        product(
            "einsum",
            *axes.split(" "),
            aspect=name,
            values=ORDINARY if name == "chain" else FINITE,
            call=partial(_summed, subscripts),
            options=each(optimize=[False, "greedy"]) if name == "chain" else [],
        )
        for name, (subscripts, axes) in EINSUMS.items()
    ),
    product("convolve correlate", "p", "m", kinds="ifc", options=MODES, to_float=True, empty=""),
    product("convolve correlate", "m", "p", kinds="fc", aspect="longer_kernel", options=MODES, empty=None),
    product(
        "vander",
        "n",
        kinds="ifc",
        options=[{"N": [0, 1, 3], "increasing": [False, True]}],
        values=(*ORDINARY, *QUARTERS),
        integers="own",
        empty=None,
    ),
    polynomial("polyval", "n", "mk", kinds="fc"),
    polynomial("polyadd polysub", "n", "k", to_float=False),
    polynomial("polymul", "n", "k", oracle=_untrimmed, empty=""),
    normwise("polydiv", "n", LEADING, kinds="fc", oracle=_divided, values=ORDINARY, empty=None),
    polynomial("polyder", "n", options=each(m=[0, 2, 7])),
    polynomial("polyint", "n", options=[*each(m=[0, 2]), {"m": [2], "k": [0, 3, Array("2")]}]),
    polynomial("poly", "n", empty=None, values=ORDINARY),
    normwise(
        "roots",
        of_family("n", inputs.nonzero),
        kinds="fc",
        call=_rebuilt,
        values=ORDINARY,
        empty=None,
        dtypes=["float32", "complex64", "float64"],
        no_slope="JAX has no derivative of its eigenvalues' order",
    ),
    normwise(
        "polyfit",
        ascending("p", -4),
        "p",
        kinds="f",
        base={"deg": 2},
        options=each(deg=[0, 1], w=[weights("p")], cov=[True, "unscaled"]),
        values=ORDINARY,
        empty=None,
        dtypes=["float32", "float64"],
    ),
    fourier("fft ifft", "mn", options=[{"n": [1, 4, 8], "axis": [0, -1]}, *NORMS]),
    real_fourier("rfft ihfft", "mn", options=[{"n": [1, 4, 9], "axis": [0, -1]}, *NORMS]),
    real_fourier(
        "irfft hfft",
        "mn",
        base={"n": 5},
        options=[{"n": [1, 4, 8], "axis": [0, -1]}, *NORMS],
        call=_of_a_real_signal,
        empty=None,
    ),
    real_fourier("irfft hfft", "mn", aspect="own_length", options=each(axis=[0], n=[3, 12]), empty=None),
    *(
        kind(
            names,
            "kmn",
            base=base,
            options=[{"s": [(2, 7), (6, 4)], "axes": [(0, 1), (-1, 0)]}, *each(axes=[(2, 1)]), *NORMS],
            empty=None,
            **more,
        )
        for kind, names, base, more in [
            (fourier, "fft2 ifft2 fftn ifftn", {}, {}),
            (real_fourier, "rfft2 rfftn", {}, {}),
            (real_fourier, "irfft2 irfftn", {"s": (4, 5), "axes": (1, 2)}, {"call": _of_a_real_signal}),
        ]
    ),
    fourier("fftn ifftn", "2k2n", aspect="many_axes", options=each(axes=[(3, 0, 1), (1,)]), empty=None),
    exact("fftshift ifftshift", "kmn", module="numpy.fft", options=each(axes=[0, (-1, 1)])),
    rounded(
        "fftfreq rfftfreq",
        module="numpy.fft",
        dtypes=["float32", "float64"],
        base={"n": 8},
        options=each(n=[1, 2, 7], d=[0.1, -2]),
        values=ORDINARY,
    ),
]
