"""Files as a release stored them open whole. A new format gets a folder of its own; the old ones stay."""

import json
import tomllib
from dataclasses import asdict

from support import ROOT

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.model.results import load_run
from jax_conformance.harness.tables.parsing import load_table

FORMAT_1 = ROOT / "tests/fixtures/format-1"


def test_results_keep_every_field(capsys):
    header, *cases = map(json.loads, (FORMAT_1 / "results.jsonl").read_text(encoding="utf-8").splitlines())
    run = load_run(FORMAT_1)
    assert header.items() <= asdict(run.header).items()
    assert all(case.items() <= asdict(run.results[case["id"]]).items() for case in cases)
    assert main(["report", str(FORMAT_1)]) == 0
    assert "SIGSEGV" in capsys.readouterr().out
    assert main(["diff", str(FORMAT_1), str(FORMAT_1)]) == 0


def test_a_table_keeps_every_key():
    written = tomllib.loads((FORMAT_1 / "table.toml").read_text(encoding="utf-8"))
    assert written.pop("format") == 1
    entries = {entry.name: entry.summary() for entry in load_table(FORMAT_1 / "table.toml")}
    assert entries.keys() == written.keys()
    assert all(body.items() <= entries[name].items() for name, body in written.items())
    assert main(["lint", f"--limitations={FORMAT_1 / 'table.toml'}"]) == 0
