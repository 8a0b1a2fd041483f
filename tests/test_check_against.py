"""`check --against`: a kernel against its reference."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import failed_checks, observe
from test_check_verdicts import spoiling

from jax_conformance import Backend, Harness, Ulp, inputs
from jax_conformance.harness.judging.against.arguments import HardArguments, is_varied
from jax_conformance.harness.judging.against.judge import judge_against
from jax_conformance.harness.judging.against.places import where_in
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.model.errors import UsageError


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def against(kernel, reference, *args, backend=Backend):
    return judge_against(kernel, args, reference, partial(Device, backend()))


def failure(findings):
    assert findings.verdict == "wrong", findings
    return f"{findings.headline}: {findings.culprits[0].message}"


def tiled_product(a, b, accumulator):
    total = jnp.zeros((len(a), b.shape[1]), accumulator)
    for x, y in zip(jnp.split(a, 4, 1)[::-1], jnp.split(b, 4)[::-1], strict=True):
        total = lax.optimization_barrier(
            (total + jnp.dot(x, y, preferred_element_type="f4")).astype(accumulator)
        )
    return total.astype(a.dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_another_order_of_summation_passes_and_a_narrow_accumulator_does_not(dtype):
    args = normal(16, 1024, dtype=dtype), normal(1024, 16, dtype=dtype)
    right = against(partial(tiled_product, accumulator="float32"), jnp.dot, *args)
    assert right and len(right.inputs) > 25 and "reverse mode" in right.headline
    assert "[as given]" in failure(against(partial(tiled_product, accumulator="bfloat16"), jnp.dot, *args))


def attention(q, k, v, narrow=lambda p: p, masked=-jnp.inf):
    logits = jnp.where(np.tri(len(q), dtype=bool), jnp.dot(q, k.T, preferred_element_type="f4") / 4, masked)
    weights = jnp.exp(logits - jax.nn.logsumexp(logits, 1, keepdims=True))
    return jnp.dot(narrow(weights), v, preferred_element_type="f4").astype(q.dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_kernel_may_round_what_it_feeds_to_a_product_but_not_mask_with_a_small_number(dtype):
    def reference(q, k, v):
        q, k, v = (x.astype("float32") for x in (q, k, v))
        return (jax.nn.softmax(q @ k.T / 4, where=np.tri(len(q), dtype=bool)) @ v).astype(dtype)

    args = np.split(normal(96, 16, dtype=dtype), 3)
    assert against(partial(attention, narrow=lambda p: p.astype(dtype)), reference, *args)
    assert "[as given]" not in failure(against(partial(attention, masked=-1e3), reference, *args))


def one_pass(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) * lax.rsqrt(jnp.abs((x * x).mean(-1, keepdims=True) - mean**2) + 1e-5)


@pytest.mark.parametrize(
    ("kernel", "reference", "words"),
    [
        (lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True), jax.nn.softmax, "is wrong"),
        (one_pass, partial(jax.nn.standardize, algorithm="stable"), "output is wrong"),
        (lambda x: x.at[:, -1].set(-9).max(-1), lambda x: x.max(-1), "is wrong"),
        (lambda x: jnp.tanh(x).at[-1].multiply(1.001), jnp.tanh, "axis 0 at 3 of 4, the end"),
        (lambda x: 1.0002 * jnp.tanh(x), jnp.tanh, "most elements are 1.0002 times"),
        (lambda x: x / jnp.abs(x), jnp.sign, "it is nan for 0"),
        (lambda x: jnp.argmax(x[:, :-1], 1), lambda x: jnp.argmax(x, 1), "for 99"),
        (lambda x: x[:, 1:], lambda x: x, "float32[4,99], and the reference's is float32[4,100]"),
        (lambda x: x.astype("bfloat16"), lambda x: x, "bfloat16[4,100]"),
    ],
)
def test_a_bug_is_found_on_the_input_that_shows_it(kernel, reference, words):
    assert words in failure(against(kernel, reference, normal(4, 100)))


@pytest.mark.parametrize("slope", [1, 1.001])
def test_a_derivative_is_judged_in_the_modes_that_the_kernel_has(slope):
    backward, forward = jax.custom_vjp(jnp.sin), jax.custom_jvp(jnp.sin)
    backward.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (slope * g * jnp.cos(x),))
    forward.defjvps(lambda t, _, x: slope * t * jnp.cos(x))
    for kernel, modes, result in (
        (backward, "its reverse", "gradient"),
        (forward, "forward and reverse", "tangent"),
    ):
        findings = against(kernel, jnp.sin, normal(40))
        assert (
            findings and modes in findings.headline if slope == 1 else f"the {result} of" in failure(findings)
        )


def test_the_values_of_a_forward_pass_and_a_backward_pass_that_raises_are_seen():
    kernel = jax.custom_vjp(jnp.sin)
    kernel.defvjp(lambda x: (jnp.cos(x), x), lambda x, g: (g * jnp.cos(x),))
    assert "output in reverse mode" in failure(against(kernel, jnp.sin, normal(40)))
    kernel.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g[1:],))
    findings = against(kernel, jnp.sin, normal(40))
    assert findings.verdict == "undecided" and "reverse mode" in findings.doubts[0]


def with_backward(fn, backward):
    kernel = jax.custom_vjp(fn)
    kernel.defvjp(lambda *args: (fn(*args), args), backward)
    return kernel


def test_a_scalar_is_varied_and_differentiated():
    x, scale = normal(40), np.float32(1)
    assert "[args[1] changed]" in failure(against(lambda x, _: x > 1, jnp.greater, x, scale))
    kernel = with_backward(jnp.multiply, lambda args, g: (g * args[1], None))
    assert "gradient of args[1]" in failure(against(kernel, jnp.multiply, x, scale))


@pytest.mark.parametrize("spoil", [lambda g: jnp.clip(g, -9, 9), lambda g: jnp.where(abs(g) < 1e-6, 0, g)])
def test_cotangents_of_other_sizes_are_tried(spoil):
    assert "directions" in failure(
        against(with_backward(jnp.negative, lambda _, g: (-spoil(g),)), jnp.negative, normal(40))
    )


def test_a_tie_of_the_arguments_themselves_is_not_rounding():
    assert failure(
        against(lambda x: 39 - jnp.argmax(x[:, ::-1], 1), lambda x: jnp.argmax(x, 1), normal(4, 40))
    )
    assert failure(against(lambda x: (x > 1).sum(), lambda x: (x >= 1).sum(), normal(40)))


def test_a_gradient_counts_only_where_its_argument_may_change():
    a, b, linalg = normal(8, 8), normal(8), jax.scipy.linalg
    definite, lower = a @ a.T + 8 * np.eye(8, dtype="f4"), np.tril(a) + 8 * np.eye(8, dtype="f4")
    assert against(lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b), jnp.linalg.solve, definite, b)
    assert against(partial(linalg.solve_triangular, lower=True), jnp.linalg.solve, lower, b)


def test_the_spelling_of_a_reference_does_not_fail_a_right_kernel():
    def plain(q, k):
        e = jnp.exp(q @ k.T - (q @ k.T).max(1, keepdims=True))
        return e / e.sum(1, keepdims=True) @ k

    softmax = jax.custom_jvp(lambda x: jax.nn.softmax(x))
    softmax.defjvps(lambda t, p, _: p * (t - (p * t).sum(1, keepdims=True)))
    assert against(lambda q, k: softmax(q @ k.T) @ k, plain, *np.split(normal(64, 16), 2))
    assert against(lambda x: (1 + jnp.tanh(x / 2)) / 2, jax.nn.sigmoid, normal(400))


def test_a_kernel_with_no_derivative_is_judged_by_its_values():
    def kernel(x):
        return jax.nn.relu(jax.pure_callback(np.sin, x, x))

    findings = against(kernel, lambda x: jax.nn.relu(jnp.sin(x)), normal(40))
    assert findings and "no derivative was judged" in findings.headline


def test_a_key_stays_as_it_is():
    def dropout(key, x):
        return x * jax.random.bernoulli(key, 0.5, x.shape)

    assert against(dropout, dropout, jax.random.key(0), normal(40))


def test_any_slope_at_a_kink_passes():
    assert against(lambda x: jnp.maximum(x, 0), jax.nn.relu, normal(4, 40))
    peak = partial(jnp.max, axis=1, keepdims=True)
    assert against(lambda x: jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1), peak, normal(4, 200))
    to_each_tie = with_backward(peak, lambda args, g: (g * (args[0] == peak(args[0])),))
    assert "[with_ties]" in failure(against(to_each_tie, peak, normal(4, 200)))


def test_the_reference_does_not_share_the_devices_fault():
    assert against(jnp.tanh, jnp.tanh, normal(40))
    assert failure(against(jnp.tanh, jnp.tanh, normal(40), backend=spoiling("tanh")))


def test_what_the_reference_has_no_answer_for_is_not_held_against_the_kernel():
    findings = against(lambda x: jnp.exp(jnp.minimum(x, 80)), jnp.exp, normal(40))
    assert findings and "shifted by 128" in [
        each.name for each in findings.inputs if each.status == "dropped"
    ]
    assert against(lambda x: 0 * x, lambda x: jnp.sqrt(-1 - x * x), normal(40)).verdict == "undecided"


def test_a_reference_that_cannot_be_traced_is_named():
    with pytest.raises(UsageError, match="in the reference"):
        against(jnp.tanh, np.tanh, normal(40))


def test_hard_arguments_keep_the_structure_of_the_given_ones():
    x = normal(12, 12)
    properties = {
        "positive": (np.abs(x) + 1, lambda x: (x > 0).all()),
        "sorted": (np.sort(x), lambda x: (np.diff(x) >= 0).all()),
        "symmetric": (x + x.T, lambda x: (x == x.T).all()),
        "definite": (
            x @ x.T + np.eye(12, dtype="f4"),
            lambda x: (np.linalg.eigvalsh(x.astype("f8")) > 0).all(),
        ),
        "triangular": (np.tril(x), lambda x: not np.triu(x, 1).any()),
        "masked": (np.where(x > 1, -np.inf, x), lambda y: (np.isinf(y) == (x > 1)).all()),
        "probabilities": (np.array(jax.nn.softmax(x)), lambda x: np.allclose(x.sum(1), 1)),
    }
    for name, (given, holds) in properties.items():
        hard, rng = HardArguments([given], {0: "x"}), np.random.default_rng(0)
        drawn = [hard.drawn(recipe, rng, keeps_fractions=False)[0] for _, recipe in hard.recipes()]
        assert all(map(holds, drawn)) and len({each.tobytes() for each in drawn}) > 15, name
    fixed = np.float32(x > 0), np.where(x > 0, 0, -1e9), np.arange(9)
    assert not any(map(is_varied, fixed)) and is_varied(np.ones(9, "f4"))


def test_outliers_take_every_place_and_the_ends_first():
    draws = [inputs.outliers(-1, draw)(np.random.default_rng(0), (4, 100), "float32") for draw in range(25)]
    places = np.concatenate(draws).argmax(1)
    assert list(places[:4]) == [0, 99, 63, 64] and len(set(places)) == 100


def test_the_places_of_wrong_elements_are_summed_up():
    is_wrong = np.zeros((6, 256), bool)
    is_wrong[:, 31::32] = True
    assert where_in(is_wrong) == "48 of 1,536 elements (axis 1 at 31 in each tile of 32)"


def harness(fn, reference):
    return Harness(fn, inputs.families((40,), "float32", [inputs.normal]), reference, Ulp(8))


@pytest.mark.parametrize("reference", [jnp.exp, jax.jit(jnp.exp), lambda x: jnp.exp(np.copy(x).astype("f4"))])
def test_a_suites_reference_in_jax_is_interpreted(reference):
    assert failed_checks(observe(harness(jnp.exp, reference))) == set()


def test_a_suites_reference_in_jax_does_not_judge_itself():
    def cancelling(x):
        return jnp.exp(x / 1024) - 1

    assert failed_checks(observe(harness(cancelling, cancelling))) == {"values"}
    assert failed_checks(observe(harness(jnp.argmax, jnp.argmax))) == set()
    (mixed,) = observe(harness(jnp.exp, lambda x: np.asarray(jnp.exp(x)))).failures
    assert "all in NumPy, or all in JAX" in mixed.message


@pytest.mark.parametrize("variant", ["grad", "eager_grad", "vmap_grad", "grad_vmap"])
@pytest.mark.parametrize(("slope", "failed"), [(1, set()), (1.001, {"vjp"})])
def test_the_grad_variants_judge_a_custom_vjp_in_reverse_mode(variant, slope, failed):
    fn = jax.custom_vjp(jnp.exp)
    fn.defvjp(lambda x: (fn(x), x), lambda x, g: (slope * g * jnp.exp(x),))
    assert failed_checks(observe(harness(fn, jnp.exp), variant=variant)) == failed
