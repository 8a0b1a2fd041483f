"""The rules of linear algebra agree with the CPU, and their contracts suit any matrix."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from jax.lax import linalg

from jax_conformance import dtypes, oracle_for
from jax_conformance.harness.semantics import equations
from jax_conformance.harness.semantics.graph import graph_of
from jax_conformance.harness.semantics.rule import Unjudged

N = 6


def normal(*shape, dtype="float32"):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary if dtypes.kind(dtype) == "c" else real).astype(dtype)


def alone(a):
    return [a]


def tall(a):
    return [a[..., : N - 2]]


def wide(a):
    return [a[..., : N - 2, :]]


def with_rows(a):
    return [a, normal(*a.shape[:-2], 2, a.shape[-1], dtype=a.dtype)]


def with_columns(a):
    return [a, with_rows(a)[1].mT]


def bands(a):
    d = np.diagonal(a, 0, -2, -1)
    return [np.roll(d, 1, -1) / 2, d, np.roll(d, 2, -1), with_columns(a)[1]]


def reflectors(a):
    stored, taus = np.linalg.qr(a, mode="raw")
    return [stored.mT, taus[..., : N - 1]]


# For each call: the function, and its operands given a square matrix.
CALLS = {
    "cholesky": (linalg.cholesky_p.bind, lambda a: [a + 8 * np.abs(a) * np.eye(a.shape[-1], dtype=a.dtype)]),
    "lu": (linalg.lu, tall),
    "lu_wide": (linalg.lu, wide),
    "qr": (linalg.qr, tall),
    "qr_pivoted": (partial(linalg.qr, pivoting=True, full_matrices=False), wide),
    "householder_product": (linalg.householder_product, reflectors),
    "ormqr": (partial(linalg.ormqr, transpose=True), lambda a: reflectors(a) + with_columns(a)[1:]),
    "ormqr_right": (
        partial(linalg.ormqr, left=False, transpose=True),
        lambda a: reflectors(a) + with_rows(a)[1:],
    ),
    "eigh": (partial(linalg.eigh, lower=False, symmetrize_input=False, sort_eigenvalues=False), alone),
    "svd": (linalg.svd, tall),
    "svd_thin": (partial(linalg.svd, full_matrices=False), wide),
    "svdvals": (partial(linalg.svd, compute_uv=False), alone),
    "eig": (linalg.eig, alone),
    "eigvals": (
        partial(linalg.eig, compute_left_eigenvectors=False, compute_right_eigenvectors=False),
        alone,
    ),
    "schur": (linalg.schur, alone),
    "schur_form": (partial(linalg.schur, compute_schur_vectors=False), alone),
    "hessenberg": (linalg.hessenberg, alone),
    "tridiagonal": (partial(linalg.tridiagonal_p.bind, lower=False), alone),
    "triangular_solve": (partial(linalg.triangular_solve, left_side=True, transpose_a=True), with_columns),
    "triangular_solve_right": (
        partial(linalg.triangular_solve, lower=True, conjugate_a=True, unit_diagonal=True),
        with_rows,
    ),
    "tridiagonal_solve": (linalg.tridiagonal_solve, bands),
}


@cache
def compiled(fn):
    return jax.jit(fn)


def run(fn, args):
    """The oracle of the call's one equation, and its operands, exact results and observed results."""
    graph = graph_of(jax.make_jaxpr(fn)(*args))
    (equation,) = graph.equations
    observed = dict(zip(graph.outputs, jax.tree.leaves(compiled(fn)(*args)), strict=True))
    exact = dict(zip(graph.outputs, equations.evaluate(graph, args), strict=True))
    return (
        equations.oracle_of(equation),
        [dtypes.widen(arg) for arg in args],
        [exact[value] for value in equation.outputs],
        [dtypes.widen(observed[value]) for value in equation.outputs],
    )


def failed(oracle, operands, results):
    with np.errstate(all="ignore"):
        return {each.check for each in oracle.check(operands, results) if not each.ok}


def assert_agrees(fn, args):
    oracle, operands, exact, observed = run(fn, args)
    assert failed(oracle, operands, observed) == set()
    assert failed(oracle, operands, exact) == set()
    aligned = oracle.align(exact, observed)
    assert failed(oracle, operands, aligned) == set()
    for ours, theirs in zip(aligned, observed, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(np.nan_to_num(theirs)).max(initial=0))
    return aligned, observed


@pytest.mark.parametrize(("dtype", "batch"), [("float32", ()), ("complex64", (2, 1))])
@pytest.mark.parametrize("name", CALLS)
def test_a_rule_agrees_with_the_cpu(name, dtype, batch):
    fn, operands = CALLS[name]
    a = normal(*batch, N, N, dtype=dtype)
    aligned, observed = assert_agrees(fn, operands(a + 3 * np.eye(N, dtype=dtype)))
    if not name.startswith("schur"):
        assert not np.array_equal(aligned[0], observed[0]), "the exact result was given up"


@pytest.mark.parametrize("name", CALLS)
def test_a_result_of_13_bits_is_rejected(name):
    fn, make = CALLS[name]
    oracle, operands, _, observed = run(fn, make(normal(N, N) + 3 * np.eye(N, dtype="float32")))
    coarse = observed[0].astype("complex64" if observed[0].dtype.kind == "c" else "float32", order="C")
    coarse.view("uint32")[...] &= 0xFFFFFC00
    assert failed(oracle, operands, [dtypes.widen(coarse), *observed[1:]])


def with_entry(value):
    a = normal(N, N)
    a[1, 1] = value
    return a


AWKWARD = {
    "zero": np.zeros((N, N)),
    "rank_one": np.outer(normal(N), normal(N)),
    "zero_pivot": with_entry(0),
    "nan": with_entry(np.nan),
    "infinite": with_entry(np.inf),
    "subnormal": normal(N, N) * 1e-39,
    "subnormal_column": normal(N, N) * np.where(np.arange(N) == 2, 1e-39, 1),
    "huge": normal(N, N) * 1e37,
}


@pytest.mark.parametrize("name", CALLS)
def test_no_matrix_makes_a_contract_object_to_lapack(name):
    fn, make = CALLS[name]
    for kind, a in AWKWARD.items():
        # LAPACK's SVD may never end on an infinity.
        if kind == "infinite" and name.startswith("svd"):
            continue
        with np.errstate(all="ignore"):
            oracle, operands, exact, observed = run(fn, make(a.astype("float32")))
            aligned = oracle.align(exact, observed)
        assert failed(oracle, operands, observed) == set(), kind
        assert [np.isfinite(each).all() for each in aligned] == [np.isfinite(each).all() for each in observed]


@pytest.mark.parametrize("name", CALLS)
def test_a_reference_takes_long_doubles_infinities_and_the_smallest_shapes(name):
    fn, make = CALLS[name]
    for a in dtypes.widen(with_entry(np.inf)), np.ones((1, 1)), np.ones((0, N, N)):
        with jax.enable_x64(True), np.errstate(all="ignore"):
            graph = graph_of(jax.make_jaxpr(fn)(*make(a)))
            results = equations.evaluate(graph, make(a))
        assert [each.shape for each in results] == [value.shape for value in graph.outputs]


def with_most_growth(n):
    return 0.3 * np.where(np.arange(n) == n - 1, 1, np.eye(n) - np.tri(n, k=-1))


@pytest.mark.parametrize(
    ("fn", "a"),
    [
        (linalg.qr, np.tri(200) * 0.3),
        (linalg.lu, with_most_growth(40)),
        (linalg.lu, with_most_growth(140)),
        (linalg.eig, np.exp(6 * normal(200, 4, 4))),
    ],
    ids=["repeated_errors", "growth", "overflow", "balancing"],
)
def test_lapacks_known_weaknesses_are_not_faults(fn, a):
    oracle, operands, _, observed = run(fn, [a.astype("float32")])
    assert failed(oracle, operands, observed) == set()


def test_an_indefinite_matrix_must_give_nan():
    oracle, operands, exact, _ = run(linalg.cholesky_p.bind, [-np.eye(2, dtype="float32")])
    assert np.isnan(exact[0]).all()
    assert failed(oracle, operands, [np.eye(2)]) == {"failure"}


def test_a_regular_system_must_not_give_nan():
    fn, make = CALLS["triangular_solve"]
    oracle, operands, _, (x,) = run(fn, make(normal(N, N) + 3 * np.eye(N, dtype="float32")))
    assert failed(oracle, operands, [x * np.nan]) == {"finite"}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qr", lambda q, r: [q * 1j, r * -1j]),
        ("eigh", lambda v, w: [v[:, ::-1] * 1j, w[::-1]]),
        ("svd", lambda s, u, vh: [s, u[:, [0, 1, 2, 3, 5, 4]] * 1j, vh * -1j]),
        ("eig", lambda w, left, right: [w[::-1], left[:, ::-1] * 1j, -right[:, ::-1]]),
    ],
)
def test_exact_results_follow_the_devices_choices(name, change):
    fn, make = CALLS[name]
    oracle, _, exact, observed = run(fn, make(normal(N, N, dtype="complex64")))
    for ours, theirs in zip(oracle.align(exact, change(*observed)), change(*observed), strict=True):
        assert 0 < np.abs(ours - theirs).max() < 1e-4


def test_cholesky_update_agrees_with_the_cpu():
    assert_agrees(linalg.cholesky_update, [np.triu(normal(3, 3)), np.float32([0, 1, 2])])


def test_packed_qr_factorisations_meet_their_contracts():
    a, jpvt = dtypes.widen(normal(2, 5, 3, dtype="complex64")), np.zeros((2, 3), "int32")
    for name, operands in ("geqrf", [a]), ("geqp3", [a, jpvt]):
        oracle = oracle_for(name, "complex64")
        stored, *rest = oracle.reference(*operands)
        assert failed(oracle, operands, [stored, *rest]) == set()
        assert "residual" in failed(oracle, operands, [stored * 1.001, *rest])


def test_symmetric_product_agrees_in_its_lower_triangle():
    fn = partial(linalg.symmetric_product, alpha=-1.5, beta=0.25)
    oracle, operands, exact, observed = run(fn, [normal(2, 3, 5), normal(2, 3, 3)])
    assert (np.abs(exact[0] - observed[0]) <= oracle.tolerance.scale(*operands)).all()
    assert np.ma.count_masked(oracle.reference(*operands)) == 6


def test_pivots_make_the_same_permutation():
    fn = partial(linalg.lu_pivots_to_permutation, permutation_size=5)
    _, _, exact, observed = run(fn, [np.int32([[4, 4, 2], [1, 0, 3]])])
    np.testing.assert_array_equal(exact, observed)


def test_reflectors_that_are_not_unitary_are_not_judged():
    oracle, operands, _, observed = run(linalg.householder_product, [normal(4, 3), normal(3)])
    with pytest.raises(Unjudged, match="not unitary"):
        failed(oracle, operands, observed)
