"""First and second derivatives, forward and reverse, at regular points and at hard ones where they exist."""

from dataclasses import replace
from typing import Any

import numpy as np

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.suites.linalg import _differentiable as quantities
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._derivative_harness import first_order, of_pairs, second_order
from jax_conformance.suites.linalg._differentiable import Quantity
from jax_conformance.suites.linalg._grids import BOTH, COMPLEX64, FLOAT32, SINGLE
from jax_conformance.suites.linalg._matrices import Families, Shape

SQUARE, TALL, WIDE = (4, 4), (5, 3), (3, 5)


def _rows(dtype: Any = SINGLE, shape: Any = (SQUARE,), variant: Any = ("grad",), **axes: Any) -> Any:
    return grid(dtype=dtype, shape=shape, variant=variant, **axes)


_PRIMITIVES = "cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve", "tridiagonal_solve"
_FUNCTIONS = "custom_linear_solve", "solve", "cho_solve", "lstsq", "expm", "polar"
_LIKE_NUMPY = "det", "slogdet", "inv", "pinv", "norm", "cond", "matrix_power"
_ALL = *_PRIMITIVES, *_FUNCTIONS, *_LIKE_NUMPY
# Any other option is a keyword that is set to true.
_OPTIONS: dict[str | None, dict[str, Any]] = {
    None: {},
    "one_triangle": {"symmetrize_input": False},
    "values": {"compute_uv": False},
    "definite": {"assume_a": "pos"},
    "nuclear": {"ord": "nuc"},
}


def _quantity(primitive: str, shape: Shape, option: str | None) -> Quantity:
    options = _OPTIONS.get(option, {str(option): True})
    if primitive in ("det", "lu"):
        options = {"shape": shape}
    quantity: Quantity = getattr(quantities, primitive)(**options)
    return quantity


@harnesses(
    _ALL,
    _rows(COMPLEX64, primitive=["cholesky", "eigh", "qr", "triangular_solve"], tier="smoke"),
    _rows(),
    _rows(["float64"], primitive=_PRIMITIVES),
    _rows(FLOAT32, primitive=["cholesky", "triangular_solve"], variant=["eager_grad"]),
    _rows(shape=[TALL, WIDE], primitive=["lu", "qr", "svd"]),
    _rows(COMPLEX64, [TALL, WIDE], primitive=["lstsq", "pinv"]),
    _rows(COMPLEX64, [(2, 2), (3, 3)], primitive=["det", "slogdet"]),
    _rows(primitive=["cholesky", "eigh"], option=["one_triangle"]),
    _rows(primitive=["eig"], option=["vectors"]),
    _rows(COMPLEX64, [TALL], primitive=["svd"], option=["values"]),
    _rows(COMPLEX64, [TALL, WIDE], primitive=["qr"], option=["pivoting"]),
    _rows(shape=[TALL], primitive=["qr"], option=["full_matrices"]),
    _rows(primitive=["custom_linear_solve"], option=["symmetric", "has_aux"]),
    _rows(primitive=["solve"], option=["definite"]),
    _rows(FLOAT32, primitive=["norm"], option=["nuclear"]),
    _rows(["complex128"], primitive=[*_PRIMITIVES, *_FUNCTIONS], tier="full"),
    aspect="derivative",
)
def derivative(primitive: str, dtype: str, shape: Shape, option: str | None = None) -> Harness:
    return first_order(_quantity(primitive, shape, option), dtype, shape)


@harnesses(
    "triangular_solve",
    _rows(COMPLEX64, left_side=BOTH, lower=BOTH, adjoint_a=BOTH, unit_diagonal=[False]),
    _rows(FLOAT32, left_side=BOTH, lower=BOTH, adjoint_a=[True], unit_diagonal=[True]),
    aspect="derivative",
)
def triangular_options(
    dtype: str, shape: Shape, left_side: bool, lower: bool, adjoint_a: bool, unit_diagonal: bool
) -> Harness:
    quantity = quantities.triangular_solve(left_side, lower, adjoint_a, unit_diagonal)
    return first_order(quantity, dtype, shape)


@harnesses(
    _ALL,
    _rows(FLOAT32, primitive=["cholesky", "eigh"]),
    _rows(FLOAT32, primitive=["qr"], option=["pivoting"]),
    _rows(COMPLEX64, tier="full"),
    _rows(COMPLEX64, primitive=["eig"], option=["vectors"], tier="full"),
    _rows(COMPLEX64, [TALL], primitive=["qr"], option=["full_matrices"], tier="full"),
    aspect="batched_derivative",
)
def batched_derivative(primitive: str, dtype: str, shape: Shape, option: str | None = None) -> Harness:
    return of_pairs(first_order(replace(_quantity(primitive, shape, option), scaling=None), dtype, shape))


@harnesses(
    _ALL,
    _rows(FLOAT32, primitive=["cholesky", "eigh", "qr", "svd", "solve", "det"]),
    _rows(FLOAT32, primitive=["norm"], option=["nuclear"]),
    _rows(COMPLEX64, primitive=[name for name in _ALL if name != "eig"], tier="full"),
    # The second derivative of an eigenvalue needs that of its vector, which the caller must enable.
    _rows(COMPLEX64, primitive=["eig"], option=["vectors"], tier="full"),
    _rows(FLOAT32, [TALL, WIDE], primitive=["qr", "svd"], tier="full"),
    _rows(FLOAT32, [(2, 2)], primitive=["det", "slogdet"], tier="full"),
    aspect="second_derivative",
)
def second_derivative(primitive: str, dtype: str, shape: Shape, option: str | None = None) -> Harness:
    return second_order(first_order(_quantity(primitive, shape, option), dtype, shape))


def _det_slope(args: Any, tangents: Any) -> Any:
    """The determinant is linear in each column, so its derivative needs no inverse."""
    a, columns = args[0], np.eye(len(args[0]), dtype=bool)
    return np.asarray(sum(np.linalg.det(np.where(column, tangents[0], a)) for column in columns))


_SINGULAR: Families = {
    "zero_last_column": matrices.zero_column(1, matrices.well_conditioned),
    "zero_first_column": matrices.zero_column(0, matrices.well_conditioned),
    "two_zero_columns": matrices.zero_column(0, matrices.zero_column(1, matrices.well_conditioned)),
    "zero": matrices.zero,
}


@harnesses(
    "det", _rows(FLOAT32, [(1, 1), (2, 2), (3, 3), SQUARE]), _rows(COMPLEX64), aspect="singular_derivative"
)
def singular_det(dtype: str, shape: Shape) -> Harness:
    harness = first_order(quantities.det(shape), dtype, shape, _SINGULAR)
    return replace(harness, derivative=replace(harness.derivative, jvp=_det_slope))


@harnesses(
    "det",
    _rows(FLOAT32),
    _rows(FLOAT32, [(2, 2), (3, 3)], tier="full"),
    aspect="singular_second_derivative",
)
def curvature_of_singular_det(dtype: str, shape: Shape) -> Harness:
    """At rank n − 2 the first derivative is zero, and the second is not."""
    return second_order(first_order(quantities.det(shape), dtype, shape, _SINGULAR))


@harnesses(["eigvalsh", "svd", "expm", "matrix_power"], _rows(FLOAT32), aspect="singular_derivative")
def degenerate_spectrum(primitive: str, dtype: str, shape: Shape) -> Harness:
    quantity = {
        "eigvalsh": quantities.spectral_sum("eigvalsh"),
        "svd": quantities.spectral_sum("svdvals"),
        "expm": quantities.expm(),
        "matrix_power": quantities.matrix_power(),
    }[primitive]
    families = {name: matrices.HERMITIAN[name] for name in ("identity", "repeated", "half_rank")}
    return first_order(quantity, dtype, shape, families)


def _with_one_tiny(power: float) -> matrices.Spectrum:
    return lambda count, dtype: np.append(np.linspace(1, 0.25, count - 1), dtypes.eps(dtype) ** power)


def _singular_value_slopes(args: Any, tangents: Any) -> Any:
    """A difference would step over the kink at zero."""
    u, _, vh = np.linalg.svd(args[0])
    return np.diagonal(u.T @ tangents[0] @ vh.T)


@harnesses(["svd", "eigvalsh"], _rows(["float32", "float64"]), aspect="tiny_value_derivative")
def tiny_value(primitive: str, dtype: str, shape: Shape) -> Harness:
    """A tiny value has as large a slope as the others. The matrices are real, or its phase would be noise."""
    spectrum = matrices.with_singular_values if primitive == "svd" else matrices.with_eigenvalues
    families = {"tiny": spectrum(_with_one_tiny(0.4)), "tinier": spectrum(_with_one_tiny(0.75))}
    if primitive == "eigvalsh":
        return first_order(quantities.eigvalsh(), dtype, shape, families)
    harness = first_order(quantities.svd(compute_uv=False), dtype, shape, families)
    return replace(harness, derivative=replace(harness.derivative, jvp=_singular_value_slopes))


@harnesses(
    ["eigvalsh", "svdvals"],
    _rows(FLOAT32, primitive=["eigvalsh"]),
    _rows(COMPLEX64, tier="full"),
    aspect="second_derivative",
)
def curvature_of_spectrum(primitive: str, dtype: str, shape: Shape) -> Harness:
    return second_order(first_order(quantities.spectral_sum(primitive), dtype, shape))


@harnesses(
    ["eigh", "qr", "svd"],
    _rows(FLOAT32),
    _rows(FLOAT32, [TALL], primitive=["svd"]),
    _rows(COMPLEX64, tier="full"),
    aspect="product_derivative",
)
def product_of_factors(primitive: str, dtype: str, shape: Shape) -> Harness:
    return first_order(quantities.squared_product(primitive), dtype, shape)


@harnesses(["pinv", "lstsq"], _rows(FLOAT32), _rows(COMPLEX64, tier="full"), aspect="low_rank_derivative")
def constant_rank(primitive: str, dtype: str, shape: Shape) -> Harness:
    return first_order(quantities.at_half_rank(primitive), dtype, shape)
