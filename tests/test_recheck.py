"""A recheck explains a failure, and erases none."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TOY, deceitful, double, faulty, only, read_results, statuses

from jax_conformance.harness.model.minimising import minimised

pytestmark = pytest.mark.slow

KNOWN_ERROR = """
[illegal-address]
match = { primitive = "double", params = { n = 22 } }
expect = "error"
error = { type = "RuntimeError", message = "illegal address" }
reason = "Known."
"""


@pytest.fixture
def run(cli, tmp_path):
    def in_one_worker(*words, env=None):
        process = cli(*words, "--workers=1", f"--out={tmp_path / 'out'}", env=env)
        return process, read_results(tmp_path / "out")[1]

    return in_one_worker


@pytest.fixture
def known_error(tmp_path):
    (tmp_path / "known.toml").write_text(KNOWN_ERROR)
    return f"--limitations={tmp_path / 'known.toml'}"


def test_a_cache_by_shape_is_traced_to_the_one_case_that_filled_it(cli, run, tmp_path):
    process, cases = run(deceitful("CachesByShape"), "--tier=smoke", "--only=ceil,clz,floor")
    floor = cases["lax.floor.float32.jit"]
    assert process.returncode == 1
    assert "depends on earlier cases: passes alone, and fails after lax.ceil.float32.jit" in process.stdout
    assert (floor["status"], floor["observed"], floor["recheck"]) == ("fail", "wrong", "order-dependent")
    assert floor["after"] == ["lax.ceil.float32.jit"] and "observed" in floor["failures"][0]["message"]
    assert cli(*shlex.split(floor["rerun"])[2:], "--recheck=0", f"--out={tmp_path}").returncode == 1
    assert [status for _, status in statuses(tmp_path).values()] == ["pass", "fail"]


def test_cases_run_in_the_order_given(run):
    words = ["--only=lax.floor.float32.jit,lax.ceil.float32.jit", "--in-order", "--recheck=0"]
    _, cases = run(deceitful("CachesByShape"), *words)
    assert [case["status"] for case in cases.values()] == ["fail", "pass"]


def test_garbage_on_a_later_call_is_replayed_by_as_few_cases_as_it_takes(run):
    process, cases = run(deceitful("GarbageOnThirdProgram"), TOY, only(20, 21, 22, 23))
    assert process.returncode == 1 and "depends on earlier cases" in process.stdout
    assert cases[double(22)]["after"] == [double(20), double(21)]


def test_garbage_once_is_intermittent_and_stays_through_a_resume(run, tmp_path):
    table = tmp_path / "other.toml"
    table.write_text("")
    words = [deceitful("GarbageOnce"), TOY, only(22, 23, 24), f"--limitations={table}"]
    process, cases = run(*words, env={"STRUCK": str(tmp_path / "struck")})
    assert process.returncode == 1 and "intermittent: double: check" in process.stdout
    assert (cases[double(23)]["status"], cases[double(23)]["recheck"]) == ("fail", "intermittent")
    assert "observed" in cases[double(23)]["failures"][0]["message"]
    entry = '[known]\nmatch = { params.n = 23, check = ["values", "determinism"] }\nexpect = "wrong"\n'
    entry += 'intermittent = true\nreason = "Known."\n'
    table.write_text(entry + 'bound = [{ error = 4 }, { check = "determinism" }]')
    process, resumed = run(*words, "--resume", env={"STRUCK": str(tmp_path / "struck")})
    assert process.returncode == 1 and resumed[double(23)]["recheck"] == "intermittent"
    assert "worse than [known]" in resumed[double(23)]["failures"][0]["message"]
    table.write_text(entry)
    assert run(*words, "--resume", env={"STRUCK": str(tmp_path / "struck")})[0].returncode == 0


def test_the_victims_of_a_new_error_are_one_group_and_still_fail(run):
    process, cases = run(faulty("PartlyPoisoned"), TOY, only(21, 22, 23, 24))
    victims = [case for case in cases.values() if case["after"] == [double(22)]]
    assert process.returncode == 1 and " 2        2  depends on earlier cases" in process.stdout
    assert len(victims) == 2 and {case["status"] for case in victims} == {"fail"}
    assert cases[double(22)]["recheck"] == "confirmed"


def test_errors_after_a_known_error_are_green_and_kept(run, known_error):
    process, cases = run(faulty("PartlyPoisoned"), TOY, only(21, 22, 23, 24), known_error, "--strict")
    assert process.returncode == 0 and "2 cases poisoned" in process.stdout
    victim = cases[double(24)]
    assert (victim["status"], victim["recheck"], victim["after"]) == ("limited", "poisoned", [double(22)])
    assert "illegal address" in victim["failures"][0]["message"]


def test_wrong_answers_after_a_known_error_are_not_green(run, known_error):
    process, cases = run(deceitful("WrongAfterAnError"), TOY, only(22, 23), known_error)
    assert process.returncode == 1 and f"fails after {double(22)}" in process.stdout
    assert cases[double(23)]["observed"] == "wrong"


def test_a_known_error_does_not_excuse_one_that_any_earlier_case_brings(run, known_error):
    process, _ = run(deceitful("OneProgram"), TOY, only(22, 23), known_error)
    assert process.returncode == 1 and "fails even after itself" in process.stdout


def test_a_wrong_answer_that_only_a_recheck_sees_fails_the_run(run, known_error):
    process, cases = run(deceitful("PoisonHidesStaleness"), TOY, only(22, 23, 24, 25), known_error)
    # The first search finds the poison, which then explains the other cases without one.
    wrong = [n for n in (24, 25) if "wrong" in {each["kind"] for each in cases[double(n)]["failures"]}]
    assert process.returncode == 1 and wrong
    assert all(
        (cases[double(n)]["status"], cases[double(n)]["after"]) == ("fail", [double(n - 1)]) for n in wrong
    )


def test_a_death_does_not_erase_the_wrong_answer_before_it(run):
    process, cases = run(deceitful("WrongThenDead"), TOY, only(20), "--recheck=0")
    assert process.returncode == 1
    assert [(each["kind"], each["inputs"]) for each in cases[double(20)]["failures"]] == [
        ("crash", ["with_nan"]),
        ("wrong", ["normal"]),
    ]


@given(
    st.integers(1, 60).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1)))
)
def test_a_sequence_is_cut_down_to_the_cases_that_it_needs(history):
    length, needed = history
    assert minimised(range(length), lambda ids: needed <= set(ids)) == sorted(needed)
