"""An entry means in a program what it means in a run, or else it does not apply."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import table

from jax_conformance import Backend
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lookup import in_force

ONE = np.float32([1])


def spoiling(change):
    class Spoiling(Backend):
        def compile(self, fn, args):
            return super().compile(lambda *xs: jax.tree.map(change, fn(*xs)), args)

    return Spoiling()


def judged(fn, x, entries, change=lambda y: y * jnp.nan):
    findings = judge(Device(spoiling(change), trace(fn, (x,))), entries)
    return findings.verdict, [name for culprit in findings.culprits for name in culprit.limitations]


def entry(match='primitive = "abs"', bound='{ observed = "nan" }', expect="wrong", name="known"):
    return f'[{name}]\nmatch = {{ {match} }}\nexpect = "{expect}"\nbound = {bound}\nreason = "A test."\n'


def cpu_entries():
    return in_force(load_tables("cpu", []), "cpu", jax.__version__)


@pytest.mark.parametrize(
    ("condition", "applies"),
    [
        ('suite = "lax"', True),
        ('suite = "linalg"', False),
        ('input = "huge"', False),
        ('id = "lax.abs.*"', True),
        ('id = "lax.abs.float32.jit"', False),
        ("x64 = false", False),
        ("params.shape = 1", True),
        ("unless.params.shape = 1", False),
        ("unless.params.shape = 2", True),
        ("unless.params.axis = 0", False),
        ('unless = { dtype = "float16", params.axis = 0 }', True),
        ('unless.id = "*.shape-15.jit"', False),
        ('unless.aspect = "constant"', False),
        ('unless.suite = "lax"', False),
        ("unless.x64 = true", False),
    ],
)
def test_a_condition_applies_only_if_it_is_known_to_hold(tmp_path, condition, applies):
    in_clause = entry(match=f'primitive = "abs", {condition}')
    in_bound = entry(bound=f'{{ observed = "nan", {condition} }}')
    for text in (in_clause, in_bound):
        assert judged(lax.abs, ONE, table(tmp_path, text)) == ("wrong", ["known"] if applies else [])


@pytest.mark.parametrize(
    ("exception", "known"), [("n = 0", ["known"]), ("batch = 0", ["known"]), ("n = 2", []), ("batch = 3", [])]
)
def test_the_sizes_of_a_matrix_are_those_of_its_cases(tmp_path, exception, known):
    text = f'[known]\nmatch = {{ primitive = "cholesky", unless.params.{exception} }}\n'
    entries = table(tmp_path, text + 'expect = "wrong"\nreason = "A test."')
    matrices = np.tile(np.eye(2, dtype="float32"), (3, 1, 1))
    factor = jax.tree_util.Partial(lax.linalg.cholesky, symmetrize_input=False)
    assert judged(factor, matrices, entries, lambda y: y * 2 if y.dtype == "float32" else y)[1] == known


@pytest.mark.parametrize(("x", "known"), [([1e35], ["known"]), ([1], []), ([1, 1e35], [])])
def test_a_fault_is_known_only_at_its_arguments(tmp_path, x, known):
    entries = table(tmp_path, entry(bound='{ observed = "nan", args.0 = { min = 1e30 } }'))
    assert judged(lax.abs, np.float32(x), entries) == ("wrong", known)


@pytest.mark.parametrize(
    ("x", "outcome"),
    [
        ([1.5], ("right", [])),
        ([1.5, 3.5], ("right", [])),
        ([1.5, 5.5], ("wrong", ["fault"])),
        ([1.5, 2.5], ("wrong", [])),
    ],
)
def test_the_bounds_of_several_entries_count_together(tmp_path, x, outcome):
    ranges = {"low": ("assert", 1), "high": ("assert", 3), "fault": ("wrong", 5)}
    text = "".join(
        entry('primitive = "exp"', f"{{ error = 40, args.0 = {{ min = {a}, max = {a + 1} }} }}", expect, name)
        for name, (expect, a) in ranges.items()
    )
    assert judged(lax.exp, np.float32(x), table(tmp_path, text), lambda y: y * (1 + 2e-6)) == outcome


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (entry(expect="assert"), "needs `error`, `absolute` or `relative`"),
        (entry(bound="{ error = 9 }", expect="assert") + 'assert.comparator = "exact"', "in place of"),
        (entry(bound="{ error = 9 }", expect="skip"), "goes only with"),
    ],
)
def test_an_accuracy_has_one_limit_on_its_size(tmp_path, text, problem):
    with pytest.raises(UsageError, match=problem):
        table(tmp_path, text)


@pytest.mark.parametrize("fn", [lax.sinh, lax.exp2, lax.erf, lax.erfc, lax.tanh, lax.lgamma, lax.digamma])
def test_the_cpus_accuracy_holds_for_arguments_of_any_size_at_once(fn):
    x = np.geomspace(1e-3, 80, 2000, dtype="float32")
    assert judged(fn, np.concatenate([x, -x]), cpu_entries(), lambda y: y) == ("right", [])


@pytest.mark.parametrize(
    ("fn", "x", "error"),
    [
        (jnp.log2, np.complex64([3 + 4j, 0.1 - 0.2j]), 5e-5),
        (lax.sinh, np.float32([0.5, 2]), 2e-6),
        (lax.erf_inv, np.float32([0.2, 0.5]), 4e-6),
    ],
)
def test_the_cpus_accuracy_at_some_arguments_excuses_no_others(fn, x, error):
    assert judged(fn, x, cpu_entries(), lambda y: y * (1 + error)) == ("wrong", [])


def test_the_other_sign_is_known_only_on_a_branch_cut():
    on_cut, elsewhere = np.complex64([complex(-4, -0.0)]), np.complex64([-4 - 1j])
    assert judged(lax.sqrt, on_cut, cpu_entries(), lambda y: y) == ("wrong", ["complex-branch-negative-zero"])
    assert judged(lax.sqrt, elsewhere, cpu_entries(), jnp.conj) == ("wrong", [])
