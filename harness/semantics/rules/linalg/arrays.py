"""Norms and parts of matrices, with any batch axes."""

import numpy as np


def adjoint(a: np.ndarray) -> np.ndarray:
    return a.conj().mT


def hermitian_from(a: np.ndarray, lower: bool) -> np.ndarray:
    """The matrix that one triangle stands for. The imaginary part of the diagonal is not read."""
    part = np.tril(a, -1) if lower else np.triu(a, 1)
    return np.where(np.eye(a.shape[-1], dtype=bool), a.real, part + adjoint(part))


def from_bands(below: np.ndarray, middle: np.ndarray, above: np.ndarray) -> np.ndarray:
    n = middle.shape[-1]
    a, i = np.zeros((*middle.shape, n), np.result_type(below, middle)), np.arange(n)
    a[..., i, i], a[..., i[1:], i[:-1]], a[..., i[:-1], i[1:]] = middle, below, above
    return a


def magnitude(a: np.ndarray) -> np.ndarray:
    """A power of two near each member's largest entry. Dividing by it is exact, and keeps norms in range."""
    largest = np.maximum(np.abs(a.real), np.abs(a.imag)).max((-2, -1), keepdims=True, initial=0.0)
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def norm_1(a: np.ndarray) -> np.ndarray:
    return np.abs(a).sum(-2).max(-1, initial=0.0)


def frobenius(a: np.ndarray) -> np.ndarray:
    return np.linalg.norm(a, axis=(-2, -1))


def terms_of(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The root sum of squares of all terms of a @ b, to which its rounding errors are proportional."""
    return np.linalg.norm(np.linalg.norm(a, axis=-2) * np.linalg.norm(b, axis=-1), axis=-1)


def relative(error: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """0 / 0 is 0. A size that is not finite makes no error small."""
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(size), np.where(error == 0, 0.0, error / size), np.inf)


def off_diagonal(a: np.ndarray) -> np.ndarray:
    return np.where(np.eye(a.shape[-2], a.shape[-1], dtype=bool), 0, a)


def diagonal_of(a: np.ndarray, offset: int = 0) -> np.ndarray:
    return np.diagonal(a, offset, -2, -1)


def is_finite(a: np.ndarray) -> np.ndarray:
    """For each member."""
    return np.asarray(np.isfinite(a).all(tuple(range(1, a.ndim))))
