"""Each variant passes a right function and catches one that is wrong only in that variant."""

import itertools
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import failed_checks, observe

from jax_conformance import (
    Backend,
    Budget,
    Derivative,
    Harness,
    Raises,
    Requires,
    Spec,
    Ulp,
    families,
    holds,
    inputs,
)
from jax_conformance.harness.device import backend as backend_module
from jax_conformance.harness.device.meshes import usual_mesh
from jax_conformance.harness.model.declarations import VARIANTS


def sine(dtype="float32", **fields):
    chosen = families((8, 4), dtype, [inputs.normal], draws=2)
    return Harness(**{"fn": jnp.sin, "inputs": chosen, "reference": np.sin, "tolerance": Ulp(8)} | fields)


def running(change):
    class Changed(Backend):
        def run(self, program, args):
            return change(super().run(program, args), args)

    return Changed()


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_passes_the_right_answer_and_fails_a_slightly_wrong_one(variant):
    right = observe(sine(), variant=variant)
    assert not right.failures and right.judged
    assert "values" in failed_checks(observe(sine(fn=lambda x: jnp.sin(x) * (1 + 4e-6)), variant=variant))


@pytest.mark.parametrize(
    ("fn", "check"),
    [
        (lambda x: jnp.sin(x)[None], "shape"),
        (lambda x: (x, x), "shape"),
        (lambda x: jnp.sin(x).astype("complex64"), "dtype"),
    ],
)
def test_shape_and_dtype_are_checked(fn, check):
    assert failed_checks(observe(sine(fn=fn))) == {check}
    by_property = sine(
        fn=fn, reference=None, check=lambda *_: [holds("any", True)], returns=Spec("float32", (8, 4))
    )
    assert failed_checks(observe(by_property)) == {check}


def test_a_wrong_dtype_does_not_hide_wrong_values():
    assert failed_checks(observe(sine(fn=lambda x: x.astype("float16")))) == {"dtype", "values"}


def test_pytrees_take_a_comparator_for_each_leaf():
    harness = sine(
        fn=lambda x: {"a": x * (1 + 1e-6), "b": [x * (1 + 1e-6)]},
        reference=lambda x: {"a": x, "b": [x]},
        tolerance=[Ulp(32), Ulp(1)],
    )
    assert failed_checks(observe(harness)) == {"values-1"}


@pytest.mark.parametrize(("dtype", "default_float"), [("float32", "float32"), ("float64", "float64")])
def test_x64_is_set_for_each_case(dtype, default_float):
    harness = sine(dtype, fn=lambda x: jnp.zeros(()), reference=lambda x: 0.0, returns=Spec(default_float))
    assert not observe(harness, dtype=dtype).failures


def test_an_output_computed_on_the_host_is_caught():
    assert failed_checks(observe(sine(), running(lambda out, args: np.asarray(out)))) == {"placement"}


def test_an_overwritten_argument_is_caught():
    def overwrite(out, args):
        args[0] = out
        return out

    assert failed_checks(observe(sine(), running(overwrite))) == {"inputs-unchanged"}


def test_a_write_to_the_hosts_own_array_is_seen():
    backend = running(lambda out, args: np.copyto(args[0], out) or out)
    backend.put = lambda array, place: array
    assert "inputs-unchanged" in failed_checks(observe(sine(), backend))


def test_a_second_call_must_repeat_unless_the_harness_says_otherwise():
    def drifting():
        calls = Counter()

        def drift(out, args):
            calls[seen := np.asarray(args[0]).tobytes()] += 1
            return out * (1 + 2e-7 * (calls[seen] - 1))

        return running(drift)

    assert failed_checks(observe(sine(), drifting())) == {"determinism"}
    assert not observe(sine(deterministic=False), drifting()).failures


def test_a_second_call_that_may_differ_must_still_be_right():
    seen = set()

    def wrong_when_repeated(out, args):
        repeated = (key := np.asarray(args[0]).tobytes()) in seen
        seen.add(key)
        return out + repeated

    assert failed_checks(observe(sine(deterministic=False), running(wrong_when_repeated))) == {"values"}


def test_a_sharded_program_that_ran_on_one_device_is_caught():
    gathered = running(lambda out, args: jax.device_put(out, jax.devices()[0]))
    assert failed_checks(observe(sine(), gathered, variant="sharded")) == {"placement"}


def test_retracing_is_caught():
    class Forgetful(Backend):
        def compile(self, fn, args):
            return lambda *args: jax.jit(lambda *inner: fn(*inner))(*args)

    assert failed_checks(observe(sine(), Forgetful())) == {"retrace"}


def test_one_compilation_serves_every_input():
    traced = []
    observation = observe(sine(fn=lambda x: traced.append(x) or jnp.sin(x)))
    assert (len(traced), observation.judged) == (1, 4)


def test_replicas_that_differ_are_caught():
    def corrupt_last_copy(out, args):
        copies = [shard.data for shard in out.addressable_shards]
        copies[-1] = jax.device_put(np.asarray(copies[-1]) + 1, copies[-1].device)
        return jax.make_array_from_single_device_arrays(out.shape, out.sharding, copies)

    assert "replicas" in failed_checks(observe(sine(), running(corrupt_last_copy), variant="sharded"))


@pytest.mark.parametrize(("layout", "shard"), [("y", (2, 4)), ("_x", (8, 2)), ("xy", (4, 1)), ("_", (8, 4))])
def test_layouts_split_arguments_and_outputs(layout, shard):
    seen = set()

    def note(out, args):
        seen.update(array.addressable_shards[0].data.shape for array in (out, *args))
        return out

    assert not observe(sine(), running(note), variant="sharded", layout=layout).failures
    assert seen == {shard}


def test_vmap_catches_a_rule_that_mixes_members():
    fn = jax.custom_batching.custom_vmap(jnp.sin)
    fn.def_vmap(lambda size, batched, x: (jnp.sin(x).at[-1].set(jnp.sin(x[0])), True))
    assert not observe(sine(fn=fn)).failures
    assert failed_checks(observe(sine(fn=fn), variant="vmap")) == {"values"}


def test_vmap_can_batch_one_argument_alone():
    shapes = set()
    harness = sine(
        fn=jnp.add, reference=np.add, inputs=families((4,), "float32", [inputs.normal], others=[(4,)])
    )
    backend = running(lambda out, args: shapes.add(tuple(arg.shape for arg in args)) or out)
    assert not observe(harness, backend, variant="vmap", vmap_only=1).failures
    assert shapes == {((4,), (3, 4))}


def sine_with_slope(slope):
    fn = jax.custom_jvp(jnp.sin)
    fn.defjvp(lambda primals, tangents: (jnp.sin(*primals), slope(*primals) * tangents[0]))
    return fn


@pytest.mark.parametrize(("dtype", "slip"), [("float32", 1e-4), ("complex64", 1e-4), ("float64", 1e-8)])
def test_grad_catches_a_slightly_wrong_derivative(dtype, slip):
    assert not observe(sine(dtype), dtype=dtype, variant="grad").failures
    wrong = sine(dtype, fn=sine_with_slope(lambda x: jnp.cos(x) * (1 + slip)))
    assert "jvp" in failed_checks(observe(wrong, dtype=dtype, variant="grad"))


def test_grad_catches_a_transpose_that_conjugates():
    def fn(x):
        return jax.custom_derivatives.linear_call(lambda _, x: 1j * x, lambda _, t: -1j * t, (), x)

    harness = sine("complex64", fn=fn, reference=lambda x: 1j * x)
    assert failed_checks(observe(harness, dtype="complex64", variant="grad")) == {"vjp"}


def test_grad_takes_an_exact_derivative():
    exact = Derivative(tolerance=8, jvp=lambda args, tangents: np.cos(args[0]) * tangents[0])
    assert not observe(sine("float64", derivative=exact), dtype="float64", variant="grad").failures
    wrong = sine("float64", derivative=exact, fn=sine_with_slope(lambda x: jnp.cos(x) * (1 + 1e-13)))
    assert "jvp" in failed_checks(observe(wrong, dtype="float64", variant="grad"))


def test_a_subnormal_argument_may_be_read_as_zero():
    harness = sine(inputs={"subnormal": lambda rng: (np.float32([1e-40, 1]),)}, reference=lambda x: x * 1e30)
    assert not observe(replace(harness, fn=lambda x: x * 1e30)).failures
    assert failed_checks(observe(replace(harness, fn=lambda x: x * 1e30 + 1e-9))) == {"values"}


@pytest.mark.parametrize(
    ("fn", "failed"),
    [(lambda x: x.reshape(5), set()), (lambda x: x, {"raises"}), (lambda x: x.nonesuch, {"error"})],
)
def test_invalid_arguments_must_raise_the_stated_error(fn, failed):
    assert failed_checks(observe(sine(fn=fn, reference=None, raises=Raises(TypeError, "reshape")))) == failed


def test_a_kernel_over_its_budget_fails():
    harness = sine(fn=lambda x: x * 2, reference=lambda x: x * 2)
    assert not observe(replace(harness, budget=Budget(flops=32, bytes=256))).failures
    assert failed_checks(observe(replace(harness, budget=Budget(flops=31, bytes=255)))) == {"flops", "bytes"}


@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        (Requires(devices=9), "9 devices"),
        (Requires(feature="tpu"), "'tpu'"),
        (Requires(api="jax.nope"), "jax.nope"),
    ],
)
def test_an_unmet_requirement_skips_with_its_reason(needs, reason):
    observation = observe(sine(requires=needs))
    assert reason in observation.skipped and not observation.judged


@pytest.mark.parametrize(
    ("harness", "axes", "words"),
    [
        (sine("float64"), {}, "64-bit"),
        (
            sine(inputs={"a": lambda _: (np.ones(2, "f"),), "b": lambda _: (np.ones(3, "f"),)}),
            {},
            "differs in shape",
        ),
        (
            sine(reference=None, check=lambda *_: [], returns=Spec("float32", (8, 4))),
            {},
            "could not have failed",
        ),
        (sine(inputs=families((3,), "float32", [inputs.normal])), {"variant": "sharded"}, "splits no"),
        (sine(reference=lambda x: np.sin(1e6 * x)), {"variant": "grad"}, "not smooth"),
    ],
)
def test_a_check_that_would_mislead_is_the_suites_fault(harness, axes, words):
    last = observe(harness, **axes).failures[-1]
    assert (last.kind, last.stage) == ("error", "judge") and words in last.message


def random_vector(size, fn=jnp.negative, **others):
    return Harness(fn, families((size,), "float32", [inputs.normal]) | others, np.negative)


@pytest.mark.parametrize(
    ("size", "tier", "judged"),
    [(2048, "standard", 2), (2049, "full", 1), (5, "smoke", 1)],
)
def test_a_small_input_is_drawn_again(size, tier, judged):
    ones = {"ones": lambda rng: (np.ones(size, "float32"),)}
    assert observe(random_vector(size, **ones), tier=tier).judged == judged + 1


@pytest.mark.parametrize(("size", "tier"), [(5000, "full"), (5, "smoke")])
def test_a_lone_input_is_drawn_twice_so_that_a_stale_output_shows(size, tier):
    first = []
    stuck = running(lambda outputs, _: first.append(outputs) or first[0])
    assert failed_checks(observe(random_vector(size), stuck, tier=tier)) == {"values"}


def test_equal_arguments_count_once():
    ones = dict.fromkeys(["ones", "ones_too"], lambda rng: (np.ones(5, "float32"),))
    assert observe(random_vector(5, **ones)).judged == 2 + 1
    assert observe(random_vector(0)).judged == 1


def test_a_fault_in_the_second_draw_is_named():
    calls = itertools.count()
    seen = observe(random_vector(5), running(lambda outputs, _: outputs + (next(calls) == 1)))
    assert [failure.inputs for failure in seen.failures if failure.check == "values"] == [("normal@1",)]
    assert seen.judged == 2


def test_only_known_devices_get_a_shuffled_mesh():
    def order(name):
        backend = Backend()
        backend.name = name
        return [device.id for device in usual_mesh(backend).devices.flat]

    assert order("neuron") == sorted(order("tpu")) != order("tpu")


def test_an_export_is_for_the_device_and_not_for_the_default_platform(monkeypatch):
    monkeypatch.setattr(
        backend_module, "backends", lambda: {"other": object(), "metal": jax.devices()[0].client}
    )
    assert Backend().lowering == "metal"
