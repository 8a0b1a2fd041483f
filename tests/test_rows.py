"""The rows of `numpy` and `scipy`, and the crossing: what is right passes, and what is nearly right fails."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.custom_batching import custom_vmap
from support import failed_checks, observe

from jax_conformance import Harness, Ulp, families, grid, harnesses, inputs
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.crossing import Crossing, crossed
from jax_conformance.harness.semantics.composites.conditioning import Conditioned
from jax_conformance.suites._calls.building import promoted
from jax_conformance.suites._calls.rows import DTYPES


def failed_inputs(case_id, fn=None):
    (case,) = cases_by_id((), [case_id])
    harness = case.harness()
    seen = observe(replace(harness, fn=fn or harness.fn), dtype=case.dtype, variant=case.variant)
    assert all(failure.kind == "wrong" for failure in seen.failures), seen.failures
    return {name.partition("@")[0] for failure in seen.failures for name in failure.inputs}


@pytest.mark.parametrize(
    ("case_id", "wrong", "caught_by"),
    [
        ("numpy.mean.float32.jit", lambda x: x.mean(-1) * (1 + 1e-5), "constant"),
        ("numpy.var.float32.jit", lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, "large_mean"),
        ("numpy.hypot.float32.jit", lambda x, y: jnp.sqrt(x * x + y * y), "edges"),
        ("numpy.logaddexp.float32.jit", lambda x, y: jnp.log(jnp.exp(x) + jnp.exp(y)), "large"),
        ("numpy.remainder.int32.jit", jax.lax.rem, "edges"),
        ("numpy.floor_divide.float32.jit", lambda x, y: jnp.ceil(x / y) - 1, "with_ties"),
        ("numpy.nanmax.float32.jit", lambda x: jnp.where(x == x, x, -jnp.inf).max(-1), "nan_rows"),
        ("numpy.searchsorted.float32.jit", lambda a, v: jnp.searchsorted(a, v, "right"), "quarters"),
        ("numpy.fft.float32.jit", lambda x: jnp.fft.fft(x) * (1 + 2e-5), "normal"),
        ("numpy.expm1.float32.grad", lambda x: jnp.where(x == 0, 0, jnp.expm1(x)), "zero#1"),
    ],
)
def test_a_function_passes_and_a_careless_one_fails(case_id, wrong, caught_by):
    assert not failed_inputs(case_id)
    assert caught_by in failed_inputs(case_id, wrong)


def test_promotion_is_what_jax_documents():
    narrow = [name for name in DTYPES if name not in ("int64", "float64")]
    for first in narrow:
        assert [promoted(first, other) for other in narrow] == [
            jnp.result_type(first, other).name for other in narrow
        ]


@pytest.mark.parametrize(("error", "passes"), [(1e-6, True), (1e-4, False)])
def test_a_sum_that_cancels_is_allowed_the_rounding_of_its_terms(error, passes):
    terms, comparator = np.array([3.0, -1, -2]), Conditioned(16)
    (scale,) = comparator.scales(np.sum, [terms])
    np.testing.assert_allclose(np.asarray(scale), 6, rtol=1e-3)
    assert comparator.measure("values", np.float32(error), 0.0, "float32", scale=scale).ok == passes


def test_a_jump_excuses_nothing():
    (scale,) = Conditioned(16).scales(np.floor, [np.array([2.0])])
    assert not np.asarray(scale).any()


def product(rule):
    multiply = custom_vmap(lambda x, y: x * y)
    multiply.def_vmap(lambda size, batched, x, y: (rule(batched, x, y), True))
    return Harness(
        multiply, families((3, 4), "float32", [inputs.normal], others=[(3, 4)]), np.multiply, Ulp(1)
    )


@pytest.mark.parametrize(
    ("rule", "failed"),
    [
        (lambda batched, x, y: x * y, set()),
        (lambda batched, x, y: x * y if batched[0] else x * y[::-1], {"values"}),
        (lambda batched, x, y: (x * y)[jnp.zeros(3, int)], {"values"}),
    ],
)
def test_each_argument_is_batched_alone_with_unlike_members(rule, failed):
    assert failed_checks(observe(product(rule), variant="vmap_each")) == failed


def test_a_crossing_adds_only_what_is_missing_and_allowed():
    @harnesses(
        ["sin", "isNaN"],
        grid(dtype=["float16", "float32"]),
        grid(dtype=["float32"], primitive=["sin"], variant=["grad"]),
    )
    def unary(dtype):
        return Harness(jnp.sin, families((3,), dtype, inputs.ALL), np.sin)

    added = list(crossed(list(unary.cases("toy")), [Crossing({"grad": {"isN*": "it gives no float"}})]))
    assert [case.id for case in added] == [
        "toy.sin.float32.vmap_each",
        "toy.sin.float32.grad_vmap",
        "toy.isNaN.float32.vmap_each",
    ]
    assert {case.tier for case in added} == {"full"}
    assert list(added[0].harness().inputs) == ["normal"]


def test_an_output_of_the_wrong_shape_hides_no_wrong_value_in_another():
    chosen = families((4,), "float32", [inputs.normal])
    for fn, failed in [(lambda x: (x[:2], x), {"shape"}), (lambda x: (x[:2], -x), {"shape", "values-1"})]:
        assert failed_checks(observe(Harness(fn, chosen, lambda x: (x, x)))) == failed


def test_a_derivative_is_judged_just_beside_a_kink():
    near = {"near": lambda rng: (np.array([1, 2e-6, -2e-6], np.float32),)}
    assert not observe(Harness(jnp.abs, near, np.abs), variant="grad").failures
    flat = Harness(lambda x: jnp.where(abs(x) < 1e-3, jax.lax.stop_gradient(abs(x)), abs(x)), near, np.abs)
    assert failed_checks(observe(flat, variant="grad")) == {"jvp", "vjp"}
