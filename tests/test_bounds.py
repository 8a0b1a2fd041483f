"""A bound admits the known fault, and nothing a little worse."""

import numpy as np
import pytest
from support import case_of, table

from jax_conformance import Harness, Ulp, at_most, holds
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.model.deviations import Values
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.tables.layers import built_in_tables, load_tables
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.parsing import load_table

X = np.float32([1e-40, 1, 2, 4, -8, 0, np.inf, np.nan])
HARNESS = Harness(abs, {"normal": lambda rng: (X,)}, reference=lambda x: x + 0, tolerance=Ulp(1))
CASE = case_of(HARNESS)
ULP = 2.0**-23


def entry(bound):
    return f'[known]\nmatch = {{ primitive = "op" }}\nexpect = "wrong"\n{bound}\nreason = "Why."\n'


def verdict(folder, bound, measures):
    observation = Observation(judged=1)
    for measure in measures:
        observation.record("normal", measure)
    return decide(CASE, observation, for_case(table(folder, entry(bound)), CASE))


def identity_but(changes):
    observed = X.copy()
    observed[list(changes)] = list(changes.values())
    with np.errstate(all="ignore"):
        return list(judge(HARNESS, "float32", (X,), observed))


@pytest.mark.parametrize(
    ("bound", "known", "worse"),
    [
        ("{ error = 5 }", {1: 1 + 5 * ULP}, {1: 1 + 6 * ULP}),
        ("{ error = 1e300 }", {1: 42}, {1: np.nan}),
        ("{ absolute = 0.5 }", {1: 1.5, 3: 3.5}, {3: 4.5001}),
        ("{ relative = 0.25 }", {3: 5}, {1: 1.2501}),
        ("{ relative = 1e30 }", {1: 42}, {5: 1e-20}),
        ("{ share = 0.25 }", {1: 42, 2: np.nan}, {1: 42, 2: 42, 3: 42}),
        ('{ observed = "nan" }', {1: np.nan}, {1: np.nan, 2: np.inf}),
        ('{ observed = ["zero", "inf"] }', {1: 0, 2: -np.inf}, {1: 1e-30}),
        ("{ observed = -150 }", {0: -150}, {0: -149}),
        ('{ observed = "other-sign" }', {4: 8, 5: -0.0}, {4: 8.01}),
        ('{ observed = "copied" }', {1: 4}, {1: 3}),
        ('{ expected = "nan" }', {7: 42}, {6: 42}),
        ("{ expected = { min = 2, max = 4 } }", {2: 0, 3: 0}, {4: 0}),
        ('{ args = { 0 = "subnormal" } }', {0: 42}, {5: 42}),
        ("{ args = { 0 = { max = 1 } }, absolute = 1 }", {1: 2}, {2: 3}),
        ('[{ observed = "nan" }, { error = 5 }]', {1: 1 + 5 * ULP, 2: np.nan}, {1: 42, 2: np.nan}),
        ("[{ share = 0.125 }, { error = 5 }]", {1: 1 + 5 * ULP, 2: 42}, {1: 42, 2: 42}),
        ('[{ error = 5 }, { dtype = "float16", error = 50 }]', {1: 1 + 5 * ULP}, {1: 1 + 6 * ULP}),
        ('[{ error = 5 }, { input = "huge", error = 50 }]', {1: 1 + 5 * ULP}, {1: 1 + 6 * ULP}),
    ],
)
def test_each_kind_of_bound(tmp_path, bound, known, worse):
    assert verdict(tmp_path, f"bound = {bound}", identity_but(known)).status == "limited"
    failed = verdict(tmp_path, f"bound = {bound}", identity_but(worse))
    assert failed.status == "fail" and "worse than [known] allows" in failed.describe()


@pytest.mark.parametrize(
    ("bound", "measure", "status"),
    [
        ('{ check = "finite" }', holds("finite", False), "limited"),
        ('{ check = "finite" }', holds("order", False), "fail"),
        ('{ check = "residual" }', at_most("residual", 99.0, 30), "fail"),
        ("{ error = 100 }", at_most("residual", 99.0, 30), "limited"),
        ("{ error = 100 }", holds("finite", False), "fail"),
        ("{ absolute = 100 }", at_most("residual", 99.0, 30), "fail"),
        ("{ args = { 1 = 1 } }", *identity_but({1: 42}), "fail"),
        ('{ check = "values" }', *identity_but({1: np.nan}), "fail"),
    ],
)
def test_a_bound_admits_only_what_it_can_measure(tmp_path, bound, measure, status):
    assert verdict(tmp_path, f"bound = {bound}", [measure]).status == status


@pytest.mark.parametrize("text", ["", 'unbounded = "Anything goes."'])
def test_an_entry_with_no_bound_excuses_any_value(tmp_path, text):
    assert verdict(tmp_path, text, identity_but(dict.fromkeys(range(8), 42))).status == "limited"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("bound = {}", "limits nothing"),
        ('bound = { dtype = "float32" }', "limits nothing"),
        ("bound = []", "empty list"),
        ("bound = 3", "must be a table"),
        ("bound = { eror = 3 }", "did you mean 'error'?"),
        ("bound = { error = inf }", "a finite number"),
        ("bound = { absolute = nan }", "a finite number"),
        ("bound = { share = 5 }", "a fraction"),
        ('bound = { observed = "nans" }', "did you mean 'nan'?"),
        ("bound = { expected = { min = 2, max = 1 } }", "is no interval"),
        ("bound = { args = { x = 1 } }", "positions from 0"),
    ],
)
def test_a_mistake_in_a_bound_is_named(tmp_path, text, words):
    with pytest.raises(UsageError, match=r"entry \[known\], key 'bound") as caught:
        table(tmp_path, entry(text))
    assert words in str(caught.value)


def test_each_built_in_wrong_entry_has_a_bound_or_says_why_not():
    wrong = [
        each
        for path in built_in_tables().values()
        for each in load_table(path).entries
        if each.expect == "wrong"
    ]
    # One for a finding of `fuzz` alone excuses no case.
    wrong = [each for each in wrong if not all(clause.program for clause in each.match)]
    assert [each.name for each in wrong if not (each.bounds or each.unbounded)] == []
    assert sum(bool(each.unbounded) for each in wrong) <= 15


def test_only_a_users_entries_apply_to_a_users_suite(tmp_path):
    own_qr = case_of(primitive="qr", dtype="float16", shape=(9, 9))
    assert for_case(load_table(built_in_tables()["jax"]).entries, own_qr)
    table(tmp_path, entry("").replace('"op"', '"qr"'))
    for device in ("cpu", "a-plugin"):
        entries = load_tables(device, [tmp_path / "table.toml"])
        assert [each.name for each in for_case(entries, own_qr)] == ["known"]


def test_a_negative_zero_may_be_either_part():
    values = np.array([complex(-4, -0.0), complex(-0.0, 2), complex(-4, 0.0), complex(-4, -1)])
    assert Values(values, np.dtype("complex64")).are("negative-zero").tolist() == [True, True, False, False]
