"""Each contract rejects an answer that is slightly wrong, and accepts one that is only different."""

import numpy as np
import pytest
import scipy.linalg as sl
from linalg_controls import CONTROLS, by_lu, failures, lu, pivoted_qr, symmetrized

from jax_conformance import dtypes
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.suites.linalg import contracts

EPS = dtypes.eps("float32")


def checks(*args, **options):
    return {check for _, check in failures(*args, **options)}


def jittered(position, size):
    """Gives each element of one output a relative error of `size` eps, up or down."""

    def spoil(*outputs):
        chosen = outputs[position]
        factor = 1 + size * EPS * np.random.default_rng(0).choice([-1, 1], chosen.shape)
        return [
            *outputs[:position],
            np.asarray(chosen * factor).astype(chosen.dtype),
            *outputs[position + 1 :],
        ]

    return spoil


# The outputs that hold floats, where they are not just the first.
FLOAT_OUTPUTS = {
    **dict.fromkeys(
        ["eigh", "eigh_subset", "eigh_tridiagonal", "schur", "hessenberg", "qr", "polar", "qdwh"], (0, 1)
    ),
    **dict.fromkeys(["eig", "svd"], (0, 1, 2)),
    "slogdet": (0, 1),
    "tridiagonal": (0, 1, 2, 3),
    "lstsq": (0, 3),
    "matrix_rank": (),
}


@pytest.mark.parametrize(
    ("name", "position"),
    [(name, position) for name in CONTROLS for position in FLOAT_OUTPUTS.get(name, (0,))],
)
def test_an_error_of_128_eps_in_any_output_is_rejected(name, position):
    assert failures(name, "float32", 3, spoil=jittered(position, 128))


@pytest.mark.parametrize(
    ("name", "size"), [("cholesky", 32), ("lu", 32), ("qr", 64), ("eigh", 64), ("svd", 128)]
)
def test_noise_sees_what_lapacks_ratio_passes_at_a_large_order(name, size):
    found = checks(name, "float32", 100, spoil=jittered(0, size), only=["near_overflow"])
    assert any(check.endswith("-noise") for check in found)
    assert not found & {"residual", "orthogonality", "left-orthogonality"}


def edited(position, index, value):
    def spoil(*outputs):
        outputs[position][index] = value
        return outputs

    return spoil


def first_pair_twice(w, left, right):
    return w[[0, 0, 2, 3, 4]], left[:, [0, 0, 2, 3, 4]], right[:, [0, 0, 2, 3, 4]]


@pytest.mark.parametrize(
    ("name", "spoil", "check"),
    [
        ("cholesky", edited(0, (0, 1), 1e-30), "structure"),
        ("cholesky", lambda factor: [-factor], "diagonal"),
        ("cholesky", lambda factor: [np.nan_to_num(factor)], "failure"),
        ("cholesky", edited(0, (4, 4), np.nan), "finite"),
        ("cholesky_update", edited(0, (4, 0), 1e-3), "structure"),
        ("lu", edited(1, 0, 7), "swaps"),
        (
            "lu",
            lambda packed, swaps, order: [packed, swaps, np.argsort(order).astype(np.int32)],
            "permutation",
        ),
        ("qr", edited(1, (1, 0), 1e-30), "structure"),
        ("pivoted_qr", edited(2, 0, 1), "permutation"),
        ("eigh", lambda v, w: [v[:, ::-1], w[::-1]], "order"),
        ("eigh", lambda v, w: [v * np.float32(1 + 64 * EPS), w], "orthogonality-length-noise"),
        ("svd", lambda u, s, vh: [-u, -s, vh], "order"),
        ("eig", first_pair_twice, "trace"),
        ("eig", lambda w, left, right: [w, left, 2 * right], "right-length"),
        ("eig", lambda w, left, right: [w, left.conj(), right], "left-residual"),
        ("eigvals", lambda w: [w.real + 0j], "trace-of-square"),
        ("schur", edited(0, (2, 0), 1e-30), "structure"),
        ("schur", edited(0, ([1, 2], [0, 1]), 1e-30), "blocks"),
        ("schur", edited(0, (1, 0), 1e-30), "pairs"),
        ("tridiagonal", edited(0, (0, 0), 5), "diagonal"),
        ("tridiagonal", edited(0, (1, 0), 5), "off-diagonal"),
        ("polar", lambda u, p: [-u, -p], "semidefinite"),
        ("polar", lambda u, p: [u, np.triu(p)], "hermitian"),
        ("qdwh", edited(2, (), 11), "iterations"),
        ("qdwh", edited(3, (), False), "convergence"),
        ("sqrtm", lambda x: [-x], "principal"),
        ("solve", lambda x: [np.nan_to_num(x)], "failure"),
        ("matrix_rank", lambda rank: [rank + np.int32(1)], "rank"),
        ("lstsq", lambda x, squares, rank, s: [x, squares * np.float32(1.01), rank, s], "squares"),
    ],
)
def test_a_broken_clause_is_named(name, spoil, check):
    assert check in checks(name, "float32", 5, spoil=spoil)


def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros_like(a[: a.shape[1]])
    for k, column in enumerate(a.T):
        r[:k, k] = q[:, :k].T @ column
        rest = column - q[:, :k] @ r[:k, k]
        r[k, k] = np.linalg.norm(rest)
        q[:, k] = rest / r[k, k]
    return q, r, np.arange(a.shape[1], dtype=np.int32)


def lu_without_pivoting(a):
    a = a.copy()
    for k in range(a.shape[1]):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a, np.arange(a.shape[1], dtype=np.int32), np.arange(len(a), dtype=np.int32)


def with_threshold(fn):
    return lambda a: fn(np.where(np.abs(a) < 1e-8, 0, a))


@pytest.mark.parametrize(
    ("name", "fn", "family", "check"),
    [
        ("pivoted_qr", gram_schmidt, "condition_sqrt", "orthogonality"),
        ("pivoted_qr", gram_schmidt, "graded_columns", "pivoting"),
        ("pivoted_qr", with_threshold(pivoted_qr), "small", "columns"),
        ("lu", lu_without_pivoting, "normal", "pivoting"),
        ("lu", with_threshold(lu), "small", "residual"),
        ("svdvals", lambda a: np.sqrt(np.abs(sl.eigvalsh(a.T @ a)))[::-1], "clustered", "spectrum"),
        ("solve", lambda a, b: sl.inv(a) @ b, "condition_sqrt", "residual"),
        ("solve", lambda a, b: by_lu(a.T @ a, a.T @ b), "condition_sqrt", "residual"),
        ("eigh", lambda a: sl.eigh(a)[::-1], "asymmetric", "residual"),
        ("triangular_solve", lambda a, b: by_lu((a * np.tri(6, dtype=a.dtype)).T, b), "unread_nan", "finite"),
        ("det", lambda a: sl.lu_factor(a)[0].diagonal().prod(), "extremes", "values"),
    ],
)
def test_a_weaker_algorithm_is_rejected(name, fn, family, check):
    # On one small matrix, a weak algorithm can be lucky with one processor's BLAS.
    assert (family, check) in failures(name, "float32", 6, fn=fn, only=[family], draws=12)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qr", lambda q, r: [q * 1j, r * -1j]),
        ("eigh", lambda v, w: [v * 1j, w]),
        ("svd", lambda u, s, vh: [u * 1j, s, vh * -1j]),
        ("eig", lambda w, left, right: [w[::-1], left[:, ::-1] * 1j, -right[:, ::-1]]),
        ("tridiagonal", edited(0, (0, 3), np.nan)),
        ("symmetric_product", edited(0, (0, 3), np.nan)),
    ],
)
def test_phases_order_and_undefined_triangles_are_free(name, change):
    assert failures(name, "complex64", 5, spoil=change) == set()


def test_a_bad_member_must_fail_alone():
    harness = contracts.cholesky(None, "float32", (3, 4, 4))
    (a,) = harness.inputs["indefinite"](np.random.default_rng(0))

    def failed(*members):
        return {
            each.check: each.detail
            for each in judge(harness, "float32", (a,), np.stack(members))
            if not each.ok
        }

    first, last = (sl.cholesky(symmetrized(a[i]), lower=True) for i in (0, 2))
    nan = np.full_like(first, np.nan)
    assert failed(first, nan, last) == {}
    assert failed(nan, nan, nan).keys() == {"finite"}
    assert failed(first, first, last).keys() == {"failure"}
    assert failed(first, nan, first)["residual"].startswith("at [2]")
