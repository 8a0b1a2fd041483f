"""A function that is slightly off is drafted as one figure, which covers what is built on it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT, read_results

SELECTION = "--only=lax.log.float32.jit,numpy.log10.float32.jit"


@pytest.mark.slow
def test_a_figure_is_drafted_raised_and_removed(cli, tmp_path, monkeypatch):
    table = tmp_path / "table.toml"
    table.write_text('inherits = ["cpu"]\n')

    def run(bits, *flags):
        monkeypatch.setenv("LOG_BITS", str(bits))
        out = tmp_path / f"bits-{bits}{''.join(flags)}"
        device = "--device=tests/fixtures/sloppy.py:Sloppy", "--workers=1", "--recheck=0"
        return cli(*device, SELECTION, f"--limitations={table}", "--strict", f"--out={out}", *flags), out

    def update(out, file=table):
        done = cli("update-limitations", out, f"--file={file}")
        assert done.returncode == 0 and "proved: with the draft, no" in done.stdout, done.stdout
        return tomllib.loads(file.read_text())

    _, first = run(17)
    assert sum(case["status"] == "fail" for case in read_results(first)[1].values()) > 1
    drafted = update(first)
    assert drafted.keys() == {"inherits", "log-accuracy"}
    assert 33 < drafted["log-accuracy"]["ulps"]["float32"]["log"] < 64
    assert run(17, "--seed=1")[0].returncode == 0
    done, worse = run(16)
    assert done.returncode == 1
    # A copy of the run's table takes its place in the proof.
    raised = update(worse, tmp_path / shutil.copy(table, tmp_path / "copy.toml"))
    assert raised.keys() == drafted.keys() and raised["log-accuracy"]["ulps"]["float32"]["log"] > 64
    done, mended = run(23)
    assert done.returncode == 1 and update(mended).keys() == {"inherits"}


@pytest.mark.slow
def test_a_short_script_allows_rounding_and_not_half_the_error(cli, tmp_path):
    device = "--device=tests/fixtures/sloppy.py:Sloppy"
    cli(device, "--only=lax.log.float32.jit", "--recheck=0", f"--out={tmp_path}/run", env={"LOG_BITS": "10"})
    cli("repro", "lax.log.float32.jit", f"--from={tmp_path}/run", f"--out={tmp_path}/fault")

    def exit_code(bits):
        environment = os.environ | {"LOG_BITS": str(bits), "PYTHONPATH": str(ROOT)}
        return subprocess.run(
            [sys.executable, tmp_path / "fault/short.py"], env=environment, capture_output=True
        ).returncode

    assert [exit_code(bits) for bits in (10, 23)] == [1, 0]
    script = (tmp_path / "fault/short.py").read_text()
    right, atol = (
        float(re.search(pattern, script)[1]) for pattern in (r"right = .*\((.*)\)", r"atol=(.*)\)")
    )
    assert atol < 1e-6 * abs(right)
