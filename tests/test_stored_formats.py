"""Files as a release stored them open whole. Each has a folder, named by its commit, which stays."""

import json
import shutil
import tomllib
from dataclasses import asdict

import pytest
from support import ROOT

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.judging.programs.findings import Culprit, Findings, Output, Row
from jax_conformance.harness.model.results import load_run
from jax_conformance.harness.reports.program import clear_findings, save_findings
from jax_conformance.harness.tables.parsing import load_table

RELEASES = sorted((ROOT / "tests/fixtures").glob("format-*/*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def stored(pattern):
    paths = [path for release in RELEASES for path in release.glob(pattern)]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.parent.name)


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(is_within, old, new)) if isinstance(old, list) else old == new


@each_release
def test_results_keep_every_field(release, tmp_path, capsys):
    header, *cases = map(json.loads, (release / "results.jsonl").read_text(encoding="utf-8").splitlines())
    run = load_run(release)
    assert header.items() <= asdict(run.header).items()
    assert all(case.items() <= asdict(run.results[case["id"]]).items() for case in cases)
    assert main(["report", str(release)]) == 0
    assert "SIGSEGV" in capsys.readouterr().out
    assert main(["diff", str(release), str(release)]) == 0
    assert main(["update-limitations", str(release), f"--file={tmp_path / 'mine.toml'}"]) == 0
    assert {"crash", "error", "wrong"} <= {
        entry.expect for entry in load_table(tmp_path / "mine.toml").entries
    }


@each_release
def test_a_table_keeps_every_key(release):
    written = tomllib.loads((release / "table.toml").read_text(encoding="utf-8"))
    assert written.pop("format") == 1
    kinds = [kind.lower() for kind in written.pop("device_kind", [])]
    entries = {entry.name: entry for entry in load_table(release / "table.toml").entries}
    assert entries.keys() == written.keys()
    for name, body in written.items():
        assert body.pop("shared", "") == entries[name].layer
        assert body.items() <= entries[name].summary().items()
    assert list(entries["crashes"].match[0].device_kind) == kinds
    assert main(["lint", f"--limitations={release / 'table.toml'}"]) == 0


@stored("*/findings.jsonl")
def test_findings_are_drafted_from_and_their_scripts_still_run(path, tmp_path):
    findings = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    assert main(["update-limitations", str(path.parent), f"--file={tmp_path / 'mine.toml'}"]) == 0
    for finding, entry in zip(findings, load_table(tmp_path / "mine.toml").entries, strict=True):
        assert entry.expect == finding["kind"]
        assert [list(clause.program) for clause in entry.match] == finding["traits"]
        script = (path.parent / finding["repro"]).read_text(encoding="utf-8")
        exec(script.replace(f"open_device({finding['device']!r})", "open_device('cpu')"), {})


@stored("*/check.json")
def test_a_check_has_every_field_that_it_had(path, tmp_path):
    old = json.loads(path.read_text(encoding="utf-8"))
    parts = {"culprits": Culprit, "outputs": Output, "equations": Row}
    values = {key: [parts[key](**x) for x in each] if key in parts else each for key, each in old.items()}
    findings = Findings(**{key: each for key, each in values.items() if key not in ("format", "program")})
    shutil.copytree(path.parent, tmp_path, dirs_exist_ok=True)
    clear_findings(tmp_path)
    assert not list(tmp_path.iterdir())
    scripts = {each.number: {".py": ""} for each in findings.culprits if each.repro}
    save_findings(findings, old["program"], tmp_path, scripts)
    assert is_within(old, json.loads((tmp_path / "check.json").read_text(encoding="utf-8")))
