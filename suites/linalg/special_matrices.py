"""The constructors of `jax.scipy.linalg`, against SciPy's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.scipy.linalg
import numpy as np
import scipy.linalg

from jax_conformance import Exact, Harness, Requires, Spec, Ulp, dtypes, families, grid, harnesses, inputs
from jax_conformance.harness.semantics.registry import excess_of_program
from jax_conformance.suites.linalg._grids import COMPLEX64, FLOAT32, at_full_precision
from jax_conformance.suites.linalg._matrices import Shape


class Arrangement(NamedTuple):
    shapes: tuple[Shape, ...]
    options: tuple[Any, ...] = ()
    # Whether entries are computed from the arguments, and not just copied.
    computes: bool = False


_ARRANGEMENTS = {
    "block_diag": Arrangement(((2, 3), (1,), (3, 2))),
    "circulant": Arrangement(((5,),)),
    "companion": Arrangement(((5,),), computes=True),
    "convolution_matrix": Arrangement(((4,),), (6, "same")),
    "fiedler": Arrangement(((5,),), computes=True),
    "fiedler_companion": Arrangement(((7,),), computes=True),
    "hankel": Arrangement(((4,), (3,))),
    "leslie": Arrangement(((4,), (3,))),
    "toeplitz": Arrangement(((4,), (3,))),
}


def _present(name: str) -> Requires:
    return Requires(api=f"jax.scipy.linalg.{name}")


@harnesses(list(_ARRANGEMENTS), grid(dtype=FLOAT32), grid(dtype=["complex128"], tier="full"))
def from_arrays(primitive: str, dtype: str) -> Harness:
    (first, *others), options, computes = _ARRANGEMENTS[primitive]
    special = [] if computes else [inputs.with_zeros, inputs.with_infinities, inputs.with_nan]
    return Harness(
        fn=lambda *args: getattr(jax.scipy.linalg, primitive)(*args, *options),
        inputs=families(first, dtype, [inputs.nonzero, *special], others=others),
        reference=lambda *args: getattr(scipy.linalg, primitive)(*args, *options),
        # One division, or one modulus of a difference.
        tolerance=Ulp(4, signed_zero=False) if computes else Exact(signed_zero=False),
        returns=Spec(dtypes.real_of(dtype) if primitive == "fiedler" else dtype),
        requires=_present(primitive),
    )


def _through_logarithms(n: int) -> float:
    """JAX documents binomial coefficients by way of log n!, whose rounding is their relative error."""
    return 8 * n * np.log(n)


# For each function of an order n: its error in ULP of each entry.
_ULPS: dict[str, Callable[[int], float]] = {
    # The angle 2π jk / n is rounded.
    "dft": lambda n: 8 * np.pi * n,
    "hadamard": lambda n: 0,
    "helmert": lambda n: 4,
    "hilbert": lambda n: 2,
    "invhilbert": lambda n: 2 * _through_logarithms(2 * n),
    "invpascal": _through_logarithms,
    "pascal": _through_logarithms,
}
_REAL = [name for name in _ULPS if name != "dft"]
_PASCAL = "pascal", "invpascal"


@harnesses(
    list(_ULPS),
    grid(dtype=FLOAT32, n=[8], primitive=_REAL, tier="full"),
    grid(dtype=COMPLEX64, n=[8], primitive=["dft"], tier="full"),
    grid(dtype=["float64"], n=[16], primitive=_REAL, tier="full"),
    grid(dtype=["complex128"], n=[37], primitive=["dft"], option=["sqrtn", "n"], tier="full"),
    grid(dtype=FLOAT32, n=[8], primitive=_PASCAL, option=["lower", "upper"], tier="full"),
    grid(dtype=FLOAT32, n=[8], primitive=["helmert"], option=[True], tier="full"),
)
def from_order(primitive: str, dtype: str, n: int, option: Any = None) -> Harness:
    options = (dtype,) if primitive == "hadamard" else () if option is None else (option,)
    inherited = n * excess_of_program() / dtypes.eps(dtype)

    def reference(ones: np.ndarray) -> np.ndarray:
        return np.asarray(getattr(scipy.linalg, primitive)(n, *options), ones.dtype) * ones

    harness = Harness(
        # A program needs an argument.
        fn=lambda ones: getattr(jax.scipy.linalg, primitive)(n, *options) * ones,
        inputs={"ones": lambda rng: (np.ones(n, dtype),)},
        reference=reference,
        tolerance=Ulp(_ULPS[primitive](n) + inherited, signed_zero=False),
        requires=_present(primitive),
    )
    return at_full_precision(harness)
