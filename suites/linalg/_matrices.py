"""Matrix families, after those of LAPACK's tests, built on the host in double precision.

A family is a function of `(rng, shape, dtype)`. Leading axes are a batch of independent draws.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes, inputs
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
)

Shape = inputs.Shape
Family = Callable[[Generator, Shape, str], np.ndarray]
Families = Mapping[str, Family]
# `spectrum(count, dtype)` gives singular values or eigenvalues, of which the largest is about 1.
Spectrum = Callable[[int, str], np.ndarray]


def hermitian_part(a: np.ndarray) -> np.ndarray:
    return a / 2 + adjoint(a) / 2


def memberwise(function: Callable[[np.ndarray], np.ndarray], a: np.ndarray, shape: Shape) -> np.ndarray:
    """Applies a function of one matrix, whose result has this shape, to each member of a batch."""
    results = [function(a[index]) for index in np.ndindex(a.shape[:-2])]
    return np.reshape(results, (*a.shape[:-2], *shape))


def normal(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if dtypes.kind(dtype) == "c" else real


def phases(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.sign(normal(rng, shape, dtype))


def unitary(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Random orthonormal columns."""
    return np.linalg.qr(normal(rng, shape, dtype)).Q * phases(rng, (*shape[:-2], 1, shape[-1]), dtype)


def whole(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Small whole numbers: ties in every search for a pivot, and exact cancellation."""
    return np.round(normal(rng, shape, dtype) * 1.5)


def identity(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.broadcast_to(np.eye(shape[-2], shape[-1]), shape).copy()


def zero(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.zeros(shape)


def ones(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.ones(shape)


def diagonal(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Out of order, and with repeats."""
    return identity(rng, shape, dtype) * rng.integers(1, 4, shape) * phases(rng, shape, dtype)


def permutation(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """A cyclic shift: every leading minor is singular, and shifted QR iteration stalls on it."""
    return np.roll(identity(rng, shape, dtype), 1, axis=-2)


def jordan(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return identity(rng, shape, dtype) + np.eye(shape[-2], shape[-1], k=-1)


def nearly_identity(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """A reflector of the wrong sign cancels on this, and an early test for convergence passes it."""
    return identity(rng, shape, dtype) + normal(rng, shape, dtype) * dtypes.eps(dtype) ** 0.6


def nearly_banded(subdiagonals: int) -> Family:
    """Below the band is too little to change a column's norm, and too much to neglect."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        below = np.tri(shape[-2], shape[-1], -1 - subdiagonals, bool)
        return normal(rng, shape, dtype) * np.where(below, dtypes.eps(dtype) ** 0.7, 1)

    return draw


def tiny_pivot(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return normal(rng, shape, dtype) * np.where(np.eye(shape[-2], shape[-1]), dtypes.eps(dtype) ** 0.75, 1)


def zero_column(position: float, base: Family = normal) -> Family:
    """Position 0 is the first column, and 1 is the last that has a diagonal element."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        a = base(rng, shape, dtype)
        a[..., round(position * (min(shape[-2:]) - 1))] = 0
        return a

    return draw


def graded(base: Family, *, rows: float = 0, columns: float = 0) -> Family:
    """Scales rows and columns by powers of two, shuffled, from 1 down to these powers of eps."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        order = rng.permutation(max(shape[-2:]))
        left, right = (
            np.exp2(np.round(np.log2(dtypes.eps(dtype)) * power * order[order < size] / max(size - 1, 1)))
            for power, size in zip((rows, columns), shape[-2:], strict=True)
        )
        return left[:, None] * base(rng, shape, dtype) * right

    return draw


def grades(rng: Generator, count: int, smallest: float) -> np.ndarray:
    """Powers of two from 1 down to about `smallest`, shuffled."""
    return np.exp2(np.round(rng.permutation(np.linspace(0, np.log2(smallest), count))))


def unbalanced(base: Family, power: float) -> Family:
    """D A D⁻¹, where D runs from 1 down to this power of eps."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        d = grades(rng, shape[-1], dtypes.eps(dtype) ** power)
        return d[:, None] * base(rng, shape, dtype) / d

    return draw


def worst_condition(dtype: str) -> float:
    return 0.1 / dtypes.eps(dtype)


def condition_2(count: int, dtype: str) -> np.ndarray:
    return np.geomspace(1, 0.5, count)


def condition_sqrt(count: int, dtype: str) -> np.ndarray:
    return np.geomspace(1, worst_condition(dtype) ** -0.5, count)


def geometric(count: int, dtype: str) -> np.ndarray:
    return np.geomspace(1, 1 / worst_condition(dtype), count)


def even(count: int, dtype: str) -> np.ndarray:
    return np.linspace(1, 1 / worst_condition(dtype), count)


def clustered(count: int, dtype: str) -> np.ndarray:
    return np.where(np.arange(count) == 0, 1, 1 / worst_condition(dtype))


def repeated(count: int, dtype: str) -> np.ndarray:
    return np.resize([1, 0.5, 0.25, 0.5], count)


def half_rank(count: int, dtype: str) -> np.ndarray:
    return np.where(np.arange(count) < (count + 1) // 2, condition_2(count, dtype), 0)


def with_singular_values(spectrum: Spectrum) -> Family:
    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        count = min(shape[-2:])
        u, v = (unitary(rng, (*shape[:-2], size, count), dtype) for size in shape[-2:])
        return u * spectrum(count, dtype) @ adjoint(v)

    return draw


def with_eigenvalues(spectrum: Spectrum, *, signed: bool = False) -> Family:
    """Hermitian matrices."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        q = unitary(rng, shape, dtype)
        signs = rng.choice([-1, 1], (*shape[:-2], 1, shape[-1])) if signed else 1
        return hermitian_part(q * (spectrum(shape[-1], dtype) * signs) @ adjoint(q))

    return draw


def with_schur_form(spectrum: Spectrum) -> Family:
    """QTQᴴ, where T has the spectrum, with random phases, and a random upper triangle."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        n, q = shape[-1], unitary(rng, shape, dtype)
        t = np.triu(normal(rng, shape, dtype), 1) / n + np.diag(spectrum(n, dtype)) * phases(
            rng, shape, dtype
        )
        return q @ t @ adjoint(q)

    return draw


def hidden_jordan(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    q = unitary(rng, shape, dtype)
    return q @ jordan(rng, shape, dtype) @ adjoint(q)


def wilkinson(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Tridiagonal, with pairs of eigenvalues that agree to many digits."""
    n = shape[-1]
    a = np.diag(np.abs(np.arange(n) - (n - 1) / 2)) + np.eye(n, k=1) + np.eye(n, k=-1)
    return a * rng.uniform(1, 2, (*shape[:-2], 1, 1))


def dominant(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Positive definite, of whole numbers."""
    a = whole(rng, shape, dtype)
    a = a + adjoint(a)
    return a + np.eye(shape[-1]) * (np.ceil(np.abs(a).sum(-1, keepdims=True)) + 1)


def _dominant_block(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """The leading rows and columns of a square `dominant` matrix."""
    *batch, m, n = shape
    order = max(m, n)
    return dominant(rng, (*batch, order, order), dtype)[..., :m, :n]


def mapped(transform: Callable[[np.ndarray], np.ndarray], base: Family) -> Family:
    return lambda rng, shape, dtype: transform(base(rng, shape, dtype))


# Squares of `small` and `large` entries still fit the dtype; those of the other two do not.
SCALES: Mapping[str, Callable[[str], float]] = {
    "small": lambda dtype: dtypes.tiny(dtype) ** 0.25,
    "large": lambda dtype: dtypes.huge(dtype) ** 0.25,
    # Far enough from the subnormals, which a backend may flush, for a rounding error to be normal.
    "near_underflow": lambda dtype: dtypes.tiny(dtype) / dtypes.eps(dtype) ** 2,
    "near_overflow": lambda dtype: dtypes.huge(dtype) * dtypes.eps(dtype),
}


def scaled(base: Family) -> dict[str, Family]:
    def draw(size: Callable[[str], float], rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return base(rng, shape, dtype) * size(dtype)

    return {name: partial(draw, size) for name, size in SCALES.items()}


def largest(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Diagonal, at the very top of the range: the answer fits, but the sum of two entries may not."""
    return identity(rng, shape, dtype) * np.resize([0.88, 0.29], shape[-1]) * dtypes.huge(dtype)


def one_member(bad: Family, base: Family) -> Family:
    """Draws the middle member of a batch from `bad`, and the others from `base`."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        a = base(rng, shape, dtype)
        a[tuple(size // 2 for size in shape[:-2])] = bad(rng, shape[-2:], dtype)
        return a

    return draw


def _with_entry(base: Family, value: float, place: tuple[int, int], symmetric: bool) -> Family:
    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        a = base(rng, shape, dtype)
        a[place] = a[place[::-1] if symmetric else place] = value
        return a

    return one_member(draw, base)


def with_nan(base: Family, *, symmetric: bool = False) -> dict[str, Family]:
    """One NaN in one member: first or last on the diagonal, or in a corner."""
    places = {"with_nan": (0, 0), "with_nan#2": (-1, -1), "with_nan#3": (-1, 0)}
    return {name: _with_entry(base, np.nan, place, symmetric) for name, place in places.items()}


def non_finite(base: Family, *, symmetric: bool = False) -> dict[str, Family]:
    return with_nan(base, symmetric=symmetric) | {
        "with_inf": _with_entry(base, np.inf, (0, 0), symmetric),
        "with_inf#2": _with_entry(base, -np.inf, (-1, 0), symmetric),
    }


def singular(base: Family) -> dict[str, Family]:
    """One member has a zero column, which no rounding error can hide."""
    positions = {"singular": 0, "singular#2": 0.5, "singular#3": 1}
    return {name: one_member(zero_column(at, base), base) for name, at in positions.items()}


def mixed(*members: Family) -> Family:
    """Unlike members in one batch: a scale or a count of iterations that they share suits only some."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        chosen = np.resize(rng.permutation(len(members)), (*shape[:-2], 1, 1))
        used = np.unique(chosen)
        return np.select([chosen == i for i in used], [members[i](rng, shape, dtype) for i in used])

    return draw


def with_scales(base: Family, *others: Family) -> dict[str, Family]:
    sizes = scaled(base)
    return {**sizes, "mixed": mixed(sizes["small"], sizes["large"], *others)}


well_conditioned = with_singular_values(condition_2)
well_conditioned_definite = with_eigenvalues(condition_2)
normal_hermitian = mapped(hermitian_part, normal)

# Far enough from singular that a first-order bound on the forward error holds.
INVERTIBLE: Families = {
    "condition_2": well_conditioned,
    "condition_sqrt": with_singular_values(condition_sqrt),
    "identity": identity,
    "diagonal": diagonal,
    "permutation": permutation,
    "jordan": jordan,
    "nearly_identity": nearly_identity,
    "dominant": _dominant_block,
    **with_scales(well_conditioned, identity),
}
# Anything on which elimination is unlikely to meet an exact zero.
NONSINGULAR: Families = {
    "normal": normal,
    **INVERTIBLE,
    "tiny_pivot": tiny_pivot,
    "graded_rows": graded(normal, rows=1),
    "graded_columns": graded(normal, columns=1),
}
GENERAL: Families = {
    **NONSINGULAR,
    "whole": whole,
    "zero": zero,
    "ones": ones,
    "upper": mapped(np.triu, normal),
    "lower": mapped(np.tril, normal),
    "nearly_upper": nearly_banded(0),
    **{
        each.__name__: with_singular_values(each)
        for each in (geometric, even, clustered, repeated, half_rank)
    },
    "zero_column": zero_column(0),
    "zero_column#2": zero_column(0.5),
    "zero_column#3": zero_column(1),
    **non_finite(normal),
}
HERMITIAN: Families = {
    "normal": normal_hermitian,
    "whole": mapped(lambda a: a + adjoint(a), whole),
    "zero": zero,
    "identity": identity,
    "ones": ones,
    "diagonal": mapped(lambda a: np.abs(a).round() * np.sign(a.real), diagonal),
    "wilkinson": wilkinson,
    "nearly_tridiagonal": mapped(lambda a: hermitian_part(np.tril(a)), nearly_banded(1)),
    "zero_diagonal": mapped(hermitian_part, permutation),
    "nearly_identity": mapped(hermitian_part, nearly_identity),
    "graded": graded(normal_hermitian, rows=0.5, columns=0.5),
    "definite": well_conditioned_definite,
    **{
        each.__name__: with_eigenvalues(each, signed=True)
        for each in (geometric, even, clustered, repeated, half_rank)
    },
    **with_scales(normal_hermitian, identity, wilkinson),
    **non_finite(normal_hermitian, symmetric=True),
}
DEFINITE: Families = {
    "condition_2": well_conditioned_definite,
    "condition_sqrt": with_eigenvalues(condition_sqrt),
    "dominant": dominant,
    "identity": identity,
    "diagonal": mapped(np.abs, diagonal),
    "nearly_identity": mapped(hermitian_part, nearly_identity),
    "graded": graded(well_conditioned_definite, rows=1, columns=1),
    **with_scales(well_conditioned_definite, identity),
}
NONSYMMETRIC: Families = {
    "normal": normal,
    "whole": whole,
    "zero": zero,
    "identity": identity,
    "ones": ones,
    "diagonal": diagonal,
    "permutation": permutation,
    "jordan": jordan,
    "hidden_jordan": hidden_jordan,
    "upper": mapped(np.triu, normal),
    "nearly_identity": nearly_identity,
    "nearly_hessenberg": nearly_banded(1),
    "unitary": unitary,
    "hermitian": normal_hermitian,
    "zero_column": zero_column(0.5),
    **{each.__name__: with_schur_form(each) for each in (geometric, even, clustered, repeated)},
    **with_scales(normal, identity, permutation),
    **non_finite(normal),
}
