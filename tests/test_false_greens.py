"""End to end: what is broken, or was never judged, does not exit 0."""

import subprocess
import sys

import pytest
from support import ROOT, TOY, deceitful, double, faulty, only, read_results, statuses

pytestmark = pytest.mark.slow


@pytest.fixture
def run(cli, tmp_path):
    return lambda *words, **keywords: cli(
        *words, "--workers=1", "--recheck=0", f"--out={tmp_path}", **keywords
    )


@pytest.mark.parametrize(
    ("backend", "selection", "words"),
    [
        ("Igammac42", ["--only=igammac", "--tier=smoke"], "[igammac-small-parameter]"),
        ("OneCallBehind", [TOY, only(20)], "check values: for ("),
        ("ReusesItsBuffer", [TOY, only(20)], "a later call overwrote this call's output"),
        ("FallsBack", [TOY, "--only=batched"], "an output is not on the device"),
    ],
)
def test_a_broken_backend_fails(run, backend, selection, words):
    process = run(deceitful(backend), *selection)
    assert process.returncode == 1 and words in process.stdout


def test_a_case_that_could_not_fail_is_an_error(run, tmp_path):
    process = run("--device=cpu", "--suite=tests/fixtures/hollow.py")
    assert process.returncode == 1
    assert [status for _, status in statuses(tmp_path).values()] == ["error"] * 5
    assert "Silent gave no error for any of 5 elements" in process.stdout
    assert "could not have failed" in process.stdout


def test_the_cpu_does_not_stand_in_for_a_backend_with_a_compiler_of_its_own(run, tmp_path):
    process = run(deceitful("CompilesNothing"), "--only=lax.a*.eager")
    assert process.returncode == 2 and "needs the feature 'eager'" in process.stderr
    assert set(statuses(tmp_path).values()) == {("none", "skipped")}


def test_a_selection_that_is_wholly_skipped_has_no_verdict(cli, run, tmp_path):
    process = run("--device=cpu", TOY, "--only=cluster")
    assert process.returncode == 2 and "every case was skipped: needs 1000 devices" in process.stderr
    assert cli("report", tmp_path).returncode == 2


def test_a_selection_that_is_wholly_skipped_fails_under_pytest_too():
    words = ["-m", "pytest", "suites", "-p", "no:cacheprovider", "--device=cpu", TOY, "--only=cluster"]
    process = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 2 and "every case was skipped" in process.stdout + process.stderr


def test_a_case_whose_every_input_is_withheld_is_no_pass(run, tmp_path):
    table = tmp_path / "known.toml"
    entry = '[{0}]\nmatch = {{ params = {{ n = 21 }}, input = "{0}" }}\nexpect = "{1}"\nreason = "Known."\n'
    words = [faulty("Zoo"), TOY, f"--limitations={table}"]
    table.write_text(entry.format("normal", "skip") + entry.format("with_nan", "skip"))
    assert run(*words, only(20, 21)).returncode == 0
    assert statuses(tmp_path) == {double(20): ("ok", "pass"), double(21): ("none", "skipped")}
    process = run(*words, only(21))
    assert process.returncode == 2 and "judged nothing" in process.stderr
    table.write_text(entry.format("normal", "crash") + entry.format("with_nan", "crash"))
    process = run(*words, only(21))
    assert process.returncode == 1 and "observed 0.0, expected nan" in process.stdout


def test_a_backends_text_costs_only_its_own_case(cli, tmp_path):
    table, out = tmp_path / "known.toml", tmp_path / "out"
    words = [deceitful("Babbles"), TOY, only(*range(20, 28)), "--workers=1", f"--out={out}"]
    process = cli(*words, env={"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 1 and "RuntimeError: caf\\udce9" in process.stdout
    assert [status for _, status in statuses(out).values()] == ["pass", *["fail"] * 6, "pass"]
    assert {case["recheck"] for case in read_results(out)[1].values()} == {"", "confirmed"}
    assert (out / "results.jsonl").stat().st_size < 500_000
    assert cli("update-limitations", out, f"--file={table}").returncode == 0
    assert cli(*words, f"--limitations={table}", "--strict").returncode == 0
