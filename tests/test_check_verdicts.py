"""What `check` calls right, wrong and undecided, judged in this process."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures.partial import Declared
from fixtures.programs import BadFusion, Triggered, X, small
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import table

from jax_conformance import Backend, Rule, Ulp, register_rule
from jax_conformance.harness.device.crash_log import CrashLog
from jax_conformance.harness.judging.programs.device import WHOLE, Device
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.runs.checking import check_here
from jax_conformance.harness.semantics.registry import USER_RULES
from jax_conformance.harness.tables.layers import load_tables


def judged(fn, args, backend=Backend, entries=()):
    return judge(Device(backend(), trace(fn, args)), entries)


def named(findings):
    return [culprit.primitive for culprit in findings.culprits]


def spoiling(*trigger, spoil=Triggered.spoil):
    return type("Spoiled", (Triggered,), {"trigger": frozenset(trigger), "spoil": spoil})


@pytest.mark.parametrize(
    ("program", "missing"),
    [
        (lambda: (lambda x: x + x, (np.complex64([1]),)), "complex64"),
        (lambda: (lambda key, n: (key, lax.map(jnp.sort, X * n)), (jax.random.key(0), 2)), "sort"),
    ],
)
def test_what_a_backend_declares_missing_is_undecided_and_not_run(tmp_path, program, missing):
    backend = Declared()
    backend.compile = lambda fn, args: pytest.fail("it was compiled")
    worker = SimpleNamespace(backend=backend, crash_log=CrashLog(tmp_path), is_broken=bool)
    findings = check_here(worker, lambda: (program(), None), {}, True)
    assert findings.verdict == "undecided" and f"declares no support for {missing}" in str(findings)


def test_a_bad_fusion_is_cut_down_to_its_equations():
    findings = judged(*small(), BadFusion)
    assert named(findings) == ["sin", "exp"]
    assert all(culprit.miscompiled for culprit in findings.culprits)


def test_a_bad_fusion_is_found_inside_a_loop():
    def fn(x):
        return lax.scan(lambda c, row: (jnp.exp(jnp.sin(c + row)) / 3, c), x[0], x)[0]

    assert named(judged(fn, (X,), BadFusion)) == ["sin", "exp"]


def test_one_wrong_element_among_many_is_seen():
    backend = spoiling("sin", "exp", spoil=lambda self, outputs: [outputs[0].at[7].mul(1.0001)])
    assert named(judged(lambda x: jnp.exp(jnp.sin(x)), (np.tile(X.ravel(), 500),), backend)) == ["sin", "exp"]


def test_a_wrong_integer_or_a_lost_nan_is_seen():
    off_by_one = spoiling("add", "mul", spoil=lambda self, outputs: [outputs[0] + 1])
    assert named(judged(lambda i: (i + 1) * i, (np.int32([2**20, 5]),), off_by_one)) == ["add", "mul"]
    no_nan = spoiling("log", "neg", spoil=lambda self, outputs: [jnp.nan_to_num(outputs[0])])
    assert named(judged(lambda x: -jnp.log(x), (X,), no_nan)) == ["log", "neg"]


@pytest.mark.parametrize(("dtype", "factor"), [("bfloat16", 1.2), ("float32", 1 + 2**-13)])
def test_a_fault_that_the_bound_of_a_long_sum_hides_is_seen(dtype, factor):
    a = np.random.default_rng(0).standard_normal((32, 2048)).astype(dtype)
    backend = spoiling("dot_general", spoil=lambda self, outputs: [outputs[0] * factor])

    def fn(a, b):
        return jnp.dot(a, b, precision="highest")

    assert judged(fn, (a, a.T[::-1]))
    assert named(judged(fn, (a, a.T[::-1]), backend)) == ["dot_general"]


@pytest.mark.parametrize(
    ("device", "precision", "verdict"),
    [("tpu", "default", "right"), ("tpu", "highest", "wrong"), ("cpu", "default", "wrong")],
)
def test_a_product_is_held_to_its_precision_on_its_device(device, precision, verdict):
    backend = spoiling("dot_general", spoil=lambda self, outputs: [lax.reduce_precision(outputs[0], 8, 8)])()
    backend.name = device
    assert (
        judged(lambda x: jnp.dot(x, x.T, precision=precision) + 1, (X,), lambda: backend).verdict == verdict
    )


@pytest.mark.parametrize("lost", [1024, 600])
def test_one_lost_term_of_a_long_product_is_seen(lost):
    class LosesATerm(Backend):
        def compile(self, fn, args):
            return super().compile(lambda a, b: fn(a.at[:, lost].set(0), b), args)

    a, b = np.random.default_rng(0).standard_normal((2, 8, 1025), np.float32)
    assert named(judged(jnp.matmul, (a, b.T), LosesATerm)) == ["dot_general"]


def test_small_elements_are_judged_by_their_own_size():
    sizes = np.float32([1] * 8 + [1e-8] * 8)
    backend = spoiling("sin", "mul", spoil=lambda self, outputs: [outputs[0].at[:, 8:].set(0)])
    assert named(judged(lambda x, sizes: jnp.sin(x) * sizes, (X, np.tile(sizes, (8, 1))), backend)) == [
        "sin",
        "mul",
    ]


def test_a_tie_does_not_excuse_any_answer():
    def spoil(self, outputs):
        return [outputs[0].at[0].set(999)] if outputs[0].dtype == np.int32 else outputs

    x = X.copy()
    x[0, :2] = 9
    assert judged(lambda x: jnp.exp(x).argmax(1), (x,))
    assert not judged(lambda x: jnp.exp(x).argmax(1), (x,), spoiling("exp", "argmax", spoil=spoil))


def test_a_known_rewrite_of_a_constant_names_its_entry():
    findings = judged(lambda x: x / 3e38, (X * 1e37,), entries=load_tables("cpu", []))
    assert [each.limitations for each in findings.culprits] == [["div-by-huge-constant"]]


def test_a_known_fault_in_jaxs_own_formula_is_named_since_it_cannot_show():
    def f(x):
        return (
            jax.scipy.linalg.expm(x),
            jax.scipy.stats.cauchy.ppf(x / 99),
            lax.cond(x[0, 0] > 0, abs, abs, x),
        )

    findings = judged(f, (np.float32([[31]]),), entries=load_tables("cpu", []))
    assert findings and "[linalg-expm-too-few-squarings]" in str(findings)
    assert {"expm", "cauchy.ppf"} <= findings.inherited.keys() and not {
        "f",
        "cond",
    } & findings.inherited.keys()
    assert not any(name.endswith("double") for name in findings.inherited["expm"])


@pytest.mark.parametrize(("name", "verdict"), [("tpu", "wrong"), ("tpu-model", "undecided")])
def test_a_compiler_that_hangs_is_a_fault_unless_it_is_the_hosts_under_a_model(name, verdict):
    backend, deaths = Backend(), {WHOLE: Failure("timeout", "compile", "no answer")}
    backend.name = name
    deaths["equations 1"] = deaths[WHOLE]
    assert judge(Device(backend, trace(jnp.sin, (X,)), deaths=deaths)).verdict == verdict


def test_a_loop_that_a_fault_keeps_from_ending_is_left():
    findings = judged(
        lambda x: lax.while_loop(lambda v: v != 1, lambda v: jnp.exp(v - v), x), (2.0,), Triggered
    )
    assert named(findings) == ["exp"]


def test_a_recorded_accuracy_widens_the_bound_and_no_further(tmp_path):
    text = 'format = 1\n[exp]\nmatch = {{ primitive = "exp" }}\nexpect = "assert"\nreason = "Coarse."\n'
    text += 'assert = {{ comparator = "limit", error = {} }}\n'
    findings = judged(*small(), Triggered, table(tmp_path, text.format(20000)))
    assert findings and "[exp]" in repr(findings)
    assert named(judged(*small(), Triggered, table(tmp_path, text.format(100)))) == ["exp"]


def logistic_map(steps):
    return lambda x: lax.fori_loop(0, steps, lambda i, x: 3.9 * x * (1 - x), x)


def test_an_output_that_cancels_to_zero_is_right():
    assert judged(lambda x: (x - x.mean(0)).sum(0), (X,))


def tied(x):
    """Equal in exact arithmetic, and not after rounding."""
    return jnp.stack([x * 3 * 7 + x, x * 22, x * 11 + x * 11, (x / 3 + x * 7) * 3])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: tied(x).argmax(0),
        lambda x: jnp.argsort(tied(x), axis=0),
        lambda x: lax.top_k(tied(x).T, 2),
        lambda x: jnp.where(tied(x)[0] > tied(x)[3], x, -x),
        lambda x: jnp.floor(jnp.round(x * 50) / 7 * 7),
        lambda x: lax.while_loop(
            lambda c: c[0] * 0.1 + x[0] < 1 + x[0], lambda c: (c[0] + 1, c[1] * 2), (0.0, x)
        ),
        lambda x: lax.while_loop(lambda c: 1 + c != 1, lambda c: c / 2, abs(x[0])),
        lambda x: x * x - (x * x).max(),
        lambda x: jax.nn.log_softmax(x.reshape(8, 16) * 37.3),
        lambda x: (x * 1e9).astype(jnp.int8),
        lambda x: x + lax.rng_uniform(0.0, 1.0, x.shape),
    ],
)
def test_what_rounding_or_the_device_decides_is_no_fault(fn):
    findings = judged(fn, (X.ravel(),))
    assert findings.verdict != "wrong", findings


@pytest.mark.parametrize(("factor", "is_wrong"), [(7, False), (2, True)])
def test_a_product_may_overflow_before_it_meets_its_zero(factor, is_wrong):
    backend = spoiling("abs", "reduce_prod", spoil=lambda self, outputs: [outputs[0] * np.nan])
    findings = judged(lambda x: abs(x).prod(), (np.array([0, *[factor] * 50], "float32"),), backend)
    assert (findings.verdict == "wrong") == is_wrong


def test_the_signs_of_eigenvectors_are_no_fault():
    flipped = spoiling("eigh", spoil=lambda self, outputs: [-x if x.ndim == 2 else x for x in outputs])
    for backend in (Backend, flipped):
        assert judged(lambda x: lax.linalg.eigh(x @ x.T), (X,), backend)


def own_primitive(name):
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x, power: x)
    # Only a rule can say what this means: a transform is among the few operations that are not read back.
    cubed = mlir.lower_fun(lambda x, power: jnp.fft.fft(x[..., None] ** power)[..., 0].real, False)
    mlir.register_lowering(primitive, cubed)
    return lambda x: jnp.exp(primitive.bind(x / 4, power=3))


def test_a_primitive_with_no_rule_is_named_and_the_rest_is_judged():
    findings = judged(own_primitive("mystery"), (X,))
    assert findings.verdict == "undecided" and "mystery has no rule" in findings.doubts[0]
    assert named(judged(own_primitive("mystery"), (X,), Triggered)) == ["exp"]


@pytest.mark.parametrize(
    ("reference", "verdict"),
    [(lambda x, power: x**power, "right"), (lambda x: x**2, "wrong"), (lambda x: x[0], "undecided")],
)
def test_a_users_rule_judges_their_primitive(reference, verdict):
    register_rule("cube", Rule(reference, Ulp(2)))
    try:
        assert judged(own_primitive("cube"), (X,)).verdict == verdict
    finally:
        del USER_RULES["cube"]


def test_a_rule_cannot_replace_a_built_in_one_or_judge_nothing():
    with pytest.raises(HarnessError, match="has a rule already"):
        register_rule("exp", Rule(np.exp))
    with pytest.raises(HarnessError, match="judges nothing"):
        register_rule("vague", Rule(np.exp, None))


def test_calls_keys_and_control_flow_are_followed():
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def loss(w, key):
        def body(h, key):
            return lax.cond(h.sum() > 0, jnp.sin, jax.nn.relu, h + jax.random.uniform(key, h.shape)), None

        h = lax.scan(jax.checkpoint(body), clipped(w), jax.random.split(key, 3), reverse=True)[0]
        return jnp.linalg.solve(h @ h.T + jnp.eye(8), h).sum()

    def counted(w):
        return jax.vmap(lambda x: lax.while_loop(lambda v: v < 9, lambda v: v + 2, x))(w[0])

    findings = judged(lambda w, key: (jax.grad(loss)(w, key), counted(w), key), (X, jax.random.key(1)))
    assert findings, findings


def test_a_generator_setting_inside_the_function_is_followed():
    def fn(key):
        with jax.threefry_partitionable(False):
            older = jax.random.bits(key, (5,))
        return older, jax.random.bits(key, (5,))

    assert judged(fn, (jax.random.key(0),))


def test_a_high_level_primitive_is_expanded_and_keeps_its_source_line():
    def fn(x):
        places = jnp.searchsorted(jnp.sort(x), x)
        return places, jnp.exp(x)

    findings, first = judged(fn, (X[0],)), fn.__code__.co_firstlineno
    assert findings
    assert {row.source for row in findings.equations} == {f"{__file__}:{first + n}" for n in (1, 2)}


def test_composites_and_iterative_solves_are_inlined():
    double = lax.composite(lambda x: x * 2, name="mine.double")
    assert judged(lambda x: jax.scipy.sparse.linalg.cg(lambda v: 3 * v, double(x))[0], (X[0],))


def test_float64_is_judged_to_its_own_precision():
    backend = spoiling("sin", "exp", spoil=lambda self, outputs: [outputs[0] * (1 + 1e-13)])
    with jax.enable_x64():
        args = (X.astype(np.float64),)
        assert judged(lambda x: jnp.exp(jnp.sin(x)), args)
        assert named(judged(lambda x: jnp.exp(jnp.sin(x)), args, backend)) == ["sin", "exp"]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_shard_map_is_judged_inside_and_as_a_whole(kind):
    mesh = jax.make_mesh((2, 4), ("x", "y"), axis_types=(kind, kind))
    args = (jax.device_put(X, NamedSharding(mesh, P("x", "y"))),)

    def fn(x):
        def body(block):
            return lax.psum(jnp.exp(block) + jnp.ones(block.shape), "y")

        return jax.shard_map(body, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x"))(x * 2)

    assert judged(fn, args)
    assert named(judged(fn, args, Triggered)) == ["exp"]
    assert named(judged(fn, args, spoiling("psum_invariant"))) == ["psum_invariant"]
    assert named(judged(fn, args, spoiling("psum_invariant", "exp"))) == ["shard_map"]


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize(
    ("name", "collective"),
    [
        ("pmax", lambda x: x * lax.pmax(x, ("y", "x"))),
        ("all_gather", lambda x: lax.all_gather(x, "y").sum(0)),
        ("reduce_scatter", lambda x: lax.psum_scatter(x, "x", tiled=True)),
        ("all_to_all", lambda x: lax.all_to_all(x, "y", 1, 0, tiled=True)),
        ("ppermute", lambda x: lax.ppermute(x, "y", [(0, 1), (1, 3)]) + lax.axis_index("x")),
    ],
)
def test_a_collective_is_judged_alone_on_the_mesh(name, collective, check_vma):
    mesh = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    fn = jax.shard_map(
        collective, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"), check_vma=check_vma
    )
    assert judged(fn, (X,))
    (culprit,) = judged(fn, (X,), spoiling(name)).culprits
    assert culprit.primitive == name and not culprit.miscompiled


def test_the_shardings_of_an_inner_jit_are_followed():
    split = NamedSharding(jax.make_mesh((8,), ("x",), axis_types=(AxisType.Auto,)), P("x"))
    assert judged(jax.jit(lambda x: x * 2, in_shardings=split, out_shardings=split), (X,))
