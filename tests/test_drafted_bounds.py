"""A drafted bound admits the failure that it came from, and no garbage."""

import numpy as np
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
    return load_table(folder / "table.toml")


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
