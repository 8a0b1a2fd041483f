import pytest
from support import failure, result, run_of, saved

from jax_conformance.harness.commands.main import main

PASS = result("a", checks={"ratio": [2.0, 30.0]}, digest="aa")
KNOWN = result("a", "limited", limitations=["known"], failures=[failure(limitation="known")])
FAIL = result("a", "fail", cause="op: check values failed", failures=[failure()])
# As the first release stored a case that failed, and then passed in a fresh process.
CLEARED = result("a", recheck="cleared", cause="op: check values failed")
TRUNCATED = result("a", "fail", failures=[failure()] * 40)


def off_by(error):
    return result("a", "fail", failures=[failure(error=error)])


@pytest.fixture
def diff(tmp_path, capsys):
    def compare(old, new, *words):
        code = main(["diff", str(saved(tmp_path / "old", old)), str(saved(tmp_path / "new", new)), *words])
        return code, capsys.readouterr().out

    return compare


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (PASS, PASS, 0, "Regressions: 0 cases"),
        (PASS, FAIL, 1, "Regressions: 1 case"),
        (PASS, KNOWN, 1, "known as [known]"),
        (PASS, result("a", "skipped", limitations=["hang"]), 1, "known as [hang]"),
        (PASS, result("a", "crash"), 1, "Regressions: 1 case"),
        (KNOWN, FAIL, 1, "Regressions: 1 case"),
        (
            FAIL,
            result("a", "fail", failures=[failure(), failure(inputs=["large"])]),
            1,
            "Regressions: 1 case",
        ),
        (PASS, CLEARED, 1, "failed, and then passed in a fresh process"),
        (CLEARED, PASS, 0, "Fixes: 1 case"),
        (CLEARED, result("a", "fail", recheck="intermittent"), 0, "Regressions: 0 cases"),
        (CLEARED, result("a", "fail", recheck="confirmed"), 1, "Regressions: 1 case"),
        (TRUNCATED, result("a", "fail", failures=[failure(inputs=["large"])]), 0, "Regressions: 0 cases"),
        (TRUNCATED, result("a", "crash", failures=[failure("crash")]), 1, "Regressions: 1 case"),
        (off_by(40), off_by(4000), 1, "Regressions: 1 case"),
        (off_by(40), off_by(50), 0, "Regressions: 0 cases"),
        (PASS, result("a", "skipped", cause="needs 2 devices"), 2, "No longer judged: 1 case"),
        (FAIL, result("a", "skipped", cause="needs 9.0 GB of memory"), 2, "No longer judged: 1 case"),
        (FAIL, FAIL, 0, "Regressions: 0 cases"),
        (FAIL, KNOWN, 0, "Fixes: 0 cases"),
        (FAIL, PASS, 0, "Fixes: 1 case"),
        (KNOWN, result("a", "stale", limitations=["known"]), 0, "Fixes: 1 case"),
        (FAIL, result("a", "compiled"), 0, "Fixes: 0 cases"),
        (PASS, result("a", "compiled"), 0, "No longer judged: 1 case"),
        (PASS, result("a", "not-run"), 2, "No longer judged: 1 case"),
        (PASS, result("a", checks={"ratio": [9.0, 30.0]}), 0, "2 to 9, of 30 allowed"),
        (PASS, result("a", checks={"ratio": [3.0, 30.0]}), 0, "still pass: 0 cases"),
        (PASS, result("a", "fail", failures=[failure(check="stream")]), 1, "streams that changed: 1 case"),
        (
            result("a", suite="random", digest="aa"),
            result("a", suite="random", digest="bb"),
            0,
            "changed: 1 case",
        ),
    ],
)
def test_what_changed(diff, old, new, code, words):
    got, text = diff(run_of(old), run_of(new))
    assert got == code and words in text


def test_versions_and_flags_come_first(diff):
    _, text = diff(run_of(PASS), run_of(FAIL, jax="0.12.1", environment={"XLA_FLAGS": "--fast"}))
    assert text.startswith("Versions and flags\n  jax: 0.10.2 -> 0.12.1\n  XLA_FLAGS: absent -> --fast\n")


def test_two_devices_are_compared_bit_for_bit_on_the_same_inputs_only(diff):
    old = run_of(PASS, result("b", primitive="exp", digest="bb"))
    cases = (PASS, result("b", primitive="exp", digest="cc"))
    _, text = diff(old, run_of(*cases, device="gpu"), "--all")
    assert "1 of 2 cases agree\n  in every case: op\n  in none: exp\n    toy.a\n" in text
    assert "Bit for bit" not in diff(old, run_of(*cases, device="gpu", seed=1))[1]
