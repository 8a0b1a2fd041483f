"""`update-limitations --built-in` changes what the tables say of one release of JAX, and of no other."""

from dataclasses import replace
from itertools import combinations

import pytest
from packaging.version import Version
from support import failure, run_of

from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import bare_result
from jax_conformance.harness.runs.new_release import update_built_in
from jax_conformance.harness.tables import layers
from jax_conformance.harness.tables.drafting.releases import Releases
from jax_conformance.harness.tables.lookup import for_case, in_force
from jax_conformance.harness.tables.parsing import load_table

IDS = ["lax.exp.float32.jit", "lax.log.float32.jit", "lax.log.float64.jit", "lax.sin.float32.jit"]
REST = 'expect = "wrong"\nreason = "Why."\nmeasured = "a CPU, JAX 0.10.2 and 0.12.2"\n'
LAYER = f"""kept_by = "cpu"
# A comment.
[fixed]
match = [{{ id = "{IDS[0]}" }}, {{ program = "exp" }}]
{REST}
[half-fixed]
match = {{ id = ["{IDS[1]}", "{IDS[2]}"] }}
{REST}"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "jax.toml").write_text(LAYER)
    (tmp_path / "cpu.toml").write_text("format = 1\n")
    monkeypatch.setattr(layers, "FOLDER", tmp_path)
    monkeypatch.setattr(layers, "_remembered_table", load_table)
    exp, log, log64, sin = cases_by_id([], IDS)
    return run_of(
        bare_result(exp, "ok", "stale", limitations=["fixed"]),
        bare_result(log, "ok", "stale", limitations=["half-fixed"]),
        bare_result(
            log64, "wrong", "limited", limitations=["half-fixed"], failures=[failure(limitation="half-fixed")]
        ),
        bare_result(sin, "wrong", "fail", failures=[failure()]),
        jax="0.13.0",
    )


def excused(version):
    entries = in_force(layers.load_tables("cpu", []), "cpu", version)
    return [case.id for case in cases_by_id([], IDS) if for_case(entries, case)]


def test_stale_entries_end_and_new_ones_begin_at_the_release(run, tmp_path):
    assert update_built_in([run], lambda drafts: ["proved"])[-1] == "proved"
    assert (excused("0.12.2"), excused("0.13.1")) == (IDS[:3], IDS[2:])
    assert "fixed" not in [each.name for each in in_force(layers.load_tables("cpu", []), "cpu", "0.13.0")]
    assert "# A comment." in (tmp_path / "jax.toml").read_text()


def test_no_table_changes_if_the_proof_fails(run, tmp_path):
    def refuse(drafts):
        raise UsageError("it would fail")

    with pytest.raises(UsageError):
        update_built_in([run], refuse)
    assert [(tmp_path / name).read_text() for name in ("jax.toml", "cpu.toml")] == [LAYER, "format = 1\n"]


def test_runs_of_two_releases_are_refused(run):
    older = replace(run, header=replace(run.header, versions={"jax": "0.12.2"}))
    with pytest.raises(UsageError, match="one release"):
        update_built_in([run, older], lambda drafts: [])


@pytest.mark.parametrize("is_excused", [True, False])
def test_a_range_takes_in_the_release_only_if_that_excuses_a_failure(run, tmp_path, is_excused):
    old = f'[old]\nmatch = {{ id = "{IDS[3]}", jax = "<0.11" }}\n{REST}'
    (tmp_path / "jax.toml").write_text(LAYER + old)

    def rejudged(drafts):
        entries = in_force(load_table(drafts[tmp_path / "jax.toml"]).entries, "cpu", "0.13.0")
        if not is_excused or "old" not in [each.name for each in entries]:
            return [run]
        limited = replace(run.results[IDS[3]], status="limited", limitations=["old"], failures=[])
        return [replace(run, results=run.results | {IDS[3]: limited})]

    update_built_in([run], lambda drafts: [], rejudged)
    assert [IDS[3] in excused(each) for each in ("0.10.2", "0.12.2", "0.13.0")] == [True, False, True]
    assert (old in (tmp_path / "jax.toml").read_text()) != is_excused
    assert bool(load_table(tmp_path / "cpu.toml").entries) != is_excused


def test_every_set_of_releases_has_a_range():
    releases = Releases.up_to([Version("0.10.2"), Version("0.11.1"), Version("0.12.0")])
    assert len(releases.known) == 6
    for count in range(1, 7):
        for held in map(set, combinations(releases.known, count)):
            assert releases.of(releases.limited({"jax": "<0.11"}, held)) == held
    assert releases.limited({}, set(releases.known[1:5])) == {"jax": ">=0.10.1,<0.12"}
