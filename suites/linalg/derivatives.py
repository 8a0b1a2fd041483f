"""Derivatives, in forward and reverse mode, at regular points and at singular ones where they exist."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Derivative, Harness, Residual, dtypes, grid, harnesses
from jax_conformance.harness.semantics.registry import excess_of_program
from jax_conformance.suites.linalg import _differentiable as quantities
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import draws, rounded
from jax_conformance.suites.linalg._differentiable import Quantity
from jax_conformance.suites.linalg._grids import BOTH, COMPLEX64, FLOAT32, SINGLE, at_full_precision
from jax_conformance.suites.linalg._matrices import Families, Shape

SQUARE, TALL, WIDE = (4, 4), (5, 3), (3, 5)
# In eps. Gaps of 1/4 between values amplify a backward error of a few eps once for the vectors, and
# once more for their derivatives.
TOLERANCE = 256


def _differentiated(
    quantity: Quantity, dtype: str, shape: Shape, families: Families | None = None
) -> Harness:
    families = families or {f"regular#{draw}": quantity.family for draw in (1, 2, 3)}
    # slogdet adds up a logarithm for each row, and a device's figures may allow those more.
    inherited = shape[0] * excess_of_program() / dtypes.eps(dtype)
    harness = Harness(
        fn=quantity.fn,
        inputs=rounded(draws(families, dtype, shape, *quantity.others(shape)), dtype),
        reference=quantity.reference,
        # The problems are all of size 1, even where one output happens to be small.
        tolerance=Residual(TOLERANCE + inherited, scale=lambda *args: np.float64(1)),
        derivative=Derivative(tolerance=TOLERANCE),
    )
    # JAX does not say at what precision a derivative rule multiplies matrices.
    return at_full_precision(harness)


def _rows(dtype: Any = SINGLE, shape: Any = (SQUARE,), variant: Any = ("grad",), **axes: Any) -> Any:
    return grid(dtype=dtype, shape=shape, variant=variant, **axes)


_PRIMITIVES = "cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve", "tridiagonal_solve"
_FUNCTIONS = "custom_linear_solve", "solve", "cho_solve", "lstsq", "expm", "polar"


@harnesses(
    [*_PRIMITIVES, *_FUNCTIONS],
    _rows(COMPLEX64, primitive=["cholesky", "eigh", "qr", "triangular_solve"], tier="smoke"),
    _rows(),
    _rows(["float64"], primitive=_PRIMITIVES),
    _rows(FLOAT32, primitive=["cholesky", "triangular_solve"], variant=["eager_grad"]),
    _rows(shape=[TALL, WIDE], primitive=["lu", "qr", "svd"]),
    _rows(COMPLEX64, [TALL, WIDE], primitive=["lstsq"]),
    _rows(primitive=["cholesky", "eigh"], option=["one_triangle"]),
    _rows(primitive=["eig"], option=["vectors"]),
    _rows(COMPLEX64, [TALL], primitive=["svd"], option=["values"]),
    _rows(COMPLEX64, [TALL, WIDE], primitive=["qr"], option=["pivoting"]),
    _rows(shape=[TALL], primitive=["qr"], option=["full_matrices"]),
    _rows(primitive=["custom_linear_solve"], option=["symmetric", "has_aux"]),
    _rows(primitive=["solve"], option=["definite"]),
    _rows(["complex128"], tier="full"),
    aspect="derivative",
)
def factorisation(primitive: str, dtype: str, shape: Shape, option: str | None = None) -> Harness:
    spelled: dict[str | None, dict[str, Any]] = {
        None: {},
        "one_triangle": {"symmetrize_input": False},
        "values": {"compute_uv": False},
        "definite": {"assume_a": "pos"},
    }
    options = spelled.get(option, {str(option): True})
    return _differentiated(getattr(quantities, primitive)(**options), dtype, shape)


@harnesses(
    "triangular_solve",
    _rows(COMPLEX64, left_side=BOTH, lower=BOTH, adjoint_a=BOTH, unit_diagonal=[False]),
    _rows(FLOAT32, left_side=BOTH, lower=BOTH, adjoint_a=[True], unit_diagonal=[True]),
    aspect="derivative",
)
def triangular_options(
    dtype: str, shape: Shape, left_side: bool, lower: bool, adjoint_a: bool, unit_diagonal: bool
) -> Harness:
    return _differentiated(
        quantities.triangular_solve(left_side, lower, adjoint_a, unit_diagonal), dtype, shape
    )


@harnesses(
    ["det", "slogdet", "inv", "pinv", "norm", "cond", "matrix_power"],
    _rows(),
    _rows(COMPLEX64, [(2, 2), (3, 3)], primitive=["det", "slogdet"]),
    _rows(COMPLEX64, [TALL, WIDE], primitive=["pinv"]),
    aspect="derivative",
)
def function(primitive: str, dtype: str, shape: Shape) -> Harness:
    options: dict[str, Any] = {"n": 3} if primitive == "matrix_power" else {}
    return _differentiated(quantities.like_numpy(primitive, **options), dtype, shape)


def _zero_columns(*columns: int) -> matrices.Family:
    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        a = matrices.well_conditioned(rng, shape, dtype)
        a[:, columns] = 0
        return a

    return draw


def _det_slope(args: Any, tangents: Any) -> Any:
    """The determinant is linear in each column, so its derivative needs no inverse."""
    a, columns = args[0], np.eye(len(args[0]), dtype=bool)
    return np.asarray(sum(np.linalg.det(np.where(column, tangents[0], a)) for column in columns))


@harnesses(
    "det", _rows(FLOAT32, [(1, 1), (2, 2), (3, 3), SQUARE]), _rows(COMPLEX64), aspect="singular_derivative"
)
def singular_det(dtype: str, shape: Shape) -> Harness:
    families = {
        "zero_last_column": _zero_columns(-1),
        "zero_first_column": _zero_columns(0),
        "two_zero_columns": _zero_columns(0, -1),
        "zero": matrices.zero,
    }
    harness = _differentiated(quantities.like_numpy("det"), dtype, shape, families)
    return replace(harness, derivative=Derivative(TOLERANCE, jvp=_det_slope))


@harnesses(["eigvalsh", "svd", "expm", "matrix_power"], _rows(FLOAT32), aspect="singular_derivative")
def degenerate_spectrum(primitive: str, dtype: str, shape: Shape) -> Harness:
    quantity = {
        "eigvalsh": quantities.spectral_sum("eigvalsh"),
        "svd": quantities.spectral_sum("svdvals"),
        "expm": quantities.expm(),
        "matrix_power": quantities.like_numpy("matrix_power", n=3),
    }[primitive]
    families = {name: matrices.HERMITIAN[name] for name in ("identity", "repeated", "half_rank")}
    return _differentiated(quantity, dtype, shape, families)
