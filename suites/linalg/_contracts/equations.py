"""Contracts of the solvers of square systems."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg
from numpy.random import Generator

from jax_conformance import Harness, dtypes
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    frobenius,
    from_bands,
    magnitude,
    norm_1,
)
from jax_conformance.harness.semantics.rules.linalg.elimination import permutation_of, unpacked
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    SUBSTITUTION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.solves import has_zero_column, size_of_product, solution
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Check,
    Draw,
    Function,
    by_rule,
    contract,
    derived,
    draws,
    hermitian_storage,
    result,
    rule_check,
    with_junk,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Shape

# Under partial pivoting the factors of a random matrix grow with n, and the noise by about n / 10 eps.
_PIVOT_GROWTH = 0.25

_SOLVABLE: Families = {
    **matrices.NONSINGULAR,
    **matrices.singular(matrices.normal),
    **matrices.with_nan(matrices.normal),
}


def half_consistent(a: np.ndarray, free: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Right-hand sides that are in turn Ax, and free. Multiplying by an inverse fails only on the first."""
    image = np.nan_to_num(a) @ x
    return np.where((np.arange(x.shape[-1]) % 2 == 0) & image.any(-2, keepdims=True), image, free)


def _system(
    fn: Function,
    dtype: str,
    shape: Shape,
    columns: int | None,
    families: Families,
    *,
    pack: Callable[[np.ndarray], Sequence[np.ndarray]] = lambda a: (a,),
    read: Callable[[np.ndarray], np.ndarray] = lambda a: a,
    operator: Callable[..., np.ndarray] = lambda a: a,
    singular: Callable[[np.ndarray], np.ndarray] = has_zero_column,
    left_side: bool = True,
    growth: float = 0,
    check: Check | None = None,
) -> Harness:
    """`fn(*pack(matrix), b)` solves with `operator(*arguments)`. With no `columns`, b is a vector.

    `check` is the contract of the primitive, where `fn` is one.
    """
    batch, n = shape[:-2], shape[-1]
    gauge = Gauge(SUBSTITUTION, working(dtype), n)
    block = (*batch, n, 1 if columns is None else columns)

    def as_passed(b: np.ndarray) -> np.ndarray:
        return b[..., 0] if columns is None else b if left_side else b.mT

    def as_columns(b: np.ndarray) -> np.ndarray:
        return b[..., None] if columns is None else b if left_side else b.mT

    def matrix(first: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        return operator(first, *rest) if left_side else operator(first, *rest).mT

    def arguments(drawn: np.ndarray, free: np.ndarray, x: np.ndarray) -> Sequence[np.ndarray]:
        first, *rest = pack(drawn)
        a = matrix(read(first), *rest)
        free = free * magnitude(np.nan_to_num(a))
        # A singular system must have no solution, so its right-hand sides are all free.
        b = np.where(singular(a)[..., None, None], free, half_consistent(a, free, x))
        return first, *rest, as_passed(b)

    def judge(*stacks: np.ndarray) -> Measures:
        return solution(gauge, matrix(*stacks[:-2]), as_columns(stacks[-1]), as_columns(stacks[-2]), growth)

    def fails(*stacks: np.ndarray) -> np.ndarray:
        return singular(matrix(*stacks[:-2]))

    if columns == 0:
        # An empty answer cannot show a failure.
        families = {"identity": families["identity"]}
    inputs = derived(draws(families, dtype, shape, block, block), arguments)
    if "small" in inputs:
        inputs |= _other_sides(inputs["condition_2"], dtype)
    returns = result(dtype, *as_passed(np.empty(block)).shape)
    if not check:
        return contract(fn, dtype, batch, inputs, returns, judge, read=read, fails=fails)

    def as_matrix(b: np.ndarray) -> np.ndarray:
        return b if columns is not None else np.expand_dims(b, -1 if left_side else -2)

    return by_rule(
        fn,
        dtype,
        inputs,
        returns,
        lambda args, x: check([*args[:-1], as_matrix(args[-1])], [as_matrix(x[0])]),
    )


def _other_sides(plain: Draw, dtype: str) -> dict[str, Draw]:
    def times(factor: float) -> Draw:
        def draw(rng: Generator) -> Sequence[np.ndarray]:
            *others, b = plain(rng)
            return *others, b * factor

        return draw

    sizes = {"zero_rhs": 0.0, "small_rhs": dtypes.tiny(dtype) ** 0.6, "large_rhs": dtypes.huge(dtype) ** 0.6}
    return {name: times(size) for name, size in sizes.items()}


def solve(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    columns: int | None = None,
    assume_a: str = "gen",
    lower: bool | None = None,
) -> Harness:
    """`fn(a, b)` gives X with AX = B, or no finite answer if A is singular.

    A is general (`gen`), Hermitian (`her`) or positive definite (`pos`); `lower` names the triangle to read.
    """
    if assume_a == "gen":
        return _system(fn, dtype, shape, columns, _SOLVABLE, growth=_PIVOT_GROWTH)
    families = dict(matrices.DEFINITE)
    if assume_a == "her":
        families["normal"] = matrices.normal_hermitian
    if lower is None:
        return _system(fn, dtype, shape, columns, families)
    stored, read = hermitian_storage(families, shape[-1], lower=lower, symmetrize=False)
    return _system(
        fn, dtype, shape, columns, {**stored, "both_triangles": families["condition_2"]}, read=read
    )


def inv(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives A⁻¹, or no finite answer if A is singular."""
    gauge = Gauge(SUBSTITUTION, working(dtype), shape[-1])

    def judge(a: np.ndarray, x: np.ndarray) -> Measures:
        a, x = a / magnitude(a), x * magnitude(a)
        # ‖I − XA‖₁ / (n ‖A‖₁ ‖X‖₁ eps), or the same with AX: a stable method makes only one of them small.
        left, right = np.eye(gauge.n) - x @ a, np.eye(gauge.n) - a @ x
        yield gauge.ratio("residual", np.minimum(norm_1(left), norm_1(right)), norm_1(a) * norm_1(x))
        size = np.maximum(size_of_product(a, x), size_of_product(x, a))
        yield gauge.noise("residual", np.minimum(frobenius(left), frobenius(right)), size, _PIVOT_GROWTH)

    inputs, returns = draws(_SOLVABLE, dtype, shape), result(dtype, *shape)
    return contract(fn, dtype, shape[:-2], inputs, returns, judge, fails=lambda a, x: has_zero_column(a))


def _lower_factor(a: np.ndarray) -> np.ndarray:
    """As well conditioned as A. The lower triangle of a random matrix would be nearly singular."""
    return np.asarray(np.linalg.qr(a, mode="r")).mT


def _triangular_families(unit_diagonal: bool) -> Families:
    def factor(spectrum: matrices.Spectrum) -> matrices.Family:
        lower = matrices.mapped(_lower_factor, matrices.with_singular_values(spectrum))
        if unit_diagonal:
            return matrices.mapped(lambda a: a / diagonal_of(a)[..., None, :], lower)
        return lambda rng, shape, dtype: lower(rng, shape, dtype) * matrices.phases(rng, shape[-1:], dtype)

    plain = factor(matrices.condition_2)
    families = {
        "condition_2": plain,
        "condition_sqrt": factor(matrices.condition_sqrt),
        "geometric": factor(matrices.geometric),
        "identity": matrices.identity,
        "jordan": matrices.jordan,
        **matrices.with_nan(plain),
    }
    if unit_diagonal:
        return families
    return families | {
        "diagonal": matrices.diagonal,
        "graded": matrices.graded(plain, rows=1, columns=1),
        **matrices.with_scales(plain, matrices.identity),
        **matrices.singular(plain),
    }


def triangular_solve(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    columns: int | None = None,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Harness:
    """`fn(a, b)` gives X with op(A) X = B or X op(A) = B, and reads only its part of A."""
    n = shape[-1]
    above = ~np.tri(n, k=-1 if unit_diagonal else 0, dtype=bool)
    unread = above if lower else above.T
    families = {
        name: family if lower else matrices.mapped(np.matrix_transpose, family)
        for name, family in _triangular_families(unit_diagonal).items()
    }

    def operator(a: np.ndarray) -> np.ndarray:
        a = a.conj() if conjugate_a else a
        return a.mT if transpose_a else a

    return _system(
        fn,
        dtype,
        shape,
        columns,
        with_junk(families, unread),
        read=lambda a: np.where(unread, np.eye(n), a),
        operator=operator,
        singular=lambda a: np.asarray((diagonal_of(a) == 0).any(-1)),
        left_side=left_side,
        check=rule_check(
            "triangular_solve",
            dtype,
            left_side=left_side,
            lower=lower,
            transpose_a=transpose_a,
            conjugate_a=conjugate_a,
            unit_diagonal=unit_diagonal,
        ),
    )


def tridiagonal_solve(
    fn: Function, dtype: str, shape: Shape, *, columns: int, perturb_singular: bool = False
) -> Harness:
    """`fn(dl, d, du, b)` solves a tridiagonal system. If singular: no finite answer, or a nearby system's."""
    n = shape[-1]
    plain = matrices.dominant
    families = {
        "condition_2": matrices.mapped(lambda a: a / magnitude(a) + 4 * np.eye(n), matrices.normal),
        "dominant": plain,
        "laplacian": lambda rng, shape, dtype: 3 * matrices.identity(rng, shape, dtype) - 1,
        # These two need pivoting.
        "normal": matrices.normal,
        "tiny_pivot": matrices.tiny_pivot,
        "identity": matrices.identity,
        "jordan": matrices.jordan,
    }
    families |= matrices.with_scales(families["condition_2"], matrices.identity)
    families |= matrices.with_nan(plain) | (matrices.singular(plain) if n > 1 or not perturb_singular else {})

    def pack(a: np.ndarray) -> Sequence[np.ndarray]:
        nothing = np.zeros((*a.shape[:-2], min(n, 1)))
        below, above = diagonal_of(a, -1), diagonal_of(a, 1)
        return np.concatenate([nothing, below], -1), diagonal_of(a), np.concatenate([above, nothing], -1)

    return _system(
        fn,
        dtype,
        shape,
        columns,
        families,
        pack=pack,
        operator=lambda dl, d, du: from_bands(dl[..., 1:], d, du[..., :-1]),
        singular=lambda a: has_zero_column(a) & (not perturb_singular),
        check=rule_check("tridiagonal_solve", dtype, perturb_singular=perturb_singular),
    )


def cho_solve(fn: Function, dtype: str, shape: Shape, *, columns: int | None = None, lower: bool) -> Harness:
    """`fn(c, b)` solves with LLᴴ or UᴴU, and reads only that triangle of C."""
    unread = ~np.tri(shape[-1], dtype=bool) if lower else np.tri(shape[-1], k=-1, dtype=bool)
    factors = {
        name: matrices.mapped(lambda a: np.linalg.cholesky(a, upper=not lower), family)
        for name, family in matrices.DEFINITE.items()
    }
    return _system(
        fn,
        dtype,
        shape,
        columns,
        with_junk(factors, unread),
        read=lambda c: np.where(unread, 0, c),
        operator=lambda c: c @ adjoint(c) if lower else adjoint(c) @ c,
    )


def lu_solve(
    fn: Function, dtype: str, shape: Shape, *, columns: int | None = None, trans: int = 0
) -> Harness:
    """`fn(lu, swaps, b)` solves with A, Aᵀ or Aᴴ, for `trans` of 0, 1 or 2."""
    n = shape[-1]

    def pack(a: np.ndarray) -> Sequence[np.ndarray]:
        packed = matrices.memberwise(lambda member: scipy.linalg.lu_factor(member)[0], a, (n, n))
        swaps = matrices.memberwise(lambda member: scipy.linalg.lu_factor(member)[1], a, (n,))
        return packed, swaps.astype(np.int32)

    def operator(packed: np.ndarray, swaps: np.ndarray) -> np.ndarray:
        rows = np.argsort(permutation_of(swaps, n))
        a = np.take_along_axis(np.matmul(*unpacked(packed)), rows[..., None], -2)
        return (a, a.mT, adjoint(a))[trans]

    return _system(
        fn, dtype, shape, columns, matrices.NONSINGULAR, pack=pack, operator=operator, growth=_PIVOT_GROWTH
    )
