"""A device's figures widen one bound and what is built on it, and a pair of floats is judged as one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import case_of, table

from jax_conformance import Backend, Ulp, dtypes, oracle_for
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.running import run_case
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.model import formats
from jax_conformance.harness.model.accuracy import Widening
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.settings import Settings, table_name
from jax_conformance.harness.tables.causes.roots import root_causes
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lookup import accuracy_of, for_case, in_force

V5E, V6E = "TPU v5 lite", "TPU v6 lite"
V5E_FIGURES, PAIRS = "tpu-v2-to-v5e-accuracy", "tpu-float64-is-two-float32"


class Mock(Backend):
    """A user's subclass, of which only `name` and `kind` say what it is."""

    def __init__(self, kind, spoil=lambda x: x, name="tpu"):
        super().__init__()
        self.name, self.kind, self.spoil = name, kind, spoil

    def put(self, array, place):
        return super().put(in_pairs(array), place)

    def run(self, program, args):
        outputs = super().run(program, args)
        return jax.tree.map(lambda x: jnp.asarray(in_pairs(self.spoil(np.asarray(x)))), outputs)


@np.errstate(all="ignore")
def in_pairs(x):
    if x.dtype != np.float64:
        return x
    high = x.astype("float32")
    return np.where(np.isfinite(high), high.astype("float64") + (x - high).astype("float32"), high)


def off_by(ulps, bits=23):
    @np.errstate(all="ignore")
    def spoil(x):
        moved = x.astype("float64") + ulps * np.ldexp(np.sign(x), np.frexp(x)[1] - 1 - bits)
        return np.where(x == 0, x, moved).astype(x.dtype)

    return spoil


@pytest.fixture
def run(tmp_path):
    def on(backend, case_id):
        return run_case(Worker(Settings(), tmp_path, lambda: backend), *cases_by_id((), [case_id]))

    return on


@pytest.mark.parametrize(
    ("kind", "case_id", "ulps", "status"),
    [
        (V5E, "lax.log.float32.jit", 0, "pass"),
        (V5E, "lax.log.float32.jit", 4000, "limited"),
        (V5E, "lax.log.float32.jit", 4100, "fail"),
        (V6E, "lax.log.float32.jit", 100, "fail"),
        ("TPU v5", "lax.log.float32.jit", 55, "limited"),
        ("TPU v5", "lax.log.float32.jit", 100, "fail"),
        ("TPU v9", "lax.log.float32.jit", 55, "fail"),
        (V5E, "lax.mul.float32.jit", 2, "fail"),
        (V5E, "lax.exp.highest_accuracy.float32.jit", 50, "fail"),
        # What the CPU's table allows XLA's tanh is not a v6e's allowance.
        (V6E, "lax.tanh.float32.shape-64.jit", 5.4, "fail"),
        (V5E, "lax.tanh.float32.shape-33.grad", 1000, "limited"),
        (V5E, "lax.tanh.float32.shape-33.grad", 30000, "fail"),
        (V5E, "lax.log2p1.float32.shape-259x257.jit", 4000, "limited"),
        (V5E, "lax.log2p1.float32.shape-259x257.jit", 40000, "fail"),
        (V5E, "random.exponential.float32.jit", 2000, "limited"),
        (V5E, "random.exponential.float32.jit", 9000, "fail"),
        (V6E, "random.exponential.float32.jit", 50, "fail"),
        (V5E, "random.uniform.float32.jit", 50, "fail"),
        (V5E, "lax.rem.float32.shape-259x257.jit", 2**14, "fail"),
    ],
)
def test_a_figure_widens_its_function_and_what_is_built_on_it(run, kind, case_id, ulps, status):
    result = run(Mock(kind, off_by(ulps)), case_id)
    if result.status == "skipped":
        pytest.skip(result.cause)
    assert result.status == status, result.describe()
    if (kind, status) == (V5E, "limited"):
        assert V5E_FIGURES in result.limitations and result.observed == "wrong"


def test_a_failure_past_a_figure_says_so(run):
    result = run(Mock(V5E, off_by(4100)), "lax.log.float32.jit")
    assert f"worse than [{V5E_FIGURES}] allows" in result.describe()


@pytest.mark.parametrize(
    ("case_id", "ulps", "status"),
    [
        ("lax.reshape.float64.shape-8x12.jit", 0, "limited"),
        ("lax.reshape.float64.shape-8x12.jit", 4, "fail"),
        ("lax.add.float64.jit", 0, "limited"),
        ("lax.add.float64.jit", 16, "fail"),
        ("lax.exp.float64.jit", 0, "limited"),
        ("lax.exp.float64.jit", 16, "fail"),
    ],
)
def test_a_pair_of_floats_is_judged_to_its_49_bits(run, case_id, ulps, status):
    result = run(Mock(V6E, off_by(ulps, bits=48) if ulps else lambda x: x), case_id)
    assert result.status == status and PAIRS in result.limitations, result.describe()


def test_any_other_device_must_keep_all_of_a_float64(run):
    assert run(Mock("cpu", name="plugin"), "lax.add.float64.jit").status == "fail"


def test_held_values_survive_the_way_to_the_device_and_back():
    x = np.random.default_rng(0).standard_normal(9999) * 10.0 ** np.linspace(-50, 50, 9999)
    with formats.float64_in_pairs():
        held = formats.held(x)
        normal = (abs(x) > dtypes.tiny("float64")) & (abs(x) < dtypes.huge("float64"))
        assert Ulp(0.5).measure("values", held[normal], x[normal], "float64").ok
    assert np.array_equal(in_pairs(held), held) and dtypes.eps("float64") == 2**-52


def test_an_unknown_generation_is_told_so(tmp_path):
    notices = [Worker(Settings(), tmp_path, lambda k=kind: Mock(k)).notice for kind in ("TPU v9", V6E)]
    assert "'TPU v9'" in notices[0] and not notices[1]


@pytest.mark.parametrize(("kind", "verdict"), [(V5E, "right"), (V6E, "wrong")])
def test_check_follows_the_figures(kind, verdict):
    entries = in_force(load_tables("tpu", []), kind, jax.__version__)
    findings = judge(Device(Mock(kind, off_by(1000)), trace(lax.log, [np.float32([2, 3, 5])])), entries)
    assert (findings.verdict, V5E_FIGURES in str(findings)) == (verdict, kind == V5E)


def test_a_bound_that_inherits_still_rejects_a_wrong_value():
    accuracy = accuracy_of(in_force(load_tables("tpu", []), V5E, jax.__version__))
    for name, args in [("lgamma", [5.0]), ("pow", [2.0, 3.0]), ("igamma", [2.0, 1.0]), ("zeta", [2.0, 1.0])]:
        with Widening(accuracy).in_force():
            oracle, args = oracle_for(name, "float32"), [np.array([x]) for x in args]
        right, scale = oracle.reference(*args), oracle.tolerance.scales(oracle.reference, args)
        seen = [
            oracle.tolerance.measure("", right * x, right, "float32", scale=scale).ok for x in (1.0005, 1.05)
        ]
        assert seen == [True, False], name


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('match = { primitive = "exp" }\nulps.float32.exp = 9', "takes only `device_kind` and `jax`"),
        ('match = { device_kind = "*" }\nulps.float32.epx = 9', "did you mean 'exp'"),
        ('match = { device_kind = "*" }\nulps.int8.exp = 9', "ulps.int8"),
        ('match = { device_kind = "*" }\nulps.float32.exp = nan', "finite number"),
        ('match = { device_kind = "*" }', "is missing"),
    ],
)
def test_a_bad_accuracy_entry_is_one_clear_line(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        table(tmp_path, f'[mine]\nexpect = "accuracy"\nreason = "Ours."\n{text}')


@pytest.mark.parametrize(("kind", "has_own"), [("NVIDIA H200", True), ("AMD Instinct MI300X", False)])
def test_only_an_nvidia_gpu_gets_nvidias_entries(kind, has_own):
    assert table_name("oneapi") == table_name("rocm") == "gpu"
    entries = in_force(load_tables("gpu", []), kind, "0.11.2")
    assert any(not each.borrowed for each in entries) == has_own and any(each.borrowed for each in entries)


def test_a_tpu_has_the_faults_of_its_algorithms_and_not_those_of_the_route():
    names = {each.name for each in load_tables("tpu", [])}
    assert "lowering-qr-unscaled" in names and "lowering-lu-is-the-tpu-compilers" not in names
    assert not any(each.accuracy for each in for_case(load_tables("tpu", []), case_of()))


class Replaced(Backend):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def compile(self, fn, args):
        return super().compile(self.fn, args)


@pytest.mark.parametrize(
    ("case_id", "fn", "topic"),
    [
        ("lax.add.int8.jit", lambda x, y: (x.astype("int32") + y).clip(-128, 127).astype("int8"), "overflow"),
        ("lax.add.int8.jit", lambda x, y: x + y + 1, None),
        ("lax.shift_left.int32.jit", lambda x, y: x << (y & 31), "shift"),
        ("lax.shift_left.int32.jit", lambda x, y: x << (y & 15), None),
        (
            "lax.convert_element_type.int32.to-int8.jit",
            lambda x: x.clip(-128, 127).astype("int8"),
            "conversion",
        ),
        ("lax.convert_element_type.int32.to-int8.jit", lambda x: x.clip(-100, 100).astype("int8"), None),
    ],
)
def test_what_stablehlo_leaves_open_is_reported_apart(run, case_id, fn, topic):
    (cause,) = root_causes([run(Replaced(fn), case_id)])
    assert str(cause.severity) == ("unspecified" if topic else "wrong values")
    assert not topic or f"{topic}, which StableHLO leaves open" in cause.title
