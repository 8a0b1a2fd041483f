"""How `check` sees through a library's primitives, Refs, callbacks, kernels and modules."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures.partial import Declared
from fixtures.programs import BadFusion, Triggered, X, primitives_in
from jax import lax
from jax.experimental import io_callback, sparse
from jax.experimental import pallas as pl
from jax.extend import core
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.interpreters import mlir
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_conformance import Backend, Rule, Ulp, register_rule
from jax_conformance.harness.device.backends.tpu_lowering import TpuLowering
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.remembering import remembering
from jax_conformance.harness.judging.programs.support import unsupported_findings
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.semantics.equations import evaluate, exact_step
from jax_conformance.harness.semantics.interpreter import Interpreter
from jax_conformance.harness.semantics.registry import USER_RULES
from jax_conformance.harness.semantics.rule import Unjudged

ROW = X[0]
lower_fun = partial(mlir.lower_fun, multiple_results=False)


@pytest.fixture(autouse=True)
def eight_devices():
    """Before a test makes its first array."""
    Backend()


def judged(fn, args, backend=Backend):
    return judge(Device(backend(), trace(fn, args)))


def named(findings):
    return [culprit.primitive for culprit in findings.culprits]


def spoiling(*trigger):
    return type("Spoiled", (Triggered,), {"trigger": frozenset(trigger)})


def primitive(lowering, name="own", impl=None, platform=None):
    made = core.Primitive(name)
    made.def_abstract_eval(lambda x: x)
    mlir.register_lowering(made, lowering, platform)
    if impl:
        made.def_impl(impl)
    return made.bind


def twice(ctx, x):
    (once,) = lower_fun(jnp.sin)(ctx.replace(), x)
    return lower_fun(lambda y: jnp.exp(y) * ROW)(ctx, once)


def eagerly(x):
    with jax.ensure_compile_time_eval():
        scale = jnp.cbrt(jnp.arange(16.0)).cumsum()
    return jnp.exp(x) * scale


@pytest.mark.parametrize(
    "own",
    [
        primitive(lower_fun(jnp.exp)),
        primitive(lower_fun(jnp.exp), platform="cpu"),
        primitive(lower_fun(eagerly)),
        primitive(twice),
        primitive(lambda ctx, x: [hlo.exponential(x)], impl=jnp.exp),
    ],
    ids=["lower_fun", "for-the-cpu", "partly-eager", "in-two-stages", "impl"],
)
def test_a_lowering_is_followed_and_a_fault_beneath_it_is_named(own):
    assert judged(own, (ROW,))
    assert named(judged(own, (ROW,), Triggered)) == ["exp"]


def test_a_lowering_that_does_nothing_or_builds_its_own_operations_is_followed():
    assert judged(primitive(lambda ctx, x: [x]), (ROW,))
    own = primitive(lambda ctx, x: [hlo.negate(*lower_fun(jnp.exp)(ctx, x))])
    assert judged(own, (ROW,)) and named(judged(own, (ROW,), spoiling("neg"))) == ["neg"]


def test_a_custom_call_is_not_followed():
    (equation,) = trace(lambda x: jax.ffi.ffi_call("target", x)(x), (ROW,)).graph.equations
    assert equation.name == "ffi_call" and not equation.bodies


def test_an_equation_knows_the_primitives_around_it():
    @jax.jit
    def inner(x):
        return lax.exp(x)

    nested = primitive(lower_fun(inner), "first", impl=primitive(lower_fun(inner), "second"))

    @jax.jit
    def outer(x):
        return nested(x)

    equations = list(trace(outer, (ROW,)).graph.walk())
    assert [(each.name, each.is_followed, each.within) for each in equations] == [
        ("first", True, ()),
        ("second", True, ("first",)),
        ("exp", False, ("first", "second")),
    ]
    assert all(each.source.startswith(__file__) for each in equations)


def test_a_primitive_that_is_wrong_only_as_compiled_is_named():
    own = primitive(lower_fun(jnp.exp))
    assert named(judged(lambda x: own(x / 2) + 1, (ROW,), spoiling("own"))) == ["own"]


def test_a_platforms_own_lowering_is_held_to_the_common_one():
    own = primitive(lower_fun(jnp.exp))
    mlir.register_lowering(own.__self__, lower_fun(lambda x: jnp.exp(x) * 1.001), "cpu")
    assert named(judged(own, (ROW,))) == ["own"]


def test_a_users_rule_comes_before_the_lowering():
    register_rule("ruled", Rule(np.exp2, Ulp(4)))
    try:
        assert named(judged(primitive(lower_fun(jnp.exp), "ruled"), (ROW,))) == ["ruled"]
    finally:
        del USER_RULES["ruled"]


def test_what_a_backend_lacks_is_seen_beneath_a_lowering():
    findings = unsupported_findings(Declared(), trace(primitive(lower_fun(jnp.sort)), (ROW,)))
    assert "declares no support for sort" in findings.doubts[0]


def test_a_sparse_product_is_followed():
    args = sparse.BCOO.fromdense(X * (X > 1)), ROW
    findings = judged(lambda matrix, x: matrix @ x, args)
    assert findings and "bcoo_dot_general was taken from its lowering" in str(findings)
    assert named(judged(lambda matrix, x: matrix @ x, args, spoiling("scatter-add"))) == ["scatter-add"]


INDEX = np.array([3, -20, 99, 3, 0], np.int32)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.where(x > 0, jnp.log1p(abs(x)), jnp.expm1(x) % 0.3) ** 1.5 + jnp.round(x * 4) - ROW,
        lambda x: x[INDEX].sum() + x.at[INDEX].add(1.0) + x.at[INDEX].max(x[:5]) * x.at[2].set(7.0),
        lambda x: x[jnp.lexsort((x, (x > 0).astype(int)))] + x.argmax() + x[::-1].min() + x.cumsum(),
        lambda x: jnp.pad(
            jnp.dot(x.reshape(4, 4).T, x.reshape(4, 4)[:, ::2], precision="highest").ravel(), 4
        ),
        lambda x: lax.scan(lambda c, v: (c / 2 + v, lax.cond(v > 0, jnp.sin, jnp.negative, c)), 0.0, x)[1],
        lambda x: jnp.concatenate([x[:9], (jnp.arange(7) << 2 & 9).astype("bfloat16") * jnp.bfloat16(0.3)]),
        lambda x: (lax.complex(x, x) * 1j).real + lax.bitcast_convert_type(x, "uint32") // np.uint32(2**30),
    ],
)
def test_a_lowering_is_read_back_as_what_it_computes(fn):
    traced = trace(primitive(lower_fun(fn)), (ROW,))
    assert traced.graph.equations[0].is_followed
    np.testing.assert_allclose(
        evaluate(traced.graph, traced.args)[0], fn(jnp.asarray(ROW)), rtol=1e-5, atol=1e-6
    )


def test_a_lowering_of_other_types_than_declared_is_no_fault_of_the_device():
    with pytest.raises(Unjudged, match=r"own is ill-typed: it declares float32\[16\].* gives float32\[\]"):
        trace(primitive(lower_fun(jnp.sum), impl=jnp.sum), (ROW,))
    assert judged(primitive(lower_fun(jnp.sum)), (ROW,)).verdict == "undecided"
    findings = judged(primitive(lambda ctx, x: [hlo.concatenate([x, x], 0)]), (ROW,))
    assert findings.verdict == "undecided" and "own is ill-typed" in repr(findings)


def test_an_equation_that_jax_rejects_is_no_fault_of_the_device():
    good = jax.make_jaxpr(lambda x, n: lax.add(x, x))(ROW, np.arange(16, dtype=np.int32)).jaxpr
    bad = core.ClosedJaxpr(good.replace(eqns=[good.eqns[0].replace(invars=good.invars)]), ())
    call = jax.make_jaxpr(jax.jit(lambda x, n: x + n.astype(x.dtype)))(*good.in_avals).eqns[0]

    def fn(*args):
        return call.primitive.bind(*args, **{**call.params, "jaxpr": bad})

    with pytest.raises(Unjudged, match=r"ill-typed.*same dtypes"):
        trace(fn, (ROW, np.arange(16, dtype=np.int32)))


def with_refs(x):
    total = jax.new_ref(jnp.zeros(16))

    def add(i, _):
        total[i] += jnp.exp(x[i])

    lax.fori_loop(0, 4, add, None)
    jax.jit(lambda ref: jax.ref.addupdate(ref, ..., x))(total)
    return jax.freeze(total)


def test_refs_are_interpreted():
    traced = trace(with_refs, (ROW,))
    expected = ROW + np.exp(ROW) * (np.arange(16) < 4)
    np.testing.assert_allclose(evaluate(traced.graph, traced.args)[0], expected, rtol=1e-6)
    assert judged(with_refs, (ROW,))
    assert named(judged(with_refs, (ROW,), Triggered)) == ["exp"]


def test_a_fault_that_needs_the_refs_themselves_is_wrong():
    assert judged(with_refs, (ROW,), spoiling("swap")).verdict == "wrong"


def test_what_is_written_to_the_users_refs_is_judged_and_they_stay_as_they_were():
    given, closed_over = jax.new_ref(jnp.ones(16)), jax.new_ref(jnp.ones(16))

    def fn(ref, x):
        ref[...] *= jnp.exp(x)
        closed_over[...] += jnp.sin(x)

    findings = judged(fn, (given, ROW))
    assert findings
    assert {each.name for each in findings.outputs} == {"args[0] afterwards", "closed-over Ref 1 afterwards"}
    assert named(judged(fn, (given, ROW), spoiling("sin"))) == ["sin"]
    assert (given[...] == 1).all() and (closed_over[...] == 1).all()


def test_refs_and_lowerings_are_followed_inside_a_shard_map():
    own = primitive(lower_fun(jnp.exp))

    def body(block):
        ref = jax.new_ref(block)
        return lax.fori_loop(0, 2, lambda i, total: total + lax.psum(own(ref[i]), "x"), block[0])

    mesh = jax.make_mesh((4,), ("x",), axis_types=(AxisType.Auto,))
    fn = jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert judged(fn, (X,))
    assert named(judged(fn, (X,), Triggered)) == ["exp"]


def test_a_callbacks_result_is_taken_as_given():
    def fn(x):
        jax.debug.callback(lambda x: None, x, ordered=True)
        return jnp.exp(jnp.sin(jax.pure_callback(np.cos, x, x * 3)))

    findings = judged(fn, (ROW,))
    assert findings
    assert [row.equation.partition("(")[0] for row in findings.equations if row.status == "open"] == [
        "pure_callback"
    ]
    assert named(judged(fn, (ROW,), BadFusion)) == ["sin", "exp"]


def test_a_callback_that_never_repeats_itself_is_no_fault():
    count = itertools.count(1)

    def body(total, x):
        return total + jnp.exp(x) * io_callback(lambda _: np.float32(next(count)), x, x, ordered=True), None

    def fn(xs):
        return lax.scan(body, 0.0, xs)[0]

    assert judged(fn, (ROW,))
    assert named(judged(fn, (ROW,), Triggered)) == ["exp"]


def test_a_fault_that_only_reaches_a_callback_that_never_repeats_itself_is_seen():
    count = itertools.count()

    class WrongBefore(Backend):
        def compile(self, fn, args):
            is_whole = {"sin", "io_callback"} <= primitives_in(jax.make_jaxpr(fn)(*args).jaxpr)
            return super().compile((lambda x: fn(x * 1.01)) if is_whole else fn, args)

    def fn(x):
        return io_callback(lambda y: y + np.float32(1e-6 * next(count)), x, jnp.sin(x))

    assert judged(fn, (ROW,)) and not judged(fn, (ROW,), WrongBefore)


def test_a_device_that_cannot_call_back_is_not_at_fault():
    traced = trace(lambda x: jax.pure_callback(np.cos, x, x), (ROW,))
    assert "no support for pure_callback" in unsupported_findings(TpuLowering(), traced).doubts[0]


def test_an_error_of_the_programs_own_is_no_fault():
    eqx = pytest.importorskip("equinox")

    def fn(x, limit):
        return jnp.exp(eqx.error_if(x, x.max() > limit, "too large"))

    assert judged(fn, (ROW, 100.0))
    # Only the host's noise goes past the limit.
    assert judged(lambda x: fn(jnp.exp(x), jnp.exp(x.max() + 0)), (ROW,))
    findings = judged(fn, (ROW, 0.0))
    assert findings.verdict == "undecided" and "too large" in repr(findings)


def tiled(interpret=True):
    """Its last tile of rows is ragged, and each tile of the result is visited twice."""

    def kernel(x, out):
        @pl.when(pl.program_id(1) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += jnp.exp(x[...])

    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((8, 8), X.dtype),
        grid=(3, 2),
        in_specs=[pl.BlockSpec((3, 8), lambda i, j: (i, j))],
        out_specs=pl.BlockSpec((3, 8), lambda i, j: (i, 0)),
        interpret=interpret,
    )


def test_a_kernel_for_an_accelerator_has_the_meaning_of_its_body_and_its_grid():
    traced = trace(tiled(interpret=False), (X,))
    (result,) = evaluate(traced.graph, traced.args)
    np.testing.assert_allclose(result, np.exp(X[:, :8]) + np.exp(X[:, 8:]), rtol=1e-6)
    assert not traced.graph.equations[0].params["interpret"]


def test_a_kernel_is_judged_inside_and_as_compiled():
    def fn(x):
        return jnp.sqrt(tiled()(x / 2))

    assert judged(fn, (X,))
    assert named(judged(fn, (X,), Triggered)) == ["exp"]
    assert named(judged(fn, (X,), spoiling("pallas_call"))) == ["pallas_call"]


def test_a_wrong_kernel_is_named_though_the_output_hides_it():
    def fn(x):
        return tiled()(x).argmax(1)

    assert judged(fn, (X,))
    assert named(judged(fn, (X,), spoiling("pallas_call"))) == ["pallas_call"]


def test_what_a_kernel_leaves_unwritten_and_the_program_drops_is_no_fault():
    def kernel(x, out):
        out[:4] = x[:4] * 2

    def fn(x):
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(X.shape, X.dtype), interpret=True)(x)[:4]

    class LeavesOtherValues(Triggered):
        trigger = frozenset({"pallas_call"})

        def spoil(self, outputs):
            return list(map(jnp.nan_to_num, outputs))

    assert judged(fn, (X,), LeavesOtherValues)
    whole = pl.pallas_call(kernel, jax.ShapeDtypeStruct(X.shape, X.dtype), interpret=True)
    assert judged(whole, (X,), LeavesOtherValues).verdict != "wrong"
    LeavesOtherValues.spoil = lambda self, outputs: [
        jnp.nan_to_num(each, nan=7) + 7 * (each == 0) for each in outputs
    ]
    assert "unwritten" in judged(lambda x: jnp.nan_to_num(whole(x)), (X,), LeavesOtherValues).doubts[0]


def test_leaves_that_are_not_arrays_stay_as_they_are():
    def fn(model, x):
        y = model["activation"](x * model["scale"]) if model["is_on"] else x
        return {"name": model["name"], "y": y}

    args = {"activation": jnp.exp, "is_on": True, "name": "layer", "scale": ROW}, ROW
    findings = judged(fn, args)
    assert findings and [each.name for each in findings.outputs] == ["output['y']"]
    assert named(judged(fn, args, Triggered)) == ["exp"]
    with pytest.raises(UsageError, match="returns no array"):
        trace(lambda model, x: model["name"], args)


def test_a_python_number_is_traced_unless_the_function_needs_its_value():
    assert len(trace(lambda x, n: x * n, (ROW, 2)).args) == 2
    assert len(trace(lambda x, n: x[:n], (ROW, 2)).args) == 1


def test_a_loop_of_equinox_is_followed_through_its_gradient():
    internal = pytest.importorskip("equinox.internal")

    def fn(x):
        return internal.while_loop(
            lambda v: v < 3, lambda v: v + jnp.exp(-v) + 1, x, max_steps=4, kind="checkpointed"
        )

    findings = judged(jax.grad(fn), (np.float32(0.5),))
    assert findings, findings


def test_a_repeated_step_is_made_once_and_a_draw_each_time():
    def fn(x):
        return lax.scan(lambda c, _: (c + jnp.exp(x) * lax.rng_uniform(0.0, 1.0, ()), None), x, length=5)[0]

    made = []

    def step(equation, operands):
        made.append(equation.name)
        return [np.float32(0.5)] if equation.name == "rng_uniform" else exact_step(equation, operands)

    traced = trace(fn, (ROW,))
    (result,) = Interpreter(remembering(step)).run(traced.graph, traced.args)
    np.testing.assert_allclose(result, ROW + 2.5 * np.exp(ROW), rtol=1e-5)
    assert [made.count(name) for name in ("exp", "add", "rng_uniform")] == [1, 5, 5]
