"""`check` at the widths and types of real models, where the worst case of a sum allows nearly anything."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures.programs import X
from jax import lax
from test_check_verdicts import judged, named, spoiling

from jax_conformance import Backend
from jax_conformance.harness.judging.programs.parts import Part
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.semantics.equations import exact_step


def normal(*shape, dtype="float32"):
    return (np.random.default_rng(shape).standard_normal(shape) / shape[0] ** 0.5).astype(dtype)


def layer(x, w):
    return jnp.dot(x, w) + 0.01


def scaled(factor):
    return lambda self, outputs: [each * factor for each in outputs]


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.001), ("bfloat16", 1.05), ("float16", 0.98)])
def test_a_small_fault_in_a_wide_fused_product_is_wrong(dtype, factor):
    args = normal(8, 8192, dtype=dtype), normal(8192, 32, dtype=dtype)
    (output,) = judged(layer, args).outputs
    assert output.error < output.noticed < abs(factor - 1)
    findings = judged(layer, args, spoiling("dot_general", "add", spoil=scaled(factor)))
    assert named(findings) == ["dot_general", "add"]


def test_a_fault_that_later_layers_blur_is_found_beside_its_product():
    class LosesTerms(Backend):
        """Only where `add` follows the one wide product, and not enough to show in the program's output."""

        def compile(self, fn, args):
            wide = [i for i, each in enumerate(args) if each.shape == (2048, 32)]
            if not wide or " add " not in str(jax.make_jaxpr(fn)(*args)):
                return super().compile(fn, args)
            return super().compile(
                lambda *xs: fn(*(x.at[:2].set(0) if i in wide else x for i, x in enumerate(xs))), args
            )

    def network(x, w, v):
        h = layer(x, w)
        for _ in range(6):
            h = jnp.tanh(h @ v) + h
        return h

    args = [normal(*shape, dtype="bfloat16") for shape in ((8, 2048), (2048, 32), (32, 32))]
    assert judged(network, args)
    assert named(judged(network, args, LosesTerms)) == ["dot_general", "add"]


def test_an_error_far_past_the_devices_rounding_is_not_right_though_it_may_be_legal():
    class FusesNarrowly(Backend):
        def compile(self, fn, args):
            def narrow(x, w):
                terms = x.T[:, :, None] * w[:, None]
                return [lax.scan(lambda total, term: (total + term, None), terms[0], terms[1:])[0] + 0.01]

            return super().compile(narrow if len(jax.make_jaxpr(fn)(*args).eqns) > 1 else fn, args)

    args = normal(8, 4096, dtype="bfloat16"), normal(4096, 32, dtype="bfloat16")
    findings = judged(layer, args, FusesNarrowly)
    assert findings.verdict == "undecided" and "further off than this device's rounding" in findings.doubts[0]


def test_an_output_in_which_a_fault_would_not_show_is_not_right():
    def difference(x):
        return (jnp.exp(x) - jnp.exp(x * 0.97)).sum()

    x = abs(X[0, :2]) + 1
    assert judged(difference, (x,))
    findings = judged(difference, (x.astype("bfloat16"),))
    assert findings.verdict == "undecided" and findings.outputs[0].noticed > 0.05


def test_a_cut_does_not_mix_a_value_with_what_was_recorded_from_it():
    traced = trace(lambda g: (lambda g: jnp.negative(g) / jnp.abs(g))(jnp.sin(g)), (X,))
    sin, neg, absolute, div = traced.graph.equations
    whole = Part.of(traced.graph, traced.args, exact_step)
    assert not whole.could_have_run([sin, absolute, div])
    assert all(map(whole.could_have_run, ([absolute, div], [sin, div], [sin, neg, absolute])))


def test_a_gradient_that_is_all_cancellation_is_called_zero():
    def step(bias, x):
        def loss(bias):
            return (jax.nn.softmax((x + bias).astype("bfloat16")) * x).sum()

        gradient = jax.grad(loss)(bias)
        return gradient, 1e-3 * gradient / (abs(gradient) + 1e-8)

    findings = judged(step, (np.zeros((8, 1), "float32"), X))
    assert findings and all(each.is_zero and each.error is None for each in findings.outputs)
    assert "zero but for rounding" in str(findings)


def test_a_large_output_with_few_values_is_not_called_zero():
    (output,) = judged(lambda x: jnp.zeros(10**6).at[5].set(jnp.sin(x)), (X[0, 0],)).outputs
    assert not output.is_zero and 0 < output.noticed < 1e-5


def test_no_figure_stands_for_what_is_not_a_number():
    findings = judged(lambda x: jnp.log(-abs(x)), (X,))
    assert findings and "NaN or infinite in 128" in str(findings) and "exact" not in str(findings)


def test_a_large_tree_is_summed_up_and_the_loss_is_shown():
    findings = judged(lambda x: (jnp.sin(x).sum(), {f"layer{i}": jnp.cos(x[i]) for i in range(8)}), (X,))
    loss, tree, furthest = str(findings).splitlines()[1:]
    assert "output[0] float32[]" in loss and "output[1], 8 arrays: 8 inexact" in tree and "'layer" in furthest


def test_a_tie_is_no_cover_for_an_answer_that_no_tie_break_gives_or_for_another_fault():
    scores, table = np.tile(X, (32, 1)), normal(16, 4)
    scores[:2, [2, 5]] = 9

    def fn(scores, table):
        return table[(scores * 0.1).argmax(1)]

    def third_row(self, outputs):
        return [outputs[0].at[:2].set(1.5 * table[2] - table[5] / 2)]

    assert judged(
        fn, (scores, table), spoiling("mul", "gather", spoil=lambda self, y: [y[0].at[0].set(table[5])])
    )
    assert not judged(fn, (scores, table), spoiling("mul", "gather", spoil=third_row))
    assert not judged(
        lambda *args: (fn(*args) ** 2).sum(),
        (scores, table),
        spoiling("argmax", "reduce_sum", spoil=scaled(1.002)),
    )


@pytest.mark.parametrize(
    ("dtype", "converted", "verdict"),
    [
        (jnp.float8_e4m3fn, lambda y: y, "right"),
        (jnp.float8_e4m3fn, lambda y: (y.view("uint32") >> 20 << 20).view("float32"), "undecided"),
        (jnp.float16, lambda y: jnp.where(abs(y) < 2**-14, 0, y), "undecided"),
    ],
    ids=["rounds", "truncates", "flushes"],
)
def test_a_fused_conversion_that_loses_more_than_it_does_alone_is_not_right(dtype, converted, verdict):
    scale = np.float32(1.1e-4 if dtype == jnp.float16 else 7.3)

    class Fuses(Backend):
        def compile(self, fn, args):
            is_fused = len(jax.make_jaxpr(fn)(*args).eqns) > 1
            return super().compile((lambda x: [converted(x * scale).astype(dtype)]) if is_fused else fn, args)

    assert judged(lambda x: (x * scale).astype(dtype), (X,), Fuses).verdict == verdict


def test_a_compiler_may_skip_the_rounding_to_float8():
    class Skips(Backend):
        def compile(self, fn, args):
            is_whole = str(jax.make_jaxpr(fn)(*args)).count("convert_element_type") > 1 and "mul" in str(
                jax.make_jaxpr(fn)(*args)
            )
            return super().compile((lambda x: [x * 3]) if is_whole else fn, args)

    assert judged(lambda x: x.astype(jnp.float8_e4m3fn).astype("float32") * 3, (X,), Skips)
