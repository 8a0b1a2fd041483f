"""A command replaces only what that command wrote."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, TOY, double, faulty, only, result, run_of, saved

from jax_conformance.harness.commands.main import main
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.ownership import exclusive
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reports.campaign import Folder

pytestmark = pytest.mark.slow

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
    unsealed = report.rpartition("<!-- jax-conformance")[0]
    for text in (MINE, unsealed, report + MINE, report.replace("cpu", "my cpu")):
        (tmp_path / name).write_text(text)
        assert main(words) == 2 and "was not written by this command" in capsys.readouterr().err
        assert (tmp_path / name).read_text() == text


def test_report_leaves_a_table_and_the_results_that_it_reads(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1/7402e4b", tmp_path, dirs_exist_ok=True)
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


def test_fuzz_deletes_only_the_scripts_that_it_can_prove_its_own(tmp_path):
    def earlier_campaign():
        shutil.rmtree(tmp_path)
        shutil.copytree(ROOT / "tests/fixtures/format-1/636ba86/campaign", tmp_path)
        return Folder(tmp_path, Settings(), "cpu", True), min((tmp_path / "findings").glob("*.py"))

    folder, script = earlier_campaign()
    copy = shutil.copy(script, script.with_stem(f"{script.stem} copy"))
    folder.clear()
    assert list(script.parent.iterdir()) == [copy]
    for name, text in (
        (script.name, lambda x: x.rpartition("# jax-conformance")[0]),
        ("program-999.py", str),
    ):
        folder, script = earlier_campaign()
        script.with_name(name).write_text(mine := text(script.read_text()))
        with pytest.raises(UsageError, match=name):
            folder.clear()
        assert script.with_name(name).read_text() == mine


def test_repro_keeps_data_files_that_were_edited(cli, tmp_path):
    words = ["repro", double(20), "--device=cpu", TOY, f"--out={tmp_path}"]
    assert cli(*words).returncode == 0
    with (tmp_path / "program.mlir").open("a") as file:
        file.write("// Mine.\n")
    assert refused(cli(*words), "program.mlir")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
@pytest.mark.parametrize("command", ["check", "run"])
def test_no_worker_outlives_its_command(tmp_path, command, number):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nprogram = lambda: (abs, (np.ones(27, 'float32'),))"
    )
    words = ["check", f"{tmp_path / 'mine.py'}:program"] if command == "check" else [TOY, only(27)]
    words += [faulty("Stuck"), f"--out={tmp_path}"]
    # Under nohup the command would inherit that SIGHUP is ignored.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Each process of the command holds this pipe, so it closes when the last one ends.
    process = subprocess.Popen(
        [sys.executable, "run_conformance.py", *words],
        cwd=ROOT,
        env=os.environ | {"STUCK": str(tmp_path / "stuck")},
        stderr=subprocess.PIPE,
    )
    while not (tmp_path / "stuck").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(number)
    process.communicate(timeout=60)
    assert process.returncode == (2 if number == signal.SIGHUP else -number)
