"""SciPy and NumPy, computing in the argument's own dtype, in the calling convention of each contract."""

import warnings
from functools import partial

import jax
import numpy as np
import scipy.linalg as sl
import scipy.sparse.linalg

from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.suites.linalg import contracts


def lapack(name, *args, **options):
    *outputs, info = sl.get_lapack_funcs(name, args[:1])(*args, **options)
    if info:
        raise sl.LinAlgError(f"{name} gave info {info}")
    return outputs


def complex_like(a, *values):
    return [value.astype(np.result_type(a, np.complex64)) for value in values]


def symmetrized(a):
    return a / 2 + a.conj().T / 2


def eig(a, **sides):
    """Scaled here, since the geev in SciPy 1.17 scales a huge or tiny matrix and does not undo it."""
    scale = np.abs(a).max() or 1
    w, *vectors = jax.tree.leaves(sl.eig(a / scale, **sides))
    return complex_like(a, w * scale, *vectors)


def cholesky_update(r, w):
    return sl.qr(np.vstack([r, w]), mode="economic")[1]


def lu(a):
    packed, swaps = sl.lu_factor(a)
    order = np.arange(len(a), dtype=np.int32)
    for row, other in enumerate(swaps):
        order[[row, other]] = order[[other, row]]
    return packed, swaps.astype(np.int32), order


def pivoted_qr(a):
    q, r, order = sl.qr(a, mode="economic", pivoting=True)
    return q, r, order.astype(np.int32)


def tridiagonal(a, lower):
    np.asarray_chkfinite(np.tril(a) if lower else np.triu(a))
    return lapack("hetrd" if np.iscomplexobj(a) else "sytrd", a, lower=lower)


def eigh_tridiagonal(d, e):
    return sl.eigh(np.diag(d) + np.diag(e, 1), lower=False, driver="ev")


def lstsq(a, b):
    x, _, rank, s = sl.lstsq(a, b, cond=0.1)
    return x, np.linalg.norm(b - a @ x, axis=0) ** 2, count(a, rank), s


def count(a, value):
    return np.array(value, np.int64 if a.real.itemsize == 8 else np.int32)


def by_lu(a, b):
    return lapack("gesv", a, b)[-1]


def scaled_norm(a):
    return a.real.dtype.type(sl.get_lapack_funcs("lange", (a,))("F", a))


def principal_root(a):
    """SciPy divides 0 by 0 on a zero matrix."""
    t, q = sl.schur(a, output="complex")
    return complex_like(a, q @ (sl.sqrtm(t) if t.any() else t) @ q.conj().T)


def exponential(a):
    """The dense `scipy.linalg.expm` of SciPy 1.18 is off by 3,000 eps at a norm of 4 in double precision."""
    # The sparse one takes powers of A before it scales, and those of a huge matrix overflow.
    expm = sl.expm if np.abs(a).max() > 1000 else scipy.sparse.linalg.expm
    return expm(np.asarray_chkfinite(a)).astype(a.dtype)


def sylvester(a, b, c):
    identity = partial(np.eye, dtype=a.dtype)
    return by_lu(np.kron(a, identity(len(b))) + np.kron(identity(len(a)), b.T), c.ravel()).reshape(c.shape)


# For each control: the contract, the function, and the contract's options.
SQUARE = {
    "cholesky": (contracts.cholesky, lambda a: sl.cholesky(symmetrized(a), lower=True), {}),
    "cholesky_update": (contracts.cholesky_update, cholesky_update, {}),
    "eigh": (contracts.eigh, lambda a: sl.eigh(symmetrized(a), driver="evd")[::-1], {}),
    "eigh_by_qr": (contracts.eigh, lambda a: sl.eigh(symmetrized(a), driver="ev")[::-1], {}),
    "eigh_subset": (
        contracts.eigh,
        lambda a: [each[..., 1:3] for each in sl.eigh(symmetrized(a), driver="evd")[::-1]],
        {"subset_by_index": (1, 3)},
    ),
    "eigh_tridiagonal": (contracts.eigh_tridiagonal, eigh_tridiagonal, {}),
    "eig": (contracts.eig, partial(eig, left=True), {}),
    "eigvals": (contracts.eig, partial(eig, right=False), {"left": False, "right": False}),
    "schur": (contracts.schur, sl.schur, {}),
    "schur_form": (contracts.schur, lambda a: sl.schur(a)[0], {"compute_schur_vectors": False}),
    "hessenberg": (contracts.hessenberg, lambda a: lapack("gehrd", a), {}),
    "tridiagonal": (contracts.tridiagonal, partial(tridiagonal, lower=True), {}),
    "tridiagonal_upper": (contracts.tridiagonal, partial(tridiagonal, lower=False), {"lower": False}),
    "solve": (contracts.solve, by_lu, {"columns": 2}),
    "inv": (contracts.inv, lambda a: lapack("getri", *lapack("getrf", a)), {}),
    "triangular_solve": (
        contracts.triangular_solve,
        lambda a, b: lapack("trtrs", a, b, lower=1, trans=1),
        {"columns": 2, "left_side": True, "lower": True, "transpose_a": True},
    ),
    "tridiagonal_solve": (
        contracts.tridiagonal_solve,
        lambda dl, d, du, b: lapack("gtsv", dl[1:], d, du[:-1], b)[-1],
        {"columns": 2},
    ),
    "cho_solve": (contracts.cho_solve, lambda c, b: lapack("potrs", c, b), {"columns": 2, "lower": False}),
    "lu_solve": (contracts.lu_solve, lambda *args: sl.lu_solve(args[:2], args[2], 2), {"trans": 2}),
    "det": (contracts.det, np.linalg.det, {}),
    "slogdet": (contracts.slogdet, np.linalg.slogdet, {}),
    "cond": (contracts.cond, np.linalg.cond, {}),
    "matrix_power": (contracts.matrix_power, partial(np.linalg.matrix_power, n=3), {"power": 3}),
    "expm": (contracts.expm, exponential, {}),
    "sqrtm": (contracts.sqrtm, principal_root, {}),
}
OBLONG = {
    "lu": (contracts.lu, lu, {}),
    "qr": (contracts.qr, sl.qr, {}),
    "pivoted_qr": (contracts.qr, pivoted_qr, {"full_matrices": False, "pivoting": True}),
    "householder_product": (contracts.householder_product, lambda *args: lapack("orgqr", *args)[0], {}),
    "ormqr": (
        contracts.ormqr,
        lambda a, taus, c: sl.get_lapack_funcs("ormqr", (a,))("L", "N", a, taus, c, 256)[0],
        {"width": 3},
    ),
    "svd": (contracts.svd, sl.svd, {}),
    "svd_by_qr": (contracts.svd, partial(sl.svd, lapack_driver="gesvd"), {}),
    "svdvals": (contracts.svd, sl.svdvals, {"compute_uv": False}),
    "polar": (contracts.polar, sl.polar, {}),
    "qdwh": (contracts.qdwh, lambda a: (*sl.polar(a), np.int32(5), np.True_), {}),
    "pinv": (contracts.pinv, partial(sl.pinv, rtol=0.1), {"rtol": 0.1}),
    "lstsq": (contracts.lstsq, lstsq, {"columns": 2, "rcond": 0.1}),
    "matrix_rank": (
        contracts.matrix_rank,
        lambda a: count(a, np.linalg.matrix_rank(a, rtol=0.1)),
        {"rtol": 0.1},
    ),
    "norm": (contracts.norm, scaled_norm, {}),
    "symmetric_product": (contracts.symmetric_product, lambda a, c: 2 * a @ a.T + c, {"alpha": 2, "beta": 1}),
    "solve_sylvester": (contracts.solve_sylvester, sylvester, {}),
}
CONTROLS = SQUARE | OBLONG


def failures(name, dtype, n, *, fn=None, spoil=None, only=None, draws=1):
    """The (input, check) pairs that fail. `fn` replaces the control, and `spoil` changes its outputs."""
    contract, control, options = CONTROLS[name]
    harness = contract(fn or control, dtype, (n + 2 * (name in OBLONG), n), **options)
    failed = set()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        generators = {each: np.random.default_rng(stable_hash(name, each)) for each in only or harness.inputs}
        for input_name in list(generators) * draws:
            args = harness.inputs[input_name](generators[input_name])
            outputs = _outputs(harness, args)
            outputs = spoil(*outputs) if spoil else outputs
            failed |= {
                (input_name, each.check) for each in judge(harness, dtype, args, outputs) if not each.ok
            }
    return failed


def _outputs(harness, args):
    """SciPy reports a failure by raising, where JAX gives NaN."""
    try:
        return [np.array(leaf) for leaf in jax.tree.leaves(harness.fn(*args))]
    except (ValueError, sl.LinAlgError):
        return [np.full(spec.shape, np.nan).astype(spec.dtype) for spec in jax.tree.leaves(harness.returns)]
