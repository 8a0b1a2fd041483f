"""The checks at scaled, degenerate and badly balanced matrices pass sound methods, and reject weaker ones."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg as sl
from jax import lax
from linalg_controls import complex_like
from support import observe

from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.model.catalogue import suite_cases
from jax_conformance.suites.linalg import _differentiable as quantities
from jax_conformance.suites.linalg._contracts import balance
from jax_conformance.suites.linalg._derivative_harness import first_order, of_pairs, second_order

CASES = {case.id: case for case in suite_cases("jax_conformance.suites.linalg")}


def failing_on_host(harness, dtype, fn=None):
    def fails(draw):
        args = draw(np.random.default_rng(0))
        return not all(each.ok for each in judge(harness, dtype, args, (fn or harness.fn)(*args)))

    return {name for name, draw in harness.inputs.items() if fails(draw)}


def failing_derivatives(harness):
    failures = observe(harness, variant="grad").failures
    assert all(failure.kind == "wrong" for failure in failures)
    return {(failure.inputs[0].partition("#")[0], failure.check) for failure in failures}


def by_geev(a):
    return complex_like(a, *sl.eig(a, left=True))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_scipy_passes_on_badly_balanced_matrices(dtype):
    assert not failing_on_host(balance.eig(by_geev, dtype, 5, vectors=True), dtype)
    assert not failing_on_host(balance.expm(sl.expm, dtype, 3), dtype)
    assert not failing_on_host(balance.matrix_power(lambda a: a @ a @ a, dtype, 5, power=3), dtype)


def test_eigenvalues_without_balancing_are_rejected():
    harness = balance.eig(lambda a: sl.schur(a, "complex")[0].diagonal(), "float32", 5, vectors=False)
    assert "unbalanced_rising" in failing_on_host(harness, "float32")


def test_squarings_counted_by_the_norm_are_rejected():
    def overscaled(a):
        count = 2 ** int(np.log2(np.linalg.norm(a, 1)))
        return np.linalg.matrix_power(sl.expm(a / count), count)

    assert "unbalanced_falling" in failing_on_host(balance.expm(overscaled, "float64", 3), "float64")


def test_a_power_that_drops_small_elements_is_rejected():
    def cube(a):
        return np.linalg.matrix_power(np.where(np.abs(a) < 1e-9, 0, a), 3)

    assert failing_on_host(balance.matrix_power(cube, "float32", 5, power=3), "float32")


def inverse_with(rule):
    """The harness of `inv`, with `rule(x, da)` as the derivative at an inverse x."""
    inverse = jax.custom_jvp(jnp.linalg.inv)
    inverse.defjvps(lambda da, x, a: rule(x, da))
    return first_order(replace(quantities.inv(), fn=inverse), "float32", (2, 2))


def test_an_absolute_threshold_in_a_rule_shows_only_at_some_scales():
    found = failing_derivatives(inverse_with(lambda x, da: -jnp.clip(x, -1e6, 1e6) @ da @ x))
    assert {name for name, _ in found} == {"small", "near_underflow", "graded"}


def test_a_rule_that_holds_its_factors_constant_fails_at_second_order():
    harness = inverse_with(lambda x, da: -lax.stop_gradient(x) @ da @ x)
    harness = replace(harness, inputs={"regular#1": harness.inputs["regular#1"]})
    assert failing_derivatives(second_order(harness)) == {("regular", "jvp"), ("regular", "vjp")}


def test_a_batch_is_judged_member_by_member():
    harness = of_pairs(first_order(replace(quantities.inv(), scaling=None), "float32", (2, 2)))
    assert failing_on_host(harness, "float32", lambda a: np.linalg.inv(a)) == set()
    assert failing_on_host(harness, "float32", lambda a: np.linalg.inv(a[[0, 0]]))


def test_a_rule_that_masks_equal_eigenvalues_passes(monkeypatch):
    plain = jnp.linalg.eigh

    @jax.custom_jvp
    def masked(a):
        return tuple(plain(a))

    @masked.defjvp
    def _(args, tangents):
        w, v = masked(*args)
        change, gaps = v.T @ (tangents[0] + tangents[0].T) / 2 @ v, w - w[:, None]
        return (w, v), (change.diagonal(), v @ (change * jnp.where(gaps == 0, 0, 1 / gaps)))

    monkeypatch.setattr(jnp.linalg, "eigh", masked)
    assert failing_derivatives(first_order(quantities.squared_product("eigh"), "float32", (4, 4))) == set()


@pytest.mark.parametrize(
    ("case", "control"),
    [
        ("funm.float32.n-4", lambda a: complex_like(a, sl.funm(a + np.complex64(0), np.exp))[0]),
        ("rsf2csf.float32.n-6", lambda t, z: complex_like(t, *sl.rsf2csf(t, z))),
        ("expm_frechet.float32.n-4", lambda a, e: [x.astype(a.dtype) for x in sl.expm_frechet(a, e)]),
        ("companion.float32", sl.companion),
        ("pascal.float32.n-8", lambda ones: sl.pascal(8).astype(ones.dtype)),
        ("vecdot.complex64", partial(np.linalg.vecdot, axis=0)),
    ],
)
def test_scipy_passes_and_a_relative_error_of_a_thousandth_does_not(case, control):
    case = CASES[f"linalg.{case}.jit"]
    harness = case.harness()

    def spoiled(*args):
        return jax.tree.map(lambda x: x * np.float32(1.001), control(*args))

    assert not failing_on_host(harness, case.dtype, control)
    assert failing_on_host(harness, case.dtype, spoiled)


def test_a_solver_that_calls_nan_a_success_is_told_so():
    harness = CASES["linalg.gmres.info.float32.jit"].harness()
    args = harness.inputs["inconsistent"](np.random.default_rng(0))
    measures = harness.check(args, (np.full_like(args[1], np.nan), np.True_))
    failed = {measure.check: measure.detail for measure in measures if not measure.ok}
    assert set(failed) == {"finite", "info"}
    assert "info is 0, and the solution is NaN" in failed["finite"]
