import tomllib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, deceitful, failure, read_results, result, run_of, table

from jax_conformance import grid, harnesses
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import bare_result
from jax_conformance.harness.runs.update import update_limitations
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.parsing import load_table

ROWS = grid(dtype=["float32", "float64"], n=[1, 2, 3], variant=["jit", "vmap"])
CASES = list(
    harnesses(["lu", "qr"], ROWS, grid(dtype=["float32"], n=[1], layout=["x"]))(lambda n: None).cases("toy")
)
FLAGS = {"suite": [f"{ROOT}/tests/fixtures/toy.py"]}
TABLE = """\
# Our table.
[batched]
match = { suite = "toy", primitive = "batched" }
expect = "wrong"
reason = "Ours."

# About the next entry.
[short]
match = { suite = "toy", primitive = "double", params = { n = [20, 21] } }
expect = "wrong"  # Ticket 7.
reason = "Ours too."
"""


def run_where(fails, fault=None, **fields):
    bad = {"observed": "wrong", "status": "fail", "failures": [fault or failure()]}
    return run_of(
        *(replace(bare_result(c, "ok", "pass"), **bad if fails(c) else {}) for c in CASES), **fields
    )


def drafted(folder, *runs):
    update_limitations(runs, folder / "table.toml")
    return tomllib.loads((folder / "table.toml").read_text())


@given(st.sets(st.sampled_from([case.id for case in CASES]), min_size=1))
def test_a_draft_matches_the_failed_cases_and_no_other(tmp_path_factory, failed):
    folder = tmp_path_factory.mktemp("draft")
    drafted(folder, run_where(lambda case: case.id in failed))
    entries = load_table(folder / "table.toml").entries
    assert {case.id for case in CASES if for_case(entries, case)} == failed


def test_a_draft_is_few_and_narrow_and_made_once(tmp_path):
    run = run_where(lambda case: case.primitive == "qr" and case.params["n"] > 1 and case.dtype == "float32")
    entries = drafted(tmp_path, run)
    assert entries["qr-wrong"]["match"] == {
        "primitive": "qr",
        "dtype": "float32",
        "params": {"n": ["2", "3"]},
        "input": "normal",
        "check": "values",
    }
    assert drafted(tmp_path, run) == entries


def test_a_draft_has_no_nature_and_keeps_the_one_that_it_is_given(tmp_path):
    run = run_where(lambda case: case.primitive == "qr" and case.dtype == "float32")
    assert "nature" not in drafted(tmp_path, run)["qr-wrong"]
    with (tmp_path / "table.toml").open("a") as file:
        file.write('Nature = "fault"\nseverity = "unspecified"\n')
    entries = drafted(tmp_path, run_where(lambda case: case.primitive == "qr"))
    assert list(entries) == ["format", "qr-wrong"] and len(entries["qr-wrong"]["match"]) == 2
    assert (entries["qr-wrong"]["Nature"], entries["qr-wrong"]["severity"]) == ("fault", "unspecified")
    assert drafted(tmp_path, run) == entries


def test_one_error_is_one_entry_and_its_text_stays_text(tmp_path):
    text = 'no "kernel" \\ """ [x]'
    fault = failure("error", [], f"RuntimeError: {text}", type="RuntimeError")
    _, entry = drafted(tmp_path, run_where(lambda case: case.dtype == "float64", fault)).values()
    assert entry["match"] == {"primitive": ["lu", "qr"], "dtype": "float64"}
    assert entry["error"] == {"type": "RuntimeError", "message": text, "stage": "compile"}


def test_runs_that_disagree_are_intermittent_unless_the_release_differs(tmp_path):
    failing = run_where(lambda case: case.primitive == "lu")
    assert drafted(tmp_path / "a", failing, run_where(lambda case: False))["lu-wrong-intermittent"][
        "intermittent"
    ]
    by_release = drafted(tmp_path / "b", failing, run_where(lambda case: False, jax="0.12.1"))["lu-wrong"]
    assert by_release["match"]["jax"] == "==0.10.*" and "intermittent" not in by_release


def short(n, status):
    failures = [failure(limitation="short")] * (status == "limited")
    fields = {"limitations": ["short"], "failures": failures, "params": {"n": str(n)}}
    return result(f"double.float32.n-{n}.jit", status, primitive="double", **fields)


def test_a_stale_entry_goes_and_every_comment_stays(tmp_path):
    table(tmp_path, TABLE)
    stale = result("batched.bfloat16.n-21.vmap", "stale", limitations=["batched"])
    assert list(drafted(tmp_path, run_of(stale, flags=FLAGS))) == ["short"]
    assert (tmp_path / "table.toml").read_text() == "# Our table.\n" + TABLE.partition('"Ours."\n')[2]


def test_an_entry_stays_for_cases_that_did_not_run(tmp_path):
    table(tmp_path, TABLE)
    drafted(tmp_path, run_of(short(20, "stale"), flags=FLAGS))
    assert (tmp_path / "table.toml").read_text() == TABLE


def test_a_partly_stale_entry_is_narrowed_and_keeps_its_reason(tmp_path):
    table(tmp_path, TABLE)
    entry = drafted(tmp_path, run_of(short(20, "stale"), short(21, "limited"), flags=FLAGS))["short"]
    assert (entry["match"]["params"], entry["reason"]) == ({"n": "21"}, "Ours too.")


def test_an_entry_that_is_stale_only_at_times_becomes_intermittent(tmp_path):
    table(tmp_path, TABLE)
    assert drafted(tmp_path, run_of(short(20, "stale")), run_of(short(20, "limited")))["short"][
        "intermittent"
    ]


def test_a_damaged_table_is_left_as_it_is(tmp_path):
    (tmp_path / "table.toml").write_text("[unfinished")
    with pytest.raises(UsageError):
        drafted(tmp_path, run_where(lambda case: True))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["[unfinished"]


@pytest.mark.parametrize(
    ("fails", "params"),
    [
        (lambda n, pivoting: pivoting, {"pivoting": "true"}),
        (lambda n, pivoting: n >= 32, {"n": {"min": 32}}),
        (lambda n, pivoting: n in (8, 16, 32, 64), {"n": ["16", "32", "64", "8"]}),
    ],
)
def test_a_draft_names_the_parameter_that_explains_the_failures(tmp_path, fails, params):
    rows = grid(dtype=["float32"], pivoting=[False, True], n=[4, 8, 16, 32, 64, 128, 256])
    alone = grid(dtype=["float32"], pivoting=[True], n=[1])
    cases = harnesses("qr", rows, alone)(lambda n, pivoting: None).cases("toy")
    bad = {"observed": "wrong", "status": "fail", "failures": [failure()]}
    run = run_of(*(replace(bare_result(c, "ok", "pass"), **bad if fails(**c.params) else {}) for c in cases))
    assert drafted(tmp_path, run)["qr-wrong"]["match"]["params"] == params


@pytest.mark.slow
def test_a_draft_holds_on_its_own_run_and_another_seed_and_excuses_no_worse_fault(cli, tmp_path):
    known = tmp_path / "known.toml"
    only = "--only=linalg.qr.float32.batch-260.shape-3x3.jit,lax.exp.float32.jit"

    def run(bits, *words):
        words = [deceitful("FewBits"), only, "--workers=1", "--recheck=0", f"--out={tmp_path}", *words]
        return cli(*words, env={"BITS": str(bits)})

    assert run(13).returncode == 1
    assert max(len(case["failures"]) for case in read_results(tmp_path)[1].values()) > 40
    assert cli("update-limitations", tmp_path, f"--file={known}").returncode == 0
    assert all(entry.bounds or entry.accuracy for entry in load_table(known).entries)
    for seed in (0, 1):
        assert run(13, f"--limitations={known}", "--strict", f"--seed={seed}").returncode == 0
    assert "worse than [qr-wrong] allows" in run(5, f"--limitations={known}").stdout
    assert {case["status"] for case in read_results(tmp_path)[1].values()} == {"fail"}
