"""A command replaces only what that command wrote."""

import shutil

import pytest
from support import ROOT, TOY, double, only, result, run_of, saved

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.model.ownership import exclusive

MINE = "# Mine.\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.endswith(".lock")}


def refused(process, words):
    return process.returncode == 2 and words in process.stderr and len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize("name", ["repro.py", "README.md", "inputs.npz"])
def test_repro_leaves_a_users_file(cli, tmp_path, name):
    (tmp_path / name).write_text(MINE)
    assert refused(cli("repro", double(20), "--device=cpu", TOY, f"--out={tmp_path}"), name)
    assert contents(tmp_path) == {name: MINE.encode()}


def test_repro_replaces_its_own_files_until_they_are_edited(cli, tmp_path):
    (tmp_path / "notes.txt").write_text(MINE)
    for n in (20, 21):
        assert cli("repro", double(n), "--device=cpu", TOY, f"--out={tmp_path}").returncode == 0
    script = tmp_path / "repro.py"
    assert double(21) in script.read_text() and (tmp_path / "notes.txt").read_text() == MINE
    script.write_text(script.read_text().replace("import", "import  ", 1))
    before = contents(tmp_path)
    assert refused(cli("repro", double(20), "--device=cpu", TOY, f"--out={tmp_path}"), "edited since")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["report.md", "report.html"])
def test_report_replaces_only_an_unedited_report(tmp_path, capsys, name):
    words = ["report", str(saved(tmp_path / "run", run_of(result("a")))), f"--out={tmp_path / name}"]
    assert main(words) == 0 and main(words) == 0
    report = (tmp_path / name).read_text()
    (tmp_path / name).write_text("\ufeff" + report, newline="\r\n")
    assert main(words) == 0
    for text in (MINE, report + MINE, report.replace("cpu", "my cpu")):
        (tmp_path / name).write_text(text)
        assert main(words) == 2 and "was not written by this command" in capsys.readouterr().err
        assert (tmp_path / name).read_text() == text


def test_report_leaves_a_table_and_the_results_that_it_reads(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    for name in ("table.toml", "results.jsonl"):
        assert main(["report", str(tmp_path), f"--out={tmp_path / name}"]) == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["results.jsonl", "report.md", "junit.xml"])
def test_a_run_leaves_a_users_file(cli, tmp_path, name):
    (tmp_path / name).write_text(MINE)
    assert refused(cli("--device=cpu", TOY, only(20), f"--out={tmp_path}"), name)
    assert contents(tmp_path) == {name: MINE.encode()}


def test_what_another_command_holds_is_refused(cli, tmp_path):
    run, table = saved(tmp_path / "run", run_of(result("a"))), tmp_path / "table.toml"
    before = contents(run)
    with exclusive(run), exclusive(table):
        assert refused(cli("--device=cpu", TOY, only(20), f"--out={run}"), "is in use")
        assert refused(cli("repro", double(20), "--device=cpu", TOY, f"--out={run}"), "is in use")
        assert refused(cli("update-limitations", run, f"--file={table}"), "is in use")
    assert contents(run) == before and not table.exists()
