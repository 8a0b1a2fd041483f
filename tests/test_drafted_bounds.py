"""A drafted bound admits the failure that it came from, and no garbage."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import case_of, run_of

from jax_conformance import Ulp
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.runs.update import update_limitations
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.parsing import load_table

CASE = case_of()
RIGHT = np.random.default_rng(0).lognormal(size=16_000).astype("float32")
FACTORS = [0, 1.0001, 1.05, 3, -1, 1e30, np.inf, np.nan]


def verdict(observed, entries=(), right=RIGHT):
    observation = Observation(judged=1)
    observation.record("normal", Ulp(1).measure("values", observed, right, "float32"))
    return decide(CASE, observation, for_case(entries, CASE))


def drafted(folder, observed, right=RIGHT):
    update_limitations([run_of(verdict(observed, right=right))], folder / "table.toml")
    return load_table(folder / "table.toml").entries


def spoilt(counts):
    """So many elements are multiplied by each factor."""
    factors = np.ones(RIGHT.size, "float32")
    factors[: sum(counts.values())] = np.repeat(list(counts), list(counts.values()))
    return RIGHT * factors


@given(
    st.dictionaries(st.sampled_from(FACTORS), st.sampled_from([1, 3, 40, 500, 2000]), min_size=1),
    st.sampled_from([1, 0, np.inf, np.nan]),
)
def test_a_draft_admits_its_own_failure(tmp_path_factory, counts, some_right_values):
    right = np.where(np.arange(RIGHT.size) % 7, RIGHT, some_right_values)
    entries = drafted(tmp_path_factory.mktemp("draft"), spoilt(counts), right)
    assert verdict(spoilt(counts), entries, right).status == "limited"


def test_a_few_large_errors_do_not_let_zeros_pass(tmp_path):
    entries = drafted(tmp_path, spoilt({1.05: 20, 1.0001: 15_980}))
    assert [verdict(RIGHT * factor, entries).status for factor in (1.0002, 0, -1)] == [
        "limited",
        "fail",
        "fail",
    ]


def test_thirty_known_elements_leave_the_others_checked(tmp_path):
    entries = drafted(tmp_path, spoilt({np.nan: 30}))
    observed = [{np.nan: 60}, {np.nan: 1000}, {np.nan: 30, 1.0001: 1}]
    assert [verdict(spoilt(counts), entries).status for counts in observed] == ["limited", "fail", "fail"]


def wide_ranging(seed):
    rng = np.random.default_rng(seed)
    return (rng.choice([-1, 1], 4000) * 10 ** rng.uniform(-37, 38, 4000)).astype("float32")


def verdict_on_abs(x, is_spoilt, entries=(), family="any", primitive="abs"):
    case = replace(CASE, id=f"lax.{primitive}.float32.jit", suite="lax", primitive=primitive, dtype="float32")
    measure = Ulp(1).measure("values", np.where(is_spoilt, np.nan, np.abs(x)), np.abs(x), "float32")
    observation = Observation(judged=1)
    observation.record(family, replace(measure, args=[x]))
    return decide(case, observation, for_case(entries, case))


def drafted_from(folder, result):
    update_limitations([run_of(result)], folder / "table.toml")
    return load_table(folder / "table.toml").entries


@pytest.mark.parametrize(
    "region",
    [lambda x: x > 1e30, lambda x: (x < -1e-20) & (x > -1e-10), lambda x: np.abs(np.log10(np.abs(x))) > 30],
    ids=["huge", "negative-band", "both-ends"],
)
def test_a_fault_in_a_range_is_drafted_for_that_range_alone(tmp_path, region):
    x = wide_ranging(0)
    entries = drafted_from(tmp_path, verdict_on_abs(x, region(x)))
    for other in map(wide_ranging, range(1, 20)):
        assert verdict_on_abs(other, region(other), entries, "another").status == "limited"
    assert verdict_on_abs(x, region(x) | (np.abs(np.log10(np.abs(x))) < 1), entries).status == "fail"


@pytest.mark.parametrize(
    ("primitive", "region"),
    [
        ("abs", lambda x: (x > 1e10) & (np.arange(x.size) % 10 == 0)),
        ("abs", lambda x: x == x.max()),
        ("abs", lambda x: x == x),
        ("cumsum", lambda x: x > 1e30),
    ],
    ids=["scattered", "single", "everywhere", "not-elementwise"],
)
def test_a_fault_that_no_range_explains_keeps_its_input_family(tmp_path, primitive, region):
    x = wide_ranging(0)
    entries = drafted_from(tmp_path, verdict_on_abs(x, region(x), primitive=primitive))
    verdicts = [verdict_on_abs(x, region(x), entries, family, primitive) for family in ("any", "another")]
    assert [each.status for each in verdicts] == ["limited", "fail"]


def test_results_without_the_arguments_draft_by_input_family(tmp_path):
    x = wide_ranging(0)
    result = verdict_on_abs(x, x > 1e30)
    for group in result.failures[0]["extent"]:
        del group["args"]
    (entry,) = drafted_from(tmp_path, result)
    assert [(each.scope.input, each.limits.args) for each in entry.bounds] == [(("any",), {})]


def test_a_draft_for_an_early_overflow_excuses_no_earlier_one(tmp_path):
    x = np.linspace(1, 89, 4000, dtype="float32")
    entries = drafted_from(tmp_path, verdict_on_abs(x, x > 88))
    assert [verdict_on_abs(x, x > edge, entries).status for edge in (87, 60)] == ["limited", "fail"]
