"""What `--resume` keeps of a failure, after an edit to a table."""

from dataclasses import replace

import pytest
from support import ROOT, failure, result, run_of, saved, table

from jax_conformance.harness.device.description import Description
from jax_conformance.harness.model.results import load_run
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.preflight import Preflight
from jax_conformance.harness.runs.resume import still_valid, unless_erased

NAME = "double.float32.n-20.jit"
ENTRY = '[known]\nmatch = {{ primitive = "double" }}\nreason = "Why."\n{}\n'
BOUNDED = 'expect = "wrong"\nbound = { error = 9 }'
GARBAGE = result(NAME, "fail", primitive="double", failures=[failure(error=1e7)])


def limited(error):
    return result(NAME, "limited", failures=[failure(error=error, limitation="known")])


@pytest.mark.parametrize(
    ("entry", "again", "status"),
    [
        (BOUNDED, limited(9e6), "limited"),
        (BOUNDED, limited(5), "fail"),
        (BOUNDED, result(NAME), "fail"),
        ('expect = "wrong"', result(NAME), "pass"),
        ('expect = "skip"', result(NAME, "skipped"), "skipped"),
    ],
)
def test_a_failure_that_does_not_come_back_stands(tmp_path, entry, again, status):
    assert unless_erased(GARBAGE, again, table(tmp_path, ENTRY.format(entry))).status == status


def resumed(folder, run, text):
    """With the table `text`, of a run of the toy suite that kept no recording."""
    entries = table(folder, text)
    settings = Settings(suite=[str(ROOT / "tests/fixtures/toy.py")], limitations=[str(folder / "table.toml")])
    run.header = replace(run.header, limitations={entry.name: entry.summary() for entry in entries})
    return still_valid(
        folder, run.header, settings, Preflight([], entries, Description.of_run(run.header), settings)
    )


def test_a_kill_before_the_rerun_loses_no_failure(tmp_path):
    run = run_of(GARBAGE)
    saved(tmp_path, run)
    for _ in range(2):
        run.results = resumed(tmp_path, run, ENTRY.format(BOUNDED))
        assert [(each.status, each.failures) for each in run.results.values()] == [
            ("not-run", GARBAGE.failures)
        ]
        run.save(tmp_path)
    run.append(tmp_path, limited(9e6))
    assert load_run(tmp_path).results[GARBAGE.id].status == "limited"


def test_a_stale_case_runs_again_when_it_loses_another_entry(tmp_path):
    stale = replace(limited(5), status="stale", limitations=["other"])
    saved(tmp_path, run_of(stale, limitations={"known": {"expect": "wrong"}}))
    assert resumed(tmp_path, run_of(stale), "") == {}
