"""Failures that the host's CPU shares are grouped apart."""

import pytest
from support import read_results

FIXTURE = "tests/fixtures/inherited.py"


def test_only_what_the_cpu_does_as_badly_is_not_the_backends(cli, tmp_path):
    done = cli(f"--device={FIXTURE}:Worse", f"--suite={FIXTURE}", "--workers=1", f"--out={tmp_path}")
    assert done.returncode == 1
    found = {case["params"]["n"]: case["on_cpu"] for case in read_results(tmp_path)[1].values()}
    assert found == {"20": "differs", "21": "fails alike", "22": "differs", "23": "fails alike"}
    for text in (done.stdout, (tmp_path / "report.md").read_text()):
        own, shared = text.split("not the backend's:")
        assert "n-20" in own and "n-21" not in own and "n-21" in shared and "n-23" in shared


@pytest.mark.slow
@pytest.mark.parametrize("table", ["", 'inherits = ["cpu"]'])
def test_a_fault_beside_one_of_the_cpus_is_the_backends(cli, tmp_path, table):
    """The CPU's cbrt is wrong for subnormals, in the same input and by as much."""
    (tmp_path / "table.toml").write_text(table)
    flags = f"--limitations={tmp_path}/table.toml", "--workers=1", f"--out={tmp_path}/run"
    done = cli("--device=tests/fixtures/sloppy.py:ZeroAtTheTop", "--only=lax.cbrt.float32.jit", *flags)
    (case,) = read_results(tmp_path / "run")[1].values()
    assert case["on_cpu"] == "differs"
    assert ("such as 0 for 6.98" in done.stdout) == bool(table)
