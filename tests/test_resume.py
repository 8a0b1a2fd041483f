"""What `--resume` keeps of a failure, after an edit to a table."""

from dataclasses import replace

import pytest
from support import case_of, failure, result, run_of, saved, table

from jax_conformance.harness.model.results import load_run
from jax_conformance.harness.runs.resume import still_valid, unless_erased

CASE = case_of()
ENTRY = '[known]\nmatch = {{ primitive = "op" }}\nreason = "Why."\n{}\n'
BOUNDED = 'expect = "wrong"\nbound = { error = 9 }'
GARBAGE = result("op.float32.jit", "fail", failures=[failure(error=1e7)])


def limited(error):
    return result("op.float32.jit", "limited", failures=[failure(error=error, limitation="known")])


@pytest.mark.parametrize(
    ("entry", "again", "status"),
    [
        (BOUNDED, limited(9e6), "limited"),
        (BOUNDED, limited(5), "fail"),
        (BOUNDED, result("op.float32.jit"), "fail"),
        ('expect = "wrong"', result("op.float32.jit"), "pass"),
        ('expect = "skip"', result("op.float32.jit", "skipped"), "skipped"),
    ],
)
def test_a_failure_that_does_not_come_back_stands(tmp_path, entry, again, status):
    assert unless_erased(GARBAGE, again, table(tmp_path, ENTRY.format(entry))).status == status


def test_a_kill_before_the_rerun_loses_no_failure(tmp_path):
    entries = table(tmp_path, ENTRY.format(BOUNDED))
    run = run_of(GARBAGE)
    saved(tmp_path, run)
    run.header = replace(run.header, limitations={"known": entries[0].summary()})
    for _ in range(2):
        run.results = still_valid(tmp_path, run.header, entries, {CASE.id: CASE})
        assert run.results == {CASE.id: replace(GARBAGE, status="not-run")}
        run.save(tmp_path)
    run.append(tmp_path, limited(9e6))
    assert load_run(tmp_path).results[CASE.id].status == "limited"


def test_a_stale_case_runs_again_when_it_loses_another_entry(tmp_path):
    stale = replace(limited(5), status="stale", limitations=["other"])
    saved(tmp_path, run_of(stale, limitations={"known": {"expect": "wrong"}}))
    assert still_valid(tmp_path, run_of(stale).header, [], {CASE.id: CASE}) == {}
